//! What a pod says about the job that it belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_core::{Gpus, Tenancy};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{keys, one_line, pod};

/// The labels and annotations that name a group of pods which fail together. The widest come first.
const GROUP_KEYS: [&str; 9] = [
    keys::JOB,
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "kueue.x-k8s.io/pod-group-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    "ray.io/cluster",
];

/// A pod that makes its node busy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    node: String,
    job: Option<Arc<str>>,
}

impl Tenant {
    pub fn of(pod: &Pod, own_namespace: &str) -> Option<Self> {
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let has_ended = matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
        if has_ended || owner.is_some_and(|it| it.kind == "DaemonSet") || pod::is_work_pod(pod, own_namespace) {
            return None;
        }
        let has_gpus = pod::gpus(pod) != Gpus::None;
        // The replicas of a service are there so that they do not go together, though Volcano groups them too.
        let is_replica = owner.is_some_and(|it| it.kind == "ReplicaSet") && !pod.labels().contains_key(keys::JOB);
        let group = GROUP_KEYS.iter().find_map(|key| pod.labels().get(*key).or_else(|| pod.annotations().get(*key)));
        let name = group.or(owner.filter(|it| has_gpus && it.kind.ends_with("Job")).map(|it| &it.name));
        let job = name
            .filter(|_| !is_replica)
            .map(|name| format!("{}/{}", pod.namespace().unwrap_or_default(), one_line(name, 100)));
        let node = pod::node_of(pod)?.to_owned();
        (has_gpus || job.is_some()).then(|| Self { node, job: job.map(Arc::from) })
    }
}

/// For each busy node. One with several jobs goes with the one that has the most nodes.
pub fn tenancies<'a>(tenants: impl Iterator<Item = &'a Tenant> + Clone) -> BTreeMap<String, Tenancy> {
    let mut spans = BTreeMap::<&Arc<str>, BTreeSet<&String>>::new();
    tenants.clone().for_each(|it| it.job.iter().for_each(|job| _ = spans.entry(job).or_default().insert(&it.node)));
    let mut widest = BTreeMap::<&String, Option<(usize, &Arc<str>)>>::new();
    for Tenant { node, job } in tenants {
        let shared = job.as_ref().map(|job| (spans[job].len(), job)).filter(|(nodes, _)| *nodes > 1);
        widest.entry(node).and_modify(|known| *known = shared.max(*known)).or_insert(shared);
    }
    let tenancy = |job: Option<(usize, &Arc<str>)>| Tenancy { is_busy: true, job: job.map(|(_, job)| Arc::clone(job)) };
    widest.into_iter().map(|(node, job)| (node.clone(), tenancy(job))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn tenant(node: &str, owner: &str, labels: Value) -> Option<Tenant> {
        let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "train", "uid": "1", "controller": true}]);
        let container = json!({"name": "a", "resources": {"limits": {"nvidia.com/gpu": "8"}}});
        let metadata = json!({"namespace": "ml", "labels": labels, "ownerReferences": owners});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}});
        Tenant::of(&serde_json::from_value(pod).unwrap(), "haulout")
    }

    #[test]
    fn a_job_is_what_spans_nodes_and_fails_together() {
        let set = || json!({"jobset.sigs.k8s.io/jobset-name": "llm"});
        let tenants = [
            tenant("a", "Job", set()),
            tenant("b", "Job", set()),
            tenant("c", "PyTorchJob", json!({})),
            tenant("d", "PyTorchJob", json!({})),
            tenant("e", "ReplicaSet", json!({"scheduling.k8s.io/group-name": "web"})),
            tenant("f", "ReplicaSet", json!({"scheduling.k8s.io/group-name": "web"})),
            tenant("g", "Job", json!({"haulout.dev/job": "alone"})),
            tenant("h", "DaemonSet", set()),
        ];
        let found = tenancies(tenants.iter().flatten());
        let jobs: Vec<_> = found.values().map(|it| it.job.as_deref().unwrap_or("")).collect();
        assert_eq!(jobs, ["ml/llm", "ml/llm", "ml/train", "ml/train", "", "", ""]);
    }
}
