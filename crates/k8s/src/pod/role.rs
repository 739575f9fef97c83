//! What it would cost to end a pod: the job that it belongs to, and the marks by which it asks to be spared.

use std::sync::Arc;

use haulout_api::GoDuration;
use haulout_health::text::one_line;
use haulout_planner::{ObjectRef, Owner, PROTECT, Protection};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use crate::keys;

/// The labels and annotations that name a job. The widest come first.
const JOB_KEYS: [&str; 7] = [
    JOB_SET,
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    RAY_CLUSTER,
];
const JOB_SET: &str = "jobset.sigs.k8s.io/jobset-name";
const RAY_CLUSTER: &str = "ray.io/cluster";
const LEADER_WORKER_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-key";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// Each key that protects a pod, with the value at which it does not.
const PROTECTIONS: [(&str, &str); 5] = [
    (PROTECT, "false"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
    ("karpenter.sh/do-not-evict", "false"),
    ("descheduler.alpha.kubernetes.io/prefer-no-eviction", "false"),
    (DO_NOT_DISRUPT, "false"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It can be started again elsewhere, and nothing is lost.
    Replica,
    /// One of a group that serves without end and restarts as one. Names are `namespace/name`.
    Server(Arc<str>),
    Job(Arc<str>),
    /// The jobs run inside it.
    SlurmWorker(Arc<str>),
}

pub fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// As `Kind/name`, or empty.
pub fn controller_name(pod: &Pod) -> String {
    controller(pod).map(|it| format!("{}/{}", it.kind, it.name)).unwrap_or_default()
}

/// Its controller, and the JobSet of that, which is what its owner made and will look at.
pub fn job_objects(pod: &Pod) -> Vec<ObjectRef> {
    let controller = controller(pod).cloned().map(|OwnerReference { api_version, kind, name, uid, .. }| ObjectRef {
        api_version,
        kind,
        name,
        uid: Some(uid),
    });
    let set = pod.labels().get(JOB_SET).map(|name| ObjectRef {
        api_version: "jobset.x-k8s.io/v1alpha2".to_owned(),
        kind: "JobSet".to_owned(),
        name: name.clone(),
        uid: mark(pod, "jobset.sigs.k8s.io/jobset-uid").map(str::to_owned),
    });
    controller.into_iter().chain(set).collect()
}

pub fn owner(pod: &Pod) -> Owner {
    match controller(pod) {
        _ if pod.annotations().contains_key("kubernetes.io/config.mirror") => Owner::Kubelet,
        Some(controller) if controller.kind == "DaemonSet" => Owner::DaemonSet,
        Some(_) => Owner::Controller,
        None => Owner::Nobody,
    }
}

fn mark<'p>(pod: &'p Pod, key: &str) -> Option<&'p str> {
    pod.labels().get(key).or_else(|| pod.annotations().get(key)).map(String::as_str)
}

/// Of Slinky, of Soperator, or of any `NodeSet`.
fn is_slurm_worker(pod: &Pod) -> bool {
    let name = mark(pod, keys::APP_NAME).unwrap_or_default();
    name == "slurmd"
        || name.starts_with("slurm") && mark(pod, "app.kubernetes.io/component") == Some("worker")
        || controller(pod).is_some_and(|owner| owner.kind == "NodeSet")
}

fn serving_group(pod: &Pod) -> Option<&str> {
    let is_ray_serve =
        mark(pod, "ray.io/serve").is_some() || mark(pod, "ray.io/originated-from-crd") == Some("RayService");
    mark(pod, LEADER_WORKER_GROUP).or(mark(pod, RAY_CLUSTER).filter(|_| is_ray_serve))
}

impl Role {
    pub fn of(pod: &Pod, has_accelerator: bool) -> Self {
        let named = |name: &str| Arc::from(format!("{}/{}", pod.namespace().unwrap_or_default(), one_line(name, 100)));
        let runs_to_an_end =
            || pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_ref()).is_some_and(|it| it != "Always");
        let kind = controller(pod).map(|owner| owner.kind.as_str());
        let is_daemon = matches!(owner(pod), Owner::DaemonSet | Owner::Kubelet);

