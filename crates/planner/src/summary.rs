use std::fmt;

use crate::{
    BatchState, ClaimId, Config, Entries, External, Finding, FindingKind, Growth, Hold, Node, Obstacle, Package,
    Person, Queued, Reason, Rollout, Status,
};

/// How a rollout stands across the fleet, by what has been stored on its nodes.
#[derive(Debug)]
pub struct Summary<'a> {
    pub rollout: &'a Rollout,
    /// The selected nodes, in name order, but for those that are `parked`.
    pub nodes: Vec<NodeProgress<'a>>,
    /// How many nodes will get it when they are back from hardware repair.
    pub parked: usize,
    /// How many nodes it has admitted so far.
    pub admitted: u64,
    pub compartments: Vec<CompartmentProgress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompartmentProgress {
    pub name: String,
    pub growth: Option<Growth>,
    pub matched: usize,
    pub ceiling: usize,
    pub in_progress: usize,
    pub completed: usize,
    /// Too many batches failed, and it admits no more until it is reset.
    pub is_stopped: bool,
    /// It has nodes left, and takes none of them because of those that failed.
    pub is_held_up: bool,
    /// What has stopped it is an unhealthy node that no longer exists.
    pub has_lost_canary: bool,
    pub batches: BatchState,
}

impl CompartmentProgress {
    pub fn percent(&self) -> usize {
        self.completed * 100 / self.matched.max(1)
    }
}

#[derive(Debug)]
pub struct NodeProgress<'a> {
    pub node: &'a Node,
    pub reason: &'a Reason,
}

/// Why a rollout takes no more nodes until a person acts.
#[derive(Debug)]
pub enum Stop<'a> {
    /// Its spec cannot be acted on.
    Halted(&'a Reason),
    LostCanary,
    /// In these compartments.
    FailedBatches(Vec<&'a str>),
    /// They have failed the health gate, or have used up the rollout's budget.
    FailedNodes {
        first: &'a NodeProgress<'a>,
        count: usize,
    },
}

impl fmt::Display for Stop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Halted(reason) => reason.fmt(f),
            Self::LostCanary => f.write_str("A node that was unhealthy after the update has gone"),
            Self::FailedBatches(names) => write!(f, "Too many batches failed in the compartment {}", names.join(", ")),
            Self::FailedNodes { first: NodeProgress { node, reason }, count } => {
                let others = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
                write!(f, "It failed on {}{others}: {reason}", node.name)
            }
        }
    }
}

impl Rollout {
    /// All that a [`Summary`] reads from a Node.
    pub fn shown_of<'n>(&self, node: &'n Node) -> impl PartialEq + use<'n> {
        let (state, is_selected) = (&node.state, self.selector.matches(&node.labels));
        let (hold, verification) = (state.record.holds.get(&self.claim()), state.record.verifications.get(self.name()));
        is_selected.then_some((&node.boot_id, state.entries_of(&self.key), hold, verification))
    }
}

