//! The world's incidents, requests, provider and other controllers.

use haulout_checker::invariants::{Actor, Happening};
use haulout_planner::*;

use super::World;

impl World {
    /// Every `Incident`, open or closed.
    pub fn incidents(&self) -> Vec<&PastIncident> {
        self.cluster.names().filter_map(|node| self.cluster.objects(node)).flat_map(|it| it.history.values()).collect()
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
        self.cluster.edit(node, |it| (it.facts.node, it.facts.health, it.statuses) = Default::default());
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
        self.facts(node).delegates.values().any(is_open)
    }

    /// The other controller sets the condition of the node's unfinished resources.
    pub fn finish_delegates(&mut self, node: &str, result: &str) {
        self.change(node, |facts| {
            for delegate in facts.delegates.values_mut() {
                if let Delegate::Present { status, .. } = delegate
                    && status.is_empty()
                {
                    result.clone_into(status);
                }
            }
        });
    }
}