        if is_slurm_worker(pod) {
            return Self::SlurmWorker(named(&pod.name_any()));
        } else if let Some(job) = mark(pod, keys::JOB) {
            return Self::Job(named(job));
        } else if is_daemon || matches!(kind, Some("ReplicaSet" | "ReplicationController")) {
            // Volcano gives a group to every pod that it schedules, a service's replicas too.
            return Self::Replica;
        }
        match (serving_group(pod), JOB_KEYS.iter().find_map(|key| mark(pod, key)), controller(pod)) {
            (Some(group), ..) => Self::Server(named(group)),
            (None, Some(job), _) => Self::Job(named(job)),
            (None, None, Some(owner))
                if owner.kind.ends_with("Job") || owner.kind != "StatefulSet" && runs_to_an_end() =>
            {
                Self::Job(named(&owner.name))
            }
            (None, None, None) if has_accelerator => Self::Job(named(&pod.name_any())),
            _ => Self::Replica,
        }
    }

    pub fn job(&self) -> Option<&Arc<str>> {
        if let Self::Job(name) | Self::SlurmWorker(name) = self { Some(name) } else { None }
    }

    /// What it has in common with the pods that stop when it does.
    pub fn group(&self) -> Option<&Arc<str>> {
        if let Self::Job(name) | Self::Server(name) = self { Some(name) } else { None }
    }
}

/// Whoever set one of the keys meant something by it, so only its plain opposite leaves the pod unprotected.
pub fn protection(pod: &Pod) -> Option<Protection> {
    PROTECTIONS.into_iter().find_map(|(key, off)| {
        let mut values = [pod.labels(), pod.annotations()].into_iter().filter_map(|marks| Some(marks.get(key)?.trim()));
        let value = values.find(|value| !value.eq_ignore_ascii_case(off))?;
        // Karpenter also takes a duration, which runs from the pod's start.
        let duration = GoDuration(value.to_owned()).parse().ok().filter(|_| key == DO_NOT_DISRUPT);
        let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
        let started = started.max(pod.metadata.creation_timestamp.as_ref());
        Some(Protection { key, until: duration.zip(started).and_then(|(lasts, from)| from.0.checked_add(lasts).ok()) })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(owner: &str, restart_policy: &str, labels: Value) -> Pod {
        let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "owner", "uid": "1", "controller": true}]);
        let owners = if owner.is_empty() { json!([]) } else { owners };
        let metadata = json!({"namespace": "ml", "name": "pod", "labels": labels, "ownerReferences": owners});
        let spec = json!({"containers": [], "restartPolicy": restart_policy});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn a_job_is_what_would_lose_its_work() {
        let (job, none) = (|name: &str| Role::Job(format!("ml/{name}").into()), json!({}));
        let (server, slurm) = (Role::Server("ml/g".into()), Role::SlurmWorker("ml/pod".into()));
        let cases = [
            (pod("Job", "Never", none.clone()), job("owner")),
            (pod("PyTorchJob", "Always", none.clone()), job("owner")),
            (pod("Workflow", "Never", none.clone()), job("owner")),
            (pod("Job", "Never", json!({"jobset.sigs.k8s.io/jobset-name": "llm"})), job("llm")),
            (pod("RayCluster", "Always", json!({"ray.io/cluster": "g"})), job("g")),
            (pod("ReplicaSet", "Always", json!({"haulout.dev/job": "sweep"})), job("sweep")),
            (pod("ReplicaSet", "Always", json!({"scheduling.k8s.io/group-name": "web"})), Role::Replica),
            (pod("StatefulSet", "Always", none.clone()), Role::Replica),
            (pod("DaemonSet", "Always", json!({"scheduling.k8s.io/group-name": "web"})), Role::Replica),
            (pod("RayCluster", "Always", json!({"ray.io/cluster": "g", "ray.io/serve": "false"})), server.clone()),
            (pod("StatefulSet", "Always", json!({LEADER_WORKER_GROUP: "g", JOB_KEYS[3]: "queued"})), server),
            (pod("NodeSet", "Always", none.clone()), slurm.clone()),
            (pod("DaemonSet", "Always", json!({"app.kubernetes.io/name": "slurmd"})), slurm),
        ];
        for (pod, role) in cases {
            assert_eq!([false, true].map(|gpu| Role::of(&pod, gpu)), [role.clone(), role], "{:?}", pod.metadata);
        }
        assert_eq!(
            [false, true].map(|gpu| Role::of(&pod("", "Never", none.clone()), gpu)),
            [Role::Replica, job("pod")]
        );
    }

    #[test]
    fn a_mark_protects_in_any_letter_case_unless_it_says_the_opposite() {
        let marked = |place: &str, key: &str, value: &str| {
            let metadata = json!({place: {key: value}, "creationTimestamp": "2026-01-01T12:00:00Z"});
            protection(&serde_json::from_value(json!({"metadata": metadata})).unwrap())
        };
        for (key, off) in PROTECTIONS {
            let on = if off == "true" { "False" } else { "True" };
            for place in ["labels", "annotations"] {
                assert_eq!(marked(place, key, on), Some(Protection { key, until: None }));
                assert_eq!(marked(place, key, &off.to_uppercase()), None);
            }
        }
        assert_eq!(marked("annotations", DO_NOT_DISRUPT, "90m").unwrap().until, "2026-01-01T13:30:00Z".parse().ok());
    }
}
