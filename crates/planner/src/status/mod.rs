//! One state for each node, for the commands, the web page and the metrics alike.
//!
//! Whether a node is out comes from the Node, and what holds it from its claims.

mod circumstance;
mod claim;

use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

pub use self::circumstance::{Circumstance, Inaction};
pub use self::claim::ClaimStatus;
use crate::{Cause, ClaimId, Facts, Fault, Person, Reason};

/// One word for a node. Where several apply, the latest in this order counts.
///
/// A node that is out is never `InService` or `Waiting`, and one that is not is never `Unavailable`, `Held` or
/// `Draining`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum ServiceState {
    #[default]
    #[strum(serialize = "in service")]
    InService,
    /// Planned work waits for its turn.
    Waiting,
    /// A package's checks no longer pass. It stays in service.
    Drifted,
    /// NotReady, or under somebody else's cordon.
    Unavailable,
    /// It has a fatal fault, and has not been taken out for it.
    Faulty,
    /// A claim keeps it out, and does no work on it now.
    Held,
    Updating,
    Repairing,
    Draining,
    #[strum(serialize = "stuck")]
    NeedsPerson,
    /// It is out for hardware repair.
    Parked,
}

impl ServiceState {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeStatus<'a> {
    pub state: ServiceState,
    /// Why the node is out of service, if it is.
    pub cause: Option<Cause>,
    /// Those that have not ended, or still have the node. The worst comes first.
    pub claims: Vec<ClaimStatus<'a>>,
    pub circumstances: Vec<Circumstance<'a>>,
    /// A fault of the node's incident, or else a fatal one.
    pub fault: Option<&'a Fault>,
    /// A fatal fault in spite of which the node takes new pods, and why it does.
    pub fault_in_service: Option<(&'a Fault, Inaction)>,
}

impl<'a> NodeStatus<'a> {
    /// `reasons` are those of the node's latest plan. `None` if there is no such Node.
    pub fn of(facts: &'a Facts, reasons: impl IntoIterator<Item = (&'a ClaimId, &'a Reason)>) -> Option<Self> {
        let node = facts.node.as_ref()?;
        let (cause, claims) = (node.cause(), claim::all(facts, node, reasons.into_iter().collect()));
        let circumstances = circumstance::all(facts, node, &claims);
        let states = claims.iter().map(|claim| claim.state).chain(circumstances.iter().map(Circumstance::state));

        let faults = || facts.faults().into_iter().flat_map(|faults| faults.values());
        let incident = node.state.record.incident.as_ref();
        let of_incident = faults().find(|fault| incident.is_some_and(|it| it.faults.contains_key(&fault.id)));
        let fatal = faults().filter(|fault| fault.is_fatal);
        let fatal = fatal.map(|fault| (fault, Inaction::of(facts, node, &claims, fault))).min_by_key(|(_, why)| *why);
        Some(Self {
            state: states.max().unwrap_or_default(),
            cause,
            claims,
            circumstances,
            fault: of_incident.or(fatal.map(|(fault, _)| fault)),
            fault_in_service: fatal.filter(|_| cause.is_none()),
        })
    }

    pub fn is_out(&self) -> bool {
        self.cause.is_some()
    }

    /// The claim that leaves a node stuck, or quarantined with no repair to come. What a person chose is no news to them.
    pub fn awaits_person(&self) -> Option<(ClaimId, Reason)> {
        use Person::*;
        let claims = || self.claims.iter().filter_map(|claim| Some((claim, claim.reason?)));
        if self.state == ServiceState::Parked || claims().any(|(_, it)| matches!(it, Reason::Person(Held { .. }))) {
            return None;
        }
        let frozen =
            |it: &Circumstance| if let Circumstance::Frozen(error) = it { Some((*error).to_owned()) } else { None };
        if let Some(error) = self.circumstances.iter().find_map(frozen) {
            return Some((ClaimId::NewNode, UnreadableRecord(error).into()));
        }
        let (claim, reason) = claims().find(|(claim, reason)| match reason {
            Reason::Person(Cancelled | OptedOut | NodeWrightRunning(_)) => false,
            Reason::Person(Quarantined | Marked) => claim.holds_node,
            _ => claim.state == ServiceState::NeedsPerson,
        })?;
        Some((claim.id.clone(), reason.clone()))
    }

    /// The claim that gives the node its state. Without one, a circumstance does, or the node is simply in service.
    pub fn deciding_claim(&self) -> Option<&ClaimStatus<'a>> {
        self.claims.first().filter(|claim| claim.state == self.state)
    }

    pub fn deciding_circumstance(&self) -> Option<&Circumstance<'a>> {
        self.circumstances.iter().find(|it| it.state() == self.state).filter(|_| self.deciding_claim().is_none())
    }
}
