//! Other operators that take nodes out of service, beside the budget.

use haulout_k8s::observer::Observer;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::Finding;
use super::fleet::watched_nodes;

/// The labels of kured's manifests, and of its chart.
const KURED: [&str; 2] = ["name=kured", "app.kubernetes.io/name=kured"];

pub async fn examine(client: &Client, observer: &Observer) -> Vec<Finding> {
    let config = observer.fleet().config();
    let unpaced = watched_nodes(observer).filter(|node| {
        let is_paced = config.policy_for(&node.labels).is_some_and(|policy| policy.neighbours.paces_driver_upgrades);
        node.driver_upgrade_state().is_some() && !is_paced
    });
    let unpaced = unpaced.map(|node| {
        let cause = "the GPU Operator upgrades these nodes' drivers beside the budget, whatever jobs they run";
        Finding::note(cause, "Set `neighbours.paceDriverUpgrades` in their FleetPolicy").about(&node.name)
    });
    let maintenance = config.maintenance_operator.as_ref().map(|deployment| {
        let cause = "NVIDIA's maintenance operator serves NodeMaintenance objects, beside the budget";
        Finding::note(cause, "Scale it to zero, and Haulout serves them").about(deployment)
    });
    let mut findings: Vec<_> = unpaced.chain(maintenance).collect();
    for labels in KURED {
        match Api::<Pod>::all(client.clone()).list_metadata(&ListParams::default().labels(labels).limit(1)).await {
            Ok(pods) => findings.extend(pods.iter().filter_map(ResourceExt::namespace).map(|namespace| {
                let remedy = "Keep it off the nodes that Haulout governs, and reboot those with `haulout reboot`";
                Finding::note("kured reboots nodes beside the budget", remedy).about(format!("namespace/{namespace}"))
            })),
            Err(error) => findings.push(Finding::unanswered("look for kured's pods", error)),
        }
    }
    findings
}
