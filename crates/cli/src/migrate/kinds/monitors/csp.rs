//! csp-health-monitor's config.toml, and the flags of its sidecar, which sends the events.

use haulout_api::fleet_policy::{AwsNotices, GcpNotices};

use crate::migrate::draft::Draft;
use crate::migrate::source::Source;
use crate::migrate::table::Table;

pub const PROGRAM: &str = "csp-health-monitor";
pub const FILE: &str = "CSP monitor";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.monitors.cloud_notices.mode = Some(super::mode(table)?);
    Ok(())
}

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let (ours, notes) = (&mut draft.monitors.cloud_notices, &mut draft.notes);
    // The second is how often the sidecar reads the database.
    table.ignore(&["clusterName", "maintenanceEventPollIntervalSeconds"]);
    ours.lead_time = table.duration("triggerQuarantineWorkflowTimeLimitMinutes", Some("m"))?;
    ours.settle_time = table.duration("postMaintenanceHealthyDelayMinutes", Some("m"))?;
    table.drop("nodeReadinessTimeoutMinutes", "the fault clears however late the node is Ready", notes)?;

    if let Some(mut aws) = enabled(table, "aws")? {
        ours.aws = Some(AwsNotices { region: aws.given("region")?, endpoint: None });
        ours.poll_interval = aws.duration("pollingIntervalSeconds", Some("s"))?;
        finish(aws, notes)?;
    }
    if let Some(mut gcp) = enabled(table, "gcp")? {
        let (project, log_filter) = (gcp.text("targetProjectId")?, gcp.given("logFilter")?);
        ours.gcp = Some(GcpNotices { project, log_filter, endpoint: None });
        ours.poll_interval = gcp.duration("apiPollingIntervalSeconds", Some("s"))?;
        finish(gcp, notes)?;
    }
    for cloud in ["lambda", "akamai"] {
        let why = "not carried over; keep csp-health-monitor and its database for this cloud";
        notes.extend(enabled(table, cloud)?.map(|cloud| cloud.about("", why)));
    }
    if ours.aws.is_none() && ours.gcp.is_none() {
        notes.push(table.about("", "neither aws nor gcp is enabled, so no cloud is asked"));
    }
    Ok(())
}

fn enabled(table: &mut Table, cloud: &str) -> Result<Option<Table>, String> {
    let mut cloud = table.table(cloud)?;
    Ok(cloud.or_zero::<bool>("enabled")?.then_some(cloud))
}

fn finish(mut cloud: Table, notes: &mut Vec<String>) -> Result<(), String> {
    cloud.ignore(&["accountId", "gcpServiceAccountName"]);
    notes
        .push(cloud.about("", "the operator asks the cloud itself, so give its ServiceAccount the monitor's identity"));
    if cloud.given::<String>("endpointOverride")?.is_some() {
        notes.push(cloud.about("endpointOverride", "not carried over; for another URL, set the cloud's endpoint"));
    }
    cloud.finish(notes);
    Ok(())
}
