use std::collections::{BTreeMap, BTreeSet};

use crate::testing::TestStage;
use crate::view::View;
use crate::{
    Arrival, ClaimId, ClosedGate, Cordon, DelegatedDrain, Delegation, Effect, Entries, Hold, IncidentRecord,
    InstalledPackages, MaintenanceRecord, NewNodeValidation, NodeState, Priority, Reason, Reset, RolloutKey,
    RolloutState, Run, Taint, UNVALIDATED_TAINT, Update, Urgency,
};

/// All that one claim asks for. What it has in the record and does not ask for again is wound down.
#[derive(Default)]
pub(crate) struct Needs {
    /// Its hold and its runs, as the record is to have them.
    pub hold: Option<Hold>,
    pub runs: BTreeMap<String, Run>,
    /// Which of those it still wants.
    pub keeps_hold: bool,
    pub kept_runs: BTreeSet<String>,
    /// The cordon to place, if the node has none of ours.
    pub cordon: Option<Cordon>,
    pub taints: Vec<Taint>,
    pub labels: BTreeMap<String, String>,
    /// The resources that other controllers act on for it, by id.
    pub delegations: BTreeMap<String, Delegation>,
    pub drain: DrainProgress,
    /// It has told somebody else to work on the node.
    pub lends_node: bool,
    pub state: Option<ClaimState>,
    pub effects: Vec<Effect>,
    /// It has looked for the node's workloads, or soon will.
    pub watches_workloads: bool,
    /// It needed them, and they were not known.
    pub blind: bool,
    pub demand: Demand,
}

/// How far the node's one drain has come. See the fields of [`Record`](crate::Record).
#[derive(Default)]
pub(crate) struct DrainProgress {
    pub drained: bool,
    pub arrivals: BTreeMap<String, Arrival>,
    pub delegated: Option<DelegatedDrain>,
}

/// What a claim asks of admission.
#[derive(Default)]
pub(crate) struct Demand {
    /// The pool's budget keeps it waiting.
    pub queued: Option<Priority>,
    /// By the pod index, its drain would wait for jobs.
    pub expects_wait: Option<Urgency>,
    /// It is going to take the node out.
    pub is_planned: bool,
    /// See the fields of [`Usage`](crate::Usage).
    pub wants_pod_index: bool,
    pub runs_jobs: bool,
    pub is_unbudgeted: bool,
    pub place: Option<RolloutState>,
    /// It goes before the nodes that are well.
    pub goes_first: bool,
    /// What it means for the further nodes of a requestor.
    pub gate: Option<(String, ClosedGate)>,
    /// The test that it has come to.
    pub test: Option<(String, TestStage)>,
}

/// The part of the node's state that only one kind of claim writes.
pub(crate) enum ClaimState {
    Incident(Box<IncidentRecord>),
    Reset(Reset),
    Rollout(Packages),
    Maintenance(MaintenanceRecord),
    NewNode { is_tainted: bool },
}

/// One rollout's package state.
pub(crate) struct Packages {
    pub rollout: RolloutKey,
    /// `None` leaves the annotation as it is.
    pub entries: Option<Entries>,
    pub installed: InstalledPackages,
    pub update: Option<Update>,
}

impl Packages {
    /// It writes only what differs, since the first write copies every rollout's shared state.
    pub fn store(self, NodeState { record, entries, .. }: &mut NodeState) {
        let (name, installed) = (&self.rollout.name, Some(self.installed).filter(|it| !it.is_empty()));
        if record.installed.get(name) != installed.as_ref() {
            record.installed.remove(name);
            record.installed.extend(installed.map(|installed| (name.clone(), installed)));
        }
        if record.updates.get(name).map(Box::as_ref) != self.update.as_ref() {
            record.updates.remove(name);
            record.updates.extend(self.update.map(|update| (name.clone(), update.into())));
        }
        if let Some(changed) = self.entries.filter(|it| entries.get(&self.rollout) != Some(it)) {
            entries.insert(self.rollout, changed);
        }
    }
}

impl Needs {
    /// Moves what the claim has decided into `view`, where the claims after it see it. What it wants kept stays here.
    pub fn apply(&mut self, claim: &ClaimId, reason: Reason, view: &mut View) {
        let state = &mut view.state;
        match self.state.take() {
            Some(ClaimState::Incident(incident)) => state.record.incident = Some(*incident),
            Some(ClaimState::Reset(reset)) => state.record.reset = Some(reset),
            Some(ClaimState::Rollout(packages)) => packages.store(state),
            Some(ClaimState::Maintenance(maintenance)) => state.record.maintenance = Some(maintenance.into()),
            Some(ClaimState::NewNode { is_tainted }) => {
                state.record.new_node_validation = Some(NewNodeValidation::Pending);
                state.set_taint(Taint::no_schedule(UNVALIDATED_TAINT), is_tainted);
            }
            None => {}
        }
        state.unschedulable |= self.cordon.is_some();
        let record = &mut state.record;
        record.cordon = record.cordon.or(self.cordon);
        record.holds.remove(claim);
        record.holds.extend(self.hold.take().map(|hold| (claim.clone(), hold.into())));
        record.runs.retain(|_, run| run.claim != *claim);
        record.runs.extend(std::mem::take(&mut self.runs).into_iter().map(|(pod, run)| (pod, run.into())));
        for (id, delegation) in &self.delegations {
            record.delegated.entry(id.clone()).or_insert_with(|| delegation.clone());
        }
        let DrainProgress { drained, arrivals, delegated } = std::mem::take(&mut self.drain);
        (record.drained, record.arrivals, record.delegated_drain) = (drained, arrivals, delegated);
        view.lent = self.lends_node.then(|| claim.clone()).or(view.lent.take());
        view.effects.append(&mut self.effects);
        view.reasons.insert(claim.clone(), reason);
    }
}
