//! `NodeHold`.

use haulout_api::ask::{HoldDrain, NodeHold, NodeHoldStatus};
use haulout_health::text::one_line;
use haulout_planner::{Ask, AskPhase, ClaimId, DrainWish, HoldWish, Wish};
use jiff::Timestamp;

use super::{AskObject, ask};
use crate::condition;

impl AskObject for NodeHold {
    fn claim(name: String) -> ClaimId {
        ClaimId::Hold(name)
    }

    fn to_asks(&self) -> Vec<(String, Ask)> {
        let wish = HoldWish {
            reason: one_line(&self.spec.reason, 500),
            until: self.spec.until.as_ref().map(|time| time.0),
            drain: match self.spec.drain {
                HoldDrain::None => DrainWish::Skip,
                HoldDrain::Policy => DrainWish::ByPolicy,
                HoldDrain::Evict => DrainWish::Immediate,
            },
            pauses_work: !self.spec.allow_work,
            machine: self.status.as_ref().map(|status| status.machine.clone()).unwrap_or_default(),
        };
        let shown = self.status.clone().map(|status| (status.phase, status.message));
        vec![(self.spec.node_name.clone(), ask(&self.metadata, Wish::Hold(wish), shown))]
    }

    fn record(&mut self, _: &str, phase: AskPhase, message: String, now: Timestamp) {
        let machine = self.status.take().map(|status| status.machine).unwrap_or_default();
        let completion_time = phase.is_final().then(|| condition::time(now));
        self.status = Some(NodeHoldStatus { phase, message, machine, completion_time });
    }

    fn bind(&mut self, machine: Vec<String>) {
        if let Some(status) = self.status.as_mut().filter(|it| matches!(it.phase, AskPhase::Draining | AskPhase::Held))
        {
            status.machine = machine;
        }
    }
}
