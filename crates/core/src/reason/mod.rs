//! Why a claim stands where it does. Every status, label, condition and message is derived from a [`Reason`].

mod status;
mod words;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::status::{Phase, Status};
pub use self::words::JOB_DEADLINE_ADVICE;
use crate::{Blocker, ClaimId, FailedTest, Monitor, Taint};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Complete,
    Cancelled,
    NodeGone,

    UnreadableRecord(String),
    UnreadableEntries(String),
    /// The API server refused a write that the plan needed.
    WriteRefused(String),
    NotReady,
    Ignored,
    Untolerated(Taint),

    Paused,
    Disabled,
    Invalid(String),
    /// No `DeploymentPolicy` has this name.
    PolicyMissing(String),
    /// NodeWright's operator holds its Lease in this namespace.
    RivalOperator(String),
    /// This package was dropped or downgraded without being uninstalled.
    StillInstalled(String),
    DependencyUninstalled {
        package: String,
        dependency: String,
    },

    /// Another claim goes first.
    Behind(ClaimId),
    AwaitingBatch,
    /// The rollout's own budget is zero.
    ZeroBudget,
    /// The node is left in service, because it runs these jobs, or else protected pods.
    Busy(Vec<Arc<str>>),
    /// Its domain leaves as one, and another node of it is busy.
    DomainBusy,
    /// This other control-plane node has its turn.
    ControlPlaneBusy(String),
    /// This other control-plane node is NotReady.
    ControlPlaneDown(String),
    /// The node has no policy, and a tenth of such nodes are out.
    AwaitingDefaultBudget,
    /// The named policy's `maxUnavailable` is used up.
    AwaitingBudget(String),
    /// The policy has no room for this work, by one of the limits that are set here.
    AwaitingTurn {
        policy: String,
        /// As `label=value`.
        domain: Option<String>,
        job: Option<String>,
        has_reserve: bool,
    },
    /// The order of work depends on where jobs run, which is not known yet.
    Surveying,
    OutsideWindow {
        policy: String,
        until: Option<Timestamp>,
        freeze: Option<String>,
    },
    /// A person's hold pauses it.
    PausedBy(ClaimId),

    Cordoned,
    Draining(Vec<Blocker>),
    DrainTimedOut(Vec<Blocker>),
    /// These pods are at work.
    Working(Vec<String>),
    /// This pod is on a node that is down, and no deadline will end the wait for it.
    Stranded(String),
    CannotStart {
        pod: String,
        trouble: String,
    },
    Rebooting,
    Retrying {
        pod: String,
        cause: String,
    },
    Failed {
        pod: String,
        cause: String,
    },

    Observed,
    DryRun,
    /// The node was taken out by a policy that no longer acts on faults.
    PolicyWithdrawn,
    HealthUnknown,
    /// Drained, with no repair to come.
    Quarantined,
    /// The monitor recommends this action, which is not ours to take.
    ManualRemedy(String),
    /// The fault names no GPU, and its drain or repair is for one.
    NoGpu,
    /// Tainted or labelled, with no call for a cordon.
    Marked,
    OptedOut,
    /// With the check that it suspects, unless it stops them all.
    BreakerTripped {
        policy: String,
        check: Option<String>,
    },
    /// This part of NVSentinel is running.
    RivalRepairer(String),
    /// A resource of this kind drains the node.
    CustomDrain(String),
    CustomDrainFailed {
        kind: String,
        cause: String,
    },
    CollectingLogs,
    Repairing {
        kind: String,
        name: String,
    },
    /// The repair's result is known, and has yet to be stored.
    Concluding,
    RepairsSpent(String),
    AwaitingRecovery,
    Recovered,

    ProviderBusy(String),
    AwaitingActor(ClaimId),
    Terminating,
    StoppingServices(Vec<Blocker>),
    RestoringServices(String),
    HandedOver {
        claim: ClaimId,
        failure: Option<String>,
    },
    RequestFailed(String),

    Held {
        reason: String,
        until: Option<Timestamp>,
    },
    Expired,
    /// The work has ended, and this symptom of it has not.
    Settling(String),
    /// The monitor could see before the work, and has yet to since.
    Unwatched(Monitor),
    /// The fault has come back before, so it must stay clear until then.
    Probation(Timestamp),
    /// With the label that says so.
    GpuOperatorAtWork(String),
    /// A hold names a Node that does not exist.
    AwaitingNode,
    Validating(String),
    ValidationFailed(FailedTest),
    Soaking(Timestamp),
    /// The rollout is to blame for this.
    Unhealthy(String),
    /// With the earlier incidents.
    RepeatOffender(Vec<String>),
}

impl Reason {
    /// Whether the claim waits for its pool to let the node out.
    pub fn awaits_pool(&self) -> bool {
        matches!(self, Self::AwaitingBudget(_) | Self::AwaitingDefaultBudget | Self::AwaitingTurn { .. })
    }

    /// The pods that a drain is waiting for.
    pub fn blockers(&self) -> &[Blocker] {
        match self {
            Self::Draining(blockers) | Self::DrainTimedOut(blockers) => blockers,
            _ => &[],
        }
    }
}
