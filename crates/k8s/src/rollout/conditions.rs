//! A rollout's conditions, under NodeWright's names.

use haulout_api::rollout::RolloutStatus;
use haulout_planner::{NodeProgress, Obstacle, Person, Reason, Stage, StartError, State, Status, Stop, Summary};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use strum::VariantArray;

use super::RolloutObject;
use crate::condition::{self, Conditions, truth};
use crate::keys;

/// How many nodes a message names, and how many it explains.
const NAMED_NODES: usize = 10;
const EXPLAINED_NODES: usize = 5;
const OTHER_OPERATOR: &str = "RivalOperator";
const SUPERSEDED: &str = "Superseded";

/// A condition's type, reason and message.
type Finding = (&'static str, &'static str, String);

pub(super) fn all(summary: &Summary, conditions: &Conditions) -> Vec<Condition> {
    let (status, group) = (summary.status(), summary.rollout.key.group);
    let message = summary.rollout.halted.as_ref().map_or_else(|| overview(summary), Reason::to_string);
    let reason = match status {
        Status::Complete => "NodesConverged",
        Status::InProgress => "Progressing",
        Status::Blocked => "Blocked",
        Status::Erroring => "Erroring",
        Status::Paused => "Paused",
        Status::Waiting => "Waiting",
        Status::Disabled => "Disabled",
        Status::Unknown => "Unknown",
    };
    let flag = |kind: &'static str, what: &str, applies: fn(&Reason) -> bool| {
        let nodes = with(summary, applies);
        (kind, !nodes.is_empty(), kind, tally(&nodes, what))
    };
    let missing =
        summary.rollout.halted.as_ref().filter(|reason| matches!(reason, Reason::Person(Person::PolicyMissing(_))));
    let mut standing = vec![
        ("Ready", status == Status::Complete, reason, message),
        flag("TaintNotTolerable", "with a taint that is not tolerated", |r| {
            matches!(r, Reason::Person(Person::Untolerated(_)))
        }),
        flag("NodesIgnored", "ignored", |r| *r == Reason::Person(Person::Ignored)),
        flag("ApplyPackage", "at work", |r| r.status() == Status::InProgress),
    ];
    standing.extend(missing.map(|r| ("DeploymentPolicyNotFound", true, "DeploymentPolicyNotFound", r.to_string())));

    let mut all = Vec::new();
    for (kind, holds, reason, message) in standing {
        all.push(conditions.make(kind, truth(holds), reason, &message));
        all.push(conditions.make(&keys::prefixed(group, kind), truth(holds), reason, message));
    }
    let transition = keys::prefixed(group, "Transition");
    all.push(conditions.make(&transition, truth(status == Status::Complete), status.as_str(), ""));
    all.extend(findings(summary).map(|(kind, reason, message)| conditions.make(kind, "True", reason, message)));
    all
}

