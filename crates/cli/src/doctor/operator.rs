//! Whether there is one operator, it leads, and what protects it from its neighbours is in place.

use std::collections::BTreeSet;

use haulout_k8s::leadership::Leadership;
use haulout_k8s::observer::Observer;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{Finding, Severity};

const LABELS: &str = "app.kubernetes.io/name=haulout,app.kubernetes.io/component=operator";
const UNCORDON: &str = "haulout-uncordon";

/// The chart's Deployment of the operator.
pub struct Installation {
    pub namespace: String,
    pub name: String,
    pub service_account: String,
    pub has_hub: bool,
    replicas: i32,
}

pub type Installations = Result<Vec<Installation>, Finding>;

pub async fn deployments(client: &Client) -> Installations {
    let listed = Api::<Deployment>::all(client.clone()).list(&ListParams::default().labels(LABELS)).await;
    let listed = listed.map_err(|error| Finding::unanswered("list Deployments, to find the operator's", error))?;
    let read = |deployment: Deployment| {
        let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
        let spec = deployment.spec.unwrap_or_default();
        let pod = spec.template.spec.unwrap_or_default();
        let has_hub =
            pod.containers.iter().flat_map(|it| it.args.iter().flatten()).any(|it| it.starts_with("--hub-listen"));
        let service_account = pod.service_account_name.unwrap_or_else(|| "default".to_owned());
        Installation { namespace, name, service_account, has_hub, replicas: spec.replicas.unwrap_or(1) }
    };
    let homes = Leadership::homes(client).await;
    Ok(listed.into_iter().map(read).filter(|it| homes.contains(&it.namespace)).collect())
}

pub async fn examine(client: &Client, namespace: &str, installations: &Installations) -> Vec<Finding> {
    match tokio::try_join!(Leadership::find(client, None), Leadership::find(client, Some(namespace))) {
        Ok(leases) => judge(namespace, &<[_; 2]>::from(leases).concat(), installations.as_deref().unwrap_or_default()),
        Err(error) => vec![Finding::unanswered("list Leases, to see who leads", error)],
    }
}

fn judge(namespace: &str, leases: &[Leadership], installations: &[Installation]) -> Vec<Finding> {
    let led = || leases.iter().filter(|lease| lease.leader.is_some());
    let running = installations.iter().filter(|it| it.replicas > 0).map(|it| &it.namespace);
    let places: BTreeSet<_> = led().map(|lease| &lease.namespace).chain(running).collect();
    let twice = Finding::problem(
        "Haulout is installed in more than one namespace, so nodes have several writers and budgets do not hold",
        "Uninstall all but one",
    );
    let mut findings: Vec<_> = places.iter().filter(|_| places.len() > 1).map(|it| twice.clone().about(it)).collect();

    let Some(lease) = led().find(|lease| lease.namespace == namespace) else {
        let remedy = match (installations.iter().find(|it| it.namespace == namespace), led().next()) {
            (_, Some(other)) => format!("One leads in {}; pass that to -n, or leave -n out", other.namespace),
            (Some(Installation { name, replicas: 0, .. }), _) => {
                format!("Run `kubectl -n {namespace} scale deployment/{name} --replicas=2`")
            }
            (Some(Installation { name, .. }), _) => {
                format!("See `kubectl -n {namespace} get pods` and `kubectl -n {namespace} logs deployment/{name}`")
            }
            (None, None) => "Install the chart or start `haulout operator`, or pass its namespace to -n".to_owned(),
        };
        let cause = format!("no operator leads in the namespace {namespace}, so nothing moves");
        findings.push(Finding::problem(cause, remedy));
        return findings;
    };
    let (theirs, ours) = (&lease.published.version, haulout_api::VERSION);
    if !theirs.is_empty() && theirs != ours {
        let cause = format!("the operator is {theirs} and this program is {ours}, so they may reason differently");
        findings.push(Finding::note(cause, "Use the operator's release of this program"));
    }
    findings
}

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
    let pods = match Api::<Pod>::namespaced(client.clone(), namespace).list(&ListParams::default().labels(LABELS)).await
    {
        Ok(pods) => pods,
        Err(error) => return vec![Finding::unanswered("list the operator's pods", error)],
    };
    let exposed = Finding::note(
        "an operator replica runs on a GPU node, where root can take its token and so the cluster",
        "Set operator.nodeSelector to nodes that run no tenant's pods",
    );
    let has_gpus = |node: &String| observer.fleet().usage(node).is_some_and(|standing| standing.has_gpus);
    let nodes: BTreeSet<_> = pods.into_iter().filter_map(|pod| pod.spec?.node_name).filter(has_gpus).collect();
    nodes.into_iter().map(|node| exposed.clone().about(node)).collect()
}
