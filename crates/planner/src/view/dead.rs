//! A dead node has a fault that no agent can report: it has not been Ready for some minutes.

use jiff::{SignedDuration, Timestamp};

use super::View;
use crate::{
    Answer, ClaimId, DrainOverride, Facts, Fault, NOT_READY_CHECK, NOT_READY_ID, Node, OPT_OUT_LABELS,
    OUT_OF_SERVICE_TAINT, POWER, Quarantine, REBOOT_ACTION, Request, RequestProgress, Run, SHUTDOWN_TAINT, Signal,
    Task, after, digest,
};

/// Kubernetes gives a node's pods as long.
const DEAD_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// A provider may confirm a reset a moment before it takes effect.
const RESET_TAKES: SignedDuration = SignedDuration::from_mins(1);

/// Since when a node has been dark, or without a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dropout {
    pub since: Timestamp,
    pub is_dark: bool,
    /// It has lasted long enough to count as a fault.
    pub is_fault: bool,
}

/// Whether a person has the node held, or in for hardware repair.
pub(crate) fn is_held(facts: &Facts) -> bool {
    let mut unfinished = facts.user_requests.iter().filter(|(_, request)| !request.is_finished());
    unfinished.any(|(id, _)| matches!(id, ClaimId::Hold(_) | ClaimId::HardwareRepair(_)))
}

pub(crate) fn not_ready_id(node: &Node) -> String {
    format!("{NOT_READY_ID}{}", digest([&node.uid, &node.boot_id]))
}

/// The fault that the node has once it has been NotReady for long enough, unless somebody has it down on purpose.
pub(crate) fn not_ready_fault(facts: &Facts, node: &Node) -> Option<Fault> {
    let since = node.not_ready_since.filter(|_| !node.ready)?;
    // Once it is in an incident, only a Ready node ends it.
    let known = node.state.record.incident.as_ref().and_then(|incident| incident.not_ready_fault());
    let is_lent = |request: &Request| request.progress == Some(RequestProgress::AwaitingActor);
    let is_expected = node.is_joining || node.is_leaving || is_held(facts) || facts.requests.values().any(is_lent);
    if is_expected && known.is_none() {
        return None;
    }
    let is_opted_out =
        OPT_OUT_LABELS.iter().any(|key| node.labels.get(key).is_some_and(|it| it.eq_ignore_ascii_case("false")));
    let what = if node.is_unreachable { "its kubelet has stopped reporting" } else { "its kubelet says NotReady" };
    Some(Fault {
        id: known.cloned().unwrap_or_else(|| not_ready_id(node)),
        key: NOT_READY_CHECK.to_owned(),
        check: NOT_READY_CHECK.to_owned(),
        codes: vec!["NODE_NOT_READY".to_owned()],
        is_fatal: true,
        first_seen: since,
        boot_id: node.boot_id.clone(),
        from_elsewhere: true,
        summary: format!("{NOT_READY_CHECK}: {what}"),
        action: REBOOT_ACTION.to_owned(),
        // A job can go on under a dead kubelet.
        drain: DrainOverride::Wait,
        quarantine: (!is_opted_out).then(|| Quarantine { reason: "node-not-ready".to_owned(), ..Quarantine::cordon() }),
        ..Fault::default()
    })
}

impl<'a> View<'a> {
    /// The dropout goes by what is stored. It decides on shared causes, and so must not depend on what they do to a plan.
    pub fn with_not_ready(mut self, fault: Option<&'a Fault>) -> Self {
        self.not_ready = fault;
        self.dropout = self.find_dropout();
        self
    }

    /// The node's fault for being dead, if it is.
    pub fn dead_fault(&self) -> Option<&'a Fault> {
        let is_known = self.node.state.record.incident.iter().any(|incident| incident.not_ready_fault().is_some());
        let since = |fault: &Fault| fault.first_seen.max(self.facts.reconnected.unwrap_or(fault.first_seen));
        self.not_ready.filter(|it| is_known || self.reached(after(since(it), DEAD_AFTER)) && !self.facts.is_cut_off)
    }

    /// What the provider last said of the machine's power, since the node went dark.
    pub fn power(&self) -> Option<&'a (Timestamp, Answer)> {
        let since = self.node.not_ready_since.filter(|_| self.node.is_unreachable)?;
        self.facts.answers.get(POWER).filter(|(at, _)| *at >= since)
    }

    /// Whether the node is down, and nothing that ran on it can be running: it is off, or has been reset.
    pub fn has_stopped(&self) -> bool {
        let Some(since) = self.node.not_ready_since.filter(|_| !self.node.ready) else { return false };
        let is_reset = |run: &Run| match run.task {
            Task::Signal(Signal { restarted: Some(at), .. }) => at >= since && self.reached(after(at, RESET_TAKES)),
            _ => false,
        };
        self.node.state.taints.iter().any(|taint| [OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT].contains(&&*taint.key))
            || matches!(self.power(), Some((_, Answer::Stopped)))
            || self.node.is_unreachable && self.record().runs.values().any(|run| is_reset(run))
    }

    /// What the node may have in common with others. Our own work does not count.
    fn find_dropout(&self) -> Option<Dropout> {
        let is_unexplained = |fault: &&Fault| {
            self.record().incident.iter().any(|it| it.faults.contains_key(&fault.id)) || !self.explains(fault)
        };
        let dark = self.not_ready.filter(is_unexplained).map(|Fault { first_seen: since, .. }| Dropout {
            since: *since,
            is_dark: true,
            is_fault: self.reached(after(*since, DEAD_AFTER)),
        });
        let links = self.grave_faults().filter(|fault| fault.is_of_link()).filter(is_unexplained);
        let unlinked =
            links.map(|fault| fault.first_seen).min().map(|since| Dropout { since, is_dark: false, is_fault: true });
        dark.or(unlinked).filter(|_| self.facts.parked_by().is_none())
    }
}
