//! Each pool's circuit breaker. It trips here, and only [`Fleet::set_breaker`] closes it.
//!
//! It trips for one check when that has fired on too many nodes, whether or not the budget has let them go. It trips
//! for all when too many nodes are quarantined in a short time, whatever the checks.

mod firings;

use haulout_planner::{Breaker, IncidentRecord, Plan, Policy, PoolReport};
use jiff::Timestamp;

pub(super) use self::firings::Firings;
use super::Fleet;
use super::history::Stamp;
use crate::put;

impl Fleet {
    pub fn breaker(&self, policy: &str) -> Breaker {
        self.config.breakers.get(policy).cloned().unwrap_or_default()
    }

    pub fn set_breaker(&mut self, policy: &str, breaker: Option<Breaker>) {
        if self.config.breakers.get(policy) != breaker.as_ref() {
            put(&mut self.reconfigure().breakers, policy.to_owned(), breaker);
        }
    }

    pub fn pool_report(&self, policy: &Policy, now: Timestamp) -> PoolReport {
        let mut report = self.ledger.pool_report(policy);
        if let Some(threshold) = self.ledger.breaker_threshold(policy) {
            report.recent_quarantines = self.recently_quarantined(policy, now).count();
            let counts = self.firings.checks().map(|check| self.nodes_failing(policy, check, now));
            report.widest_check = counts.max().unwrap_or_default();
            report.breaker_threshold = threshold;
        }
        report
    }

    /// Whether something that happened to `node` counts in this pool. `pool` is where the node was then, if known.
    fn is_in_pool(&self, node: &str, pool: Option<&String>, policy: &Policy) -> bool {
        let pool_state = || self.nodes.get(node)?.usage.pool_state.as_ref();
        pool.or_else(|| pool_state().map(|(pool, _)| pool)) == Some(&policy.name)
    }

    fn nodes_failing(&self, policy: &Policy, check: &str, now: Timestamp) -> usize {
        let memory = policy.breaker.map(|rule| rule.memory()).unwrap_or_default();
        let closed_at = self.breaker(&policy.name).closed_at;
        let counted = self.firings.of(check).filter(|(node, firing)| {
            firing.opened > closed_at
                && (self.firings.is_open(node, check) || now.duration_since(firing.opened) < memory)
                && self.is_in_pool(node, firing.pool.as_ref(), policy)
        });
        counted.count()
    }

    /// Trips for each check that has newly fired on too many of a pool's nodes, and says whether there was one.
    pub(super) fn judge_checks(&mut self, now: Timestamp) -> bool {
        let mut has_tripped = false;
        for (pool, check) in self.firings.take_news(now) {
            let (mut breaker, policy) = (self.breaker(&pool), self.config.policies.get(&pool));
            let is_too_wide = policy.filter(|_| !breaker.suspects(&check)).is_some_and(|policy| {
                // Counting goes over every node that has failed the check, so it is spared while they are too few.
                self.ledger.breaker_threshold(policy).is_some_and(|threshold| {
                    self.firings.count(&check) > threshold && self.nodes_failing(policy, &check, now) > threshold
                })
            });
            if is_too_wide {
                (breaker.tripped, has_tripped) = (true, true);
                breaker.suspects.insert(check);
                self.set_breaker(&pool, Some(breaker));
            }
        }
        has_tripped
    }

    /// Those that a suspected check explains are no evidence against the others.
    fn recently_quarantined(&self, policy: &Policy, now: Timestamp) -> impl Iterator<Item = &str> {
        let window = policy.breaker.map(|rule| rule.window).unwrap_or_default();
        let since = now.checked_sub(window).unwrap_or(Timestamp::MIN);
        let Breaker { closed_at, suspects, .. } = self.breaker(&policy.name);
        let counted = self.history.quarantined(since).filter(move |(node, stamp)| {
            stamp.opened > closed_at
                && self.is_in_pool(node, stamp.pool.as_ref(), policy)
                && !suspects.iter().any(|check| self.firings.has_fired(node, check))
        });
        counted.map(|(node, _)| node.as_str())
    }

    /// Counts the quarantine that `plan` begins, or trips the breaker if it would be one too many.
    pub(super) fn trips_breaker(&mut self, node: &str, plan: &Plan, now: Timestamp) -> bool {
        let is_held = |incident: &&IncidentRecord| incident.quarantine.is_some();
        let Some(incident) = plan.state.record.incident.as_ref().filter(is_held) else { return false };
        let stored = self.facts(node).and_then(|facts| facts.node.as_ref()?.state.record.incident.as_ref());
        if incident.is_exempt() || stored.filter(is_held).is_some_and(|stored| stored.name == incident.name) {
            return false;
        }
        let policy = plan.usage.pool_state.as_ref().and_then(|(name, _)| self.config.policies.get(name));
        let Some((policy, threshold)) = policy.and_then(|it| Some((it, self.ledger.breaker_threshold(it)?))) else {
            return false;
        };

        let (name, breaker) = (policy.name.clone(), self.breaker(&policy.name));
        // Counting goes over every recent quarantine, so it is spared while they are too few to matter.
        let trips = incident.since > breaker.closed_at
            && self.history.most_quarantines() >= threshold
            && self.recently_quarantined(policy, now).filter(|other| *other != node).count() >= threshold;
        if trips {
            self.set_breaker(&name, Some(Breaker { tripped: true, ..Breaker::closed(breaker.closed_at) }));
        } else {
            self.history.note_quarantine(node, Stamp { at: now, opened: incident.since, pool: Some(name) });
        }
        trips
    }
}
