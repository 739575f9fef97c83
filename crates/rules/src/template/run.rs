//! Walks a parsed template, within a budget.

use std::collections::BTreeMap;

use gotmpl::parse::{BranchNode, Expr, ListNode, Node, Number, PipeNode, SmolStr};

use super::functions;
use super::parse::{MAX_DEPTH, Tree, too_deep};
use super::value::{Text, Value};

/// The unit is about one byte handled.
const BUDGET: usize = 16 << 20;
const STEP_COST: usize = 64;

pub struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, cost: usize) -> Result<(), String> {
        let left = self.0.checked_sub(cost.saturating_add(STEP_COST));
        self.0 = left.ok_or("the template does too much work; use fewer loops or shorter text")?;
        Ok(())
    }

    /// Prints a value, and pays for the text.
    pub fn print(&mut self, value: &Value) -> Result<Text, String> {
        let text = value.print();
        self.spend(text.weight()).map(|()| text)
    }

    fn copy(&mut self, value: &Value) -> Result<Value, String> {
        self.spend(if let Value::Text(text) = value { text.weight() } else { 0 }).map(|()| value.clone())
    }
}

pub fn run(tree: &Tree, root: Value) -> Result<Text, String> {
    let mut run = Run { tree, output: Text::default(), scopes: Vec::new(), budget: Budget(BUDGET), depth: 0, line: 1 };
    run.template(&tree.main, root).map_err(|error| format!("line {}: {error}", run.line))?;
    Ok(run.output)
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Run<'a> {
    tree: &'a Tree,
    output: Text,
    scopes: Vec<BTreeMap<SmolStr, Value>>,
    budget: Budget,
    depth: usize,
    line: usize,
}

