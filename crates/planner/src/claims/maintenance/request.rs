//! A `NodeMaintenance`. Its requestor begins when the object says `Ready`, and deletes the object when it is done.

use super::turn::{self, Turn};
use crate::claims::{Claim, Precedence, Summary};
use crate::needs::{Builder, Needs};
use crate::view::View;
use crate::{
    ClaimId, ClosedGate, Effect, External, Facts, Maintenance, MaintenanceRecord, Obstacle, Person, Queued, Reason,
    UserRequest, UserRequestPhase, UserRequestSpec, Working,
};

pub(super) struct Request<'a> {
    pub id: &'a ClaimId,
    pub request: &'a UserRequest,
    spec: &'a Maintenance,
}

/// While NVIDIA's maintenance operator runs, it serves those that we have no node out for.
pub(super) fn all(facts: &Facts) -> impl Iterator<Item = Request<'_>> {
    facts.user_requests.iter().filter_map(|(id, request)| {
        let UserRequestSpec::Maintenance(spec) = &request.spec else { return None };
        let is_begun = || facts.node.as_ref().is_some_and(|node| node.state.record.holds.contains_key(id));
        let is_ours = facts.config.maintenance_operator.is_none() || is_begun();
        (is_ours && !request.is_finished()).then_some(Request { id, request, spec })
    })
}

impl Request<'_> {
    /// A deletion takes effect only once every requestor is done, and none says that it has failed.
    pub fn keeps_node(&self, maintenance: &MaintenanceRecord) -> bool {
        let Maintenance { is_deleted, is_shared, has_failed, .. } = *self.spec;
        self.request.uid == maintenance.uid && (!is_deleted || is_shared || has_failed)
    }

    fn report(&self, phase: UserRequestPhase, message: String) -> Option<Effect> {
        self.request.report(self.id, phase, message)
    }

    /// Nothing can be ready on a Node that does not exist. The request stands for the next of that name.
    pub fn report_no_node(&self) -> Option<Effect> {
        let phase = if self.spec.is_deleted { UserRequestPhase::Succeeded } else { UserRequestPhase::Waiting };
        self.report(phase, Reason::from(External::AwaitingNode).explain(self.id, ""))
    }

    pub fn report_frozen(&self, reason: &Reason) -> Option<Effect> {
        let is_waiting = matches!(self.request.phase(), None | Some(UserRequestPhase::Waiting));
        let phase = if self.spec.is_deleted { UserRequestPhase::Succeeded } else { UserRequestPhase::Waiting };
        self.report(phase, reason.to_string()).filter(|_| is_waiting)
    }

    fn proceed(&self, b: &mut Builder, precedence: &Precedence) -> Result<(UserRequestPhase, Reason), Reason> {
        let (Maintenance { requestor, drain, .. }, has_node) = (self.spec, turn::has_node(b.view, self.id));
        if self.spec.is_deleted && !has_node {
            return Ok((UserRequestPhase::Succeeded, Reason::COMPLETE));
        } else if b.view.record().cancelled.get(self.id) == Some(&self.request.uid) {
            return Ok((UserRequestPhase::Cancelled, Person::Cancelled.into()));
        } else if has_node && self.request.phase() == Some(UserRequestPhase::Held) {
            // Its requestor may be at work, so no pod that has come since is a reason to take that back.
            turn::keep_node(b);
        } else {
            self.spec.problem.clone().filter(|_| !has_node).map_or(Ok(()), |it| Err(Person::InvalidRequest(it)))?;
            Turn { requestor, uid: &self.request.uid, drain }.take(b, precedence)?;
        }
        let reason = match self.spec.has_failed {
            true => Person::RequestorFailed(requestor.clone()).into(),
            false => External::InMaintenance(requestor.clone()).into(),
        };
        Ok((UserRequestPhase::Held, reason))
    }
}

fn phase_of(wait: &Reason, is_out: bool) -> UserRequestPhase {
    match wait {
        _ if wait.blockers().iter().map(|it| &it.obstacle).any(Obstacle::is_protection) => UserRequestPhase::Running,
        _ if is_out && (wait.is_draining() || *wait == Working::Cordoned.into()) => UserRequestPhase::Draining,
        _ => UserRequestPhase::Waiting,
    }
}

impl Claim for Request<'_> {
    fn id(&self) -> ClaimId {
        self.id.clone()
    }

    fn summary(&self, view: &View) -> Summary {
        turn::summary(view, self.id, &self.spec.requestor)
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let (phase, reason) = self.proceed(&mut b, &precedence).unwrap_or_else(|it| (phase_of(&it, b.is_out()), it));
        // These two alternate with every batch, for a whole fleet's requests.
        let is_queued =
            reason.awaits_pool() || matches!(reason, Reason::Queued(Queued::GateClosed(_, ClosedGate::Soaking)));
        let message = match is_queued {
            true => format!("waiting for its turn. `haulout why {}` says for what", view.node.name),
            false => reason.explain(self.id, &view.node.name),
        };
        b.needs.effects.extend(self.report(phase, message));
        (reason, b.needs)
    }
}
