//! What bears on a node and is no claim.

use jiff::Timestamp;
use strum::IntoStaticStr;

use super::{ClaimStatus, ServiceState as State};
use crate::claims::fault;
use crate::view::View;
use crate::{ClaimId, Facts, Fault, Mode, Node, Person, Reason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Circumstance<'a> {
    /// Its record is unreadable, for this reason.
    Frozen(&'a str),
    InheritedQuarantine,
    /// A fatal fault that no incident acts on.
    Fault(&'a Fault, Inaction),
    OthersCordon,
    /// A cordon or taint of ours that no claim accounts for.
    LeftOut,
    NotReady,
}

/// Why a fatal fault has not taken its node out. Of a node's several faults, the first in this order is told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum Inaction {
    Breaker,
    Budget,
    /// Its incident waits for something else, or its rules call for no cordon.
    Incident,
    DryRun,
    Observe,
    NoPolicy,
    /// NVSentinel is running.
    Rival,
    Frozen,
    Dismissed,
    NoRule,
    /// Work on the node may be its cause.
    Expected,
}

impl Inaction {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub(super) fn of(facts: &Facts, node: &Node, claims: &[ClaimStatus], fault: &Fault) -> Self {
        let record = &node.state.record;
        let incident = record.incident.as_ref().filter(|incident| incident.faults.contains_key(&fault.id));
        let reason = || claims.iter().find(|claim| matches!(claim.id, ClaimId::Incident(_)))?.reason;
        match facts.config.policy_for(&node.labels).map(|policy| policy.mode) {
            _ if node.unreadable_record.is_some() => Self::Frozen,
            _ if record.dismissed.contains(&fault.id) => Self::Dismissed,
            _ if facts.config.nvsentinel.is_some() => Self::Rival,
            None => Self::NoPolicy,
            _ if fault.quarantine.is_none() => Self::NoRule,
            Some(Mode::Observe) => Self::Observe,
            _ if incident.is_none() => Self::Expected,
            Some(Mode::DryRun) => Self::DryRun,
            _ if matches!(reason(), Some(Reason::Person(Person::BreakerTripped { .. }))) => Self::Breaker,
            _ if reason().is_some_and(Reason::awaits_pool) => Self::Budget,
            _ => Self::Incident,
        }
    }

    /// `None` where an incident or another circumstance says it.
    fn words(self, view: &View) -> Option<String> {
        Some(match self {
            Self::Breaker | Self::Budget | Self::Incident | Self::DryRun | Self::Frozen => return None,
            Self::Observe => format!(
                "only reported, because FleetPolicy {} is in the mode Observe; otherwise {}",
                view.rules().name,
                fault::rehearse_observed(view)
            ),
            Self::NoPolicy => "only reported, because no FleetPolicy selects the node".to_owned(),
            Self::Rival => Reason::Person(Person::NvSentinelRunning(view.facts.config.nvsentinel.clone()?)).to_string(),
            Self::Dismissed => "dismissed when a person returned the node, and still open".to_owned(),
            Self::NoRule => "only reported, because no rule of the policy matches it".to_owned(),
            Self::Expected => "no incident has been opened; work on the node may be expected to cause it".to_owned(),
        })
    }
}

pub(super) fn all<'a>(facts: &'a Facts, node: &'a Node, claims: &[ClaimStatus]) -> Vec<Circumstance<'a>> {
    let (state, is_inherited) = (&node.state, node.inherited_quarantine.is_some());
    let fatal = facts.faults().into_iter().flat_map(|faults| faults.values()).filter(|fault| fault.is_fatal);
    let is_parked = facts.parked_by().is_some();
    let faults =
        fatal.filter(|_| !is_inherited && !is_parked).map(|fault| (fault, Inaction::of(facts, node, claims, fault)));
    let has_claim = claims.iter().any(|claim| matches!(claim.id, ClaimId::Incident(_)));
    let is_told = |why: Inaction| match why {
        Inaction::Frozen => true,
        Inaction::Observe | Inaction::Dismissed => false,
        // Its incident says so, or is about something worse.
        _ => has_claim,
    };
    let fault = faults.filter(|(_, why)| !is_told(*why)).min_by_key(|(_, why)| *why);
    let is_others = state.unschedulable && !state.record.cordon.is_some_and(|cordon| cordon.ours);
    let is_unclaimed = state.bars_pods() && !is_others && !claims.iter().any(|claim| claim.holds_node);
    let is_rebooting = state.record.runs.values().any(|run| run.reboot.is_some()) && state.bars_pods();
    let all = [
        node.unreadable_record.as_deref().map(Circumstance::Frozen),
        is_inherited.then_some(Circumstance::InheritedQuarantine),
        fault.map(|(fault, why)| Circumstance::Fault(fault, why)),
        is_others.then_some(Circumstance::OthersCordon),
        is_unclaimed.then_some(Circumstance::LeftOut),
        (!node.ready && !is_rebooting && !facts.is_outside_budget()).then_some(Circumstance::NotReady),
    ];
    all.into_iter().flatten().collect()
}

impl Circumstance<'_> {
    /// The state that it alone would give.
    pub fn state(&self) -> State {
        match self {
            Self::Frozen(_) => State::NeedsPerson,
            Self::InheritedQuarantine | Self::Fault(..) => State::Faulty,
            Self::LeftOut => State::Held,
            Self::OthersCordon | Self::NotReady => State::Unavailable,
        }
    }

    pub fn explain(&self, facts: &Facts, node: &Node, now: Timestamp) -> String {
        match self {
            Self::Frozen(error) => {
                Reason::Person(Person::UnreadableRecord((*error).to_owned())).explain(&ClaimId::NewNode, &node.name)
            }
            Self::InheritedQuarantine => {
                "NVSentinel quarantined it. No incident opens until that is taken over, which \
                                          needs the node's agent and a policy in Quarantine or Repair mode"
                    .to_owned()
            }
            Self::Fault(fault, why) => match why.words(&View::new(facts, node, now)) {
                Some(why) => format!("{} ({why})", fault.summary),
                None => fault.summary.clone(),
            },
            Self::OthersCordon => "somebody else cordoned it, and Haulout lifts only its own cordon".to_owned(),
            Self::LeftOut => "Haulout has yet to lift its cordon or taint".to_owned(),
            Self::NotReady => "it is NotReady, which counts against its pool's budget".to_owned(),
        }
    }
}
