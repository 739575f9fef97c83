//! fault-remediation's actions and their templates.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::RepairAction;
use haulout_health::{Action, HealthEvent};
use haulout_rules::RepairValues;

use crate::migrate::{Draft, Source, Table};

const LOG_COLLECTOR: &str = "log-collector-job.yaml";

pub fn convert(table: &mut Table, source: &Source, draft: &mut Draft) -> Result<(), String> {
    let attempts: Option<i32> = table.given("maxRemediationAttempts")?;
    if attempts.is_some_and(|attempts| !(1..=16).contains(&attempts)) {
        return Err(table.about("maxRemediationAttempts", "a policy allows 1 to 16; write one of those"));
    }
    let mut actions = BTreeMap::new();
    for (name, entry) in table.table("remediationActions")?.entries()? {
        let action = RepairAction { attempts, ..action(&name, entry, source, draft)? };
        actions.insert(name, action);
    }
    if actions.len() > 64 {
        return Err(table.about("remediationActions", "a policy holds 64; remove some"));
    }
    for (name, action) in &actions {
        let is_defined = |group: &&String| actions.values().any(|other| other.group.as_ref() == Some(group));
        if let Some(group) = action.superseded_by.iter().flatten().find(|group| !is_defined(group)) {
            let key = format!("remediationActions.{name}.supersedingEquivalenceGroups");
            return Err(table.about(&key, format!("no action is in group {group:?}; remove it")));
        }
    }
    let mut template = table.table("template")?;
    // The policy holds the templates themselves.
    template.take::<String>("mountPath")?;
    template.finish();
    table.drop("updateRetry", "the operator retries its writes until they succeed")?;
    let attempts = attempts.map_or("twice".to_owned(), |attempts| format!("{attempts} times"));
    table.note(
        "remediationActions",
        format!(
            "a repair is tried at most {attempts} on a machine in 24h, also after a failure, and then a person is asked. \
             As in NVSentinel nothing escalates; for that, fill faults.repair.ladder"
        ),
    );
    if draft.sources.has_beside(source, LOG_COLLECTOR) {
        draft.templates.insert(LOG_COLLECTOR.to_owned());
        table.note("", format!("{LOG_COLLECTOR} is not carried over; to collect logs, set faults.repair.collectLogs"));
    }
    draft.faults.repair.actions = Some(actions);
    draft.faults.repair.ladder = Some(Vec::new());
    Ok(())
}

fn action(name: &str, mut table: Table, source: &Source, draft: &mut Draft) -> Result<RepairAction, String> {
    let (group, version, kind) = (table.text("apiGroup")?, table.text("version")?, table.text("kind")?);
    let namespace = match table.or_zero::<String>("scope")?.as_str() {
        "" | "Cluster" => None,
        "Namespaced" => Some(table.text("namespace")?),
        other => return Err(table.about("scope", format!("{other:?} is unknown; write Cluster or Namespaced"))),
    };
    let per_gpu = match table.or_zero::<String>("impactedEntityScope")?.as_str() {
        "" => false,
        "GPU_UUID" => true,
        other => return Err(table.about("impactedEntityScope", format!("{other:?} is unknown; write GPU_UUID"))),
    };
    let standard = |name: &str| serde_json::from_value::<Action>(name.into()).ok();
    if let (None, Some(meant)) = (standard(name), standard(&name.trim().to_ascii_uppercase())) {
        table.note("", format!("this is a custom action, and does not handle {meant}"));
    }
    let file = table.text("templateFileName")?;
    let template = draft.template(source, &table, (&file, &kind), |template, event| {
        let recommended_action = standard(name).unwrap_or(Action::Custom);
        template.repair(&RepairValues {
            event: &HealthEvent { recommended_action, custom_recommended_action: name.to_owned(), ..event },
            id: "0123456789abcdef01234567",
            scope_value: "GPU-0",
            api_group: &group,
            version: &version,
            kind: &kind,
            namespace: namespace.as_deref().unwrap_or_default(),
            trace_id: "",
            span_id: "",
        })
    })?;
    let is_ours = matches!(
        (group.as_str(), kind.as_str()),
        ("janitor.dgxc.nvidia.com", "RebootNode" | "TerminateNode" | "GPUReset")
            | ("nvsentinel.dgxc.nvidia.com", "ExternalRemediationRequest")
    );
    if template.is_none() {
        return Err(table.about("templateFileName", format!("{file} was not given; put it beside this file")));
    }
    if !is_ours {
        table.note("kind", format!("the operator needs RBAC rules for {kind}"));
    }
    let action = RepairAction {
        api_version: Some(format!("{group}/{version}")),
        kind,
        namespace,
        template,
        condition: Some(table.text("completeConditionType")?),
        group: Some(table.text("equivalenceGroup")?),
        // Left unset, these two would take Haulout's defaults for the kind.
        superseded_by: Some(table.or_zero("supersedingEquivalenceGroups")?),
        per_gpu: Some(per_gpu),
        ..RepairAction::default()
    };
    table.finish();
    Ok(action)
}
