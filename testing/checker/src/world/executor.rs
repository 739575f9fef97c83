//! One decision's requests, one at a time, as in the operator's `executor`: confirm, store, and then each effect.

use std::rc::Rc;

use haulout_planner::invariants::Leeway;
use haulout_planner::*;

use super::store::{Kind, Shown, Watches};
use super::{Outcome, World, name_of};

/// What can become of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Refused,
    /// It takes effect, and its sender is told that it failed.
    ReplyLost,
    /// Its sender gives up, and it takes effect at any time afterwards.
    Delayed,
    /// Its sender loses the Lease, and it takes effect at any time afterwards.
    Deposed,
}

#[derive(Clone, Hash)]
pub struct Execution {
    pub node: usize,
    pub decision: Rc<Decision>,
    pub findings: Findings,
    pub leeway: Leeway,
    /// The Node is still at the version that the plan was made from, or that this execution wrote.
    pub is_current: bool,
    pub is_late: bool,
    /// It has had the Node from the API server.
    pub has_read_node: bool,
    /// As of the Node that the plan was made from.
    shown: Shown,
    next: Next,
    has_failed: bool,
}

#[derive(Clone, Default, PartialEq, Hash)]
pub struct Findings {
    pub refusals: Vec<(PodId, Refusal)>,
    pub answers: Vec<(String, Answer)>,
    pub delegates: Vec<(String, Delegate)>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Next {
    Confirm,
    Store,
    Act(usize),
}

pub enum Ending {
    Applied,
    Overtaken,
    Failed,
}

impl Execution {
    /// Gives the decision back if it calls for no request.
    pub fn begin(node: usize, decision: Decision, shown: &Shown, watches: &Watches) -> Result<Self, Rc<Decision>> {
        let mut execution = Self {
            node,
            decision: Rc::new(decision),
            findings: Findings::default(),
            leeway: Leeway::default(),
            is_current: watches.has_latest_node(node),
            is_late: false,
            has_read_node: false,
            shown: shown.clone(),
            next: Next::Confirm,
            has_failed: false,
        };
        watches.surprises().for_each(|other| execution.overlook(other));
        let has_work = execution.decision.needs_confirming() || execution.advance();
        if has_work { Ok(execution) } else { Err(execution.decision) }
    }

    /// Somebody has taken out `other`, and the decision did not know.
    pub fn overlook(&mut self, other: usize) {
        if matches!(self.next, Next::Confirm | Next::Store) && other != self.node {
            self.leeway.unseen.insert(name_of(other));
        }
    }

    pub fn planned_statuses(&self) -> Shown {
        let Decision { facts, plan, .. } = &*self.decision;
        let mut shown = self.shown.clone();
        for (name, rollout) in &facts.config.rollouts {
            match plan.reasons.get(&rollout.claim()) {
                None | Some(&Reason::COMPLETE) if rollout.deleting => _ = shown.remove(name),
                Some(reason) => _ = shown.insert(name.clone(), reason.status()),
                None => {}
            }
        }
        shown
    }

    fn patches_node(&self) -> bool {
        let Decision { facts, plan, .. } = &*self.decision;
        facts.node.as_ref().is_some_and(|node| node.state != plan.state || self.planned_statuses() != self.shown)
    }

    /// Goes on to the next request. False if there is none.
    fn advance(&mut self) -> bool {
        self.next = match self.next {
            Next::Confirm if self.patches_node() => Next::Store,
            Next::Confirm | Next::Store => Next::Act(0),
            Next::Act(index) => Next::Act(index + 1),
        };
        if self.next != Next::Store {
            self.leeway.unseen.clear();
        }
        self.next == Next::Store || self.effect().is_some()
    }

    fn effect(&self) -> Option<&Effect> {
        if let Next::Act(index) = self.next { self.decision.plan.effects.get(index) } else { None }
    }

    /// A read can only fail. A write whose guard has failed already would change nothing by landing.
    pub fn can_suffer(&self, mishap: Mishap) -> bool {
        mishap == Mishap::Refused
            || match self.next {
                Next::Confirm => false,
                Next::Store => self.is_current,
                Next::Act(_) => !matches!(self.effect(), Some(Effect::AskProvider { .. })),
            }
    }

    /// The write that records a signal may have landed though it failed. This says that the signal was never sent.
    fn disown_signals(&mut self) {
        for effect in &self.decision.plan.effects {
            if let Effect::SendSignal { run, .. } = effect {
                self.findings.answers.push((run.clone(), Answer::NotTaken("it was not stored".to_owned())));
            }
        }
    }

