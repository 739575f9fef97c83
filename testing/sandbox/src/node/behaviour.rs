//! What a simulated node does with its pods, and how long it takes.

use std::collections::{BTreeMap, BTreeSet};

use educe::Educe;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// How a running container ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It keeps running until it is given another outcome.
    Hold,
    /// It exits with 0, or reboots the node if that is its job.
    Succeed,
    /// It exits with this code.
    Fail(i32),
}

/// Read anew at every step, so a change also applies to what is under way.
#[derive(Clone, Debug, Educe)]
#[educe(Default)]
pub struct Behaviour {
    pub containers: BTreeMap<String, Outcome>,
    pub pods: BTreeMap<String, Outcome>,
    /// What a container of this name leaves in `/dev/termination-log`.
    pub messages: BTreeMap<String, String>,
    pub missing_images: BTreeSet<String>,
    #[educe(Default = SignedDuration::from_millis(300))]
    pub termination: SignedDuration,
    pub shutdown: SignedDuration,
    #[educe(Default = SignedDuration::from_secs(1))]
    pub downtime: SignedDuration,
    /// Added to every time that the node reports.
    pub clock_skew: SignedDuration,
}

impl Behaviour {
    pub fn outcome(&self, pod: &Pod, container: &str, is_init: bool) -> Outcome {
        let scripted = self.containers.get(container).or_else(|| self.pods.get(&pod.name_any()));
        match scripted {
            Some(outcome) => *outcome,
            None if is_init || crate::is_work_pod(pod) => Outcome::Succeed,
            None => Outcome::Hold,
        }
    }
}
