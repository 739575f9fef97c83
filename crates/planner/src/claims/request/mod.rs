//! A `RebootNode`, `TerminateNode`, `GPUReset` or `ExternalRemediationRequest`, whether it repairs one of our incidents
//! or somebody else made it. Each is cordoned and drained for, and a node has one at work at a time.

mod external;
mod reboot;
mod reset;
mod signal;
mod turn;

pub(crate) use self::reset::hold_services;
use self::turn::{RequestTurn, without_node};
use super::{Claim, Kind, Precedence, Summary};
use crate::needs::{Builder, Needs};
use crate::view::{Clock, View};
use crate::{ClaimId, Effect, Facts, Means, Person, Reason, Request, RequestId, RequestKind, RequestProgress, Task};

pub(crate) struct Requests;

struct RequestClaim<'a> {
    id: &'a RequestId,
    request: &'a Request,
}

fn unfinished(facts: &Facts) -> impl Iterator<Item = RequestClaim<'_>> {
    facts.requests.iter().filter(|(_, it)| !it.is_finished()).map(|(id, request)| RequestClaim { id, request })
}

impl Kind for Requests {
    fn observe(&self, view: &mut View) {
        if view.facts.config.nvsentinel.is_none() && !view.is_released() {
            unfinished(view.facts).for_each(|it| external::adopt(view, it.id, it.request));
        }
    }

    fn cancel(&self, view: &mut View) {
        view.state.record.cancelled.extend(unfinished(view.facts).map(|it| (it.id(), it.request.uid.clone())));
    }

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        let mut claims: Vec<_> = unfinished(view.facts).collect();
        // What a person asked for may need the node up, and only its repair can bring that about.
        claims.sort_by_key(|it| (view.node.ready || it.request.attempt.is_none(), it.request.created));
        claims.into_iter().map(|claim| Box::new(claim) as _).collect()
    }

    fn conclude(&self, view: &mut View) {
        view.state.record.cancelled.retain(|claim, uid| {
            let ClaimId::Request(id) = claim else { return true };
            view.facts.requests.get(id).is_some_and(|it| it.uid == *uid && !it.is_finished())
        });
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        let ours = unfinished(view.facts).filter(|_| view.facts.config.nvsentinel.is_none());
        let waiting = ours.filter(|it| matches!(it.request.progress, None | Some(RequestProgress::Waiting(_))));
        view.effects.extend(waiting.filter_map(|claim| claim.report(RequestProgress::Waiting(reason.to_string()))));
    }

    fn without_node(&self, facts: &Facts, _: &Clock) -> Vec<Effect> {
        let ours = unfinished(facts).filter(|_| facts.config.nvsentinel.is_none());
        ours.filter_map(|claim| claim.report(without_node(claim.id, claim.request).0)).collect()
    }
}

impl RequestClaim<'_> {
    fn report(&self, progress: RequestProgress) -> Option<Effect> {
        (self.request.progress.as_ref() != Some(&progress))
            .then(|| Effect::ReportRequest { id: self.id.clone(), progress })
    }

    /// Whether the record holds work of its own.
    fn is_at_work(&self, view: &View) -> bool {
        let claim = self.id();
        view.runs_of(&claim).next().is_some()
            || view.record().reset.as_ref().is_some_and(|reset| reset.claim == claim)
            || external::has_handed_over(view, self.id)
    }

    fn is_by_pod(&self, view: &View) -> bool {
        let (policy, claim) = (&view.rules().repair, self.id());
        match view.runs_of(&claim).last() {
            // A pod that was never created is no reason to stay with a node that has died since.
            Some((pod, run)) if run.task != Task::Reboot || view.has_pod(pod) || view.is_under_way(pod, run) => {
                run.task == Task::Reboot
            }
            Some((_, run)) if run.reboot.as_ref().is_some_and(|it| it.issued || it.from != view.node.boot_id) => true,
            None if self.request.is_issued() => false,
            _ => policy.means == Means::Pod || policy.prefer_pod && view.node.ready,
        }
    }
}

impl Claim for RequestClaim<'_> {
    fn id(&self) -> ClaimId {
        self.id.claim()
    }

    fn summary(&self, view: &View) -> Summary {
        let is_repair = self.request.attempt.is_some() || self.request.is_inherited;
        Summary { has_begun: self.is_at_work(view) || self.request.is_issued(), is_repair, ..Summary::default() }
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let (turn, mut b) =
            (RequestTurn { id: self.id, request: self.request, precedence }, Builder::new(view, self.id()));
        if let Some(other_operator) = view.facts.config.nvsentinel.as_ref().filter(|_| !self.is_at_work(view)) {
            return (Person::NvSentinelRunning(other_operator.clone()).into(), b.needs);
        }
        let (progress, reason) = match self.id.kind {
            RequestKind::Reboot if self.is_by_pod(view) => turn.reboot_by_pod(&mut b),
            RequestKind::Reboot | RequestKind::Terminate => turn.signal(&mut b),
            RequestKind::Reset => turn.reset(&mut b),
            RequestKind::External => turn.hand_over(&mut b),
        };
        b.needs.effects.extend(self.report(progress));
        (reason, b.needs)
    }
}
