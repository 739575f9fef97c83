//! What people are told about a reason.

use std::fmt;

use super::Reason;
use crate::{Blocker, ClaimId, FailedTest, Obstacle};

/// How many pods or jobs a message names.
const NAMED: usize = 3;

pub const JOB_DEADLINE_ADVICE: &str = "To evict jobs after a time, set jobs.deadline in a FleetPolicy, or the annotation \
                                       haulout.dev/job-deadline on the rollout";

fn is_endless_job(blocker: &Blocker) -> bool {
    matches!(blocker.obstacle, Obstacle::Job { until: None, .. })
}

impl Reason {
    /// What a person can do about it, where that is not plain.
    pub fn advice(&self, claim: &ClaimId, node: &str) -> Option<String> {
        use Reason::*;
        let uncordon = format!("`kubectl uncordon {node}`");
        let resume = format!("`kubectl annotate node {node} haulout.dev/resume=true`");
        Some(match self {
            Cancelled if matches!(claim, ClaimId::Rollout(_)) => {
                format!("Edit the rollout, or resume it with {resume}")
            }
            Unhealthy(_) => format!("Mend the rollout's packages, or let it go on with {resume}"),
            Unwatched(_) => format!("`haulout doctor` says why it cannot. To do without it, use {resume}"),
            GpuOperatorAtWork(_) => "If that lasts, see the GPU Operator's pods on the node".to_owned(),
            AwaitingNode => format!("If none will register, delete {claim}"),
            ValidationFailed(_) if matches!(claim, ClaimId::Validation(_)) => {
                format!("Delete {claim} to return the node, or use {uncordon}")
            }
            AwaitingTurn { .. } => "Return a node to service, or relax the policy".to_owned(),
            OutsideWindow { .. } => "Edit the policy's windows to go sooner".to_owned(),
            PausedBy(hold) => format!("Delete {hold} to go on"),
            Held { .. } => format!("Delete {claim} to end it"),
            UnreadableRecord(_) => "Run the Haulout release that wrote it, or remove the annotation".to_owned(),
            UnreadableEntries(_) => "Mend the annotation, or remove it to install again".to_owned(),
            StillInstalled(_) => "Put it back as it was, and set uninstall.apply first".to_owned(),
            Untolerated(_) => "Remove the taint, or add it to additionalTolerations".to_owned(),
            AwaitingBudget(_) => "Return a node to service, or raise maxUnavailable".to_owned(),
            AwaitingDefaultBudget => "To go faster, create a FleetPolicy with a larger maxUnavailable".to_owned(),
            ZeroBudget => "Raise it to go on".to_owned(),
            ControlPlaneDown(other) => format!("Bring {other} back, or delete its Node"),
            Busy(jobs) if !jobs.is_empty() => JOB_DEADLINE_ADVICE.to_owned(),
            Draining(blockers) if blockers.iter().any(is_endless_job) => {
                format!("{JOB_DEADLINE_ADVICE}. To cancel, use {uncordon}")
            }
            Draining(_) | DrainTimedOut(_) => format!("Remove the pods to go on, or cancel with {uncordon}"),
            Stranded(_) => "Bring the node back, or delete the Node".to_owned(),
            Failed { .. } => "Delete the pod or edit the spec to try again".to_owned(),
            RepairsSpent(_) | ValidationFailed(_) | RepeatOffender(_) => {
                format!("Try again with {resume}, or return the node with {uncordon}")
            }
            PolicyWithdrawn | Quarantined | ManualRemedy(_) | AwaitingRecovery | NoGpu | OptedOut => {
                format!("A healthy event releases the node, and so does {uncordon}")
            }
            Marked => "A healthy event removes the marks, and so does removing one of the taints".to_owned(),
            BreakerTripped { .. } => {
                "Find out why so many nodes failed. The policy's status says how to reset it".to_owned()
            }
            RivalRepairer(_) => "Scale it to zero".to_owned(),
            CustomDrain(_) | CustomDrainFailed { .. } | Repairing { .. } | HandedOver { .. } | AwaitingActor(_) => {
                format!("Cancel with {uncordon}")
            }
            HealthUnknown => format!("Check the node's agent, or return the node with {uncordon}"),
            _ => return None,
        })
    }

