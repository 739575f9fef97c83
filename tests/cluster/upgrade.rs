//! An upgrade from a released build, in the middle of a repair.

use anyhow::{Context, Result};
use haulout_sandbox::{Event, OPERATORS, Outcome};
use serde_json::json;

use crate::chart::CHART;
use crate::harness::Cluster;

#[tokio::test]
#[ignore = "needs a released binary in $HAULOUT_RELEASED"]
async fn a_repair_that_a_release_began_carries_on() -> Result<()> {
    let released = std::env::var_os("HAULOUT_RELEASED").context("set HAULOUT_RELEASED to a released binary")?;
    let mut cluster = Cluster::idle(2, true).await?;
    let nodes @ [rebooting, rebooted] = ["gpu-1", "gpu-2"];
    let environment = [("KUBECONFIG", cluster.identity("released", OPERATORS)?.kubeconfig)];
    let operator = cluster.spawn_operator(released.as_ref(), "released".to_owned(), &[], &environment)?;
    cluster.govern("default", &nodes, json!({"mode": "Repair"})).await?;
    cluster.node(rebooting).set_container("interrupt", Outcome::Hold);
    for node in nodes {
        cluster.report_fault(node).await?;
    }
    cluster.until_event(rebooting, Event::Started("interrupt")).await?;
    cluster.until_incident(rebooted, "AwaitingRecovery").await?;

    operator.stop().await?;
    cluster.helm(&["install", "haulout", CHART, "--namespace=haulout"]).await?;
    cluster.restart_operator(&[]).await?;
    cluster.node(rebooting).set_container("interrupt", Outcome::Succeed);
    for node in nodes {
        cluster.until_node(node, "is guarded", |it| it.annotation("haulout.dev/held-by").is_some()).await?;
        cluster.until_incident(node, "AwaitingRecovery").await?;
        cluster.report_recovery(node).await?;
        cluster.until_incident(node, "Recovered").await?;
        let history = cluster.history(node).await?;
        assert_eq!([Event::Cordoned, Event::Rebooted, Event::Uncordoned].map(|it| history.count(it)), [1; 3]);
    }
    Ok(())
}
