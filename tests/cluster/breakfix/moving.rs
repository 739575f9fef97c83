//! Moving from NVSentinel: its settings, its running modules, and the nodes that it leaves quarantined.

use std::path::Path;

use anyhow::{Result, ensure};
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{self, CHECK, object};
use haulout_sandbox::{Kind, Outcome};
use serde_json::json;

use super::{GPU_RESET, GPUS, needs_reset, repairs};
use crate::harness::{Cluster, STATE_LABEL, with};

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/corpus/breakfix/config");
const DEPLOYMENTS: Kind = Kind::new("apps/v1", "Deployment").within("haulout");
/// The request for the reboot that NVSentinel has begun.
const REQUEST: &str = "maintenance-gpu-2-66c4f1";

#[tokio::test]
async fn nvsentinels_settings_and_quarantines_are_taken_over_once_it_has_stopped() -> Result<()> {
    let cluster = Cluster::with_agents(5).await?;
    let has_corpus = Path::new(CORPUS).is_dir();
    if !has_corpus {
        haulout_sandbox::skip(&format!("there is no {CORPUS}, so NVSentinel's settings are not tried"));
    }
    let (faulty, inherited) = ("gpu-1", "gpu-2");
    cluster.enact("ours", &[faulty, inherited], 2, json!({"mode": "Repair"})).await?;
    tokio::try_join!(nothing_is_touched_while_nvsentinel_runs(&cluster, faulty, inherited), async {
        if has_corpus { every_file_becomes_a_policy_that_is_accepted(&cluster).await } else { Ok(()) }
    })?;

    cluster.kubectl("-n haulout scale deployment fault-quarantine --replicas=0").await?;
    cluster.until_policy("ours", "RivalRunning", "False").await?;
    tokio::try_join!(
        cluster.until_incident(faulty, "AwaitingRecovery"),
        its_quarantine_is_adopted_with_the_reboot_under_way(&cluster, inherited),
        async { if has_corpus { combined_settings_drive_real_faults(&cluster).await } else { Ok(()) } },
    )?;
    cluster.ensure_quiet().await
}

