//! A policy's enrichment, overrides and rules, compiled.

use haulout_api::fleet_policy::{Clause, Enrichment, Faults, Override, Rule, RuleTaint, TaintEffect};
use haulout_health::HealthEvent;
use haulout_health::names::{is_label_value, is_qualified_name};
use haulout_health::text::one_line;
use haulout_planner::LabelSet;
use haulout_rules::{Expression, Scope, Subject};

/// Says what a policy makes of a health event.
#[derive(Clone, Debug, Default)]
pub struct Judge {
    enrichment: Option<Enrichment>,
    overrides: Vec<(Expression, Override)>,
    rules: Vec<Match>,
}

#[derive(Clone, Debug)]
struct Match {
    all: Vec<Test>,
    any: Vec<Test>,
}

#[derive(Clone, Debug)]
struct Test {
    /// Names the clause in errors.
    field: String,
    expression: Expression,
}

impl Judge {
    /// Compiles overrides and rules. An error names the field, the cause and the remedy.
    pub fn new(faults: &Faults) -> Result<Self, String> {
        let overrides = faults.overrides.iter().enumerate();
        let overrides = overrides.map(|(at, it)| compile_override(&format!("faults.overrides[{at}]"), it));
        let rules = faults.rules.iter().flatten().enumerate();
        let rules = rules.map(|(at, rule)| Match::new(&format!("faults.rules[{at}]"), rule));
        Ok(Self {
            enrichment: faults.enrichment.clone(),
            overrides: overrides.collect::<Result<_, _>>()?,
            rules: rules.collect::<Result<_, _>>()?,
        })
    }

    /// Enriches the event and then, if it is unhealthy, applies the first override that matches. One that fails is
    /// passed over.
    pub fn refine(&self, event: &mut HealthEvent, provider_id: &str, labels: &impl LabelSet) {
        if let Some(enrichment) = &self.enrichment {
            if !provider_id.is_empty() {
                event.metadata.insert("providerID".to_owned(), provider_id.to_owned());
            }
            let listed = enrichment.node_labels.iter().filter_map(|key| Some((key, labels.label(key)?)));
            event.metadata.extend(listed.map(|(key, value)| (key.clone(), value.clone())));
        }
        if event.is_healthy || self.overrides.is_empty() {
            return;
        }
        let mut scope = Scope::default().with_override_event(event);
        if let Some((_, change)) = self.overrides.iter().find(|(when, _)| when.holds(&mut scope) == Ok(true)) {
            event.is_fatal = change.is_fatal.unwrap_or(event.is_fatal);
            event.is_healthy = change.is_healthy.unwrap_or(event.is_healthy);
            event.recommended_action = change.recommended_action.unwrap_or(event.recommended_action);
        }
    }

    /// One answer for each of `faults.rules`, in order. An error counts as no match. `node` has the Node's `metadata`
    /// and `spec`.
    pub fn matches(&self, event: &HealthEvent, node: &serde_json::Value) -> Vec<Result<bool, String>> {
        self.about(node)(event)
    }

    /// [`matches`](Self::matches) for any number of one node's events. The node is converted only once.
    pub fn about<'j>(
        &'j self,
        node: &serde_json::Value,
    ) -> impl FnMut(&HealthEvent) -> Vec<Result<bool, String>> + use<'j> {
        // Each clause was compiled to see only one of the two.
        let mut scope = Scope::default().with_node(node);
        move |event| {
            scope = std::mem::take(&mut scope).with_rule_event(event);
            self.rules.iter().map(|rule| rule.holds(&mut scope)).collect()
        }
    }
}

fn compile_override(field: &str, it: &Override) -> Result<(Expression, Override), String> {
    if it.is_fatal.is_none() && it.is_healthy.is_none() && it.recommended_action.is_none() {
        return Err(format!("{field}: it changes nothing; set isFatal, isHealthy or recommendedAction"));
    }
    let when = Expression::about(Subject::OverrideEvent, &it.when).map_err(|error| format!("{field}.when: {error}"))?;
    Ok((when, it.clone()))
}

