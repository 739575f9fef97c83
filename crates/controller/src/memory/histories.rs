//! The `NodeHistory` objects, and the list of pods that is made for them.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use haulout_planner::history::{History, Resident};

use super::{Change, Cluster, Stored};
use crate::{Append, Content, Key, Kind, Object, StoredHistory, Update};

/// By node, oldest first.
#[derive(Clone, Default)]
pub(super) struct Histories(BTreeMap<String, Arc<Vec<StoredHistory>>>);

/// See [`Recorder`](crate::Recorder).
impl Hash for Histories {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// What the watch shows, which selects those that have not ended.
fn watched(StoredHistory { history, version }: &StoredHistory) -> Update<Stored> {
    let content = match history.has_ended {
        true => Content::Absent,
        false => Content::Present(Some(history.subject.node_name.clone()), Object::History(history.clone().into())),
    };
    Update { key: Key::new(Kind::History, &history.name), version: *version, content }
}

impl Histories {
    pub fn open(&self) -> impl Iterator<Item = Update<Stored>> {
        self.0.values().flat_map(|all| all.iter()).filter(|stored| !stored.history.has_ended).map(watched)
    }
}

impl Cluster {
    /// Oldest first.
    pub fn histories(&self, node: &str) -> impl Iterator<Item = &History> + Clone + use<'_> {
        self.histories.0.get(node).into_iter().flat_map(|all| all.iter()).map(|stored| &stored.history)
    }

    pub(super) fn append(&mut self, Append { history, after }: &Append) -> Option<StoredHistory> {
        let version = self.next_version();
        let all = Arc::make_mut(self.histories.0.entry(history.subject.node_name.clone()).or_default());
        let written = StoredHistory { history: history.clone(), version };
        match (all.iter_mut().find(|stored| stored.history.name == history.name), after) {
            (None, None) => all.push(written.clone()),
            (Some(stored), Some((version, _))) if stored.version == *version => *stored = written.clone(),
            (stored, _) => return stored.cloned(),
        }
        if after.is_some() || !history.has_ended {
            self.send(Change::Object(watched(&written)));
        }
        Some(written)
    }

    pub(super) fn residents(&self, node: &str) -> Vec<Resident> {
        let workloads = self.nodes.get(node).map(|objects| objects.workloads()).unwrap_or_default();
        workloads.values().map(Resident::from).collect()
    }
}
