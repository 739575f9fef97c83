//! Checks a parsed expression's names and nesting, and adds the meter's calls to it.
//!
//! Every value that is read from a variable or made by a function is charged by its size, and every loop by its length
//! before it starts. Operators only combine such values, so they need no charge of their own.

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Context, IdedExpr};
use regex::Regex;

use super::meter::{CHARGE, MATCHES, OPERATION_COST, Patterns, SHORT, SHORT_BYTES};
use super::{ENV, LOOKUP};
use crate::brief;

/// Counted with the meter's calls. The interpreter takes tens of KiB of stack for each level in a debug build.
pub const MAX_DEPTH: u16 = 32;
const MAX_LOOP_DEPTH: usize = 4;
const MAX_PATTERNS: usize = 16;

pub fn too_deep() -> String {
    "the expression nests too deeply; simplify it, or split it up".to_owned()
}

/// Gives the expression's literal patterns, compiled.
pub fn prepare(tree: &mut IdedExpr, variables: &[&str]) -> Result<Patterns, String> {
    let mut walk = Walk { variables, locals: Vec::new(), loops: 0, patterns: Patterns::new() };
    walk.value(tree)?;
    if depth(tree) > usize::from(MAX_DEPTH) { Err(too_deep()) } else { Ok(walk.patterns) }
}

/// Whether the expression has a variable or a function of this name.
pub fn mentions(node: &mut IdedExpr, name: &str) -> bool {
    match &node.expr {
        Expr::Ident(found) => found.trim_start_matches('.') == name,
        Expr::Call(call) if call.func_name == name => true,
        _ => children(node).into_iter().any(|child| mentions(child, name)),
    }
}

struct Walk<'a> {
    variables: &'a [&'a str],
    locals: Vec<String>,
    loops: usize,
    patterns: Patterns,
}

impl Walk<'_> {
    /// A node whose whole value is used.
    fn value(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        let charged = match &node.expr {
            // The library spots a macro's accumulator by its shape, and then does not copy it.
            Expr::Ident(name) => !name.starts_with('@'),
            Expr::Select(select) => !select.test,
            Expr::Call(call) => call.func_name == operators::INDEX || !is_operator(&call.func_name),
            _ => false,
        };
        self.check(node)?;
        if charged {
            charge(node, 1, 0);
        }
        Ok(())
    }

    /// A node of which only a part is used, or which the caller charges.
    fn container(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        match &node.expr {
            Expr::Call(call) if call.func_name != operators::INDEX => self.value(node),
            _ => self.check(node),
        }
    }

    fn check(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        match &mut node.expr {
            Expr::Ident(name) if !self.is_variable(name) && !is_type(name) => {
                Err(format!("{name} is not a variable here; use {}", self.variables.join(" or ")))
            }
            Expr::Select(select) => self.container(&mut select.operand),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Struct(_) | Expr::Unspecified => Err("messages cannot be built here; use a map".to_owned()),
            _ => children(node).into_iter().try_for_each(|child| self.value(child)),
        }
    }

    fn is_variable(&self, name: &str) -> bool {
        self.locals.iter().any(|local| local == name) || self.variables.contains(&name.trim_start_matches('.'))
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        if let Some(Expr::Ident(space)) = call.target.as_ref().map(|target| &target.expr) {
            let qualified = format!("{space}.{}", call.func_name);
            if is_function(&qualified) {
                (call.func_name, call.target) = (qualified, None);
            }
        }
        let name = call.func_name.clone();
        let is_lookup = name == LOOKUP && self.variables.contains(&LOOKUP);
        if is_lookup && (call.args.len() != 4 || call.target.is_some()) {
            return Err("write lookup(apiVersion, kind, namespace, name)".to_owned());
        }
        if !is_operator(&name) && !is_function(&name) && !is_lookup {
            return Err(format!("{name} is not a function; use those of standard CEL and its string extensions"));
        }
        for (position, arg) in call.args.iter_mut().enumerate() {
            if name == operators::INDEX && position == 0 { self.container(arg)? } else { self.value(arg)? }
        }
        if let Some(target) = &mut call.target {
            self.check(target)?;
            charge(target, growth(&name, &mut call.args), 0);
        }
        if name == "matches" {
            call.args.splice(..0, call.target.take().map(|target| *target));
            call.func_name = MATCHES.to_owned();
            call.args.get(1).and_then(literal).map_or(Ok(()), |pattern| self.pattern(pattern))?;
        }
        Ok(())
    }

    fn pattern(&mut self, pattern: &str) -> Result<(), String> {
        if self.patterns.len() == MAX_PATTERNS && !self.patterns.contains_key(pattern) {
            return Err(format!("the expression has more than {MAX_PATTERNS} patterns; join them with |"));
        }
        let regex = Regex::new(pattern).map_err(|error| format!("{}; correct the pattern", brief(error)))?;
        self.patterns.insert(pattern.to_owned(), regex);
        Ok(())
    }

    fn comprehension(&mut self, it: &mut ComprehensionExpr) -> Result<(), String> {
        self.check(&mut it.iter_range)?;
        self.value(&mut it.accu_init)?;
        if self.loops == MAX_LOOP_DEPTH {
            return Err(format!("loops nest more than {MAX_LOOP_DEPTH} deep; simplify the expression"));
        }
        let outer = self.locals.len();
        self.locals.extend([&it.iter_var, &it.accu_var].into_iter().chain(&it.iter_var2).cloned());
        self.loops += 1;
        [&mut it.loop_cond, &mut it.loop_step, &mut it.result].into_iter().try_for_each(|part| self.value(part))?;
        self.loops -= 1;
        self.locals.truncate(outer);
        charge(&mut it.iter_range, 1, cost(&mut it.loop_cond) + cost(&mut it.loop_step));
        Ok(())
    }
}

