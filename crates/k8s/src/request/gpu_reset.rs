//! `GPUReset`.

use haulout_api::request::{GPUReset, GPUResetStatus, PodReference};
use haulout_planner::{FailureKind, Request, RequestKind, RequestProgress, ResetStage};
use jiff::Timestamp;

use super::{RequestObject, RequestStatusExt, request};

const READY: &str = "Ready";
const TORN_DOWN: &str = "ServicesTornDown";
const CREATED: &str = "ResetJobCreated";
const COMPLETED: &str = "ResetJobCompleted";
const RESTORED: &str = "ServicesRestored";
const COMPLETE: &str = "Complete";

fn read(reset: &GPUResetStatus) -> Option<RequestProgress> {
    let status = &reset.common;
    let message = |kind| status.condition(kind).map(|condition| condition.message.clone());
    let pod = reset.job_ref.as_ref().filter(|_| status.holds(CREATED)).map(|pod| pod.name.clone());
    Some(match reset.phase.as_str() {
        "Succeeded" => RequestProgress::Succeeded,
        _ if reset.phase == "Failed" || status.completion_time.is_some() => {
            RequestProgress::Failed(FailureKind::Work, message(COMPLETE).unwrap_or_default())
        }
        _ if status.holds(COMPLETED) => RequestProgress::Resetting(ResetStage::Restoring, None),
        _ if status.holds(TORN_DOWN) => RequestProgress::Resetting(ResetStage::Resetting, pod),
        _ if status.holds(READY) => RequestProgress::Resetting(ResetStage::Stopping, None),
        _ => RequestProgress::Waiting(message(READY)?),
    })
}

impl RequestObject for GPUReset {
    const KIND: RequestKind = RequestKind::Reset;

    fn node_name(&self) -> &str {
        &self.spec.node_name
    }

    fn to_request(&self) -> Request {
        let gpus = self.spec.selector.iter().flat_map(|selector| selector.uuids.iter().chain(&selector.pci_bus_ids));
        // Pods name their GPUs as the driver does, and a match that was missed would leave one undrained.
        let gpus = gpus.map(|gpu| gpu.to_ascii_lowercase().replacen("gpu-", "GPU-", 1));
        let status = self.status.as_ref();
        Request { gpus: gpus.collect(), ..request(&self.metadata, status.map(|it| &it.common), status.and_then(read)) }
    }

    fn record(&mut self, progress: &RequestProgress, namespace: &str, now: Timestamp) {
        let steps = |done: usize| {
            let mut steps = [READY, TORN_DOWN, CREATED, COMPLETED, RESTORED].map(|step| [step, "False", "Pending", ""]);
            steps[..done].iter_mut().for_each(|step| *step = [step[0], "True", "Succeeded", ""]);
            steps.to_vec()
        };
        let (phase, wanted) = match progress {
            RequestProgress::Waiting(why) => ("Pending", [steps(0), vec![[READY, "False", "Waiting", why]]].concat()),
            RequestProgress::AwaitingActor | RequestProgress::Issued(_) => ("Pending", steps(0)),
            RequestProgress::Resetting(ResetStage::Stopping, _) => ("InProgress", steps(1)),
            RequestProgress::Resetting(ResetStage::Resetting, pod) => {
                ("InProgress", steps(2 + usize::from(pod.is_some())))
            }
            RequestProgress::Resetting(ResetStage::Restoring, _) => ("InProgress", steps(4)),
            RequestProgress::Succeeded => {
                ("Succeeded", [steps(5), vec![[COMPLETE, "True", "GPUResetSucceeded", ""]]].concat())
            }
            RequestProgress::TimedOut => {
                ("Failed", vec![[COMPLETE, "True", "Timeout", "The node was not Ready in time"]])
            }
            RequestProgress::Failed(failure, cause) => {
                let reason = match failure {
                    FailureKind::Refused => "Refused",
                    FailureKind::Withdrawn => "Withdrawn",
                    FailureKind::NodeGone => "NodeNotFound",
                    FailureKind::Work => "ResetJobFailed",
                    FailureKind::Stopping => "ServiceTeardownTimeoutExceeded",
                    FailureKind::Restoring => "RestoreTimeoutExceeded",
                };
                ("Failed", vec![[COMPLETE, "True", reason, cause]])
            }
        };
        let status = self.status.get_or_insert_default();
        status.common.update(progress, &wanted, &self.metadata, now);
        phase.clone_into(&mut status.phase);
        if let RequestProgress::Resetting(_, Some(pod)) = progress {
            status.job_ref =
                Some(PodReference { kind: "Pod".to_owned(), namespace: namespace.to_owned(), name: pod.clone() });
        }
    }
}
