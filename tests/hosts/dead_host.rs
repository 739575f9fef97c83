//! A host that loses its power, and a stand-in for its BMC.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use haulout_sandbox::hosts::BASE_IMAGE;
use haulout_sandbox::manifests::object;
use haulout_sandbox::{Kind, NAMESPACE, Object};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Cluster, NODES, on_cluster};

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment").within("default");
const SYSTEM: &str = "/redfish/v1/Systems/{node}";
const RESET: &str = "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset";

/// The BMC of a machine that is off. It keeps the bodies of the resets that it is asked for.
fn bmc(resets: Arc<Mutex<Vec<String>>>) -> Router {
    let system = json!({"PowerState": "Off", "Actions": {"#ComputerSystem.Reset": {"target": RESET}}}).to_string();
    let reset = async move |body: String| {
        resets.lock().await.push(body);
        StatusCode::NO_CONTENT
    };
    Router::new().route(SYSTEM, get(async move || system)).route(RESET, post(reset))
}

/// One pod, which would wait five minutes for a dead node.
fn service() -> Value {
    let container = json!({"name": "main", "image": BASE_IMAGE, "command": ["sleep", "inf"]});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    let labels = json!({"app": "serve"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    object(DEPLOYMENT, "serve", spec)
}

async fn until_served_on(cluster: &Cluster, node: &str) -> Result<()> {
    let is_up = async || Ok(cluster.about(Kind::WORKLOAD, node).await?.iter().any(|pod| pod.is("Ready")));
    cluster.until(&format!("the service runs on {node}"), is_up).await
}

#[test]
#[ignore = "needs root"]
fn a_host_that_loses_power_is_turned_on_by_its_bmc_and_its_pod_runs_elsewhere_meanwhile() -> Result<()> {
    on_cluster(async |cluster| {
        let (listener, resets) = (cluster.listen()?, Arc::default());
        let endpoint = format!("http://{}{SYSTEM}", listener.local_addr()?);
        let _bmc = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, bmc(Arc::clone(&resets))).into_future()));
        let login = "--from-literal=username=admin --from-literal=password=admin";
        cluster.kubectl(&format!("create secret generic bmc --namespace={NAMESPACE} {login}")).await?;
        let provider = json!({"redfish": {"secret": "bmc", "endpoint": endpoint, "insecure": true}});
        let faults = json!({"mode": "Repair", "repair": {"provider": provider}});
        cluster.apply_spec(Kind::FLEET_POLICY, "default", json!({"faults": faults})).await?;

        let [other, node] = if cluster.leaders_node().await? == NODES[0] { NODES } else { [NODES[1], NODES[0]] };
        cluster.kubectl(&format!("cordon {other}")).await?;
        cluster.apply(&service()).await?;
        until_served_on(cluster, node).await?;
        cluster.kubectl(&format!("uncordon {other}")).await?;
        cluster.host(node).unplug().await?;
        // What the control plane would write a minute from now, as it would read ten minutes after that.
        let since = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(10));
        let unknown = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": since});
        let patch = json!({"status": {"conditions": [unknown]}});
        cluster.kubectl(&format!("patch node {node} --subresource=status -p {patch}")).await?;

        until_served_on(cluster, other).await?;
        cluster.until("the BMC is asked to reset it", async || Ok(!resets.lock().await.is_empty())).await?;
        cluster.host(node).plug_in()?;
        cluster.until_node(node, "is released", |it| Object::is_released(it) && it.is("Ready")).await?;
        cluster.until_in_service(node).await?;
        assert_eq!(*resets.lock().await, [r#"{"ResetType":"On"}"#]);
        assert_eq!(cluster.reboots().await?, NODES.map(|it| usize::from(it == node)));

        cluster.kubectl("delete deployment serve").await?;
        // The second operator has gone to the host that stayed up, and the other tests expect one on each.
        let doubled = cluster.pods("operator").await?.into_iter().filter(|pod| pod.text("/spec/nodeName") == other);
        let leader = cluster.get(Kind::LEASE, "haulout").await?;
        for standby in doubled.filter(|pod| !leader.text("/spec/holderIdentity").starts_with(pod.name())) {
            cluster.kubectl(&format!("delete pod --namespace={NAMESPACE} {}", standby.name())).await?;
        }
        cluster.until_haulout_is_ready().await
    })
}
