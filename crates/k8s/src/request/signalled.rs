//! `RebootNode` and `TerminateNode`, which differ only in the condition that ends them.

use haulout_api::request::{RebootNode, RequestStatus, TerminateNode};
use haulout_planner::{FailureKind, Request, RequestKind, RequestProgress};
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::{RequestObject, RequestStatusExt, request};

const SIGNAL_SENT: &str = "SignalSent";
const MANUAL_MODE: &str = "ManualMode";

/// The condition that ends a request, and what it waits for.
struct Goal(&'static str, &'static str);

impl Goal {
    fn read(&self, status: &RequestStatus) -> Option<RequestProgress> {
        let sent = status.condition(SIGNAL_SENT);
        Some(match status.condition(self.0) {
            Some(end) if end.status == "True" => RequestProgress::Succeeded,
            Some(end) if end.reason == "Timeout" => RequestProgress::TimedOut,
            Some(end) if end.status == "False" => RequestProgress::Failed(FailureKind::Work, end.message.clone()),
            // NVSentinel leaves the condition unknown when its signal was refused.
            _ if status.completion_time.is_some() => {
                RequestProgress::Failed(FailureKind::Work, sent.map(|sent| sent.message.clone()).unwrap_or_default())
            }
            _ if status.holds(SIGNAL_SENT) => RequestProgress::Issued(sent?.message.clone()),
            _ if status.holds(MANUAL_MODE) => RequestProgress::AwaitingActor,
            _ => RequestProgress::Waiting(sent?.message.clone()),
        })
    }

    fn write(&self, status: &mut RequestStatus, progress: &RequestProgress, metadata: &ObjectMeta, now: Timestamp) {
        let Self(goal, what) = *self;
        let (awaited, late) = (format!("Waiting for {what}"), format!("Timed out waiting for {what}"));
        let pending = [goal, "Unknown", "Initializing", &awaited];
        let unsent = |why| [SIGNAL_SENT, "Unknown", "Initializing", why];
        let mut wanted = match progress {
            RequestProgress::Waiting(why) => vec![unsent(why), pending],
            RequestProgress::AwaitingActor | RequestProgress::Resetting(..) => {
                let advice = "The node is drained. Act on it, and set SignalSent to True";
                vec![unsent(advice), pending, [MANUAL_MODE, "True", "OutsideActorRequired", advice]]
            }
            RequestProgress::Issued(id) => vec![[SIGNAL_SENT, "True", "Succeeded", id], pending],
            RequestProgress::Succeeded => vec![[SIGNAL_SENT, "True", "Succeeded", ""], [goal, "True", "Succeeded", ""]],
            RequestProgress::TimedOut => {
                vec![[SIGNAL_SENT, "False", "Failed", &late], [goal, "False", "Timeout", &late]]
            }
            RequestProgress::Failed(_, cause) => {
                vec![[SIGNAL_SENT, "False", "Failed", cause], [goal, "False", "Failed", cause]]
            }
        };
        if progress.is_final() && status.holds(SIGNAL_SENT) {
            wanted.remove(0);
        }
        if !matches!(progress, RequestProgress::Issued(_) | RequestProgress::Succeeded) {
            status.conditions.retain(|condition| condition.type_ != MANUAL_MODE);
        }
        status.update(progress, &wanted, metadata, now);
    }
}

macro_rules! signalled {
    ($type:ty, $kind:expr, $goal:expr) => {
        impl RequestObject for $type {
            const KIND: RequestKind = $kind;

            fn node_name(&self) -> &str {
                &self.spec.target.node_name
            }

            fn to_request(&self) -> Request {
                let status = self.status.as_ref();
                request(&self.metadata, status, status.and_then(|status| $goal.read(status)))
            }

            fn record(&mut self, progress: &RequestProgress, _: &str, now: Timestamp) {
                $goal.write(self.status.get_or_insert_default(), progress, &self.metadata, now);
            }
        }
    };
}

signalled!(RebootNode, RequestKind::Reboot, Goal("NodeReady", "the node to be Ready with a new boot ID"));
signalled!(TerminateNode, RequestKind::Terminate, Goal("NodeTerminated", "the Node to go"));
