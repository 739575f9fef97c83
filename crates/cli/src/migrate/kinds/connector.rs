//! The platform connector's config.json, and the files of its three stages.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::{Dedup, Enrichment, Faults, Override};

use crate::migrate::draft::compile;
use crate::migrate::{Draft, Source, Table};

const ENRICHMENT: &str = "MetadataAugmentor";
const OVERRIDES: &str = "OverrideTransformer";
const DEDUP: &str = "Deduplicator";

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    if table.switch("enableK8sPlatformConnector")? == Some(false) {
        table.note("enableK8sPlatformConnector", "it is off, but Haulout always sets conditions");
    }
    // Charts from before the pipeline have the enrichment here.
    let node_labels = table.or_zero("nodeMetadataAllowedLabels")?;
    if table.switch("nodeMetadataAugmentationEnabled")? == Some(true) {
        draft.faults.enrichment = Some(Enrichment { node_labels });
    }
    let mut stages = BTreeMap::new();
    for mut stage in table.tables("pipeline", 64)? {
        let (name, is_on) = (stage.text("name")?, stage.switch("enabled")? == Some(true));
        let kind =
            [(ENRICHMENT, "metadata"), (OVERRIDES, "override"), (DEDUP, "dedup")].into_iter().find(|it| it.0 == name);
        if is_on && kind.is_none_or(|(_, kind)| !draft.sources.has(kind)) {
            stage.note("", format!("{name} is on, but is not carried over without a file for it"));
        }
        stages.insert(name, is_on);
    }
    draft.switches.stages = Some(stages);
    Ok(())
}

fn is_on(stage: &str, table: &Table, draft: &Draft) -> bool {
    let is_on = draft.switches.stages.as_ref().is_none_or(|stages| stages.get(stage) == Some(&true));
    if !is_on {
        table.note("", format!("left out, since {stage} is off in the pipeline"));
    }
    is_on
}

pub fn metadata(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let node_labels: Vec<String> = table.or_zero("allowedLabels")?;
    if node_labels.len() > 64 {
        return Err(table.about("allowedLabels", "a policy holds 64; remove some"));
    }
    for key in ["cacheSize", "cacheTTL"] {
        table.drop(key, "the operator watches nodes")?;
    }
    table.drop("skipNodeLabel", "to spare such nodes, give each rule a node clause")?;
    if is_on(ENRICHMENT, table, draft) {
        draft.faults.enrichment = Some(Enrichment { node_labels });
    }
    Ok(())
}

pub fn overrides(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let (is_enabled, rules) = (table.or_zero::<bool>("enabled")?, table.tables("rules", 128)?);
    if !is_enabled && !rules.is_empty() {
        table.note("rules", "left out, since enabled is not true");
    }
    if !is_enabled || !is_on(OVERRIDES, table, draft) {
        return Ok(());
    }
    for mut rule in rules {
        let mut change = rule.table("override")?;
        let converted = Override {
            name: rule.text("name")?,
            when: rule.text("when")?,
            is_fatal: change.take("isFatal")?,
            is_healthy: change.take("isHealthy")?,
            recommended_action: change.take("recommendedAction")?,
        };
        compile(&rule, &Faults { overrides: vec![converted.clone()], ..Faults::default() })?;
        match converted.is_healthy {
            Some(true) => change.note("isHealthy", "true hides the fault, but no longer clears others of its check"),
            Some(false) => change.note("isHealthy", "false has no effect, since overrides see only unhealthy events"),
            None => {}
        }
        change.finish();
        rule.finish();
        draft.faults.overrides.push(converted);
    }
    Ok(())
}

pub fn dedup(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let window = table.duration("suppressionWindow", None)?;
    let checks: Vec<String> =
        table.take("includeChecks")?.unwrap_or_else(|| vec!["SysLogsXIDError".into(), "SysLogsSXIDError".into()]);
    if checks.len() > 256 {
        return Err(table.about("includeChecks", "a policy holds 256; remove some, or all to mean every check"));
    }
    table.drop("cleanupInterval", "repeats expire by themselves")?;
    if is_on(DEDUP, table, draft) {
        draft.faults.dedup = Some(Dedup { window, checks: Some(checks) });
    }
    Ok(())
}
