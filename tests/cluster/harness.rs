//! A sandbox that runs this build, and the few moves that most tests make.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use futures::future::{LocalBoxFuture, join_all};
use haulout_sandbox::manifests;
use haulout_sandbox::{Kind, Object, Operator, Options, Sandbox, Timeline};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A test spends about half of its time waiting. With many more, a starved leader would lose its Lease to a standby.
static SLOTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(2 * thread::available_parallelism().map_or(1, usize::from)));

/// The prefix of a `NodeWright`'s keys.
pub const P: &str = "nodewright.nvidia.com";
pub const STATE_LABEL: &str = "dgxc.nvidia.com/nvsentinel-state";

/// This build, unless `$HAULOUT_BINARY` names another, such as a release or a copy that no rebuild will replace.
pub fn binary() -> PathBuf {
    let path = env::var_os("HAULOUT_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_haulout").into());
    std::path::absolute(path).expect("$HAULOUT_BINARY is a path")
}

#[derive(derive_more::Deref, derive_more::DerefMut)]
pub struct Cluster {
    #[deref]
    #[deref_mut]
    sandbox: Sandbox,
    operator: Option<Operator>,
    _slot: SemaphorePermit<'static>,
}

impl Cluster {
    /// Nodes `gpu-1` and up, and a running operator.
    pub async fn start(nodes: usize) -> Result<Self> {
        Self::with_arguments(nodes, &[]).await
    }

    /// The same with these arguments for the operator.
    pub async fn with_arguments(nodes: usize, arguments: &[&str]) -> Result<Self> {
        Self::idle(nodes, false).await?.with_operator(arguments).await
    }

    /// The same with an agent on each node, for tests that report faults.
    pub async fn with_agents(nodes: usize) -> Result<Self> {
        Self::idle(nodes, true).await?.with_operator(&[]).await
    }

    /// No operator, for tests that manage their own.
    pub async fn idle(nodes: usize, agents: bool) -> Result<Self> {
        let _slot = SLOTS.acquire().await?;
        let haulout = Some(binary());
        Ok(Self { sandbox: Sandbox::start(Options { haulout, nodes, agents }).await?, operator: None, _slot })
    }

    /// Stops the operator, if one runs, and starts another with these arguments.
    pub async fn restart_operator(&mut self, arguments: &[&str]) -> Result<()> {
        self.stop_operator().await?;
        self.operator = Some(self.start_operator(arguments).await?);
        Ok(())
    }

    pub async fn stop_operator(&mut self) -> Result<()> {
        if let Some(operator) = self.operator.take() {
            operator.stop().await?;
        }
        Ok(())
    }

    pub async fn metrics(&self) -> Result<String> {
        self.operator.as_ref().context("no operator runs")?.get("/metrics").await
    }