    /// The next request, in words.
    pub fn describe(&self) -> String {
        let Plan { state, reasons, .. } = &self.decision.plan;
        match (self.next, self.effect()) {
            (_, Some(Effect::CreatePod { name, .. })) => format!("create pod {name}"),
            (_, Some(Effect::RemoveWorkload { pod, .. })) => format!("evict {}", pod.name),
            (_, Some(Effect::RequestRepair(order))) => format!("create {} {}", order.attempt.kind, order.attempt.name),
            (_, Some(Effect::ReportIncident { name, incident })) => {
                format!("{name} is {:?}: {}", incident.phase, incident.message)
            }
            (_, Some(effect)) => format!("{effect:?}"),
            (Next::Confirm, _) => "confirm by consistent reads".to_owned(),
            _ => {
                let reasons: Vec<_> = reasons.iter().map(|(claim, reason)| format!("{claim}: {reason}")).collect();
                let cordon = if state.unschedulable { "cordoned" } else { "schedulable" };
                let guard = if self.is_current { "" } else { " (conflict)" };
                format!("store{guard} {cordon} {:?}; {}", state.record.runs.keys(), reasons.join("; "))
            }
        }
    }
}

impl World {
    pub(super) fn execute(&mut self, node: usize, mishap: Option<Mishap>) -> Outcome {
        let Some(mut execution) = self.leader.as_mut().and_then(|it| it.executions.remove(&node)) else {
            return Ok(());
        };
        let ending = match mishap {
            None => self.request(&mut execution)?,
            Some(mishap) => {
                // Nothing is learned from a request that is not answered.
                let mut unanswered = Execution { is_late: mishap != Mishap::ReplyLost, ..execution.clone() };
                match mishap {
                    Mishap::Refused => {}
                    Mishap::ReplyLost => _ = self.send(&mut unanswered)?,
                    Mishap::Delayed | Mishap::Deposed => self.late.push(unanswered),
                }
                if mishap == Mishap::Deposed {
                    self.leader = None;
                    return Ok(());
                }
                self.fail(&mut execution, mishap)
            }
        };
        match ending {
            None if execution.advance() => _ = self.leader.as_mut().map(|it| it.executions.insert(node, execution)),
            None if execution.has_failed => self.executed(execution, Ending::Failed),
            ending => self.executed(execution, ending.unwrap_or(Ending::Applied)),
        }
        Ok(())
    }

    pub(super) fn land(&mut self, index: usize) -> Outcome {
        let mut execution = self.late.remove(index);
        self.send(&mut execution).map(drop)
    }

    /// Makes the next request and takes in its answer. Says how the execution ends, if it cannot go on.
    fn request(&mut self, execution: &mut Execution) -> Outcome<Option<Ending>> {
        let goes_on = match execution.next {
            Next::Confirm => self.confirm(execution),
            Next::Store | Next::Act(_) => self.send(execution)?,
        };
        if let Some(leader) = &mut self.leader {
            match execution.effect() {
                Some(effect) => super::effects::learn(&mut leader.watches, execution.node, effect),
                None if execution.has_read_node => leader.watches.answer(Kind::Node, execution.node, None),
                None => {}
            }
        }
        if !goes_on && execution.next == Next::Store {
            execution.disown_signals();
        }
        Ok((!goes_on).then_some(Ending::Overtaken))
    }

    /// A write reaches the API server. False if it is the Node's, and its guard fails.
    fn send(&mut self, execution: &mut Execution) -> Outcome<bool> {
        if let Some(effect) = execution.effect().cloned() {
            return self.act(execution, effect).map(|()| true);
        }
        execution.has_read_node = true;
        if execution.is_current {
            self.store(execution)?;
        }
        Ok(execution.is_current)
    }

    fn fail(&mut self, execution: &mut Execution, mishap: Mishap) -> Option<Ending> {
        let (is_refused, busy) = (mishap == Mishap::Refused, || "it is busy".to_owned());
        let (effect, findings) = (execution.effect().cloned(), &mut execution.findings);
        match effect {
            Some(Effect::SendSignal { run, .. }) if is_refused => {
                findings.answers.push((run, Answer::NotTaken(busy())))
            }
            Some(Effect::SendSignal { .. }) => {}
            Some(Effect::AskProvider { run, .. }) => findings.answers.push((run, Answer::Unfinished)),
            Some(Effect::RemoveWorkload { pod, .. }) if is_refused => {
                findings.refusals.push((pod, Refusal { at: self.now, message: busy() }));
            }
            // One refused effect does not hold up the others.
            Some(_) => execution.has_failed = true,
            None => {
                if execution.next == Next::Store {
                    execution.disown_signals();
                }
                return Some(Ending::Failed);
            }
        }
        None
    }

    /// Plans again from consistent reads. False if a hold has gone, or a request or the Node has changed.
    fn confirm(&mut self, execution: &mut Execution) -> bool {
        let (node, stored) = (execution.node, &self.machines[execution.node].stored);
        let Some(leader) = &mut self.leader else { return false };
        let Decision { node: name, facts, now, plan: planned, .. } = Rc::make_mut(&mut execution.decision);
        if facts.health.is_some() {
            facts.health.clone_from(&stored.health);
            leader.watches.answer(Kind::Health, node, None);
        }
        if facts.asks.keys().any(|claim| matches!(claim, ClaimId::Hold(_)) && !stored.asks.contains_key(claim)) {
            return false;
        }
        for (claim, hold) in &stored.asks {
            if let ClaimId::Hold(name) = claim {
                facts.asks.insert(claim.clone(), hold.clone());
                leader.watches.answer(Kind::Ask, node, Some(name));
            }
        }
        if facts.requests.iter().any(|(id, known)| !known.is_finished() && stored.requests.get(id) != Some(known)) {
            return false;
        }
        (facts.work_pods, facts.workloads) = (stored.work_pods.clone(), stored.workloads.clone());
        leader.watches.answer(Kind::Pod, node, None);
        *planned = plan(facts, *now);
        self.checker.confirm(name, &mut execution.leeway);
        execution.has_read_node = true;
        execution.is_current
    }
}
