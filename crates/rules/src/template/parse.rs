//! Parses a template, and makes the checks that Go makes then and `gotmpl` does not.

use std::collections::BTreeMap;

use gotmpl::parse::{Expr, ListNode, Node, Parser, PipeNode};

use super::functions::NAMES;
use crate::{brief, on_parser_stack};

const MAX_BYTES: usize = 64 << 10;
/// Blocks, `else if`, parentheses and calls of other templates all count.
pub const MAX_DEPTH: usize = 48;

#[derive(Debug)]
pub struct Tree {
    pub main: ListNode,
    pub defined: BTreeMap<String, ListNode>,
}

pub fn too_deep() -> String {
    format!("the template nests more than {MAX_DEPTH} deep; flatten it")
}

pub fn parse(text: &str) -> Result<Tree, String> {
    if text.trim().is_empty() {
        return Err("the template is empty; write the resource as YAML".to_owned());
    }
    if text.len() > MAX_BYTES {
        return Err(format!("the template has {} bytes, and the limit is {MAX_BYTES}; shorten it", text.len()));
    }
    on_parser_stack(|| {
        // The parser stops quietly at a stray `end`, and forgives a missing one. Either moves this last action.
        let source = format!("{text} {{{{- 0}}}}");
        let parsed = Parser::new(text, "{{", "}}").and_then(Parser::parse);
        let (main, defines) = parsed.map_err(|error| format!("{}; correct the template", brief(error)))?;
        let probe = Parser::new(&source, "{{", "}}").and_then(Parser::parse);
        let last = probe.as_ref().ok().and_then(|(list, _)| list.nodes.last());
        if !matches!(last, Some(Node::Action(last)) if last.pos.offset > text.len()) {
            return Err("{{end}} or {{else}} is missing or stray; give each if, range and with one {{end}}".to_owned());
        }
        let defined = defines.into_iter().map(|define| (define.name.to_string(), define.body)).collect();
        let tree = Tree { main, defined };
        tree.defined.values().chain([&tree.main]).try_for_each(|list| tree.check(list, 0))?;
        Ok(tree)
    })
}

impl Tree {
    fn check(&self, list: &ListNode, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        list.nodes.iter().try_for_each(|node| match node {
            Node::Action(action) => check_pipe(&action.pipe, depth),
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                check_pipe(&branch.pipe, depth)?;
                branch.else_body.iter().chain([&branch.body]).try_for_each(|body| self.check(body, depth + 1))
            }
            Node::Template(call) if !self.defined.contains_key(call.name.as_str()) => {
                Err(format!("line {}: no template is named {:?}; define it", call.pos.line, call.name))
            }
            Node::Template(call) => call.pipe.iter().try_for_each(|pipe| check_pipe(pipe, depth)),
            Node::List(list) => self.check(list, depth + 1),
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => Ok(()),
        })
    }
}

fn check_pipe(pipe: &PipeNode, depth: usize) -> Result<(), String> {
    pipe.commands.iter().flat_map(|command| &command.args).try_for_each(|arg| check_expr(arg, depth))
}

fn check_expr(expr: &Expr, depth: usize) -> Result<(), String> {
    match expr {
        _ if depth > MAX_DEPTH => Err(too_deep()),
        Expr::Identifier(at, name) if !NAMES.contains(&name.as_str()) => {
            Err(format!("line {}: {name} is not a function; use one of {}", at.line, NAMES.join(", ")))
        }
        Expr::Pipe(_, pipe) => check_pipe(pipe, depth + 1),
        Expr::Chain(_, inner, _) => check_expr(inner, depth + 1),
        _ => Ok(()),
    }
}