    /// Waits until a series of the metric `name`, with at least these labels, has `value`.
    pub async fn until_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) -> Result<()> {
        let is_it = |line: &str| {
            line.starts_with(&format!("{name}{{"))
                && labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
                && line.rsplit(' ').next().and_then(|number| number.parse().ok()) == Some(value)
        };
        self.until(&format!("{name} {labels:?} is {value}"), async || Ok(self.metrics().await?.lines().any(is_it)))
            .await
    }

    /// Waits until a `NodeWright`'s condition is true for `reason`, and returns its message.
    pub async fn until_condition(&self, rollout: &str, condition: &str, reason: &str) -> Result<String> {
        let holds = |it: &Object| it.is(condition) && it.condition_text(condition, "reason") == reason;
        let rollout =
            self.until_object(Kind::NODE_WRIGHT, rollout, &format!("is {condition}: {reason}"), holds).await?;
        Ok(rollout.condition_text(condition, "message").to_owned())
    }

    /// Waits until there is an Event of this type and reason about a rollout.
    pub async fn until_reported(&self, rollout: &str, severity: &str, reason: &str) -> Result<()> {
        let wanted = [rollout, severity, reason];
        let is_it = |event: &Object| ["/involvedObject/name", "/type", "/reason"].map(|at| event.text(at)) == wanted;
        let reported = async || Ok(self.list(Kind::EVENT).await?.iter().any(is_it));
        self.until(&format!("{rollout} has an event {reason}"), reported).await
    }

    /// Applies a `NodeWright` for these nodes.
    pub async fn roll_out(&self, name: &str, nodes: &[&str], mut spec: Value) -> Result<()> {
        spec["nodeSelectors"] = manifests::nodes(nodes);
        self.apply_spec(Kind::NODE_WRIGHT, name, spec).await
    }

    /// Rolls out one package, `driver`, which needs a reboot.
    pub async fn reboot_all(&self, rollout: &str, nodes: &[&str]) -> Result<()> {
        self.roll_out(rollout, nodes, json!({"packages": {"driver": manifests::rebooting_package("driver")}})).await
    }

    /// Waits until a `NodeWright`'s present spec is complete.
    pub async fn until_complete(&self, name: &str) -> Result<Object> {
        let complete = |it: &Object| it.is("Ready") && it.is_observed();
        self.until_object(Kind::NODE_WRIGHT, name, "is complete", complete).await
    }

    /// Installs a CRD that takes any fields, as another controller would.
    pub async fn install_kind(&self, kind: Kind) -> Result<()> {
        let mut crd = manifests::schemaless(kind);
        crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        self.apply(&crd).await?;
        self.until(&format!("{kind} is served"), async || Ok(self.list(kind).await.is_ok())).await
    }

    /// Runs a command of the CLI as the administrator, and returns what it prints.
    pub async fn haulout(&self, line: &str) -> Result<String> {
        let output = self.command(self.kubeconfig(), line).output().await?;
        ensure!(output.status.success(), "haulout {line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The same with its warnings and errors, whether or not it succeeds.
    pub async fn haulout_says(&self, line: &str) -> Result<String> {
        let output = self.command(self.kubeconfig(), line).output().await?;
        Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
    }

    /// A command of the CLI, which runs in the sandbox's folder.
    pub fn command(&self, kubeconfig: &Path, line: &str) -> Command {
        let mut command = Command::new(binary());
        command.env_clear().current_dir(self.folder()).kill_on_drop(true);
        command.arg("--kubeconfig").arg(kubeconfig).args(line.split(' '));
        command
    }

    /// Writes a manifest, and returns its path.
    pub fn file(&self, name: &str, text: impl ToString) -> Result<String> {
        let path = self.folder().join(format!("{name}.yaml"));
        std::fs::write(&path, text.to_string())?;
        Ok(path.display().to_string())
    }

    /// Waits until kubectl, asked `auth can-i` with these arguments, gives this answer.
    pub async fn until_allowed(&self, request: &str, is_allowed: bool) -> Result<()> {
        let question = format!("auth can-i {request}");
        let agrees = async || Ok(self.kubectl(&question).await.is_ok() == is_allowed);
        self.until(&format!("{question} gives {is_allowed}"), agrees).await
    }

    pub async fn until_gone(&self, kind: Kind, name: &str) -> Result<()> {
        self.until(&format!("{kind} {name} is gone"), async || Ok(self.find(kind, name).await?.is_none())).await
    }

    /// Merges `status`, which may hold no white space, into the status of `object`, such as `node/gpu-1`.
    pub async fn patch_status(&self, object: &str, status: Value) -> Result<()> {
        let patch = json!({"status": status});
        self.kubectl(&format!("patch {object} --subresource=status --type=merge -p {patch}")).await.map(drop)
    }

    pub async fn with_operator(mut self, arguments: &[&str]) -> Result<Self> {
        self.restart_operator(arguments).await?;
        Ok(self)
    }

    /// Uncordons with the real kubectl, as a person would.
    pub async fn uncordon(&mut self, node: &str, operator: OperatorIs) -> Result<()> {
        if operator == OperatorIs::Down {
            self.stop_operator().await?;
        }
        self.kubectl(&format!("uncordon {node}")).await?;
        if self.operator.is_none() {
            self.operator = Some(self.start_operator(&[]).await?);
        }
        Ok(())
    }

    /// Applies a `FleetPolicy` for these nodes, with `faults` and room for all of them to be out.
    pub async fn govern(&self, name: &str, nodes: &[&str], faults: Value) -> Result<()> {
        let spec = json!({"nodeSelector": manifests::nodes(nodes), "maxUnavailable": "100%", "faults": faults});
        self.apply_spec(Kind::FLEET_POLICY, name, spec).await
    }

    /// Applies a `FleetPolicy` that is named after its first node, and waits until it is in force.
    pub async fn pool(&self, nodes: &[&str], mut spec: Value) -> Result<()> {
        spec["nodeSelector"] = manifests::nodes(nodes);
        self.apply_spec(Kind::FLEET_POLICY, nodes[0], spec).await?;
        self.until_accepted(nodes[0]).await
    }

    /// Waits until a `FleetPolicy`'s present spec is in force.
    pub async fn until_accepted(&self, policy: &str) -> Result<()> {
        let is_in_force = |it: &Object| it.is("Accepted") && it.is_observed();
        self.until_object(Kind::FLEET_POLICY, policy, "is in force", is_in_force).await.map(drop)
    }

    /// Reports the usual fault with some of its fields changed.
    pub async fn report_edited(&self, node: &str, edits: Value) -> Result<()> {
        self.send(node, with(manifests::fault(node), edits)).await
    }

    pub async fn report_fault(&self, node: &str) -> Result<()> {
        self.send(node, manifests::fault(node)).await
    }

    pub async fn report_recovery(&self, node: &str) -> Result<()> {
        self.send(node, manifests::recovery(node)).await
    }

    /// Sends a health event to a node's agent, and returns once it is acknowledged.
    pub async fn send(&self, node: &str, event: Value) -> Result<()> {
        self.send_all(node, [event]).await
    }

    pub async fn send_all(&self, node: &str, events: impl IntoIterator<Item = Value>) -> Result<()> {
        let events = serde_json::from_value(Value::from_iter(events))?;
        Ok(haulout_agent::client::report(&self.agent_socket(node).await?, events).await?)
    }

    /// Everything that has happened to a node.
    pub async fn history(&self, node: &str) -> Result<Timeline> {
        Ok(self.timeline().await?.on(node))
    }

    /// Waits until a node's label shows `status` for a `NodeWright`.
    pub async fn until_status(&self, rollout: &str, node: &str, status: &str) -> Result<()> {
        let (label, what) = (status_label(Kind::NODE_WRIGHT, rollout), format!("is {status} for {rollout}"));
        self.until_node(node, &what, |node| node.label(&label) == Some(status)).await.map(drop)
    }

    /// Checks that the operator comes to rest and stays so, for longer than any retry or resync that would flap.
    pub async fn ensure_quiet(&self) -> Result<()> {
        self.settle().await?;
        let writes = self.writes_across(3).await?;
        ensure!(writes.is_empty(), "a settled cluster was written to: {writes:#?}\n{}", self.report());
        Ok(())
    }
}

/// Runs named cases side by side, each to its end, and fails with all that failed.
pub async fn all_hold<const N: usize>(cases: [(&str, LocalBoxFuture<'_, Result<()>>); N]) -> Result<()> {
    let results = join_all(cases.map(async |(name, case)| case.await.err().map(|error| (name, error)))).await;
    let (names, errors): (Vec<_>, Vec<_>) = results.into_iter().flatten().unzip();
    ensure!(names.is_empty(), "failed: {names:?}\n{errors:#?}");
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OperatorIs {
    Up,
    Down,
}

/// `base`, with the top-level fields of `edits`.
pub fn with(mut base: Value, edits: Value) -> Value {
    edits.as_object().into_iter().flatten().for_each(|(field, value)| base[field] = value.clone());
    base
}

pub fn status_label(kind: Kind, rollout: &str) -> String {
    format!("{}/status_{rollout}", kind.group())
}

/// A failed wait carries the sandbox's report. This gives a failed assertion the same.
impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.report());
        }
    }
}
