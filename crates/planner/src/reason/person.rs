use jiff::Timestamp;

use super::advice::{Advice, Explain, Fix, clause, named, resume, uncordon};
use super::{Phase, Status};
use crate::{Blocker, ClaimId, FailedTest, StartError, Taint};

/// A person must act.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Person {
    Cancelled,
    Held {
        reason: String,
        until: Option<Timestamp>,
    },
    /// With the reason of its hardware repair.
    Parked(String),
    /// A hold, or a hardware repair, pauses it.
    PausedBy(ClaimId),
    UnreadableRecord(String),
    UnreadableEntries(String),
    Ignored,
    Untolerated(Taint),
    Paused,
    Disabled,
    /// The rollout's own budget is zero.
    ZeroBudget,
    InvalidRollout(String),
    /// What is wrong with a `NodeMaintenance`.
    InvalidRequest(String),
    /// This requestor says that its work has failed.
    RequestorFailed(String),
    /// What the checks of these packages say.
    Drifted(Vec<String>),
    /// Why the checks of these packages could not run.
    Unverified(Vec<String>),
    /// No `DeploymentPolicy` has this name.
    PolicyMissing(String),
    /// This package was dropped or downgraded without being uninstalled.
    StillInstalled(String),
    DependencyUninstalled {
        package: String,
        dependency: String,
    },
    /// NodeWright's operator holds its Lease in this namespace.
    NodeWrightRunning(String),
    /// With the name of its Deployment.
    NvSentinelRunning(String),
    DrainTimedOut(Vec<Blocker>),
    CustomDrainFailed {
        kind: String,
        cause: String,
    },
    /// This pod is on a node that is down, and no deadline will end the wait for it.
    Stranded(String),
    CannotStart {
        pod: String,
        trouble: StartError,
    },
    Failed {
        pod: String,
        cause: String,
    },
    ValidationFailed(FailedTest),
    /// The rollout is to blame for this.
    Unhealthy(String),
    /// The node was taken out by a policy that no longer acts on faults.
    PolicyWithdrawn,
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
    /// The node is dead, and nothing of ours can reach it.
    Dead,
    /// It is dead, and this is why somebody may have turned it off.
    MayBeOff(&'static str),
    /// It is dead, and these pods may still be running on it.
    DeadWithPods(Vec<Blocker>),
    RepairsSpent(String),
    /// With the earlier incidents.
    RepeatOffender(Vec<String>),
}

impl Explain for Person {
    fn progress(&self) -> (Status, Phase) {
        use Person::*;
        let status = match self {
            Cancelled => return (Status::Blocked, Phase::Cancelled),
            PausedBy(_) => return (Status::Waiting, Phase::Waiting),
            NvSentinelRunning(_) => return (Status::Blocked, Phase::Observed),
            CannotStart { .. } => return (Status::InProgress, Phase::Repairing),
            Quarantined | Marked => return (Status::Blocked, Phase::Quarantined),
            BreakerTripped { .. } => return (Status::Blocked, Phase::Waiting),
            Paused => Status::Paused,
            Disabled => Status::Disabled,
            Held { .. } | Parked(_) | ZeroBudget => Status::Waiting,
            Dead | MayBeOff(_) | DeadWithPods(_) => Status::Blocked,
            Stranded(_) => Status::InProgress,
            RequestorFailed(_) | Drifted(_) => Status::Erroring,
            InvalidRequest(_) | Unverified(_) => Status::Blocked,
            DrainTimedOut(_) | CustomDrainFailed { .. } | Failed { .. } | ValidationFailed(_) => Status::Erroring,
            Unhealthy(_) | NoGpu | RepairsSpent(_) | RepeatOffender(_) => Status::Erroring,
            UnreadableRecord(_) | UnreadableEntries(_) | Ignored | Untolerated(_) | OptedOut => Status::Blocked,
            InvalidRollout(_) | PolicyMissing(_) | StillInstalled(_) | DependencyUninstalled { .. } => Status::Blocked,
            NodeWrightRunning(_) | PolicyWithdrawn | ManualRemedy(_) => Status::Blocked,
        };
        (status, Phase::NeedsPerson)
    }

