//! The world's incidents, requests, provider and other controllers.

use std::collections::BTreeMap;

use haulout_planner::invariants::{Actor, Happening};
use haulout_planner::*;

use super::World;

impl World {
    pub(super) fn act_on_repair(&mut self, node: &str, effect: Effect) {
        match effect {
            Effect::RequestRepair(order) => {
                let Order { attempt: Attempt { id, kind, name, .. }, gpu, .. } = *order;
                match RequestKind::named(&kind) {
                    Some(kind) => self.request(
                        node,
                        kind,
                        &name,
                        Request { attempt: Some(id), gpus: gpu.into_iter().collect(), ..Request::default() },
                    ),
                    None => {
                        self.disrupt(node, &id);
                        self.create_delegate(node, id, &kind);
                    }
                }
            }
            Effect::RequestDrain { id, .. } => self.create_delegate(node, id, "DrainRequest"),
            Effect::DeleteDelegate { id, resource, .. } => {
                self.note(node, format!("delete {}", resource.kind));
                self.delegated.remove(&id);
                self.change(node, |_| {});
            }
            Effect::SendSignal { run, terminate } => {
                self.note(node, "signal");
                self.disrupt(node, &run);
                let answer = self.provider.pop_front().unwrap_or(Some(Answer::Accepted(format!("for-{run}"))));
                match answer {
                    None | Some(Answer::Accepted(_)) if terminate => self.edit(node, |node| node.ready = false),
                    None | Some(Answer::Accepted(_)) => _ = self.signalled.insert(node.to_owned(), run.clone()),
                    Some(_) => {}
                }
                answer.into_iter().for_each(|answer| self.answer(node, &run, answer));
            }
            Effect::AskProvider { run, .. } => self.answer(node, &run, self.provider_verdict.clone()),
            Effect::DeleteNode => {
                self.note(node, "delete node");
                self.delete_node(node);
            }
            Effect::ReportRequest { id, progress } => {
                let is_handed_over = id.kind == RequestKind::External && matches!(progress, RequestProgress::Issued(_));
                if is_handed_over || progress == RequestProgress::AwaitingActor {
                    self.note(node, "go ahead");
                    self.disrupt(node, &id.name);
                }
                let finished = progress.is_final().then_some(self.now);
                self.change(node, |facts| {
                    let request = facts.requests.entry(id).or_default();
                    (request.progress, request.finished) = (Some(progress), finished);
                });
            }
            Effect::ReportIncident { name, incident } => self.report_incident(node, name, incident),
            other => panic!("{other:?} is not about a repair"),
        }
    }

    /// Has the checker see that the node is cordoned and drained at this moment.
    fn disrupt(&mut self, node: &str, what: &str) {
        self.happened(node, Happening::DisruptivePodCreated(what.to_owned()));
        self.happened(node, Happening::DisruptivePodEnded(what.to_owned()));
    }

    pub fn answer(&mut self, node: &str, id: &str, answer: Answer) {
        let now = self.now;
        self.fleet.observe(node, |facts| _ = facts.answers.insert(id.to_owned(), (now, answer)));
    }

    fn report_incident(&mut self, node: &str, name: String, incident: OpenIncident) {
        let machine = self.facts(node).node.as_ref().map(|node| node.machine.clone()).unwrap_or_default();
        let new = PastIncident { node: node.to_owned(), machine, opened: self.now, ..PastIncident::default() };
        let past = self.incidents.entry(name.clone()).or_insert(new);
        past.quarantined = incident.deeds.quarantined.filter(|_| !incident.deeds.exempt);
        past.summary = incident.faults.first().cloned().unwrap_or_default();
        let checks = incident.faults.iter().filter(|_| !incident.deeds.exempt);
        past.checks = checks.map(|summary| summary.split(' ').next().unwrap_or_default().to_owned()).collect();
        past.cancelled = incident.phase == Phase::Cancelled;
        past.closed = past.closed.or(incident.phase.is_closed().then_some(self.now));
        past.repairs = incident.deeds.attempts.iter().map(|attempt| (attempt.since, attempt.group.clone())).collect();
        self.fleet.set_past(&name, Some(past.clone()));
        if incident.phase.is_closed() {
            self.note(node, format!("{:?}", incident.phase));
            self.change(node, |facts| _ = facts.incidents.remove(&name));
        } else {
            self.change(node, |facts| _ = facts.incidents.insert(name, incident));
        }
    }

