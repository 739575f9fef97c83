//! Finding the operator, and keeping a view of its fleet up to date.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use haulout_api::keys;
use haulout_health::text::one_line;
use haulout_k8s::leadership::Leadership;
use haulout_k8s::observer::{Observer, Proposal};
use haulout_planner::Settings;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::view::{FleetView, Preview, fleet, preview};

/// The least time between two views.
const REFRESH: Duration = Duration::from_secs(1);
/// How often the Lease is read. That also tells a quiet cluster from one that is out of reach.
const HEARTBEAT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The operator's. Without one, it is looked for.
    pub namespace: Option<String>,
    /// The only nodes to show. Pools and rollouts are always shown whole.
    pub nodes: Option<BTreeSet<String>>,
    /// The node label that names a rack, if it is not the policy's topology key or a well-known one.
    pub rack_label: Option<String>,
}

pub struct Viewer {
    client: Client,
    scope: Scope,
    leadership: Leadership,
    is_lease_hidden: bool,
    observer: Observer,
    /// Since when the API server has not answered.
    lost_at: Option<Timestamp>,
}

/// The operator in `namespace`, or wherever it is installed. Somebody who may not read Leases gets the defaults.
pub async fn locate(client: &Client, namespace: Option<&str>) -> Result<Leadership> {
    Ok(search(client, namespace).await?.unwrap_or_else(|| vacant(namespace)))
}

fn vacant(namespace: Option<&str>) -> Leadership {
    Leadership::vacant(namespace.unwrap_or(keys::HAULOUT))
}

/// `None` for somebody who may not read Leases.
async fn search(client: &Client, namespace: Option<&str>) -> Result<Option<Leadership>> {
    let found = timeout(REQUEST_TIMEOUT, Leadership::find(client, namespace)).await;
    match found.context("the API server did not answer; check the kubeconfig's context and your network")? {
        Ok(found) => Ok(Some(found.into_iter().next().unwrap_or_else(|| vacant(namespace)))),
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(None),
        Err(kube::Error::Api(status)) => {
            let message = one_line(&status.message, 200);
            anyhow::bail!("the API server says {message:?}; log in again, or choose another --context")
        }
        Err(error) => {
            Err(error).context("cannot reach the API server; check the kubeconfig's context and your network")
        }
    }
}

impl Viewer {
    pub async fn connect(client: Client, scope: Scope) -> Result<Self> {
        let found = search(&client, scope.namespace.as_deref()).await?;
        let is_lease_hidden = found.is_none();
        let leadership = found.unwrap_or_else(|| vacant(scope.namespace.as_deref()));
        let observer = Observer::start(client.clone(), &leadership.published, scope.nodes.clone()).await?;
        Ok(Self { client, scope, leadership, is_lease_hidden, observer, lost_at: None })
    }

    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    pub fn view(&self) -> FleetView {
        FleetView {
            warnings: self.warnings().into_iter().chain(preview::mistakes(self.observer.fleet())).collect(),
            ..fleet::view(&self.observer, &self.leadership, &self.scope, Timestamp::now())
        }
    }

    /// What would follow if `proposals` were applied.
    pub async fn preview(self, proposals: Vec<Proposal>) -> Result<Preview> {
        let warnings = self.warnings();
        let mut preview = preview::make(&self.client, self.observer, proposals).await?;
        preview.warnings.splice(..0, warnings);
        Ok(preview)
    }

    /// Views that follow the cluster, for as long as somebody has a receiver.
    pub fn follow(mut self) -> watch::Receiver<Arc<FleetView>> {
        let (views, receiver) = watch::channel(Arc::new(self.view()));
        tokio::spawn(async move {
            let mut next_heartbeat = Instant::now() + HEARTBEAT;
            while !views.is_closed() {
                let refresh = Instant::now() + REFRESH;
                while Instant::now() < refresh && timeout_at(refresh, self.observer.changed()).await.is_ok() {}
                if next_heartbeat <= refresh {
                    self.read_lease().await;
                    next_heartbeat = Instant::now() + HEARTBEAT;
                }
                self.observer.reflect();
                let view = self.view();
                if **views.borrow() != view {
                    views.send_replace(Arc::new(view));
                }
            }
        });
        receiver
    }

    async fn read_lease(&mut self) {
        let found = timeout(HEARTBEAT, search(&self.client, self.scope.namespace.as_deref())).await;
        let Ok(Ok(found)) = found else {
            self.lost_at.get_or_insert_with(Timestamp::now);
            return;
        };
        self.lost_at = None;
        let Some(leadership) = found else { return };
        // Which node the leader runs on only orders a queue.
        let rules = |Leadership { published, .. }: &Leadership| {
            (Settings { own_node: None, ..published.settings.clone() }, published.nodewright_namespace.clone())
        };
        if rules(&leadership) != rules(&self.leadership) {
            let started = Observer::start(self.client.clone(), &leadership.published, self.scope.nodes.clone()).await;
            let Ok(observer) = started else { return };
            self.observer = observer;
        }
        (self.leadership, self.is_lease_hidden) = (leadership, false);
    }

    fn warnings(&self) -> Vec<String> {
        let Leadership { namespace, leader, published } = &self.leadership;
        let is_another_release = !published.version.is_empty() && published.version != haulout_api::VERSION;
        let nvsentinel = self.observer.fleet().config().nvsentinel.as_ref();
        let assumed = format!("the namespace {namespace} and default settings");
        let warnings = [
            self.lost_at.map(|at| format!("The API server has not answered since {at:.0}, so this may be out of date")),
            self.is_lease_hidden.then(|| format!("You may not read the operator's Lease, so this assumes {assumed}")),
            (leader.is_none() && !self.is_lease_hidden).then(|| {
                format!("No operator leads in the namespace {namespace}, so nothing moves. Run `haulout doctor`")
            }),
            is_another_release.then(|| {
                let (theirs, ours) = (one_line(&published.version, 32), haulout_api::VERSION);
                format!("The operator is {theirs} and this program is {ours}, so they may reason differently")
            }),
            self.observer
                .other_operator()
                .map(|it| format!("NodeWright's operator runs in the namespace {it}, so Haulout acts on no rollout")),
            nvsentinel.map(|it| format!("NVSentinel's Deployment {it} is running, so Haulout only observes faults")),
        ];
        let refused = self.observer.policies().filter_map(|(policy, problem)| {
            Some(format!("FleetPolicy {} is refused: {}", policy.metadata.name.as_ref()?, one_line(problem?, 300)))
        });
        let gaps = self.observer.gaps().map(|gap| format!("This may be incomplete: {gap}"));
        warnings.into_iter().flatten().chain(refused).chain(gaps).collect()
    }
}
