//! The cluster that the tests share, and the few moves that most of them make.

use std::sync::LazyLock;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use haulout_sandbox::hosts::{BASE_IMAGE, Hosts};
use haulout_sandbox::manifests::object;
use haulout_sandbox::{Kind, NAMESPACE, Object, Timeline, repository};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

use crate::images;

pub const NODES: [&str; 2] = ["gpu-1", "gpu-2"];

/// The cluster's watches and relays outlive any one test, so their runtime has to as well.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime starts"));

/// A test takes the cluster out, and puts it back only if it passes. So no failure spreads to the next test.
static SHARED: Mutex<Option<Cluster>> = Mutex::const_new(None);

/// Runs a test on the shared cluster, with the chart installed and both nodes in service.
///
/// The hosts keep what earlier tests did to them, a rollout's flags included, so each rollout needs its own name.
pub fn on_cluster(test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    take_turn(Needs::Chart, test)
}

/// Runs a test on a new cluster, which has the image but has never seen the chart.
pub fn on_new_cluster(test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    take_turn(Needs::NewCluster, test)
}

#[derive(PartialEq)]
enum Needs {
    Chart,
    NewCluster,
}

fn take_turn(needs: Needs, test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    RUNTIME.block_on(async {
        let mut shared = SHARED.lock().await;
        let mut cluster = match shared.take().filter(|_| needs == Needs::Chart) {
            Some(cluster) => cluster,
            None => Cluster::start().await?,
        };
        let turn = async {
            cluster.prepare(needs).await?;
            test(&mut cluster).await?;
            cluster.ensure_nothing_was_forbidden()?;
            cluster.clear().await
        };
        turn.await.map_err(|error| anyhow!("{error:#}\n{}", cluster.host_logs()))?;
        *shared = Some(cluster);
        Ok(())
    })
}

#[derive(derive_more::Deref)]
pub struct Cluster {
    #[deref]
    hosts: Hosts,
    pub image_size: images::Size,
    has_crds: bool,
    /// Where the timeline and each host's count of boots stood when this test began.
    start: (u64, Vec<usize>),
}

impl Cluster {
    async fn start() -> Result<Self> {
        let hosts = Hosts::start(2, images::BINARY.as_ref()).await?;
        let image_size = images::load_haulout(&hosts).await?;
        for host in hosts.hosts() {
            host.write("/usr/bin/nvidia-smi", "755", include_str!("nvidia-smi.sh")).await?;
        }
        Ok(Self { hosts, image_size, has_crds: false, start: Default::default() })
    }

    async fn prepare(&mut self, needs: Needs) -> Result<()> {
        for host in self.hosts.hosts() {
            host.ensure_isolated().await?;
        }
        if needs == Needs::Chart && self.pods("operator").await?.is_empty() {
            self.install(&[]).await?;
        }
        self.start = (self.timeline().await?.revision(), self.boots().await?);
        Ok(())
    }

    /// Removes what a test applied, and waits until the operator has let go of the nodes.
    async fn clear(&self) -> Result<()> {
        // A rollout stays until its packages are uninstalled. Unlike kubectl's wait, ours ends, and with a report.
        self.kubectl("delete nodewrights,skyhooks,fleetpolicies,rebootnodes --all --wait=false").await?;
        for kind in [Kind::NODE_WRIGHT, Kind::SKYHOOK] {
            self.until(&format!("every {kind} is gone"), async || Ok(self.list(kind).await?.is_empty())).await?;
        }
        self.kubectl("delete pods --all --namespace=default").await?;
        self.kubectl("delete pods --namespace=haulout --selector=app.kubernetes.io/managed-by=haulout").await?;
        for node in NODES {
            self.until_in_service(node).await?;
        }
        Ok(())
    }

    /// The operator retries a refused write, so a gap in the chart's RBAC need not fail a test by itself.
    fn ensure_nothing_was_forbidden(&self) -> Result<()> {
        let forbidden: Vec<_> = self.writes()?.into_iter().filter(|write| write.code == 403).collect();
        ensure!(forbidden.is_empty(), "the chart's RBAC forbids the operator these writes: {forbidden:#?}");
        Ok(())
    }

    /// Installs or upgrades the chart with these further arguments, and waits until it is ready.
    pub async fn install(&mut self, arguments: &[&str]) -> Result<()> {
        let (chart, (image, tag)) = (repository("charts/haulout").display().to_string(), images::HAULOUT);
        let values = format!(
            "image.repository={image},image.tag={tag},operator.stageRetries=0,operator.packagePullPolicy=IfNotPresent"
        );
        let install = ["upgrade", "--install", "haulout", &chart, "--namespace", NAMESPACE, "--set", &values];
        self.helm(&[&install[..], &["--wait", "--timeout=2m"], arguments].concat()).await?;
        if !std::mem::replace(&mut self.has_crds, true) {
            self.hosts.follow_incidents().await?;
        }
        self.until_haulout_is_ready().await
    }

    /// Waits until both operators and both agents are ready, and one operator leads.
    pub async fn until_haulout_is_ready(&self) -> Result<()> {
        for component in ["operator", "agent"] {
            let ready = async || Ok(self.pods(component).await?.iter().filter(|pod| pod.is("Ready")).count() == 2);
            self.until(&format!("two {component} pods are ready"), ready).await?;
        }
        self.writes_across(1).await.map(drop)
    }

