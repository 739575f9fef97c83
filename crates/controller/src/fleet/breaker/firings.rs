//! Which checks have lately raised a grave fault, and on which nodes.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::{Facts, Fault, LONGEST_BREAKER_WINDOW, Mode, NOT_READY_CHECK, PastIncident, Plan};
use jiff::{SignedDuration, Timestamp};

const SWEEP_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, Default, Hash)]
pub(in crate::fleet) struct Firings {
    /// The latest of each check on each node.
    latest: BTreeMap<String, BTreeMap<String, Firing>>,
    /// By node, the checks whose faults are open.
    open: BTreeMap<String, BTreeSet<String>>,
    /// The pools and checks whose count may have risen.
    news: BTreeSet<(String, String)>,
    swept: Timestamp,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Firing {
    /// When its incident opened.
    pub opened: Timestamp,
    /// Known for those that this leader saw, so that they still count once their node has been terminated.
    pub pool: Option<String>,
}

/// Maintenance that was announced, and what a person forced, say nothing about a check.
fn is_evidence(fault: &Fault) -> bool {
    !fault.is_planned && fault.quarantine.as_ref().is_some_and(|marks| marks.forced_by.is_none())
}

impl Firings {
    /// Takes in the faults that a node's plan has an incident for.
    pub fn note(&mut self, node: &str, facts: &Facts, plan: &Plan) {
        self.open.remove(node);
        let Some(incident) = plan.state.record.incident.as_ref().filter(|incident| !incident.adopted) else { return };
        let policy = plan.usage.pool_state.as_ref().and_then(|(pool, _)| facts.config.policies.get(pool));
        let Some(policy) = policy.filter(|policy| policy.breaker.is_some()) else { return };
        let is_acted_on = policy.mode >= Mode::Quarantine && facts.config.nvsentinel.is_none();

        let faults = incident.faults.keys().filter_map(|id| facts.faults()?.get(id));
        for Fault { check, .. } in faults.filter(|fault| is_evidence(fault)) {
            self.open.entry(node.to_owned()).or_default().insert(check.clone());
            let firing = Firing { opened: incident.since, pool: Some(policy.name.clone()) };
            self.latest.entry(check.clone()).or_default().insert(node.to_owned(), firing);
            self.news.extend(is_acted_on.then(|| (policy.name.clone(), check.clone())));
        }
    }

    /// Takes in an `Incident`, so that a new leader counts what the last one saw.
    pub fn note_past(&mut self, PastIncident { node, opened, checks, is_exempt, .. }: &PastIncident) {
        let counted = checks.iter().filter(|check| !is_exempt && *check != NOT_READY_CHECK);
        for check in counted.filter(|check| !self.open.get(node).is_some_and(|open| open.contains(*check))) {
            let firing = Firing { opened: *opened, pool: None };
            let latest = self.latest.entry(check.clone()).or_default().entry(node.clone()).or_insert(firing);
            latest.opened = latest.opened.max(*opened);
        }
    }

    pub(super) fn take_news(&mut self, now: Timestamp) -> BTreeSet<(String, String)> {
        if !self.news.is_empty() && now.duration_since(self.swept) >= SWEEP_INTERVAL {
            self.swept = now;
            self.latest.retain(|check, nodes| {
                let is_open = |node: &String| self.open.get(node).is_some_and(|open| open.contains(check));
                nodes.retain(|node, it| is_open(node) || now.duration_since(it.opened) < LONGEST_BREAKER_WINDOW);
                !nodes.is_empty()
            });
        }
        std::mem::take(&mut self.news)
    }

    pub(super) fn checks(&self) -> impl Iterator<Item = &String> {
        self.latest.keys()
    }

    pub(super) fn of(&self, check: &str) -> impl Iterator<Item = (&String, &Firing)> {
        self.latest.get(check).into_iter().flatten()
    }

    /// Across all pools.
    pub(super) fn count(&self, check: &str) -> usize {
        self.latest.get(check).map_or(0, BTreeMap::len)
    }

    pub(super) fn has_fired(&self, node: &str, check: &str) -> bool {
        self.latest.get(check).is_some_and(|nodes| nodes.contains_key(node))
    }

    pub(super) fn is_open(&self, node: &str, check: &str) -> bool {
        self.open.get(node).is_some_and(|open| open.contains(check))
    }
}