/// The conditions that are present only while they hold.
fn findings(summary: &Summary) -> impl Iterator<Item = Finding> {
    let explained = |kind, reason, nodes: Vec<&NodeProgress>| {
        let each = nodes.iter().take(EXPLAINED_NODES).map(|node| format!("{}: {}", node.node.name, node.reason));
        let more = nodes.len().checked_sub(EXPLAINED_NODES + 1).map(|more| format!("and {} more", more + 1));
        (!nodes.is_empty()).then(|| (kind, reason, each.chain(more).collect::<Vec<_>>().join("; ")))
    };
    let finding = |kind, reason, applies: fn(&Reason) -> bool| explained(kind, reason, with(summary, applies));
    let uninstalling = |erroring: bool| {
        let is_uninstalling = |node: &&NodeProgress| {
            let mut entries = summary.entries(node).into_iter().flat_map(|entries| entries.values());
            entries.any(|entry| entry.stage >= Stage::Uninstall && (!erroring || entry.state == State::Erroring))
        };
        summary.nodes.iter().filter(is_uninstalling).collect()
    };
    let blocked = finding("Blocked", "DependencyUninstalled", |r| {
        matches!(r, Reason::Person(Person::DependencyUninstalled { .. }))
    })
    .or_else(|| finding("Blocked", "PackageStillInstalled", |r| matches!(r, Reason::Person(Person::StillInstalled(_)))))
    .or_else(|| finding("Blocked", "NonInterruptPodsRunning", is_behind_protected_pods));
    let drains = with(summary, |reason| drain_causes(reason).next().is_some());
    let causes = drains.iter().flat_map(|node| drain_causes(node.reason));
    let cause = causes.reduce(|a, b| if a == b { a } else { "MultipleCauses" });
    let invalid =
        summary.rollout.halted.as_ref().filter(|reason| matches!(reason, Reason::Person(Person::InvalidRollout(_))));
    [
        invalid.map(|reason| ("Invalid", "InvalidSpec", reason.to_string())),
        blocked,
        cause.and_then(|cause| explained("DrainBlocked", cause, drains)),
        finding("ImagePullFailed", "ImagePullFailed", cannot_pull),
        explained("UninstallInProgress", "UninstallInProgress", uninstalling(false)),
        explained("UninstallFailed", "UninstallPodFailing", uninstalling(true)),
        finding("NodeStateMalformed", "ParseError", is_malformed),
        finding("HealthGateFailed", "UnhealthyAfterUpdate", |r| matches!(r, Reason::Person(Person::Unhealthy(_)))),
        stopped(summary),
        drifted(summary),
        rolling_back(summary),
        image_outdated(summary),
        (summary.nodes.is_empty() && summary.parked == 0 && !summary.rollout.deleting)
            .then(|| ("NoNodesSelected", "SelectorMatchesNothing", haulout_planner::NO_NODE_SELECTED.to_owned())),
        deletion_blocked(summary),
    ]
    .into_iter()
    .flatten()
}

fn with<'s, 'a>(summary: &'s Summary<'a>, applies: fn(&Reason) -> bool) -> Vec<&'s NodeProgress<'a>> {
    summary.nodes.iter().filter(|node| applies(node.reason)).collect()
}

fn is_malformed(reason: &Reason) -> bool {
    matches!(reason, Reason::Person(Person::UnreadableEntries(_)) | Reason::Person(Person::UnreadableRecord(_)))
}

fn is_behind_protected_pods(reason: &Reason) -> bool {
    reason.blockers().iter().any(|blocker| blocker.obstacle.is_protection())
}

fn cannot_pull(reason: &Reason) -> bool {
    match reason {
        Reason::Person(Person::CannotStart { trouble, .. }) => matches!(trouble, StartError::ImagePull(_)),
        Reason::Person(Person::Failed { cause, .. }) => StartError::is_image_pull_in(cause),
        _ => false,
    }
}

fn drain_causes(reason: &Reason) -> impl Iterator<Item = &'static str> {
    reason.blockers().iter().filter_map(|blocker| match blocker.obstacle {
        Obstacle::Refused(_) => Some("PodDisruptionBudget"),
        Obstacle::Unmanaged(_) => Some("UnmanagedPod"),
        Obstacle::EmptyDir(_) => Some("EmptyDirData"),
        Obstacle::KeepsReturning => Some("PodKeepsReturning"),
        _ => None,
    })
}

fn image_outdated(summary: &Summary) -> Option<Finding> {
    let each = summary.rollout.packages.iter().filter_map(|package| {
        let nodes: Vec<_> = summary.nodes.iter().filter(|node| summary.has_other_image(node, package)).collect();
        let what = format!("of the nodes finished {} {} with another image", package.name, package.version);
        (!nodes.is_empty()).then(|| tally(&nodes, &what))
    });
    let found = each.take(EXPLAINED_NODES).collect::<Vec<_>>().join("; ");
    let message =
        format!("{found}. An edit of image or containerSHA reruns nothing. To update them, raise the version");
    (!found.is_empty() && !summary.rollout.deleting).then_some(("ImageOutdated", "VersionUnchanged", message))
}

fn drifted(summary: &Summary) -> Option<Finding> {
    let nodes: Vec<_> = summary.nodes.iter().filter(|node| summary.drift(node).next().is_some()).collect();
    let (package, finding) = summary.drift(nodes.first()?).next()?;
    let message = format!("{}. On {}, {package}: {}", tally(&nodes, "drifted"), nodes[0].node.name, finding.cause);
    Some(("Drifted", "ChecksFailed", message))
}

