//! csp-health-monitor's config.toml, and the flags of its sidecar, which sends the events.

use haulout_api::fleet_policy::{AwsNotices, GcpNotices};

use crate::migrate::{Draft, Source, Table};

pub const PROGRAM: &str = "csp-health-monitor";
pub const FILE: &str = "CSP monitor";

pub fn flags(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    draft.monitors.cloud_notices.mode = Some(super::mode(table)?);
    Ok(())
}

pub fn config(table: &mut Table, _: &Source, draft: &mut Draft) -> Result<(), String> {
    let ours = &mut draft.monitors.cloud_notices;
    // The second is how often the sidecar reads the database.
    table.ignore(&["clusterName", "maintenanceEventPollIntervalSeconds"]);
    ours.lead_time = table.duration("triggerQuarantineWorkflowTimeLimitMinutes", Some("m"))?;
    ours.settle_time = table.duration("postMaintenanceHealthyDelayMinutes", Some("m"))?;
    table.drop("nodeReadinessTimeoutMinutes", "the fault clears however late the node is Ready")?;

    if let Some(mut aws) = enabled(table, "aws")? {
        ours.aws = Some(AwsNotices { region: aws.given("region")?, endpoint: None });
        ours.poll_interval = aws.duration("pollingIntervalSeconds", Some("s"))?;
        finish(aws)?;
    }
    if let Some(mut gcp) = enabled(table, "gcp")? {
        let (project, log_filter) = (gcp.text("targetProjectId")?, gcp.given("logFilter")?);
        ours.gcp = Some(GcpNotices { project, log_filter, endpoint: None });
        ours.poll_interval = gcp.duration("apiPollingIntervalSeconds", Some("s"))?;
        finish(gcp)?;
    }
    for cloud in ["lambda", "akamai"] {
        if let Some(cloud) = enabled(table, cloud)? {
            cloud.note("", "not carried over; keep csp-health-monitor and its database for this cloud");
        }
    }
    if ours.aws.is_none() && ours.gcp.is_none() {
        table.note("", "neither aws nor gcp is enabled, so no cloud is asked");
    }
    Ok(())
}

fn enabled(table: &mut Table, cloud: &str) -> Result<Option<Table>, String> {
    let mut cloud = table.table(cloud)?;
    Ok(cloud.or_zero::<bool>("enabled")?.then_some(cloud))
}

fn finish(mut cloud: Table) -> Result<(), String> {
    cloud.ignore(&["accountId", "gcpServiceAccountName"]);
    cloud.note("", "the operator asks the cloud itself, so give its ServiceAccount the monitor's identity");
    if cloud.given::<String>("endpointOverride")?.is_some() {
        cloud.note("endpointOverride", "not carried over; for another URL, set the cloud's endpoint");
    }
    cloud.finish();
    Ok(())
}
