//! Reading pods: our own for their results, and everybody else's for a drain.

mod accelerators;
pub(crate) mod role;
pub(crate) mod slurm;
pub mod test;

use std::collections::BTreeSet;

use haulout_health::text::one_line;
use haulout_planner::history::Resident;
use haulout_planner::{
    Gpus, Owner, PodId, PodPhase, SlurmState, Stage, StartError, Taint, UNSCHEDULABLE_TAINT, WorkPod, Workload,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus};
use kube::ResourceExt;

pub(crate) use self::accelerators::gpus;
pub use self::accelerators::is_gpu_resource;
use self::role::Role;
use crate::{keys, rollout, work_pod};

/// How much of a container's last words reaches a status.
const CAUSE_LIMIT: usize = 500;
/// What a container ends with when its host goes down: lost, or killed by SIGKILL, SIGTERM, SIGHUP or SIGINT.
const KILLED: [i32; 5] = [255, 137, 143, 129, 130];

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// The same for a work pod, which the scheduler may have yet to place.
pub fn node_of_work(pod: &Pod) -> Option<&str> {
    node_of(pod).or(pod.annotations().get(keys::NODE).map(String::as_str))
}

fn has_label(pod: &Pod, namespace: &str, key: &str) -> bool {
    pod.metadata.namespace.as_deref() == Some(namespace) && pod.labels().get(key).is_some_and(|v| v == keys::HAULOUT)
}

/// Whether `pod` is a work pod of the operator in `namespace`.
pub fn is_work_pod(pod: &Pod, namespace: &str) -> bool {
    has_label(pod, namespace, keys::MANAGED_BY) && pod.labels().contains_key(keys::ACTION)
}

/// False for a pod that no drain waits for: one that has finished, or one of ours.
pub(crate) fn is_workload(pod: &Pod, own_namespace: &str) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    // A kubelet reports a deleted pod finished before it has released the pod's volumes and devices. When it has, it
    // sets the grace period to zero, and only a finalizer can then keep the object.
    let is_being_torn_down = pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
    let has_finished = matches!(phase, Some("Succeeded" | "Failed")) && !is_being_torn_down;
    !(has_finished || is_ours(pod, own_namespace))
}

fn is_ours(pod: &Pod, own_namespace: &str) -> bool {
    is_work_pod(pod, own_namespace) || has_label(pod, own_namespace, keys::APP_NAME)
}

pub fn to_resident(pod: &Pod, own_namespace: &str) -> Option<Resident> {
    let (metadata, status) = (&pod.metadata, pod.status.as_ref());
    let (phase, created) = (status.and_then(|it| it.phase.as_deref()), metadata.creation_timestamp.as_ref()?.0);
    let containers = status.into_iter().flat_map(|it| it.init_container_statuses.iter().chain(&it.container_statuses));
    let finished = containers.flatten().filter_map(|it| termination(it)?.finished_at.as_ref()).max();
    let stopped = finished.map(|time| time.0).or_else(|| unready_since(pod)).unwrap_or(created);
    (!is_ours(pod, own_namespace)).then_some(Resident {
        id: PodId { namespace: pod.namespace()?, name: pod.name_any(), uid: pod.uid()? },
        job: Role::of(pod, gpus(pod) != Gpus::None).job().cloned(),
        controller: role::controller_name(pod),
        created,
        ended: matches!(phase, Some("Succeeded" | "Failed")).then(|| at_the_latest(pod, stopped)),
        has_failed: phase == Some("Failed"),
        is_terminating: metadata.deletion_timestamp.is_some(),
        tolerations: pod.spec.iter().flat_map(|it| it.tolerations.iter().flatten()).map(rollout::toleration).collect(),
        is_daemon: matches!(role::owner(pod), Owner::DaemonSet | Owner::Kubelet),
    })
}

