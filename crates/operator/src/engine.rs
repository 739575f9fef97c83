//! The leader's one loop: it drives the controller, and sends its calls. It owns all the state, so nothing is locked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use haulout_controller::{ApiRequest, Controller, Decision, Ending, Fleet, Index, Kind, Output};
use haulout_export::RolloutQueue;
use haulout_health::limits::MAX_NON_FATAL_FAULTS;
use haulout_k8s::cache::{NewFault, ObjectCache};
use haulout_k8s::watch::pod_index::PodIndex;
use haulout_k8s::watch::{Extent, Feeds, Pacer, WorkloadWatches};
use haulout_k8s::{events, watch};
use haulout_planner::{ClaimId, Delegate, Effect};
use haulout_providers::{Environment, Providers};
use jiff::{SignedDuration, Timestamp};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, info, info_span, warn};

use crate::announcer::Announcer;
use crate::calls::{Call, Exchange, Reply};
use crate::client::Cluster;
use crate::notifications::Notifier;
use crate::pools::PoolPublisher;
use crate::publisher::Publisher;
use crate::{Options, delegates, rollout_export};

/// The wall clock may be stepped, so no sleep is trusted for longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// How long a shutdown waits for the requests in flight.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How many changes are taken in before the next outputs are obeyed, and how many outputs before the next changes.
const BURST: usize = 256;
/// An older fault gets no Event from a new leader: the one that it had may have expired.
const EVENT_LIFETIME: SignedDuration = SignedDuration::from_mins(30);
/// Each refresh lists the pods of a few faulty nodes that are still in service.
const HISTORY_REFRESH: Duration = Duration::from_secs(10);

pub struct Engine {
    cluster: Cluster,
    nodewright_namespace: Option<String>,
    has_preflight: bool,
    controller: Controller<ObjectCache>,
    calls: JoinSet<(String, Reply)>,
    /// By node, for all the calls of one decision.
    spans: BTreeMap<String, Span>,
    providers: Providers,
    workloads: WorkloadWatches,
    /// By node and id.
    delegates: Feeds<(String, String), Delegate>,
    rollouts: Option<RolloutQueue>,
    publisher: Publisher,
    pool_publisher: PoolPublisher,
    announcer: Announcer,
    notifier: Notifier,
}

/// A task fails only by panicking, and the operator must not go on without one of its nodes.
fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn instant(time: Timestamp) -> Instant {
    Instant::now() + Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_SLEEP)
}

impl Engine {
    pub fn new(cluster: Cluster, options: &Options, rollouts: Option<RolloutQueue>) -> Self {
        let audit = cluster.audit.clone();
        Self {
            nodewright_namespace: options.nodewright_namespace.clone(),
            has_preflight: options.preflight,
            controller: Controller::new(Index::new(Fleet::new(options.settings()), ObjectCache::default())),
            calls: JoinSet::new(),
            spans: BTreeMap::new(),
            providers: Providers::new(
                cluster.own(),
                Arc::new(move |method, url, status| audit.record(method, url, status)),
                Environment::of_process(),
            ),
            workloads: WorkloadWatches::new(cluster.reader.clone()),
            delegates: Feeds::default(),
            rollouts,
            publisher: Publisher::new(cluster.clone()),
            pool_publisher: PoolPublisher::new(cluster.clone()),
            announcer: Announcer::new(cluster.clone()),
            notifier: Notifier::new(cluster.clone(), options),
            cluster,
        }
    }

    pub async fn run(mut self, shutdown: &CancellationToken) {
        shutdown.run_until_cancelled(self.lead()).await;
        let in_flight = async {
            self.controller.stop();
            while self.obey().is_some() || !self.calls.is_empty() {
                if let Some((node, reply)) = self.calls.join_next().await.map(joined) {
                    self.controller.handle_reply(&node, reply, Timestamp::now());
                }
            }
            tokio::join!(self.publisher.tasks.join_all(), self.pool_publisher.tasks.join_all(), self.notifier.finish())
        };
        if timeout(SHUTDOWN_GRACE, in_flight).await.is_err() {
            warn!("stopping with requests unanswered; the next leader resumes from what was stored");
        }
    }

