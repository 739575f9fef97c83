//! The task of one receiver: it posts what the tracker decides, and stores what was announced.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use haulout_api::fleet_policy::{Receiver, ReceiverKind};
use haulout_controller::Problems;
use haulout_k8s::fleet_policy::Delivery;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::announced::{Announced, Store};
use super::decide::{News, Tracker};
use super::message::{Message, Origin};
use super::send::{Address, Failure, POST_TIMEOUT};
use super::slack;
use crate::client::Cluster;

/// Slack takes one message a second on each address.
const GAP: Duration = Duration::from_secs(1);
/// How long a leader that is stopping waits for an answer. The next leader waits for it in turn.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// The wait for the API server, or for the Lease.
const RETRY: Duration = Duration::from_secs(3);

pub struct Task {
    pub cluster: Cluster,
    pub cluster_name: Option<String>,
    pub allows_http: bool,
    pub policy: String,
    pub receiver: Receiver,
    pub store: Store,
    pub problems: watch::Receiver<Arc<Problems>>,
    pub turn: Arc<Mutex<Instant>>,
    pub report: watch::Sender<Delivery>,
    pub changed: watch::Sender<()>,
    pub stop: CancellationToken,
}

impl Task {
    /// `stop` never comes between a receiver's answer and the write that remembers it.
    pub async fn run(mut self) {
        let stop = self.stop.clone();
        let Some(mut stored) = stop.run_until_cancelled(self.load()).await else { return };
        let mut tracker = Tracker::new(&self.policy, stored.clone(), Instant::now());
        loop {
            let mut failure = tracker.announced.failure.clone();
            if stored != tracker.announced {
                match self.store.save(&self.cluster, &tracker.announced).await {
                    Ok(()) => stored.clone_from(&tracker.announced),
                    Err(error) => failure = failure.or(Some(error.to_string())),
                }
            }
            self.show(failure, tracker.announced.messages > 0);

            let now = Instant::now();
            let due = tracker.observe(&self.problems.borrow_and_update(), now);
            let is_due = due.is_some_and(|due| due <= now);
            if is_due && self.cluster.lease_guard.holds() && !stop.is_cancelled() {
                self.tell(&mut tracker).await;
                continue;
            }
            let retry = (is_due || stored != tracker.announced).then_some(now + RETRY);
            let wake_at = due.filter(|_| !is_due).into_iter().chain(retry).min();
            tokio::select! {
                () = stop.cancelled() => return,
                Ok(()) = self.problems.changed() => {}
                () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => {}
            }
        }
    }

    async fn load(&self) -> Announced {
        loop {
            match self.store.load(&self.cluster).await {
                Ok(announced) => return announced,
                Err(error) => self.show(Some(error.to_string()), false),
            }
            sleep(RETRY).await;
        }
    }

    fn show(&self, failure: Option<String>, is_proven: bool) {
        let Receiver { kind, secret } = &self.receiver;
        let delivery = match &failure {
            Some(cause) => Delivery::Failing(format!("{kind:?} in the Secret {secret}: {cause}")),
            None if is_proven => Delivery::Working,
            None => Delivery::Unknown,
        };
        if self.report.send_replace(delivery.clone()) != delivery {
            failure.inspect(|cause| warn!(policy = self.policy, secret, cause, "cannot notify, and will try again"));
            self.changed.send_replace(());
        }
    }

    async fn tell(&mut self, tracker: &mut Tracker) {
        let (turn, stop) = (Arc::clone(&self.turn), self.stop.clone());
        let prepared = stop.run_until_cancelled(async {
            let turn = turn.lock().await;
            sleep_until(*turn).await;
            (turn, self.address().await, self.cluster_name().await)
        });
        let Some((mut turn, address, cluster)) = prepared.await else { return };
        // That may have taken long.
        let (problems, now) = (Arc::clone(&self.problems.borrow_and_update()), Instant::now());
        if tracker.observe(&problems, now).is_none_or(|due| now < due) || !self.cluster.lease_guard.holds() {
            return;
        }
        let news = tracker.news(&problems, now);
        let posted = tokio::select! {
            posted = async { self.post(address?, &cluster, &tracker.announced, &news).await } => posted,
            () = stop.cancelled().then(|()| sleep(STOP_GRACE)) => return,
        };
        let retry_after = posted.as_ref().err().and_then(|failure| failure.retry_after);
        *turn = Instant::now() + GAP.max(retry_after.unwrap_or_default());
        match posted {
            Ok(()) => {
                let (begun, ended) = (news.begun.len(), news.ended.len());
                info!(policy = self.policy, secret = self.receiver.secret, begun, ended, "notified");
                tracker.delivered(news, Instant::now());
            }
            Err(failure) => tracker.failed(failure.cause, Instant::now()),
        }
    }

    async fn post(&self, address: Address, cluster: &str, before: &Announced, news: &News) -> Result<(), Failure> {
        let origin = Origin { cluster, policy: &self.policy, receiver: &self.store.name };
        let message = Message::new(&origin, before, news, Timestamp::now());
        match self.receiver.kind {
            ReceiverKind::Slack => address.post(&slack::payload(&message), POST_TIMEOUT).await,
            ReceiverKind::Webhook => address.post(&message, POST_TIMEOUT).await,
        }
    }

    /// The Secret is read for each message, so that a changed one applies at once.
    async fn address(&self) -> Result<Address, String> {
        let secrets = self.cluster.own::<Secret>();
        let secret = self.cluster.read("read the Secret", secrets.get_opt(&self.receiver.secret)).await;
        let missing = || format!("there is no such Secret; create it in the namespace {}", self.cluster.namespace);
        Address::of(&secret.map_err(|error| error.to_string())?.ok_or_else(missing)?, self.allows_http)
    }

    /// Kubernetes gives a cluster no name. By convention, the UID of `kube-system` stands for one.
    async fn cluster_name(&self) -> String {
        if let Some(name) = &self.cluster_name {
            return name.clone();
        }
        let namespaces = self.cluster.all::<Namespace>();
        let system = self.cluster.read("identify the cluster", namespaces.get_metadata("kube-system")).await;
        let system = system.inspect_err(|error| warn!(%error, "give the operator --cluster-name"));
        system.ok().and_then(|system| system.metadata.uid).unwrap_or_else(|| "unnamed".to_owned())
    }
}
