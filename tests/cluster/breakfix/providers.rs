//! Reboots and terminations from outside the node: by a plug-in on loopback, and by hand.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use haulout_providers::proto::csp_provider_service_server::{CspProviderService, CspProviderServiceServer};
use haulout_providers::proto::*;
use haulout_sandbox::Event::*;
use haulout_sandbox::{FOREVER, Kind};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

use super::{delegates, repairs};
use crate::harness::Cluster;

const TERMINATE_NODE: Kind = Kind::new("janitor.dgxc.nvidia.com/v1alpha1", "TerminateNode");
/// The plug-in is too busy for the first request about this node.
const DELAYED: &str = "gpu-1";
/// It refuses every request about this one.
const UNKNOWN: &str = "gpu-2";

#[tokio::test]
async fn providers_people_and_other_controllers_repair_nodes() -> Result<()> {
    let mut cluster = Cluster::with_agents(7).await?;
    let (plugin, listener) = (Plugin::default(), TcpListener::bind("127.0.0.1:0").await?);
    let provider = json!({"plugin": {"endpoint": format!("http://{}", listener.local_addr()?)}});
    let service = CspProviderServiceServer::new(plugin.clone());
    let server = Server::builder().serve_with_incoming(service, TcpIncoming::from(listener));
    let _server = AbortOnDropHandle::new(tokio::spawn(server));
    cluster.enact("plugin", &[DELAYED, UNKNOWN, "gpu-3", "gpu-7"], 4, repair_by(provider)).await?;
    tokio::try_join!(
        a_busy_provider_is_asked_again(&cluster, DELAYED),
        a_provider_that_refuses_ends_in_a_call_for_a_person(&cluster, &plugin, UNKNOWN),
        the_node_of_a_terminated_machine_is_deleted(&cluster, &plugin, "gpu-3"),
        a_node_that_names_anothers_machine_gets_no_signal(&cluster, &plugin, "gpu-7"),
        in_manual_mode_somebody_else_sends_the_signal(&cluster, "gpu-4"),
        delegates::a_third_partys_kind_is_made_from_a_template(&cluster, "gpu-5"),
        delegates::a_custom_drain_is_asked_for(&cluster, "gpu-6"),
    )?;
    cluster.restart_operator(&[]).await?;
    tokio::try_join!(
        a_new_leader_does_not_signal_again_and_waits_for_a_new_boot(&cluster, &plugin, DELAYED),
        delegates::a_new_leader_waits_for_the_same_drain_and_then_reboots(&cluster, "gpu-6"),
    )?;
    cluster.ensure_quiet().await
}

fn repair_by(provider: Value) -> Value {
    json!({"mode": "Repair", "drain": {"mode": "Immediate"}, "repair": {"provider": provider}})
}

/// Field case reboot-04.
async fn a_busy_provider_is_asked_again(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.report_fault(node).await?;
    let name = cluster.until_made(Kind::REBOOT_NODE, node).await?.name().to_owned();
    let request = cluster.until_is(Kind::REBOOT_NODE, &name, "SignalSent").await?;
    assert_eq!(request.condition_text("SignalSent", "message"), "request-2");
    Ok(())
}

async fn a_new_leader_does_not_signal_again_and_waits_for_a_new_boot(
    cluster: &Cluster,
    plugin: &Plugin,
    node: &str,
) -> Result<()> {
    cluster.until("the plug-in has said that it is ready", async || Ok(plugin.count("ask", node) > 0)).await?;
    cluster.settle().await?;
    assert!(!cluster.until_made(Kind::REBOOT_NODE, node).await?.is("NodeReady"));

    cluster.node(node).reboot();
    assert_eq!(repairs(&cluster.until_incident(node, "AwaitingRecovery").await?), [["RebootNode", "Succeeded"]]);
    assert_eq!(plugin.count("reboot", node), 2);
    cluster.history(node).await?.ensure_none(&[WorkPodCreated])
}

/// Field case reboot-04.
async fn a_provider_that_refuses_ends_in_a_call_for_a_person(
    cluster: &Cluster,
    plugin: &Plugin,
    node: &str,
) -> Result<()> {
    cluster.report_fault(node).await?;
    let incident = cluster.until_saying(node, "NeedsPerson", "no repair is left").await?;
    assert!(incident.text("/status/message").contains("no such instance"), "{incident:?}");
    assert_eq!(repairs(&incident), [["RebootNode", "Failed"]; 2]);
    assert_eq!(plugin.count("reboot", node), 2);
    for request in cluster.about(Kind::REBOOT_NODE, node).await? {
        assert_eq!(["SignalSent", "NodeReady"].map(|it| request.condition_text(it, "status")), ["False"; 2]);
    }
    cluster.until_state(node, "remediation-failed").await.map(drop)
}

