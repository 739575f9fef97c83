//! kubernetes-object-monitor's flags and policies.

use haulout_api::fleet_policy::MonitorMode::{Act, Report};
use haulout_api::fleet_policy::{Monitors, ObjectMonitor, ObjectPolicy, ReportedEvent, WatchedResource};
use haulout_health::Overrides;

use crate::migrate::draft::{cause, check};
use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "kubernetes-object-monitor";
pub const FILE: &str = "object monitor";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.monitors.objects.mode = Some(super::mode(table)?);
    if table.duration("--resync-period", None)?.is_some_and(|it| it.parse().is_ok_and(|it| it.as_secs() != 300)) {
        table.note("--resync-period", "not carried over; it is always 5m");
    }
    Ok(())
}

pub fn policies(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.objects;
    for entry in table.tables("policies", 64)? {
        ours.policies.extend(policy(entry)?);
    }
    // Nothing acts under a monitor that only reports, so that mode moves down to the policies.
    if ours.mode == Some(Report) && ours.policies.iter().any(|policy| policy.mode == Some(Act)) {
        ours.mode = Some(Act);
        ours.policies.iter_mut().for_each(|policy| policy.mode = policy.mode.or(Some(Report)));
    }
    Ok(())
}

fn policy(mut entry: Table) -> Result<Option<ObjectPolicy>, String> {
    let name = entry.text("name")?;
    if !entry.or_zero::<bool>("enabled")? {
        entry.note("", format!("{name:?} is left out, since enabled is not true"));
        return Ok(None);
    }
    let (mut watch, mut predicate) = (entry.table("resource")?, entry.table("predicate")?);
    let (mut association, mut report) = (entry.table("nodeAssociation")?, entry.table("healthEvent")?);
    let resource = resource(&mut watch)?;
    let is_core = |kind: &str| resource.api_version == "v1" && resource.kind == kind;
    let (is_node, is_pod) = (is_core("Node"), is_core("Pod"));
    let node: String = association.or_zero("expression")?;
    let mut policy = ObjectPolicy {
        name,
        mode: super::strategy(&mut report, "processingStrategy")?,
        resource,
        when: predicate.text("expression")?.trim().to_owned(),
        // NVSentinel does not use it for Nodes.
        node: Some(node.trim().to_owned()).filter(|node| !node.is_empty() && !is_node),
        event: event(&mut report)?,
    };
    let name = &policy.name;
    let objects = ObjectMonitor { mode: None, policies: vec![policy.clone()] };
    if let Err(error) = check(&Monitors { objects, ..Monitors::default() }) {
        entry.note("", format!("{name:?} is left out: {}", cause(&error)));
        return Ok(None);
    }
    let looks_up = [&policy.when].into_iter().chain(&policy.node).any(|text| text.contains("lookup"));
    if looks_up || !(is_node || is_pod) {
        let remedy = "may read other kinds than Nodes and Pods; grant them in the chart's operator.extraRules";
        entry.note("", format!("{name:?} {remedy}"));
    }
    if !watch.is_empty() {
        watch.note("", format!("{name:?} only reports, since its other keys may have narrowed the watch"));
        policy.mode = Some(Report);
    }
    [entry, watch, predicate, association, report].into_iter().for_each(Table::finish);
    Ok(Some(policy))
}

fn resource(table: &mut Table) -> Result<WatchedResource, String> {
    let (group, version) = (table.given::<String>("group")?, table.text("version")?);
    Ok(WatchedResource {
        api_version: group.map(|group| format!("{group}/{version}")).unwrap_or(version),
        kind: table.text("kind")?,
        namespace: table.given("namespace")?,
        ..WatchedResource::default()
    })
}

/// A Slurm pattern has the same keys.
pub(super) fn event(table: &mut Table) -> Result<ReportedEvent, String> {
    Ok(ReportedEvent {
        component_class: table.or_zero("componentClass")?,
        is_fatal: table.or_zero("isFatal")?,
        message: table.or_zero("message")?,
        recommended_action: super::action(table, "recommendedAction")?,
        custom_recommended_action: table.or_zero("customRecommendedAction")?,
        error_code: table.list("errorCode", 16)?,
        quarantine_overrides: overrides(table.table("quarantineOverrides")?)?,
        drain_overrides: overrides(table.table("drainOverrides")?)?,
    })
}

fn overrides(mut table: Table) -> Result<Option<Overrides>, String> {
    let overrides = Overrides { force: table.or_zero("force")?, skip: table.or_zero("skip")? };
    table.finish();
    Ok((overrides != Overrides::default()).then_some(overrides))
}
