//! The little that the order of work needs to know of each pod in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_planner::{Gpus, Occupancy, Owner, PROTECT, PodSelector, SlurmState};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::pod::role::{self, Role};
use crate::pod::{self, is_workload, node_of};

/// A pod that makes its node busy, or may.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    node: String,
    role: Role,
    /// It is a Slurm worker that has no job.
    is_idle: bool,
    protection: Option<&'static str>,
    selected: Vec<Arc<PodSelector>>,
}

impl Occupant {
    /// `selectors` are those by which rollouts and policies protect pods.
    pub fn of(pod: &Pod, own_namespace: &str, selectors: &[Arc<PodSelector>]) -> Option<Self> {
        let node = node_of(pod).filter(|_| is_workload(pod, own_namespace))?;
        let is_daemon = matches!(role::owner(pod), Owner::DaemonSet | Owner::Kubelet);
        let has_gpus = !is_daemon && pod::gpus(pod) != Gpus::None;
        let role = Role::of(pod, has_gpus);
        let protection = role::protection(pod).map(|it| it.key).filter(|key| !is_daemon || *key == PROTECT);
        let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
        let selected = selectors.iter().filter(|selector| !is_daemon && selector.matches(namespace, pod.labels()));
        let selected: Vec<_> = selected.cloned().collect();
        let counts = has_gpus || role != Role::Replica || protection.is_some() || !selected.is_empty();
        let is_idle = matches!(role, Role::SlurmWorker(_))
            && matches!(pod::slurm::state(pod), SlurmState::Idle | SlurmState::Drained);
        counts.then(|| Self { node: node.to_owned(), role, is_idle, protection, selected })
    }
}

/// Whether the pod waits for GPUs, and would not take them from a test. Other schedulers preempt only their own pods.
pub fn waits_without_preempting(pod: &Pod, own_namespace: &str) -> bool {
    let Some(spec) = pod.spec.as_ref().filter(|spec| spec.node_name.is_none()) else { return false };
    let preempts = spec.scheduler_name.as_deref().is_none_or(|name| name == "default-scheduler")
        && spec.preemption_policy.as_deref() != Some("Never");
    let is_gated = spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty());
    !preempts && !is_gated && is_workload(pod, own_namespace) && pod::gpus(pod) != Gpus::None
}

/// For each busy node. One with several groups goes with the one that has the most nodes.
pub fn occupancies<'a>(occupants: impl Iterator<Item = &'a Occupant> + Clone) -> BTreeMap<String, Occupancy> {
    let mut spans = BTreeMap::<&Arc<str>, BTreeSet<&String>>::new();
    for Occupant { node, role, .. } in occupants.clone() {
        role.group().into_iter().for_each(|group| _ = spans.entry(group).or_default().insert(node));
    }
    let mut occupancies = BTreeMap::<&String, Occupancy>::new();
    for Occupant { node, role, is_idle, protection, selected } in occupants {
        let occupancy = occupancies.entry(node).or_default();
        occupancy.is_busy |= !is_idle;
        occupancy.has_slurm_worker |= matches!(role, Role::SlurmWorker(_));
        let shared = role.group().into_iter().chain(&occupancy.group).map(|group| (spans[group].len(), group));
        occupancy.group = shared.filter(|(nodes, _)| *nodes > 1).max().map(|(_, group)| Arc::clone(group));
        occupancy.jobs.extend(role.job().filter(|_| !is_idle).cloned());
        occupancy.protections.extend(protection);
        occupancy.selected.extend(selected.iter().cloned());
    }
    occupancies.into_iter().map(|(node, occupancy)| (node.clone(), occupancy)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn occupant(node: &str, owner: &str, labels: Value) -> Option<Occupant> {
        let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "train", "uid": "1", "controller": true}]);
        let container = json!({"name": "a", "resources": {"limits": {"nvidia.com/gpu": "8"}}});
        let metadata = json!({"namespace": "ml", "labels": labels, "ownerReferences": owners});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}});
        Occupant::of(&serde_json::from_value(pod).unwrap(), "haulout", &[])
    }

    #[test]
    fn a_job_is_what_spans_nodes_and_fails_together() {
        let set = || json!({"jobset.sigs.k8s.io/jobset-name": "llm"});
        let occupants = [
            occupant("a", "Job", set()),
            occupant("b", "Job", set()),
            occupant("c", "PyTorchJob", json!({})),
            occupant("d", "PyTorchJob", json!({})),
            occupant("e", "ReplicaSet", json!({"scheduling.k8s.io/group-name": "web"})),
            occupant("f", "ReplicaSet", json!({"scheduling.k8s.io/group-name": "web"})),
            occupant("g", "Job", json!({"haulout.dev/job": "alone"})),
            occupant("h", "DaemonSet", set()),
        ];
        let found = occupancies(occupants.iter().flatten());
        let jobs: Vec<_> = found.values().map(|it| it.group.as_deref().unwrap_or("")).collect();
        assert_eq!(jobs, ["ml/llm", "ml/llm", "ml/train", "ml/train", "", "", ""]);
    }
}
