//! Answering the controller's calls, and noting what each did.

use std::sync::Arc;

use haulout_checker::invariants::{Actor, Happening};
use haulout_controller::memory::{Call, Output, Reply, relabel};
use haulout_controller::{ApiRequest, Decision, Ending, Error, ErrorKind, Response};
use haulout_planner::*;
use jiff::SignedDuration;

use super::World;

pub fn error(kind: ErrorKind, cause: &str) -> Result<Response, Error> {
    Err(Error { kind, action: "do it", cause: cause.to_owned() })
}

impl World {
    /// Carries out the next decision, or only stores its state if the operator is to crash. False if there is none.
    pub fn decide(&mut self, crash: bool) -> bool {
        while let Some(output) = self.cluster.poll(self.now) {
            let (decision, is_last) = match output {
                Output::Call(call)
                    if !crash
                        || call.request.is_for_history()
                        || matches!(call.request, ApiRequest::Read(_) | ApiRequest::PatchNode { .. }) =>
                {
                    let reply = self.send(&call);
                    self.cluster.reply(&call.decision.node, reply, self.now);
                    (call.decision, false)
                }
                Output::Call(Call { decision, .. }) | Output::Ended(decision, Ending::Applied) => (decision, true),
                Output::Ended(_, ending) => panic!("nothing lags or fails here, yet a decision was {ending:?}"),
                // A watch for a history's sake does not end the decision.
                Output::WatchWorkloads(node) if !history::exposes_pods(self.facts(&node), &self.plan(&node)) => {
                    return true;
                }
                _ => continue,
            };
            if is_last {
                assert_fixed_point(&decision);
                if crash {
                    self.restart();
                }
                return true;
            }
        }
        false
    }

    /// Lets the operator and `n0` go on until so many calls have landed. The leader dies before it has the last reply.
    /// False if all has settled first.
    pub fn die_after(&mut self, calls: usize) -> bool {
        let mut left = calls;
        loop {
            self.now += SignedDuration::from_millis(1);
            match self.cluster.poll(self.now) {
                Some(Output::Call(call)) => {
                    let reply = self.send(&call);
                    let Some(fewer) = left.checked_sub(1) else { break };
                    self.cluster.reply(&call.decision.node, reply, self.now);
                    left = fewer;
                }
                Some(_) => {}
                None if self.tick() => {}
                None => return false,
            }
        }
        self.restart();
        true
    }

    /// Takes the next decision, and does not carry it out.
    pub fn next_decision(&mut self, floor: Urgency) -> Option<Decision> {
        self.cluster.fleet_mut().next_decision(self.now, floor)
    }

    /// Carries out decisions until the node is cordoned, and no further.
    pub fn until_cordoned(&mut self, node: &str) {
        while !self.is_cordoned(node) {
            assert!(self.decide(false));
        }
    }

    pub fn send(&mut self, call: &Call) -> Reply {
        let node = &call.decision.node;
        match &call.request {
            ApiRequest::RemoveWorkload { pod, evict: true, .. } if self.guarded.contains(pod) => {
                self.writes += 1;
                self.note(node, "refused");
                error(ErrorKind::Refused, "the budget quorum allows no disruption").into()
            }
            ApiRequest::SendSignal { run, terminate } => {
                self.writes += 1;
                self.note(node, "signal");
                self.disrupt(node, run);
                let result = self.provider.pop_front().unwrap_or(Ok(Response::Accepted(format!("for-{run}"))));
                match &result {
                    Err(error) if error.kind != ErrorKind::Unanswered => {}
                    _ if *terminate => self.edit(node, |node| node.ready = false),
                    _ => _ = self.signalled.insert(node.clone(), run.clone()),
                }
                result.into()
            }
            ApiRequest::ListResidents if self.refuses_lists => error(ErrorKind::Unanswered, "it is slow").into(),
            ApiRequest::AppendHistory(_) if self.refuses_history => {
                error(ErrorKind::Invalid, "a webhook says no").into()
            }
            ApiRequest::AppendHistory(_) if self.loses_history_replies => {
                self.cluster.answer(call, self.now);
                error(ErrorKind::Unanswered, "it is slow").into()
            }
            ApiRequest::ReadOutput { pod, .. } => Ok(Response::Output(self.bench.output(pod, &self.runs[pod]))).into(),
            ApiRequest::ReadPower => {
                self.power_reads += 1;
                self.power.clone().into()
            }
            ApiRequest::PollSignal { .. } => {
                self.writes += 1;
                self.provider_verdict.clone().into()
            }
            _ => {
                let before = self.cluster.objects(node).cloned().unwrap_or_default();
                let reply = self.cluster.answer(call, self.now);
                let has_changed = self.cluster.objects(node).is_some_and(|after| !Arc::ptr_eq(&before, after));
                self.witness(call, has_changed);
                reply
            }
        }
    }

