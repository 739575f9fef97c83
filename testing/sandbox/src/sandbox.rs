//! A control plane with simulated nodes, and the means to wait on it and ask what happened.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use crate::audit::{self, Write};
use crate::control_plane::output;
use crate::timeline::Recorder;
use crate::{ControlPlane, Event, Kind, NAMESPACE, Object, Operator, SimulatedNode, Timeline, manifests};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The `haulout` binary, which supplies the CRDs, the operator and the agents.
    pub haulout: Option<PathBuf>,
    /// How many nodes to start with. They are named `gpu-1`, `gpu-2` and so on.
    pub nodes: usize,
    /// Whether each node runs a real agent.
    pub agents: bool,
}

/// A [`ControlPlane`] with simulated nodes. No operator runs until [`start_operator`](Self::start_operator).
///
/// Every wait fails with a [`report`](Self::report) if it runs out of patience or a child process dies.
#[derive(derive_more::Deref)]
pub struct Sandbox {
    options: Options,
    nodes: BTreeMap<String, SimulatedNode>,
    recorder: Recorder,
    audit: audit::Log,
    operators_started: AtomicUsize,
    #[deref]
    plane: ControlPlane,
}

impl Sandbox {
    /// Returns once every node can take pods.
    pub async fn start(mut options: Options) -> Result<Self> {
        options.haulout = options.haulout.map(std::path::absolute).transpose()?;
        let crds = match &options.haulout {
            Some(haulout) => crds(haulout).await.with_context(|| format!("{} crds", haulout.display()))?,
            None => Vec::new(),
        };
        let plane = ControlPlane::start(&crds).await?;
        plane.apply(&manifests::namespace(NAMESPACE)).await?;
        plane.apply(&manifests::admin_binding(audit::OPERATORS)).await?;
        plane.apply(&manifests::admin_binding(audit::AGENTS)).await?;
        let mut recorder = Recorder::start(plane.client()).await?;
        if options.haulout.is_some() {
            recorder.follow_incidents().await?;
        }

        let names: Vec<_> = (1..=options.nodes).map(|number| format!("gpu-{number}")).collect();
        let audit = audit::Log::open(&plane.audit_log())?;
        let mut sandbox = Self { options, nodes: BTreeMap::new(), recorder, audit, operators_started: 0.into(), plane };
        sandbox.add_nodes(&names).await?;
        // A pod is refused until its namespace has this account.
        for namespace in ["default", NAMESPACE] {
            let accounts = Kind::new("v1", "ServiceAccount").within(namespace);
            sandbox.until_object(accounts, "default", "exists", |_| true).await?;
        }
        Ok(sandbox)
    }

    /// Adds incidents to the timeline of a sandbox that started with no CRDs. Call it once, after installing them.
    pub async fn follow_incidents(&mut self) -> Result<()> {
        self.recorder.follow_incidents().await
    }

    /// Ends the controller-manager, the scheduler and the timeline, for a benchmark whose Nodes have no kubelet.
    pub fn stop_bystanders(&mut self) {
        self.plane.stop_controllers();
        self.recorder.stop();
    }

    /// The hooks of a simulated node.
    ///
    /// # Panics
    /// If there is no such node.
    pub fn node(&self, name: &str) -> &SimulatedNode {
        self.nodes.get(name).unwrap_or_else(|| panic!("the sandbox has no node {name}"))
    }

    /// Adds nodes, and waits until only a cordon could keep pods off.
    /// One that takes a deleted node's name is a new machine.
    pub async fn add_nodes(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        let agent = if self.options.agents { Some(self.haulout()?.to_owned()) } else { None };
        for name in names.iter().map(AsRef::as_ref) {
            let node = SimulatedNode::join(&self.plane, name, agent.as_deref()).await;
            self.nodes.insert(name.to_owned(), node.with_context(|| format!("cannot add node {name}"))?);
        }
        // The operator cordons a held machine as soon as it registers, so it may never be without the cordon's taint.
        let has_joined = |node: &Object| {
            let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
            taints.all(|taint| taint["key"] == "node.kubernetes.io/unschedulable")
        };
        for name in names.iter().map(AsRef::as_ref) {
            self.until_object(Kind::NODE, name, "has no taint but a cordon's", has_joined).await?;
        }
        Ok(())
    }

    /// Switches a node off for good and deletes its Node.
    pub async fn delete_node(&mut self, name: &str) -> Result<()> {
        self.nodes.remove(name).with_context(|| format!("the sandbox has no node {name}"))?;
        Kind::NODE.api(self.client()).delete(name, &Default::default()).await?;
        Ok(())
    }

