//! Whether there is one operator, and it leads.

use haulout_k8s::leadership::Leadership;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{Finding, Severity};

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
    let params = ListParams::default().labels("app.kubernetes.io/name=haulout,app.kubernetes.io/component=operator");
    let listed = Api::<Deployment>::all(client.clone()).list(&params).await;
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
    let places: std::collections::BTreeSet<_> = led().map(|lease| &lease.namespace).chain(running).collect();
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
        findings.push(Finding::problem(
            format!("no operator leads in the namespace {namespace}, so nothing moves"),
            remedy,
        ));
        return findings;
    };
    let (theirs, ours) = (&lease.published.version, haulout_api::VERSION);
    if !theirs.is_empty() && theirs != ours {
        let cause = format!("the operator is {theirs} and this program is {ours}, so they may reason differently");
        findings.push(Finding::new(Severity::Note, cause, "Use the operator's release of this program"));
    }
    findings
}
