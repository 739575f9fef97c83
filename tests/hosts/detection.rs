//! The chart's agent reading a host's kernel log, with no other monitor.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, Object};
use serde_json::json;

use crate::harness::on_cluster;

#[test]
#[ignore = "needs root"]
fn xid_45_leads_to_nothing_and_xid_79_to_a_drain_one_reboot_and_a_release() -> Result<()> {
    const NODE: &str = "gpu-1";
    on_cluster(async |cluster| {
        let faults = json!({"mode": "Repair", "drain": {"mode": "Immediate"}});
        cluster.apply_spec(Kind::FLEET_POLICY, "default", json!({"faults": faults})).await?;
        cluster.run_job("training", NODE).await?;
        // `test -f` keeps this from ever reaching a real kernel's log.
        let log = async |first: u32, last: u32, tail: &str| {
            let records = format!("seq -f '4,%.0f,1000000,-;NVRM: Xid (PCI:0000:3b:00): {tail}' {first} {last}");
            cluster.host(NODE).run(&format!("test -f /dev/kmsg && {records} >>/dev/kmsg")).await
        };

        log(1, 5000, "45, pid=7, name=job, Ch 00000008").await?;
        log(5001, 5001, "43, pid=7, name=last, Ch 00000008").await?;
        let has_read_all = |health: &Object| health["spec"]["faults"].to_string().contains("name=last");
        cluster.until_object(Kind::NODE_HEALTH, NODE, "has the storm's last line", has_read_all).await?;
        cluster.settle().await?;
        cluster.history().await?.ensure_none(&[Cordoned, Terminating("training")])?;

        log(5002, 5002, "79, pid=7, name=job, GPU has fallen off the bus.").await?;
        cluster.until_event(NODE, Gone("training")).await?;
        let has_rebooted = async || Ok(cluster.history().await?.on(NODE).has(Rebooted));
        cluster.until("the host has rebooted", has_rebooted).await?;
        cluster.until_node(NODE, "is released", Object::is_released).await?;
        cluster.until_haulout_is_ready().await?;
        cluster.settle().await?;

        let order = [Cordoned, Evicted("training"), Gone("training"), Rebooted, Uncordoned];
        cluster.history().await?.on(NODE).ensure_order(&order)?;
        assert_eq!(cluster.reboots().await?, [1, 0]);
        // Another test waits for an incident of this node, and must not find this one.
        cluster.until_incident(NODE, "Recovered").await?;
        cluster.kubectl("delete incidents --all").await.map(drop)
    })
}
