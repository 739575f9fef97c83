//! `monitors.cloudNotices`.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::MonitorMode;
use crate::duration::{GoDuration, parse_optional};
use crate::fleet_policy::provider::{check_endpoint, field, name};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudNoticeMonitor {
    /// The default is Act.
    pub mode: Option<MonitorMode>,
    /// Ask AWS Health. Set this or gcp, or else no cloud is asked.
    pub aws: Option<AwsNotices>,
    /// Ask Google's Cloud Logging.
    pub gcp: Option<GcpNotices>,
    /// How often the cloud is asked. The default is 1m.
    pub poll_interval: Option<GoDuration>,
    /// The fault opens this long before the maintenance starts. The default is 30m.
    pub lead_time: Option<GoDuration>,
    /// The fault clears this long after the maintenance has ended, once the node is Ready. The default is 15m.
    pub settle_time: Option<GoDuration>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AwsNotices {
    /// The region of the nodes. The default is the operator's AWS_REGION.
    pub region: Option<String>,
    /// The URL of the Health API. The default is that of the region's partition.
    pub endpoint: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcpNotices {
    /// The ID of the nodes' project.
    pub project: String,
    /// A Cloud Logging query that the entries must match. The default selects the project's system events.
    pub log_filter: Option<String>,
    /// The URL of the Cloud Logging API. The default is `https://logging.googleapis.com`.
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoticeTiming {
    pub poll: SignedDuration,
    pub lead: SignedDuration,
    pub settle: SignedDuration,
}

impl CloudNoticeMonitor {
    pub fn timing(&self) -> Result<NoticeTiming, String> {
        let read = |field, text: &Option<GoDuration>, minutes, least| {
            let duration = parse_optional(field, text.as_ref())?.unwrap_or(SignedDuration::from_mins(minutes));
            let is_in_range = (least..=30 * 24 * 3600).contains(&duration.as_secs());
            is_in_range.then_some(duration).ok_or_else(|| format!("{field}: write a duration from {least}s to 720h"))
        };
        Ok(NoticeTiming {
            poll: read("pollInterval", &self.poll_interval, 1, 1)?,
            lead: read("leadTime", &self.lead_time, 30, 0)?,
            settle: read("settleTime", &self.settle_time, 15, 0)?,
        })
    }

    pub fn check(&self) -> Result<(), String> {
        let secure = |url: &str| check_endpoint(url, false);
        match (&self.aws, &self.gcp) {
            (Some(_), Some(_)) => return Err("gcp: aws is set too; give each cloud a policy of its own".to_owned()),
            (Some(AwsNotices { region, endpoint }), None) => {
                field("aws.region", region, name("-", "a region such as us-east-1"))?;
                field("aws.endpoint", endpoint, secure)?;
            }
            (None, Some(GcpNotices { project, log_filter, endpoint })) => {
                field("gcp.project", &Some(project.clone()), name("-.:", "a project ID"))?;
                field("gcp.endpoint", endpoint, secure)?;
                if log_filter.as_ref().is_some_and(|filter| filter.trim().is_empty() || filter.len() > 8192) {
                    return Err("gcp.logFilter: write 1 to 8192 characters, or leave it out".to_owned());
                }
            }
            (None, None) => {}
        }
        self.timing().map(drop)
    }
}