    fn witness(&mut self, Call { request, decision, .. }: &Call, has_changed: bool) {
        let (node, now) = (&decision.node, self.now);
        match request.clone() {
            ApiRequest::Read(_) | ApiRequest::ListResidents | ApiRequest::AppendHistory(_) => return,
            ApiRequest::PatchNode { .. } => return self.witness_state(decision),
            ApiRequest::CreatePod { name, run } => {
                assert!(has_changed, "{name} was created twice");
                self.note(node, describe(&run.task));
                if run.outage {
                    self.happened(node, Happening::DisruptivePodCreated(name.clone()));
                }
                self.bench.note(node, &name, &run);
                self.runs.insert(name, *run);
            }
            ApiRequest::RemoveWorkload { pod, grace: Some(SignedDuration::ZERO), .. } => {
                self.note(node, "force");
                self.happened(node, Happening::WorkloadGone(pod.name));
            }
            ApiRequest::RemoveWorkload { pod, evict, .. } => {
                self.note(node, if evict { "evict" } else { "delete" });
                self.happened(node, Happening::WorkloadEvicted(pod.name.clone()));
                self.change(node, |facts| {
                    let workload = facts.workloads.as_mut().and_then(|all| all.get_mut(&pod));
                    workload.expect("the pod exists").gone_by = Some(now + SignedDuration::from_hours(1000));
                });
            }
            ApiRequest::AnnotateWorkload { evict_at, .. } => {
                self.note(node, if evict_at.is_some() { "notice" } else { "notice withdrawn" });
            }
            ApiRequest::CreateRepair { order, kind: None } => {
                assert!(has_changed, "{} was created twice", order.attempt.name);
                self.disrupt(node, &order.attempt.id);
                self.note(node, format!("create {}", order.attempt.kind));
            }
            ApiRequest::CreateDrain { id, .. } => {
                assert!(has_changed, "{id} was created twice");
                self.note(node, "create DrainRequest");
            }
            ApiRequest::DeleteDelegate { resource, .. } => self.note(node, format!("delete {}", resource.kind)),
            ApiRequest::DeleteNode { .. } => {
                self.note(node, "delete node");
                self.delete_node(node);
            }
            ApiRequest::UpdateRequest { id, progress, .. } => {
                let is_handed_over = id.kind == RequestKind::External && matches!(progress, RequestProgress::Issued(_));
                if is_handed_over || progress == RequestProgress::AwaitingActor {
                    self.note(node, "go ahead");
                    self.disrupt(node, &id.name);
                }
            }
            ApiRequest::UpdateUserRequest { phase: UserRequestPhase::Parked, .. } => {
                self.happened(node, Happening::Parked)
            }
            ApiRequest::UpdateUserRequest { claim, phase: UserRequestPhase::Held, .. } if claim.is_maintenance() => {
                self.note(node, "ready");
                self.disrupt(node, &claim.to_string());
            }
            ApiRequest::PutIncident { incident, .. } if incident.phase.is_closed() => {
                self.note(node, format!("{:?}", incident.phase));
            }
            _ => {}
        }
        self.writes += 1;
    }

