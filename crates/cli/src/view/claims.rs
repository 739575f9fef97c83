//! One claim on a node.

use haulout_k8s::observer::Observer;
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{
    ClaimId, External, Facts, Node, Person, Phase, Queued, Reason, RequestProgress, State as Progress, Status, Working,
};
use jiff::Timestamp;

use crate::view::{ClaimView, Queue, State};

/// `None` for a repair's request, which its incident speaks for.
pub fn view(observer: &Observer, facts: &Facts, node: &Node, id: &ClaimId, reason: &Reason) -> Option<ClaimView> {
    let record = &node.state.record;
    let hold = record.holds.get(id);
    let mut view = ClaimView {
        claim: id.clone(),
        state: state(id, reason),
        holds_node: record.keeps_out(id),
        since: hold.map(|hold| hold.since),
        about: Vec::new(),
        message: reason.explain(id, &node.name),
        pods: reason.blockers().iter().map(|it| it.pod.to_string()).collect(),
        draining_since: hold.and_then(|hold| hold.draining_since),
        queue: match reason {
            Reason::Queued(Queued::AwaitingBudget(policy) | Queued::AwaitingTurn { policy, .. }) => {
                Some(Queue::Pool(policy.clone()))
            }
            _ => None,
        },
    };
    match id {
        ClaimId::Incident(name) => {
            view.since = record.incident.as_ref().map(|incident| incident.since);
            view.holds_node |= record.taken_since().is_some() && hold.is_some();
            if let Some(incident) = facts.incidents.get(name) {
                (view.message, view.about) = (incident.message.clone(), incident.faults.clone());
                view.state = of_phase(incident.phase);
            }
        }
        ClaimId::Rollout(name) => {
            let object = observer.rollout(name)?;
            view.since = view.since.or_else(|| unfinished_since(object));
            view.about = packages(node, object);
            if *reason == Reason::Queued(Queued::AwaitingBatch) {
                view.queue = Some(Queue::Rollout(name.clone()));
            }
            heed_leader(&mut view, object, facts, node, reason);
        }
        ClaimId::Request(request) => {
            let request = facts.requests.get(request).filter(|request| request.attempt.is_none())?;
            view.since = Some(request.created);
            if let Some(RequestProgress::Waiting(message)) = &request.progress {
                view.message.clone_from(message);
            }
        }
        ClaimId::Hold(_) | ClaimId::Validation(_) => {
            let request = facts.user_requests.get(id)?;
            view.since = Some(request.created);
            request.shown.iter().for_each(|(_, message)| view.message.clone_from(message));
        }
        ClaimId::NewNode => view.since = Some(node.created),
        ClaimId::Return => {}
    }
    Some(view)
}

/// A rollout's status lags its nodes, so its words are taken only where they fit the node, or tell of a failure.
fn heed_leader(view: &mut ClaimView, object: &RolloutObject, facts: &Facts, node: &Node, reason: &Reason) {
    let stored = object.status.node_status.get(&node.name).zip(object.status.node_reasons.get(&node.name));
    let Some((status, message)) = stored else { return };
    let has_failed = status == Status::Erroring.as_str() && reason.status() == Status::InProgress;
    if has_failed {
        view.state = State::NeedsPerson;
    }
    // Of the ways to wait, only the leader tells a node that has a place in the batch, and waits for its pool.
    let is_told = match reason {
        Reason::Queued(Queued::AwaitingBatch) => status == Status::Waiting.as_str(),
        Reason::Working(Working::Draining(_) | Working::Cordoned) => status == reason.status().as_str(),
        _ => false,
    };
    if is_told || has_failed {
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

fn of_phase(phase: Phase) -> State {
    match phase {
        Phase::Observed | Phase::DryRun | Phase::Waiting => State::Faulty,
        Phase::Draining => State::Draining,
        Phase::Repairing | Phase::AwaitingRecovery | Phase::Validating => State::Repairing,
        Phase::Quarantined => State::Held,
        Phase::NeedsPerson => State::NeedsPerson,
        Phase::Recovered | Phase::Cancelled | Phase::NodeGone => State::InService,
    }
}

fn state(id: &ClaimId, reason: &Reason) -> State {
    let at_work = match id {
        ClaimId::Incident(_) => return of_phase(reason.phase()),
        ClaimId::Request(_) => State::Repairing,
        ClaimId::Rollout(_) | ClaimId::Hold(_) | ClaimId::Validation(_) | ClaimId::NewNode | ClaimId::Return => {
            State::Updating
        }
    };
    match (reason, reason.status()) {
        (Reason::Person(Person::Held { .. }), _) => State::Held,
        _ if reason.is_draining() => State::Draining,
        (Reason::Person(Person::Ignored) | Reason::External(External::NotReady), _) => State::Waiting,
        (Reason::Person(Person::CannotStart { .. } | Person::Stranded(_)), _) => State::NeedsPerson,
        (_, Status::Erroring | Status::Blocked) => State::NeedsPerson,
        (_, Status::InProgress) => at_work,
        _ => State::Waiting,
    }
}
