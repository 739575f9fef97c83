//! What the demo does to the fleet, and what it then checks.

use anyhow::{Result, ensure};
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::{fault, nodes, package, rebooting_package, recovery};
use haulout_sandbox::{Kind, Operator, Outcome, Sandbox, Timeline};
use serde_json::{Value, json};

use super::narrator::Narrator;

pub struct Demo<'a> {
    sandbox: &'a Sandbox,
    narrator: &'a Narrator<'a>,
    operator: Option<Operator>,
    /// The revision at which the current case began.
    case_start: u64,
}

impl<'a> Demo<'a> {
    pub async fn start(sandbox: &'a Sandbox, narrator: &'a Narrator<'a>) -> Result<Self> {
        let policy = json!({"nodeSelector": {}, "maxUnavailable": 2, "faults": {"mode": "Repair"}});
        sandbox.apply_spec(Kind::FLEET_POLICY, "default", policy).await?;
        let operator = Some(sandbox.start_operator(&[]).await?);
        println!("\n\">\" is what the demo does. Timed lines are what the API server stored. \"ok\" is a check.");
        Ok(Self { sandbox, narrator, operator, case_start: 0 })
    }

    pub async fn play(&mut self) -> Result<()> {
        self.order().await?;
        self.repair("gpu-3").await?;
        self.no_flapping("gpu-4").await?;
        self.uncordon_during_a_wait("gpu-1").await?;
        self.uncordon_after_a_reboot("gpu-2").await?;
        self.narrator.heading("Every case held.").await.map(drop)
    }

    async fn order(&mut self) -> Result<()> {
        self.begin("1. A driver that needs a reboot waits for jobs, and is applied only to an empty node").await?;
        let Self { sandbox, narrator, .. } = *self;
        narrator.action("gpu-1 runs a web server's replica and a training job, neither with any special mark").await?;
        tokio::try_join!(sandbox.run_replica("web", "gpu-1"), sandbox.run_workload("training", "gpu-1"))?;
        self.kubectl("cordon gpu-2").await?;

        narrator.action("roll out a driver, with a reboot, to gpu-1 and gpu-2").await?;
        let packages = json!({"driver": rebooting_package("driver")});
        let spec = json!({"nodeSelectors": nodes(&["gpu-1", "gpu-2"]), "packages": packages});
        sandbox.apply_spec(Kind::NODE_WRIGHT, "driver", spec).await?;
        sandbox.until_event("gpu-1", Cordoned).await?;
        sandbox.settle().await?;
        let rollout = sandbox.get(Kind::NODE_WRIGHT, "driver").await?;
        let reason = rollout.text("/status/nodeReasons/gpu-1");
        narrator.quote(reason).await?;
        ensure!(reason.contains("the job default/training"), "the rollout does not name the job: {reason}");
        self.history("gpu-1").await?.ensure_none(&[Terminating("training"), Terminating("web")])?;
        self.history("gpu-2").await?.ensure_order(&[Rebooted])?;
        narrator.held("the idle node went first, and the job is waited for with default settings").await?;
        narrator.action("the training job finishes").await?;
        sandbox.node("gpu-1").set_pod("training", Outcome::Succeed);
        sandbox.until_rollout(Kind::NODE_WRIGHT, "driver", "complete").await?;
        sandbox.until_event("gpu-1", Uncordoned).await?;

        self.history("gpu-1").await?.ensure_order(&[
            Cordoned,
            Succeeded("training"),
            Evicted("web"),
            Gone("web"),
            Started("driver-apply"),
            Started("driver-config"),
            Started("interrupt"),
            Rebooted,
            Started("driver-post-interrupt"),
            Uncordoned,
        ])?;
        narrator.held("gpu-1: cordon, wait, drain, apply, config, reboot, post-interrupt, uncordon").await?;
        self.history("gpu-2").await?.ensure_none(&[Uncordoned])?;
        narrator.held("gpu-2 keeps the cordon that a person gave it").await?;
        self.kubectl("uncordon gpu-2").await
    }

    async fn repair(&mut self, node: &str) -> Result<()> {
        self.begin("2. A faulty node is repaired, and returns once its monitor says that it is healthy").await?;
        self.report_fault(node).await?;
        self.sandbox.until_incident(node, "AwaitingRecovery").await?;
        self.report_recovery(node).await?;
        self.sandbox.until_incident(node, "Recovered").await?;
        self.sandbox.until_event(node, Uncordoned).await?;

        let history = self.history(node).await?;
        history.ensure_order(&[Cordoned, Started("interrupt"), Rebooted, Incident("AwaitingRecovery"), Uncordoned])?;
        ensure!(history.count(Rebooted) == 1, "{node} was rebooted more than once:\n{history}");
        self.narrator.held(&format!("{node}: one cordon, one reboot, and back in service")).await
    }