    /// What the claim waits for, and what a person can do.
    pub fn explain(&self, claim: &ClaimId, node: &str) -> String {
        match self.advice(claim, node) {
            Some(advice) => format!("{self}. {advice}"),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Reason::*;
        match self {
            Complete => f.write_str("complete"),
            Cancelled => f.write_str("cancelled, because a person uncordoned or untainted the node"),
            NodeGone => f.write_str("the node no longer exists"),
            UnreadableRecord(error) => write!(f, "frozen, because haulout.dev/record is unreadable: {error}"),
            UnreadableEntries(error) => write!(f, "frozen, because its nodeState annotation is unreadable: {error}"),
            WriteRefused(error) => write!(f, "retrying a request that failed: {error}"),
            NotReady => f.write_str("waiting for the node to be Ready and report its boot ID"),
            Ignored => f.write_str("the node has the ignore label"),
            Untolerated(taint) => write!(f, "the taint {taint} is not tolerated"),
            PolicyMissing(name) => {
                write!(f, "there is no DeploymentPolicy {name}; create it, or mend deploymentPolicy")
            }
            RivalOperator(namespace) => write!(
                f,
                "NodeWright's operator holds its Lease in the namespace {namespace}, so Haulout acts on no rollout; \
                 scale that operator to zero"
            ),
            StillInstalled(package) => write!(f, "package {package} was dropped or downgraded while it is installed"),
            Paused => f.write_str("the rollout is paused"),
            Disabled => f.write_str("the rollout is disabled"),
            Invalid(problem) => write!(f, "the rollout cannot start: {problem}"),
            DependencyUninstalled { package, dependency } => {
                write!(f, "package {package} depends on {dependency}, which is uninstalled")
            }
            Behind(claim) => write!(f, "waiting for {claim}"),
            AwaitingBatch => f.write_str("waiting for a place in a batch"),
            ZeroBudget => f.write_str("waiting, because the rollout's interruptionBudget is zero"),
            Busy(jobs) if jobs.is_empty() => f.write_str("left in service while it runs protected pods"),
            Busy(jobs) => write!(f, "left in service while it runs the {}", Named("job", jobs)),
            DomainBusy => f.write_str("left in service with the rest of its domain, which runs jobs"),
            ControlPlaneBusy(other) => write!(f, "waiting for {other}, because control-plane nodes go one at a time"),
            ControlPlaneDown(other) => write!(f, "waiting, because the control-plane node {other} is NotReady"),
            AwaitingDefaultBudget => {
                f.write_str("waiting, because only a tenth of the nodes that have no FleetPolicy go at once")
            }
            AwaitingBudget(policy) => write!(f, "waiting, because FleetPolicy {policy} allows no more nodes out"),
            AwaitingTurn { policy, domain, job, has_reserve } => {
                write!(f, "waiting until FleetPolicy {policy} has room")?;
                domain.iter().try_for_each(|domain| write!(f, ", and it is the turn of {domain}"))?;
                job.iter().try_for_each(|job| write!(f, ", to go with the other nodes of the job {job}"))?;
                f.write_str(if *has_reserve { "; some of its room is kept for repairs" } else { "" })
            }
            Surveying => f.write_str("waiting for the list of pods, to see which nodes are idle"),
            OutsideWindow { policy, until, freeze } => {
                match freeze {
                    Some(why) => write!(f, "waiting, because FleetPolicy {policy} has a freeze ({why})")?,
                    None => write!(f, "waiting for a window of FleetPolicy {policy}")?,
                }
                until.iter().try_for_each(|until| write!(f, "; work may begin at {until:.0}"))
            }
            PausedBy(hold) => write!(f, "waiting, because {hold} pauses work on the node"),
            Held { reason, until: None } => write!(f, "held by a person: {reason}"),
            Held { reason, until: Some(until) } => write!(f, "held by a person until {until:.0}: {reason}"),
            Expired => f.write_str("its time has run out"),
            Settling(symptom) => write!(f, "the work has ended; waiting for what it caused to clear: {symptom}"),
            Unwatched(monitor) => write!(f, "the {} monitor could see before the work, and cannot yet", monitor.name()),
            Probation(until) => write!(f, "its fault has come back before, so it must stay clear until {until:.0}"),
            GpuOperatorAtWork(label) => {
                write!(f, "waiting for the GPU Operator, which is at work by the label {label}")
            }
            AwaitingNode => f.write_str("there is no node of that name, and it will be held if it registers"),
            Validating(test) => write!(f, "running the validation {test}"),
            ValidationFailed(failure) => failure.fmt(f),
            Soaking(until) => write!(f, "updated, and watched for faults until {until:.0}"),
            Unhealthy(cause) => write!(f, "the node is unhealthy after the update: {cause}"),
            RepeatOffender(earlier) => write!(f, "kept out as a repeat offender, after {}", earlier.join("; ")),
            Cordoned => f.write_str("cordoned"),
            Draining(blockers) => write!(f, "waiting for {}", Named("pod", blockers)),
            DrainTimedOut(blockers) => write!(f, "the drain timed out waiting for {}", Named("pod", blockers)),
            Working(pods) => write!(f, "running {}", Named("pod", pods)),
            Stranded(pod) => write!(f, "pod {pod} cannot end while the node is NotReady"),
            CannotStart { pod, trouble } => write!(f, "pod {pod} cannot start: {trouble}"),
            Rebooting => f.write_str("rebooting; waiting for the node to be Ready with a new boot ID"),
            Retrying { pod, cause } => write!(f, "about to try again, after pod {pod} failed: {cause}"),
            Failed { pod, cause } => write!(f, "pod {pod} failed: {cause}"),
            Observed => f.write_str("only reported, because no FleetPolicy acts on this node's faults"),
            DryRun => f.write_str("dry run: the node would be cordoned and drained"),
            PolicyWithdrawn => f.write_str("still faulty and cordoned, though no FleetPolicy acts on its faults now"),
            HealthUnknown => f.write_str("the node's health is unknown, because it has no NodeHealth"),
            Quarantined => f.write_str("cordoned and drained; neither the policy nor the monitor asks for a repair"),
            ManualRemedy(action) => write!(f, "cordoned and drained; the monitor's advice, {action}, needs a person"),
            NoGpu => f.write_str("the fault has no GPU_UUID entity, so the GPU to drain or reset is not known"),
            Marked => f.write_str("marked as the rules say; nothing calls for a cordon"),
            OptedOut => f.write_str("left as it is, because the node has an opt-out label"),
            BreakerTripped { policy, check } => {
                write!(f, "waiting, because the circuit breaker of FleetPolicy {policy} has tripped")?;
                check.iter().try_for_each(|check| write!(f, ": it suspects the check {check}"))
            }
            RivalRepairer(name) => write!(f, "only observed, because NVSentinel's Deployment {name} is running"),
            CustomDrain(kind) => write!(f, "waiting for the controller of its {kind} to drain the node"),
            CustomDrainFailed { kind, cause } => write!(f, "the drain by a {kind} is stuck: {cause}"),
            CollectingLogs => f.write_str("drained; collecting logs before the repair"),
            Repairing { kind, name } => write!(f, "drained; waiting for {kind} {name}"),
            Concluding => f.write_str("the repair has ended"),
            RepairsSpent(why) => write!(f, "no repair is left to try: {why}"),
            AwaitingRecovery => {
                f.write_str("repaired or rebooted; waiting for the monitor to report the fault healthy")
            }
            ProviderBusy(cause) => write!(f, "about to ask the provider again: {cause}"),
            AwaitingActor(claim) => write!(f, "drained; waiting for somebody to act, and to set SignalSent on {claim}"),
            Terminating => f.write_str("terminating; waiting for the Node to go"),
            StoppingServices(pods) => write!(f, "waiting for the GPU Operator's {} to stop", Named("pod", pods)),
            RestoringServices(service) => write!(f, "reset; waiting for the GPU Operator's {service} to be Ready"),
            HandedOver { claim, failure: None } => write!(f, "handed to another system by {claim}"),
            HandedOver { claim, failure: Some(cause) } => {
                write!(f, "the system that has {claim} reports failure: {cause}")
            }
            RequestFailed(cause) => write!(f, "failed: {cause}"),
            Recovered => f.write_str("every fault has been reported healthy"),
        }
    }
}

impl fmt::Display for FailedTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the validation {} {}: {}",
            self.test,
            if self.started { "failed" } else { "could not run" },
            self.cause
        )
    }
}

/// A noun, and the first few of the things that it stands for.
struct Named<'a, T>(&'static str, &'a [T]);

impl<T: fmt::Display> fmt::Display for Named<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(noun, all) = self;
        let named: Vec<String> = all.iter().take(NAMED).map(T::to_string).collect();
        write!(f, "{noun}{} {}", if named.len() == 1 { "" } else { "s" }, named.join(", "))?;
        match all.len() - named.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
