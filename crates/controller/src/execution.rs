//! Carries out one decision: confirm it if it disrupts, store the node's state, and only then act.
//!
//! The node's history is written last, so that nothing comes between a confirmation and what it allows. Only the pods
//! that are about to be evicted are written down first.

use std::sync::Arc;

use haulout_planner::history::Removal;
use haulout_planner::{Answer, Delegate, Effect, Facts, Refusal, after, plan};
use jiff::Timestamp;

use crate::{
    ApiRequest, Cache, Call, Decision, Error, ErrorKind, Index, Key, Kind, Query, Reply, Response, Version, Workloads,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    Applied,
    /// It rested on facts that were out of date, so nothing was done.
    Overtaken,
    Failed(Error),
}

#[derive(Clone, Hash)]
pub(crate) struct Execution<S> {
    /// The one in flight.
    pub call: Call<S>,
    step: Step,
    /// One failed effect does not hold up the others.
    failure: Option<Error>,
    /// Its history is left to the plan that is sure to follow.
    is_hurried: bool,
}

/// What the call in flight is for.
#[derive(Clone, Hash)]
enum Step {
    /// Reading all that the plan rests on but the Node. The index had `expected` when the reads were sent.
    Confirm {
        expected: Vec<Key>,
    },
    /// The Node is read last, so that a person's uncordon has the least room to slip by.
    ConfirmNode(Workloads),
    Store,
    /// A plan that stores nothing has no guard, so the Node is read before it creates a pod.
    CheckNode,
    /// The guard has failed, and the next plan should not wait for the watch.
    CatchUp,
    /// The effect with this index.
    Act(usize),
    /// Bringing the history up to date, after which the decision ends so. Without an ending, it is yet to be confirmed.
    Record(Option<Ending>),
}

/// `Some` once there is no further call to make.
type Progress = Option<Ending>;

impl<S> Execution<S> {
    pub fn begin<C: Cache<Snapshot = S>>(decision: Decision, index: &mut Index<C>) -> (Self, Progress) {
        let call = Call {
            request: ApiRequest::Read(Vec::new()),
            snapshot: Arc::new(index.cache.snapshot(&decision)),
            node_version: node_version(&decision, index),
            decision: Arc::new(decision),
        };
        let mut execution = Self { call, step: Step::Store, failure: None, is_hurried: false };
        let decision = Arc::clone(&execution.call.decision);
        let has = |is_such: fn(&Effect) -> bool| decision.plan.effects.iter().any(is_such);
        let progress = if has(|effect| matches!(effect, Effect::RemoveWorkload { .. })) {
            execution.record(None, index)
        } else if decision.needs_confirming() {
            execution.confirm(index)
        } else if has(|effect| matches!(effect, Effect::CreatePod { .. })) && !C::needs_patch(&execution.call.snapshot)
        {
            execution.read_node(Step::CheckNode)
        } else {
            execution.store(index)
        };
        (execution, progress)
    }

    pub fn handle_reply<C: Cache<Snapshot = S>>(
        &mut self,
        Reply { objects, result }: Reply<C::Object>,
        index: &mut Index<C>,
        now: Timestamp,
    ) -> Progress {
        let shown: Vec<_> = objects.iter().map(|object| object.key.clone()).collect();
        objects.into_iter().for_each(|object| index.learn(object));
        let is_same_node = !shown.is_empty() && node_version(&self.call.decision, index) == self.call.node_version;

        match (std::mem::replace(&mut self.step, Step::Store), result) {
            (Step::Act(done), result) => {
                let failure = note(&self.call, result, index, now).err();
                self.failure = failure.or(self.failure.take());
                self.act(done + 1, index)
            }
            (Step::Record(ending), result) => {
                self.recorded(result, ending.is_some(), index, now);
                self.append(ending, index)
            }
            (Step::Store, Ok(_)) => {
                self.is_hurried = self.call.request == ApiRequest::PatchNode { with_conditions: false };
                self.act(0, index)
            }
            (Step::Store, Err(error)) => {
                self.disown_signals(index, now);
                match error.kind {
                    ErrorKind::Conflict => self.read_node(Step::CatchUp),
                    _ => Some(Ending::Failed(error)),
                }
            }
            (_, Err(error)) => Some(Ending::Failed(error)),
            // Only a watch removes an object from the index. Without it, a plan would forget that its claim was
            // cancelled, and the next, from the index, would take the node for it again.
            (Step::Confirm { expected }, Ok(Response::Workloads(pods)))
                if expected.iter().all(|key| shown.contains(key)) =>
            {
                self.read_node(Step::ConfirmNode(pods))
            }
            (Step::ConfirmNode(pods), _) if is_same_node => self.replan(pods, index, now),
            (Step::CheckNode, _) if is_same_node => self.act(0, index),
            _ => Some(Ending::Overtaken),
        }
    }

    fn send(&mut self, step: Step, request: ApiRequest) -> Progress {
        (self.step, self.call.request) = (step, request);
        None
    }

