use crate::{BatchState, Entries, Growth, Hold, Node, Queued, Reason, Rollout, Status};

/// How a rollout stands across the fleet, by what has been stored on its nodes.
#[derive(Debug)]
pub struct Summary<'a> {
    pub rollout: &'a Rollout,
    /// The selected nodes, in name order.
    pub nodes: Vec<NodeProgress<'a>>,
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

impl<'a> Summary<'a> {
    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &NodeProgress<'a>> {
        self.nodes.iter().filter(move |node| node.reason.status() == status)
    }

    pub fn entries(&self, progress: &NodeProgress<'a>) -> Option<&'a Entries> {
        progress.node.state.entries_of(&self.rollout.key)
    }

    pub fn hold(&self, progress: &NodeProgress<'a>) -> Option<&'a Hold> {
        progress.node.state.record.holds.get(&self.rollout.claim())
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
