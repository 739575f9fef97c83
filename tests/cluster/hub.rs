//! Reports about other nodes, maintenance requests and export, with real ServiceAccount tokens.
//!
//! A monitor on `gpu-1` reports about the other nodes. The policy only observes, so nothing here cordons.

mod callers;
mod export;
mod requests;

use std::path::Path;

use anyhow::{Context, Result, bail};
use haulout_agent::client::{self, report_as};
use haulout_proto::auth::{AGENT_AUDIENCE, MONITOR_AUDIENCE};
use haulout_sandbox::manifests::{self, fault, recovery};
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};
use tonic::{Code, Status};

use self::export::Sink;
use crate::harness::{Cluster, with};

const HOME: &str = "gpu-1";
const HUB: Kind = Kind::CONFIG_MAP;

struct Stage {
    cluster: Cluster,
    sink: Sink,
    /// An allow-listed token from a pod on `HOME`.
    trusted: String,
}

#[tokio::test]
async fn the_hub_takes_reports_and_requests_and_exports_every_event() -> Result<()> {
    let cluster = Cluster::idle(3, true).await?;
    for account in ["default/trusted", "default/plain", "haulout/haulout-agent"] {
        let (namespace, name) = account.split_once('/').context("no namespace")?;
        cluster.kubectl(&format!("create serviceaccount {name} --namespace {namespace}")).await?;
    }
    let agent = token(&cluster, "haulout/haulout-agent", Some(HOME), AGENT_AUDIENCE).await?;
    std::fs::write(cluster.node(HOME).hub_token_file(), agent)?;
    let trusted = token(&cluster, "default/trusted", Some(HOME), MONITOR_AUDIENCE).await?;
    let overrides = json!([{"name": "milder", "when": "event.message == 'override me'", "isFatal": false}]);
    let faults = json!({
        "enrichment": {"nodeLabels": ["kubernetes.io/hostname"]},
        "overrides": overrides,
        "dedup": {"window": "1h", "checks": ["Exported"]},
    });
    cluster.govern("all", &["gpu-1", "gpu-2", "gpu-3"], faults).await?;

    let mut stage = Stage { cluster, sink: Sink::start().await?, trusted };
    stage.restart_operator().await?;
    export::a_rollout_that_takes_no_node_out_is_exported(&stage).await.context("a rollout")?;
    faults_from_elsewhere_open_once_and_clear_in_both_objects(&mut stage).await.context("reports")?;
    callers::each_speaks_only_for_what_its_token_allows(&stage).await.context("callers")?;
    callers::the_hub_takes_no_agents_word(&stage).await.context("a lying agent")?;
    callers::a_node_keeps_its_own_faults_while_the_hub_is_out_of_reach(&stage).await.context("an outage")?;
    requests::each_holds_its_own_fault_until_it_is_deleted(&mut stage).await.context("requests")?;
    export::an_outage_of_the_sink_loses_nothing_and_keeps_ids(&mut stage).await.context("export")?;
    export::a_new_leader_has_sent_that_rollout_again(&stage).await.context("a rollout, again")?;
    stage.cluster.ensure_quiet().await?;

    stage.cluster.restart_operator(&[]).await?;
    stage.cluster.until_gone(HUB, "haulout-hub").await
}

async fn faults_from_elsewhere_open_once_and_clear_in_both_objects(stage: &mut Stage) -> Result<()> {
    stage.report(vec![fault("gpu-2")]).await?;
    let (report, node) = (stage.report_of("gpu-2").await?, stage.cluster.get(Kind::NODE, "gpu-2").await?);
    assert_eq!(report.text("/spec/nodeUID"), node.text("/metadata/uid"));
    assert_eq!(report.text("/metadata/ownerReferences/0/uid"), node.text("/metadata/uid"));
    assert_eq!(report.text("/spec/faults/0/bootID"), node.text("/status/nodeInfo/bootID"));

    // Field case scale-01: repeats cost no write, under this leader or the next.
    for _ in 0..2 {
        for _ in 0..5 {
            stage.report(vec![fault("gpu-2"); 20]).await?;
        }
        stage.restart_operator().await?;
    }
    assert_eq!(stage.cluster.writes()?.iter().filter(|write| write.resource == "nodereports").count(), 1);

    let unknown = stage.attempt(&[&bearer(&stage.trusted)], vec![fault("gpu-3"), fault("gpu-9/../gpu-3")]).await?;
    expect(unknown, Code::NotFound, "there is no Node \"gpu-9/../gpu-3\"");
    assert_eq!(stage.cluster.find(Kind::NODE_REPORT, "gpu-3").await?, None);

    // With the node's agent down, only `cleared` can say that its fault has ended.
    let cluster = &stage.cluster;
    cluster.report_fault("gpu-2").await?;
    let own = cluster.until_object(Kind::NODE_HEALTH, "gpu-2", "has the fault", |it| !it.faults().is_empty()).await?;
    cluster.node("gpu-2").kill_agent();
    stage.report(vec![recovery("gpu-2")]).await?;
    let report = stage.report_of("gpu-2").await?;
    assert!(report.faults().is_empty(), "{report:?}");
    assert_eq!(report["spec"]["cleared"], json!([own.faults()[0]["id"]]));
    cluster.node("gpu-2").start_agent()?;
    cluster.until_object(Kind::NODE_HEALTH, "gpu-2", "has dropped the fault", |it| it.faults().is_empty()).await?;
    cluster.until_object(Kind::NODE_REPORT, "gpu-2", "is pruned", |it| it["spec"]["cleared"].is_null()).await.map(drop)
}