fn rolling_back(summary: &Summary) -> Option<Finding> {
    let abandoned: Vec<_> = summary.rollout.abandoned.iter().map(|it| format!("{}:{}", it.name, it.version)).collect();
    let is_under_way = !abandoned.is_empty() && summary.status() != Status::Complete;
    is_under_way.then(|| ("RollingBack", "EarlierPackages", format!("It is undoing {}", abandoned.join(", "))))
}

fn stopped(summary: &Summary) -> Option<Finding> {
    let stop = summary.stopped_batches()?;
    let (reason, advice) = match stop {
        Stop::LostCanary => ("UnhealthyNodeGone", "Fix the packages, or"),
        _ => ("FailureThresholdReached", "Fix the cause, and"),
    };
    Some((
        "Stopped",
        reason,
        format!("{stop}. {advice} go on with `haulout resume rollout/{}`", summary.rollout.name()),
    ))
}

fn deletion_blocked(summary: &Summary) -> Option<Finding> {
    let has = |applies| summary.rollout.deleting && !with(summary, applies).is_empty();
    let (reason, message) = if has(is_malformed) {
        ("MalformedNodeState", "A node's state is unreadable; fix or remove its annotation")
    } else if has(|reason| *reason == Reason::Person(Person::Paused)) {
        ("PausedWithPendingUninstall", "Packages must be uninstalled first; remove the pause annotation")
    } else if has(|reason| *reason == Reason::Person(Person::Disabled)) {
        ("DisabledWithPendingUninstall", "Packages must be uninstalled first; remove the disable annotation")
    } else if has(|reason| matches!(reason.status(), Status::Blocked | Status::Erroring)) {
        ("UninstallStuck", "Some nodes cannot uninstall; see nodeReasons, or set uninstall.enabled to false")
    } else {
        return None;
    };
    Some(("DeletionBlocked", reason, message.to_owned()))
}

impl RolloutObject {
    /// The stored status, with one condition set. For a rollout that is not ours to act on.
    fn noting(&self, kind: &str, message: String, now: Timestamp) -> RolloutStatus {
        let conditions = Conditions { earlier: &self.status.conditions, generation: self.metadata.generation, now };
        let mut status = self.status.clone();
        condition::set(&mut status.conditions, conditions.make(kind, "True", kind, message));
        status
    }

    pub fn status_under_nodewright(&self, namespace: &str, now: Timestamp) -> RolloutStatus {
        self.noting(OTHER_OPERATOR, Reason::Person(Person::NodeWrightRunning(namespace.to_owned())).to_string(), now)
    }

    pub fn status_when_shadowed(&self, now: Timestamp) -> RolloutStatus {
        let message = "A NodeWright has taken this name, so this Skyhook is not acted on. Delete it, or edit its spec \
                       once the NodeWright is gone";
        self.noting(SUPERSEDED, message.to_owned(), now)
    }

    /// Deleting a `NodeWright` must not bring back the `Skyhook` that it replaced.
    pub fn is_superseded(&self) -> bool {
        let is_current = |condition: &Condition| {
            condition.observed_generation == self.metadata.generation || self.metadata.deletion_timestamp.is_some()
        };
        self.status.conditions.iter().any(|condition| condition.type_ == SUPERSEDED && is_current(condition))
    }
}

/// Such as `2 blocked (a, b)`.
fn tally(nodes: &[&NodeProgress], what: &str) -> String {
    let names: Vec<&str> = nodes.iter().map(|progress| progress.node.name.as_str()).collect();
    match names.len() {
        count @ 1..=NAMED_NODES => format!("{count} {what} ({})", names.join(", ")),
        count => format!("{count} {what}"),
    }
}

/// Such as `1/3 nodes complete (a), 1 in progress (b), 1 blocked (c)`.
fn overview(summary: &Summary) -> String {
    let groups = Status::VARIANTS.iter().copied().filter_map(|status| {
        let nodes: Vec<_> = summary.with_status(status).collect();
        match status {
            Status::Complete => {
                Some(tally(&nodes, "nodes complete").replacen(' ', &format!("/{} ", summary.nodes.len()), 1))
            }
            _ => (!nodes.is_empty()).then(|| tally(&nodes, &status.as_str().replace('_', " "))),
        }
    });
    let parked = (summary.parked > 0).then(|| format!("{} parked for hardware repair", summary.parked));
    groups.chain(parked).collect::<Vec<_>>().join(", ")
}