    /// The socket of a node's agent, once it accepts connections.
    pub async fn agent_socket(&self, node: &str) -> Result<PathBuf> {
        let socket = self.node(node).socket();
        let listening = async || Ok(tokio::net::UnixStream::connect(&socket).await.is_ok());
        self.until(&format!("the agent on {node} listens"), listening).await?;
        Ok(socket)
    }

    /// Starts one more replica with these extra arguments, and waits until it serves. It may not be the leader.
    pub async fn start_operator(&self, arguments: &[&str]) -> Result<Operator> {
        let user = format!("operator-{}", self.operators_started.fetch_add(1, Ordering::Relaxed) + 1);
        let environment = [("KUBECONFIG", self.identity(&user, audit::OPERATORS)?.kubeconfig)];
        let operator = Operator::spawn(&self.plane, self.haulout()?, user, arguments, &environment)?;
        self.until("the operator serves /healthz", async || Ok(operator.get("/healthz").await.is_ok())).await?;
        Ok(operator)
    }

    /// Starts a replica for a caller that supervises it, so its exit fails no wait. `environment` must hold a
    /// `KUBECONFIG` that leads to this sandbox as `user`.
    pub fn spawn_operator(
        &self,
        haulout: &Path,
        user: String,
        arguments: &[&str],
        environment: &[(&str, PathBuf)],
    ) -> Result<Operator> {
        Operator::spawn(&self.plane, haulout, user, arguments, environment).inspect(|it| it.process.expect_exit())
    }

    /// Starts a [workload](manifests::workload), which runs until its node is told otherwise.
    pub async fn run_workload(&self, name: &str, node: &str) -> Result<()> {
        self.run_pod(&manifests::workload(name, node)).await
    }

    /// Starts a [replica](Self::replica).
    pub async fn run_replica(&self, name: &str, node: &str) -> Result<()> {
        self.run_pod(&self.replica(name, node).await?).await
    }

