use std::collections::BTreeSet;
use std::sync::LazyLock;

use haulout_health::text::one_line;
use jiff::{SignedDuration, Timestamp};

use super::{
    Calendar, Fault, JobRules, Neighbours, OffenderRule, RepairPolicy, Selector, Symptoms, Topology, Validation,
};
use crate::FaultDrain;

/// A `FleetPolicy`: the rules of one pool of nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    pub name: String,
    pub selector: Selector,
    pub max_unavailable: Allowance,
    /// The part of it that only repairs may use.
    pub reserve: Option<Allowance>,
    pub topology: Option<Topology>,
    pub jobs: JobRules,
    pub calendar: Option<Calendar>,
    pub symptoms: Symptoms,
    pub validation: Validation,
    /// For how long after an update a fault is that rollout's failure.
    pub soak: Option<SignedDuration>,
    /// A rollout that fails the health gate here is rolled back.
    pub rolls_back: bool,
    pub offenders: Option<OffenderRule>,
    pub neighbours: Neighbours,
    pub mode: Mode,
    pub breaker: Option<BreakerRule>,
    pub drain: FaultDrain,
    pub repair: RepairPolicy,
}

/// The budget where nobody has stated one.
pub(crate) const DEFAULT_BUDGET: Allowance = Allowance::Percent(10);

impl Policy {
    /// The rules of the nodes that no `FleetPolicy` selects. Its name is empty, as no object's can be.
    pub(crate) fn implicit() -> &'static Self {
        static IMPLICIT: LazyLock<Policy> = LazyLock::new(|| Policy {
            max_unavailable: DEFAULT_BUDGET,
            jobs: JobRules { prefer_idle: true, together: true, ..JobRules::default() },
            ..Policy::default()
        });
        &IMPLICIT
    }

    pub(crate) fn is_implicit(&self) -> bool {
        self.name.is_empty()
    }
    /// How many of `limit` slots are kept for repairs. One is always left, or no rollout could ever run.
    pub fn reserved(&self, limit: usize) -> usize {
        self.reserve.map_or(0, |reserve| reserve.of(limit).min(limit.saturating_sub(1)))
    }
}

pub const LONGEST_BREAKER_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);

/// How many of a pool's nodes may be quarantined in a short time, or fail one check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BreakerRule {
    pub percent: usize,
    pub window: SignedDuration,
    pub min_nodes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Breaker {
    pub tripped: bool,
    /// The checks that it has tripped for. With none, a tripped breaker stops every check.
    pub suspects: BTreeSet<String>,
    /// When it was last reset. Incidents that were open by then never count towards another trip.
    pub closed_at: Timestamp,
}

impl Breaker {
    pub fn closed(closed_at: Timestamp) -> Self {
        Self { closed_at, ..Self::default() }
    }

    pub fn suspects(&self, check: &str) -> bool {
        self.tripped && (self.suspects.is_empty() || self.suspects.contains(check))
    }

    /// Why it has tripped, and what follows.
    pub fn cause(&self) -> String {
        match one_line(&Vec::from_iter(self.suspects.iter().map(String::as_str)).join(", "), 1000) {
            checks if checks.is_empty() => "Too many nodes failed at once, so no fault is acted on".to_owned(),
            checks => {
                format!("Too many nodes failed {checks}, so the breaker suspects it and its faults are not acted on")
            }
        }
    }

    pub(crate) fn stops(&self, fault: &Fault) -> bool {
        self.suspects(&fault.check) && fault.quarantine.as_ref().is_none_or(|marks| marks.forced_by.is_none())
    }
}

impl BreakerRule {
    /// For how long a check's fault still counts once it has cleared. A bad check may take hours to cross a pool.
    pub fn memory(self) -> SignedDuration {
        self.window.max(SignedDuration::from_hours(24))
    }
    pub fn threshold(self, nodes: usize) -> usize {
        nodes.saturating_mul(self.percent).div_ceil(100).max(self.min_nodes).max(1)
    }
}

/// What is done about a fatal fault. Each mode does all that the ones before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    #[default]
    Observe,
    DryRun,
    Quarantine,
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Allowance {
    Count(usize),
    Percent(usize),
}

impl Default for Allowance {
    fn default() -> Self {
        Self::Percent(100)
    }
}

impl Allowance {
    /// How many of `nodes` it allows. A share is rounded down, but only zero allows none.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (nodes.saturating_mul(percent) / 100).max(1),
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_exact_rounds_down_and_reaches_zero_only_if_it_is_zero() {
        assert_eq!(Allowance::Percent(29).of(100), 29);
        assert_eq!(Allowance::Percent(10).of(19), 1);
        assert_eq!(Allowance::Percent(10).of(3), 1);
        assert_eq!([Allowance::Count(0), Allowance::Percent(0)].map(|it| it.of(3)), [0, 0]);
    }
}
