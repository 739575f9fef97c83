//! The `out-of-service` taint, and asking a BMC for the proof that it needs.

use jiff::SignedDuration;

use super::Builder;
use crate::{Answer, Effect, Mode, Taint, after};

/// The BMC is asked ever more seldom whether the machine is off, and after so long only when something else changes.
const POWER_WATCH: SignedDuration = SignedDuration::from_hours(6);
const POWER_POLLS: [SignedDuration; 2] = [SignedDuration::from_secs(30), SignedDuration::from_mins(10)];

impl Builder<'_> {
    /// Has Kubernetes free the pods and volumes of an unreachable node, once nothing can be running there.
    pub fn fence(&mut self) {
        let (view, node, taint) = (self.view, self.view.node, Taint::out_of_service());
        let Some(since) = node.not_ready_since.filter(|_| node.is_unreachable && self.is_out()) else { return };
        if node.state.has_taint(&taint) {
            let is_ours = view.record().taints.iter().any(|applied| applied.taint == taint);
            return self.needs.taints.extend(is_ours.then_some(taint));
        }
        if view.mode() < Mode::Quarantine {
            return;
        }
        if view.has_stopped() {
            return self.needs.taints.push(taint);
        }
        let is_due = || match view.power() {
            None => true,
            // Wrong credentials that are sent again and again lock the account.
            Some((_, Answer::Refused(_))) => false,
            Some((at, _)) if at.duration_since(since) > POWER_WATCH => false,
            Some((_, Answer::Throttled(_, until))) => view.reached(*until),
            Some((at, _)) => {
                view.reached(after(*at, (at.duration_since(since) / 4).clamp(POWER_POLLS[0], POWER_POLLS[1])))
            }
        };
        self.needs.effects.extend((view.rules().repair.reads_power && is_due()).then_some(Effect::ReadPower));
    }
}