impl<'a> Summary<'a> {
    /// The stop that lasts until the rollout's batches are reset.
    pub fn stopped_batches(&self) -> Option<Stop<'_>> {
        let stopped = || self.compartments.iter().filter(|it| it.is_stopped);
        if stopped().any(|it| it.has_lost_canary) {
            return Some(Stop::LostCanary);
        }
        stopped().next().map(|_| Stop::FailedBatches(stopped().map(|it| it.name.as_str()).collect()))
    }

    /// `None` also where a person has stopped it, or has left it to NodeWright.
    pub fn stop(&self) -> Option<Stop<'_>> {
        if self.rollout.paused || self.rollout.disabled || self.rollout.is_foreign() {
            return None;
        }
        let failed_nodes = || {
            let failed = || self.with_status(Status::Erroring);
            let first = failed().min_by_key(|it| !matches!(it.reason, Reason::Person(Person::Unhealthy(_))))?;
            let is_held_up = self.compartments.iter().any(|it| it.is_held_up);
            is_held_up.then(|| Stop::FailedNodes { first, count: failed().count() })
        };
        self.rollout.halted.as_ref().map(Stop::Halted).or_else(|| self.stopped_batches()).or_else(failed_nodes)
    }

    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &NodeProgress<'a>> {
        self.nodes.iter().filter(move |node| node.reason.status() == status)
    }

    pub fn entries(&self, progress: &NodeProgress<'a>) -> Option<&'a Entries> {
        progress.node.state.entries_of(&self.rollout.key)
    }

    pub fn hold(&self, progress: &NodeProgress<'a>) -> Option<&'a Hold> {
        progress.node.state.record.holds.get(&self.rollout.claim()).map(Box::as_ref)
    }

    /// Whether some node waits for a job or a person, so that nobody can say when the rollout will end.
    pub fn has_open_ended_wait(&self) -> bool {
        let is_open_ended = |it: &Obstacle| it.is_protection() || it.needs_person() || *it == Obstacle::Running;
        self.nodes.iter().any(|node| {
            self.hold(node).is_some_and(|hold| hold.waiting)
                || matches!(node.reason, Reason::Queued(Queued::Busy(_) | Queued::DomainBusy))
                || node.reason.blockers().iter().any(|blocker| is_open_ended(&blocker.obstacle))
        })
    }

    /// Whether the node has finished `package` with another image than the spec now names.
    pub fn has_other_image(&self, progress: &NodeProgress<'a>, package: &Package) -> bool {
        let entry = self.entries(progress).and_then(|entries| entries.get(&package.id()));
        // A person's entry may name no image, and NodeWright's may have a tag or a digest in it.
        let entry = entry.filter(|entry| !entry.image.is_empty() && progress.reason.status() == Status::Complete);
        entry.is_some_and(|entry| {
            let suffix =
                entry.image.strip_prefix(&package.image).filter(|it| it.is_empty() || it.starts_with([':', '@']));
            let inline = suffix.and_then(|suffix| Some(suffix.split_once('@')?.1));
            let digest = entry.container_sha.as_deref().filter(|it| !it.is_empty()).or(inline);
            suffix.is_none() || package.container_sha.as_deref().is_some_and(|wanted| Some(wanted) != digest)
        })
    }

    /// Whether the packages have proved themselves. A large fleet always has some nodes that nothing can be done on.
    pub fn has_succeeded(&self) -> bool {
        let is_out_of_reach = |node: &NodeProgress| {
            use Person::{Cancelled, Ignored, PausedBy, Untolerated};
            matches!(
                node.reason,
                Reason::Person(Cancelled | Ignored | PausedBy(_) | Untolerated(_))
                    | Reason::External(External::NotReady)
                    | Reason::Queued(Queued::Behind(ClaimId::Incident(_)))
            ) && self.hold(node).is_none()
        };
        let complete = self.with_status(Status::Complete).count();
        self.rollout.halted.is_none()
            && complete * 2 > self.nodes.len()
            && complete + self.nodes.iter().filter(|node| is_out_of_reach(node)).count() == self.nodes.len()
    }

    /// A node that has failed the health gate of a policy that asks for a rollback.
    pub fn calls_for_rollback(&self, config: &Config) -> Option<&NodeProgress<'a>> {
        self.nodes.iter().find(|progress| {
            matches!(progress.reason, Reason::Person(Person::Unhealthy(_)))
                && config.policy_for(&progress.node.labels).is_some_and(|policy| policy.rolls_back)
        })
    }

    /// What the checks of each package that has drifted on the node say.
    pub fn drift(&self, progress: &NodeProgress<'a>) -> impl Iterator<Item = (&'a String, &'a Finding)> + use<'a> {
        let verification = progress.node.state.record.verifications.get(self.rollout.name());
        verification.into_iter().flat_map(|it| it.with(FindingKind::Drifted))
    }

    pub fn status(&self) -> Status {
        let any = |status| self.with_status(status).next().is_some();
        let is_complete = self.with_status(Status::Complete).count() == self.nodes.len();
        let is_stopped = self.compartments.iter().any(|compartment| compartment.is_stopped);
        // The moment between one batch and the next is no change of status.
        let is_next = |node: &NodeProgress| {
            matches!(node.reason, Reason::Queued(Queued::AwaitingBatch | Queued::ListingPods | Queued::Busy(_)))
        };
        let is_between_batches = self.nodes.iter().any(is_next)
            && !any(Status::Erroring)
            && !is_stopped
            && self.nodes.iter().all(|node| self.hold(node).is_none() && !node.reason.awaits_pool());
        match self.rollout {
            Rollout { paused: true, .. } => Status::Paused,
            Rollout { halted: None, .. } if is_complete => Status::Complete,
            Rollout { disabled: true, .. } => Status::Disabled,
            Rollout { halted: Some(_), .. } => Status::Blocked,
            _ if any(Status::InProgress) || is_between_batches => Status::InProgress,
            // Waiting nodes must not hide the ones that need a person.
            _ if any(Status::Erroring) => Status::Erroring,
            _ if any(Status::Blocked) || is_stopped => Status::Blocked,
            _ => Status::Waiting,
        }
    }
}
