//! Which of a node's claims goes before which. No claim knows of another, so all of that is here.

use std::collections::BTreeMap;

use crate::claims::{
    Claim, Kind, Precedence, Summary, fault, hardware_repair, maintenance, new_node, request, rollout, spare,
    user_request,
};
use crate::view::View;
use crate::{ClaimId, IncidentRecord, MaintenanceRecord, Mode, Person, Queued, Reason, Rollout};

/// The kinds of claim, in the order of their turns. A maintenance goes first, so that all others know if another operator
/// has the node. A request goes before the incident that it repairs, so that the incident can show how it stands.
pub(crate) const KINDS: &[&dyn Kind] = &[
    &maintenance::Maintenances,
    &request::Requests,
    &fault::Faults,
    &rollout::Rollouts,
    &user_request::UserRequests,
    &new_node::NewNodes,
    &hardware_repair::HardwareRepairs,
    &spare::SpareNodes,
    &rollout::Verifications,
];

/// Lets go of the holds that only wait for jobs, if admission needs their room. Their claims then queue again.
pub(crate) fn give_way(view: &mut View) {
    let grants = &view.facts.grants;
    if grants.displaced || grants.peers.control_plane_ahead.is_some() {
        let holds = &mut view.state.record.holds;
        view.displaced = holds.extract_if(.., |_, hold| hold.outage && hold.waiting).map(|it| it.0).collect();
    }
}

/// The node's claims, in the order of their turns.
pub(crate) struct Arbiter<'a> {
    claims: Vec<(ClaimId, Summary)>,
    /// In their order, the rollouts that may hold up a later one. Each has its turn, if it selects the node.
    queue: Vec<(&'a Rollout, Option<usize>)>,
}

impl<'a> Arbiter<'a> {
    pub fn new(view: &View<'a>) -> (Self, Vec<Box<dyn Claim + 'a>>) {
        let of_kind = |kind: &&dyn Kind| {
            let mut claims: Vec<_> =
                kind.claims(view).into_iter().map(|it| ((it.id(), it.summary(view)), it)).collect();
            claims.sort_by_key(|((_, summary), _)| !summary.has_begun);
            claims
        };
        let (summaries, claims): (Vec<_>, _) = KINDS.iter().flat_map(of_kind).unzip();
        (Self { queue: queue(&summaries, view), claims: summaries }, claims)
    }

    /// What the claim whose turn it is must wait for, given what those before it have done.
    pub fn precedence(&self, turn: usize, view: &View) -> Precedence {
        let (claim, summary) = &self.claims[turn];
        let behind = |other: Option<ClaimId>| other.map(|other| Queued::Behind(other).into());
        let (held_up, ahead) = match claim {
            // A hold pauses repairs, and not what a person asks for.
            ClaimId::Request(_) => {
                (self.paused().filter(|_| summary.is_repair), self.first_request().filter(|first| first != claim))
            }
            ClaimId::Maintenance(_) | ClaimId::DriverUpgrade => {
                let parked = || Some(Person::PausedBy(view.facts.parked_by()?.clone()).into());
                (self.paused().or_else(parked), self.before_maintenance(summary, view))
            }
            ClaimId::HealthGate | ClaimId::Verification(_) => {
                (self.paused().or_else(|| behind(repair_first(view).or_else(|| self.first_request()))), None)
            }
            ClaimId::Incident(_) => (self.paused(), self.cure(view)),
            ClaimId::Rollout(_) => return self.of_rollout(turn, view),
            // The node is about to change, and a test of what it was would prove nothing.
            ClaimId::Validation(_) => {
                let repairing = view.record().incident.as_ref().filter(|it| it.open_attempt().is_some());
                (behind(repairing.map(IncidentRecord::claim)), None)
            }
            ClaimId::NewNode => {
                let required = self.claims.iter().find(|(_, it)| it.is_required && it.is_unfinished);
                (self.paused().or_else(|| behind(repair_first(view))), required.map(|(claim, _)| claim.clone()))
            }
            // On its way back, it is tested last.
            ClaimId::HardwareRepair(_) => {
                (self.paused(), repair_first(view).or_else(|| self.first_request()).or_else(|| self.missed(view)))
            }
            ClaimId::Hold(_) | ClaimId::IdleTest | ClaimId::Partner | ClaimId::Return => (None, None),
        };
        Precedence { held_up, ahead, ..Precedence::default() }
    }