    fn words(&self) -> String {
        use Person::*;
        match self {
            Cancelled => "cancelled, because a person uncordoned or untainted the node".into(),
            Held { reason, until } => {
                format!("held by a person{}: {reason}", clause(until, |it| format!(" until {it:.0}")))
            }
            Parked(reason) => format!("parked for hardware repair: {reason}"),
            PausedBy(hold) => format!("waiting, because {hold} pauses work on the node"),
            UnreadableRecord(error) => format!("frozen, because haulout.dev/record is unreadable: {error}"),
            UnreadableEntries(error) => format!("frozen, because its nodeState annotation is unreadable: {error}"),
            Ignored => "the node has the ignore label".into(),
            Untolerated(taint) => format!("the taint {taint} is not tolerated"),
            Paused => "the rollout is paused".into(),
            Disabled => "the rollout is disabled".into(),
            ZeroBudget => "waiting, because the rollout's interruptionBudget is zero".into(),
            InvalidRollout(problem) => format!("the rollout cannot start: {problem}"),
            InvalidRequest(problem) => format!("the request cannot be served: {problem}"),
            RequestorFailed(requestor) => format!("{requestor} says that its work on the node has failed"),
            Drifted(findings) => format!("drifted: {}", findings.join("; ")),
            Unverified(findings) => format!("not verified: {}", findings.join("; ")),
            PolicyMissing(name) => format!("there is no DeploymentPolicy {name}; create it, or fix deploymentPolicy"),
            StillInstalled(package) => format!("package {package} was dropped or downgraded while it is installed"),
            DependencyUninstalled { package, dependency } => {
                format!("package {package} depends on {dependency}, which is uninstalled")
            }
            NodeWrightRunning(namespace) => format!(
                "NodeWright's operator holds its Lease in the namespace {namespace}, so Haulout acts on no rollout; \
                 scale that operator to zero"
            ),
            NvSentinelRunning(name) => format!("only observed, because NVSentinel's Deployment {name} is running"),
            DrainTimedOut(blockers) => format!("the drain timed out waiting for {}", named("pod", blockers)),
            CustomDrainFailed { kind, cause } => format!("the drain by a {kind} is stuck: {cause}"),
            Stranded(pod) => format!("pod {pod} cannot end while the node is NotReady"),
            CannotStart { pod, trouble } => format!("pod {pod} cannot start: {trouble}"),
            Failed { pod, cause } => format!("pod {pod} failed: {cause}"),
            ValidationFailed(FailedTest { test, cause, is_inconclusive: true, .. }) => {
                format!("the validation {test} was inconclusive: {cause}")
            }
            ValidationFailed(FailedTest { test, cause, started, .. }) => {
                format!("the validation {test} {}: {cause}", if *started { "failed" } else { "could not run" })
            }
            Unhealthy(cause) => format!("the node is unhealthy after the update: {cause}"),
            PolicyWithdrawn => "still faulty and cordoned, though no FleetPolicy acts on its faults now".into(),
            Quarantined => "cordoned and drained; neither the policy nor the monitor asks for a repair".into(),
            ManualRemedy(action) => format!("cordoned and drained; the monitor's advice, {action}, needs a person"),
            NoGpu => "the fault has no GPU_UUID entity, so the GPU to drain or reset is not known".into(),
            Marked => "marked as the rules say; nothing calls for a cordon".into(),
            OptedOut => "left as it is, because the node has an opt-out label".into(),
            BreakerTripped { policy, check } => {
                let check = clause(check, |check| format!(": it suspects the check {check}"));
                format!("waiting, because the circuit breaker of FleetPolicy {policy} has tripped{check}")
            }
            Dead => "the node is dead, and its FleetPolicy does not reboot it from outside".into(),
            MayBeOff(why) => format!("the node {why}, so it may be off on purpose"),
            DeadWithPods(pods) => format!("the node is not Ready, and {} may still be running", named("pod", pods)),
            RepairsSpent(why) => format!("no repair is left to try: {why}"),
            RepeatOffender(earlier) => format!("kept out as a repeat offender, after {}", earlier.join("; ")),
        }
    }

