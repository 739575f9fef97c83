//! `NodeHold`.

use haulout_api::user_request::{HoldDrain, NodeHold, NodeHoldStatus};
use haulout_health::text::one_line;
use haulout_planner::{ClaimId, DrainOverride, HoldSpec, UserRequest, UserRequestPhase, UserRequestSpec};
use jiff::Timestamp;

use super::{UserRequestObject, request};
use crate::condition;

impl UserRequestObject for NodeHold {
    fn claim(name: String) -> ClaimId {
        ClaimId::Hold(name)
    }

    fn to_user_requests(&self) -> Vec<(String, UserRequest)> {
        let spec = HoldSpec {
            reason: one_line(&self.spec.reason, 500),
            until: self.spec.until.as_ref().map(|time| time.0),
            drain: match self.spec.drain {
                HoldDrain::None => DrainOverride::Skip,
                HoldDrain::Policy => DrainOverride::ByPolicy,
                HoldDrain::Evict => DrainOverride::Immediate,
            },
            pauses_work: !self.spec.allow_work,
            machine: self.status.as_ref().map(|status| status.machine.clone()).unwrap_or_default(),
        };
        let shown = self.status.clone().map(|status| (status.phase, status.message));
        vec![(self.spec.node_name.clone(), request(&self.metadata, UserRequestSpec::Hold(spec), shown))]
    }

    fn record(&mut self, _: &str, phase: UserRequestPhase, message: String, now: Timestamp) {
        let machine = self.status.take().map(|status| status.machine).unwrap_or_default();
        let completion_time = phase.is_final().then(|| condition::time(now));
        self.status = Some(NodeHoldStatus { phase, message, machine, completion_time });
    }

    fn bind(&mut self, machine: Vec<String>) {
        if let Some(status) =
            self.status.as_mut().filter(|it| matches!(it.phase, UserRequestPhase::Draining | UserRequestPhase::Held))
        {
            status.machine = machine;
        }
    }
}
