//! Annotates the node's pods with the GPUs that the kubelet gave them, so that a drain for one GPU can spare the rest.
//!
//! A pod without the annotation is taken to hold any GPU. So a late annotation is safe, and only a wrong one is not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use haulout_api::keys::nvsentinel::DEVICES;
use haulout_k8s::pod::{is_gpu_resource, node_of};
use haulout_proto::kubelet::pod_resources_lister_client::PodResourcesListerClient;
use haulout_proto::kubelet::{ListPodResourcesRequest, PodResources};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Endpoint;

const INTERVAL: Duration = Duration::from_secs(10);
/// The kubelet tells no UID, so only a second look finds a successor with the same name and GPUs.
const SECOND_LOOK: Duration = Duration::from_secs(600);
const ROUND_LIMIT: Duration = Duration::from_secs(60);

/// A pod's namespace and name.
type Name = (String, String);

pub(crate) struct Annotator {
    client: Client,
    node: String,
    socket: PathBuf,
    /// The annotations that needed nothing more, and since when.
    settled: BTreeMap<Name, (String, Instant)>,
}

impl Annotator {
    pub fn new(client: Client, node: String, socket: PathBuf) -> Self {
        Self { client, node, socket, settled: BTreeMap::new() }
    }

    /// Never ends.
    pub async fn run(mut self) {
        let mut complaint = None;
        loop {
            let round = timeout(ROUND_LIMIT, self.round()).await.context("the kubelet or the API server is silent");
            let trouble = round.flatten().err().map(|error| format!("{error:#}"));
            if let Some(cause) = trouble.as_ref().filter(|_| trouble != complaint) {
                tracing::warn!("cannot annotate pods with their GPUs, so a partial drain may spare none: {cause}");
            }
            complaint = trouble;
            sleep(INTERVAL).await;
        }
    }

    /// One pod's failure holds up no other.
    async fn round(&mut self) -> anyhow::Result<()> {
        let wanted = self.ask_kubelet().await?;
        self.settled.retain(|name, (text, since)| wanted.get(name) == Some(text) && since.elapsed() < SECOND_LOOK);
        let mut outcome = Ok(());
        for (name, text) in wanted {
            if self.settled.contains_key(&name) {
                continue;
            }
            match self.annotate(&name, &text).await.with_context(|| format!("pod {}/{}", name.0, name.1)) {
                Ok(true) => drop(self.settled.insert(name, (text, Instant::now()))),
                Ok(false) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// False if it is too early.
    async fn annotate(&self, name: &Name, text: &str) -> anyhow::Result<bool> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &name.0);
        let pod = pods.get_opt(&name.1).await?;
        let Some(pod) = pod.filter(|pod| node_of(pod) == Some(&self.node)) else { return Ok(true) };
        match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Succeeded" | "Failed") => return Ok(true),
            Some("Running") => {}
            // The kubelet leaves out the GPUs of init containers.
            _ => return Ok(false),
        }
        if pod.annotations().get(DEVICES).is_some_and(|stored| stored == text) {
            return Ok(true);
        }
        // The first answer may have been about an earlier pod of this name. The UID guards against a later one.
        if self.ask_kubelet().await?.get(name).is_none_or(|now| now != text) {
            return Ok(false);
        }
        let patch = json!({"metadata": {"uid": pod.uid(), "annotations": {DEVICES: text}}});
        pods.patch(&name.1, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(true)
    }

    /// On a new connection each time, since the kubelet makes a new socket as it starts.
    async fn ask_kubelet(&self) -> anyhow::Result<BTreeMap<Name, String>> {
        let socket = self.socket.display();
        let channel = async { Endpoint::from_shared(format!("unix://{socket}"))?.connect().await };
        let channel = channel.await.with_context(|| format!("no kubelet at {socket}; check --pod-resources-socket"))?;
        let answer = PodResourcesListerClient::new(channel).list(ListPodResourcesRequest {}).await;
        Ok(annotations(answer.context("the kubelet does not list its pods' resources")?.into_inner().pod_resources))
    }
}

/// Two pods of one name, of which one is on its way out, get the GPUs of both.
fn annotations(pods: Vec<PodResources>) -> BTreeMap<Name, String> {
    let mut held = BTreeMap::<Name, BTreeMap<String, BTreeSet<String>>>::new();
    for PodResources { namespace, name, containers } in pods {
        let devices = containers.into_iter().flat_map(|container| container.devices);
        for gpus in devices.filter(|it| is_gpu_resource(&it.resource_name) && !it.device_ids.is_empty()) {
            let resources = held.entry((namespace.clone(), name.clone())).or_default();
            resources.entry(gpus.resource_name).or_default().extend(gpus.device_ids);
        }
    }
    held.into_iter().map(|(name, devices)| (name, json!({"devices": devices}).to_string())).collect()
}
