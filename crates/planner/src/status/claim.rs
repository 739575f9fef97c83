//! The state that each claim alone would give its node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::ServiceState as State;
use crate::{ClaimId, Done, External, Facts, Node, Person, Phase, Reason, Status, Working};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimStatus<'a> {
    pub id: &'a ClaimId,
    pub state: State,
    /// It keeps the node out of service.
    pub holds_node: bool,
    /// `None` once it has ended.
    pub reason: Option<&'a Reason>,
    /// What is let end on the node, though the claim has ended or a person has stopped it.
    pub finishing: Option<Working>,
}

impl ClaimStatus<'_> {
    /// What it waits for, and what a person can do.
    pub fn explain(&self, node: &str) -> String {
        let reason = self.reason.map(|reason| reason.explain(self.id, node));
        match (self.finishing.clone().map(Reason::from), reason) {
            (None, Some(reason)) => reason,
            (None, None) => "it has ended, and the operator has yet to return the node".to_owned(),
            (Some(work), Some(reason)) => format!("still {work}. Nothing follows that: {reason}"),
            (Some(work), None) => format!("still {work}. Nothing follows that, because the claim has ended"),
        }
    }
}

pub(super) fn all<'a>(
    facts: &'a Facts,
    node: &'a Node,
    mut reasons: BTreeMap<&'a ClaimId, &'a Reason>,
) -> Vec<ClaimStatus<'a>> {
    let record = &node.state.record;
    let attempt = |id: &ClaimId| match id {
        ClaimId::Request(request) => facts.requests.get(request)?.attempt.as_ref(),
        _ => None,
    };
    let has_ended = |id: &ClaimId, reason: &Reason| {
        reason.status() == Status::Complete
            || matches!((id, reason), (ClaimId::Request(_), Reason::Done(Done::RequestFailed(_))))
    };
    reasons.retain(|id, reason| !has_ended(id, reason) && attempt(id).is_none());
    // An incident speaks for the requests that repair it.
    let is_spoken_for = |id: &ClaimId| {
        record.incident.iter().flat_map(|it| &it.attempts).any(|it| Some(&it.summary.id) == attempt(id))
            && reasons.keys().any(|id| matches!(id, ClaimId::Incident(_)))
    };
    let holders: BTreeSet<_> = node.state.holders().filter(|_| node.state.bars_pods()).collect();
    let ids: BTreeSet<_> = reasons.keys().chain(&holders).copied().filter(|id| !is_spoken_for(id)).collect();

    let status = |id: &'a ClaimId| {
        let (reason, holds_node) = (reasons.get(id).copied(), holders.contains(id));
        let finishing = work(node, id).filter(|_| reason.is_none_or(is_stopped));
        let state = match reason {
            _ if facts.parked_by() == Some(id) && holds_node => State::Parked,
            // Any job may take the node from it.
            _ if *id == ClaimId::IdleTest => State::InService,
            Some(Reason::Person(Person::Drifted(_))) => State::Drifted,
            _ if matches!(id, ClaimId::Verification(_)) => State::InService,
            _ if finishing.is_some() => at_work(id),
            Some(reason) => by_the_node(id, by_reason(facts, node, id, reason), holds_node),
            None => State::Held,
        };
        ClaimStatus { id, state, holds_node, reason, finishing }
    };
    let mut claims: Vec<_> = ids.into_iter().map(status).collect();
    claims.sort_by_key(|claim| (Reverse(claim.state), !claim.holds_node));
    claims
}

fn is_stopped(reason: &Reason) -> bool {
    matches!(reason, Reason::Person(Person::Cancelled | Person::Paused | Person::Disabled | Person::Ignored))
}

fn work(node: &Node, id: &ClaimId) -> Option<Working> {
    let runs = || node.state.record.runs.iter().filter(|(_, run)| run.claim == *id && run.failure.is_none());
    match runs().any(|(_, run)| run.reboot.is_some()) {
        true => Some(Working::Rebooting),
        false => runs().next().map(|_| Working::Running(runs().map(|(pod, _)| pod.clone()).collect())),
    }
}

fn at_work(id: &ClaimId) -> State {
    if matches!(id, ClaimId::Incident(_) | ClaimId::Request(_) | ClaimId::HardwareRepair(_)) {
        State::Repairing
    } else {
        State::Updating
    }
}

/// A reason says what a claim waits for, and only the Node says whether it is kept out meanwhile.
fn by_the_node(id: &ClaimId, state: State, holds_node: bool) -> State {
    match state {
        State::InService | State::Waiting | State::Faulty if holds_node => State::Held,
        State::Held | State::Draining | State::Repairing if !holds_node => {
            if matches!(id, ClaimId::Incident(_)) {
                State::Faulty
            } else {
                State::Waiting
            }
        }
        state => state,
    }
}

fn by_reason(facts: &Facts, node: &Node, id: &ClaimId, reason: &Reason) -> State {
    if let ClaimId::Incident(name) = id {
        // Everybody can read the stored phase, and only the leader has all the facts behind it.
        return of_phase(facts.incidents.get(name).map_or(reason.phase(), |incident| incident.phase));
    }
    let has_drain = node.state.record.holds.get(id).is_some_and(|hold| hold.draining_since.is_some() || hold.waiting);
    match (reason, reason.status()) {
        (Reason::Person(Person::Held { .. } | Person::Parked(_)), _) => State::Held,
        _ if reason.is_draining() => State::Draining,
        // Somebody who has not listed the node's pods gets no further than this.
        (Reason::Working(Working::Cordoned), _) if has_drain => State::Draining,
        (Reason::Person(Person::Ignored) | Reason::External(External::NotReady), _) => State::Waiting,
        (Reason::External(External::HandedOver { failure: None, .. }), _) => State::Repairing,
        (Reason::External(External::HandedOver { .. } | External::AwaitingActor(_)), _)
        | (Reason::Person(Person::CannotStart { .. } | Person::Stranded(_)), _)
        | (_, Status::Erroring | Status::Blocked) => State::NeedsPerson,
        (_, Status::InProgress) => at_work(id),
        _ => State::Waiting,
    }
}

fn of_phase(phase: Phase) -> State {
    match phase {
        Phase::Observed | Phase::DryRun | Phase::Waiting => State::Faulty,
        Phase::Draining => State::Draining,
        Phase::Repairing | Phase::AwaitingRecovery | Phase::Validating => State::Repairing,
        Phase::Quarantined => State::Held,
        Phase::NeedsPerson => State::NeedsPerson,
        Phase::Recovered | Phase::Cancelled | Phase::NodeGone | Phase::Parked => State::InService,
    }
}
