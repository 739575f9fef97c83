//! What each effect does at the API server or the provider.

use haulout_planner::invariants::Happening;
use haulout_planner::*;
use jiff::SignedDuration;

use super::executor::Execution;
use super::host::Launched;
use super::store::{Kind, Update, Watches, ask_name};
use super::{Outcome, World};

const GRACE: SignedDuration = SignedDuration::from_secs(30);

/// Takes in the object that an effect's request returns.
pub fn learn(watches: &mut Watches, node: usize, effect: &Effect) {
    match effect {
        Effect::CreatePod { name, .. } | Effect::DeletePod { name, .. } => watches.answer(Kind::Pod, node, Some(name)),
        Effect::RequestRepair(order) => watches.answer(Kind::Request, node, Some(&order.attempt.name)),
        Effect::ReportRequest { id, .. } => watches.answer(Kind::Request, node, Some(&id.name)),
        Effect::ReportAsk { claim, .. } => watches.answer(Kind::Ask, node, Some(ask_name(claim))),
        Effect::ReportIncident { name, .. } => watches.answer(Kind::Incident, node, Some(name)),
        _ => {}
    }
}

impl World {
    pub(super) fn act(&mut self, execution: &mut Execution, effect: Effect) -> Outcome {
        let (node, now) = (execution.node, self.now);
        match effect {
            Effect::CreatePod { name, run } => self.create_pod(execution, name, *run)?,
            Effect::DeletePod { name, .. } => self.delete_pod(node, &name)?,
            Effect::RemoveWorkload { pod, grace, .. } if self.has_workload(node, &pod) => {
                self.witness_eviction(execution, &pod)?;
                let gone_by = now + grace.unwrap_or(GRACE);
                self.edit_workload(node, &pod, |pod| _ = pod.gone_by.get_or_insert(gone_by));
                self.end_workloads(node, |it| it.id == pod && gone_by == now)?;
            }
            Effect::RemoveWorkload { .. } => {}
            Effect::Notify { pod, at } => self.edit_workload(node, &pod, |pod| pod.notice = at),
            Effect::RequestRepair(order) => self.request_repair(execution, *order)?,
            Effect::RequestDrain { id, .. } => self.create_delegate(execution, id),
            Effect::DeleteDelegate { id, .. } => {
                self.write(node, Update::Delegate(id.clone(), Delegate::Absent));
                execution.findings.delegates.push((id, Delegate::Absent));
            }
            Effect::SendSignal { run, terminate } => self.send_signal(execution, run, terminate)?,
            Effect::AskProvider { run, .. } => {
                let answer = if self.machines[node].is_obeying() { Answer::Unfinished } else { Answer::Finished };
                execution.findings.answers.push((run, answer));
            }
            Effect::DeleteNode if self.is_same_node(execution) => self.delete_node(node)?,
            Effect::DeleteNode => {}
            Effect::ReportRequest { id, progress } => self.report_request(execution, id, progress)?,
            Effect::ReportAsk { claim, phase, message } => {
                let known = execution.decision.facts.asks.get(&claim);
                if let Some(ask) = self.stored(node).asks.get(&claim).filter(|ask| Some(*ask) == known).cloned() {
                    self.happened(node, Happening::Shown { object: claim.to_string(), status: message.clone() })?;
                    self.write(node, Update::Ask(claim, Some(Ask { shown: Some((phase, message)), ..ask })));
                }
            }
            Effect::ReportIncident { name, incident } => self.report_incident(execution, name, incident)?,
        }
        Ok(())
    }

    fn is_same_node(&self, execution: &Execution) -> bool {
        self.node(execution.node).map(|it| &it.uid) == execution.decision.facts.node.as_ref().map(|it| &it.uid)
    }

    fn has_workload(&self, node: usize, pod: &PodId) -> bool {
        self.stored(node).workloads.as_ref().is_some_and(|workloads| workloads.contains_key(pod))
    }

    fn edit_workload(&mut self, node: usize, pod: &PodId, edit: impl FnOnce(&mut Workload)) {
        let mut workloads = self.stored(node).workloads.clone().unwrap_or_default();
        if workloads.get_mut(pod).map(edit).is_some() {
            self.write_workloads(node, workloads);
        }
    }

