//! Checks the fields that an expression reads against those that its variable has. A typo would else match nothing.

use std::collections::BTreeMap;

use cel::IdedExpr;
use cel::common::ast::{Expr, operators};
use serde_json::Value;

use super::prepare::{children, literal};

/// In a sample, an object whose only key is this may have any key.
pub(super) const ANY_KEY: &str = "*";

/// A value that a name stands for, and how it was reached. `None` where nothing is known of it.
type Known<'s> = Option<(&'s Value, String)>;

/// `sample` has every field that `variable` can have, and one item in each list.
pub(super) fn check(tree: &mut IdedExpr, variable: &str, sample: &Value) -> Result<(), String> {
    resolve(tree, &BTreeMap::from([(variable.to_owned(), Some((sample, variable.to_owned())))])).map(drop)
}

fn resolve<'s>(node: &mut IdedExpr, names: &BTreeMap<String, Known<'s>>) -> Result<Known<'s>, String> {
    match &mut node.expr {
        Expr::Ident(name) => Ok(names.get(name.trim_start_matches('.')).cloned().flatten()),
        Expr::Select(select) => field(resolve(&mut select.operand, names)?, &select.field),
        Expr::Call(call) if call.func_name == operators::INDEX && call.args.len() == 2 => {
            resolve(&mut call.args[1], names)?;
            match (resolve(&mut call.args[0], names)?, literal(&call.args[1])) {
                (known @ Some((Value::Object(_), _)), Some(key)) => field(known, key),
                (known, _) => Ok(item(known)),
            }
        }
        Expr::Comprehension(it) => {
            let mut inner = names.clone();
            let element = item(resolve(&mut it.iter_range, names)?).filter(|_| it.iter_var2.is_none());
            inner.extend(it.iter_var2.iter().chain([&it.accu_var]).map(|name| (name.clone(), None)));
            inner.insert(it.iter_var.clone(), element);
            resolve(&mut it.loop_step, &inner).map(|_| None)
        }
        _ => children(node).into_iter().try_for_each(|child| resolve(child, names).map(drop)).map(|()| None),
    }
}

fn item(list: Known) -> Known {
    list.and_then(|(sample, path)| Some((sample.get(0)?, format!("an item of {path}"))))
}

fn field<'s>(of: Known<'s>, name: &str) -> Result<Known<'s>, String> {
    let Some((sample, path)) = of else { return Ok(None) };
    let fields = sample.as_object();
    if fields.is_some_and(|fields| fields.contains_key(ANY_KEY)) {
        return Ok(None);
    }
    if let Some(found) = sample.get(name) {
        return Ok(Some((found, format!("{path}.{name}"))));
    }
    let known: Vec<_> = fields.into_iter().flat_map(|fields| fields.keys().map(String::as_str)).collect();
    let remedy = match known.iter().find(|known| known.eq_ignore_ascii_case(&name.replace('_', ""))) {
        Some(meant) => format!("write {meant}"),
        None if known.is_empty() => "it has none that a policy can read".to_owned(),
        None => format!("use one of {}", known.join(", ")),
    };
    Err(format!("{path} has no field {name:.64}; {remedy}"))
}
