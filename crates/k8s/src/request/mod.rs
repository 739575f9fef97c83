//! Between the requests that we carry out and the planner's view of them.

mod external;
mod gpu_reset;
mod signalled;

use easy_ext::ext;
use haulout_api::request::RequestStatus;
use haulout_api::{ExternalRemediationRequest, GPUReset, RebootNode, TerminateNode};
use haulout_health::HealthEvent;
use haulout_planner::{Request, RequestKind, RequestProgress};
use jiff::Timestamp;
use kube::api::{ApiResource, ObjectMeta};
use serde_json::{Value, json};

use crate::condition::{self, Conditions};
use crate::keys;

pub trait RequestObject {
    const KIND: RequestKind;

    fn node_name(&self) -> &str;

    fn to_request(&self) -> Request;

    /// Makes the status show `progress`. `namespace` is that of work pods.
    fn record(&mut self, progress: &RequestProgress, namespace: &str, now: Timestamp);
}

pub fn resource(kind: RequestKind) -> ApiResource {
    match kind {
        RequestKind::Reset => ApiResource::erase::<GPUReset>(&()),
        RequestKind::Reboot => ApiResource::erase::<RebootNode>(&()),
        RequestKind::External => ApiResource::erase::<ExternalRemediationRequest>(&()),
        RequestKind::Terminate => ApiResource::erase::<TerminateNode>(&()),
    }
}

/// A request for the node of `event`, for a policy that has no template.
pub(crate) fn body(kind: RequestKind, event: &HealthEvent, gpu: Option<&str>) -> Value {
    match (kind, gpu) {
        (RequestKind::External, _) => json!({"spec": {"healthEvent": event}}),
        (RequestKind::Reset, Some(gpu)) => json!({"spec": {"nodeName": event.node_name, "selector": {"uuids": [gpu]}}}),
        _ => json!({"spec": {"nodeName": event.node_name}}),
    }
}

pub(crate) fn node_in(kind: RequestKind, body: &Value) -> Option<&str> {
    body.pointer(if kind == RequestKind::External { "/spec/healthEvent/nodeName" } else { "/spec/nodeName" })?.as_str()
}

fn request(metadata: &ObjectMeta, status: Option<&RequestStatus>, progress: Option<RequestProgress>) -> Request {
    let attempt = metadata.labels.as_ref().and_then(|labels| labels.get(keys::ATTEMPT)).cloned();
    let is_deleted = metadata.deletion_timestamp.is_some() && !progress.as_ref().is_some_and(RequestProgress::is_final);
    Request {
        is_inherited: attempt.is_none()
            && metadata.name.as_ref().is_some_and(|name| name.starts_with("maintenance-"))
            && metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Node"),
        is_deleted,
        finished: status.and_then(|status| status.completion_time.as_ref()).map(|time| time.0),
        uid: metadata.uid.clone().unwrap_or_default(),
        created: metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        attempt,
        requested_by: crate::requester::of(metadata),
        // Deleting one withdraws it, even while a finalizer keeps the object.
        progress: match is_deleted {
            true => Some(RequestProgress::Failed(haulout_planner::FailureKind::Withdrawn, "it was deleted".to_owned())),
            false => progress,
        },
        ..Request::default()
    }
}

#[ext(RequestStatusExt)]
impl RequestStatus {
    /// Sets these conditions, each as its type, status, reason and message. Other people's stay.
    fn update(&mut self, progress: &RequestProgress, wanted: &[[&str; 4]], metadata: &ObjectMeta, now: Timestamp) {
        for [kind, status, reason, message] in wanted {
            let maker = Conditions { earlier: &self.conditions, generation: metadata.generation, now };
            let condition = maker.make(kind, status, reason, *message);
            condition::set(&mut self.conditions, condition);
        }
        self.start_time.get_or_insert(condition::time(now));
        self.completion_time = progress.is_final().then(|| condition::time(now));
    }
}

#[cfg(test)]
mod tests {
    use haulout_planner::FailureKind;
    use haulout_planner::RequestProgress::*;
    use haulout_planner::ResetStage::{self, Restoring, Stopping};

    use super::*;

    /// A status that read back as anything else would be written again for ever.
    fn reads_back(mut object: impl RequestObject, story: &[RequestProgress]) {
        for progress in story {
            object.record(progress, "haulout", Timestamp::UNIX_EPOCH);
            assert_eq!(object.to_request().progress.as_ref(), Some(progress));
        }
    }

    #[test]
    fn recorded_progress_reads_back_the_same() {
        let (waiting, failed) = (|| Waiting("draining".into()), || Failed(FailureKind::Work, "refused".into()));
        for end in [Succeeded, TimedOut, failed()] {
            let story = [waiting(), AwaitingActor, waiting(), Issued("request-1".into()), end];
            reads_back(RebootNode::new("r", Default::default()), &story);
            reads_back(TerminateNode::new("r", Default::default()), &story);
        }
        for end in [Succeeded, failed()] {
            let pod = |name: &str| Resetting(ResetStage::Resetting, Some(name.into()));
            let bare = |stage| Resetting(stage, None);
            let story = [
                waiting(),
                bare(Stopping),
                pod("a"),
                bare(ResetStage::Resetting),
                pod("b"),
                bare(Restoring),
                end.clone(),
            ];
            reads_back(GPUReset::new("r", Default::default()), &story);
            let story = [waiting(), Issued(String::new()), end];
            reads_back(ExternalRemediationRequest::new("r", Default::default()), &story);
        }
    }
}
