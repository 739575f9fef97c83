//! Whether the promises held, by the API server's record.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use haulout_checker::invariants::{Actor, Checker, Happening, Stakes};
use haulout_sandbox::{Entry, Event, Kind, Object, Timeline};

use super::{BUDGET, Trial};
use crate::harness::P;

/// A fault or a request: one reason to reboot a node. It lasts until the node's next one.
pub struct Intent {
    node: String,
    pub name: String,
    /// The last revision before it.
    after: u64,
    pub may_recur: bool,
}

impl Intent {
    pub fn new(node: &str, name: &str, after: u64) -> Self {
        Self { node: node.to_owned(), name: name.to_owned(), after, may_recur: false }
    }
}

pub fn is_closed(incident: &Object) -> bool {
    ["Recovered", "NodeGone"].contains(&incident.phase())
}

/// Returns only with a broken promise, so that a long run ends soon after the first.
pub async fn keep_watch(trial: &Trial) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(20)).await;
        if let Ok(timeline) = trial.cluster.timeline().await {
            judge(&timeline, &trial.intents.borrow())?;
        }
    }
}

/// P2, P8 and P11: with the mishaps over, every node returns, nothing of ours stays on it, and the writes stop.
pub async fn ensure_settled(trial: &Trial) -> Result<()> {
    let cluster = &trial.cluster;
    let is_free = |node: &Object| {
        node.is("Ready")
            && !node.is_cordoned()
            && node["spec"]["taints"].is_null()
            && node.quarantine_marks().is_empty()
    };
    let has_ended = |pod: &Object| ["Succeeded", "Failed"].contains(&pod.phase());
    let is_complete = |request: &Object| !request.text("/status/completionTime").is_empty();
    trial.until("every node is in service", async || Ok(cluster.list(Kind::NODE).await?.iter().all(is_free))).await?;
    trial.until("no work pod runs", async || Ok(cluster.list(Kind::WORK_POD).await?.iter().all(has_ended))).await?;
    let requests_ended = async || Ok(cluster.list(Kind::REBOOT_NODE).await?.iter().all(is_complete));
    trial.until("every RebootNode has ended", requests_ended).await?;
    trial.until("no incident is open", async || Ok(cluster.list(Kind::INCIDENT).await?.iter().all(is_closed))).await?;

    // A retry or an Event may still be due, so the first quiet spell need not be the last.
    let is_quiet = async || {
        let before = cluster.agent_writes()?.len();
        Ok(cluster.writes_across(3).await?.is_empty() && cluster.agent_writes()?.len() == before)
    };
    trial.until("the operator and the agents stop writing", is_quiet).await?;

    let entries = trial.insist("every history has ended", async || cluster.ended_entries(None).await.map(Some)).await?;
    let once =
        entries.iter().filter(|entry| ["PodEvicted", "PodPresumedEvicted", "Rebooted"].contains(&entry.text("/type")));
    let once: Vec<_> = once.map(|entry| entry.text("/id")).collect();
    ensure!(!once.is_empty() && BTreeSet::from_iter(&once).len() == once.len(), "P11: the record has {once:?}");

    let timeline = cluster.timeline().await?;
    let (reboots, evictions) = judge(&timeline, &trial.intents.borrow())?;
    ensure!(reboots > 0 && evictions > 0, "with {reboots} reboots and {evictions} evictions, the run shows nothing");
    trial.count("reboots", reboots);
    trial.count("evictions", evictions);
    trial.count("writes by the operator", cluster.writes()?.len());
    Ok(())
}

/// Checks the whole history, and returns how many reboots and evictions it has.
fn judge(timeline: &Timeline, intents: &[Intent]) -> Result<(usize, usize)> {
    let mut checker = Checker::default();
    checker.terms.budget = Some(BUDGET);
    let mut nodes = BTreeMap::<&str, Machine>::new();
    for entry in timeline.entries() {
        for happening in nodes.entry(&entry.node).or_default().follow(entry, intents)? {
            checker.observe(&entry.node, happening).with_context(|| format!("at {entry}"))?;
        }
    }
    let evictions = timeline.entries().iter().filter(|entry| matches!(entry.event(), Event::Evicted(_)));
    Ok((timeline.count(Event::Rebooted), evictions.count()))
}

/// What it takes to put one node's timeline in the checker's terms.
#[derive(Default)]
struct Machine {
    /// How many had its name before it.
    predecessors: usize,
    is_cordoned: bool,
    is_down: bool,
    is_tainted: bool,
    /// The revision at which each work pod was created.
    work_pods: BTreeMap<String, u64>,
}

impl Machine {
    fn follow(&mut self, entry: &Entry, intents: &[Intent]) -> Result<Vec<Happening>> {
        let happening = match (entry.event(), entry.work_pod.clone()) {
            // Nobody else cordons here, and every package interrupts.
            (event @ (Event::Cordoned | Event::Uncordoned), _) => {
                self.is_cordoned = event == Event::Cordoned;
                (if self.is_cordoned { Happening::Cordoned } else { Happening::Uncordoned })(Actor::Operator)
            }
            (event @ (Event::NotReady | Event::Ready), _) => {
                self.is_down = event == Event::NotReady;
                Happening::Unavailable { is_down: self.is_down, is_barred: self.is_tainted }
            }
            (event @ (Event::Tainted(_) | Event::Untainted(_)), _) => {
                self.is_tainted = matches!(event, Event::Tainted(_));
                Happening::Unavailable { is_down: self.is_down, is_barred: self.is_tainted }
            }
            (Event::NodeDeleted, _) => {
                *self = Self { predecessors: self.predecessors + 1, ..Self::default() };
                return Ok(vec![
                    Happening::Uncordoned(Actor::Person),
                    Happening::Unavailable { is_down: false, is_barred: false },
                ]);
            }
            (Event::WorkPodCreated, Some(pod)) => {
                self.work_pods.insert(pod.clone(), entry.revision);
                Happening::DisruptivePodCreated(pod)
            }
            (Event::Started("interrupt"), Some(pod)) => Happening::Rebooted(self.intent(entry, &pod, intents)?),
            (Event::Succeeded(_) | Event::Failed(_) | Event::Gone(_), Some(pod)) => Happening::DisruptivePodEnded(pod),
            // A pod that is bound after the cordon may slip in behind the last look. Nobody can promise to drain it.
            (Event::Arrived(pod), None) if !self.is_cordoned => {
                Happening::WorkloadArrived(pod.to_owned(), Stakes::default())
            }
            (Event::Evicted(pod), None) => Happening::WorkloadEvicted(pod.to_owned()),
            (Event::Gone(pod), None) => Happening::WorkloadGone(pod.to_owned()),
            _ => return Ok(Vec::new()),
        };
        Ok(vec![happening])
    }

    /// Names what a reboot was for, by what the test asked and not by the operator's record: a second pod under
    /// another name is a second reboot all the same.
    fn intent(&self, entry: &Entry, pod: &str, intents: &[Intent]) -> Result<String> {
        if let Some(package) = entry.labels.get(&format!("{P}/package")) {
            return Ok(format!("for {package} on machine {}", self.predecessors));
        }
        let created = self.work_pods.get(pod).copied().unwrap_or(entry.revision);
        let intent = intents.iter().rfind(|intent| intent.node == entry.node && intent.after < created);
        let intent = intent.with_context(|| format!("P6: nothing asked for the reboot at {entry}"))?;
        Ok(if intent.may_recur { pod.to_owned() } else { format!("for {}", intent.name) })
    }
}
