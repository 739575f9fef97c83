use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use wildmatch::WildMatch;

use super::{LabelSet, Labels, Selector, Stage};

/// The label or annotation with which a pod asks never to be evicted for planned work.
pub const PROTECT: &str = "haulout.dev/protect";

/// A pod of ours that works on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WorkPod {
    pub uid: String,
    pub phase: PodPhase,
    /// It has been deleted or evicted, so how it ends says nothing about its package.
    pub leaving: bool,
    /// When it was deleted with no grace period. The API server then removes it in a second write.
    pub deleted: Option<Timestamp>,
    /// When it ended, or when it was created if it has not. For a test that is running, when that began.
    pub changed: Timestamp,
    /// It failed before any container started, as when the kubelet has no GPU to give it yet.
    pub was_rejected: bool,
    /// Why its next container cannot start, if it cannot. For a test that has failed, why that is not the node's fault.
    pub trouble: Option<StartError>,
    /// The scheduler has yet to place it, so a list of the node's pods does not show it.
    pub is_unscheduled: bool,
    /// Its test has ended, and a container that somebody injected keeps it running.
    pub lingers: bool,
}

/// Why a work pod cannot start.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum StartError {
    #[error("the image {0} {CANNOT_BE_PULLED}; check its name, its version and the pull secret")]
    ImagePull(String),
    /// The kubelet's or the API server's words.
    #[error("{0}")]
    Other(String),
}

const CANNOT_BE_PULLED: &str = "cannot be pulled";

impl StartError {
    /// Whether a stored failure quotes an [`ImagePull`](Self::ImagePull). The pod is gone by then, and the record keeps
    /// only the words.
    pub fn is_image_pull_in(cause: &str) -> bool {
        cause.contains(CANNOT_BE_PULLED)
    }
}

impl From<&str> for StartError {
    fn from(words: &str) -> Self {
        Self::Other(words.to_owned())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum PodPhase {
    /// It has not touched the host.
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed {
        stage: Option<Stage>,
        cause: String,
        /// It was cut off, as by a shutdown, and did not itself report a failure.
        killed: bool,
    },
}

impl WorkPod {
    pub fn is_pending(&self) -> bool {
        self.phase == PodPhase::Pending
    }

    pub fn is_live(&self) -> bool {
        self.is_pending() || self.phase == PodPhase::Running
    }
}

/// Somebody else's unfinished pod, on a node that is being drained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    pub id: PodId,
    pub created: Timestamp,
    pub labels: Labels,
    pub owner: Owner,
    /// Its controller, as `Kind/name`. Empty if it has none.
    pub controller: String,
    /// The job that it belongs to, as `namespace/name`. A service's replica has none.
    pub job: Option<Arc<str>>,
    /// The objects that stand for that job, and are told when the pod is removed.
    pub job_objects: Vec<ObjectRef>,
    /// Set if it runs Slurm's jobs, and so never ends by itself.
    pub slurm: Option<SlurmState>,
    pub protection: Option<Protection>,
    pub tolerates_cordon: bool,
    pub has_empty_dir: bool,
    /// For a terminating pod, when its grace period ends.
    pub gone_by: Option<Timestamp>,
    /// It has been deleted with no grace, so only a finalizer keeps it.
    pub forced: bool,
    pub ready: bool,
    /// Since when its Ready condition has been false.
    pub unready_since: Option<Timestamp>,
    pub gpus: Gpus,
    /// The names of the resources that its containers request.
    pub resources: Vec<String>,
    /// When it has been told that it will be removed.
    pub notice: Option<Timestamp>,
}

/// What Slurm says of the node that a worker pod is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SlurmState {
    /// Nothing says, so it may have jobs.
    Unknown,
    Busy,
    /// It has no job, and may get one at any moment.
    Idle,
    /// It has no job, and gets none.
    Drained,
}

/// An object in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: Option<String>,
}

/// A label or annotation by which a pod asks not to be evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Protection {
    /// [`PROTECT`], or an autoscaler's key.
    pub key: &'static str,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodSelector {
    /// With `*` and `?` as wildcards.
    pub namespace: String,
    pub labels: Selector,
}

impl PodSelector {
    pub fn anywhere(labels: Selector) -> Self {
        Self { namespace: "*".to_owned(), labels }
    }

    pub fn matches(&self, namespace: &str, labels: &impl LabelSet) -> bool {
        self.labels.matches(labels) && WildMatch::new(&self.namespace).matches(namespace)
    }

    pub(crate) fn matches_all(&self) -> bool {
        self.labels.0.is_empty() && self.namespace.chars().all(|c| c == '*')
    }
}

impl Workload {
    /// What it has in common with the pods that would replace it.
    pub fn lineage(&self) -> String {
        format!("{}/{}", self.id.namespace, self.controller)
    }

    pub(crate) fn is_drained_by_slurm(&self) -> bool {
        self.slurm == Some(SlurmState::Drained)
    }

    /// Whether it belongs to its node, so that it has nowhere else to go.
    pub(crate) fn is_daemon(&self) -> bool {
        matches!(self.owner, Owner::DaemonSet | Owner::Kubelet)
    }
}

/// The accelerators that a pod holds, of any vendor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Gpus {
    #[default]
    None,
    /// Nothing says which it has, so it may have any.
    Unknown,
    Held(BTreeSet<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    #[default]
    Controller,
    DaemonSet,
    /// A mirror of a static pod.
    Kubelet,
    Nobody,
}

/// The API server's latest "no" to evicting a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub at: Timestamp,
    pub message: String,
}