    async fn no_flapping(&mut self, node: &str) -> Result<()> {
        self.begin("3. A node that cannot be worked on says why, once").await?;
        let Self { sandbox, narrator, .. } = *self;
        self.kubectl(&format!("taint node {node} reserved:NoSchedule")).await?;
        narrator.action(&format!("roll out tuning (priority 1) and logging (priority 2) to {node}")).await?;
        let rollouts = ["tuning", "logging"];
        for (name, priority) in rollouts.into_iter().zip(1..) {
            let spec =
                json!({"nodeSelectors": nodes(&[node]), "priority": priority, "packages": {name: package(name)}});
            sandbox.apply_spec(Kind::NODE_WRIGHT, name, spec).await?;
        }
        for name in rollouts {
            let rollout = sandbox.until_rollout(Kind::NODE_WRIGHT, name, "blocked").await?;
            ensure!(rollout.is("TaintNotTolerable"), "rollout {name} does not report TaintNotTolerable");
        }
        let rollout = sandbox.get(Kind::NODE_WRIGHT, "logging").await?;
        narrator.quote(rollout.text(&format!("/status/nodeReasons/{node}"))).await?;

        sandbox.settle().await?;
        let writes = sandbox.writes_across(2).await?;
        ensure!(writes.is_empty(), "the operator kept writing: {writes:#?}");
        let history = self.history(node).await?;
        for name in rollouts {
            let statuses = history.label_values(&format!("{}/status_{name}", Kind::NODE_WRIGHT.group()));
            ensure!(statuses == ["blocked"], "rollout {name} took {node} through {statuses:?}");
        }
        narrator.held("straight to blocked for both; after that the audit log shows no write").await?;

        self.kubectl(&format!("taint node {node} reserved-")).await?;
        sandbox.until_rollout(Kind::NODE_WRIGHT, "logging", "complete").await?;
        let history = self.history(node).await?;
        history.ensure_order(&[Untainted("reserved"), Started("tuning-configcheck"), Started("logging-init")])?;
        history.ensure_none(&[Cordoned])?;
        narrator.held("both ran, in order, with no cordon: neither interrupts").await
    }

    async fn uncordon_during_a_wait(&mut self, node: &str) -> Result<()> {
        self.begin("4. A person's uncordon cancels a repair, even while the operator is down").await?;
        let Self { sandbox, narrator, .. } = *self;
        narrator.action(&format!("{node} runs a long job")).await?;
        sandbox.run_workload("long-job", node).await?;
        self.report_fault(node).await?;
        sandbox.until_incident(node, "Draining").await?;

        narrator.action("stop the operator").await?;
        if let Some(operator) = self.operator.take() {
            operator.stop().await?;
        }
        self.kubectl(&format!("uncordon {node}")).await?;
        narrator.action("start the operator").await?;
        self.operator = Some(sandbox.start_operator(&[]).await?);
        sandbox.until_incident(node, "Cancelled").await?;

        narrator.action("the job finishes").await?;
        sandbox.node(node).set_pod("long-job", Outcome::Succeed);
        sandbox.until_event(node, Succeeded("long-job")).await?;
        sandbox.settle().await?;
        let history = self.history(node).await?;
        history.ensure_none(&[Evicted("long-job"), WorkPodCreated, Rebooted])?;
        ensure!(history.count(Cordoned) == 1, "{node} was cordoned again:\n{history}");
        narrator.held("the incident is Cancelled, and no repair followed the job").await
    }

    async fn uncordon_after_a_reboot(&mut self, node: &str) -> Result<()> {
        self.begin("5. An uncordon leaves nothing behind that could hide the next fault").await?;
        let Self { sandbox, narrator, .. } = *self;
        self.report_fault(node).await?;
        sandbox.until_incident(node, "AwaitingRecovery").await?;
        self.kubectl(&format!("uncordon {node}")).await?;
        sandbox.until_incident(node, "Cancelled").await?;
        let released = |node: &haulout_sandbox::Object| {
            node.quarantine_marks().is_empty() && node.annotation("quarantinedNodeUncordonedManually").is_some()
        };
        sandbox.until_node(node, "is marked only as released by hand", released).await?;
        narrator.held("the quarantine and remediation marks are gone").await?;

        self.case_start = sandbox.timeline().await?.revision();
        self.report_fault(node).await?;
        sandbox.until_incident(node, "AwaitingRecovery").await?;
        self.report_recovery(node).await?;
        sandbox.until_incident(node, "Recovered").await?;
        sandbox.until_node(node, "is schedulable", |node| !node.is_cordoned()).await?;
        self.history(node).await?.ensure_order(&[Cordoned, Started("interrupt"), Rebooted, Uncordoned])?;
        let requests = sandbox.about(Kind::REBOOT_NODE, node).await?.len();
        ensure!(requests == 2, "two faults on {node} led to {requests} RebootNodes");
        narrator.held("the next fault got a cordon, a RebootNode and a reboot of its own").await
    }

    async fn begin(&mut self, title: &str) -> Result<()> {
        self.case_start = self.narrator.heading(title).await?;
        Ok(())
    }

    /// What has happened to a node during the current case.
    async fn history(&self, node: &str) -> Result<Timeline> {
        Ok(self.sandbox.timeline().await?.since(self.case_start).on(node))
    }

    async fn kubectl(&self, arguments: &str) -> Result<()> {
        self.narrator.action(&format!("kubectl {arguments}")).await?;
        self.sandbox.kubectl(arguments).await.map(drop)
    }

    async fn report_fault(&self, node: &str) -> Result<()> {
        self.narrator.action(&format!("a monitor on {node} reports Xid 79: a GPU has fallen off the bus")).await?;
        self.report(node, fault(node)).await
    }

    async fn report_recovery(&self, node: &str) -> Result<()> {
        self.narrator.action(&format!("the monitor on {node} reports that the GPU is healthy")).await?;
        self.report(node, recovery(node)).await
    }

    async fn report(&self, node: &str, event: Value) -> Result<()> {
        let socket = self.sandbox.agent_socket(node).await?;
        Ok(haulout_agent::client::report(&socket, vec![serde_json::from_value(event)?]).await?)
    }
}