async fn nothing_is_touched_while_nvsentinel_runs(cluster: &Cluster, faulty: &str, inherited: &str) -> Result<()> {
    let labels = json!({"app.kubernetes.io/name": "fault-quarantine"});
    let pod = json!({"nodeName": faulty, "containers": [{"name": "main", "image": "images.invalid/quarantine"}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let mut deployment = object(DEPLOYMENTS, "fault-quarantine", spec);
    deployment["metadata"]["labels"] = labels;
    cluster.apply(&deployment).await?;
    let why = cluster.until_policy("ours", "RivalRunning", "True").await?;
    assert!(why.contains("haulout/fault-quarantine") && why.contains("Scale it to zero"), "{why}");

    quarantine_as_nvsentinel_does(cluster, inherited).await?;
    cluster.report_fault(faulty).await?;
    cluster.until_event(faulty, Condition(CHECK, "True")).await?;
    cluster.settle().await?;
    let node = cluster.get(Kind::NODE, faulty).await?;
    assert!(node.is_released(), "{node:?}");
    assert_eq!(cluster.get(Kind::NODE, inherited).await?.annotation("haulout.dev/record"), None);
    assert!(cluster.writes()?.iter().all(|write| !write.resource.starts_with("rebootnodes")));
    Ok(())
}

async fn quarantine_as_nvsentinel_does(cluster: &Cluster, node: &str) -> Result<()> {
    let event = with(manifests::fault(node), json!({"recommendedAction": 24, "id": "66c4f1"}));
    let repair = json!({"maintenanceCR": REQUEST, "createdAt": "2026-08-20T12:01:00Z", "actionName": "RESTART_BM"});
    let taint = json!({"key": "example.com/gpu", "value": "bad", "effect": "NoSchedule"});
    let annotations = json!({
        "quarantineHealthEvent": json!([event]).to_string(),
        "quarantineHealthEventIsCordoned": "True",
        "quarantineHealthEventAppliedTaints": json!([taint]).to_string(),
        "latestFaultRemediationState": json!({"equivalenceGroups": {"restart": repair}}).to_string(),
    });
    let labels = json!({
        STATE_LABEL: "remediation-succeeded",
        "k8saas.nvidia.com/cordon-by": "NVSentinel",
        "k8saas.nvidia.com/cordon-reason": "Syslog-fatal-error-ruleset",
        "k8saas.nvidia.com/cordon-timestamp": "2026-08-20T12-00-00Z",
    });
    let patch = json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {"unschedulable": true, "taints": [taint]},
    });
    cluster.kubectl(&format!("patch node {node} --patch-file {}", cluster.file(node, patch)?)).await?;
    cluster.apply_spec(Kind::REBOOT_NODE, REQUEST, json!({"nodeName": node})).await?;
    cluster.set_condition(&cluster.get(Kind::REBOOT_NODE, REQUEST).await?, "SignalSent", "True").await
}

async fn its_quarantine_is_adopted_with_the_reboot_under_way(cluster: &Cluster, node: &str) -> Result<()> {
    let incident = cluster.until_saying(node, "Repairing", "rebooting").await?;
    cluster.node(node).reboot();
    let incident = cluster.until_phase(&incident, "AwaitingRecovery").await?;
    assert_eq!(repairs(&incident), [["RebootNode", "Succeeded"]]);
    assert_eq!(incident.text("/status/repairs/0/name"), REQUEST);
    let released = cluster.recover(node).await?;
    assert_eq!(released.label("k8saas.nvidia.com/uncordon-reason"), Some("Syslog-fatal-error-ruleset-removed"));
    let history = cluster.history(node).await?;
    assert_eq!([Cordoned, Rebooted, WorkPodCreated].map(|event| history.count(event)), [1, 1, 0]);
    Ok(())
}

async fn migrate(name: &str, paths: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_haulout"));
    let output =
        command.current_dir(CORPUS).args(["migrate", "nvsentinel", "--name", name]).args(paths).output().await?;
    ensure!(output.status.success(), "{paths:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

async fn every_file_becomes_a_policy_that_is_accepted(cluster: &Cluster) -> Result<()> {
    let (mut names, mut policies) = (Vec::new(), Vec::new());
    for entry in std::fs::read_dir(CORPUS)? {
        let path = entry?.file_name().to_string_lossy().into_owned();
        let kinds = ["quarantine", "drainer", "remediation", "overrides", "dedup", "nic", "object", "slurm"];
        if kinds.iter().any(|kind| path.starts_with(kind)) {
            policies.push(migrate(&path, &[&path]).await?);
            names.push(path);
        }
    }
    assert!(names.len() >= 12, "{names:?}");
    let file = cluster.file("migrated", policies.join("\n---\n"))?;
    cluster.kubectl(&format!("apply --validate=strict -f {file}")).await?;
    for name in &names {
        cluster.until_accepted(name).await?;
    }
    cluster.kubectl(&format!("delete --wait=false -f {file}")).await.map(drop)
}

async fn combined_settings_drive_real_faults(cluster: &Cluster) -> Result<()> {
    let paths =
        ["quarantine-default.toml", "drainer-mixed-modes.toml", "remediation-gpu-reset", "overrides-xid109.toml"];
    let file = cluster.file("default", migrate("default", &paths).await?)?;
    cluster.kubectl(&format!("apply --validate=strict -f {file}")).await?;
    cluster.kubectl(r#"patch fleetpolicy default --type=merge -p {"spec":{"maxUnavailable":3}}"#).await?;
    cluster.until_accepted("default").await?;
    tokio::try_join!(
        each_namespace_drains_in_its_own_mode(cluster, "gpu-3"),
        a_gpu_is_reset(cluster, "gpu-4"),
        suppressed_and_unmatched_faults_cordon_nothing(cluster, "gpu-5"),
    )?;
    Ok(())
}

async fn each_namespace_drains_in_its_own_mode(cluster: &Cluster, node: &str) -> Result<()> {
    let namespaces = ["test-immediate", "test-allow-completion", "test-delete-timeout", "gpu-operator"];
    // Each namespace's pod has the namespace's name.
    for namespace in namespaces {
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await?;
        let accounts = Kind::new("v1", "ServiceAccount").within(namespace);
        cluster.until_object(accounts, "default", "exists", |_| true).await?;
        cluster.run_on_gpu(namespace, namespace, node, GPUS[0]).await?;
    }
    let [immediate, completing, timed, system] = namespaces;
    cluster.report_fault(node).await?;
    cluster.until_event(node, Gone(immediate)).await?;
    for waited_for in [completing, timed] {
        cluster.until_saying(node, "Draining", waited_for).await?;
        assert_eq!(cluster.about(Kind::REBOOT_NODE, node).await?, []);
        cluster.node(node).set_pod(waited_for, Outcome::Succeed);
    }
    cluster.until_incident(node, "AwaitingRecovery").await?;
    let history = cluster.history(node).await?;
    history.ensure_order(&[Cordoned, Evicted(immediate), Succeeded(timed), WorkPodCreated, Rebooted])?;
    history.ensure_none(&[completing, timed, system].map(Terminating))?;
    let (stored, request) = (cluster.get(Kind::NODE, node).await?, cluster.until_made(Kind::REBOOT_NODE, node).await?);
    assert_eq!(stored.label("k8saas.nvidia.com/cordon-reason"), Some("Syslog-fatal-error-ruleset"));
    assert!(stored.annotation("latestFaultRemediationState").is_some_and(|state| state.contains(request.name())));
    assert_eq!(request.annotation("nvsentinel.nvidia.com/ttl"), Some("336h"));
    cluster.recover(node).await.map(drop)
}

async fn a_gpu_is_reset(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.report_edited(node, needs_reset()).await?;
    assert_eq!(repairs(&cluster.until_incident(node, "AwaitingRecovery").await?), [["GPUReset", "Succeeded"]]);
    assert_eq!(cluster.until_made(GPU_RESET, node).await?["spec"]["selector"]["uuids"], json!([GPUS[0]]));
    cluster.recover(node).await.map(drop)
}

async fn suppressed_and_unmatched_faults_cordon_nothing(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.report_edited(node, json!({"errorCode": ["109"]})).await?;
    cluster.report_edited(node, json!({"agent": "third-party", "checkName": "Unmatched"})).await?;
    let stored = cluster.until_is(Kind::NODE, node, "Unmatched").await?;
    assert!(!stored.is(CHECK) && stored.is_released(), "{stored:?}");
    Ok(())
}