/// How many times its target's size a method may cost. It is charged before the call, which could else fill memory.
fn growth(method: &str, args: &mut [IdedExpr]) -> i64 {
    let arg = match method {
        "split" | "format" => return OPERATION_COST,
        "replace" => args.get_mut(1),
        "join" | "indexOf" | "lastIndexOf" => args.first_mut(),
        _ => None,
    };
    let Some(arg) = arg else { return 1 };
    let bytes = literal(arg).map(str::len).unwrap_or_else(|| {
        wrap(arg, SHORT, &[]);
        SHORT_BYTES
    });
    1 + bytes as i64
}

fn charge(node: &mut IdedExpr, times: i64, each: i64) {
    wrap(node, CHARGE, &[times, each]);
}

fn wrap(node: &mut IdedExpr, function: &str, numbers: &[i64]) {
    let id = node.id;
    let numbers = numbers.iter().map(|&n| IdedExpr { id, expr: Expr::Literal(LiteralValue::Int(n.into())) });
    let args = [std::mem::take(node)].into_iter().chain(numbers).collect();
    *node = IdedExpr { id, expr: Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args }) };
}

pub(super) fn literal(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.')
}

/// The library has no way to ask, but it refuses to define a name twice.
fn is_function(name: &str) -> bool {
    Context::with_env(ENV.clone()).add_function(name, || true).is_err()
}

fn is_type(name: &str) -> bool {
    ENV.types().find_type(name).is_some()
}

fn depth(node: &mut IdedExpr) -> usize {
    // A path such as `a.b.c` is resolved in one step.
    fn is_path(node: &IdedExpr) -> bool {
        if let Expr::Select(select) = &node.expr {
            is_path(&select.operand)
        } else {
            matches!(node.expr, Expr::Ident(_))
        }
    }
    if is_path(node) { 1 } else { 1 + children(node).into_iter().map(depth).max().unwrap_or(0) }
}

/// The cost of one evaluation, apart from the values that it reads.
fn cost(node: &mut IdedExpr) -> i64 {
    let bytes = match &node.expr {
        Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.inner().len(),
        _ => literal(node).map_or(0, str::len),
    };
    OPERATION_COST + bytes as i64 + children(node).into_iter().map(cost).sum::<i64>()
}

pub(super) fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(it) => {
            vec![&mut it.iter_range, &mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
