//! The trace's outages, and the faults that the assumptions make of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::assumptions::{Assumptions, NODES, Sign, sign};
use crate::assumptions::{WARM_UP, days};
use crate::random::Random;

#[derive(Deserialize)]
struct Entry {
    node_id: String,
    /// In days.
    event_time: f64,
    event_type: Edge,
    fault_type: FaultType,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Edge {
    FaultStart,
    FaultEnd,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "PascalCase")]
struct FaultType {
    class: String,
    desc: String,
}

pub struct Outage {
    /// In the order in which the servers first failed.
    pub server: usize,
    pub start: Timestamp,
    pub length: SignedDuration,
    pub sign: Option<Sign>,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub id: usize,
    pub node: usize,
    pub start: Timestamp,
    pub sign: Sign,
    /// How long its repair takes. `None` if a reboot cures it.
    pub repair: Option<SignedDuration>,
}

/// In the order of their starts. The trace begins at the epoch.
pub fn parse(json: &str) -> Result<Vec<Outage>, String> {
    let entries: Vec<Entry> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let (mut servers, mut outages) = (BTreeMap::new(), Vec::<Outage>::new());
    let mut open = BTreeMap::<_, VecDeque<usize>>::new();
    let mut latest = 0.0;
    for Entry { node_id, event_time, event_type, fault_type } in &entries {
        if !(latest..=3650.0).contains(event_time) {
            return Err(format!("day {event_time} is out of order, or more than ten years in"));
        }
        latest = *event_time;
        let at = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(days(1).mul_f64(*event_time).as_secs());
        let (count, open) = (servers.len(), open.entry((node_id, fault_type)).or_default());
        let server = *servers.entry(node_id).or_insert(count);
        match event_type {
            Edge::FaultStart => {
                open.push_back(outages.len());
                let sign = sign(&fault_type.class, &fault_type.desc);
                outages.push(Outage { server, start: at, length: SignedDuration::ZERO, sign });
            }
            Edge::FaultEnd => {
                let began = open.pop_front().ok_or_else(|| format!("a fault of {node_id} ends and never began"))?;
                outages[began].length = at.duration_since(outages[began].start);
            }
        }
    }
    match open.iter().find(|(_, open)| !open.is_empty()) {
        Some(((node, _), _)) => Err(format!("a fault of {node} never ends")),
        None if servers.len() > NODES => Err(format!("it has more than {NODES} servers")),
        None => Ok(outages),
    }
}

/// The faults of `period` and its warm-up. A machine that is out when that begins is in repair for the rest of its outage.
pub fn faults(
    outages: &[Outage],
    period: &Range<Timestamp>,
    nodes: usize,
    assumed: &Assumptions,
    seed: u64,
) -> Vec<Fault> {
    let (mut random, begin) = (Random::new(seed, 2), period.start - WARM_UP);
    // The scheduler prefers low names, which must not be the servers that fail most.
    let mut places: Vec<_> = (0..nodes).collect();
    places.sort_by_cached_key(|_| random.fraction().to_bits());
    let all = outages.iter().enumerate().filter_map(|(id, &Outage { server, start, length, sign })| {
        let guess = if random.fraction() < assumed.unknown_dead { Sign::Dead } else { Sign::Unseen };
        let (node, sign, end) = (places[server], sign.unwrap_or(guess), start + length);
        if start < begin {
            let repair = Some(end.duration_since(begin));
            return (end > begin).then_some(Fault { id, node, start: begin, sign: Sign::Unseen, repair });
        }
        let is_curable = matches!(sign, Sign::GpuError | Sign::Dead) && length < assumed.reboot_cures_under;
        (start < period.end).then_some(Fault { id, node, start, sign, repair: (!is_curable).then_some(length) })
    });
    all.collect()
}

/// Each run of outages in which every `count` in a row began `within` so long.
pub fn bursts(outages: &[Outage], count: usize, within: SignedDuration) -> Vec<&[Outage]> {
    let mut bursts: Vec<Range<usize>> = Vec::new();
    for (first, window) in outages.windows(count).enumerate() {
        if window[count - 1].start.duration_since(window[0].start) <= within {
            let open = bursts.pop_if(|last| last.end > first);
            bursts.push(open.map_or(first, |open| open.start)..first + count);
        }
    }
    bursts.into_iter().map(|burst| &outages[burst]).collect()
}
