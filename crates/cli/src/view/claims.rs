//! One claim on a node.

use std::collections::BTreeMap;

use haulout_k8s::observer::Observer;
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{
    ClaimId, ClaimStatus, Facts, Node, Queued, Reason, RequestProgress, State as Progress, Status, Working,
};
use jiff::Timestamp;

use crate::view::{ClaimView, Queue};

pub fn view(observer: &Observer, facts: &Facts, node: &Node, claim: &ClaimStatus) -> ClaimView {
    let (record, id) = (&node.state.record, claim.id);
    let hold = record.holds.get(id);
    let mut view = ClaimView {
        claim: id.clone(),
        state: claim.state,
        holds_node: claim.holds_node,
        since: hold.map(|hold| hold.since),
        about: Vec::new(),
        message: claim.explain(&node.name),
        pods: claim.reason.into_iter().flat_map(Reason::blockers).map(|it| it.pod.to_string()).collect(),
        draining_since: hold.and_then(|hold| hold.draining_since),
        queue: match claim.reason {
            Some(Reason::Queued(Queued::AwaitingBudget(policy) | Queued::AwaitingTurn { policy, .. })) => {
                Some(Queue::Pool(policy.clone()))
            }
            _ => None,
        },
    };
    // What its object last showed is no longer true of a claim that has ended.
    let Some(reason) = claim.reason else { return view };
    match id {
        ClaimId::Incident(name) => {
            view.since = record.incident.as_ref().map(|incident| incident.since);
            if let Some(incident) = facts.incidents.get(name) {
                (view.message, view.about) = (incident.message.clone(), incident.faults.clone());
            }
        }
        ClaimId::Rollout(name) => {
            let Some(object) = observer.rollout(name) else { return view };
            view.since = view.since.or_else(|| unfinished_since(object));
            view.about = packages(node, object);
            if *reason == Reason::Queued(Queued::AwaitingBatch) {
                view.queue = Some(Queue::Rollout(name.clone()));
            }
            heed_leader(&mut view, object, facts, node, reason);
        }
        ClaimId::Request(request) => {
            let Some(request) = facts.requests.get(request) else { return view };
            view.since = Some(request.created);
            if let Some(RequestProgress::Waiting(message)) = &request.progress {
                view.message.clone_from(message);
            }
        }
        ClaimId::Hold(_) | ClaimId::HardwareRepair(_) | ClaimId::Validation(_) => {
            let Some(request) = facts.user_requests.get(id) else { return view };
            view.since = Some(request.created);
            request.shown.iter().for_each(|(_, message)| view.message.clone_from(message));
        }
        ClaimId::NewNode => view.since = Some(node.created),
        ClaimId::Maintenance(_) => view.since = facts.user_requests.get(id).map(|request| request.created),
        ClaimId::IdleTest | ClaimId::Partner | ClaimId::Return => {}
        ClaimId::DriverUpgrade | ClaimId::HealthGate | ClaimId::Verification(_) => {}
    }
    view
}

/// The leader's status for the node, and its words.
fn stored<'a>(object: &'a RolloutObject, node: &Node) -> Option<(&'a String, &'a String)> {
    object.status.node_status.get(&node.name).zip(object.status.node_reasons.get(&node.name))
}

/// The leader's reason for each rollout that it calls erroring, where the node shows work going on. Only it has seen a
/// write fail.
pub fn failed_writes(observer: &Observer, node: &Node, reasons: &[(&ClaimId, &Reason)]) -> BTreeMap<ClaimId, Reason> {
    let failures = reasons.iter().filter_map(|(id, reason)| {
        let (status, message) = stored(observer.rollout(id.rollout()?)?, node)?;
        let has_failed = status == Status::Erroring.as_str() && reason.status() == Status::InProgress;
        has_failed.then(|| ((*id).clone(), Working::WriteRefused(message.clone()).into()))
    });
    failures.collect()
}

/// A rollout's status lags its nodes, so its words are taken only where they fit the node, or tell of a failure.
fn heed_leader(view: &mut ClaimView, object: &RolloutObject, facts: &Facts, node: &Node, reason: &Reason) {
    let Some((status, message)) = stored(object, node) else { return };
    // Of the ways to wait, only the leader tells a node that has a place in the batch, and waits for its pool.
    let is_told = match reason {
        Reason::Queued(Queued::AwaitingBatch) => status == Status::Waiting.as_str(),
        Reason::Working(Working::Draining(_) | Working::Cordoned | Working::WriteRefused(_)) => {
            status == reason.status().as_str()
        }
        _ => false,
    };
    if is_told {
        let pool = facts.config.policy_for(&node.labels).map(|policy| &policy.name);
        if let Some(pool) = pool.filter(|pool| awaits_pool(message, pool)) {
            view.queue = Some(Queue::Pool(pool.clone()));
        }
        view.message.clone_from(message);
    }
}

/// A rollout's status stores only the words of a node's reason, so they are compared with the planner's own.
fn awaits_pool(message: &str, pool: &str) -> bool {
    let turn = Queued::AwaitingTurn { policy: pool.to_owned(), domain: None, job: None, has_reserve: false };
    let waits = [Queued::AwaitingBudget(pool.to_owned()), turn].map(Reason::Queued);
    waits.iter().any(|reason| message.starts_with(&reason.to_string()))
}

fn unfinished_since(object: &RolloutObject) -> Option<Timestamp> {
    let ready = object.status.conditions.iter().find(|it| it.type_ == "Ready" && it.status != "True");
    ready.map(|ready| &ready.last_transition_time).or(object.metadata.creation_timestamp.as_ref()).map(|time| time.0)
}

fn packages(node: &Node, object: &RolloutObject) -> Vec<String> {
    let entries = node.state.entries_of(&object.key());
    let packages = object.spec.packages.iter().map(|(name, package)| {
        let entry = entries.into_iter().flatten().find(|(id, _)| id.name == *name && id.version == package.version);
        let stage = match entry {
            None => "not begun".to_owned(),
            Some((_, entry)) if entry.state == Progress::InProgress => format!("at {}", entry.stage),
            Some((_, entry)) => format!("{} {}", entry.stage, entry.state.as_str()),
        };
        format!("{name} {} ({stage})", package.version)
    });
    packages.collect()
}
