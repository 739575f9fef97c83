//! Which metrics and labels a PromQL query names, and whether a scrape has them. Its syntax is promtool's business.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

/// In order of precedence: a grouping, a range or a Grafana variable, and a name with what follows it.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?<name>[a-zA-Z_]\w*)(?:\{(?<matchers>[^}]*)\}|(?<call>\s*\())?";
    Regex::new(&format!(r"\b(?:by|on|group_left) \((?<group>[^)]*)\)|\bwithout \([^)]*\)|\[[^\]]*\]|\$\w+|\b{name}"))
        .unwrap()
});
static MATCHER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(\w+)(?:=|!=|=~|!~)"([^"]*)""#).unwrap());
/// A label in an annotation, a legend or a display name.
static SHOWN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:labels\.|\{\{)(\w+)").unwrap());

const KEYWORDS: [&str; 12] =
    ["and", "or", "unless", "offset", "group_right", "sum", "min", "max", "avg", "count", "group", "topk"];

pub struct Query {
    pub expression: String,
    /// The text that is filled in from its result.
    pub templates: String,
}

/// By metric, the values that each label has had.
#[derive(Default)]
pub struct Served(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

impl Served {
    /// `target` is the labels that Prometheus would add, as `name="value"`.
    pub fn add(&mut self, scrape: &str, target: &str) {
        for line in scrape.lines().filter(|line| !line.starts_with('#')) {
            let labels = self.0.entry(line.split(['{', ' ']).next().unwrap_or_default().to_owned()).or_default();
            for pair in MATCHER.captures_iter(line).chain(MATCHER.captures_iter(target)) {
                labels.entry(pair[1].to_owned()).or_default().insert(pair[2].to_owned());
            }
        }
    }

    /// The metrics, labels and label values that `query` names and no scrape had.
    pub fn lacks(&self, query: &Query) -> Vec<String> {
        let (mut lacking, mut available) = (Vec::new(), BTreeSet::new());
        let mut used: BTreeSet<_> = SHOWN.captures_iter(&query.templates).map(|it| it[1].to_owned()).collect();
        for token in TOKEN.captures_iter(&query.expression) {
            used.extend(token.name("group").iter().flat_map(|it| it.as_str().split(", ")).map(str::to_owned));
            let name = token.name("name").map(|it| it.as_str());
            let Some(metric) = name.filter(|it| token.name("call").is_none() && !KEYWORDS.contains(it)) else {
                continue;
            };
            let Some(labels) = self.0.get(metric) else {
                lacking.push(metric.to_owned());
                continue;
            };
            available.extend(labels.keys().cloned());
            for matcher in MATCHER.captures_iter(token.name("matchers").map_or("", |it| it.as_str())) {
                for value in matcher[2].split('|') {
                    let is_open = value.starts_with('$') || value.ends_with(".+");
                    if !labels.get(&matcher[1]).is_some_and(|values| is_open || values.contains(value)) {
                        lacking.push(format!("{metric} with {}={value}", &matcher[1]));
                    }
                }
            }
        }
        lacking.extend(used.difference(&available).map(|label| format!("the label {label}")));
        lacking
    }
}

#[test]
fn a_misspelt_metric_label_or_value_is_noticed() {
    let mut served = Served::default();
    served.add("# TYPE out gauge\nout{policy=\"a\",state=\"Blind\"} 1\n", r#"node="gpu-1""#);
    let lacks = |expression: &str, templates: &str| {
        served.lacks(&Query { expression: expression.to_owned(), templates: templates.to_owned() })
    };
    let good = r#"sum by (node, policy) (rate(out{state="Blind", policy=~"$policy"}[5m])) or out offset $__range"#;
    assert_eq!(lacks(good, "{{policy}} {{ $labels.node }}"), [""; 0]);
    assert_eq!(lacks("1 - max(outs) unless on (node) out", ""), ["outs"]);
    assert_eq!(lacks(r#"out{state=~"Blind|blind", pool="a"}"#, ""), ["out with state=blind", "out with pool=a"]);
    assert_eq!(lacks("max by (pool) (out)", "{{ $labels.host }}"), ["the label host", "the label pool"]);
}