pub fn to_workload(pod: Pod, own_namespace: &str) -> Option<Workload> {
    if !is_workload(&pod, own_namespace) {
        return None;
    }
    let (gpus, notice) = (gpus(&pod), pod.annotations().get(keys::EVICT_AT).and_then(|time| time.parse().ok()));
    let (owner, role, protection) = (role::owner(&pod), Role::of(&pod, gpus != Gpus::None), role::protection(&pod));
    let slurm = matches!(role, Role::SlurmWorker(_)).then(|| slurm::state(&pod));
    let job = role.job().filter(|_| slurm != Some(SlurmState::Drained)).cloned();
    let (controller, job_objects) = (role::controller_name(&pod), role.job().map(|_| role::job_objects(&pod)));
    let (ready, unready_since) = (condition(&pod, "Ready").is_some_and(|it| it.status == "True"), unready_since(&pod));
    let (metadata, spec) = (pod.metadata, pod.spec?);
    let cordon = Taint::no_schedule(UNSCHEDULABLE_TAINT);
    let resources = spec.containers.iter().filter_map(|container| container.resources.as_ref());
    let resources = resources.flat_map(|it| it.requests.iter().chain(&it.limits)).flat_map(|amounts| amounts.keys());
    Some(Workload {
        id: PodId { namespace: metadata.namespace?, name: metadata.name?, uid: metadata.uid? },
        created: metadata.creation_timestamp?.0,
        labels: metadata.labels.unwrap_or_default().into(),
        owner,
        controller,
        job,
        job_objects: job_objects.unwrap_or_default(),
        slurm,
        protection,
        tolerates_cordon: spec.tolerations.iter().flatten().any(|t| rollout::toleration(t).tolerates(&cordon)),
        has_empty_dir: spec.volumes.iter().flatten().any(|volume| volume.empty_dir.is_some()),
        gone_by: metadata.deletion_timestamp.map(|time| time.0),
        forced: metadata.deletion_grace_period_seconds == Some(0),
        ready,
        unready_since,
        gpus,
        resources: resources.collect::<BTreeSet<_>>().into_iter().cloned().collect(),
        notice,
    })
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == kind)
}

/// By the control plane's clock. A kubelet stamps the condition by its own, and if that is slow, a job that has only
/// just begun would seem to have hung for long enough to be rebooted with its node.
fn unready_since(pod: &Pod) -> Option<Timestamp> {
    let changed = |condition: &PodCondition| Some(condition.last_transition_time.as_ref()?.0);
    let since = condition(pod, "Ready").filter(|it| it.status == "False").and_then(changed)?;
    let Some(started) = pod.status.as_ref()?.start_time.as_ref().map(|time| time.0) else { return Some(since) };
    // No pod starts before it is bound, so the node's clock lags by at least the difference.
    let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
    let lag = created.max(condition(pod, "PodScheduled").and_then(changed))?.max(started).duration_since(started);
    let since = since.max(started).saturating_add(lag).ok()?;
    Some(at_the_latest(pod, since))
}

/// Nothing in a pod happened after the API server last wrote it. That bounds the stamps of a node whose clock is fast.
fn at_the_latest(pod: &Pod, stamp: Timestamp) -> Timestamp {
    let written = pod.managed_fields().iter().filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
    written.map_or(stamp, |written| stamp.min(written))
}