impl Match {
    fn new(field: &str, rule: &Rule) -> Result<Self, String> {
        if let Some(taint) = &rule.taint {
            check_mark(&format!("{field}.taint"), &taint.key, &taint.value)?;
            if kubernetes_removes(taint, rule.cordon) {
                return Err(format!(
                    "{field}.taint.key: Kubernetes removes {} by itself, which would cancel the quarantine; use a key \
                     under a domain of yours",
                    taint.key
                ));
            }
        }
        if let Some(label) = &rule.label {
            check_mark(&format!("{field}.label"), &label.key, &label.value)?;
        }
        let tests = |list: &str, clauses: &[Clause]| -> Result<Vec<Test>, String> {
            clauses.iter().enumerate().map(|(at, clause)| Test::new(&format!("{field}.{list}[{at}]"), clause)).collect()
        };
        Ok(Self { all: tests("all", &rule.all)?, any: tests("any", &rule.any)? })
    }

    /// As with CEL's own `&&` and `||`, a clause that fails matters only if the others leave the answer open.
    fn holds(&self, scope: &mut Scope) -> Result<bool, String> {
        let all = if self.all.is_empty() { Ok(false) } else { fold(&self.all, false, scope) };
        if all == Ok(true) {
            return all;
        }
        match fold(&self.any, true, scope) {
            Ok(false) => all,
            any => any,
        }
    }
}

/// `decisive` if any test gives it, else the first error, else its opposite.
fn fold(tests: &[Test], decisive: bool, scope: &mut Scope) -> Result<bool, String> {
    let mut answer = Ok(!decisive);
    for test in tests {
        match test.expression.holds(scope) {
            Ok(found) if found == decisive => return Ok(decisive),
            Ok(_) => {}
            Err(error) => answer = answer.and(Err(format!("{}: {error}", test.field))),
        }
    }
    answer
}

impl Test {
    fn new(field: &str, clause: &Clause) -> Result<Self, String> {
        let (subject, text) = match (&clause.event, &clause.node) {
            (Some(text), None) => (Subject::RuleEvent, text),
            (None, Some(text)) => (Subject::Node, text),
            (Some(_), Some(_)) => return Err(format!("{field}: it has both event and node; make them two clauses")),
            (None, None) => return Err(format!("{field}: it has neither event nor node; set one")),
        };
        let field = format!("{field}.{}", subject.variable());
        let expression = Expression::about(subject, text).map_err(|error| format!("{field}: {error}"))?;
        Ok(Self { field, expression })
    }
}

/// The node lifecycle controller keeps these taints in step with a Node's conditions and its cordon.
fn kubernetes_removes(taint: &RuleTaint, is_cordoned: bool) -> bool {
    match (taint.key.strip_prefix("node.kubernetes.io/"), taint.effect) {
        (Some("not-ready" | "unreachable"), TaintEffect::NoSchedule | TaintEffect::NoExecute)
        | (
            Some("network-unavailable" | "memory-pressure" | "disk-pressure" | "pid-pressure"),
            TaintEffect::NoSchedule,
        ) => true,
        (Some("unschedulable"), TaintEffect::NoSchedule) => !is_cordoned,
        _ => false,
    }
}

