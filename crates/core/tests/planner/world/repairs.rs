//! The world's incidents, requests, provider and other controllers.

use std::collections::BTreeMap;

use haulout_core::invariants::Happening;
use haulout_core::*;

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
            Effect::AskProvider { run, .. } => self.answer(node, &run, Answer::Finished),
            Effect::DeleteNode => {
                self.note(node, "delete node");
                self.change(node, |facts| facts.node = None);
            }
            Effect::ReportRequest { id, progress } => {
                self.change(node, |facts| facts.requests.entry(id).or_default().progress = Some(progress));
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
        past.cancelled = incident.phase == Phase::Cancelled;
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