    /// The manifest of a workload that belongs to a service. No controller of StatefulSets runs, so none replaces it.
    pub async fn replica(&self, name: &str, node: &str) -> Result<Value> {
        let (kind, mut pod) = (Kind::new("apps/v1", "StatefulSet").within("default"), manifests::workload(name, node));
        pod["spec"]["restartPolicy"] = "Always".into();
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        self.apply_spec(kind, name, spec).await?;
        let uid = &self.get(kind, name).await?["metadata"]["uid"];
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid, "controller": true}]);
        Ok(pod)
    }

    /// Creates a pod in the default namespace, and waits until it is ready.
    pub async fn run_pod(&self, pod: &Value) -> Result<()> {
        self.apply(pod).await?;
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        self.until_is(Kind::WORKLOAD, name, "Ready").await.map(drop)
    }

    /// The objects of a kind whose `spec.nodeName` is `node`.
    pub async fn about(&self, kind: Kind, node: &str) -> Result<Vec<Object>> {
        let mut objects = self.list(kind).await?;
        objects.retain(|object| object.text("/spec/nodeName") == node);
        Ok(objects)
    }

    /// Waits until `probe` finds something. `what` completes the sentence "while waiting until ...".
    pub async fn wait_for<T>(&self, what: &str, probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
        self.launcher().poll(what, probe).await.map_err(|error| anyhow!("{error:#}\n{}", self.report()))
    }

    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        self.wait_for(what, async || Ok(holds().await?.then_some(()))).await
    }

    /// Waits until an object exists and satisfies `holds`, and returns it.
    pub async fn until_object(
        &self,
        kind: Kind,
        name: &str,
        what: &str,
        holds: impl Fn(&Object) -> bool,
    ) -> Result<Object> {
        let mut last = None;
        let probe = async || {
            last = self.find(kind, name).await?;
            Ok(last.take_if(|object| holds(object)))
        };
        let found = self.wait_for(&format!("{kind} {name} {what}"), probe).await;
        found.map_err(|error| anyhow!("{error}--- {kind} {name}\n{}", last.as_deref().unwrap_or(&Value::Null)))
    }

    pub async fn until_node(&self, name: &str, what: &str, holds: impl Fn(&Object) -> bool) -> Result<Object> {
        self.until_object(Kind::NODE, name, what, holds).await
    }

    /// Waits until an object's `condition` is `True`.
    pub async fn until_is(&self, kind: Kind, name: &str, condition: &str) -> Result<Object> {
        self.until_object(kind, name, &format!("is {condition}"), |object| object.is(condition)).await
    }

    pub async fn until_in_phase(&self, kind: Kind, name: &str, phase: &str) -> Result<Object> {
        self.until_object(kind, name, &format!("is {phase}"), |object| object.phase() == phase).await
    }

    /// Waits until one of the objects [about](Self::about) a node satisfies `holds`, and returns the first.
    pub async fn until_any(
        &self,
        kind: Kind,
        node: &str,
        what: &str,
        holds: impl Fn(&Object) -> bool,
    ) -> Result<Object> {
        let probe = async || Ok(self.about(kind, node).await?.into_iter().find(&holds));
        self.wait_for(&format!("some {kind} on {node} {what}"), probe).await
    }

    /// Waits until a rollout's status is `status`.
    pub async fn until_rollout(&self, kind: Kind, name: &str, status: &str) -> Result<Object> {
        self.until_object(kind, name, &format!("is {status}"), |rollout| rollout.text("/status/status") == status).await
    }

    /// Waits until one of a node's incidents is in `phase`.
    pub async fn until_incident(&self, node: &str, phase: &str) -> Result<Object> {
        self.until_any(Kind::INCIDENT, node, &format!("is {phase}"), |incident| incident.phase() == phase).await
    }

    /// Waits until `event` has happened on `node`, at any time since the start.
    pub async fn until_event(&self, node: &str, event: Event<&str>) -> Result<()> {
        self.until(&format!("{node}: {event}"), async || Ok(self.recorder.so_far().on(node).has(event))).await
    }

    /// Everything stored before this call.
    pub async fn timeline(&self) -> Result<Timeline> {
        let mark = self.recorder.mark().await?;
        self.wait_for("the timeline catches up", async || self.recorder.up_to(&mark)).await
    }

    /// What the operators have tried to write so far, aside from what says who leads: their Lease, and the hub's address.
    /// The first leader's note of when the history began does not count either.
    pub fn writes(&self) -> Result<Vec<Write>> {
        let is_address = |write: &Write| write.resource == "configmaps" && write.name == "haulout-hub";
        let is_start = |write: &Write| write.verb == "create" && write.name == "haulout-history";
        Ok(self.operator_log()?.into_iter().filter(|it| !it.is_lease() && !is_address(it) && !is_start(it)).collect())
    }

    /// What the agents have tried to write so far.
    pub fn agent_writes(&self) -> Result<Vec<Write>> {
        self.audit.read(audit::AGENTS)
    }

    /// The [user](Operator::user) that last wrote the Lease.
    pub fn leader(&self) -> Result<Option<String>> {
        Ok(self.operator_log()?.into_iter().rfind(Write::is_renewal).map(|write| write.user))
    }

    /// What the operator writes from now until it has renewed its Lease `renewals` times.
    ///
    /// The renewals prove that it was alive and leading meanwhile, which a sleep would not.
    pub async fn writes_across(&self, renewals: usize) -> Result<Vec<Write>> {
        let start = self.operator_log()?.len();
        let probe = async || {
            let since = self.operator_log()?.split_off(start);
            let enough = since.iter().filter(|write| write.is_renewal()).count() >= renewals;
            Ok(enough.then(|| since.into_iter().filter(|write| !write.is_lease()).collect()))
        };
        self.wait_for(&format!("the operator has renewed its Lease {renewals} times"), probe).await
    }

    /// Waits until the operator writes nothing from one renewal to the next: it has done all that it means to.
    pub async fn settle(&self) -> Result<()> {
        let start = self.operator_log()?.len();
        let quiet = async || Ok(self.operator_log()?[start..].windows(2).any(|two| two.iter().all(Write::is_renewal)));
        self.until("the operator stops writing", quiet).await
    }

    /// The timeline, the operator's last writes and the tail of each log, to explain a failure.
    pub fn report(&self) -> String {
        let writes = self.writes().unwrap_or_default();
        let last: String = writes[writes.len().saturating_sub(15)..].iter().map(|write| format!("{write}\n")).collect();
        let (timeline, count, logs) = (self.recorder.so_far(), writes.len(), self.launcher().log_tails());
        format!("--- timeline\n{timeline}--- the last of {count} writes by the operator\n{last}{logs}")
    }

    fn operator_log(&self) -> Result<Vec<Write>> {
        self.audit.read(audit::OPERATORS)
    }

    fn haulout(&self) -> Result<&Path> {
        self.options.haulout.as_deref().context("the operator and the agents need a binary; set `Options::haulout`")
    }
}

async fn crds(haulout: &Path) -> Result<Vec<Value>> {
    let mut command = Command::new(haulout);
    command.arg("crds");
    Ok(serde_saphyr::from_str_multiple(&output(command).await?)?)
}
