//! What the controller would do from here on, found by letting it do so to a copy of the cluster.
//!
//! The rest of the world is taken to oblige, in no time and in step: pods leave, steps succeed, repairs cure. Only
//! what the planner itself waits for moves the clock.

mod projection;

use haulout_planner::{Blocker, ClaimId, PodId, Reason};
use jiff::{SignedDuration, Timestamp};

use self::projection::Projection;
use crate::Fleet;

/// A wait that ends later than this is a stall.
const HORIZON: SignedDuration = SignedDuration::from_hours(366 * 24);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// In the order in which they begin.
    pub steps: Vec<ForecastStep>,
    pub stalls: Vec<Stall>,
    /// It had not come to rest when the limit on decisions was reached.
    pub is_cut_short: bool,
}

/// One claim's turn on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForecastStep {
    pub claim: ClaimId,
    pub node: String,
    /// Steps of one round leave service together, or begin together if they never leave. Round 0 is under way.
    pub round: usize,
    /// What time had to pass for, since the steps before it.
    pub after: Option<Reason>,
    pub cordons: bool,
    /// The pods that its drain waits for, without limit or up to a deadline.
    pub awaited: Vec<Blocker>,
    pub evicted: Vec<PodId>,
    pub reboots: usize,
    /// The kinds of the resources that it asks for repairs with.
    pub repairs: Vec<String>,
}

/// A claim that would never end by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub claim: ClaimId,
    pub node: String,
    pub reason: Reason,
}

/// Every node's workloads and occupancy must have been observed.
pub fn forecast(fleet: Fleet, now: Timestamp) -> Forecast {
    let mut projection = Projection::new(fleet, now);
    let horizon = now.checked_add(HORIZON).unwrap_or(Timestamp::MAX);
    // Drains end before any step does, so that nodes which begin together also end together.
    while projection.operate() && (projection.end_drains() || projection.end_steps() || projection.wait(horizon)) {}
    projection.finish()
}
