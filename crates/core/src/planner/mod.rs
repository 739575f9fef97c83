//! The plan for one node.
//!
//! On every pass each live claim says again what it needs. Whatever the record holds that no claim asked for is
//! wound down, which is how claims end and why the record alone never authorises disruption.

mod budget;
mod delegation;
mod draining;
mod fitness;
mod marks;
mod neighbours;
mod notice;
mod outage;
mod pass;
mod runs;
mod standing;
mod symptoms;
mod validation;
mod waiting;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

pub(crate) use self::pass::Pass;
pub(crate) use self::runs::{Job, Progress};
use crate::{
    AskPhase, Attempt, ClaimId, Facts, Fault, Grants, Lifecycle, NodeState, OpenIncident, PodId, Reason, RequestId,
    RequestKind, RequestProgress, Resource, Run, Standing, Urgency, claims,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    /// To be stored before any effect.
    pub state: NodeState,
    pub effects: Vec<Effect>,
    pub reasons: BTreeMap<ClaimId, Reason>,
    pub standing: Standing,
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    CreatePod {
        name: String,
        run: Box<Run>,
    },
    DeletePod {
        name: String,
        uid: String,
    },
    RemoveWorkload {
        pod: PodId,
        evict: bool,
        grace: Option<SignedDuration>,
    },
    /// Tells a pod when it will be removed, or that it no longer will.
    Notify {
        pod: PodId,
        at: Option<Timestamp>,
    },
    RequestRepair(Box<Order>),
    RequestDrain {
        id: String,
        fault: Option<String>,
        pods: Vec<PodId>,
    },
    DeleteDelegate {
        id: String,
        resource: Resource,
        name: String,
        uid: String,
    },
    /// Sent at most once: only the pass that first records `run` asks for this.
    SendSignal {
        run: String,
        terminate: bool,
    },
    AskProvider {
        run: String,
        terminate: bool,
        request_id: String,
    },
    DeleteNode,
    ReportRequest {
        id: RequestId,
        progress: RequestProgress,
    },
    ReportAsk {
        claim: ClaimId,
        phase: AskPhase,
        message: String,
    },
    ReportIncident {
        name: String,
        incident: OpenIncident,
    },
}

/// What a repair's resource is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    pub attempt: Attempt,
    pub incident: String,
    pub fault: String,
    pub gpu: Option<String>,
}

impl Plan {
    /// Whether acting on it could harm a workload. Such a plan is made again from consistent reads first.
    pub fn is_disruptive(&self) -> bool {
        self.effects.iter().any(|effect| match effect {
            Effect::CreatePod { run, .. } => run.outage,
            Effect::RemoveWorkload { .. } | Effect::RequestRepair(_) | Effect::RequestDrain { .. } => true,
            Effect::SendSignal { .. } | Effect::DeleteNode => true,
            // These two tell somebody else to go ahead.
            Effect::ReportRequest { progress: RequestProgress::AwaitingActor, .. } => true,
            Effect::ReportRequest { id, progress: RequestProgress::Issued(_) } => id.kind == RequestKind::External,
            Effect::DeletePod { .. } | Effect::DeleteDelegate { .. } | Effect::AskProvider { .. } => false,
            Effect::ReportRequest { .. }
            | Effect::ReportIncident { .. }
            | Effect::ReportAsk { .. }
            | Effect::Notify { .. } => false,
        })
    }
}

pub fn plan(facts: &Facts, now: Timestamp) -> Plan {
    let plan = plan_as_granted(facts, now);
    // A fault is let past nodes that hold back other work, so its slot must not pass to such work if it clears.
    let repair = Some(Urgency::Repair);
    if plan.takes_slot && facts.grants.outage == repair && plan.standing.purpose != repair {
        return plan_as_granted(
            &Facts { grants: Grants { outage: None, ..facts.grants.clone() }, ..facts.clone() },
            now,
        );
    }
    plan
}

fn plan_as_granted(facts: &Facts, now: Timestamp) -> Plan {
    let Some(node) = &facts.node else {
        let (effects, wake_at) = (claims::leftovers(facts, now), claims::next_expiry(facts, now));
        return Plan { effects, wake_at, ..Plan::default() };
    };
    let mut pass = Pass::new(facts, node, now);
    if let Some(error) = &node.unreadable_record {
        claims::freeze(&mut pass, &Reason::UnreadableRecord(error.clone()));
        return pass.finish();
    }

    // It is stored as it was found. The next pass then treats it like any quarantine of our own.
    if claims::adopt_quarantine(&mut pass) {
        return pass.finish();
    }

    // A symptom that loses its excuse must claim the node in this same write, or the node would return only to leave.
    let mut lapsed = Vec::new();
    loop {
        advance(&mut pass, &lapsed);
        match pass.lapsed_excuses() {
            more if more.is_empty() => return pass.finish(),
            more => lapsed.extend(more),
        }
        pass = Pass::new(facts, node, now);
    }
}

fn advance(pass: &mut Pass, lapsed: &[&Fault]) {
    pass.give_way();
    pass.waive_monitors();
    pass.note_refused_pods();
    pass.note_issued_reboots();
    pass.absorb_validations();
    pass.excuse_symptoms(lapsed);
    if pass.node.state.released_by_hand() {
        pass.accept_release();
        claims::derive(pass).iter().for_each(|claim| claim.cancel(pass));
    }
    for claim in claims::derive(pass) {
        let reason = claim.advance(pass);
        pass.plan.reasons.insert(claim.id(), reason);
    }
    claims::conclude(pass);
    pass.wind_down_runs();
    pass.wind_down_delegations();
    pass.settle_marks();
    pass.note_monitors();
    pass.guard_return();
    pass.release_holds();
    pass.tell_neighbours();
    claims::guard_new_node(pass);
}
