//! Go's predefined functions. Whatever one computes from data is data.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

use super::run::Budget;
use super::value::{Piece, Text, Value, enclose};
use crate::brief;

/// All but `call`, for which no value here is a function.
pub const NAMES: [&str; 18] = [
    "and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "slice", "print", "printf", "println",
    "html", "js", "urlquery",
];

const FORMAT_COST: usize = 512;

static VERB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)%([-+# 0]*[0-9]*(?:\.[0-9]*)?)(?:\[([0-9]+)\])?(.?)").expect("the pattern is valid")
});

pub fn call(name: &str, args: &[Value], budget: &mut Budget) -> Result<Value, String> {
    Ok(match (name, args) {
        // The caller has stopped at any earlier argument that decides.
        ("and" | "or", [.., last]) => last.clone(),
        ("not", [value]) => Value::Bool(!value.is_true()),
        ("eq", [first, others @ ..]) if !others.is_empty() => {
            let any = others.iter().try_fold(false, |found, other| Ok::<_, String>(found || equal(first, other)?));
            Value::Bool(any?)
        }
        ("ne", [left, right]) => Value::Bool(!equal(left, right)?),
        ("lt", [left, right]) => Value::Bool(order(left, right)?.is_lt()),
        ("le", [left, right]) => Value::Bool(order(left, right)?.is_le()),
        ("gt", [left, right]) => Value::Bool(order(left, right)?.is_gt()),
        ("ge", [left, right]) => Value::Bool(order(left, right)?.is_ge()),
        ("len", [Value::Text(text)]) => Value::Int(text.flat().len() as i64),
        ("len", [Value::List(items)]) => Value::Int(items.len() as i64),
        ("len", [Value::Map(map)]) => Value::Int(map.0.len() as i64),
        ("index", [first, keys @ ..]) => keys.iter().try_fold(first.clone(), |at, key| index(&at, key))?,
        ("slice", [subject, bounds @ ..]) if bounds.len() <= 2 => slice(subject, bounds, budget)?,
        ("print", _) => Value::Text(print(args, budget)?),
        ("println", _) => {
            let parts: Vec<_> = args.iter().map(|arg| budget.print(arg)).collect::<Result<_, _>>()?;
            Value::Text(enclose("", parts.into_iter(), "\n"))
        }
        ("printf", [Value::Text(format), args @ ..]) => Value::Text(printf(format, args, budget)?),
        ("html" | "js" | "urlquery", _) => {
            let text = print(args, budget)?;
            Value::Text(match name {
                "html" => text.derive(&gotmpl::html_escape(&text.flat())),
                "js" => escaped(&text, &gotmpl::js_escape(&text.flat())),
                _ => text.derive(&gotmpl::url_encode(&text.flat())),
            })
        }
        _ => {
            let kinds: Vec<_> = args.iter().take(8).map(Value::kind).collect();
            return Err(format!("{name} cannot take ({}); correct its arguments", kinds.join(", ")));
        }
    })
}

fn equal(left: &Value, right: &Value) -> Result<bool, String> {
    match (left, right) {
        (Value::Nil, other) | (other, Value::Nil) => Ok(matches!(other, Value::Nil)),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        _ => order(left, right).map(Ordering::is_eq),
    }
}

fn order(left: &Value, right: &Value) -> Result<Ordering, String> {
    let order = match (left, right) {
        (Value::Text(left), Value::Text(right)) => Some(left.flat().cmp(&right.flat())),
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(right),
        _ => left.integer().zip(right.integer()).map(|(left, right)| left.cmp(&right)),
    };
    order.ok_or_else(|| format!("{} cannot be compared with {}; compare like with like", left.kind(), right.kind()))
}

fn position(value: &Value) -> Option<usize> {
    value.integer().and_then(|number| usize::try_from(number).ok())
}

fn index(subject: &Value, key: &Value) -> Result<Value, String> {
    let found = match (subject, key) {
        (Value::Map(map), Value::Text(key)) => Some(map.0.get(&key.flat()).unwrap_or(&map.1).clone()),
        (Value::List(items), _) => position(key).and_then(|at| items.get(at).cloned()),
        (Value::Text(text), _) => {
            position(key).and_then(|at| text.flat().as_bytes().get(at).map(|byte| Value::Int((*byte).into())))
        }
        _ => None,
    };
    found.ok_or_else(|| format!("index finds no such item in {}; check its length first", subject.kind()))
}

