//! `ExternalRemediationRequest`.

use haulout_api::request::ExternalRemediationRequest;
use haulout_health::text::one_line;
use haulout_planner::{FailureKind, Request, RequestKind, RequestProgress};
use jiff::Timestamp;

use super::{RequestObject, RequestStatusExt, request};

const RELEASED: &str = "NVSentinelOwnershipReleased";
const COMPLETE: &str = "ExternalRemediationComplete";

impl RequestObject for ExternalRemediationRequest {
    const KIND: RequestKind = RequestKind::External;

    fn node_name(&self) -> &str {
        &self.spec.health_event.node_name
    }

    fn to_request(&self) -> Request {
        let Some(status) = &self.status else { return request(&self.metadata, None, None) };
        let progress = status.condition(RELEASED).map(|released| match released.status.as_str() {
            "False" => RequestProgress::Failed(FailureKind::Work, released.message.clone()),
            _ if status.completion_time.is_some()
                && status.condition(COMPLETE).is_none_or(|it| it.status != "False") =>
            {
                RequestProgress::Succeeded
            }
            "True" => RequestProgress::Issued(String::new()),
            _ => RequestProgress::Waiting(released.message.clone()),
        });
        let verdict = status.condition(COMPLETE).and_then(|complete| match complete.status.as_str() {
            "True" => Some(Ok(())),
            "False" => Some(Err(one_line(&format!("{} {}", complete.reason, complete.message), 300))),
            _ => None,
        });
        Request { verdict, ..request(&self.metadata, Some(status), progress) }
    }

    fn record(&mut self, progress: &RequestProgress, _: &str, now: Timestamp) {
        let status = self.status.get_or_insert_default();
        let mut wanted = vec![match progress {
            RequestProgress::Waiting(why) => [RELEASED, "Unknown", "Initializing", why],
            RequestProgress::Failed(FailureKind::NodeGone, cause) => [RELEASED, "False", "NodeNotFound", cause],
            RequestProgress::Failed(_, cause) => [RELEASED, "False", "Withdrawn", cause],
            _ => [RELEASED, "True", "ReleaseTaintApplied", "The node is cordoned, drained and tainted"],
        }];
        if status.condition(COMPLETE).is_none() {
            wanted.push([COMPLETE, "Unknown", "AwaitingExternalSystem", ""]);
        }
        status.update(progress, &wanted, &self.metadata, now);
    }
}
