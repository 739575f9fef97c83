//! node-drainer's settings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use haulout_api::fleet_policy::{CustomDrain, Drain, DrainMode, DrainRule};
use haulout_rules::DrainValues;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::migrate::{Draft, Source, Table};

pub const KEYS: [&str; 6] = [
    "evictionTimeoutInSeconds",
    "systemNamespaces",
    "deleteAfterTimeoutMinutes",
    "userNamespaces",
    "podDrainPolicies",
    "customDrain",
];

pub fn convert(table: &mut Table, source: &Source, draft: &mut Draft) -> Result<(), String> {
    let custom = custom(table.table("customDrain")?, source, draft)?;
    let (fallback, mut rules) = namespaces(table)?;
    let by_namespace = fallback.is_some() || !rules.is_empty();
    for policy in table.tables("podDrainPolicies", 128)? {
        rules.push(pod_policy(policy)?);
        if by_namespace {
            return Err(table.about("podDrainPolicies", "it excludes userNamespaces; remove one of them"));
        }
    }
    if by_namespace && custom.as_ref().is_some_and(|custom| custom.node_selector.is_none()) {
        return Err(table.about("customDrain", "it excludes userNamespaces; remove one of them"));
    }
    // Ignore would leave a custom drain with no pods to hand over.
    let mode = fallback.unwrap_or(if custom.is_some() { DrainMode::AllowCompletion } else { DrainMode::Ignore });
    if mode == DrainMode::Ignore {
        table.note(
            "",
            "with no * in userNamespaces, drain.mode is Ignore: a pod that matches no rule stays through a reboot",
        );
    }
    let system_namespaces: Option<String> = table.given("systemNamespaces")?;
    match system_namespaces.as_deref().map(regex::Regex::new) {
        Some(Err(error)) => return Err(table.about("systemNamespaces", format!("{error}; correct the pattern"))),
        Some(Ok(_)) => {}
        None => table.note("systemNamespaces", "it is not set, so Haulout's default list is never drained"),
    }
    draft.faults.drain = Drain {
        mode,
        rules,
        delete_after: table.duration("deleteAfterTimeoutMinutes", Some("m"))?,
        grace_period: table.duration("evictionTimeoutInSeconds", Some("s"))?,
        not_ready_timeout: table.duration("notReadyTimeoutMinutes", Some("m"))?,
        system_namespaces,
        gpu_pods_only: table.or_zero("drainGPUPods")?,
        partial: table.or_zero("partialDrainEnabled")?,
        custom,
    };
    let drain = &draft.faults.drain;
    if drain.rules.iter().map(|rule| rule.mode).chain([mode]).any(|mode| mode == DrainMode::DeleteAfterTimeout) {
        table.note("deleteAfterTimeoutMinutes", "it counts from the start of the drain, and no longer from the fault");
    }
    Ok(())
}

/// The mode of `*`, and a rule for each other entry, the most specific first.
fn namespaces(table: &mut Table) -> Result<(Option<DrainMode>, Vec<DrainRule>), String> {
    let mut entries: Vec<(String, DrainMode)> = Vec::new();
    for mut entry in table.tables("userNamespaces", 128)? {
        let (name, mode) = (entry.text("name")?, entry.required("mode")?);
        check_pattern(&entry, "name", &name)?;
        if entries.iter().any(|(other, other_mode)| *other == name && *other_mode != mode) {
            return Err(entry.about("name", format!("{name:?} is listed with two modes; keep one")));
        }
        entries.push((name, mode));
        entry.finish();
    }
    if entries.iter().any(|(name, mode)| name.contains(['*', '?']) && entries.iter().any(|other| other.1 != *mode)) {
        let note = "a namespace that matches several entries gets the most specific one's mode, not the harshest";
        table.note("userNamespaces", note);
    }
    let fallback = entries.iter().find(|(name, _)| name == "*").map(|(_, mode)| *mode);
    entries.retain(|(name, _)| name != "*");
    entries.sort_by_key(|(name, _)| {
        let wildcards = name.matches(['*', '?']).count();
        (wildcards > 0, Reverse(if wildcards > 0 { name.len() - wildcards } else { 0 }), name.contains('*'))
    });
    let rule = |(name, mode)| DrainRule { namespace: Some(name), pod_selector: None, mode };
    Ok((fallback, entries.into_iter().map(rule).collect()))
}

fn pod_policy(mut policy: Table) -> Result<DrainRule, String> {
    // Rules have no names.
    policy.take::<String>("name")?;
    let namespace = policy.given::<String>("namespace")?.filter(|pattern| pattern != "*");
    check_pattern(&policy, "namespace", namespace.as_deref().unwrap_or_default())?;
    let mut rule =
        DrainRule { namespace, pod_selector: labels(&mut policy, "podSelector")?, mode: policy.required("mode")? };
    // A key such as ownerKinds narrows the policy. Without it the rule takes in more pods, which it must not evict.
    if !policy.is_empty() && rule.mode != DrainMode::AllowCompletion {
        rule.mode = DrainMode::AllowCompletion;
        policy.note("mode", "changed to AllowCompletion, since the rule may now match more pods");
    }
    policy.finish();
    Ok(rule)
}

fn check_pattern(table: &Table, key: &str, pattern: &str) -> Result<(), String> {
    if pattern.len() <= 253 && pattern.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '*' | '?')) {
        return Ok(());
    }
    Err(table
        .about(key, format!("{pattern:?} cannot be carried over; write a namespace, with only * and ? as wildcards")))
}

fn labels(table: &mut Table, key: &str) -> Result<Option<LabelSelector>, String> {
    haulout_k8s::selector::parse(&table.or_zero::<String>(key)?).map_err(|error| table.about(key, error))
}

fn custom(mut table: Table, source: &Source, draft: &mut Draft) -> Result<Option<CustomDrain>, String> {
    if !table.or_zero::<bool>("enabled")? {
        if !table.is_empty() {
            table.note("", "left out, since enabled is not true");
        }
        return Ok(None);
    }
    // The policy holds the template itself.
    table.take::<String>("templateMountPath")?;
    let (name, kind) = (table.text("templateFileName")?, table.text("kind")?);
    let pods = BTreeMap::from([("default".to_owned(), vec!["pod".to_owned()])]);
    let template = draft.template(source, &table, (&name, &kind), |template, event| {
        template.drain(&DrainValues { event: &event, id: "0123456789abcdef01234567", pods: &pods })
    })?;
    let missing = format!("{name} was not given; put it beside this file, or add its ConfigMap");
    let custom = CustomDrain {
        template: template.ok_or_else(|| table.about("templateFileName", missing))?,
        node_selector: labels(&mut table, "nodeSelector")?,
        api_version: format!("{}/{}", table.text("apiGroup")?, table.text("version")?),
        kind,
        namespace: table.given("namespace")?,
        condition: table.text("statusConditionType")?,
        status: table.given("statusConditionStatus")?,
        timeout: table.duration("timeout", Some("s"))?,
    };
    table.note("timeout", "NVSentinel never enforced it; Haulout asks for a person when it passes");
    table.note("kind", format!("the operator needs RBAC rules for {}", custom.kind));
    table.finish();
    Ok(Some(custom))
}