pub fn to_work_pod(pod: &Pod) -> WorkPod {
    let no_status = PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let all: Vec<_> = status.init_container_statuses.iter().chain(&status.container_statuses).flatten().collect();
    let containers: Vec<_> = all.iter().copied().filter(|it| test::is_own(pod, &it.name)).collect();
    let is_disrupted = status.conditions.iter().flatten().any(|c| c.type_ == "DisruptionTarget" && c.status == "True");
    let ended = containers.iter().filter_map(|container| termination(container)?.finished_at.as_ref()).max();
    let running = containers.iter().filter_map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    let began = running.max().filter(|_| test::is_test(pod));
    let changed = ended.max(began).max(pod.metadata.creation_timestamp.as_ref());
    // These hang on a sick GPU and cannot be killed. The reboot that would end them must not wait for them.
    let is_given_up = pod.metadata.deletion_timestamp.is_some()
        && pod.labels().get(keys::ACTION).is_some_and(|action| {
            [work_pod::GPU_RESET, work_pod::COLLECT_LOGS, work_pod::VALIDATE, work_pod::VERIFY]
                .contains(&action.as_str())
        })
        && containers.iter().any(|container| has_started(container));
    let own_phase = test::own_phase(pod, status);
    let was_rejected = status.phase.as_deref() == Some("Failed") && !containers.iter().any(|it| has_started(it));
    let unschedulable =
        condition(pod, "PodScheduled").filter(|it| it.status == "False").and_then(|it| it.message.as_ref());
    let unschedulable = unschedulable.map(|message| StartError::Other(one_line(message, CAUSE_LIMIT)));
    let phase = own_phase.or(status.phase.as_deref());
    let deleted = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    WorkPod {
        uid: pod.uid().unwrap_or_default(),
        phase: match phase {
            Some("Succeeded") => PodPhase::Succeeded,
            Some("Failed") => failure(status, if was_rejected { &all } else { &containers }),
            _ if is_given_up => PodPhase::Failed { stage: None, cause: "it was stopped".to_owned(), killed: true },
            _ if containers.iter().any(|container| has_started(container)) => PodPhase::Running,
            _ => PodPhase::Pending,
        },
        leaving: pod.metadata.deletion_timestamp.is_some() || is_disrupted && status.phase.as_deref() == Some("Failed"),
        deleted: deleted.filter(|_| pod.metadata.deletion_grace_period_seconds == Some(0)),
        changed: changed.map(|time| at_the_latest(pod, time.0)).unwrap_or_default(),
        was_rejected,
        trouble: match phase {
            Some("Failed") if test::is_test(pod) => test::excuse(status, &containers),
            _ => all.iter().find_map(|container| trouble(container)).or(unschedulable),
        },
        is_unscheduled: pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()),
        lingers: own_phase.is_some() && matches!(status.phase.as_deref(), Some("Pending" | "Running")),
    }
}

fn termination(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref().and_then(|state| state.terminated.as_ref()).or(lost(container))
}

/// How a container that was running ended, if the runtime has lost it, as after a crash of the host.
fn lost(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.last_state.as_ref()?.terminated.as_ref()
}

/// The kubelet gives the containers of a deleted pod an exit code even if they never ran.
fn has_started(container: &ContainerStatus) -> bool {
    let is_running = container.state.as_ref().is_some_and(|state| state.running.is_some());
    is_running
        || lost(container).is_some()
        || termination(container).is_some_and(|end| end.reason.as_deref() != Some("ContainerStatusUnknown"))
}

fn trouble(container: &ContainerStatus) -> Option<StartError> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    Some(match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => return None,
        // The kubelet alternates between the first two for as long as it tries, so they share one wording.
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            StartError::ImagePull(container.image.clone())
        }
        reason => {
            let message = waiting.message.as_deref().unwrap_or_default();
            StartError::Other(one_line(&format!("{reason}: {message}"), CAUSE_LIMIT))
        }
    })
}

fn failure(status: &PodStatus, containers: &[&ContainerStatus]) -> PodPhase {
    let started = containers.iter().filter(|container| has_started(container));
    let failed = started.filter_map(|c| Some((&c.name, termination(c)?))).find(|(_, end)| end.exit_code != 0);
    let Some((name, end)) = failed else {
        let words = [&status.reason, &status.message].map(|text| text.as_deref().unwrap_or_default());
        return PodPhase::Failed { stage: None, cause: one_line(&words.join(" "), CAUSE_LIMIT), killed: false };
    };
    let last_words = end.message.as_deref().filter(|text| !text.trim().is_empty()).or(end.reason.as_deref());
    let cause = format!("container {name} exited with {}: {}", end.exit_code, last_words.unwrap_or("no message"));
    PodPhase::Failed {
        stage: stage_of(name),
        cause: one_line(&cause, CAUSE_LIMIT),
        killed: KILLED.contains(&end.exit_code),
    }
}