    fn create_pod(&mut self, execution: &mut Execution, name: String, run: Run) -> Outcome {
        let node = execution.node;
        if !execution.has_read_node && !execution.is_current && !execution.is_late {
            self.leader.iter_mut().for_each(|leader| leader.watches.answer(Kind::Node, node, None));
            return Ok(());
        }
        // A pod is owned by its Node, and goes with it.
        if self.stored(node).work_pods.contains_key(&name) || !self.is_same_node(execution) {
            return Ok(());
        }
        if run.outage {
            self.witness_work(execution, &name)?;
        }
        self.machine(node).launched.insert(name.clone(), Launched { run, boot: None, is_late: execution.is_late });
        let pod = WorkPod { uid: name.clone(), changed: self.now, ..WorkPod::default() };
        self.write(node, Update::Pod(name, Some(pod)));
        Ok(())
    }

    fn request_repair(&mut self, execution: &mut Execution, Order { attempt, fault, gpu, .. }: Order) -> Outcome {
        let node = execution.node;
        let Some(kind) = RequestKind::named(&attempt.kind) else {
            self.witness_go_ahead(execution, &attempt.name)?;
            self.create_delegate(execution, attempt.id);
            return Ok(());
        };
        let id = RequestId { kind, name: attempt.name };
        if !self.stored(node).requests.contains_key(&id) {
            self.machine(node).faults_by_request.insert(id.clone(), fault);
            let (uid, gpus) = (id.name.clone(), gpu.into_iter().collect());
            let request = Request { uid, created: self.now, attempt: Some(attempt.id), gpus, ..Request::default() };
            self.write(node, Update::Request(id, Some(request)));
        }
        Ok(())
    }

    fn create_delegate(&mut self, execution: &mut Execution, id: String) {
        let node = execution.node;
        if self.stored(node).delegates.get(&id).is_none_or(|delegate| *delegate == Delegate::Absent) {
            let (name, uid, status, message) = (id.clone(), id.clone(), String::new(), String::new());
            self.write(
                node,
                Update::Delegate(id.clone(), Delegate::Present { name, uid, leaving: false, status, message }),
            );
        }
        execution.findings.delegates.push((id.clone(), self.stored(node).delegates[&id].clone()));
    }

    fn send_signal(&mut self, execution: &mut Execution, name: String, terminate: bool) -> Outcome {
        execution.findings.answers.push((name.clone(), Answer::Accepted(format!("for-{name}"))));
        if !self.is_same_node(execution) {
            return Ok(());
        }
        let run = execution.decision.plan.state.record.runs[&name].clone();
        self.witness_work(execution, &name)?;
        self.machine(execution.node).signals.insert(name, run.deadline);
        self.signal(execution.node, &run.claim, terminate)
    }

    fn report_request(&mut self, execution: &Execution, id: RequestId, progress: RequestProgress) -> Outcome {
        let (node, known) = (execution.node, execution.decision.facts.requests.get(&id));
        let Some(request) = self.stored(node).requests.get(&id).filter(|it| Some(*it) == known).cloned() else {
            return Ok(());
        };
        if progress == RequestProgress::AwaitingActor {
            self.witness_go_ahead(execution, &id.name)?;
        }
        self.happened(node, Happening::Shown { object: id.to_string(), status: format!("{progress:?}") })?;
        let finished = progress.is_final().then_some(self.now);
        self.write(node, Update::Request(id, Some(Request { progress: Some(progress), finished, ..request })));
        Ok(())
    }

    fn report_incident(&mut self, execution: &Execution, name: String, report: OpenIncident) -> Outcome {
        let (node, known) = (execution.node, &execution.decision.facts);
        let machine = &self.machines[node];
        let (open, past) = (machine.stored.incidents.get(&name), machine.past.get(&name));
        let is_news = open.map_or(!report.phase.is_closed(), |open| *open != report);
        // The object is read, and then replaced at that version. Only a late write can find another.
        let has_changed = open != known.incidents.get(&name) || open.is_none() && past.is_some();
        if !is_news || execution.is_late && has_changed {
            return Ok(());
        }
        let past = PastIncident {
            node: machine.name.clone(),
            machine: machine.name.clone(),
            opened: past.map_or(whole_seconds(self.now), |past| past.opened),
            quarantined: report.deeds.quarantined.filter(|_| !report.deeds.exempt),
            closed: report.phase.is_closed().then(|| whole_seconds(self.now)),
            cancelled: report.phase == Phase::Cancelled,
            summary: report.faults.first().cloned().unwrap_or_default(),
            checks: report.faults.iter().filter(|_| !report.deeds.exempt).cloned().collect(),
            repairs: report.deeds.attempts.iter().map(|attempt| (attempt.since, attempt.group.clone())).collect(),
        };
        self.happened(node, Happening::Shown { object: name.clone(), status: format!("{:?}", report.phase) })?;
        self.write(node, Update::Incident(name, Some(report).filter(|it| !it.phase.is_closed()), past));
        Ok(())
    }
}
