//! What the controller's calls do to hosts and jobs. Each is answered with no delay and no failure.

use haulout_controller::memory::Output;
use haulout_controller::{ApiRequest, Decision, Ending};
use haulout_planner::{ClaimId, Reason, Taint};

use crate::assumptions::*;
use crate::jobs::Cause;
use crate::objects::{ROLLOUT, number};
use crate::world::{Event, World};

impl World {
    /// Lets the controller do all that it can.
    pub fn operate(&mut self) {
        while let Some(output) = self.cluster.step(self.now) {
            match output {
                Output::Call(call) => self.follow(call.request, &call.decision),
                Output::Ended(decision, Ending::Applied) => self.count(&decision),
                _ => {}
            }
        }
    }

    fn follow(&mut self, request: ApiRequest, decision: &Decision) {
        let node = number(&decision.node);
        match request {
            ApiRequest::PatchNode { .. } => {
                self.hosts[node].is_avoided = decision.plan.state.taints.contains(&Taint::update_pending());
                self.set_cordon(node, decision.plan.state.unschedulable);
            }
            ApiRequest::CreatePod { name, run } => {
                assert!(self.hosts[node].is_cordoned && self.hosts[node].gang.is_none(), "work began before the drain");
                let (time, end) = match run.reboot {
                    Some(_) => (REBOOT, Event::Booted(node, name.clone())),
                    None => (STEP, Event::StepDone(node, name.clone())),
                };
                let time = self.timing.about(time);
                self.after(time, end);
                self.edit(node, |node| node.ready = run.reboot.is_none());
                self.set_phase(node, name, haulout_planner::PodPhase::Running);
            }
            ApiRequest::RemoveWorkload { .. } => self.interrupt(node, Cause::Planned),
            ApiRequest::AnnotateWorkload { evict_at, .. } => {
                if let Some(gang) = self.hosts[node].gang.and_then(|gang| self.scheduler.gangs.get_mut(&gang)) {
                    gang.notice = evict_at;
                }
            }
            _ => {}
        }
    }

    fn set_cordon(&mut self, node: usize, is_cordoned: bool) {
        match (std::mem::replace(&mut self.hosts[node].is_cordoned, is_cordoned), is_cordoned) {
            (false, true) => self.out += 1,
            (true, false) => {
                self.out -= 1;
                self.reschedule();
            }
            _ => {}
        }
        self.figures.peak_out = self.figures.peak_out.max(self.out);
    }

    fn count(&mut self, decision: &Decision) {
        let node = number(&decision.node);
        let is_updated = decision.plan.reasons.get(&ClaimId::Rollout(ROLLOUT.to_owned())) == Some(&Reason::COMPLETE);
        if is_updated && std::mem::take(&mut self.hosts[node].awaits_update) {
            self.rollout.1 -= 1;
            let (began, left) = self.rollout;
            if [NODES / 2, NODES / 100, 0].contains(&left) {
                self.figures.times.push(self.now.duration_since(began));
            }
        }
        self.count_idle(node);
    }
}
