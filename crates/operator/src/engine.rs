//! The leader's one loop. It owns all the state, so nothing is locked and every plan sees one consistent picture.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use haulout_health::limits::MAX_NON_FATAL_FAULTS;
use haulout_k8s::events;
use haulout_k8s::node::Surface;
use haulout_planner::{ClaimId, Decision, Delegate, Effect, Fleet};
use haulout_providers::Providers;
use jiff::{SignedDuration, Timestamp};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::announcer::Announcer;
use crate::client::Cluster;
use crate::delegates::DelegateWatches;
use crate::executor::{Ending, Execution, Findings};
use crate::index::{Index, NewFault};
use crate::pacer::Pacer;
use crate::pools::PoolPublisher;
use crate::publisher::Publisher;
use crate::survey::Survey;
use crate::throttle::Throttle;
use crate::workloads::WorkloadWatches;
use crate::{Options, watch};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long a shutdown waits for the requests in flight.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How many changes are taken in before the next plans are made, and how many plans before the next changes.
const BURST: usize = 256;
/// An older fault gets no Event from a new leader: the one that it had may have expired.
const EVENT_LIFETIME: SignedDuration = SignedDuration::from_mins(30);

pub struct Engine {
    cluster: Cluster,
    nodewright_namespace: Option<String>,
    index: Index,
    publisher: Publisher,
    pool_publisher: PoolPublisher,
    announcer: Announcer,
    providers: Providers,
    executions: JoinSet<(Execution, Ending)>,
    throttle: Throttle,
    /// The latest wait of each node whose requests are failing.
    backoff: BTreeMap<String, Duration>,
}

/// A task fails only by panicking, and the operator must not go on without one of its nodes.
fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// The wall clock may be stepped, so no sleep is trusted for long.
fn instant(time: Timestamp) -> Instant {
    Instant::now() + Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_RETRY)
}

impl Engine {
    pub fn new(cluster: Cluster, options: &Options) -> Self {
        let audit = cluster.audit.clone();
        Self {
            providers: Providers::new(
                cluster.own(),
                Arc::new(move |method, url, status| audit.record(method, url, status)),
            ),
            publisher: Publisher::new(cluster.clone()),
            pool_publisher: PoolPublisher::new(cluster.clone()),
            announcer: Announcer::new(cluster.clone()),
            cluster,
            nodewright_namespace: options.nodewright_namespace.clone(),
            index: Index::new(Fleet::new(options.settings())),
            executions: JoinSet::new(),
            throttle: Throttle::default(),
            backoff: BTreeMap::new(),
        }
    }

    pub async fn run(mut self, shutdown: &CancellationToken) {
        shutdown.run_until_cancelled(self.lead()).await;
        let in_flight = async {
            tokio::join!(
                self.executions.join_all(),
                self.publisher.tasks.join_all(),
                self.pool_publisher.tasks.join_all()
            )
        };
        if timeout(SHUTDOWN_GRACE, in_flight).await.is_err() {
            warn!("stopping with requests unanswered; the next leader resumes from what was stored");
        }
    }

