//! Other controllers on the same nodes, under the chart's admission policies.

use anyhow::{Result, ensure};
use futures::FutureExt;
use haulout_sandbox::manifests::rebooting_package;
use haulout_sandbox::{Event, Kind, Object, Outcome};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use crate::chart::CHART;
use crate::harness::{Cluster, OperatorIs, all_hold};

const DRIVER: &str = "system:serviceaccount:gpu-operator:nvidia-driver";
const BOT: &str = "system:serviceaccount:gpu-operator:chat-bot";

/// A ServiceAccount that may do anything to nodes.
struct Controller(Api<Node>);

impl Controller {
    fn new(cluster: &Cluster, user: &str) -> Result<Self> {
        Ok(Self(Api::all(cluster.identity(user, "controllers")?.client)))
    }

    /// As the GPU Operator's driver manager sends it.
    async fn patch(&self, node: &str, spec: Value) -> kube::Result<Node> {
        let params = PatchParams { field_manager: Some("driver-manager".to_owned()), ..PatchParams::default() };
        self.0.patch(node, &params, &Patch::Strategic(json!({"spec": spec}))).await
    }

    async fn uncordon(&self, node: &str) -> kube::Result<Node> {
        self.patch(node, json!({"unschedulable": null})).await
    }

    async fn ensure_refused(&self, node: &str, holder: &str) -> Result<()> {
        let refusal = self.uncordon(node).await.err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(refusal.contains(&format!("Haulout holds this node for {holder}")), "{node}: {refusal:?}");
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_person_releases_a_node() -> Result<()> {
    let mut cluster = Cluster::with_agents(7).await?;
    let people = format!("--set=admissionPolicies.people={{{BOT}}}");
    cluster.helm(&["install", "haulout", CHART, "--namespace=haulout", "--skip-crds", &people]).await?;
    cluster.kubectl("create clusterrolebinding controllers --clusterrole cluster-admin --group controllers").await?;
    let driver = Controller::new(&cluster, DRIVER)?;
    let (params, undo) = (PatchParams::default().dry_run(), Patch::Merge(json!({"spec": {"unschedulable": null}})));
    cluster.apply_spec(Kind::NODE_HOLD, "first", json!({"nodeName": "gpu-7", "reason": "cables"})).await?;
    cluster.until_event("gpu-7", Event::Cordoned).await?;
    let is_refused = async || Ok(driver.0.patch("gpu-7", &params, &undo).await.is_err_and(|it| is_ours(&it)));
    cluster.until("the policy takes effect", is_refused).await?;

    let it = &cluster;
    all_hold([
        ("lift-01", a_lasting_fault_gets_two_reboots_and_then_a_person(it, &driver, "gpu-1").boxed_local()),
        ("lift-02", a_bad_kernel_stops_at_the_first_node(it, &driver, ["gpu-2", "gpu-3"]).boxed_local()),
        ("its cordon first", its_own_cordon_ends_with_ours(it, &driver, "gpu-4").boxed_local()),
        ("each phase", a_person_cancels_at_each_phase(it, &driver, "gpu-5").boxed_local()),
        ("taints", a_taint_is_guarded_and_a_named_account_is_a_person(it, &driver, "gpu-6").boxed_local()),
    ])
    .await?;

    cluster.uncordon("gpu-1", OperatorIs::Down).await?;
    cluster.until_incident("gpu-1", "Cancelled").await.map(drop)
}

fn is_ours(refusal: &kube::Error) -> bool {
    refusal.to_string().contains("Haulout holds")
}

async fn a_lasting_fault_gets_two_reboots_and_then_a_person(
    cluster: &Cluster,
    driver: &Controller,
    node: &str,
) -> Result<()> {
    cluster.govern(node, &[node], json!({"mode": "Repair"})).await?;
    cluster.report_fault(node).await?;
    for boots in 1..=2 {
        let has_booted = async || Ok(cluster.history(node).await?.count(Event::Rebooted) == boots);
        cluster.until("the node is rebooted", has_booted).await?;
        driver.ensure_refused(node, "incident/").await?;
        cluster.until_incident(node, "AwaitingRecovery").await?;
        cluster.report_fault(node).await?;
    }
    cluster.until_incident(node, "NeedsPerson").await?;
    let history = cluster.history(node).await?;
    ensure!([Event::Rebooted, Event::Uncordoned].map(|event| history.count(event)) == [2, 0], "{history}");
    Ok(())
}

async fn a_bad_kernel_stops_at_the_first_node(cluster: &Cluster, driver: &Controller, nodes: [&str; 2]) -> Result<()> {
    let [canary, other] = nodes;
    let template = json!({"spec": {"containers": [{"name": "diag", "image": "images.invalid/dcgm"}]}});
    let validation = json!({"after": ["Rollout"], "tests": [{"name": "dcgm", "template": template}]});
    cluster.pool(&nodes, json!({"maxUnavailable": 1, "validation": validation})).await?;
    cluster.node(canary).set_container("diag", Outcome::Hold);
    cluster.roll_out("kernel", &nodes, json!({"packages": {"kernel": rebooting_package("kernel")}})).await?;
    cluster.until_event(canary, Event::Started("diag")).await?;
    driver.ensure_refused(canary, "rollout/kernel").await?;
    cluster.node(canary).set_container("diag", Outcome::Fail(1));
    cluster.until_rollout(Kind::NODE_WRIGHT, "kernel", "erroring").await?;
    driver.ensure_refused(canary, "rollout/kernel").await?;
    cluster.history(other).await?.ensure_none(&[Event::Cordoned, Event::WorkPodCreated])
}

/// The driver manager does not try again, so its cordon must end when ours does.
async fn its_own_cordon_ends_with_ours(cluster: &Cluster, driver: &Controller, node: &str) -> Result<()> {
    cluster.govern(node, &[node], json!({"mode": "Quarantine"})).await?;
    driver.patch(node, json!({"unschedulable": true})).await?;
    cluster.report_fault(node).await?;
    cluster.until_incident(node, "Quarantined").await?;
    driver.ensure_refused(node, "incident/").await?;
    cluster.report_recovery(node).await?;
    cluster.until_event(node, Event::Uncordoned).await?;

    // A node that Haulout does not hold is none of the policy's business.
    driver.patch(node, json!({"unschedulable": true})).await?;
    Ok(driver.uncordon(node).await.map(drop)?)
}

async fn a_person_cancels_at_each_phase(cluster: &Cluster, driver: &Controller, node: &str) -> Result<()> {
    cluster.govern(node, &[node], json!({"mode": "Repair"})).await?;
    cluster.run_workload("job", node).await?;
    cluster.node(node).set_container("interrupt", Outcome::Hold);
    for (round, phase) in ["Draining", "Repairing", "AwaitingRecovery"].into_iter().enumerate() {
        cluster.report_edited(node, json!({"errorCode": [round.to_string()]})).await?;
        let incident = cluster.until_incident(node, phase).await?;
        driver.ensure_refused(node, "incident/").await?;
        cluster.kubectl(&format!("uncordon {node}")).await?;
        cluster.until_in_phase(Kind::INCIDENT, incident.name(), "Cancelled").await?;
        cluster.kubectl("delete pod job --ignore-not-found").await?;
        if phase == "Repairing" {
            // A reboot that has begun is let end.
            cluster.node(node).set_container("interrupt", Outcome::Succeed);
            let is_idle = |it: &Object| it.annotation("haulout.dev/record").is_none_or(|it| !it.contains("runs"));
            cluster.until_node(node, "has no work left", is_idle).await?;
        }
    }
    Ok(())
}

async fn a_taint_is_guarded_and_a_named_account_is_a_person(
    cluster: &Cluster,
    driver: &Controller,
    node: &str,
) -> Result<()> {
    let taint = json!({"key": "example.com/gpu", "value": "bad", "effect": "NoSchedule"});
    let rule = json!({"name": "fatal", "all": [{"event": "event.isFatal"}], "taint": taint});
    cluster.govern(node, &[node], json!({"mode": "Quarantine", "rules": [rule]})).await?;
    cluster.report_fault(node).await?;
    cluster.until_incident(node, "Quarantined").await?;
    ensure!(driver.patch(node, json!({"taints": []})).await.is_err_and(|it| is_ours(&it)), "the taint was removed");
    Controller::new(cluster, BOT)?.uncordon(node).await?;
    cluster.until_incident(node, "Cancelled").await.map(drop)
}
