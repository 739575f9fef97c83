//! The steps that every kind of request shares.

use crate::claims::Precedence;
use crate::needs::Builder;
use crate::view::View;
use crate::{
    ClaimId, Done, External, FailureKind, Reason, Request, RequestId, RequestKind, RequestProgress, Urgency, after,
};

pub(super) struct RequestTurn<'a> {
    pub id: &'a RequestId,
    pub request: &'a Request,
    pub precedence: Precedence,
}

/// What a request's object is to show, and why.
pub(super) type Shown = (RequestProgress, Reason);

pub(super) fn succeeded() -> Shown {
    (RequestProgress::Succeeded, Reason::COMPLETE)
}

pub(super) fn timed_out() -> Shown {
    (RequestProgress::TimedOut, Done::RequestFailed("it timed out".to_owned()).into())
}

pub(super) fn failed(failure: FailureKind, cause: impl Into<String>) -> Shown {
    let cause = cause.into();
    (RequestProgress::Failed(failure, cause.clone()), Done::RequestFailed(cause).into())
}

/// How a request ends when the Node that it was meant for is gone.
pub(super) fn without_node(id: &RequestId, request: &Request) -> Shown {
    match (id.kind, &request.progress) {
        (RequestKind::Terminate, Some(RequestProgress::Issued(_))) => succeeded(),
        _ => failed(FailureKind::NodeGone, "the node that it was meant for does not exist"),
    }
}

/// A new request of the same name is not cancelled with the old.
pub(super) fn is_cancelled(view: &View, id: &RequestId, request: &Request) -> bool {
    view.record().cancelled.get(&id.claim()) == Some(&request.uid)
}

impl RequestTurn<'_> {
    pub fn waiting(&self, view: &View, reason: Reason) -> Shown {
        (RequestProgress::Waiting(reason.explain(&self.id.claim(), &view.node.name)), reason)
    }

    /// A dead node runs no pod. Giving up lets its incident try the next step, or ask for a person.
    pub fn has_waited_out(&self, view: &View) -> bool {
        self.request.attempt.is_some() && view.reached(after(self.request.created, view.settings().reboot_timeout))
    }

    /// The request ahead of this one, if it asks for the same.
    fn repeated(&self, view: &View) -> Option<&RequestId> {
        let Some(ClaimId::Request(ahead)) = &self.precedence.ahead else { return None };
        let (own, theirs) = (&self.request.gpus, &view.facts.requests.get(ahead)?.gpus);
        let apart = !own.is_empty() && !theirs.is_empty() && own.is_disjoint(theirs);
        (self.request.attempt.is_none() && ahead.kind == self.id.kind && !apart).then_some(ahead)
    }

    /// How it ends if it is no longer to be started.
    pub fn withdrawal(&self, view: &View) -> Option<Shown> {
        let attempt =
            view.record().incident.as_ref().and_then(|incident| incident.open_attempt()).filter(|it| !it.withdrawn);
        let is_orphan = match &self.request.attempt {
            Some(id) => attempt.is_none_or(|attempt| attempt.summary.id != *id),
            None if self.request.is_inherited && view.node.inherited_quarantine.is_none() => {
                attempt.is_none_or(|attempt| attempt.summary.name != self.id.name)
            }
            None => false,
        };
        if is_cancelled(view, self.id, self.request) {
            Some(failed(FailureKind::Withdrawn, "withdrawn, because a person released the node, or its incident ended"))
        } else if self.request.created < view.node.created {
            Some(without_node(self.id, self.request))
        } else if is_orphan {
            Some(failed(FailureKind::Withdrawn, "withdrawn, because its incident no longer calls for it"))
        } else if let Some(ahead) = self.repeated(view) {
            let cause = format!("refused, because {ahead} asks for the same and has not finished");
            Some(failed(FailureKind::Refused, cause))
        } else {
            let refusal = view.rules().repair.refusal(self.id.kind, &view.node.labels)?;
            Some(failed(FailureKind::Refused, format!("refused, because {refusal}")))
        }
    }

    /// Succeeds once it is this request's turn, and the node is cordoned and drained.
    pub fn prepare(&self, b: &mut Builder) -> Result<(), Reason> {
        let (view, is_out, is_repair) = (b.view, b.stay_out(), self.request.attempt.is_some());
        self.precedence.may_work()?;
        let faults = if is_repair { view.incident_faults().ok_or(External::HealthUnknown)? } else { Vec::new() };
        if !is_repair && !is_out {
            view.await_window(Urgency::Requested)?;
        }
        // Pods say which GPUs they hold by UUID alone.
        let gpus = &self.request.gpus;
        let are_known =
            self.id.kind == RequestKind::Reset && !gpus.is_empty() && gpus.iter().all(|gpu| gpu.starts_with("GPU-"));
        let drain = b.drain_for(&faults, are_known.then_some(gpus));
        let priority = if is_repair { Urgency::Repair.into() } else { b.priority(&drain) };
        b.take_out(priority)?;
        self.precedence.is_first()?;
        if is_repair { b.drain(&drain) } else { b.drain_patiently(&drain) }
    }
}
