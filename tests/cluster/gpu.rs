//! An agent on a GPU node, with stand-ins for NVML and for the kubelet's pod-resources API.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::pin::pin;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use futures::TryStreamExt;
use haulout_agent::Agent;
use haulout_api::NodeHealth;
use haulout_proto::kubelet::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use haulout_proto::kubelet::{
    ContainerDevices, ContainerResources, ListPodResourcesRequest, ListPodResourcesResponse, PodResources,
};
use haulout_sandbox::{Kind, Object, manifests};
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::{Api, Patch, PatchParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::chart::CHART;
use crate::harness::Cluster;

const NODE: &str = "gpu-1";
const GPU: &str = "0000:3b:00.0";
const DEVICES: &str = "dgxc.nvidia.com/devices";
const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

#[tokio::test]
async fn an_agent_reports_its_gpus_and_may_annotate_its_own_pods_with_them_and_no_more() -> Result<()> {
    let cluster = Cluster::idle(2, true).await?;
    a_memory_error_reaches_node_health(&cluster, "gpu-2").await?;
    the_inventory_outlasts_the_gpu_and_the_agent(&cluster, "gpu-2").await?;

    cluster.node(NODE).kill_agent();

    cluster.helm(&["upgrade", "--install", "haulout", CHART, "--namespace=haulout"]).await?;
    for (name, node) in [("training", NODE), ("plain", NODE), ("elsewhere", "gpu-2")] {
        cluster.run_workload(name, node).await?;
    }
    let agent = agents_client(&cluster).await?;
    the_policy_allows_only_the_annotation(&cluster, Api::namespaced(agent.clone(), "default")).await?;
    pods_are_annotated(&cluster, agent).await
}

async fn a_memory_error_reaches_node_health(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.node(node).kill_agent();
    let root = cluster.node(node).host_root();
    let (card, libraries) = (root.join("sys/bus/pci/devices").join(GPU), root.join("usr/lib64"));
    fs::create_dir_all(&card)?;
    for (name, value) in [("vendor", "0x10de"), ("class", "0x030200"), ("device", "0x2330")] {
        fs::write(card.join(name), value)?;
    }
    symlink("../../drivers/nvidia", card.join("driver"))?;
    fs::create_dir_all(libraries.join("state"))?;
    fs::write(libraries.join(format!("state/{GPU}.ecc")), "1")?;
    fs::create_dir_all(root.join("sys/class/dmi/id"))?;
    fs::write(root.join("sys/class/dmi/id/product_serial"), "7XK2Q34\n")?;
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", &format!("{REPOSITORY}/crates/monitors/tests/monitors/gpu/nvml.c"), "-ldl", "-o"]);
    ensure!(cc.arg(libraries.join("libnvidia-ml.so.1")).status()?.success(), "cannot compile the stand-in");
    cluster.node(node).start_agent()?;

    let shows_it = |it: &Object| {
        it.text("/spec/monitors/gpu/state") == "Watching"
            && it.text("/spec/faults/0/event/errorCode/0") == "DCGM_FR_VOLATILE_DBE_DETECTED"
    };
    cluster.until_object(Kind::NODE_HEALTH, node, "shows the error", shows_it).await?;
    let metadata: Value = serde_json::from_slice(&fs::read(root.join("var/lib/nvsentinel/gpu_metadata.json"))?)?;
    assert_eq!([&metadata["node_name"], &metadata["gpus"][0]["pci_address"]], [node, GPU]);
    Ok(())
}

async fn the_inventory_outlasts_the_gpu_and_the_agent(cluster: &Cluster, node: &str) -> Result<()> {
    let inventory = json!({
        "serial": "7XK2Q34", "chassisSerial": "1820425190259", "driverVersion": "570.86.15",
        "gpus": [{"uuid": "GPU-0", "serial": "165", "model": "H100", "pciAddress": GPU}],
    });
    let before = cluster.get(Kind::NODE_HEALTH, node).await?;
    assert_eq!(before["spec"]["inventory"], inventory);

    // Every version must have it, or a restart would cost two writes.
    cluster.node(node).kill_agent();
    fs::remove_dir_all(cluster.node(node).host_root().join("sys/bus/pci/devices").join(GPU))?;
    let reports = Api::<NodeHealth>::all(cluster.client());
    let only_it = WatchParams::default().fields(&format!("metadata.name={node}"));
    let mut versions = pin!(reports.watch(&only_it, before.text("/metadata/resourceVersion")).await?);
    cluster.node(node).start_agent()?;
    cluster.report_fault(node).await?;
    let shows_it = |it: &Object| it["spec"]["faults"].to_string().contains("SysLogsXIDError");
    let after = cluster.until_object(Kind::NODE_HEALTH, node, "is written again", shows_it).await?;
    while let Some(WatchEvent::Modified(report)) = versions.try_next().await? {
        assert_eq!(json!(report.spec.inventory), inventory);
        if report.metadata.generation == after["metadata"]["generation"].as_i64() {
            return Ok(());
        }
    }
    bail!("the watch ended early")
}

/// The chart's ServiceAccount, with a token that is bound to `NODE`.
async fn agents_client(cluster: &Cluster) -> Result<Client> {
    let mut pod = manifests::workload("agent", NODE);
    pod["metadata"]["namespace"] = "haulout".into();
    pod["spec"]["serviceAccountName"] = "haulout-agent".into();
    cluster.apply(&pod).await?;
    let create = "create token haulout-agent -n haulout --bound-object-kind Pod --bound-object-name agent";
    cluster.client_with_token(cluster.kubectl(create).await?.trim())
}

async fn the_policy_allows_only_the_annotation(cluster: &Cluster, pods: Api<Pod>) -> Result<()> {
    cluster.kubectl("annotate pod training example.com/kept=yes").await?;
    let patch = async |pod: &str, patch: &Value| {
        pods.patch(pod, &PatchParams::default().dry_run(), &Patch::Strategic(patch)).await
    };
    let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": NODE, "uid": "1"});
    for (pod, edit) in [
        ("elsewhere", annotate(DEVICES, "{}".into())),
        ("training", annotate("example.com/added", "yes".into())),
        ("training", annotate("example.com/kept", "no".into())),
        ("training", annotate("example.com/kept", Value::Null)),
        ("training", json!({"metadata": {"labels": {"app": "other"}}})),
        ("training", json!({"metadata": {"finalizers": ["example.com/stay"]}})),
        ("training", json!({"metadata": {"ownerReferences": [owner]}})),
        ("training", json!({"spec": {"containers": [{"name": "main", "image": "images.invalid/other"}]}})),
    ] {
        // RBAC and the policy each take effect a moment after they are stored.
        let is_refused = async || Ok(patch(pod, &edit).await.is_err_and(|it| it.to_string().contains("an agent may")));
        cluster.until(&format!("{edit} is refused for {pod}"), is_refused).await?;
    }
    patch("training", &annotate(DEVICES, "{}".into())).await?;
    Ok(())
}

async fn pods_are_annotated(cluster: &Cluster, client: Client) -> Result<()> {
    let host = tempfile::tempdir()?;
    let training = |gpu| {
        let gpus = [("nvidia.com/gpu", gpu), ("nvidia.com/gpu", "GPU-0"), ("nvidia.com/gpu", gpu), ("rdma/ib", "0")];
        holding("training", &gpus)
    };
    let others = [holding("plain", &[("rdma/ib", "1")]), holding("elsewhere", &[("nvidia.com/gpu", "GPU-9")])];
    let kubelet = Kubelet(watch::Sender::new([&others[..], &[training("GPU-1")]].concat()));
    let _server = kubelet.clone().serve(&host.path().join("var/lib/kubelet/pod-resources"))?;

    // An agent asks as it starts, so a new one spares the test a wait.
    let run_until_training_has = async |gpus: &str| {
        let shutdown = CancellationToken::new();
        let agent = Agent::bind(options(host.path())?).await?.serve(client.clone(), shutdown.clone());
        let expected = format!(r#"{{"devices":{{"nvidia.com/gpu":{gpus}}}}}"#);
        let wait = async {
            let _stop = shutdown.clone().drop_guard();
            let has_them = |it: &Object| it.annotation(DEVICES) == Some(&expected);
            cluster.until_object(Kind::WORKLOAD, "training", "has its GPUs", has_them).await
        };
        tokio::try_join!(agent, wait).map(drop)
    };
    run_until_training_has(r#"["GPU-0","GPU-1"]"#).await?;
    kubelet.0.send_modify(|pods| pods[2] = training("GPU-2"));
    run_until_training_has(r#"["GPU-0","GPU-2"]"#).await?;

    // The agent goes by name, so it has passed these.
    for name in ["elsewhere", "plain"] {
        assert_eq!(cluster.get(Kind::WORKLOAD, name).await?.annotation(DEVICES), None, "{name}");
    }
    Ok(())
}

fn options(host: &Path) -> Result<haulout_agent::Options> {
    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        options: haulout_agent::Options,
    }
    let paths = [("host-root", ""), ("socket", "agent.sock"), ("state-dir", "state"), ("hub-token-file", "token")];
    let paths = paths.map(|(flag, name)| format!("--{flag}={}", host.join(name).display()));
    let rest = ["agent", "--node", NODE, "--listen=127.0.0.1:0"].map(str::to_owned);
    Ok(Arguments::try_parse_from(rest.into_iter().chain(paths))?.options)
}

/// A pod with a container for each device.
fn holding(pod: &str, devices: &[(&str, &str)]) -> PodResources {
    let containers = devices.iter().map(|&(resource, id)| ContainerResources {
        devices: vec![ContainerDevices { resource_name: resource.to_owned(), device_ids: vec![id.to_owned()] }],
    });
    PodResources { name: pod.to_owned(), namespace: "default".to_owned(), containers: containers.collect() }
}

#[derive(Clone)]
struct Kubelet(watch::Sender<Vec<PodResources>>);

impl Kubelet {
    fn serve(self, folder: &Path) -> Result<impl Sized + use<>> {
        fs::create_dir_all(folder)?;
        let connections = UnixListenerStream::new(UnixListener::bind(folder.join("kubelet.sock"))?);
        let server = tonic::transport::Server::builder().add_service(PodResourcesListerServer::new(self));
        Ok(AbortOnDropHandle::new(tokio::spawn(server.serve_with_incoming(connections))))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Kubelet {
    async fn list(&self, _: Request<ListPodResourcesRequest>) -> Result<Response<ListPodResourcesResponse>, Status> {
        Ok(Response::new(ListPodResourcesResponse { pod_resources: self.0.borrow().clone() }))
    }
}
