//! Leader election on a Lease.
//!
//! No clock is compared with another's. A standby takes over after it has itself seen no change for the Lease's
//! duration, and the leader stops writing a third of that earlier, counted from before its last renewal was sent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use haulout_k8s::client::NOT_FOUND;
use haulout_k8s::leadership::{LEASE, PublishedSettings, holder};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::Options;
use crate::metrics::Metrics;

const LONGEST_TURN: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Says whether this process may write now.
#[derive(Clone)]
pub struct LeaseGuard(watch::Receiver<Instant>);

impl LeaseGuard {
    pub fn holds(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }
}

/// Shows that the engine's task still gets to run. Planning a large fleet may keep it busy for longer than a Lease.
#[derive(Clone)]
pub struct Watchdog(watch::Sender<Instant>);

impl Default for Watchdog {
    fn default() -> Self {
        Self(watch::Sender::new(Instant::now()))
    }
}

impl Watchdog {
    /// Must be polled by the same task as the engine.
    pub async fn beat(&self) -> Infallible {
        loop {
            self.0.send_replace(Instant::now());
            sleep(LONGEST_PAUSE).await;
        }
    }

    fn has_stopped(&self, now: Instant) -> bool {
        now.duration_since(*self.0.borrow()) > LONGEST_TURN
    }
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    published: PublishedSettings,
    duration: Duration,
    deadline: watch::Sender<Instant>,
    /// The version of the Lease that was last seen, and since when.
    seen: Option<(Option<String>, Instant)>,
    metrics: Arc<Metrics>,
}

enum Round {
    Won,
    HeldBy(String),
}

impl Election {
    pub fn new(client: Client, options: &Options, metrics: Arc<Metrics>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "haulout".to_owned());
        Self {
            leases: Api::namespaced(client, &options.namespace),
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            published: options.published(),
            duration: Duration::from_secs(options.lease_duration.unsigned_abs().as_secs()),
            deadline: watch::Sender::new(Instant::now()),
            seen: None,
            metrics,
        }
    }

    pub async fn win(&mut self) -> LeaseGuard {
        loop {
            match self.round(false).await {
                Ok(Round::Won) => break,
                Ok(Round::HeldBy(leader)) if self.metrics.set_ready(true) => info!(leader, "standing by"),
                Ok(Round::HeldBy(_)) => {}
                Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(it)) if it.code == NOT_FOUND) => {
                    warn!(%error, "cannot take the Lease; create the namespace, or name another with --namespace");
                }
                Err(error) => warn!(%error, "cannot take the Lease"),
            }
            sleep(self.pause() / 4).await;
        }
        info!(identity = self.identity, "leading");
        self.metrics.leader.set(1);
        LeaseGuard(self.deadline.subscribe())
    }

    /// Keeps the Lease until `done`, and then gives it up. Losing it before is an error.
    pub async fn hold(mut self, watchdog: Watchdog, done: CancellationToken) -> anyhow::Result<()> {
        if let Some(lost) = done.run_until_cancelled(self.keep(&watchdog)).await {
            return Err(lost);
        }
        self.resign().await;
        Ok(())
    }

    /// Renews the Lease until it is somebody else's. Through an outage it keeps trying, and writes stop by themselves.
    async fn keep(&mut self, watchdog: &Watchdog) -> anyhow::Error {
        loop {
            sleep(self.pause()).await;
            if watchdog.has_stopped(Instant::now()) {
                warn!("the engine is stuck, so the Lease is left to a standby; restart this replica");
                continue;
            }
            match self.round(true).await {
                Ok(Round::Won) => {}
                Ok(Round::HeldBy(other)) => return anyhow!("lost the Lease to {other}"),
                Err(error) => warn!(%error, "cannot renew the Lease"),
            }
        }
    }

    /// Lets a successor start at once.
    async fn resign(&mut self) {
        let release = async {
            let mut lease = self.leases.get(LEASE).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(LEASE, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(LONGEST_PAUSE, release).await, Ok(Ok(()))) {
            warn!("cannot release the Lease; a successor will wait for it to expire");
        }
    }

    fn pause(&self) -> Duration {
        LONGEST_PAUSE.min(self.duration / 4)
    }

    async fn round(&mut self, leading: bool) -> anyhow::Result<Round> {
        timeout(self.duration / 2, self.contend(leading)).await?
    }

    async fn contend(&mut self, leading: bool) -> anyhow::Result<Round> {
        let stored = self.leases.get_opt(LEASE).await?;
        let is_ours = stored.as_ref().and_then(holder) == Some(&self.identity);
        // A leader that finds any other state may have missed a whole tenure, and what it knows is out of date.
        if !is_ours && (leading || !self.is_free(stored.as_ref())) {
            let other = stored.as_ref().map_or("nobody: it was deleted", |lease| holder(lease).unwrap_or("nobody"));
            return Ok(Round::HeldBy(other.to_owned()));
        }

        let metadata = ObjectMeta { name: Some(LEASE.to_owned()), ..ObjectMeta::default() };
        let mut lease = stored.clone().unwrap_or(Lease { metadata, spec: None });
        self.published.sign(&mut lease);
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(i32::try_from(self.duration.as_secs())?);
        spec.renew_time = Some(now);

        let sent = Instant::now();
        match stored {
            Some(_) => self.leases.replace(LEASE, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.deadline.send_replace(sent + self.duration * 2 / 3);
        Ok(Round::Won)
    }

    /// A Lease that was seen and is gone must run out too, because its holder may not have noticed.
    fn is_free(&mut self, lease: Option<&Lease>) -> bool {
        if lease.map_or(self.seen.is_none(), |lease| holder(lease).is_none()) {
            return true;
        }
        let version = lease.and_then(|lease| lease.metadata.resource_version.clone());
        self.seen.take_if(|(seen, _)| *seen != version);
        let (_, since) = self.seen.get_or_insert_with(|| (version, Instant::now()));
        let seconds = lease.and_then(|lease| lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
        since.elapsed() > seconds.map_or(self.duration, Duration::from_secs)
    }
}