    async fn lead(&mut self) {
        let watches = watch::all(&self.cluster, self.nodewright_namespace.as_deref());
        let kinds = watches.len();
        let mut changes = futures::stream::select_all(watches);
        while self.index.kinds_listed() < kinds {
            self.index.watched(changes.select_next_some().await);
        }
        self.cluster.metrics.set_ready(true);
        self.cluster.metrics.set_active(&self.cluster.tenure);
        info!(nodes = self.index.surfaces.len(), "listed the cluster");

        let (mut workloads, mut snapshots) = WorkloadWatches::new(self.cluster.reader.clone());
        let (mut delegates, mut sightings) = DelegateWatches::new(self.cluster.clone());
        let mut survey = Survey::new(self.cluster.clone());
        let mut pacer = Pacer::default();
        // Only what was there before us is judged by its age. That is by its node's clock, which may be hours slow.
        self.assess(Timestamp::now() - EVENT_LIFETIME);
        loop {
            pacer.due(Instant::now()).for_each(|change| self.index.watched(change));
            self.assess(Timestamp::MIN);
            self.index.pools.flush(&mut self.index.fleet, Timestamp::now());
            let changed = self.index.catalog.flush(&mut self.index.fleet, Timestamp::now());
            // A survey that a new selector has outdated must be known as such before anything is admitted.
            survey.sync(&mut self.index.fleet);
            let timers = [self.dispatch(&mut workloads, &mut delegates), self.index.catalog.wake_at()];
            self.publisher.publish(&mut self.index, changed);
            self.pool_publisher.publish(&self.index.pools, &self.index.fleet);
            let has_repairer = self.index.fleet.config().rival_repairer.is_some();
            self.cluster.metrics.states.set_rivals(self.index.catalog.rival().is_some(), has_repairer);
            if survey.sync(&mut self.index.fleet) {
                continue;
            }
            let publishers = [self.publisher.wake_at(), self.pool_publisher.wake_at()];
            let pauses = publishers.into_iter().chain([survey.wake_at(), pacer.wake_at(), self.throttle.wake_at()]);
            let wake_at = timers.into_iter().flatten().map(instant).chain(pauses.flatten()).min();
            tokio::select! {
                Some(change) = changes.next() => {
                    let ready = std::iter::from_fn(|| changes.next().now_or_never().flatten()).take(BURST);
                    let paced = std::iter::once(change).chain(ready).filter_map(|it| pacer.admit(it, Instant::now()));
                    paced.for_each(|change| self.index.watched(change));
                }
                Some(snapshot) = snapshots.recv() => workloads.deliver(snapshot, &mut self.index.fleet),
                Some(found) = survey.next() => survey.deliver(found, &mut self.index.fleet),
                Some(sighting) = sightings.recv() => delegates.deliver(sighting, &mut self.index.fleet),
                Some(result) = self.pool_publisher.tasks.join_next() => {
                    self.pool_publisher.finished(joined(result)).into_iter().for_each(|stored| self.index.learned(stored));
                }
                Some(result) = self.executions.join_next() => {
                    let (execution, ending) = joined(result);
                    self.adjust_throttle(&ending);
                    self.executed((execution, ending));
                }
                Some(result) = self.publisher.tasks.join_next() => self.publisher.finished(joined(result), &mut self.index),
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    fn assess(&mut self, announce_from: Timestamp) {
        let now = Timestamp::now();
        let news = self.index.assess();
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

    /// Starts as many decisions as there is room for, and says when time alone will bring another.
    fn dispatch(&mut self, workloads: &mut WorkloadWatches, delegates: &mut DelegateWatches) -> Option<Timestamp> {
        for _ in 0..BURST {
            let floor = self.throttle.floor(self.executions.len(), Instant::now())?;
            let Some(decision) = self.index.fleet.next_decision(Timestamp::now(), floor) else {
                return self.index.fleet.wake_at();
            };
            if decision.plan.blind {
                workloads.start(&decision.node);
                self.index.fleet.abandoned(&decision);
                continue;
            }
            if !decision.plan.watches_workloads {
                workloads.stop(&decision.node, &mut self.index.fleet);
            }
            delegates.sync(&decision, &mut self.index.fleet);
            let execution = self.prepare(decision);
            let decision = &execution.decision;
            if decision.plan.effects.is_empty() && execution.patches().is_empty() && !decision.needs_confirming() {
                self.executed((execution, Ending::Applied));
            } else {
                self.executions.spawn(execution.run());
            }
        }
        Some(Timestamp::MIN)
    }

    fn prepare(&self, decision: Decision) -> Execution {
        let has_pods = decision.plan.effects.iter().any(|effect| matches!(effect, Effect::CreatePod { .. }));
        let rollouts = decision.plan.reasons.keys().filter(|_| has_pods).filter_map(|claim| match claim {
            ClaimId::Rollout(name) => Some((claim.clone(), Arc::clone(self.index.catalog.active(name)?))),
            _ => None,
        });
        let surface = self.index.surfaces.get(&decision.node).map(|it| Surface::clone(it)).unwrap_or_default();
        Execution {
            cluster: self.cluster.clone(),
            twin: self.index.twin_of(&decision.node).cloned(),
            surface,
            providers: self.providers.clone(),
            policy: self.index.policy_of(&decision.node).cloned(),
            reports: self.index.reports.get(&decision.node).cloned(),
            health: self.index.events.get(&decision.node).cloned(),
            rollouts: rollouts.collect(),
            findings: Findings::default(),
            defers_conditions: decision.cordons()
                && self.index.fleet.is_pressed()
                && self.throttle.is_busy(self.executions.len()),
            decision,
        }
    }

    fn adjust_throttle(&mut self, ending: &Ending) {
        match ending {
            Ending::Failed(error) => {
                error.retry_after().into_iter().for_each(|wait| self.throttle.refused(Instant::now() + wait))
            }
            Ending::Applied | Ending::Overtaken => self.throttle.succeeded(),
        }
    }

    fn executed(&mut self, (Execution { decision, findings, .. }, ending): (Execution, Ending)) {
        let node = decision.node.clone();
        findings.updates.into_iter().for_each(|update| self.index.learned(update));
        if matches!(ending, Ending::Applied) {
            self.cluster.metrics.record(&decision);
            self.announce_drains(&decision);
        }
        findings.events.into_iter().for_each(|event| self.announcer.announce(event));
        let (fleet, now) = (&mut self.index.fleet, Timestamp::now());
        if !(findings.refusals.is_empty() && findings.answers.is_empty() && findings.delegates.is_empty()) {
            fleet.observe(&node, |facts| {
                facts.refusals.extend(findings.refusals);
                facts.answers.extend(findings.answers.into_iter().map(|(id, answer)| (id, (now, answer))));
                for (id, found) in findings.delegates {
                    // What the watch has shown of a new resource is at least as fresh as the reply that created it.
                    if let Some(known) =
                        facts.delegates.get_mut(&id).filter(|known| [&**known, &found].contains(&&Delegate::Absent))
                    {
                        *known = found;
                    }
                }
            });
        }
        let last_wait = self.backoff.remove(&node);
        match ending {
            Ending::Applied => fleet.applied(decision),
            Ending::Overtaken => fleet.abandoned(&decision),
            Ending::Failed(error) => {
                let wait = last_wait.map_or(FIRST_RETRY, |wait| LONGEST_RETRY.min(wait * 2));
                let wait = wait.max(error.retry_after().unwrap_or_default());
                warn!(node, %error, ?wait, "will try again");
                fleet.failed(decision, &error.to_string(), Timestamp::now() + wait);
                self.backoff.insert(node, wait);
            }
        }
    }
}
