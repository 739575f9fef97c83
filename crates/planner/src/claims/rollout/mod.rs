//! A rollout's claim on a node that it selects.

mod claim;
mod gate;
mod lifecycle;
mod observe;
mod results;
mod runtime;
mod schedule;
mod target;
mod verification;

pub(crate) use self::runtime::guard_new_node;
use self::target::Target;
pub(crate) use self::verification::Verifications;
use super::{Claim, Kind};
use crate::Reason;
use crate::view::View;

pub(crate) struct Rollouts;

impl Kind for Rollouts {
    fn observe(&self, view: &mut View) {
        observe::run(view);
    }

    fn cancel(&self, view: &mut View) {
        for rollout in view.rollouts.clone() {
            observe::cancel(view, &Target::new(view, rollout));
        }
    }

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        view.rollouts.iter().map(|rollout| Box::new(Target::new(view, rollout)) as _).collect()
    }

    fn conclude(&self, view: &mut View) {
        let rollouts = &view.facts.config.rollouts;
        view.state.record.cancelled.retain(|claim, _| claim.rollout().is_none_or(|name| rollouts.contains_key(name)));
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        view.reasons.extend(view.rollouts.iter().map(|rollout| (rollout.claim(), reason.clone())));
    }
}
