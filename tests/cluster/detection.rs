//! Faults that the agent finds by itself, in the kernel log.

use std::fs::File;
use std::io::Write;

use anyhow::{Result, ensure};
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, Object};
use serde_json::json;

use crate::harness::Cluster;

const NODES: [&str; 2] = ["gpu-1", "gpu-2"];

#[tokio::test]
async fn crashed_jobs_leave_a_node_alone_and_a_broken_link_takes_it_out_until_it_has_rebooted() -> Result<()> {
    let cluster = Cluster::with_agents(2).await?;
    cluster.govern("default", &NODES, json!({"mode": "Repair", "drain": {"mode": "Immediate"}})).await?;
    log(&cluster, NODES[0], "pcieport 0000:00:03.0: AER: Uncorrected (Non-Fatal) error received: 0000:03:00.0\n")?;
    let log = |node: &str, tail: &str, times: usize| {
        log(&cluster, node, &format!("NVRM: Xid (PCI:0000:3b:00): {tail}\n").repeat(times))
    };
    for node in NODES {
        log(node, "45, pid=7, name=job, Ch 00000008", 2000)?;
    }
    let [sound, broken] = NODES;
    log(sound, "145, RLW_SRC_TRACK Nonfatal XC1 i0 Link 17 (0x04084507 0x00000008 0x0 0x0 0x0 0x0)", 1)?;
    log(broken, "149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x004001c6 0x00000000 0x0 0x0 0x0 0x0)", 1)?;

    let has_it = |health: &Object| health["spec"]["faults"].to_string().contains("145.RLW_SRC_TRACK");
    cluster.until_object(Kind::NODE_HEALTH, sound, "records the harmless error", has_it).await?;
    cluster.until_incident(broken, "Recovered").await?;
    cluster.until_node(broken, "is released", |node| !node.is_cordoned()).await?;
    cluster.ensure_quiet().await?;

    let history = cluster.history(broken).await?;
    history.ensure_order(&[Cordoned, Rebooted, Uncordoned])?;
    assert_eq!(history.count(Rebooted), 1);
    cluster.history(sound).await?.ensure_none(&[Cordoned, WorkPodCreated])?;

    let status = cluster.haulout("status").await?;
    let row = status.lines().find(|line| line.contains("PCIE_UNCORRECTED_ERROR")).unwrap_or_default();
    ensure!(row.contains(sound) && row.contains("RESTART_BM"), "{status}");
    a_disk_that_takes_no_writes_still_tells_of_its_fault(&cluster, sound).await
}

async fn a_disk_that_takes_no_writes_still_tells_of_its_fault(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.govern("default", &NODES, json!({"mode": "Quarantine"})).await?;
    std::fs::create_dir(cluster.node(node).state_dir().join("state.json.new"))?;
    log(cluster, node, "nvme nvme0: Disabling device after reset failure: -19\n")?;
    cluster.until_node(node, "is cordoned", Object::is_cordoned).await.map(drop)
}

fn log(cluster: &Cluster, node: &str, lines: &str) -> std::io::Result<()> {
    File::options().append(true).open(cluster.node(node).host_root().join("dev/kmsg"))?.write_all(lines.as_bytes())
}
