//! A test is judged by what its own template runs, whatever a webhook has added to its pod.

use haulout_health::text::one_line;
use haulout_planner::StartError;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;

use super::{CAUSE_LIMIT, at_the_latest, termination};
use crate::keys;

/// What a shell exits with for a command that it cannot run, or cannot find.
const NO_COMMAND: [i32; 2] = [126, 127];

fn own_containers(pod: &Pod) -> Option<impl Iterator<Item = &str>> {
    Some(pod.annotations().get(keys::TEST_CONTAINERS)?.split(','))
}

pub(super) fn is_test(pod: &Pod) -> bool {
    own_containers(pod).is_some()
}

pub(super) fn is_own(pod: &Pod, container: &str) -> bool {
    own_containers(pod).is_none_or(|mut own| own.any(|name| name == container))
}

/// The phase that the pod would have without the containers that were injected, once its own have ended.
pub(super) fn own_phase(pod: &Pod, status: &PodStatus) -> Option<&'static str> {
    let (own, injected): (Vec<_>, Vec<_>) =
        status.container_statuses.iter().flatten().partition(|it| is_own(pod, &it.name));
    let codes: Vec<_> = own.iter().map(|container| Some(termination(container)?.exit_code)).collect::<Option<_>>()?;
    (!injected.is_empty() && !codes.is_empty())
        .then(|| if codes.iter().all(|code| *code == 0) { "Succeeded" } else { "Failed" })
}

/// Why the failure of a test says nothing about its node, if it does not.
pub(super) fn excuse(status: &PodStatus, own: &[&ContainerStatus]) -> Option<StartError> {
    let of_container = |container: &&ContainerStatus| {
        let (name, end) = (&container.name, termination(container)?);
        let words = end.message.as_deref().unwrap_or_default();
        match end.reason.as_deref() {
            Some("OOMKilled") => Some(format!("container {name} ran out of memory; raise its limit")),
            Some("StartError" | "ContainerCannotRun") => Some(format!("container {name} did not start: {words}")),
            _ => NO_COMMAND.contains(&end.exit_code).then(|| format!("container {name} lacks a command: {words}")),
        }
    };
    let evicted = status.reason.as_deref().filter(|reason| *reason == "Evicted").and(status.message.clone());
    evicted.or_else(|| own.iter().find_map(of_container)).map(|cause| StartError::Other(one_line(&cause, CAUSE_LIMIT)))
}

/// The container whose output counts, and what it has left in `/dev/termination-log` if it succeeded. One that failed
/// has only the tail of its log there.
pub fn output_of(pod: &Pod) -> Option<(&str, Option<&str>)> {
    let name = own_containers(pod).and_then(|mut own| own.next()).or(pod
        .spec
        .as_ref()?
        .containers
        .first()
        .map(|it| &*it.name))?;
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let end = statuses.filter(|it| it.name == name).find_map(termination).filter(|end| end.exit_code == 0);
    Some((name, end.and_then(|end| end.message.as_deref()).filter(|message| !message.trim().is_empty())))
}

/// When a preflight check last failed in somebody's pod. Whoever owns the pod can make it say anything.
pub fn failed_preflight(pod: &Pod, now: Timestamp) -> Option<Timestamp> {
    let checks =
        pod.status.as_ref()?.init_container_statuses.iter().flatten().filter(|it| it.name.starts_with("preflight-"));
    let failed = checks.filter_map(termination).filter(|end| {
        end.exit_code != 0 || end.message.as_deref().is_some_and(|message| message.starts_with("haulout: fail"))
    });
    let stopped_by_user = pod.metadata.deletion_timestamp.is_some();
    let at = failed.filter(|_| !stopped_by_user).filter_map(|end| end.finished_at.as_ref()).max()?;
    Some(at_the_latest(pod, at.0).min(now))
}

#[cfg(test)]
mod tests {
    use haulout_planner::PodPhase;
    use serde_json::{Value, json};

    use super::*;
    use crate::pod::to_work_pod;

    fn ended(name: &str, code: i32, reason: &str) -> Value {
        json!({"name": name, "state": {"terminated": {"exitCode": code, "reason": reason}}})
    }

    #[test]
    fn only_the_templates_own_containers_can_blame_the_node() {
        let running = json!({"name": "proxy", "state": {"running": {}}});
        let waiting = json!({"name": "test", "state": {"waiting": {"reason": "PodInitializing"}}});
        for (phase, init, main, expected) in [
            ("Running", json!([]), json!([ended("test", 0, "Completed"), running]), "passed, and lingers"),
            ("Running", json!([]), json!([ended("test", 1, "Error"), running]), "failed, and lingers"),
            ("Failed", json!([]), json!([ended("test", 0, "Completed"), ended("proxy", 1, "Error")]), "passed"),
            ("Failed", json!([ended("vault", 1, "Error")]), json!([waiting]), "not run"),
            ("Failed", json!([]), json!([ended("test", 137, "OOMKilled")]), "not run"),
            ("Failed", json!([]), json!([ended("test", 127, "Error")]), "not run"),
            ("Failed", json!([]), json!([ended("test", 128, "StartError")]), "not run"),
            ("Failed", json!([]), json!([ended("test", 1, "Error")]), "failed"),
        ] {
            let status = json!({"phase": phase, "initContainerStatuses": init, "containerStatuses": main});
            let pod = json!({"metadata": {"annotations": {keys::TEST_CONTAINERS: "test"}}, "status": status});
            let pod = to_work_pod(&serde_json::from_value(pod).unwrap());
            let outcome = match pod.phase {
                PodPhase::Succeeded => "passed",
                _ if pod.was_rejected || pod.trouble.is_some() => "not run",
                _ => "failed",
            };
            assert_eq!(format!("{outcome}{}", if pod.lingers { ", and lingers" } else { "" }), expected, "{status}");
        }
    }
}