impl Stage {
    /// Returns once the new leader has published its hub.
    async fn restart_operator(&mut self) -> Result<()> {
        let before = self.cluster.find(HUB, "haulout-hub").await?;
        let arguments = [
            "--hub-listen=127.0.0.1:0",
            "--hub-advertise=127.0.0.1",
            "--cross-node-service-account=system:serviceaccount:default:trusted",
            "--cluster-name=test",
            &format!("--cloudevents-url={}", self.sink.url),
        ];
        self.cluster.restart_operator(&arguments).await?;
        self.cluster.until_object(HUB, "haulout-hub", "is new", |it| Some(it) != before.as_ref()).await?;
        // An agent that has heard of no hub takes every caller for a local one.
        let probe = with(fault("gpu-2"), json!({"processingStrategy": "STORE_ONLY"}));
        let taken = async || Ok(self.attempt(&[&bearer(&self.trusted)], vec![probe.clone()]).await?.is_none());
        self.cluster.until("the agent has found the hub", taken).await
    }

    /// Sends a batch to the agent on `HOME` as a stock monitor does, again on `UNAVAILABLE`. Returns the refusal.
    async fn attempt(&self, headers: &[&str], events: Vec<Value>) -> Result<Option<Status>> {
        let socket = self.cluster.agent_socket(HOME).await?;
        let answered = async || {
            let refusal = send(&socket, headers, &events).await?;
            Ok(refusal.as_ref().is_none_or(|status| status.code() != Code::Unavailable).then_some(refusal))
        };
        self.cluster.wait_for("the agent gives its verdict", answered).await
    }

    async fn report(&self, events: Vec<Value>) -> Result<()> {
        self.attempt(&[&bearer(&self.trusted)], events).await?.map_or(Ok(()), |status| bail!("refused: {status}"))
    }

    async fn report_of(&self, node: &str) -> Result<Object> {
        self.cluster.get(Kind::NODE_REPORT, node).await
    }
}

async fn send(socket: &Path, headers: &[&str], events: &[Value]) -> Result<Option<Status>> {
    match report_as(socket, headers, serde_json::from_value(events.into())?).await {
        Ok(()) => Ok(None),
        Err(client::Error::Refused(status)) => Ok(Some(status)),
        Err(error) => Err(error.into()),
    }
}

/// A token of `NAMESPACE/NAME` that is bound to a new pod on `node`, or to one that no node takes.
pub async fn token(cluster: &Cluster, account: &str, node: Option<&str>, audience: &str) -> Result<String> {
    let (namespace, name) = account.split_once('/').context("no namespace")?;
    let pod_name = format!("{name}-{}", node.unwrap_or("nowhere"));
    let mut pod = manifests::workload(&pod_name, node.unwrap_or_default());
    pod["metadata"]["namespace"] = namespace.into();
    pod["spec"]["serviceAccountName"] = name.into();
    if node.is_none() {
        pod["spec"]["schedulerName"] = "none".into();
    }
    // Admission may not have heard of the ServiceAccount yet.
    cluster.until("the pod is created", async || Ok(cluster.apply(&pod).await.is_ok())).await?;
    let binding = format!("--bound-object-kind Pod --bound-object-name {pod_name}");
    let token = cluster.kubectl(&format!("create token {name} -n {namespace} --audience {audience} {binding}")).await?;
    Ok(token.trim().to_owned())
}

fn bearer(token: &str) -> String {
    format!("Bearer {token}")
}

#[track_caller]
fn expect(refusal: Option<Status>, code: Code, cause: &str) {
    let is_it = refusal.as_ref().is_some_and(|status| status.code() == code && status.message().contains(cause));
    assert!(is_it, "expected {code:?} for {cause:?}, got {refusal:?}");
}
