//! Which nodes are busy, and with what. Pods are watched only while the order of some work depends on it. Of those that
//! make a node busy, only the node, the job and the protections are kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use haulout_controller::Fleet;
use haulout_planner::{Occupancy, PodSelector};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::client::Reader;
use crate::listing::PAGE_SIZE;
use crate::occupant::{Occupant, occupancies, waits_without_preempting};
use crate::watch::Retrying;

/// The least time between two counts, each of which goes over every occupant.
const PAUSE: Duration = Duration::from_millis(500);

/// Starting again costs a list of every pod, and nodes that join one by one would each ask for that.
const LINGER: Duration = Duration::from_mins(5);

pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

type Occupancies = BTreeMap<String, Occupancy>;

#[derive(Clone, Default)]
pub struct Census {
    occupancies: Occupancies,
    pub are_jobs_waiting: bool,
}

pub struct PodIndex {
    cluster: Reader,
    running: Option<(AbortOnDropHandle<()>, watch::Receiver<Census>)>,
    /// The selectors that the running watch tries on each pod.
    selectors: Vec<Arc<PodSelector>>,
    /// What the fleet has been told.
    told: Occupancies,
    stops_at: Option<Instant>,
}

impl PodIndex {
    pub fn new(cluster: Reader) -> Self {
        Self { cluster, running: None, selectors: Vec::new(), told: Occupancies::new(), stops_at: None }
    }

    /// Starts or stops the watch, and says whether that changed the fleet's facts.
    pub fn sync(&mut self, fleet: &mut Fleet) -> bool {
        // No pod's labels are kept, so a new selector needs a new list.
        let is_known = |selector: &PodSelector| self.selectors.iter().any(|known| **known == *selector);
        if self.running.is_some() && !fleet.config().protecting_selectors().into_iter().all(is_known) {
            self.running = None;
            fleet.set_has_pod_index(false);
            self.start(fleet);
            return true;
        }
        if fleet.wants_pod_index() {
            if self.running.is_none() {
                self.start(fleet);
            }
            self.stops_at = None;
            return false;
        }
        let stopped = self.running.is_some() && *self.stops_at.get_or_insert(Instant::now() + LINGER) <= Instant::now();
        if stopped {
            (self.running, self.stops_at) = (None, None);
            self.tell(Occupancies::new(), fleet);
            fleet.set_has_pod_index(false);
        }
        stopped
    }

    fn start(&mut self, fleet: &Fleet) {
        self.selectors = selectors(fleet);
        let (sender, receiver) = watch::channel(Census::default());
        let task = tokio::spawn(follow(self.cluster.clone(), self.selectors.clone(), sender));
        self.running = Some((AbortOnDropHandle::new(task), receiver));
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.stops_at
    }

    pub async fn next(&mut self) -> Option<Census> {
        let (_, receiver) = self.running.as_mut()?;
        receiver.changed().await.ok()?;
        Some(receiver.borrow_and_update().clone())
    }

    pub fn deliver(&mut self, found: Census, fleet: &mut Fleet) {
        self.tell(found.occupancies, fleet);
        fleet.set_jobs_waiting(found.are_jobs_waiting);
        fleet.set_has_pod_index(true);
    }

    fn tell(&mut self, mut found: Occupancies, fleet: &mut Fleet) {
        found.retain(|node, _| fleet.facts(node).is_some());
        for node in self.told.keys().chain(found.keys()).filter(|node| self.told.get(*node) != found.get(*node)) {
            fleet.observe(node, |facts| facts.occupancy = found.get(node).cloned().unwrap_or_default());
        }
        self.told = found;
    }
}

pub fn selectors(fleet: &Fleet) -> Vec<Arc<PodSelector>> {
    fleet.config().protecting_selectors().into_iter().cloned().map(Arc::new).collect()
}

async fn follow(cluster: Reader, selectors: Vec<Arc<PodSelector>>, found: watch::Sender<Census>) {
    let config = watcher::Config::default().page_size(PAGE_SIZE).fields(UNFINISHED);
    let mut events = watcher::watcher(cluster.all::<Pod>(), config).retrying("pods".into());
    let (mut occupants, mut waiting) = (HashMap::<String, Occupant>::new(), HashSet::new());
    let (mut is_listed, mut has_news, mut next_count) = (false, false, Instant::now());
    loop {
        let event = tokio::select! {
            Some(event) = events.next() => event,
            () = sleep_until(next_count), if is_listed && has_news => {
                let occupancies = occupancies(occupants.values());
                found.send_replace(Census { occupancies, are_jobs_waiting: !waiting.is_empty() });
                (has_news, next_count) = (false, Instant::now() + PAUSE);
                continue;
            }
            else => return,
        };
        match event {
            Ok(Event::Init) => (occupants, waiting, is_listed) = Default::default(),
            Ok(Event::InitDone) => (is_listed, has_news) = (true, true),
            Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                let (uid, occupant) =
                    (pod.uid().unwrap_or_default(), Occupant::of(&pod, &cluster.namespace, &selectors));
                has_news |= occupants.remove(&uid) != occupant;
                let waits = waits_without_preempting(&pod, &cluster.namespace);
                has_news |= if waits { waiting.insert(uid.clone()) } else { waiting.remove(&uid) };
                occupants.extend(occupant.map(|occupant| (uid, occupant)));
            }
            Ok(Event::Delete(pod)) => {
                let uid = pod.uid().unwrap_or_default();
                has_news |= occupants.remove(&uid).is_some() | waiting.remove(&uid);
            }
            Err(error) => warn!(%error, "cannot watch pods, to see which nodes are idle"),
        }
    }
}