    /// A hold pauses rollouts and repairs even while it waits for the budget.
    fn paused(&self) -> Option<Reason> {
        self.claims.iter().find(|(_, it)| it.pauses_work).map(|(hold, _)| Person::PausedBy(hold.clone()).into())
    }

    fn first_request(&self) -> Option<ClaimId> {
        self.claims.iter().map(|(claim, _)| claim).find(|claim| matches!(claim, ClaimId::Request(_))).cloned()
    }

    /// Nothing can stop another operator once it has the node, so it gets the node after all that is under way there.
    fn before_maintenance(&self, summary: &Summary, view: &View) -> Option<ClaimId> {
        let gate = view.reasons.get(&ClaimId::HealthGate).filter(|it| **it != Reason::COMPLETE && !summary.is_retry);
        let hardware_repair = view.facts.hardware_repairs().next().map(|(claim, ..)| claim.clone());
        (view.lent.clone().or(gate.map(|_| ClaimId::HealthGate)).or(hardware_repair))
            .or_else(|| repair_first(view).filter(|_| !summary.cures))
            .or_else(|| self.first_request())
            .or_else(|| self.rollout_at_work(view).cloned())
    }

    /// The rollout that has the node, and can go on.
    fn rollout_at_work(&self, view: &View) -> Option<&ClaimId> {
        let has_node = |claim| view.record().holds.get(claim).is_some_and(|hold| !hold.waiting);
        let mut pending = self.rollouts().filter(|it| has_node(&it.0) && is_pending(it, view));
        pending.find(|(claim, it)| self.can_go_on(claim, it, is_cure(it, view), view)).map(|(claim, _)| claim)
    }

    /// Those that have something left to do on the node, or may have.
    fn rollouts(&self) -> impl Iterator<Item = &(ClaimId, Summary)> {
        self.queue.iter().filter_map(|(_, turn)| Some(&self.claims[(*turn)?]))
    }

    /// The rollout that fixes the node's faults, once it is quarantined. A repair waits for none without a batch.
    fn cure(&self, view: &View) -> Option<ClaimId> {
        let has_place = |claim: &ClaimId| {
            view.record().has_admitted(claim)
                || claim.rollout().is_some_and(|it| view.facts.grants.batches.contains_key(it))
        };
        let mut cures = self.rollouts().filter(|(claim, it)| answers_faults(it, view) && has_place(claim));
        cures.find(|(claim, it)| it.is_unfinished && self.can_go_on(claim, it, true, view)).map(|it| it.0.clone())
    }

    fn of_rollout(&self, turn: usize, view: &View) -> Precedence {
        let (claim, summary) = &self.claims[turn];
        let is_cure = is_cure(summary, view);
        let held_up = self.before_rollouts(is_cure, view);
        if !summary.is_unfinished {
            return Precedence { held_up, is_cure, ..Precedence::default() };
        }
        let record = view.record();
        // Somebody else's cordon comes with no slot of the budget.
        let has_slot = record.cordon.is_some_and(|it| it.ours || view.node.state.record.slot_since().is_some());
        let mut pending = self.claims[turn..].iter().filter(|(_, it)| it.will_interrupt);
        Precedence {
            held_up,
            ahead: self.predecessor(claim, is_cure, view),
            is_cure,
            is_outranked: record.holds.iter().any(|(other, hold)| hold.outage && other.rollout().is_none()),
            keeps_cordon: has_slot
                && pending.any(|(claim, it)| self.can_go_on(claim, it, self::is_cure(it, view), view)),
        }
    }

    /// The rollout that a machine must have before it is back from repair. One that waits for a barrier has not been
    /// missed, and the barrier may be waiting for this very node to return.
    fn missed(&self, view: &View) -> Option<ClaimId> {
        // One that was never parked has a slot of the budget, which the rollout's batch may be waiting for.
        let config = view.facts.is_outside_budget().then_some(&view.facts.config)?;
        // A control-plane node holds up its peers, and a rollout may have to do those first.
        let is_due = |claim| !view.node.is_control_plane() || view.record().holds.contains_key(claim);
        let mut pending = self.rollouts().filter(|it| is_pending(it, view) && !it.1.is_skipped && is_due(&it.0));
        let in_order = config.rollouts_in_order();
        let open =
            &in_order[..in_order.iter().position(|it| is_shut(it, view)).map_or(in_order.len(), |first| first + 1)];
        let missed = pending.find(|(claim, _)| open.iter().any(|it| Some(it.name()) == claim.rollout()));
        // A barrier opens only once the node's part in it is stored.
        let mut held = view.node.state.record.holds.keys();
        let finishing =
            held.find(|claim| open.iter().any(|it| is_shut(it, view) && Some(it.name()) == claim.rollout()));
        missed.map(|(claim, _)| claim).or(finishing).cloned()
    }