    fn witness_state(&mut self, Decision { node, facts, plan: Plan { state, .. }, .. }: &Decision) {
        let Some(earlier) = facts.node.as_ref().map(|node| &node.state).filter(|it| *it != state) else { return };
        self.writes += 1;
        if earlier.unschedulable != state.unschedulable {
            self.note(node, if state.unschedulable { "cordon" } else { "uncordon" });
            let happening = if state.unschedulable { Happening::Cordoned } else { Happening::Uncordoned };
            self.judge(node, facts.clone(), happening(Actor::Operator));
        }
        if state.record.incident.iter().any(|it| it.not_ready_fault().is_some()) {
            self.happened(node, Happening::Dead);
        }
        if state.record.drained {
            self.happened(node, Happening::Drained);
        }
        if !state.record.holds.values().any(|hold| hold.outage && !hold.passive) {
            self.happened(node, Happening::LetGo);
        }
        self.happened(node, self.availability(node));
    }

    /// Has the checker see that the node is cordoned and drained at this moment.
    fn disrupt(&mut self, node: &str, what: &str) {
        self.happened(node, Happening::DisruptivePodCreated(what.to_owned()));
        self.happened(node, Happening::DisruptivePodEnded(what.to_owned()));
    }
}

fn describe(task: &Task) -> String {
    match task {
        Task::Stage { package, stage, .. } => format!("{} {stage}", package.name),
        Task::Interrupt { packages, interrupt, .. } => format!("{} {:?}", packages[0].name, interrupt.kind),
        Task::Reboot => "repair".to_owned(),
        Task::ResetGpus(_) => "reset".to_owned(),
        Task::CollectLogs => "logs".to_owned(),
        Task::Validate(test) => format!("validate {test}"),
        Task::Verify { package, .. } => format!("{} verify", package.name),
        Task::Signal(_) => panic!("a signal has no pod"),
    }
}

/// Planning again on a plan's own result changes nothing.
fn assert_fixed_point(Decision { facts, now, plan: first, .. }: &Decision) {
    let mut facts = facts.clone();
    let Some(node) = &mut facts.node else { return };
    // An adoption only stores what it found.
    if node.inherited_quarantine.is_some() && first.state.record.incident.is_some() {
        return;
    }
    // A machine on its way back from repair stores its part in a barrier, and only then learns whether that opens.
    let is_returning = first.state.record.holds.keys().any(|claim| matches!(claim, ClaimId::HardwareRepair(_)));
    let mut barriers = facts.config.rollouts.values().filter(|it| it.barrier).map(|it| it.claim());
    if is_returning
        && barriers.any(|it| node.state.record.holds.contains_key(&it) && !first.state.record.holds.contains_key(&it))
    {
        return;
    }
    // A maintenance has the first turn, so it learns one write later that another claim has taken or left the node.
    let others = |state: &NodeState| state.record.holds.keys().filter(|it| !it.is_maintenance()).count();
    if others(&node.state) != others(&first.state) && first.reasons.keys().any(ClaimId::is_maintenance) {
        return;
    }
    relabel(node, &first.state);
    let before = std::mem::replace(&mut node.state, first.state.clone());
    if before.record.cordon.is_none() || !before.unschedulable || before.released_by_hand() {
        // Workloads count only as listed after the cordon.
        facts.workloads = None;
    }
    let second = plan(&facts, *now);
    assert_eq!(second.state, first.state, "from {before:?}\n{:?}\n{:?}", first.reasons, second.reasons);
    for (claim, reason) in second.reasons.iter().filter(|(claim, _)| matches!(claim, ClaimId::Rollout(_))) {
        assert_eq!(reason.status(), first.reasons[claim].status(), "{claim}: {reason} after {}", first.reasons[claim]);
    }
}
