//! A sandbox, and large fleets of Nodes that have no kubelet.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::Result;
use axum::http::Method;
use futures::StreamExt;
use haulout_api::node_health::node_owner;
use haulout_proto::proto::HealthEvents;
use haulout_proto::proto::platform_connector_client::PlatformConnectorClient;
use haulout_sandbox::manifests::{self, object, package};
use haulout_sandbox::{Kind, NAMESPACE, Object, Operator, Options, Sandbox, Write};
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};

use crate::api::{self, HEALTHS, NODES, WORK_PODS};

/// The first simulated node, which has a real agent.
pub const REAL_NODE: &str = "gpu-1";
pub const ROLLOUT: &str = "tuning";
const CHECKS: usize = 12;
pub const CORDONED: &str = r#""unschedulable":true"#;

/// This build, unless `$HAULOUT_BINARY` names another.
pub fn binary() -> PathBuf {
    env::var_os("HAULOUT_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_haulout").into()).into()
}

/// Simulated nodes with agents, under a policy that quarantines and has room for every node.
pub async fn start(nodes: usize) -> Result<Sandbox> {
    let sandbox = Sandbox::start(Options { haulout: Some(binary()), nodes, agents: true }).await?;
    let faults = json!({"mode": "Quarantine", "drain": {"mode": "Immediate"}, "breaker": {"percent": 100}});
    sandbox.apply_spec(Kind::FLEET_POLICY, "default", json!({"maxUnavailable": "100%", "faults": faults})).await?;
    Ok(sandbox)
}

/// Returns once it has listed the cluster.
pub async fn operate(sandbox: &Sandbox) -> Result<Operator> {
    let operator = sandbox.start_operator(&[]).await?;
    sandbox.until_is(Kind::FLEET_POLICY, "default", "Accepted").await?;
    Ok(operator)
}

/// A monitor's connection to a node's agent.
#[derive(Clone)]
pub struct Monitor(PlatformConnectorClient<Channel>);

impl Monitor {
    pub async fn on(sandbox: &Sandbox, node: &str) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("unix://{}", sandbox.agent_socket(node).await?.display()))?;
        Ok(Self(PlatformConnectorClient::new(endpoint.connect().await?)))
    }

    pub async fn send(&mut self, batch: HealthEvents) -> Result<()> {
        self.0.health_event_occurred_v1(batch).await?;
        Ok(())
    }
}

pub fn batch(events: Vec<Value>) -> Result<HealthEvents> {
    let events: Vec<haulout_health::HealthEvent> = serde_json::from_value(events.into())?;
    Ok(HealthEvents { version: 1, events: events.into_iter().map(Into::into).collect() })
}

/// What bare nodes are copied from: the real node, and what its agent says when it is healthy and when it is faulty.
pub struct Pattern {
    node: Object,
    healthy: Object,
    faulty: Object,
}

pub struct BareNode {
    pub name: String,
    uid: String,
}

impl Pattern {
    /// No operator may run yet. The sandbox is left with no controllers, which would take a bare node for dead.
    pub async fn take(sandbox: &mut Sandbox) -> Result<Self> {
        sandbox.stop_bystanders();
        let mut monitor = Monitor::on(sandbox, REAL_NODE).await?;
        let mut report = async |event, is_faulty| {
            monitor.send(batch(vec![event])?).await?;
            let holds = |it: &Object| it["spec"]["faults"][0].is_object() == is_faulty;
            sandbox.until_object(Kind::NODE_HEALTH, REAL_NODE, "shows the event", holds).await
        };
        // Each check that has passed is a condition of the Node.
        for number in 0..CHECKS {
            let mut passed = manifests::recovery(REAL_NODE);
            passed["checkName"] = format!("GpuWatch{number}").into();
            report(passed, false).await?;
        }
        let faulty = report(manifests::fault(REAL_NODE), true).await?;
        let healthy = report(manifests::recovery(REAL_NODE), false).await?;
        Ok(Self { node: sandbox.get(Kind::NODE, REAL_NODE).await?, healthy, faulty })
    }

    /// Adds Nodes with about as many labels as the GPU Operator leaves, each with a `NodeHealth`.
    pub async fn multiply(&self, client: &Client, count: usize) -> Result<Vec<BareNode>> {
        api::each(count, async |number| self.add(client, number).await).await
    }

