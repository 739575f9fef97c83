//! A `RebootNode`, `TerminateNode`, `GPUReset` or `ExternalRemediationRequest`, whether it repairs one of our incidents
//! or somebody else made it. Each is cordoned and drained for, and a node has one at work at a time.

mod external;
mod reboot;
mod reset;
mod signal;

pub(super) use self::reset::conclude;
use super::{Claim, ask, fault};
use crate::planner::Pass;
use crate::{
    ClaimId, Effect, Facts, Means, Reason, Request, RequestId, RequestKind, RequestProgress, Setback, Task, Urgency,
};

pub(super) struct RequestClaim<'a> {
    id: &'a RequestId,
    request: &'a Request,
    /// The request that has the node first.
    ahead: Option<(&'a RequestId, &'a Request)>,
}

/// How a request stands: what its object is to show, and why.
type Standing = (RequestProgress, Reason);

fn succeeded() -> Standing {
    (RequestProgress::Succeeded, Reason::Complete)
}

fn timed_out() -> Standing {
    (RequestProgress::TimedOut, Reason::RequestFailed("it timed out".to_owned()))
}

fn failed(setback: Setback, cause: impl Into<String>) -> Standing {
    let cause = cause.into();
    (RequestProgress::Failed(setback, cause.clone()), Reason::RequestFailed(cause))
}

fn unfinished(facts: &Facts) -> impl Iterator<Item = RequestClaim<'_>> {
    let requests = facts.requests.iter().filter(|(_, request)| !request.is_finished());
    requests.map(|(id, request)| RequestClaim { id, request, ahead: None })
}

pub(super) fn derive<'a>(pass: &Pass<'a>) -> Vec<RequestClaim<'a>> {
    let mut claims: Vec<_> = unfinished(pass.facts).collect();
    claims.sort_by_key(|claim| (!claim.is_at_work(pass) && !claim.request.is_issued(), claim.request.created));
    let first = claims.first().map(|claim| (claim.id, claim.request));
    claims.iter_mut().skip(1).for_each(|claim| claim.ahead = first);
    claims
}

pub(super) fn freeze(pass: &mut Pass, reason: &Reason) {
    let is_ours = pass.facts.config.rival_repairer.is_none();
    let waiting = unfinished(pass.facts)
        .filter(|claim| is_ours && matches!(claim.request.progress, None | Some(RequestProgress::Waiting(_))));
    pass.plan.effects.extend(waiting.filter_map(|claim| claim.report(RequestProgress::Waiting(reason.to_string()))));
}

pub(super) fn leftovers(facts: &Facts) -> impl Iterator<Item = Effect> {
    let ours = unfinished(facts).filter(|_| facts.config.rival_repairer.is_none());
    ours.filter_map(|claim| claim.report(claim.without_node().0))
}