/// Reads `<package>-<stage>`, with or without `check`. An interrupt's container has no such name.
fn stage_of(container: &str) -> Option<Stage> {
    let stem = container.strip_suffix("check").unwrap_or(container);
    let stages = [Stage::Apply, Stage::Upgrade, Stage::Config, Stage::PostInterrupt, Stage::Uninstall];
    stages.into_iter().find(|stage| stem.strip_suffix(stage.as_str()).is_some_and(|rest| rest.ends_with('-')))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_containers_name_tells_its_stage() {
        let stages = ["gpu-post-interruptcheck", "apply-config", "config-init", "interrupt"].map(stage_of);
        assert_eq!(stages, [Some(Stage::PostInterrupt), Some(Stage::Config), None, None]);
    }

    #[test]
    fn a_nodes_clock_does_not_decide_how_long_a_pod_has_been_unready() {
        let at = |time: &str| format!("2026-01-01T{time}:00Z");
        // By the right time, the pod was created at 12:00, and its status was last written at 12:30.
        let since = |started: &str, unready: &str| {
            let metadata = json!({"creationTimestamp": at("12:00"), "managedFields": [{"time": at("12:30")}]});
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": at(unready)});
            let pod = json!({"metadata": metadata, "status": {"startTime": at(started), "conditions": [ready]}});
            unready_since(&serde_json::from_value(pod).unwrap()).unwrap().to_string()
        };
        assert_eq!(since("12:01", "12:20"), at("12:20"), "right");
        assert_eq!(since("09:00", "09:20"), at("12:20"), "slow");
        assert_eq!(since("09:00", "12:20"), at("12:30"), "slow, then put right");
        assert_eq!(since("15:00", "15:20"), at("12:30"), "fast");
        assert_eq!(since("12:01", "09:20"), at("12:01"), "set back");
    }

    #[test]
    fn a_container_that_the_runtime_has_lost_did_start() {
        let unknown = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
        let was_rejected = |last_state| {
            let container = json!({"name": "a", "state": unknown, "lastState": last_state});
            let pod = json!({"status": {"phase": "Failed", "containerStatuses": [container]}});
            to_work_pod(&serde_json::from_value(pod).unwrap()).was_rejected
        };
        assert_eq!([json!({}), unknown.clone()].map(was_rejected), [true, false]);
    }

    #[test]
    fn a_work_pod_has_not_ended_in_the_future() {
        let written = "2026-01-01T12:00:00Z";
        let state = json!({"terminated": {"exitCode": 0, "finishedAt": "2026-01-01T15:00:00Z"}});
        let status = json!({"containerStatuses": [{"name": "apply", "state": state}]});
        let pod = json!({"metadata": {"managedFields": [{"time": written}]}, "status": status});
        assert_eq!(to_work_pod(&serde_json::from_value(pod).unwrap()).changed.to_string(), written);
    }

    #[test]
    fn a_drain_waits_for_a_finished_pod_only_while_its_kubelet_tears_it_down() {
        let is_awaited = |grace: Option<i64>| {
            let metadata = json!({
                "namespace": "default",
                "name": "job",
                "uid": "1",
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "deletionTimestamp": grace.map(|_| "2026-01-02T00:00:00Z"),
                "deletionGracePeriodSeconds": grace,
            });
            let pod = json!({"metadata": metadata, "spec": {"containers": []}, "status": {"phase": "Succeeded"}});
            to_workload(serde_json::from_value(pod).unwrap(), "haulout").is_some()
        };
        assert_eq!([None, Some(30), Some(0)].map(is_awaited), [false, true, false]);
    }
}