    pub async fn add(&self, client: &Client, number: usize) -> Result<BareNode> {
        let name = format!("bare-{number:06}");
        let mut labels = self.node["metadata"]["labels"].clone();
        for feature in 0..100 {
            labels[format!("feature.node.kubernetes.io/cpu-cpuid.FEATURE{feature}")] = "true".into();
        }
        labels["kubernetes.io/hostname"] = name.as_str().into();
        let (metadata, spec) =
            (json!({"name": name, "labels": labels}), json!({"providerID": format!("bare://{name}")}));
        let node = json!({"metadata": metadata, "spec": spec, "status": self.node["status"]});
        let uid = api::create(client, NODES, &node).await?.text("/metadata/uid").to_owned();
        // With no node controller, nothing else lifts the taint that a new Node gets.
        api::send(client, Method::PATCH, &format!("{NODES}/{name}"), &json!({"spec": {"taints": null}})).await?;
        let node = BareNode { name, uid };
        let mut health = object(Kind::NODE_HEALTH, &node.name, spec_for(&self.healthy, &node));
        health["metadata"]["ownerReferences"] = json!([node_owner(&node.name, &node.uid)]);
        api::create(client, HEALTHS, &health).await?;
        Ok(node)
    }

    /// Writes what the node's agent would.
    pub async fn fail(&self, client: &Client, node: &BareNode) -> Result<()> {
        report(client, node, spec_for(&self.faulty, node)).await
    }

    pub async fn recover(&self, client: &Client, node: &BareNode) -> Result<()> {
        let mut spec = spec_for(&self.healthy, node);
        spec["faults"] = json!([]);
        report(client, node, spec).await
    }
}

async fn report(client: &Client, node: &BareNode, spec: Value) -> Result<()> {
    api::send(client, Method::PATCH, &format!("{HEALTHS}/{}", node.name), &json!({"spec": spec})).await.map(drop)
}

fn spec_for(health: &Object, node: &BareNode) -> Value {
    let mut spec = health["spec"].clone();
    spec["nodeUID"] = node.uid.as_str().into();
    for fault in spec.get_mut("faults").and_then(Value::as_array_mut).into_iter().flatten() {
        (fault["id"], fault["event"]["nodeName"]) = (node.uid.as_str().into(), node.name.as_str().into());
    }
    spec
}

/// Three packages that need no interrupt, for every bare node at once.
pub fn rollout() -> Value {
    let packages = json!({"audit": package("audit"), "limits": package("limits"), "sysctl": package("sysctl")});
    rollout_of(ROLLOUT, packages)
}

pub fn rollout_of(name: &str, packages: Value) -> Value {
    let selector = json!({"matchLabels": {"feature.node.kubernetes.io/cpu-cpuid.FEATURE0": "true"}});
    object(Kind::NODE_WRIGHT, name, json!({"nodeSelectors": selector, "packages": packages}))
}

/// Stands in for every bare node's kubelet: a work pod succeeds as soon as it exists.
pub fn finish_work_pods(client: Client) -> AbortOnDropHandle<()> {
    let pods = Api::<PartialObjectMeta<Pod>>::namespaced(client.clone(), NAMESPACE);
    // The API server ends a watch that falls behind, and a watcher takes it up again.
    let pending = watcher(pods, watcher::Config::default().fields("status.phase=Pending")).default_backoff();
    let finish = move |pod: watcher::Result<PartialObjectMeta<Pod>>| {
        let client = client.clone();
        async move {
            let finished = async { succeed(&client, &pod?.name_any()).await };
            finished.await.unwrap_or_else(|error| eprintln!("cannot finish a work pod: {error:#}"));
        }
    };
    AbortOnDropHandle::new(tokio::spawn(pending.applied_objects().for_each_concurrent(api::CLIENTS, finish)))
}

pub async fn succeed(client: &Client, pod: &str) -> Result<()> {
    let status = json!({"status": {"phase": "Succeeded"}});
    api::send(client, Method::PATCH, &format!("{WORK_PODS}/{pod}/status"), &status).await.map(drop)
}

/// For instance `3 (patch nodes 200: 2, patch nodes 409: 1)`.
pub fn tally(writes: &[Write]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for Write { verb, resource, code, .. } in writes {
        *counts.entry(format!("{verb} {resource} {code}")).or_default() += 1;
    }
    let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{kind}: {count}")).collect();
    format!("{} ({})", writes.len(), counts.join(", "))
}
