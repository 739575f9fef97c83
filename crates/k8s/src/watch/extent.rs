//! How much of a fleet is listed and watched.

use kube::runtime::watcher::Config;

use crate::keys;
use crate::listing::PAGE_SIZE;

/// Somebody waits for an observer's lists, and it has no memory limit to keep.
const OBSERVERS_PAGE_SIZE: u32 = 500;

#[derive(Clone, Debug)]
pub enum Extent {
    /// All that a leader acts on.
    Everything,
    /// Without the work pods that have succeeded. After a rollout they outweigh the rest, and the leader has put their
    /// results on the Nodes.
    Fleet,
    /// The same for the node of this name alone.
    Node(String),
}

/// From the API server's cache, which has no pages. A list from etcd would decode every pod that is left out.
pub(super) fn cached() -> Config {
    Config { page_size: None, ..Config::default() }.any_semantic()
}

impl Extent {
    pub(super) fn any_kind(&self) -> Config {
        Config::default().page_size(if matches!(self, Self::Everything) { PAGE_SIZE } else { OBSERVERS_PAGE_SIZE })
    }

    pub(super) fn named_after_nodes(&self) -> Config {
        match self {
            Self::Node(name) => self.any_kind().fields(&format!("metadata.name={name}")),
            Self::Everything | Self::Fleet => self.any_kind(),
        }
    }

    pub(super) fn work_pods(&self) -> Config {
        let ours = format!("{}={},{}", keys::MANAGED_BY, keys::HAULOUT, keys::ACTION);
        let unfinished = cached().fields("status.phase!=Succeeded");
        match self {
            Self::Everything => self.any_kind().labels(&ours),
            Self::Fleet => unfinished.labels(&ours),
            Self::Node(name) => unfinished.labels(&format!("{ours},{}={}", keys::NODE, keys::label_value(name))),
        }
    }
}

#[cfg(test)]
#[test]
fn only_an_observer_lists_work_pods_from_a_cache() {
    use kube::runtime::watcher::ListSemantic::{Any, MostRecent};
    let extents = [Extent::Everything, Extent::Fleet, Extent::Node("gpu-1".into())];
    let lists = extents.map(|extent| extent.work_pods()).map(|it| (it.list_semantic, it.page_size));
    assert_eq!(lists, [(MostRecent, Some(PAGE_SIZE)), (Any, None), (Any, None)]);
}