impl Run<'_> {
    fn template(&mut self, body: &ListNode, dot: Value) -> Result<(), String> {
        let outer = std::mem::replace(&mut self.scopes, vec![[("$".into(), dot.clone())].into()]);
        let flow = self.list(body, &dot)?;
        self.scopes = outer;
        if flow == Flow::Next { Ok(()) } else { Err("break or continue is outside a range; remove it".to_owned()) }
    }

    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, String>) -> Result<T, String> {
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.budget.spend(0)?;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(BTreeMap::new());
        let result = work(self);
        self.scopes.pop();
        result
    }

    fn list(&mut self, list: &ListNode, dot: &Value) -> Result<Flow, String> {
        self.nested(|run| {
            for node in &list.nodes {
                let flow = run.node(node, dot)?;
                if flow != Flow::Next {
                    return Ok(flow);
                }
            }
            Ok(Flow::Next)
        })
    }

    fn node(&mut self, node: &Node, dot: &Value) -> Result<Flow, String> {
        match node {
            Node::Text(text) => {
                self.budget.spend(text.text.len())?;
                self.output.push(&text.text);
            }
            Node::Action(action) => match self.bound(&action.pipe, dot)? {
                _ if !action.pipe.decl.is_empty() => {}
                Value::Nil => self.output.push("<no value>"),
                value => self.output.append(self.budget.print(&value)?),
            },
            Node::If(branch) | Node::With(branch) => {
                return self.scoped(|run| match run.bound(&branch.pipe, dot)? {
                    value if !value.is_true() => run.otherwise(branch, dot),
                    value => run.list(&branch.body, if matches!(node, Node::With(_)) { &value } else { dot }),
                });
            }
            Node::Range(branch) => return self.scoped(|run| run.range(branch, dot)),
            Node::Template(call) => {
                let argument = call.pipe.as_ref().map_or(Ok(Value::Nil), |pipe| self.bound(pipe, dot))?;
                let body = self.tree.defined.get(call.name.as_str()).ok_or("that template is not defined")?;
                self.template(body, argument)?;
            }
            Node::List(list) => return self.list(list, dot),
            Node::Define(_) => {}
            Node::Break(_) => return Ok(Flow::Break),
            Node::Continue(_) => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn otherwise(&mut self, branch: &BranchNode, dot: &Value) -> Result<Flow, String> {
        branch.else_body.as_ref().map_or(Ok(Flow::Next), |body| self.list(body, dot))
    }

    fn range(&mut self, branch: &BranchNode, dot: &Value) -> Result<Flow, String> {
        let subject = self.pipe(&branch.pipe, dot)?;
        let items: Box<dyn Iterator<Item = (Value, Value)>> = match &subject {
            Value::List(items) => Box::new((0..).map(Value::Int).zip(items.iter().cloned())),
            Value::Map(map) => Box::new(map.0.iter().map(|(key, value)| (Value::data(key), value.clone()))),
            Value::Int(count) => Box::new((0..*count).map(|n| (Value::Int(n), Value::Int(n)))),
            Value::Nil => Box::new(std::iter::empty()),
            other => return Err(format!("range cannot go through {}; give it a list or a map", other.kind())),
        };
        let mut items = items.peekable();
        if items.peek().is_none() {
            return self.otherwise(branch, dot);
        }
        for (key, item) in items {
            let flow = self.scoped(|run| {
                for (name, value) in branch.pipe.decl.iter().rev().zip([&item, &key]) {
                    run.bind(name, value, branch.pipe.is_assign)?;
                }
                run.list(&branch.body, &item)
            })?;
            if flow == Flow::Break {
                break;
            }
        }
        Ok(Flow::Next)
    }

    fn bind(&mut self, name: &SmolStr, value: &Value, is_assignment: bool) -> Result<(), String> {
        let value = self.budget.copy(value)?;
        let scope = self.scopes.iter_mut().rev().find(|scope| !is_assignment || scope.contains_key(name));
        scope.ok_or_else(|| undeclared(name))?.insert(name.clone(), value);
        Ok(())
    }

    /// A pipeline's value, also stored in the variable that it declares.
    fn bound(&mut self, pipe: &PipeNode, dot: &Value) -> Result<Value, String> {
        let value = self.pipe(pipe, dot)?;
        pipe.decl.iter().try_for_each(|name| self.bind(name, &value, pipe.is_assign))?;
        Ok(value)
    }

    fn pipe(&mut self, pipe: &PipeNode, dot: &Value) -> Result<Value, String> {
        self.line = pipe.pos.line;
        let mut piped = None;
        for command in &pipe.commands {
            piped = Some(match (command.args.as_slice(), piped) {
                ([Expr::Identifier(_, name), args @ ..], piped) => self.call(name, args, piped, dot)?,
                ([only], None) => self.expr(only, dot)?,
                _ => return Err("only a function takes arguments; remove them".to_owned()),
            });
        }
        piped.ok_or_else(|| "the action is empty; remove it".to_owned())
    }

    fn call(&mut self, name: &str, args: &[Expr], piped: Option<Value>, dot: &Value) -> Result<Value, String> {
        let mut values = Vec::new();
        for arg in args {
            let value = self.expr(arg, dot)?;
            if name == if value.is_true() { "or" } else { "and" } {
                return Ok(value);
            }
            values.push(value);
        }
        values.extend(piped);
        let result = functions::call(name, &values, &mut self.budget)?;
        self.budget.copy(&result)
    }

    fn expr(&mut self, expr: &Expr, dot: &Value) -> Result<Value, String> {
        let follow = |start: &Value, path: &[SmolStr]| path.iter().try_fold(start.clone(), |at, name| at.field(name));
        let value = match expr {
            Expr::Dot(_) => dot.clone(),
            Expr::Field(_, path) => follow(dot, path)?,
            Expr::Variable(_, name, path) => {
                let found = self.scopes.iter().rev().find_map(|scope| scope.get(name));
                follow(found.ok_or_else(|| undeclared(name))?, path)?
            }
            Expr::Chain(_, inner, path) => follow(&self.nested(|run| run.expr(inner, dot))?, path)?,
            Expr::Pipe(_, pipe) => self.nested(|run| run.bound(pipe, dot))?,
            Expr::Identifier(_, name) => self.call(name, &[], None, dot)?,
            Expr::String(_, text) => Value::Text(Text::own(text)),
            Expr::Number(_, Number::Int(number)) => Value::Int(*number),
            Expr::Number(_, Number::Float(number)) => Value::Float(*number),
            Expr::Number(_, Number::Uint(number)) => return Err(format!("{number} is too large; quote it")),
            Expr::Bool(_, flag) => Value::Bool(*flag),
            Expr::Nil(_) => Value::Nil,
        };
        self.budget.copy(&value)
    }
}

fn undeclared(name: &str) -> String {
    format!("{name} is not declared here; declare it with :=")
}
