//! Whether what protects Haulout from its neighbours is in place.

use std::collections::BTreeSet;

use haulout_k8s::observer::Observer;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};

use super::{Finding, Severity};

const UNCORDON: &str = "haulout-uncordon";

/// An operator that runs without the chart has never had the policy, so there its absence is only a note.
pub async fn uncordons(client: &Client, has_chart: bool) -> Option<Finding> {
    let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    match tokio::try_join!(policies.get_metadata_opt(UNCORDON), bindings.get_metadata_opt(UNCORDON)) {
        Ok((Some(_), Some(_))) => None,
        Ok(_) => Some(Finding::new(
            if has_chart { Severity::Problem } else { Severity::Note },
            format!("the admission policy {UNCORDON} is absent, so a controller's uncordon releases a faulty node"),
            "Install the chart with admissionPolicies.enabled",
        )),
        Err(error) => Some(Finding::unanswered("read the admission policies", error)),
    }
}

pub async fn placement(client: &Client, namespace: &str, observer: &Observer) -> Vec<Finding> {
    let replicas = ListParams::default().labels("app.kubernetes.io/name=haulout,app.kubernetes.io/component=operator");
    let pods = match Api::<Pod>::namespaced(client.clone(), namespace).list(&replicas).await {
        Ok(pods) => pods,
        Err(error) => return vec![Finding::unanswered("list the operator's pods", error)],
    };
    let exposed = Finding::new(
        Severity::Note,
        "an operator replica runs on a GPU node, where root can take its token and so the cluster",
        "Set operator.nodeSelector to nodes that run no tenant's pods",
    );
    let has_gpus = |node: &String| observer.fleet().usage(node).is_some_and(|standing| standing.has_gpus);
    let nodes: BTreeSet<_> = pods.into_iter().filter_map(|pod| pod.spec?.node_name).filter(has_gpus).collect();
    nodes.into_iter().map(|node| exposed.clone().about(node)).collect()
}