fn slice(subject: &Value, bounds: &[Value], budget: &mut Budget) -> Result<Value, String> {
    let range = |length| Some(bounds.first().map_or(Some(0), position)?..bounds.get(1).map_or(Some(length), position)?);
    let part = match subject {
        Value::List(items) => {
            budget.spend(items.len() * 64)?;
            range(items.len()).and_then(|range| items.get(range)).map(|part| Value::List(part.into()))
        }
        Value::Text(text) => {
            let flat = text.flat();
            // Go counts bytes, so a cut may fall inside a character.
            let part = range(flat.len()).and_then(|range| flat.as_bytes().get(range));
            part.map(|part| Value::Text(text.derive(&String::from_utf8_lossy(part))))
        }
        _ => None,
    };
    part.ok_or_else(|| format!("slice finds no such range in {}; check its length first", subject.kind()))
}

fn print(args: &[Value], budget: &mut Budget) -> Result<Text, String> {
    let mut text = Text::default();
    let mut after_string = true;
    for arg in args {
        let is_string = matches!(arg, Value::Text(_));
        if !is_string && !after_string {
            text.push(" ");
        }
        text.append(budget.print(arg)?);
        after_string = is_string;
    }
    Ok(text)
}

/// Each verb is formatted alone, so that the format stays YAML and the arguments stay data.
fn printf(format: &Text, args: &[Value], budget: &mut Budget) -> Result<Text, String> {
    let flat = format.flat();
    let (mut text, mut done, mut next) = (Text::default(), 0, 0);
    for found in VERB.captures_iter(&flat) {
        budget.spend(FORMAT_COST)?;
        let whole = found.get_match();
        text.push(&flat[done..whole.start()]);
        done = whole.end();
        if &found[3] == "%" {
            text.push("%");
            continue;
        }
        if let Some(chosen) = found.get(2) {
            next = chosen.as_str().parse::<usize>().unwrap_or(0).wrapping_sub(1);
        }
        match args.get(next) {
            Some(arg) if found[3].starts_with(|c: char| c.is_ascii_alphabetic()) => {
                text.append(verb(&found[1], &found[3], arg, budget)?);
                next += 1;
            }
            // A message with a stray % may be the format.
            _ if format.has_data() => text.push(whole.as_str()),
            _ => return Err(format!("printf cannot fill {:?}; give each verb one argument", brief(whole.as_str()))),
        }
    }
    text.push(&flat[done..]);
    Ok(if format.has_data() { Text::data(&text.flat()) } else { text })
}

fn verb(flags: &str, letter: &str, arg: &Value, budget: &mut Budget) -> Result<Text, String> {
    if let Value::List(items) = arg {
        let items: Vec<_> = items.iter().map(|item| verb(flags, letter, item, budget)).collect::<Result<_, _>>()?;
        return Ok(enclose("[", items.into_iter(), "]"));
    }
    let printed = budget.print(arg)?;
    if flags.is_empty() && (letter == "v" || letter == "s" && matches!(arg, Value::Text(_))) {
        return Ok(printed);
    }
    let value = match arg {
        Value::Bool(flag) => gotmpl::Value::Bool(*flag),
        Value::Int(number) => gotmpl::Value::Int(*number),
        Value::Enum(number, _) if !"vsqxX".contains(letter) => gotmpl::Value::Int(*number),
        Value::Float(number) => gotmpl::Value::Float(*number),
        _ => gotmpl::Value::String(printed.flat().into()),
    };
    let operands = gotmpl::Value::List([gotmpl::Value::String(format!("%{flags}{letter}").into()), value].into());
    let result = gotmpl::execute("{{printf (index . 0) (index . 1)}}", &operands).map_err(brief)?;
    budget.spend(FORMAT_COST + result.len())?;
    Ok(match (letter, arg, result.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))) {
        ("q", _, Some(inner)) => {
            // A precision cuts the text before it is quoted.
            let precision = flags.split_once('.').map_or(usize::MAX, |(_, digits)| digits.parse().unwrap_or(0));
            let plain: String = printed.flat().chars().take(precision).collect();
            enclose("\"", [escaped(&printed.derive(&plain), inner)].into_iter(), "\"")
        }
        // The number may be a byte of some data.
        ("c" | "q" | "U", Value::Int(_), _) => Text::data(&result),
        _ => printed.derive(&result),
    })
}

fn escaped(plain: &Text, escaped: &str) -> Text {
    if plain.has_data() {
        Text(vec![Piece::Escaped { escaped: escaped.into(), plain: plain.flat().into() }])
    } else {
        Text::own(escaped)
    }
}
