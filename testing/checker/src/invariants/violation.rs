/// A broken promise. Each message begins with the promise's number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("P1: pod {pod} was created on {node}, which is not cordoned")]
    WorkBeforeCordon { node: String, pod: String },
    #[error("P1: pod {pod} was created on {node} while {workload} was still there")]
    WorkBeforeDrain { node: String, pod: String, workload: String },
    #[error("P1: another operator had {node}, and pod {pod} was at work there")]
    WorkBesideMaintenance { node: String, pod: String },
    #[error("P2: with nothing else changing, {object} on {node} alternates between {statuses:?}")]
    Alternates { node: String, object: String, statuses: [String; 2] },
    #[error("P2: with nothing disturbing it, the cluster never comes to rest")]
    NeverSettles,
    #[error("P2: the cluster is at rest, yet a new leader writes {write} for {node}")]
    WriteAtRest { node: String, write: String },
    #[error("P3: {workload} was evicted from {node}, which is not cordoned")]
    EvictionWithoutCordon { node: String, workload: String },
    #[error("P3: a person released {node}, and its record goes on with {cause}")]
    OutlivedCancel { node: String, cause: String },
    #[error("P3: a person had cleared {fault} on {node}, and the operator asked for its repair")]
    RepairedClearedFault { node: String, fault: String },
    #[error("P3: {node} is left with {what}")]
    Leftover { node: String, what: &'static str },
    #[error("P4: the operator lifted a person's cordon on {node}")]
    LiftedForeignCordon { node: String },
    #[error("P4: the operator lifted a person's taint {taint} on {node}")]
    LiftedForeignTaint { node: String, taint: String },
    #[error("P4: the operator uncordoned {node} while pod {pod} was at work")]
    ReleasedEarly { node: String, pod: String },
    #[error("P4: {node} is still held, though its last claim has ended")]
    NeverReleased { node: String },
    #[error("P5: the operator took out {node} with {out} nodes out already, and a budget of {budget}")]
    OverBudget { node: String, out: usize, budget: usize },
    #[error("P5: rollout {rollout} admitted {node}, though the {taken} that it had were all that its budget allows")]
    OverBatch { node: String, rollout: String, taken: usize },
    #[error("P5: the operator evicted from {node}, though the {drained} that it had drained were the whole budget")]
    DrainedOverBudget { node: String, drained: usize },
    #[error("P6: {node} was rebooted twice for {intent}")]
    RebootedTwice { node: String, intent: String },
    #[error("P9: {node} got the out-of-service taint, though its pods may be running")]
    FencedAlive { node: String },
    #[error("P9: {workload} was evicted from {node}, though it is {what} and nothing allowed that")]
    EndedWithoutConsent { node: String, workload: String, what: &'static str },
    #[error("P9: {node} was taken for drained, and pod {pod} was created there, while {workload} still ran")]
    WorkUnderPod { node: String, pod: String, workload: String },
    #[error("P10: the operator returned {node} to service, though {doubt} and no person said so")]
    ReturnedInDoubt { node: String, doubt: &'static str },
    #[error("P5: the operator disrupted the control-plane node {node} while {other} was out")]
    QuorumAtRisk { node: String, other: String },
    #[error("P8: {claim} on {node} is stuck, with nothing for a person to do: {reason}")]
    Stuck { node: String, claim: String, reason: String },
    #[error("P8: nothing claims {node} for its fault {fault}")]
    Unanswered { node: String, fault: String },
    #[error("P11: {node} is shown as {state}, and the Node is {}", if *.is_out { "out" } else { "in service" })]
    Misshown { node: String, state: &'static str, is_out: bool },
    #[error("P11: the history {name} of {node} was rewritten")]
    Rewritten { node: String, name: String },
    #[error("P11: the record of {node} has {what}")]
    Misrecorded { node: String, what: String },
}
