//! Telling a real NVSentinel, NodeWright or maintenance operator from a look-alike, which any tenant can make in a namespace of theirs.
//!
//! A real one may patch Nodes, and only an administrator can grant that.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use haulout_controller::Object;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::client::{REQUEST_TIMEOUT, Reader};
use crate::keys;
use crate::watch::{Change, Content, Decoded, Event, Update, held_until};

/// The names of NVSentinel's charts that cordon nodes or carry out requests.
pub const NVSENTINEL_APPS: &str = "fault-quarantine,fault-quarantine-module,janitor";
/// The label of the Deployment of NVIDIA's maintenance operator, with its value.
pub const MAINTENANCE_OPERATOR: [&str; 2] = ["app.kubernetes.io/component", "maintenance-operator-controller-manager"];
/// Where their charts install them. A tenant cannot make a namespace.
const HOMES: [&str; 3] = ["nodewright", "nvsentinel", "skyhook"];
/// A Lease is renewed every few seconds, and is not looked into each time.
const VERDICT_LIFETIME: Duration = Duration::from_secs(30);
const MAX_ACCOUNTS: u32 = 64;

/// The namespace in which each peer seems to run. A look-alike counts, so use it only to leave things alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherOperators {
    pub nodewright: Option<String>,
    pub nvsentinel: Option<String>,
    pub maintenance: Option<String>,
}

fn has_pods(deployment: &Deployment) -> bool {
    let pods = deployment.status.as_ref().and_then(|status| status.replicas).unwrap_or_default();
    deployment.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0) || pods > 0)
}

/// `janitor` and `labeler` are common names, so the image or the release must be NVSentinel's too.
pub fn is_nvsentinel_running(deployment: &Deployment) -> bool {
    let labels = deployment.labels();
    let mut containers = deployment.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.containers);
    let is_nvsentinel = labels.get(keys::APP_NAME).is_some_and(|name| name.starts_with("fault-quarantine"))
        || labels.get("app.kubernetes.io/instance").is_some_and(|release| release.contains("nvsentinel"))
        || containers.any(|container| container.image.as_ref().is_some_and(|image| image.contains("nvsentinel")));
    is_nvsentinel && has_pods(deployment)
}

pub fn is_maintenance_operator_running(deployment: &Deployment) -> bool {
    let [key, value] = MAINTENANCE_OPERATOR;
    deployment.labels().get(key).is_some_and(|it| it == value) && has_pods(deployment)
}

impl OtherOperators {
    pub async fn find(client: &Client) -> kube::Result<Self> {
        let leases = ListParams::default().fields(&format!("metadata.name={}", keys::NODEWRIGHT_LEASE));
        let leases = Api::<Lease>::all(client.clone()).list(&leases).await?;
        let is_held = |lease: &&Lease| held_until(Lease::clone(lease)).is_some_and(|until| Timestamp::now() < until);
        let parts = ListParams::default().labels(&format!("{} in ({NVSENTINEL_APPS},labeler)", keys::APP_NAME));
        let parts = Api::<Deployment>::all(client.clone()).list(&parts).await?;
        let maintainers = ListParams::default().labels(&MAINTENANCE_OPERATOR.join("="));
        let maintainers = Api::<Deployment>::all(client.clone()).list(&maintainers).await?;
        Ok(Self {
            maintenance: maintainers.iter().find(|it| has_pods(it)).and_then(ResourceExt::namespace),
            nodewright: leases.iter().find(is_held).and_then(ResourceExt::namespace),
            nvsentinel: parts.iter().find(|it| is_nvsentinel_running(it)).and_then(ResourceExt::namespace),
        })
    }
}

struct Vetter {
    cluster: Reader,
    trusted: Vec<String>,
    /// About the namespaces of Leases.
    verdicts: BTreeMap<String, (Instant, bool)>,
}

/// `changes`, in which a look-alike is as good as absent.
pub fn vetted(
    changes: BoxStream<'static, Change>,
    cluster: &Reader,
    named: Option<&str>,
) -> BoxStream<'static, Change> {
    let trusted = HOMES.into_iter().chain(named).chain([&*cluster.namespace]).map(str::to_owned).collect();
    let vetter = Vetter { cluster: cluster.clone(), trusted, verdicts: BTreeMap::new() };
    let vetted = stream::unfold((changes, vetter), async |(mut changes, mut vetter)| {
        let mut change = changes.next().await?;
        if let Ok(Event::Update(update)) = &mut change
            && !vetter.believes(update).await
        {
            update.content = Content::Absent;
        }
        Some((change, (changes, vetter)))
    });
    vetted.boxed()
}

impl Vetter {
    async fn believes(&mut self, Update { key, content, .. }: &Update) -> bool {
        let namespace = key.name.split('/').next().unwrap_or_default();
        self.verdicts.retain(|_, (at, _)| at.elapsed() < VERDICT_LIFETIME);
        match (content, self.verdicts.get(namespace)) {
            _ if self.trusted.iter().any(|trusted| trusted == namespace) => true,
            (Content::Present(_, Object::Cached(Decoded::Running(account))), _) => {
                self.is_empowered(namespace, Some(account)).await
            }
            (Content::Present(..), Some((_, verdict))) => *verdict,
            (Content::Present(..), None) => {
                let verdict = self.is_empowered(namespace, None).await;
                self.verdicts.insert(namespace.to_owned(), (Instant::now(), verdict));
                verdict
            }
            _ => true,
        }
    }

    /// Whether `account`, or else any of the namespace's, may patch Nodes. In doubt it may: two operators are worse
    /// than none.
    async fn is_empowered(&self, namespace: &str, account: Option<&str>) -> bool {
        let asked = timeout(REQUEST_TIMEOUT, self.ask(namespace, account)).await;
        asked.map_err(anyhow::Error::from).and_then(|answer| Ok(answer?)).unwrap_or_else(|error| {
            warn!(namespace, %error, "cannot tell whether a peer's operator is real, so it is taken to be");
            true
        })
    }

    async fn ask(&self, namespace: &str, account: Option<&str>) -> kube::Result<bool> {
        let client = &self.cluster.client;
        let accounts = match account {
            Some(account) => vec![account.to_owned()],
            None => {
                let all = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
                let listed = all.list_metadata(&ListParams::default().limit(MAX_ACCOUNTS)).await?;
                listed.iter().map(ResourceExt::name_any).collect()
            }
        };
        let groups = ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        for (account, verb) in accounts.iter().flat_map(|account| [(account, "patch"), (account, "update")]) {
            let (verb, resource) = (Some(verb.to_owned()), Some("nodes".to_owned()));
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                groups: Some(groups.to_vec()),
                resource_attributes: Some(ResourceAttributes { verb, resource, ..Default::default() }),
                ..Default::default()
            };
            let review = SubjectAccessReview { spec, ..Default::default() };
            let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
            if review.status.is_some_and(|status| status.allowed) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