    /// The chart's pods of one component: `operator` or `agent`.
    pub async fn pods(&self, component: &str) -> Result<Vec<Object>> {
        let mut pods = self.list(Kind::WORK_POD).await?;
        pods.retain(|pod| pod.label("app.kubernetes.io/component") == Some(component));
        Ok(pods)
    }

    /// The node that runs the leader.
    pub async fn leaders_node(&self) -> Result<String> {
        let lease = self.get(Kind::LEASE, "haulout").await?;
        let (pod, _) = lease.text("/spec/holderIdentity").split_once('_').context("nobody holds the Lease")?;
        Ok(self.get(Kind::WORK_POD, pod).await?.text("/spec/nodeName").to_owned())
    }

    /// Gives the hosts an example's image, labels the nodes for it, and returns its rollout, not yet applied.
    pub async fn example(&self, name: &str) -> Result<Value> {
        let folder = repository("examples").join(name);
        let rollout: Value = serde_saphyr::from_str(&std::fs::read_to_string(folder.join("rollout.yaml"))?)?;
        images::load_package(self, &rollout["spec"]["packages"][name], &folder).await?;
        self.kubectl(&format!("label nodes --all example.com/{name}=true")).await?;
        Ok(rollout)
    }

    /// Applies a `NodeWright`, and waits until it is complete on both nodes.
    pub async fn roll_out(&self, rollout: &Value) -> Result<Object> {
        self.apply(rollout).await?;
        self.until_complete(rollout["metadata"]["name"].as_str().context("the rollout has no name")?).await
    }

    /// Waits until a `NodeWright`'s present spec is complete on both nodes. It waits for one node at a time, because
    /// patience is per wait.
    pub async fn until_complete(&self, name: &str) -> Result<Object> {
        for counts in [&["1/2", "2/2"][..], &["2/2"]] {
            let reached = |it: &Object| it.is_observed() && counts.contains(&it.text("/status/completeNodes"));
            self.until_object(Kind::NODE_WRIGHT, name, &format!("is complete on {}", counts[0]), reached).await?;
        }
        self.until_rollout(Kind::NODE_WRIGHT, name, "complete").await
    }

    /// Starts a pod whose process `nvidia-smi` lists. Told to stop, it takes a while, as a job that checkpoints does.
    pub async fn run_job(&self, name: &str, node: &str) -> Result<()> {
        let command = ["sh", "-c", "trap 'sleep 3; exit 0' TERM; sleep inf & wait", "uses-the-gpu"];
        let container = json!({"name": "main", "image": BASE_IMAGE, "command": command});
        let spec = json!({"nodeName": node, "restartPolicy": "Never", "containers": [container]});
        self.run_pod(&object(Kind::WORKLOAD, name, spec)).await
    }

    /// What `kubectl logs` shows for the container of this name in a node's work pod.
    pub async fn logs(&self, node: &str, container: &str) -> Result<String> {
        let is_it = |candidate: &Value| candidate["name"] == container;
        let has_it =
            |pod: &Object| pod.items("/spec/initContainers").iter().chain(pod.items("/spec/containers")).any(is_it);
        let pod = self.about(Kind::WORK_POD, node).await?.into_iter().find(has_it);
        let pod = pod.with_context(|| format!("no pod on {node} has a container {container}"))?;
        self.kubectl(&format!("logs --namespace=haulout {} -c {container}", pod.name())).await
    }

    /// Sends a health event to the socket where monitors look for it, and returns once it is acknowledged.
    pub async fn send(&self, node: &str, event: Value) -> Result<()> {
        let event = serde_json::from_value(event)?;
        let acknowledged = async || {
            let Ok(socket) = self.host(node).path("/var/run/nvsentinel/nvsentinel.sock").await else {
                return Ok(false);
            };
            Ok(haulout_agent::client::report(&socket, vec![Clone::clone(&event)]).await.is_ok())
        };
        self.until(&format!("the agent on {node} acknowledges an event"), acknowledged).await
    }

    pub async fn haulout(&self, line: &str) -> Result<String> {
        let mut command = tokio::process::Command::new(images::BINARY);
        let output = command.args(line.split(' ')).env("KUBECONFIG", self.kubeconfig()).output().await?;
        ensure!(output.status.success(), "{output:?}");
        Ok(String::from_utf8(output.stdout)?)
    }

    /// What has happened during this test.
    pub async fn history(&self) -> Result<Timeline> {
        Ok(self.timeline().await?.since(self.start.0))
    }

    /// How often each host has rebooted during this test, by its own count.
    pub async fn reboots(&self) -> Result<Vec<usize>> {
        Ok(self.boots().await?.iter().zip(&self.start.1).map(|(now, before)| now - before).collect())
    }

    async fn boots(&self) -> Result<Vec<usize>> {
        let mut boots = Vec::new();
        for host in self.hosts.hosts() {
            boots.push(host.boots().await?);
        }
        Ok(boots)
    }
}

/// A failed wait carries a report. This gives a failed assertion the same.
impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}{}", self.report(), self.host_logs());
        }
    }
}