/// The API server's rules for labels and taints. One that broke them would fail the patch that also cordons the node.
pub(super) fn check_mark(field: &str, key: &str, value: &str) -> Result<(), String> {
    const NAME: &str = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    if !is_qualified_name(key) {
        let key = one_line(key, 80);
        return Err(format!(
            "{field}.key: {key:?} is not valid; use {NAME}, after an optional lowercase domain and '/'"
        ));
    }
    if !is_label_value(value) {
        return Err(format!("{field}.value: {:?} is not valid; use {NAME}", one_line(value, 80)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use haulout_health::Action;
    use serde_json::{Value, json};

    use super::*;

    fn judge(faults: Value) -> Result<Judge, String> {
        Judge::new(&serde_json::from_value(faults).unwrap())
    }

    #[test]
    fn either_list_is_enough_and_an_error_matters_only_if_it_could_decide() {
        let (yes, no, bad) = (
            json!({"event": "true"}),
            json!({"node": "node.spec.unschedulable"}),
            json!({"event": "event.metadata.x"}),
        );
        let node = json!({"spec": {"unschedulable": false}});
        for (all, any, expected) in [
            (vec![], vec![], Some(false)),
            (vec![&yes, &yes], vec![], Some(true)),
            (vec![&yes, &no], vec![], Some(false)),
            (vec![&no], vec![&no, &yes], Some(true)),
            (vec![&yes], vec![&bad], Some(true)),
            (vec![&bad], vec![&bad, &yes], Some(true)),
            (vec![&bad, &no], vec![], Some(false)),
            (vec![&bad, &yes], vec![&no], None),
            (vec![], vec![&no, &bad], None),
        ] {
            let judge = judge(json!({"rules": [{"name": "a", "all": all, "any": any}]})).unwrap();
            let [answer] = judge.matches(&HealthEvent::default(), &node).try_into().unwrap();
            assert_eq!(answer.clone().ok(), expected, "{all:?} {any:?}");
            assert!(answer.err().is_none_or(|error| error.starts_with("faults.rules[0].a")));
        }
    }

    #[test]
    fn enriches_and_then_applies_the_first_override_that_holds() {
        let judge = judge(json!({"enrichment": {"nodeLabels": ["zone", "absent"]}, "overrides": [
            {"name": "fails", "when": "event.metadata.absent == ''", "isHealthy": true},
            {"name": "first", "when": "event.metadata.zone == 'a'", "recommendedAction": "RESTART_BM"},
            {"name": "second", "when": "true", "isFatal": false},
        ]}));
        let labels = BTreeMap::from([("zone".into(), "a".into()), ("unlisted".into(), "b".into())]);
        let metadata = BTreeMap::from([("zone".into(), "a".into()), ("providerID".into(), "aws:///i-1".into())]);
        for (is_healthy, recommended_action) in [(false, Action::RestartBm), (true, Action::None)] {
            let mut event = HealthEvent { is_fatal: true, is_healthy, ..HealthEvent::default() };
            let expected = HealthEvent { metadata: metadata.clone(), recommended_action, ..event.clone() };
            judge.as_ref().unwrap().refine(&mut event, "aws:///i-1", &labels);
            assert_eq!(event, expected);
        }
    }

    #[test]
    fn a_taint_that_kubernetes_would_remove_is_refused() {
        for (name, effect, cordon, is_refused) in [
            ("not-ready", "NoExecute", true, true),
            ("disk-pressure", "NoSchedule", true, true),
            ("disk-pressure", "NoExecute", true, false),
            ("unschedulable", "NoSchedule", false, true),
            ("unschedulable", "NoSchedule", true, false),
            ("out-of-service", "NoExecute", true, false),
        ] {
            let taint = json!({"key": format!("node.kubernetes.io/{name}"), "effect": effect});
            let error = judge(json!({"rules": [{"name": "a", "cordon": cordon, "taint": taint}]})).err();
            assert_eq!(error.map(|it| it.contains("Kubernetes removes")), is_refused.then_some(true), "{taint}");
        }
    }

    #[test]
    fn errors_name_the_field() {
        let rule = |field: &str, value: Value| json!({"rules": [{"name": "a"}, {"name": "b", field: value}]});
        for (faults, start) in [
            (rule("all", json!([{"event": "node.spec.x"}])), "faults.rules[1].all[0].event: node is not a variable"),
            (rule("any", json!([{"node": "true"}, {}])), "faults.rules[1].any[1]: it has neither"),
            (rule("any", json!([{"node": "true", "event": "true"}])), "faults.rules[1].any[0]: it has both"),
            (rule("taint", json!({"key": "A.com/x", "effect": "NoSchedule"})), "faults.rules[1].taint.key"),
            (rule("label", json!({"key": "a/b/c"})), "faults.rules[1].label.key"),
            (rule("label", json!({"key": "a..com/b"})), "faults.rules[1].label.key"),
            (rule("label", json!({"key": "a.com/B_c", "value": "x y"})), "faults.rules[1].label.value"),
            (rule("label", json!({"key": "a", "value": "x".repeat(64)})), "faults.rules[1].label.value"),
            (json!({"overrides": [{"name": "a", "when": "true"}]}), "faults.overrides[0]: it changes nothing"),
            (json!({"overrides": [{"name": "a", "when": "(", "isFatal": true}]}), "faults.overrides[0].when: line 1"),
        ] {
            let error = judge(faults).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