    async fn lead(&mut self) {
        let mut watches = watch::all(&self.cluster, self.nodewright_namespace.as_deref(), &Extent::Everything);
        watches.push(watch::histories(&self.cluster));
        let kinds = watches.len();
        let (mut changes, index) = (futures::stream::select_all(watches), &mut self.controller.index);
        // Histories that cannot be listed, as for want of their CRD, keep no faulty node in service.
        while index.kinds_listed() + usize::from(index.recorder.is_off) < kinds {
            match changes.select_next_some().await.inspect_err(|failure| failure.warn()) {
                Ok(event) => index.handle_event(event),
                Err(failure) => {
                    index.recorder.is_off |= failure.kind == Kind::History && !index.is_listed(Kind::History)
                }
            }
        }
        let mut events = changes.filter_map(|change| std::future::ready(change.inspect_err(|it| it.warn()).ok()));
        self.cluster.metrics.set_ready(true);
        self.cluster.metrics.set_active(&self.cluster.lease_guard);
        info!(nodes = self.controller.index.cache.metadata.len(), "listed the cluster");

        let (mut pod_index, mut pacer) = (PodIndex::new(self.cluster.reader.clone()), Pacer::default());
        let preflight = self.has_preflight.then(|| watch::preflight::failures(&self.cluster));
        let mut preflight = futures::stream::iter(preflight).flatten().fuse();
        let mut refresh = tokio::time::interval(HISTORY_REFRESH);
        self.controller.index.flush(Timestamp::now());
        self.notifier.await_plans(&self.controller.index);
        // Only what was there before us is judged by its age. That is by its node's clock, which may be hours slow.
        self.announce_faults(Timestamp::now() - EVENT_LIFETIME);
        loop {
            let index = &mut self.controller.index;
            pacer.due(Instant::now()).for_each(|event| index.handle_event(event));
            index.flush(Timestamp::now());
            // A pod index that a new selector has outdated must be known as such before anything is admitted.
            pod_index.sync(&mut index.fleet);
            let timers = [self.obey().or(self.controller.deadline()), self.controller.index.cache.catalog.wake_at()];
            self.publish();
            let index = &mut self.controller.index;
            if pod_index.sync(&mut index.fleet) {
                continue;
            }
            let pauses =
                [self.publisher.wake_at(), self.pool_publisher.wake_at(), pod_index.wake_at(), pacer.wake_at()];
            let pauses = pauses.into_iter().flatten().chain(self.notifier.wake_at());
            let wake_at = timers.into_iter().flatten().map(instant).chain(pauses).min();
            tokio::select! {
                Some(event) = events.next() => {
                    let ready = std::iter::from_fn(|| events.next().now_or_never().flatten()).take(BURST);
                    let paced = std::iter::once(event).chain(ready).filter_map(|it| pacer.admit(it, Instant::now()));
                    paced.for_each(|event| index.handle_event(event));
                }
                Some(result) = self.calls.join_next() => {
                    let ready = std::iter::from_fn(|| self.calls.try_join_next());
                    for (node, reply) in std::iter::once(result).chain(ready).map(joined) {
                        self.controller.handle_reply(&node, reply, Timestamp::now());
                    }
                }
                (node, workloads) = self.workloads.feeds.next() => self.controller.handle_workloads(&node, workloads),
                ((node, id), delegate) = self.delegates.next() => self.controller.handle_delegate(&node, id, delegate),
                Some((node, at)) = preflight.next() => index.fleet.note_failed_preflight(&node, at),
                Some(found) = pod_index.next() => {
                    self.cluster.metrics.idle_tests_paused.set(found.are_jobs_waiting.into());
                    pod_index.deliver(found, &mut index.fleet);
                }
                Some(result) = self.pool_publisher.tasks.join_next() => {
                    self.pool_publisher.finished(joined(result)).into_iter().for_each(|stored| index.learn(stored));
                }
                Some(result) = self.publisher.tasks.join_next() => self.publisher.finished(joined(result), index),
                _ = refresh.tick() => self.controller.refresh_histories(Timestamp::now()),
                result = self.notifier.next() => joined(result),
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    /// Obeys a burst of the controller's outputs. If there may be more, it returns a time that has passed.
    fn obey(&mut self) -> Option<Timestamp> {
        for _ in 0..BURST {
            match self.controller.poll(Timestamp::now())? {
                Output::Call(call) => self.send(call),
                Output::WatchWorkloads(node) => self.workloads.start(node),
                Output::UnwatchWorkloads(node) => _ = self.workloads.feeds.stop(&node),
                Output::WatchDelegate { node, id, resource } => {
                    self.delegates.start((node, id), |feed| delegates::follow(self.cluster.clone(), resource, feed));
                }
                Output::UnwatchDelegate { node, id } => _ = self.delegates.stop(&(node, id)),
                Output::Ended(decision, ending) => self.ended(&decision, ending),
            }
        }
        Some(Timestamp::MIN)
    }

    fn send(&mut self, call: Call) {
        let (Index { fleet, cache, .. }, Decision { node: name, facts, now, .. }) =
            (&self.controller.index, &*call.decision);
        let mut node = None;
        match &call.request {
            ApiRequest::CreatePod { .. } => {
                let present = fleet.facts(name).and_then(|facts| facts.node.as_ref());
                node = present
                    .filter(|it| facts.node.iter().any(|planned| planned.uid == it.uid))
                    .map(|it| cache.metadata(it));
            }
            // The Event goes out even if a webhook refuses the annotation.
            ApiRequest::AnnotateWorkload { pod, evict_at } => {
                self.announcer.announce(events::of_notice(name, pod, *evict_at, *now))
            }
            _ => {}
        }
        let span = self.spans.entry(name.clone()).or_insert_with(|| info_span!("node", node = name)).clone();
        let (cluster, providers, announcer) = (self.cluster.clone(), self.providers.clone(), self.announcer.clone());
        let exchange = Exchange { cluster, providers, announcer, call, node, objects: Vec::new() };
        self.calls.spawn(exchange.run().instrument(span));
    }

    fn ended(&mut self, decision: &Decision, ending: Ending) {
        self.spans.remove(&decision.node);
        self.cluster.metrics.nodes.record(&self.controller.index.fleet, &decision.node, Instant::now().into_std());
        if !matches!(ending, Ending::Overtaken) {
            self.notifier.planned(&decision.node);
        }
        match ending {
            Ending::Applied => {
                self.cluster.metrics.record(decision);
                self.announce_drains(decision);
            }
            Ending::Overtaken => {}
            Ending::Failed(error) => warn!(node = decision.node, %error, "will try again"),
        }
    }

    fn publish(&mut self) {
        self.announce_faults(Timestamp::MIN);
        let index = &mut self.controller.index;
        rollout_export::publish(&mut self.rollouts, index);
        self.publisher.publish(index);
        self.notifier.publish(index);
        self.pool_publisher.publish(&index.cache.pools, &index.fleet, &self.notifier);
        let has_repairer = index.fleet.config().nvsentinel.is_some();
        self.cluster.metrics.states.set_other_operators(index.cache.catalog.other_operator().is_some(), has_repairer);
    }

    fn announce_faults(&mut self, announce_from: Timestamp) {
        let (news, now) = (std::mem::take(&mut self.controller.index.cache.new_faults), Timestamp::now());
        news.iter().for_each(|news| self.cluster.metrics.repairs.count_fault(news));
        for of_one_node in news.chunk_by(|a, b| a.node == b.node) {
            let mild = of_one_node.iter().filter(|it| !it.fault.event.is_fatal);
            let recent = mild.filter(|it| it.fault.first_seen >= announce_from);
            // All nodes share the announcer's queue.
            for NewFault { node, fault, .. } in recent.take(MAX_NON_FATAL_FAULTS) {
                self.announcer.announce(events::of_fault(node, fault, now));
            }
        }
    }

    fn announce_drains(&self, Decision { node, facts, plan, now, .. }: &Decision) {
        let was_left =
            |pod: &&String| facts.node.iter().flat_map(|it| it.state.record.left_pods()).any(|it| it == *pod);
        for pod in plan.state.record.left_pods().filter(|pod| !was_left(pod)) {
            self.announcer.announce(events::of_left_pod(node, pod, *now));
        }
        for effect in &plan.effects {
            if let Effect::ReportIncident { name, .. } = effect
                && let Some(reason) = plan.reasons.get(&ClaimId::Incident(name.clone()))
                && let Some(event) = events::of_drain(node, name, reason.blockers(), *now)
            {
                self.announcer.announce(event);
            }
        }
    }
}
