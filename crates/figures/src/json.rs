//! Finds a tool's JSON reports among other lines.

use serde_json::{Deserializer, Value};

use crate::Unreadable;

/// The objects that start a line and have one of `keys`, and an error for each such object that is broken.
pub fn reports(log: &str, keys: &[&str]) -> Vec<Result<Value, Unreadable>> {
    let mut reports = Vec::new();
    let mut rest = log;
    while !rest.is_empty() {
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        let lines = match rest.starts_with('{').then(|| values.next()).flatten() {
            None => 1,
            Some(Ok(value)) => {
                if keys.iter().any(|key| value.get(key).is_some()) {
                    reports.push(Ok(value));
                }
                rest = rest.get(values.byte_offset()..).unwrap_or_default();
                continue;
            }
            Some(Err(error)) if error.is_eof() => {
                reports.push(Err(Unreadable::CutShort));
                break;
            }
            // Skipping what was parsed keeps the search linear.
            Some(Err(error)) => {
                let is_ours = |line: &str| line.split('"').skip(1).any(|word| keys.contains(&word));
                if rest.lines().take(error.line()).any(is_ours) {
                    reports.push(Err(Unreadable::BrokenJson));
                }
                error.line().saturating_sub(1).max(1)
            }
        };
        rest = rest.splitn(lines + 1, '\n').nth(lines).unwrap_or_default();
    }
    reports
}

/// jsoncpp writes an empty list as `null`, or leaves it out.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string or a number, which versions of one tool swap freely.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