async fn the_node_of_a_terminated_machine_is_deleted(cluster: &Cluster, plugin: &Plugin, node: &str) -> Result<()> {
    cluster.run_workload("doomed", node).await?;
    cluster.report_edited(node, json!({"recommendedAction": "REPLACE_VM"})).await?;
    let name = cluster.until_made(TERMINATE_NODE, node).await?.name().to_owned();
    cluster.until_is(TERMINATE_NODE, &name, "SignalSent").await?;
    assert_eq!(cluster.find(Kind::WORKLOAD, "doomed").await?, None);
    assert!(cluster.get(Kind::NODE, node).await?.is_cordoned());

    cluster.node(node).set_downtime(FOREVER);
    cluster.node(node).reboot();
    cluster.until_gone(Kind::NODE, node).await?;
    let incident = cluster.until_incident(node, "NodeGone").await?;
    assert_eq!(repairs(&incident), [["TerminateNode", "Succeeded"]]);
    assert_eq!(plugin.count("terminate", node), 1);
    Ok(())
}

/// A kubelet chooses its own provider ID, and one machine has several spellings.
async fn a_node_that_names_anothers_machine_gets_no_signal(
    cluster: &Cluster,
    plugin: &Plugin,
    node: &str,
) -> Result<()> {
    let respelt = cluster.get(Kind::NODE, node).await?.text("/spec/providerID").to_uppercase();
    cluster.apply_spec(Kind::NODE, "victim", json!({"providerID": respelt})).await?;
    cluster.report_edited(node, json!({"recommendedAction": "REPLACE_VM"})).await?;
    cluster.until_saying(node, "NeedsPerson", "the Node victim has the same provider ID").await?;
    assert_eq!(plugin.count("terminate", node) + plugin.count("reboot", node), 0);
    cluster.kubectl("delete node victim").await.map(drop)
}

async fn in_manual_mode_somebody_else_sends_the_signal(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.enact_for(node, repair_by(json!({"manual": {}}))).await?;
    cluster.report_fault(node).await?;
    let incident = cluster.until_saying(node, "NeedsPerson", "SignalSent").await?;
    let name = incident.text("/status/repairs/0/name");
    let request = cluster.until_is(Kind::REBOOT_NODE, name, "ManualMode").await?;
    assert_eq!(request.condition_text("ManualMode", "reason"), "OutsideActorRequired");

    cluster.set_condition(&request, "SignalSent", "True").await?;
    cluster.until_saying(node, "Repairing", "rebooting").await?;
    cluster.node(node).reboot();
    cluster.until_phase(&incident, "AwaitingRecovery").await?;
    assert!(cluster.get(Kind::REBOOT_NODE, name).await?.is("NodeReady"));
    cluster.history(node).await?.ensure_none(&[WorkPodCreated])
}

/// Only counts its calls. The scenarios act on the nodes.
#[derive(Clone, Default)]
struct Plugin(Arc<Mutex<Vec<(&'static str, String)>>>);

impl Plugin {
    fn count(&self, method: &str, node: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|call| call.0 == method && call.1 == node).count()
    }

    /// Returns the request's id.
    fn take(&self, method: &'static str, node: &str) -> Result<String, Status> {
        self.0.lock().unwrap().push((method, node.to_owned()));
        match (method, node, self.count(method, node)) {
            ("reboot", DELAYED, 1) => Err(Status::unavailable("too busy")),
            (_, UNKNOWN, _) => Err(Status::not_found("no such instance")),
            (.., count) => Ok(format!("request-{count}")),
        }
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl CspProviderService for Plugin {
    async fn send_reboot_signal(&self, request: Request<SendRebootSignalRequest>) -> Answer<SendRebootSignalResponse> {
        Ok(Response::new(SendRebootSignalResponse { request_id: self.take("reboot", &request.get_ref().node_name)? }))
    }

    async fn is_node_ready(&self, request: Request<IsNodeReadyRequest>) -> Answer<IsNodeReadyResponse> {
        self.take("ask", &request.get_ref().node_name)?;
        Ok(Response::new(IsNodeReadyResponse { is_ready: true }))
    }

    async fn send_terminate_signal(
        &self,
        request: Request<SendTerminateSignalRequest>,
    ) -> Answer<SendTerminateSignalResponse> {
        let request_id = self.take("terminate", &request.get_ref().node_name)?;
        Ok(Response::new(SendTerminateSignalResponse { request_id }))
    }
}
