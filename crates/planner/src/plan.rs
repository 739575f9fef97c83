//! The plan for one node.
//!
//! In every plan, each live claim says again what it needs. Whatever the record holds that no claim asked for is wound
//! down, which is how claims end and why the record alone never authorises disruption.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::arbitrate::{Arbiter, KINDS};
use crate::claims::{fault, maintenance, request, rollout};
use crate::observe::observe;
use crate::view::{Clock, View, not_ready_fault};
use crate::wind_down::{self, AllNeeds};
use crate::{
    ClaimId, Effect, Facts, Fault, Grants, Lifecycle, Node, NodeState, Person, Queued, Reason, TestStatus, Urgency,
    Usage, neighbours, usage,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    /// To be stored before any effect.
    pub state: NodeState,
    pub effects: Vec<Effect>,
    pub reasons: BTreeMap<ClaimId, Reason>,
    pub usage: Usage,
    pub tests: Option<Box<TestStatus>>,
    pub lifecycle: Lifecycle,
    /// It takes a slot of the pool that the stored state does not have.
    pub takes_slot: bool,
    /// The plan looked for the node's workloads, or soon will: keep [`Facts::workloads`] up to date.
    pub watches_workloads: bool,
    /// It needed the workloads and did not have them. Fetch them and plan again instead of acting on this.
    pub blind: bool,
    /// When the plan changes even if the facts do not.
    pub wake_at: Option<Timestamp>,
}

/// The steps of planning. `lapsed` are the faults that our own work may no longer excuse.
fn advance<'a>(view: &mut View<'a>, lapsed: &[&Fault]) -> AllNeeds {
    observe(view, lapsed);

    let (arbiter, claims) = Arbiter::new(view);
    let mut all = AllNeeds::with_capacity(claims.len());
    for (turn, claim) in claims.into_iter().enumerate() {
        let (id, precedence) = (claim.id(), arbiter.precedence(turn, view));
        let (reason, mut needs) = claim.needs(view, precedence);
        if reason == Queued::ListingPods.into() {
            // It soon passes, and every new leader would write it over what the last one had said.
            needs.effects.retain(|it| !matches!(it, Effect::ReportRequest { .. } | Effect::ReportUserRequest { .. }));
        }
        needs.apply(&id, reason, view);
        all.push((id, needs));
    }

    all.extend(request::hold_services(view));
    all.extend(maintenance::hold_back_upgrades(view));
    KINDS.iter().for_each(|kind| kind.conclude(view));
    wind_down::runs(view, &all);
    wind_down::delegations(view, &all);
    wind_down::taints_and_labels(view, &all);
    wind_down::guard_return(view, &mut all);
    wind_down::holds(view, &all);
    wind_down::notices(view);
    neighbours::protect_from_scale_down(view);
    neighbours::steer_jobs(view, &all);
    rollout::guard_new_node(view);
    all
}

pub fn plan(facts: &Facts, now: Timestamp) -> Plan {
    let Some(node) = &facts.node else { return without_node(facts, now) };
    let plan = as_granted(facts, node, now);
    // A fault is let past nodes that hold back other work, so its slot must not pass to such work if it clears.
    let repair = Some(Urgency::Repair);
    if plan.takes_slot && facts.grants.outage == repair && plan.usage.purpose != repair {
        let grants = Grants { outage: None, ..facts.grants.clone() };
        return as_granted(&Facts { grants, ..facts.clone() }, node, now);
    }
    plan
}

fn as_granted(facts: &Facts, node: &Node, now: Timestamp) -> Plan {
    let not_ready = not_ready_fault(facts, node);
    let fresh = || View::new(facts, node, now).with_not_ready(not_ready.as_ref());
    let mut view = fresh();
    if let Some(error) = &node.unreadable_record {
        let reason = Person::UnreadableRecord(error.clone()).into();
        KINDS.iter().for_each(|kind| kind.freeze(&mut view, &reason));
        return finish(view, None);
    }
    // It is stored as it was found. The next plan then treats it like any quarantine of our own.
    if fault::adopt_quarantine(&mut view) {
        return finish(view, None);
    }
    // A symptom that loses its excuse must claim the node in this same write, or the node would return only to leave.
    let mut lapsed = Vec::new();
    loop {
        let all = advance(&mut view, &lapsed);
        let known = lapsed.len();
        lapsed.extend(view.excused.iter().filter(|fault| !view.explains(fault)));
        if lapsed.len() == known {
            return finish(view, Some(&all));
        }
        view = fresh();
    }
}

/// `all` is `None` if no claim had a turn.
fn finish(view: View, all: Option<&AllNeeds>) -> Plan {
    let tests = all.and_then(|all| TestStatus::of(&view, all)).map(Box::new);
    let mut usage = usage::of(&view, all.map_or(&[], Vec::as_slice));
    usage.wants_pod_index |= tests.as_ref().is_some_and(|tests| tests.wants_pod_index);
    let needs_pods = all.is_some() && wind_down::needs_workloads(&view);
    let needs = || all.into_iter().flatten().map(|(_, needs)| needs);
    let is_at_work = |run: &crate::Run| run.failure.is_none() && view.record().keeps_out(&run.claim);
    Plan {
        takes_slot: view.slot_since(view.record()).is_some() && view.slot_since(&view.node.state.record).is_none(),
        lifecycle: all.map(|all| neighbours::lifecycle(&view, all)).unwrap_or_default(),
        watches_workloads: needs_pods
            || needs().any(|it| it.watches_workloads)
            || all.is_some() && view.record().runs.values().any(|run| is_at_work(run)),
        blind: needs().any(|it| it.blind) || needs_pods && view.facts.workloads.is_none(),
        wake_at: view.clock.wake_at(),
        usage,
        tests,
        state: view.state,
        effects: view.effects,
        reasons: view.reasons,
    }
}

/// Closes whatever still names a node that no longer exists.
fn without_node(facts: &Facts, now: Timestamp) -> Plan {
    let (clock, pods) = (Clock::new(now), facts.work_pods.iter().filter(|(_, pod)| !pod.leaving));
    let pods = pods.map(|(name, pod)| Effect::DeletePod { name: name.clone(), uid: pod.uid.clone() });
    let effects = pods.chain(KINDS.iter().flat_map(|kind| kind.without_node(facts, &clock))).collect();
    Plan { effects, wake_at: clock.wake_at(), ..Plan::default() }
}