    pub fn request(&mut self, node: &str, kind: RequestKind, name: &str, request: Request) {
        let request = Request { uid: self.unique("uid"), created: self.now, ..request };
        self.change(node, |facts| {
            _ = facts.requests.entry(RequestId { kind, name: name.to_owned() }).or_insert(request)
        });
    }

    pub fn progress(&self, node: &str, name: &str) -> Option<&RequestProgress> {
        self.facts(node).requests.iter().find(|(id, _)| id.name == name)?.1.progress.as_ref()
    }

    /// The kinds of the node's requests, oldest first.
    pub fn requested(&self, node: &str) -> Vec<RequestKind> {
        let mut requests: Vec<_> = self.facts(node).requests.iter().map(|(id, it)| (it.created, id.kind)).collect();
        requests.sort();
        requests.into_iter().map(|(_, kind)| kind).collect()
    }

    pub fn delete_node(&mut self, node: &str) {
        self.end_workloads(node, true);
        self.signalled.remove(node);
        self.down.remove(node);
        self.happened(node, Happening::Uncordoned(Actor::Person));
        self.happened(node, Happening::Unavailable { is_down: false, is_barred: false });
        self.change(node, |facts| (facts.node, facts.health) = (None, None));
    }

    /// People and other controllers do what they have been asked to, and succeed. False if there was nothing to do.
    pub fn others_act(&mut self, node: &str) -> bool {
        let mut acted = false;
        for (id, mut request) in self.facts(node).requests.clone() {
            match (id.kind, &request.progress) {
                (RequestKind::External, Some(RequestProgress::Issued(_))) if request.verdict != Some(Ok(())) => {
                    request.verdict = Some(Ok(()));
                }
                (kind, Some(RequestProgress::AwaitingActor)) => {
                    request.progress = Some(RequestProgress::Issued("by hand".to_owned()));
                    if kind == RequestKind::Terminate {
                        self.edit(node, |node| node.ready = false);
                    } else {
                        self.signalled.insert(node.to_owned(), id.name.clone());
                    }
                }
                _ => continue,
            }
            self.change(node, |facts| _ = facts.requests.insert(id, request));
            acted = true;
        }
        if self.has_open_delegate(node) {
            self.end_workloads(node, true);
            self.finish_delegates(node, "True");
            acted = true;
        }
        acted
    }

    pub fn has_open_delegate(&self, node: &str) -> bool {
        let is_open = |delegate: &Delegate| matches!(delegate, Delegate::Present { status, .. } if status.is_empty());
        self.delegated.values().any(|(owner, delegate)| owner == node && is_open(delegate))
    }

    fn create_delegate(&mut self, node: &str, id: String, kind: &str) {
        self.note(node, format!("create {kind}"));
        let (name, uid) = (id.clone(), self.unique("uid"));
        let created = Delegate::Present { name, uid, leaving: false, status: String::new(), message: String::new() };
        assert!(self.delegated.insert(id, (node.to_owned(), created)).is_none(), "created twice");
        self.change(node, |_| {});
    }

    /// The other controller sets the condition of the node's unfinished resources.
    pub fn finish_delegates(&mut self, node: &str, result: &str) {
        for (_, delegate) in self.delegated.values_mut().filter(|(owner, _)| owner == node) {
            if let Delegate::Present { status, .. } = delegate
                && status.is_empty()
            {
                result.clone_into(status);
            }
        }
        self.change(node, |_| {});
    }

    pub(super) fn delegates_seen(&self, node: &str) -> BTreeMap<String, Delegate> {
        let stored =
            |id| self.delegated.get(id).filter(|(owner, _)| owner == node).map(|(_, delegate)| delegate.clone());
        self.watched_delegates.iter().map(|id| (id.clone(), stored(id).unwrap_or(Delegate::Absent))).collect()
    }
}