    fn advice(&self, claim: &ClaimId, node: &str) -> Advice {
        use Person::*;
        let (says, resume, uncordon) = (|words: &str| Advice::says(words), resume(node), uncordon(node));
        match self {
            Cancelled if matches!(claim, ClaimId::Rollout(_)) => {
                says(&format!("Edit the rollout, or resume it with {resume}")).by(Fix::ResumeNode)
            }
            Cancelled if *claim == ClaimId::DriverUpgrade => says(&format!("Resume it with {resume}")).by(Fix::ResumeNode),
            Cancelled if claim.is_maintenance() => says(&format!("Delete {claim}, so that its requestor asks again")),
            Cancelled => Advice::default(),
            InvalidRequest(_) => says(&format!("Correct the settings of its requestor, and delete {claim}")),
            RequestorFailed(_) => says(&format!("See its logs. The node stays out until it recovers, or until {uncordon}")),
            Drifted(_) => says(&format!("To apply the packages again, use `haulout verify {node} --reapply`")),
            Unverified(_) => says(&format!("Try again with `haulout verify {node}`")),
            Held { .. } => says(&format!("Delete {claim} to end it")).by(Fix::EndHold),
            Parked(_) | PausedBy(ClaimId::HardwareRepair(_)) => {
                says(&format!("When the machine is back, use `haulout rma {node} --done`")).by(Fix::EndHardwareRepair)
            }
            Dead => says(&format!(
                "Restart the machine, or park it with `haulout rma {node} --reason TEXT`. To have it restarted for you, set \
                 faults.repair.provider in the mode Repair"
            )),
            MayBeOff(_) => says(&format!("To have it restarted, use {resume}")).by(Fix::ResumeNode),
            DeadWithPods(_) => says(&format!(
                "Restart the machine yourself. Or, if it is off, free them with `kubectl taint node {node} {}`, and \
                 remove that taint once the node is back",
                Taint::out_of_service()
            )),
            PausedBy(hold) => says(&format!("Delete {hold} to go on")).by(Fix::EndHold),
            UnreadableRecord(_) => says("Run the Haulout release that wrote it, or remove the annotation"),
            UnreadableEntries(_) => says("Fix the annotation, or remove it to install again"),
            Ignored => Fix::Unignore.into(),
            Untolerated(taint) => {
                says("Remove the taint, or add it to additionalTolerations").by(Fix::RemoveTaint(taint.clone()))
            }
            Paused => Fix::ResumeRollout.into(),
            Disabled => Fix::EnableRollout.into(),
            ZeroBudget => says("Raise it to go on"),
            InvalidRollout(_) | PolicyMissing(_) | DependencyUninstalled { .. } => Fix::EditRollout.into(),
            StillInstalled(_) => says("Put it back as it was, and set uninstall.apply first").by(Fix::EditRollout),
            NodeWrightRunning(_) => Fix::Doctor.into(),
            NvSentinelRunning(_) => says("Scale it to zero").by(Fix::Doctor),
            DrainTimedOut(blockers) => {
                Advice::remove_pods(node).by(Fix::DeletePods(blockers.iter().map(|it| it.pod.clone()).collect()))
            }
            CustomDrainFailed { .. } => Advice::cancel(node),
            Stranded(_) => says("Bring the node back, or delete the Node"),
            CannotStart { pod, .. } => Fix::DescribePod(pod.clone()).into(),
            Failed { pod, .. } => says("Delete the pod or edit the spec to try again").by(Fix::RetryPod(pod.clone())),
            ValidationFailed(FailedTest { started: false, .. }) if matches!(claim, ClaimId::Validation(_)) => {
                says("The node is not kept out for that")
            }
            ValidationFailed(_) if matches!(claim, ClaimId::Validation(_)) => {
                says(&format!("Delete {claim} to return the node, or use {uncordon}")).by(Fix::DeleteClaim)
            }
            RepairsSpent(_) | ValidationFailed(_) | RepeatOffender(_) => says(&format!(
                "Try again with {resume}, park it with `haulout rma {node} --reason TEXT`, or return the node with {uncordon}"
            ))
            .by(Fix::ResumeNode),
            Unhealthy(_) if *claim == ClaimId::HealthGate => {
                says(&format!("Have its operator undo the update, or let that go on with {resume}")).by(Fix::ResumeNode)
            }
            Unhealthy(_) => says(&format!(
                "Fix the rollout's packages, go back with `haulout rollback {claim}`, or let it go on with {resume}"
            ))
            .by(Fix::ResumeNode),
            Quarantined | ManualRemedy(_) => Advice::await_health(node).by(Fix::Reboot),
            PolicyWithdrawn | NoGpu | OptedOut => Advice::await_health(node),
            Marked => says("A healthy event removes the marks, and so does removing one of the taints"),
            BreakerTripped { policy, .. } => {
                says("Find out why so many nodes failed. The policy's status says how to reset it")
                    .by(Fix::ResetBreaker(policy.clone()))
            }
        }
    }
}
