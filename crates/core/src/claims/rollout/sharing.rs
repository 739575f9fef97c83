//! Fitting a rollout into an outage that the node has anyway: its cordon, its reboot, or the repair that it replaces.

use super::lifecycle::{Host, Next};
use super::{RolloutClaim, schedule, selecting};
use crate::claims::{Claim, fault};
use crate::planner::Pass;
use crate::{ClaimId, Fault, PackageId};

fn claims<'a>(pass: &Pass<'a>) -> impl Iterator<Item = RolloutClaim<'a>> + use<'a> {
    selecting(pass).map(|rollout| RolloutClaim { rollout })
}

/// The rollout that is mending the node's faults. A repair does not wait for one that has no place in a batch.
pub(in crate::claims) fn cure(pass: &Pass) -> Option<ClaimId> {
    let has_place = |claim: &RolloutClaim| {
        pass.record().has_admitted(&claim.id()) || pass.facts.grants.batches.contains_key(claim.rollout.name())
    };
    let mut cures = claims(pass).filter(|claim| claim.is_cure(pass) && has_place(claim));
    cures.find(|claim| claim.can_go_on(pass) && claim.is_unfinished(pass)).map(|claim| claim.id())
}

/// A rollout that must finish before the node can run workloads at all.
pub(in crate::claims) fn required_first(pass: &Pass) -> Option<ClaimId> {
    claims(pass).find(|claim| claim.rollout.runtime.is_some() && claim.is_unfinished(pass)).map(|claim| claim.id())
}

impl RolloutClaim<'_> {
    pub(super) fn cures(&self, fault: &Fault) -> bool {
        self.rollout.cures.iter().any(|pattern| pattern.matches(fault))
    }

    /// Whether it answers every fault of a quarantined node whose repair has not begun. Once they have cleared, it
    /// only finishes what it began.
    pub(super) fn is_cure(&self, pass: &Pass) -> bool {
        let episode =
            pass.record().episode.as_ref().filter(|_| !self.rollout.cures.is_empty() && !self.rollout.deleting);
        episode.is_some_and(|it| it.quarantine.is_some() && it.open_trial().is_none() && it.offences.is_empty())
            && fault::open_faults(pass).is_some_and(|faults| {
                faults.iter().all(|fault| self.cures(fault))
                    && (!faults.is_empty() || pass.record().has_admitted(&self.id()))
            })
    }

    pub(super) fn will_interrupt(&self, host: &Host) -> bool {
        self.rollout.packages.iter().any(|package| match host.next(package) {
            Next::Done => false,
            Next::Stage(stage) => host.needs_outage(package, stage),
            Next::Interrupt(_) => true,
        })
    }

    /// Keeps a cordon that is about to be lifted, if this rollout or a later one would only put it back.
    pub(super) fn take_over_cordon(&self, pass: &mut Pass) {
        let mut pending = claims(pass).skip_while(|claim| claim.id() != self.id());
        // Somebody else's cordon comes with no slot of the budget.
        if pass.record().cordon.is_some_and(|it| it.ours || pass.node.state.record.slot_since().is_some())
            && pending.any(|claim| claim.can_go_on(pass) && claim.will_interrupt(&claim.host(pass)))
        {
            pass.hold(&self.id()).outage = true;
        }
    }

    /// The packages that lack nothing but their interrupt, if no other has anything to do first.
    fn riders(&self, pass: &Pass, host: &Host) -> Vec<PackageId> {
        let ready = schedule::ready(self.rollout, host);
        let is_idle =
            pass.runs_of(&self.id()).iter().all(|(pod, run)| run.failure.is_none() && !pass.is_under_way(pod, run));
        let all_wait = is_idle && ready.iter().all(|(_, next)| matches!(next, Next::Interrupt(_)));
        ready.iter().filter(|_| all_wait).map(|(package, _)| package.id()).collect()
    }

    /// Only a reboot that is decided in this very pass is known to come after the packages' last step.
    pub(super) fn join_reboot(&self, pass: &mut Pass, host: &Host) {
        let (claim, stored) = (self.id(), &pass.node.state.record.runs);
        let mut new = pass.record().runs.iter().filter(|(name, run)| run.claim != claim && !stored.contains_key(*name));
        if let Some(boot) = new.find_map(|(_, run)| Some(run.reboot.as_ref()?.from.clone()))
            && !self.riders(pass, host).is_empty()
        {
            pass.record_mut().holds.entry(claim).and_modify(|hold| hold.rides = Some(boot));
        }
    }

    /// Counts the reboot that it joined as its interrupt, once a new boot ID proves it.
    pub(super) fn absorb_shared_reboot(&self, pass: &mut Pass, host: &mut Host) {
        let Some(boot) = pass.record().holds.get(&self.id()).and_then(|hold| hold.rides.as_ref()) else { return };
        let (riders, node) = (self.riders(pass, host), pass.node);
        let has_rebooted = node.ready && !node.boot_id.is_empty() && node.boot_id != *boot;
        if has_rebooted {
            host.begin_interrupt(&riders);
            riders.iter().for_each(|id| host.end_interrupt(id));
        }
        if has_rebooted || riders.is_empty() {
            pass.record_mut().holds.entry(self.id()).and_modify(|hold| hold.rides = None);
        }
    }
}