impl RequestClaim<'_> {
    fn report(&self, progress: RequestProgress) -> Option<Effect> {
        (self.request.progress.as_ref() != Some(&progress))
            .then(|| Effect::ReportRequest { id: self.id.clone(), progress })
    }

    fn waiting(&self, pass: &Pass, reason: Reason) -> Standing {
        (RequestProgress::Waiting(reason.explain(&self.id(), &pass.node.name)), reason)
    }

    /// How it ends when the Node that it was meant for is gone.
    fn without_node(&self) -> Standing {
        match (self.id.kind, &self.request.progress) {
            (RequestKind::Terminate, Some(RequestProgress::Issued(_))) => succeeded(),
            _ => failed(Setback::NodeGone, "the node that it was meant for does not exist"),
        }
    }

    /// Whether the record holds work of its own.
    fn is_at_work(&self, pass: &Pass) -> bool {
        let claim = self.id();
        pass.record().runs.values().any(|run| run.claim == claim)
            || pass.record().reset.as_ref().is_some_and(|reset| reset.claim == claim)
            || self.has_handed_over(pass)
    }

    /// A new request of the same name is not cancelled with the old.
    fn is_cancelled(&self, pass: &Pass) -> bool {
        pass.record().cancelled.get(&self.id()) == Some(&self.request.uid)
    }

    /// How it ends if it is no longer to be started.
    fn withdrawal(&self, pass: &Pass) -> Option<Standing> {
        let trial = pass.record().episode.as_ref().and_then(|episode| episode.open_trial()).filter(|it| !it.withdrawn);
        let is_repeat = self.request.attempt.is_none()
            && self.ahead.is_some_and(|(id, ahead)| {
                let apart = !ahead.gpus.is_empty()
                    && !self.request.gpus.is_empty()
                    && ahead.gpus.is_disjoint(&self.request.gpus);
                id.kind == self.id.kind && !apart
            });
        let is_orphan = match &self.request.attempt {
            Some(id) => trial.is_none_or(|trial| trial.attempt.id != *id),
            None if self.request.is_inherited && pass.node.inherited_quarantine.is_none() => {
                trial.is_none_or(|trial| trial.attempt.name != self.id.name)
            }
            None => false,
        };
        if self.is_cancelled(pass) {
            Some(failed(Setback::Withdrawn, "withdrawn, because a person released the node, or its incident ended"))
        } else if self.request.created < pass.node.created {
            Some(self.without_node())
        } else if is_orphan {
            Some(failed(Setback::Withdrawn, "withdrawn, because its incident no longer calls for it"))
        } else if let Some((ahead, _)) = self.ahead.filter(|_| is_repeat) {
            Some(failed(Setback::Refused, format!("refused, because {ahead} asks for the same and has not finished")))
        } else {
            let refusal = pass.rules().repair.refusal(self.id.kind, &pass.node.labels)?;
            Some(failed(Setback::Refused, format!("refused, because {refusal}")))
        }
    }

    /// A hold pauses repairs, and not what a person asks for.
    fn await_release(&self, pass: &Pass) -> Result<(), Reason> {
        if self.request.attempt.is_some() || self.request.is_inherited { ask::await_release(pass) } else { Ok(()) }
    }

    /// Succeeds once it is this request's turn, and the node is cordoned and drained.
    fn prepare(&self, pass: &mut Pass) -> Result<(), Reason> {
        let claim = self.id();
        let is_out = pass.stay_out(&claim);
        self.await_release(pass)?;
        let (faults, urgency) = match self.request.attempt {
            Some(_) => (fault::open_faults(pass).ok_or(Reason::HealthUnknown)?, Urgency::Repair),
            None if is_out => (Vec::new(), Urgency::Requested),
            None => (pass.await_window(Urgency::Requested).map(|()| Vec::new())?, Urgency::Requested),
        };
        // Pods say which GPUs they hold by UUID alone.
        let gpus = &self.request.gpus;
        let are_known =
            self.id.kind == RequestKind::Reset && !gpus.is_empty() && gpus.iter().all(|gpu| gpu.starts_with("GPU-"));
        let drain = fault::drain_for(pass, &faults, are_known.then_some(gpus));
        let is_repair = urgency == Urgency::Repair;
        let priority = if is_repair { urgency.into() } else { pass.priority(&claim, &drain) };
        pass.take_out(&claim, priority)?;
        match self.ahead {
            Some((ahead, _)) => Err(Reason::Behind(ahead.claim())),
            None if is_repair => pass.drain(&claim, &drain),
            None => pass.drain_patiently(&claim, &drain),
        }
    }

    fn is_by_pod(&self, pass: &Pass) -> bool {
        let policy = &pass.rules().repair;
        match pass.runs_of(&self.id()).pop() {
            // A pod that was never created is no reason to stay with a node that has died since.
            Some((pod, run)) if run.task != Task::Reboot || pass.has_pod(&pod) || pass.is_under_way(&pod, &run) => {
                run.task == Task::Reboot
            }
            Some((_, run)) if run.reboot.as_ref().is_some_and(|it| it.issued || it.from != pass.node.boot_id) => true,
            None if self.request.is_issued() => false,
            _ => policy.means == Means::Pod || policy.prefer_pod && pass.node.ready,
        }
    }
}

impl Claim for RequestClaim<'_> {
    fn id(&self) -> ClaimId {
        self.id.claim()
    }

    fn cancel(&self, pass: &mut Pass) {
        pass.mark_cancelled(self.id(), &self.request.uid);
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        if let Some(rival) = pass.facts.config.rival_repairer.as_ref().filter(|_| !self.is_at_work(pass)) {
            return Reason::RivalRepairer(rival.clone());
        }
        let (progress, reason) = match self.id.kind {
            RequestKind::Reboot if self.is_by_pod(pass) => self.reboot_by_pod(pass),
            RequestKind::Reboot | RequestKind::Terminate => self.signal(pass),
            RequestKind::Reset => self.reset(pass),
            RequestKind::External => self.hand_over(pass),
        };
        pass.plan.effects.extend(self.report(progress));
        reason
    }
}
