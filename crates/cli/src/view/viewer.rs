//! Finding the operator, and keeping a view of its fleet up to date.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use haulout_api::keys;
use haulout_health::names::is_object_name;
use haulout_health::text::one_line;
use haulout_k8s::leadership::Leadership;
use haulout_k8s::observer::{Observer, Proposal};
use haulout_k8s::watch::Extent;
use haulout_planner::Settings;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::view::heartbeat::Heartbeat;
use crate::view::{Flags, FleetView, Preview, Stale, fleet, preview};

/// The least time between two views.
const REFRESH: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// For listing a whole fleet again.
const LIST_TIMEOUT: Duration = Duration::from_secs(120);
const LIST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The operator's. Without one, it is looked for.
    pub namespace: Option<String>,
    /// The only nodes to show. Pools and rollouts are always shown whole.
    pub nodes: Option<BTreeSet<String>>,
    /// The node label that names a rack, if it is not the policy's topology key or a well-known one.
    pub rack_label: Option<String>,
    /// For the commands that a view offers.
    pub flags: Flags,
}

pub struct Viewer {
    client: Client,
    scope: Scope,
    leadership: Leadership,
    is_lease_hidden: bool,
    observer: Observer,
    stale: Option<Stale>,
}

/// The operator in `namespace`, or wherever it is installed. Somebody who may not read Leases gets the defaults.
pub async fn locate(client: &Client, namespace: Option<&str>) -> Result<Leadership> {
    Ok(search(client, namespace).await?.unwrap_or_else(|| vacant(namespace)))
}

fn vacant(namespace: Option<&str>) -> Leadership {
    Leadership::vacant(namespace.unwrap_or(keys::HAULOUT))
}

