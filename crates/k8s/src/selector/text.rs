//! Label selectors as `kubectl -l` takes them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use regex::Regex;

/// One requirement, and the comma after it.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = "[A-Za-z0-9](?:[-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?";
    let key = format!("(?:[a-z0-9](?:[-.a-z0-9]*[a-z0-9])?/)?{name}");
    let value = format!(r"\s*(?:{name})?\s*");
    let test = format!(r"\s*(?<sign>==?|!=)(?<value>{value})|\s+(?<word>in|notin)\s*\((?<set>{value}(?:,{value})*)\)");
    Regex::new(&format!(r"^\s*(?:!\s*(?<absent>{key})|(?<key>{key})(?:{test})?)\s*(?:(?<comma>,)|$)"))
        .expect("the pattern is valid")
});

/// Empty text selects everything, as no selector does.
pub fn parse(text: &str) -> Result<Option<LabelSelector>, String> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let (mut labels, mut expressions, mut rest) = (BTreeMap::new(), Vec::new(), text);
    loop {
        let found = REQUIREMENT.captures(rest).ok_or_else(|| {
            format!("{text:?} is not a label selector; write it like `a=b,c!=d,e in (f,g),h notin (i),j,!k`")
        })?;
        let part = |name: &str| found.name(name).map(|part| part.as_str());
        let key = part("key").or(part("absent")).unwrap_or_default().to_owned();
        let values = part("value").or(part("set")).map(|set| set.split(',').map(|it| it.trim().to_owned()).collect());
        let operator = match part("sign").or(part("word")) {
            Some("!=" | "notin") => "NotIn",
            Some(_) => "In",
            None if part("absent").is_some() => "DoesNotExist",
            None => "Exists",
        };
        match part("value") {
            Some(value) if operator == "In" && !labels.contains_key(&key) => {
                labels.insert(key, value.trim().to_owned());
            }
            _ => expressions.push(LabelSelectorRequirement { key, operator: operator.to_owned(), values }),
        }
        rest = &rest[found.get_match().end()..];
        if part("comma").is_none() {
            return Ok(Some(LabelSelector {
                match_labels: (!labels.is_empty()).then_some(labels),
                match_expressions: (!expressions.is_empty()).then_some(expressions),
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_every_operator() {
        let expected = json!({"matchLabels": {"a.io/b": "c", "e": ""}, "matchExpressions": [
            {"key": "a.io/b", "operator": "In", "values": ["d"]},
            {"key": "f", "operator": "NotIn", "values": ["g"]},
            {"key": "h", "operator": "In", "values": ["i", "j"]},
            {"key": "k", "operator": "NotIn", "values": ["l"]},
            {"key": "m", "operator": "Exists"},
            {"key": "n", "operator": "DoesNotExist"},
        ]});
        assert_eq!(json!(parse("a.io/b = c,a.io/b==d, e=,f!=g,h in (i, j),k notin(l),m,!n").unwrap()), expected);
        assert_eq!(parse(" "), Ok(None));
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["a,", ",a", "a>1", "a in b", "a in (b", "!a=b", "a b", "a=b c", "A.io/b", "a: b"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