    fn read_node(&mut self, step: Step) -> Progress {
        self.send(step, ApiRequest::Read(vec![Query::Node]))
    }

    /// A hold that was made a moment ago must stop a reboot, though no watch has shown it yet.
    fn confirm<C: Cache>(&mut self, index: &Index<C>) -> Progress {
        let Decision { node, facts, .. } = &*self.call.decision;
        let known = |kind| Some(Key::new(kind, node)).filter(|key| index.version(key).is_some());
        let (health, report) = (known(Kind::Health), known(Kind::Report));
        let requests = facts.requests.iter().filter(|(_, request)| !request.is_finished()).map(|(id, _)| id);

        let mut queries = vec![Query::Pods, Query::Holds];
        queries.extend(health.is_some().then_some(Query::Health));
        // A person's first clearing of a fault makes the report, so its absence from the index proves nothing.
        let may_be_cleared = facts.faults().is_some_and(|faults| !faults.is_empty());
        queries.extend((report.is_some() || may_be_cleared).then_some(Query::Report));
        queries.extend(requests.clone().cloned().map(Query::Request));

        let pods = facts.work_pods.iter().filter(|(_, pod)| !pod.is_unscheduled);
        let pods = pods.map(|(name, _)| Key::new(Kind::WorkPod, name));
        let holds = facts.user_requests.keys().filter_map(Key::of_user_request).filter(|key| key.kind == Kind::Hold);
        let expected = pods.chain(holds).chain(health).chain(report).chain(requests.map(Key::of_request)).collect();
        self.send(Step::Confirm { expected }, ApiRequest::Read(queries))
    }

    /// Plans again from what was read, unless a spec has changed, and with it what the node was admitted for.
    fn replan<C: Cache<Snapshot = S>>(
        &mut self,
        workloads: Workloads,
        index: &mut Index<C>,
        now: Timestamp,
    ) -> Progress {
        index.flush(now);
        let (decision, config) = (Arc::make_mut(&mut self.call.decision), index.fleet.config());
        let is_same_config =
            decision.facts.config.rollouts == config.rollouts && decision.facts.config.policies == config.policies;
        let Some(read) = index.fleet.facts(&decision.node).filter(|_| is_same_config) else {
            return Some(Ending::Overtaken);
        };
        let facts = &mut decision.facts;
        facts.health.clone_from(&read.health);
        facts.work_pods.clone_from(&read.work_pods);
        facts.user_requests.clone_from(&read.user_requests);
        facts.requests.clone_from(&read.requests);
        facts.workloads = Some(workloads);
        decision.plan = plan(facts, decision.now);
        self.call.snapshot = Arc::new(index.cache.snapshot(decision));
        self.store(index)
    }

    fn store<C: Cache<Snapshot = S>>(&mut self, index: &mut Index<C>) -> Progress {
        match C::needs_patch(&self.call.snapshot) {
            true => self.send(Step::Store, ApiRequest::PatchNode { with_conditions: true }),
            false => self.act(0, index),
        }
    }

    /// Goes on with the effects from `first` on.
    fn act<C: Cache>(&mut self, first: usize, index: &mut Index<C>) -> Progress {
        let decision = &self.call.decision;
        let mut effects = decision.plan.effects.iter().enumerate().skip(first);
        let next = effects.find_map(|(at, effect)| Some((at, ApiRequest::for_effect(effect.clone(), decision)?)));
        if let Some((at, request)) = next {
            return self.send(Step::Act(at), request);
        }
        let ending = self.failure.take().map_or(Ending::Applied, Ending::Failed);
        if self.is_hurried { Some(ending) } else { self.record(Some(ending), index) }
    }

    fn record<C: Cache>(&mut self, ending: Option<Ending>, index: &mut Index<C>) -> Progress {
        if index.recorder.needs_residents(&self.call.decision, ending.is_some()) {
            return self.send(Step::Record(ending), ApiRequest::ListResidents);
        }
        index.recorder.note(&self.call.decision, ending.is_some(), None);
        self.append(ending, index)
    }

    fn append<C: Cache>(&mut self, ending: Option<Ending>, index: &Index<C>) -> Progress {
        match index.recorder.append(&self.call.decision.node) {
            Some(append) => self.send(Step::Record(ending), ApiRequest::AppendHistory(append.into())),
            None => ending.or_else(|| self.confirm(index)),
        }
    }

    /// Takes in the answer to a request for the history. One that failed fails nothing else.
    fn recorded<C>(&self, result: Result<Response, Error>, is_stored: bool, index: &mut Index<C>, now: Timestamp) {
        let (Call { request, decision, .. }, recorder) = (&self.call, &mut index.recorder);
        match (request, result) {
            (ApiRequest::AppendHistory(append), Ok(Response::History(stored))) => {
                // What somebody else has written may leave more to say.
                if !recorder.appended(append, stored.map(|stored| *stored), now) {
                    index.fleet.observe(&decision.node, |_| {});
                }
            }
            (_, Ok(Response::Residents(pods))) => recorder.note(decision, is_stored, Some(&pods)),
            (request, _) => {
                let was_write = *request != ApiRequest::ListResidents;
                recorder.failed(&decision.node, was_write, now);
                if !was_write {
                    recorder.note(decision, is_stored, None);
                }
            }
        }
    }

