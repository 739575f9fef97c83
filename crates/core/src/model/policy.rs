use super::Selector;
use crate::FaultDrain;

/// A `FleetPolicy`: the rules of one pool of nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub name: String,
    pub selector: Selector,
    pub max_unavailable: Allowance,
    pub mode: Mode,
    pub drain: FaultDrain,
}

/// What is done about a fatal fault. Each mode does all that the ones before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Observe,
    DryRun,
    Quarantine,
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// How many of `nodes` it allows: rounded down, and at least one.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => nodes.saturating_mul(percent) / 100,
        }
        .max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_exact_rounds_down_and_never_reaches_zero() {
        assert_eq!(Allowance::Percent(29).of(100), 29);
        assert_eq!(Allowance::Percent(10).of(19), 1);
        assert_eq!(Allowance::Percent(10).of(3), 1);
        assert_eq!(Allowance::Count(0).of(3), 1);
    }
}