/// `None` for somebody who may not read Leases.
pub(super) async fn search(client: &Client, namespace: Option<&str>) -> Result<Option<Leadership>> {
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

/// What an observer plans by. Which node the leader runs on only orders a queue.
fn rules(Leadership { published, .. }: &Leadership) -> (Settings, Option<&str>) {
    (Settings { own_node: None, ..published.settings.clone() }, published.nodewright_namespace.as_deref())
}

fn must_list_again(before: &Leadership, now: &Leadership) -> bool {
    rules(before) != rules(now) || before.leader.is_some() && now.leader.is_none()
}

/// While nobody leads, only a work pod itself says that it has succeeded.
async fn observe(client: &Client, leadership: &Leadership, extent: &Extent, scope: &Scope) -> Result<Observer> {
    let extent = if leadership.leader.is_some() { extent } else { &Extent::Everything };
    Observer::start(client.clone(), &leadership.published, extent, scope.nodes.clone()).await
}

impl Viewer {
    pub async fn connect(client: Client, scope: Scope) -> Result<Self> {
        let found = search(&client, scope.namespace.as_deref()).await?;
        Self::list(client, scope, found, &Extent::Fleet).await
    }

    /// A view of the scope's nodes. If there is one, and the others have no bearing on it, they are not listed. The
    /// view's pools and rollouts then count no other node.
    pub async fn glance(client: Client, scope: Scope) -> Result<FleetView> {
        let found = search(&client, scope.namespace.as_deref()).await?;
        let only = scope.nodes.as_ref().filter(|nodes| nodes.len() == 1).and_then(BTreeSet::first);
        let has_leader = found.as_ref().is_some_and(|it| it.leader.is_some());
        if let Some(name) = only.filter(|name| has_leader && is_object_name(name)) {
            let alone = Self::list(client.clone(), scope.clone(), found.clone(), &Extent::Node(name.clone())).await?;
            if alone.observer.fleet().is_independent(name) {
                return Ok(alone.view_with(alone.warnings()));
            }
        }
        Ok(Self::list(client, scope, found, &Extent::Fleet).await?.view())
    }

    async fn list(client: Client, scope: Scope, found: Option<Leadership>, extent: &Extent) -> Result<Self> {
        let is_lease_hidden = found.is_none();
        let leadership = found.unwrap_or_else(|| vacant(scope.namespace.as_deref()));
        let observer = observe(&client, &leadership, extent, &scope).await?;
        Ok(Self { client, scope, leadership, is_lease_hidden, observer, stale: None })
    }

    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// Waits for a change, and takes it in without planning.
    pub async fn changed(&mut self) {
        self.observer.changed().await;
    }

    pub fn view(&self) -> FleetView {
        self.view_with(self.warnings().into_iter().chain(preview::mistakes(self.observer.fleet())).collect())
    }

    fn view_with(&self, warnings: Vec<String>) -> FleetView {
        let mut view = FleetView {
            warnings,
            stale: self.stale.clone(),
            ..fleet::view(&self.observer, &self.leadership, &self.scope, Timestamp::now())
        };
        self.scope.flags.add_to_view(&mut view);
        view
    }

    /// What would follow if `proposals` were applied.
    pub async fn preview(self, proposals: Vec<Proposal>) -> Result<Preview> {
        let warnings = self.warnings();
        let mut preview = preview::make(&self.client, self.observer, proposals).await?;
        preview.warnings.splice(..0, warnings);
        preview.warnings.iter_mut().for_each(|warning| self.scope.flags.add_to(warning));
        Ok(preview)
    }

    /// Views that follow the cluster, for as long as somebody has a receiver.
    pub fn follow(mut self) -> watch::Receiver<Arc<FleetView>> {
        let (views, receiver) = watch::channel(Arc::new(self.view()));
        tokio::spawn(async move {
            let heartbeats = Heartbeat::start(self.client.clone(), self.scope.namespace.clone());
            let mut breaks = 0;
            while !views.is_closed() {
                let refresh = Instant::now() + REFRESH;
                while Instant::now() < refresh && timeout_at(refresh, self.observer.changed()).await.is_ok() {}
                let heartbeat = heartbeats.borrow().clone();
                let leadership = heartbeat.leadership.as_ref().unwrap_or(&self.leadership).clone();
                if let Some(cause) = heartbeat.trouble(Timestamp::now()) {
                    self.go_stale(heartbeat.answered_at, cause);
                } else if heartbeat.breaks == breaks && !must_list_again(&self.leadership, &leadership) {
                    self.is_lease_hidden &= heartbeat.leadership.is_none();
                    (self.leadership, self.stale) = (leadership, None);
                } else {
                    self.go_stale(heartbeat.answered_at, "the cluster is being listed again".to_owned());
                    self.publish(&views);
                    match self.list_again(leadership).await {
                        Ok(()) => breaks = heartbeat.breaks,
                        Err(error) => {
                            self.go_stale(heartbeat.answered_at, one_line(&error.to_string(), 300));
                            self.publish(&views);
                            tokio::time::sleep(LIST_PAUSE).await;
                        }
                    }
                }
                self.publish(&views);
            }
        });
        receiver
    }

    fn publish(&mut self, views: &watch::Sender<Arc<FleetView>>) {
        self.observer.reflect();
        let view = self.view();
        if **views.borrow() != view {
            views.send_replace(Arc::new(view));
        }
    }

    fn go_stale(&mut self, since: Timestamp, cause: String) {
        self.stale = Some(Stale { since: self.stale.as_ref().map_or(since, |stale| stale.since), cause });
    }

    /// Replaces every watch. The view stays stale until the heartbeat is next looked at.
    async fn list_again(&mut self, leadership: Leadership) -> Result<()> {
        let start = observe(&self.client, &leadership, &Extent::Fleet, &self.scope);
        self.observer = timeout(LIST_TIMEOUT, start).await.context("the API server did not finish a list")??;
        self.leadership = leadership;
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        let Leadership { namespace, leader, published } = &self.leadership;
        let is_another_release = !published.version.is_empty() && published.version != haulout_api::VERSION;
        let nvsentinel = self.observer.fleet().config().nvsentinel.as_ref();
        let assumed = format!("the namespace {namespace} and default settings");
        let warnings = [
            self.stale.as_ref().map(Stale::to_string),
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

#[cfg(test)]
#[test]
fn the_fleet_is_listed_again_when_its_leader_goes_and_not_when_another_comes() {
    let led_by = |leader: Option<&str>| Leadership { leader: leader.map(str::to_owned), ..vacant(None) };
    let changes = [(Some("a"), None), (Some("a"), Some("b")), (None, Some("a")), (None, None)];
    assert_eq!(
        changes.map(|(before, now)| must_list_again(&led_by(before), &led_by(now))),
        [true, false, false, false]
    );
}
