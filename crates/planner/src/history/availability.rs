//! What the histories of a period come to. The JSON form is what `haulout availability` prints, so fields are only ever
//! added.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::outages::periods;
use super::{EntryType, History, Outage, Subject, outages};
use crate::{Cause, ClaimId};

/// Takes in the present Nodes and every history that had not ended before the period, in any order.
#[derive(Clone, Debug)]
pub struct Tally {
    pub since: Timestamp,
    pub until: Timestamp,
    /// By UID.
    nodes: BTreeMap<String, Lifetime>,
    /// In seconds.
    to_cordon: Vec<f64>,
    to_repair: Vec<f64>,
    /// The nodes whose entries of the period are incomplete.
    pub gaps: BTreeSet<String>,
}

#[derive(Clone, Debug)]
struct Lifetime {
    /// The latest.
    subject: Subject,
    last_seen: Timestamp,
    /// Each with the GPUs that the node had then.
    outages: Vec<(Outage, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Availability {
    pub since: Timestamp,
    pub until: Timestamp,
    #[serde(flatten)]
    pub total: Loss,
    /// From a monitor's first sight of a fault until the node was out for it.
    pub time_to_cordon: Durations,
    /// From then until the incident let go of the node.
    pub time_to_repair: Durations,
    /// Each has the greatest loss first.
    pub pools: Vec<Loss>,
    pub causes: Vec<Loss>,
    /// Only those that were out.
    pub nodes: Vec<Loss>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub node: Option<String>,
    /// Empty for the nodes that no policy governs.
    pub pool: Option<String>,
    pub cause: Option<Cause>,
    pub detail: Option<String>,
    /// For a node, what it was out for longest.
    pub reason: Option<String>,
    /// From 0 to 1. For a cause, it is what the fleet's would be if there were no other.
    pub availability: f64,
    pub node_hours: f64,
    pub node_hours_out: f64,
    /// The part of those in which a drain was waiting for pods.
    pub node_hours_draining: f64,
    pub gpu_hours_lost: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Durations {
    pub count: usize,
    pub median_seconds: Option<f64>,
    pub longest_seconds: Option<f64>,
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64().max(0.0)
}

fn hours(from: Timestamp, to: Timestamp) -> f64 {
    seconds(from, to) / 3600.0
}

impl Tally {
    /// `until` may not be later than now.
    pub fn new(since: Timestamp, until: Timestamp) -> Self {
        Self {
            since,
            until,
            nodes: BTreeMap::new(),
            to_cordon: Vec::new(),
            to_repair: Vec::new(),
            gaps: BTreeSet::new(),
        }
    }

    pub fn add_node(&mut self, subject: &Subject) {
        self.lifetime(subject, Timestamp::MAX);
    }

    pub fn add_history(&mut self, history: &History) {
        let (since, until) = (self.since, self.until);
        let last_entry = history.entries.iter().map(|entry| entry.time).max().filter(|_| history.has_ended);
        let within = outages(history, until).into_iter().filter(|outage| outage.to > since);
        let within = within.map(|outage| (Outage { from: outage.from.max(since), ..outage }, history.subject.gpus));
        self.lifetime(&history.subject, last_entry.unwrap_or(until)).outages.extend(within);
        if history.has_gap(since, until) {
            self.gaps.insert(history.subject.node_name.clone());
        }

        let periods = periods(history);
        let is_incident = |claim: &String| matches!(ClaimId::try_from(claim.clone()), Ok(ClaimId::Incident(_)));
        for incident in
            periods.iter().filter(|it| it.begun.kind == EntryType::ClaimStarted && is_incident(&it.begun.claim))
        {
            let taken = incident.begun.since.unwrap_or(incident.begun.time);
            let faults = periods.iter().filter(|it| it.begun.kind == EntryType::FaultOpened);
            // A fault that a person has dismissed may have been open for weeks, so the latest counts.
            let faults = faults.filter(|it| it.ended.is_none_or(|ended| ended >= taken));
            let faults = faults.map(|it| it.begun).filter(|it| it.continued || it.time <= taken);
            let seen = faults.map(|it| it.since.unwrap_or(it.time)).filter(|seen| *seen <= taken).max();
            let is_new = !incident.begun.continued && (since..=until).contains(&taken);
            self.to_cordon.extend(seen.filter(|_| is_new).map(|seen| seconds(seen, taken)));
            let ended = incident.ended.filter(|ended| !incident.is_continued && (since..=until).contains(ended));
            self.to_repair.extend(ended.map(|ended| seconds(taken, ended)));
        }
    }

    fn lifetime(&mut self, subject: &Subject, seen: Timestamp) -> &mut Lifetime {
        let new = || Lifetime { subject: subject.clone(), last_seen: seen, outages: Vec::new() };
        let known = self.nodes.entry(subject.node_uid.clone()).or_insert_with(new);
        if seen > known.last_seen {
            (known.subject, known.last_seen) = (subject.clone(), seen);
        }
        known
    }

    pub fn report(&self) -> Availability {
        let (mut total, mut reasons) = (Loss::default(), BTreeMap::<_, f64>::new());
        let (mut pools, mut causes, mut nodes) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for node @ Lifetime { subject, last_seen, .. } in self.nodes.values() {
            let lived = hours(subject.node_creation_time.max(self.since), self.until.min(*last_seen));
            let (name, pool) = (Some(subject.node_name.clone()), Some(subject.pool.clone()));
            let of_pool = pools.entry(&subject.pool).or_insert(Loss { pool: pool.clone(), ..Loss::default() });
            let of_node = nodes.entry(&subject.node_name).or_insert(Loss { node: name, pool, ..Loss::default() });
            let mut rows = [&mut total, of_pool, of_node];
            rows.iter_mut().for_each(|row| row.node_hours += lived);
            for (outage, gpus) in node.disjoint_outages() {
                // A new node says how many it has only once its driver works.
                let gpus = if gpus == 0 { subject.gpus } else { gpus };
                let new = Loss { cause: Some(outage.cause), detail: Some(outage.detail.clone()), ..Loss::default() };
                causes.entry((outage.cause, outage.detail.clone())).or_insert(new).add(&outage, gpus);
                rows.iter_mut().for_each(|row| row.add(&outage, gpus));
                *reasons.entry((&subject.node_name, outage.reason)).or_default() += hours(outage.from, outage.to);
            }
        }
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        reasons
            .into_iter()
            .for_each(|((node, reason), _)| _ = nodes.entry(node).and_modify(|it| it.reason = Some(reason)));
        let fleet_hours = total.node_hours;
        Availability {
            since: self.since,
            until: self.until,
            total: total.finished(),
            time_to_cordon: Durations::of(self.to_cordon.clone()),
            time_to_repair: Durations::of(self.to_repair.clone()),
            pools: ranked(pools.into_values().filter(|pool| pool.node_hours > 0.0)),
            causes: ranked(causes.into_values().map(|cause| Loss { node_hours: fleet_hours, ..cause })),
            nodes: ranked(nodes.into_values().filter(|node| node.node_hours_out > 0.0)),
        }
    }

    /// The mean number of nodes that were out in each of so many equal steps of the period, by cause.
    pub fn over_time(&self, steps: usize) -> BTreeMap<Cause, Vec<f64>> {
        let (step, mut series) = (seconds(self.since, self.until) / steps as f64, BTreeMap::new());
        for (outage, _) in self.nodes.values().flat_map(Lifetime::disjoint_outages) {
            let (from, to) = (seconds(self.since, outage.from) / step, seconds(self.since, outage.to) / step);
            let means = series.entry(outage.cause).or_insert_with(|| vec![0.0; steps]);
            for (index, mean) in means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *mean += to.min(index as f64 + 1.0) - from.max(index as f64);
            }
        }
        series
    }
}

impl Lifetime {
    /// Two histories of a node overlap if a new leader has begun one at a time that the Node had kept.
    fn disjoint_outages(&self) -> Vec<(Outage, u32)> {
        let (mut outages, mut covered) = (self.outages.clone(), Timestamp::MIN);
        outages.sort_by_key(|(outage, _)| (outage.from, outage.cause));
        outages.retain_mut(|(outage, _)| {
            outage.from = outage.from.max(covered);
            covered = covered.max(outage.to);
            outage.from < outage.to
        });
        outages
    }
}

impl Loss {
    fn add(&mut self, outage: &Outage, gpus: u32) {
        let hours = hours(outage.from, outage.to);
        self.node_hours_out += hours;
        self.node_hours_draining += if outage.is_draining { hours } else { 0.0 };
        self.gpu_hours_lost += hours * f64::from(gpus);
    }

    fn finished(self) -> Self {
        let share_out = if self.node_hours > 0.0 { self.node_hours_out / self.node_hours } else { 0.0 };
        Self { availability: (1.0 - share_out).max(0.0), ..self }
    }
}

fn ranked(rows: impl Iterator<Item = Loss>) -> Vec<Loss> {
    let mut rows: Vec<_> = rows.map(Loss::finished).collect();
    rows.sort_by(|a, b| {
        b.gpu_hours_lost.total_cmp(&a.gpu_hours_lost).then(b.node_hours_out.total_cmp(&a.node_hours_out))
    });
    rows
}

impl Durations {
    fn of(mut seconds: Vec<f64>) -> Self {
        seconds.sort_by(f64::total_cmp);
        let (count, longest_seconds) = (seconds.len(), seconds.last().copied());
        let middle = seconds.get(count.saturating_sub(1) / 2).zip(seconds.get(count / 2));
        Self { count, median_seconds: middle.map(|(low, high)| low.midpoint(*high)), longest_seconds }
    }
}
