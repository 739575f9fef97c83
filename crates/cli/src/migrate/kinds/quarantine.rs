//! fault-quarantine's rule sets, breaker and flags.

use haulout_api::fleet_policy::{Clause, Faults, Rule, RuleLabel, RuleTaint};

use crate::migrate::draft::compile;
use crate::migrate::{Draft, Source, Table};

pub fn rules(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.faults.label_prefix = table.given("label-prefix")?;

    let mut breaker = table.table("circuitBreaker")?;
    let ours = &mut draft.faults.breaker;
    ours.percent = breaker.given("percentage")?.unwrap_or(ours.percent);
    if !(1..=100).contains(&ours.percent) {
        return Err(breaker.about("percentage", format!("{} is out of range; write 1 to 100", ours.percent)));
    }
    ours.window = breaker.duration("duration", None)?;
    // NVSentinel's trips however small the fleet is.
    ours.min_nodes = 1;
    breaker.finish();

    let mut rules = Vec::new();
    for set in table.tables("rule-sets", 128)? {
        rules.extend(rule(set)?);
    }
    if rules.is_empty() {
        table.note("rule-sets", "none is enabled, so only a forced event quarantines a node");
    }
    table.drop("skip-node-labels", "to spare such nodes, give each rule a node clause")?;
    draft.faults.rules = Some(rules);
    super::validation::after_repair(table.table("validation")?, draft)
}

fn rule(mut set: Table) -> Result<Option<Rule>, String> {
    let name: String = set.or_zero("name")?;
    if !set.or_zero::<bool>("enabled")? {
        set.note("", format!("{name:?} is left out, since enabled is not true"));
        return Ok(None);
    }
    // It has no effect in NVSentinel either.
    set.take::<serde_json::Value>("version")?;
    let [mut tests, mut cordon, mut taint, mut label] =
        [set.table("match")?, set.table("cordon")?, set.table("taint")?, set.table("label")?];
    if name.is_empty() {
        return Err(set.about("name", "it is missing or empty; set it, since it becomes the cordon's reason"));
    }
    let rule = Rule {
        name,
        priority: set.or_zero("priority")?,
        all: clauses(&mut tests, "all")?,
        any: clauses(&mut tests, "any")?,
        cordon: cordon.or_zero("shouldCordon")?,
        taint: match taint.given("key")? {
            Some(key) => Some(RuleTaint { key, value: taint.or_zero("value")?, effect: taint.required("effect")? }),
            None => None,
        },
        label: match label.given("key")? {
            Some(key) => Some(RuleLabel { key, value: label.or_zero("value")? }),
            None => None,
        },
    };
    compile(&set, &Faults { rules: Some(vec![rule.clone()]), ..Faults::default() })?;
    // In a policy, a rule that matches starts a drain even if it marks nothing.
    let is_idle = !rule.cordon && rule.taint.is_none() && rule.label.is_none();
    let remarks = [
        (is_idle, "is left out, since it neither cordons, taints nor labels"),
        (rule.all.is_empty() && rule.any.is_empty(), "has no expression, and so never matches"),
        (!rule.cordon, "does not cordon, but Haulout does before it removes a pod or starts a repair"),
    ];
    if let Some((_, remark)) = remarks.into_iter().find(|(applies, _)| *applies) {
        set.note("", format!("{:?} {remark}", rule.name));
    }
    [set, tests, cordon, taint, label].into_iter().for_each(Table::finish);
    Ok((!is_idle).then_some(rule))
}

fn clauses(tests: &mut Table, list: &str) -> Result<Vec<Clause>, String> {
    let clause = |mut test: Table| {
        let expression = Some(test.text("expression")?);
        let clause = match test.text("kind")?.as_str() {
            "HealthEvent" => Clause { event: expression, node: None },
            "Node" => Clause { event: None, node: expression },
            other => return Err(test.about("kind", format!("{other:?} is unknown; write HealthEvent or Node"))),
        };
        test.finish();
        Ok(clause)
    };
    tests.tables(list, 32)?.into_iter().map(clause).collect()
}

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.switches.dry_run = table.switch("--dry-run")? == Some(true);
    draft.faults.breaker.enabled = table.switch("--circuit-breaker-enabled")? != Some(false);
    Ok(())
}
