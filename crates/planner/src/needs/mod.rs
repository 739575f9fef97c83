//! What a claim asks for, and the steps that claims are built from: cordon, drain, run a pod, validate.
//!
//! A step succeeds once it is done, and otherwise fails with the [`Reason`] to wait for. So a claim
//! reads as a list of steps, each followed by `?`.

mod cordon;
mod delegation;
mod drain;
mod fence;
mod runs;
mod validation;
mod value;

use std::collections::BTreeMap;

pub(crate) use self::runs::Job;
use self::value::DrainProgress;
pub(crate) use self::value::{ClaimState, Needs, Packages};
use crate::view::View;
use crate::{ClaimId, Effect, Hold, PodId, Reason, Working, Workload};

/// One claim's [`Needs`] in the making. It can read the whole node, and write only what is the claim's own.
pub(crate) struct Builder<'a> {
    pub view: &'a View<'a>,
    pub claim: ClaimId,
    pub needs: Needs,
}

impl<'a> Builder<'a> {
    /// It begins with what the claim has in the record, and wants none of it.
    pub fn new(view: &'a View<'a>, claim: ClaimId) -> Self {
        let record = view.record();
        let (arrivals, delegated) = (record.arrivals.clone(), record.delegated_drain.clone());
        let needs = Needs {
            hold: record.holds.get(&claim).map(|hold| Hold::clone(hold)),
            runs: view.runs_of(&claim).map(|(name, run)| (name.clone(), run.clone())).collect(),
            drain: DrainProgress { drained: record.drained, arrivals, delegated },
            ..Needs::default()
        };
        Self { view, claim, needs }
    }

    /// Keeps the claim's hold, or gives it one.
    pub fn hold(&mut self) -> &mut Hold {
        self.needs.keeps_hold = true;
        self.needs.hold.get_or_insert_with(|| Hold { since: self.view.now, ..Hold::default() })
    }

    /// Whether the claim has the node cordoned.
    pub fn is_out(&self) -> bool {
        self.needs.hold.as_ref().is_some_and(|hold| hold.outage)
    }

    /// Keeps the node out if the claim has it out, and says whether it does.
    pub fn stay_out(&mut self) -> bool {
        self.is_out() && self.hold().outage
    }

    /// Everybody else's pods on the node.
    pub fn workloads(&mut self) -> Result<&'a BTreeMap<PodId, Workload>, Reason> {
        self.needs.watches_workloads = true;
        self.needs.blind |= self.view.facts.workloads.is_none();
        self.view.facts.workloads.as_ref().ok_or(Working::Cordoned.into())
    }

    /// Whether this claim or an earlier one has asked for such an effect.
    pub fn has_effect(&self, is_such: impl Fn(&Effect) -> bool) -> bool {
        self.view.effects.iter().chain(&self.needs.effects).any(is_such)
    }
}