    /// What goes before any rollout. A cure, or what a new node needs first, may be what the others wait for.
    fn before_rollouts(&self, is_cure: bool, view: &View) -> Option<Reason> {
        let gpu_operator = || view.await_gpu_operator().err().filter(|_| !is_cure && !view.awaits_runtime());
        let repair = || repair_first(view).filter(|_| !is_cure).or_else(|| view.lent.clone());
        // A fault or a failed test in the middle of another's health gate could be blamed on either.
        let is_proving = |it: &&MaintenanceRecord| it.update.soak_until.is_none() && it.update.failure.is_none();
        let gate = view.record().maintenance.as_deref().filter(|it| !it.is_open && !is_cure).filter(is_proving);
        let repair = || repair().or(gate.map(|_| ClaimId::HealthGate));
        self.paused().or_else(gpu_operator).or_else(|| Some(Queued::Behind(repair()?).into()))
    }

    /// Whether nothing but its turn among rollouts stands in a rollout's way.
    fn can_go_on(&self, claim: &ClaimId, summary: &Summary, is_cure: bool, view: &View) -> bool {
        let has_harmed =
            claim.rollout().and_then(|it| view.record().updates.get(it)).is_some_and(|it| it.failure.is_some());
        !summary.is_stuck && !has_harmed && self.before_rollouts(is_cure, view).is_none()
    }

    /// The rollout that goes before this one. One that has the node finishes first, whatever its priority: it may
    /// hold the very budget that the other would wait for.
    fn predecessor(&self, claim: &ClaimId, is_cure: bool, view: &View) -> Option<ClaimId> {
        if let Some(holder) = self.rollout_at_work(view) {
            return Some(holder.clone()).filter(|holder| holder != claim);
        }
        // The rollouts before a cure wait for the very fault that it fixes.
        if is_cure {
            return None;
        }
        let earlier = self.queue.iter().take_while(|(other, _)| Some(other.name()) != claim.rollout());
        let unsatisfied = earlier.filter(|(other, _)| other.paused || !other.disabled).find(|(other, turn)| {
            is_shut(other, view) || turn.is_some_and(|turn| is_pending(&self.claims[turn], view))
        });
        unsatisfied.map(|(other, _)| other.claim())
    }
}

/// A rollout that has finished and has no hold does nothing in its turn, so it is left out.
fn queue<'a>(claims: &[(ClaimId, Summary)], view: &View<'a>) -> Vec<(&'a Rollout, Option<usize>)> {
    let turns = claims.iter().enumerate().filter_map(|(turn, (claim, _))| Some((claim.rollout()?, turn)));
    let turns = BTreeMap::from_iter(turns);
    let is_open = |turn: usize| is_pending(&claims[turn], view) || view.record().holds.contains_key(&claims[turn].0);
    let all = view.facts.config.rollouts_in_order().into_iter().map(|it| (it, turns.get(it.name()).copied()));
    all.filter(|(rollout, turn)| is_shut(rollout, view) || turn.is_some_and(is_open)).collect()
}

fn is_shut(rollout: &Rollout, view: &View) -> bool {
    rollout.barrier && !view.facts.config.passed_barriers.contains(rollout.name())
}

/// Whether a rollout has work left on the node, or has yet to show that it did no harm.
fn is_pending((claim, summary): &(ClaimId, Summary), view: &View) -> bool {
    let update = claim.rollout().and_then(|name| view.record().updates.get(name));
    summary.is_unfinished || update.is_some_and(|update| update.is_unproven())
}

/// The incident that rollouts and tests must wait for.
fn repair_first(view: &View) -> Option<ClaimId> {
    let incident = view.record().incident.as_ref()?;
    (view.mode() >= Mode::Quarantine || incident.quarantine.is_some()).then(|| incident.claim())
}

/// Whether a rollout answers every fault of a node whose repair has not begun.
fn answers_faults(summary: &Summary, view: &View) -> bool {
    summary.cures
        && view.record().incident.as_ref().is_some_and(|it| it.open_attempt().is_none() && it.offences.is_empty())
}

fn is_cure(summary: &Summary, view: &View) -> bool {
    answers_faults(summary, view) && view.record().incident.as_ref().is_some_and(|it| it.quarantine.is_some())
}
