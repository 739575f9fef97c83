//! How a rollout gets a node that runs jobs, without ending them and without holding up the other nodes.
//!
//! Such a node is in no batch. It stays in service while there are idle nodes to do, is then cordoned in its turn, and
//! queues for a batch once its jobs have ended.

use super::RolloutClaim;
use super::lifecycle::Host;
use crate::claims::Claim;
use crate::drain::{Drain, Rules};
use crate::planner::Pass;
use crate::{ClaimId, Hold, Place, Priority, Reason, Urgency};

impl<'r> RolloutClaim<'r> {
    pub(super) fn drain<'d>(&self, pass: &Pass<'d>) -> Drain<'d>
    where
        'r: 'd,
    {
        pass.drain_by(Rules::Rollout(&self.rollout.drain), Urgency::Planned)
    }

    pub(super) fn priority(&self, pass: &mut Pass) -> Priority {
        pass.plan.standing.wants_survey |= pass.record().is_waiting(&self.id());
        pass.priority(&self.id(), &self.drain(pass))
    }

    /// Whether the survey says that its drain would wait. A cure has its node already, and the fault drains that.
    pub(super) fn is_busy(&self, pass: &mut Pass, host: &Host) -> bool {
        let is_busy = self.will_interrupt(host) && !self.is_cure(pass) && self.priority(pass).waits;
        pass.plan.standing.runs_jobs |= is_busy;
        is_busy
    }

    /// Succeeds if no job keeps the node from joining a batch.
    pub(super) fn await_jobs(&self, pass: &mut Pass, host: &Host, is_busy: bool) -> Result<(), (Reason, Place)> {
        let (claim, grants) = (self.id(), &pass.facts.grants);
        if !self.will_interrupt(host) || self.is_cure(pass) {
            return Ok(());
        }
        if pass.record().is_waiting(&claim) {
            pass.stay_out(&claim);
            return pass.await_jobs(&claim, &self.drain(pass)).map_err(|reason| (reason, Place::Waiting));
        }
        let goes_with_busy_nodes = grants.peers.is_domain_busy && pass.record().cordon.is_none();
        if pass.record().keeps_out(&claim) || !(is_busy || goes_with_busy_nodes) {
            return Ok(());
        }

        let busy = match is_busy {
            true => Reason::Busy(pass.facts.tenancy.jobs.iter().cloned().collect()),
            false => Reason::DomainBusy,
        };
        // Were the rollout to wait here as well, its own limits would take the node from a more urgent claim.
        let is_more_urgent = |(other, hold): (&ClaimId, &Hold)| hold.outage && !matches!(other, ClaimId::Rollout(_));
        if pass.record().holds.iter().any(is_more_urgent) {
            return Err((busy, Place::Aside { failed: false, out: false }));
        }
        if !grants.waits.contains(self.rollout.name()) {
            return Err((busy, Place::Busy));
        }
        if grants.displaced || pass.take_out(&claim, Priority { urgency: Urgency::Planned, waits: true }).is_err() {
            return Err((busy, Place::Waiting));
        }
        pass.hold(&claim).waiting = true;
        Err((pass.await_jobs(&claim, &self.drain(pass)).err().unwrap_or(Reason::Cordoned), Place::Waiting))
    }

    /// Takes a node out of its batch, because it has turned out to run jobs. That waits for the survey to agree, or
    /// the node would be admitted again at once.
    pub(super) fn step_aside(&self, pass: &mut Pass, wait: Reason, is_busy: bool) -> (Reason, Place) {
        pass.plan.standing.wants_survey = true;
        pass.hold(&self.id()).waiting = is_busy;
        (wait, if is_busy { Place::Waiting } else { Place::Working })
    }
}
