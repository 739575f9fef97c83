//! The values that are shown. Their JSON form is what `-o json` prints, so fields are only ever added.

use std::collections::BTreeMap;

use haulout_planner::ClaimId;
pub use haulout_planner::{Cause, ServiceState as State};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetView {
    /// The operator's.
    pub namespace: String,
    pub leader: Option<String>,
    /// What makes the rest doubtful, or keeps the operator from acting.
    pub warnings: Vec<String>,
    /// Set while it does not follow the cluster. A warning says the same.
    pub stale: Option<super::Stale>,
    pub pools: Vec<PoolView>,
    /// In the order in which they run.
    pub rollouts: Vec<RolloutView>,
    /// The open ones. Those that need a person come first, and then the oldest.
    pub incidents: Vec<IncidentView>,
    /// In name order.
    pub nodes: Vec<NodeView>,
    /// The machines that are out for hardware repair, or on their way back. The longest out comes first.
    pub parked: Vec<ParkedView>,
    pub shared_causes: Vec<SharedCauseView>,
    /// What only reports, and what it would have done. Those on the most nodes come first.
    pub reported: Vec<ReportedView>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ReportedView {
    pub check: String,
    pub code: String,
    pub action: String,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ParkedView {
    /// Its HardwareRepair's.
    pub name: String,
    /// The name under which the machine last registered.
    pub node: String,
    pub has_node: bool,
    /// Parked or Returning. Waiting if the operator has yet to see it.
    pub phase: String,
    pub since: Timestamp,
    pub reason: String,
    /// What it waits for, and what a person can do.
    pub message: String,
}

/// Nodes that failed together.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SharedCauseView {
    /// What they have in common, such as `rack=r7`.
    pub scope: String,
    /// Those that have not recovered.
    pub nodes: Vec<String>,
    pub since: Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    pub name: String,
    pub mode: String,
    pub nodes: usize,
    pub allowed_out: usize,
    /// The part of `allowed_out` that only repairs may use.
    pub reserved_for_repairs: usize,
    /// The nodes that use up the budget.
    pub out: Vec<Remark>,
    /// How many are out for hardware repair, which uses none of it.
    pub parked: usize,
    pub repairs_waiting: usize,
    pub breaker_tripped: bool,
    /// The checks that it has tripped for. With none, a tripped breaker stops every check.
    pub suspected_checks: Vec<String>,
}

/// A few words about a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Remark {
    pub node: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutView {
    pub name: String,
    /// NodeWright or Skyhook.
    pub kind: String,
    /// NodeWright's word: complete, in_progress, erroring, blocked, waiting, paused or disabled.
    pub status: String,
    pub packages: String,
    pub nodes: usize,
    pub complete: usize,
    pub in_progress: usize,
    /// Those that need a person.
    pub stuck: usize,
    /// Those that will get it when they are back from hardware repair. They are not among `nodes`.
    pub parked: usize,
    /// At the pace at which nodes have completed this spec so far.
    pub seconds_left: Option<i64>,
    /// What stops it as a whole.
    pub problem: Option<String>,
    /// Which finished nodes lack the spec's image, and how to update them.
    pub outdated: Option<String>,
    /// The nodes that the others wait for, worst first. There are at most twenty.
    pub ahead: Vec<Remark>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IncidentView {
    pub name: String,
    pub node: String,
    pub phase: String,
    pub since: Option<Timestamp>,
    pub faults: Vec<String>,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: String,
    pub pool: Option<String>,
    pub rack: Option<String>,
    pub state: State,
    /// It takes no new pods.
    pub out: bool,
    /// Why it is out.
    pub cause: Option<Cause>,
    /// Nothing more happens until a person acts, and no person has chosen that.
    pub needs_person: bool,
    /// One line on why it is in that state.
    pub summary: String,
    pub ready: bool,
    pub cordon: Option<Cordon>,
    /// Those that have not ended, or still have the node. The worst comes first.
    pub claims: Vec<ClaimView>,
    pub faults: Vec<FaultView>,
    /// Its last result of each test.
    pub tests: Vec<TestView>,
    /// The monitors that cannot see, each with the cause.
    pub blind: BTreeMap<String, String>,
    /// The rollouts that are complete here.
    pub up_to_date: Vec<String>,
    /// What bears on the node and is no claim.
    pub notes: Vec<String>,
    /// Those that move a claim on come first, and those that cancel last.
    pub commands: Vec<Command>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cordon {
    Ours,
    /// We never lift it.
    SomebodyElses,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClaimView {
    /// Printed like `rollout/driver` or `incident/gpu-1-3fa9`.
    pub claim: ClaimId,
    pub state: State,
    /// It keeps the node out of service.
    pub holds_node: bool,
    /// Since when it has had the node, or else has wanted it.
    pub since: Option<Timestamp>,
    /// Its faults, or its packages with their stages.
    pub about: Vec<String>,
    /// What it waits for, and what a person can do.
    pub message: String,
    /// The pods that its drain waits for, as `namespace/name`.
    pub pods: Vec<String>,
    pub draining_since: Option<Timestamp>,
    pub queue: Option<Queue>,
}

/// What a claim waits for a place in. The pool or rollout of that name says who has the places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Queue {
    Pool(String),
    Rollout(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultView {
    pub id: String,
    pub summary: String,
    pub check: String,
    pub code: String,
    pub fatal: bool,
    /// It asks for an action, but is not certain enough to take the node out, or its monitor only reports.
    pub reported: bool,
    /// The monitor's advice.
    pub action: String,
    pub since: Timestamp,
    /// A person has released the node in spite of it.
    pub dismissed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TestView {
    pub test: String,
    /// passed, slow, failed, inconclusive or not run.
    pub result: &'static str,
    /// Why it did not pass.
    pub cause: String,
    pub at: Timestamp,
    /// How many nodes ran it together.
    pub nodes: usize,
    pub figures: Vec<FigureView>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FigureView {
    pub name: String,
    pub value: f64,
    pub unit: String,
}

impl FigureView {
    pub fn words(&self) -> String {
        format!("{} {} {}", self.name, self.value, self.unit).trim_end().to_owned()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Command {
    /// For a shell.
    pub line: String,
    pub effect: String,
}

impl FleetView {
    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok().map(|index| &self.nodes[index])
    }
}
