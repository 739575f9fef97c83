//! A person's word that the operator's watch has not yet brought.

use anyhow::Result;
use haulout_sandbox::Event::*;
use serde_json::json;

use super::proxy::{Network, Party, Trouble};
use crate::harness::{self, Cluster};

const NODE: &str = "gpu-1";

#[tokio::test]
async fn lift_12_a_first_clear_stops_the_reboot_while_the_watch_lags() -> Result<()> {
    let cluster = Cluster::idle(1, true).await?;
    let network = Network::new(cluster.client(), 0, 0.0);
    let proxy = network.connect(&cluster, "operator", Party::Operator).await?;
    cluster.govern("default", &[NODE], json!({"mode": "Repair"})).await?;
    let environment = [("KUBECONFIG", proxy.kubeconfig.clone())];
    let _operator = cluster.spawn_operator(&harness::binary(), "operator".to_owned(), &[], &environment)?;
    cluster.run_workload("job", NODE).await?;
    cluster.report_fault(NODE).await?;
    cluster.until_incident(NODE, "Draining").await?;

    // The agent would pass the word on in its own report.
    cluster.node(NODE).set_agent_enabled(false)?;
    network.begin(Trouble::LateReports);
    cluster.haulout(&format!("report {NODE} --clear --yes")).await?;
    cluster.kubectl("delete pod job").await?;
    let has_decided = async || {
        let history = cluster.history(NODE).await?;
        Ok(history.has(Uncordoned) || history.has(WorkPodCreated))
    };
    cluster.until("the operator goes on", has_decided).await?;
    cluster.history(NODE).await?.ensure_none(&[WorkPodCreated])
}
