//! Nodes that go dark or lose links together are one event, whose cause is likely outside them.

use std::collections::BTreeMap;

use haulout_planner::{Dropout, Node, SharedCause};
use jiff::{SignedDuration, Timestamp};

use super::Fleet;

/// So many nodes within so long are no coincidence: a fleet of 5,000 loses about one node an hour.
const NODES: usize = 5;
const TOGETHER: SignedDuration = SignedDuration::from_mins(5);

/// Words in the labels that say where a node is, from the narrowest place to the widest.
const PLACES: [&str; 8] = ["clique", "rack", "leaf", "switch", "subblock", "block", "spine", "zone"];

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct SharedCauses {
    dropouts: BTreeMap<String, Dropout>,
    has_news: bool,
    /// By scope.
    events: BTreeMap<String, SharedEvent>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SharedEvent {
    /// Those that have not recovered.
    pub nodes: Vec<String>,
    pub since: Timestamp,
    /// Some went dark, and did not just lose a link.
    pub is_dark: bool,
    /// No worker is Ready.
    pub is_total: bool,
    /// It has lasted long enough to tell a person.
    pub has_lasted: bool,
}

impl SharedEvent {
    pub fn cause(&self, scope: &str) -> String {
        let (count, since) = (self.nodes.len(), self.since);
        match self {
            Self { is_total: true, .. } => format!(
                "No worker is Ready, and {count} nodes in {scope} went dark together at {since:.0}. The control plane \
                 may be cut off, so nothing is done to them"
            ),
            Self { is_dark, .. } => format!(
                "{count} nodes in {scope} {} together at {since:.0}, so their repairs are held",
                if *is_dark { "went dark" } else { "lost links" }
            ),
        }
    }
}

impl SharedCauses {
    pub fn note(&mut self, node: &str, dropout: Option<Dropout>) {
        if self.dropouts.get(node) != dropout.as_ref() {
            crate::put(&mut self.dropouts, node.to_owned(), dropout);
            self.has_news = true;
        }
    }

    /// A Node has come, gone, or changed its readiness.
    pub fn note_readiness(&mut self) {
        self.has_news |= !self.events.is_empty();
    }

    /// Each stretch of time in which enough nodes dropped out, with those nodes.
    fn bursts(&self) -> Vec<Vec<(&String, &Dropout)>> {
        let mut all: Vec<_> = self.dropouts.iter().collect();
        all.sort_by_key(|(_, dropout)| dropout.since);
        let mut bursts: Vec<std::ops::Range<usize>> = Vec::new();
        for (first, window) in all.windows(NODES).enumerate() {
            if window[NODES - 1].1.since.duration_since(window[0].1.since) <= TOGETHER {
                let open = bursts.pop_if(|last| last.end > first);
                bursts.push(open.map_or(first, |open| open.start)..first + NODES);
            }
        }
        bursts.into_iter().map(|burst| all[burst].to_vec()).collect()
    }
}

impl Fleet {
    /// By what their nodes have in common.
    pub fn shared_causes(&self) -> impl Iterator<Item = (&String, &SharedEvent)> {
        self.shared_causes.events.iter().filter(|(_, event)| event.has_lasted)
    }

    /// Tells each node which event it is part of, and says whether that is news to any.
    pub(super) fn update_shared_causes(&mut self, now: Timestamp) -> bool {
        if !std::mem::take(&mut self.shared_causes.has_news) {
            return false;
        }
        let mut events = BTreeMap::<String, SharedEvent>::new();
        for burst in self.shared_causes.bursts() {
            let nodes: Vec<_> = burst.iter().filter_map(|(name, _)| self.facts(name)?.node.as_ref()).collect();
            let new = SharedEvent { since: burst[0].1.since, ..SharedEvent::default() };
            let event = events.entry(self.scope(&nodes)).or_insert(new);
            event.nodes.extend(burst.iter().map(|(name, _)| (*name).clone()));
            event.is_dark |= burst.iter().any(|(_, dropout)| dropout.is_dark);
            event.has_lasted |= burst.iter().any(|(_, dropout)| dropout.is_fault);
            event.is_total = self.known_nodes().all(|node| !node.ready || node.is_control_plane()) && event.is_dark;
        }

        let mut causes = BTreeMap::new();
        for (scope, event) in std::mem::replace(&mut self.shared_causes.events, events) {
            // A node that is left over may have no incident yet to remember the end by.
            let ended = SharedCause { scope, ended: Some(now) };
            for node in event.nodes {
                let cause = self.shared_causes.dropouts.contains_key(&node).then(|| ended.clone());
                causes.insert(node, (cause, false));
            }
        }
        for (scope, SharedEvent { nodes, is_total, .. }) in &self.shared_causes.events {
            let cause = SharedCause { scope: scope.clone(), ended: None };
            causes.extend(nodes.iter().map(|node| (node.clone(), (Some(cause.clone()), *is_total))));
        }
        let mut has_news = false;
        for (node, (cause, is_cut_off)) in causes {
            let news = (cause.map(Box::new), is_cut_off);
            if self.facts(&node).is_some_and(|facts| (facts.shared_cause.clone(), facts.is_cut_off) != news) {
                self.observe(&node, |facts| {
                    facts.reconnected = (facts.is_cut_off && !is_cut_off).then_some(now).or(facts.reconnected);
                    (facts.shared_cause, facts.is_cut_off) = news;
                });
                has_news = true;
            }
        }
        has_news
    }

    /// The narrowest place that nearly all of `nodes` are in. One that a person has been told of stands while it is
    /// true, or the last few to come back would be announced again under a narrower name.
    fn scope(&self, nodes: &[&Node]) -> String {
        let mut places = BTreeMap::<(usize, String), usize>::new();
        for node in nodes {
            let policy = self.config.policy_for(&node.labels);
            let rank = |key: &String| match policy.and_then(|it| it.topology.as_ref()) {
                Some(topology) if topology.key == *key => Some(0),
                _ => key
                    .rsplit(['/', '.', '-', '_'])
                    .find_map(|word| Some(PLACES.iter().position(|it| *it == word)? + 1)),
            };
            let labelled = node.labels.iter().filter_map(|(key, value)| Some((rank(key)?, format!("{key}={value}"))));
            let pool = policy.map(|policy| (usize::MAX, format!("the pool {}", policy.name)));
            labelled.chain(pool).for_each(|place| *places.entry(place).or_default() += 1);
        }
        let shared = places.into_iter().filter(|(_, count)| *count >= NODES && count * 4 >= nodes.len() * 3);
        let shared: Vec<_> = shared.map(|((_, place), _)| place).chain(["the cluster".to_owned()]).collect();
        let is_told = |place: &&String| {
            let mut stored = nodes.iter().filter_map(|node| node.state.record.incident.as_ref()?.shared_cause.as_ref());
            self.shared_causes().any(|(scope, _)| scope == *place) || stored.any(|it| it.scope == **place)
        };
        shared.iter().find(is_told).unwrap_or(&shared[0]).clone()
    }
}