    /// The write that records a signal may have landed though it failed. This says that the signal was never sent.
    fn disown_signals<C>(&self, index: &mut Index<C>, now: Timestamp) {
        for effect in &self.call.decision.plan.effects {
            if let Effect::SendSignal { run, .. } = effect {
                let answer = (now, Answer::NotTaken("its intent could not be stored".to_owned()));
                index.fleet.observe(&self.call.decision.node, |facts| _ = facts.answers.insert(run.clone(), answer));
            }
        }
    }
}

pub(crate) fn node_version<C: Cache>(decision: &Decision, index: &Index<C>) -> Option<Version> {
    index.version(&Key::new(Kind::Node, &decision.node))
}

/// Tells the planner how an effect went, where no watched object will. An error that it has no use for is returned.
fn note<C, S>(
    call: &Call<S>,
    result: Result<Response, Error>,
    index: &mut Index<C>,
    now: Timestamp,
) -> Result<(), Error> {
    use ApiRequest::*;
    if let RemoveWorkload { pod, evict, .. } = &call.request {
        let answer = match &result {
            Ok(Response::Gone) => Removal::Needless,
            Ok(_) if *evict => Removal::Evicted,
            Ok(_) => Removal::Deleted,
            Err(Error { kind: ErrorKind::Unanswered, .. }) => Removal::Unanswered,
            Err(error) => Removal::Refused(error.cause.clone()),
        };
        index.recorder.note_removal(&call.decision, pod, &answer, now);
    }
    let mut observe = |change: &dyn Fn(&mut Facts)| index.fleet.observe(&call.decision.node, change);
    let mut answer = |id: &String, answer: Answer| {
        observe(&|facts| _ = facts.answers.insert(id.clone(), (now, answer.clone())));
    };
    let (request, id) = (&call.request, call.request.id());
    match (request, result) {
        (SendSignal { run, .. }, Ok(Response::Accepted(request_id))) => answer(run, Answer::Accepted(request_id)),
        // The provider may have acted, so it is not asked again.
        (SendSignal { run, .. }, Err(Error { kind: ErrorKind::Unanswered, cause, .. })) => {
            answer(run, Answer::InDoubt(cause))
        }
        (
            SendSignal { .. } | PollSignal { .. } | ReadPower,
            Err(Error { kind: ErrorKind::Overloaded(wait), cause, .. }),
        ) => {
            answer(&id, Answer::Throttled(cause, after(now, wait)));
        }
        (SendSignal { .. } | PollSignal { .. } | ReadPower | CreateRepair { .. } | CreateDrain { .. }, Err(error))
            if error.kind == ErrorKind::Invalid =>
        {
            answer(&id, Answer::Refused(error.cause));
        }
        (SendSignal { run, .. }, Err(error)) => answer(run, Answer::NotTaken(error.cause)),
        (PollSignal { run, .. }, Ok(Response::Done)) => answer(run, Answer::Finished),
        (PollSignal { .. } | ReadPower, Ok(Response::Stopped)) => answer(&id, Answer::Stopped),
        (PollSignal { .. } | ReadPower, _) => answer(&id, Answer::Unfinished),
        (ReadOutput { pod, .. }, Ok(Response::Output(output))) => answer(pod, Answer::Output(output)),
        (ReadOutput { pod, .. }, Err(error)) => answer(pod, Answer::NotTaken(error.to_string())),
        (CreatePod { name, .. }, Err(error)) if error.kind == ErrorKind::Invalid => {
            answer(name, Answer::Refused(format!("the API server refuses it: {}", error.cause)));
            return Err(error);
        }
        // Even a conflict is tried again: the pod may have been replaced, but its budget may only have been busy.
        (RemoveWorkload { pod, .. }, Err(error)) if error.kind != ErrorKind::Unanswered => {
            let refusal = Refusal { at: now, message: error.cause };
            observe(&|facts| _ = facts.refusals.insert(pod.clone(), refusal.clone()));
        }
        // What the watch has shown of a new resource is at least as fresh as the reply that created it.
        (_, Ok(Response::Delegate(created))) => observe(&|facts| {
            if let Some(known @ Delegate::Absent) = facts.delegates.get_mut(&id) {
                known.clone_from(&created);
            }
        }),
        (DeleteDelegate { id, .. }, Ok(_)) => {
            observe(&|facts| _ = facts.delegates.entry(id.clone()).and_modify(|known| *known = Delegate::Absent));
        }
        (_, result) => _ = result?,
    }
    Ok(())
}
