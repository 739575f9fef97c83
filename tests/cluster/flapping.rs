//! A node that cannot be worked on gets one status, once.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::manifests::package;
use haulout_sandbox::{Kind, Outcome};
use serde_json::json;

use crate::harness::{Cluster, status_label};

const ROLLOUTS: [&str; 2] = ["tuning", "logging"];
const IGNORE: &str = "nodewright.nvidia.com/ignore";

#[tokio::test]
async fn a_tainted_or_ignored_node_goes_straight_to_blocked_and_nothing_more_is_written() -> Result<()> {
    let cluster = Cluster::start(5).await?;
    cluster.kubectl("taint node gpu-1 gpu-4 reserved:NoSchedule").await?;
    cluster.kubectl(&format!("label node gpu-2 gpu-5 {IGNORE}=true")).await?;

    // The batch has room.
    cluster.kubectl("label node gpu-1 gpu-2 pool=a").await?;
    for (name, priority) in ROLLOUTS.into_iter().zip(1..) {
        let spec = json!({
            "nodeSelectors": {"matchLabels": {"pool": "a"}},
            "priority": priority,
            "interruptionBudget": {"count": 1},
            "packages": {name: package(name)},
        });
        cluster.apply_spec(Kind::NODE_WRIGHT, name, spec).await?;
    }
    stay_blocked(&cluster, &["gpu-1", "gpu-2"]).await?;

    // The batch is full before two more such nodes join. Blocked nodes hold no slot, or this one would get none.
    cluster.node("gpu-3").set_container("tuning-apply", Outcome::Hold);
    cluster.kubectl("label node gpu-3 pool=a").await?;
    cluster.until_event("gpu-3", Started("tuning-apply")).await?;
    cluster.kubectl("label node gpu-4 gpu-5 pool=a").await?;
    stay_blocked(&cluster, &["gpu-1", "gpu-2", "gpu-4", "gpu-5"]).await?;

    cluster.node("gpu-3").set_container("tuning-apply", Outcome::Succeed);
    cluster.kubectl("taint node gpu-1 gpu-4 reserved-").await?;
    cluster.kubectl(&format!("label node gpu-2 gpu-5 {IGNORE}-")).await?;
    for name in ROLLOUTS {
        let rollout = cluster.until_rollout(Kind::NODE_WRIGHT, name, "complete").await?;
        assert!(!rollout.is("TaintNotTolerable") && !rollout.is("NodesIgnored"), "{rollout:?}");
    }
    let (untainted, unignored) = (Untainted("reserved"), Unlabelled(IGNORE));
    for (node, freed) in [("gpu-1", untainted), ("gpu-2", unignored), ("gpu-4", untainted), ("gpu-5", unignored)] {
        let order = [freed, WorkPodCreated, Started("tuning-configcheck"), Started("logging-init")];
        cluster.history(node).await?.ensure_order(&order)?;
    }
    Ok(())
}

async fn stay_blocked(cluster: &Cluster, nodes: &[&str]) -> Result<()> {
    for name in ROLLOUTS {
        for node in nodes {
            cluster.until_status(name, node, "blocked").await?;
        }
    }
    cluster.ensure_quiet().await?;

    let timeline = cluster.timeline().await?;
    for name in ROLLOUTS {
        let rollout = cluster.get(Kind::NODE_WRIGHT, name).await?;
        assert!(rollout.is("TaintNotTolerable") && rollout.is("NodesIgnored"), "{rollout:?}");
        assert!(rollout.text("/status/nodeReasons/gpu-1").contains("reserved"), "the taint is named: {rollout:?}");
        for node in nodes {
            assert_eq!(rollout["status"]["nodeStatus"][node], "blocked", "{node} in {name}");
            let label = status_label(Kind::NODE_WRIGHT, name);
            assert_eq!(timeline.on(node).label_values(&label), ["blocked"], "{node} in {name}");
        }
    }
    Ok(())
}
