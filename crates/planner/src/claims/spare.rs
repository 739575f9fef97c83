//! Tests on a node that has nothing else to do: an idle-time test, or a run beside a node that needs a partner.
//!
//! Neither drains the node, and both end as soon as anything else wants it.

use std::convert::Infallible;

use super::{Claim, Kind, Precedence};
use crate::needs::{Builder, Needs};
use crate::testing::TestStage;
use crate::view::View;
use crate::{ClaimId, Reason, Task, Test, Urgency, Working};

pub(crate) struct SpareNodes;

struct IdleTest;
struct Partner<'a>(&'a Test);

/// A new leader has lent no node, and must still see its run to the end.
fn lent_for<'a>(view: &View<'a>) -> Option<&'a Test> {
    let running = view.runs_of(&ClaimId::Partner).find_map(|(_, run)| match &run.task {
        Task::Validate(test) if run.failure.is_none() => Some(test),
        _ => None,
    });
    let ended = view.record().holds.get(&ClaimId::Partner).and_then(|hold| hold.validation.unjudged());
    // A person who takes the node back ends the loan, though its pod has yet to go.
    let begun = running.or(ended.map(|it| &it.test)).filter(|_| view.record().cordon.is_some());
    view.rules().validation.test(begun.or(view.test_grants().lent.as_ref())?)
}

impl Kind for SpareNodes {
    /// Nothing is free in the plan that accepts a release, and the scheduler then leaves the node alone.
    fn cancel(&self, _: &mut View) {}

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        let is_testing = view.test_grants().has_idle_turn || view.record().holds.contains_key(&ClaimId::IdleTest);
        let partner = lent_for(view).map(|test| Box::new(Partner(test)) as _);
        partner.into_iter().chain(is_testing.then(|| Box::new(IdleTest) as _)).collect()
    }
}

impl Claim for Partner<'_> {
    fn id(&self) -> ClaimId {
        ClaimId::Partner
    }

    fn needs(self: Box<Self>, view: &View, _: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        if !view.is_spare() {
            return (Reason::COMPLETE, b.needs);
        }
        let Err(reason) = self.join(&mut b);
        b.needs.demand.wants_pod_index = true;
        (reason, b.needs)
    }
}

impl Partner<'_> {
    fn join(&self, b: &mut Builder) -> Result<Infallible, Reason> {
        b.note(self.0, TestStage::Queued);
        b.take_out(Urgency::Requested)?;
        b.run_test(self.0, |b| {
            b.view.node.state.unschedulable.then_some(()).ok_or(Working::Cordoned)?;
            // A job may have come just before the cordon. Once they are listed, such a node is no longer spare.
            b.workloads().map(drop)
        })
    }
}

impl Claim for IdleTest {
    fn id(&self) -> ClaimId {
        ClaimId::IdleTest
    }

    fn needs(self: Box<Self>, view: &View, _: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        // The verdict on a slow node asks what else runs there.
        let stored = view.node.state.record.holds.get(&ClaimId::IdleTest);
        if stored.is_some_and(|hold| hold.validation.attempts.iter().any(|it| it.outcome.is_failure())) {
            _ = b.workloads();
        }
        let has_ended = b.needs.hold.as_ref().is_some_and(|hold| hold.validation.failure.is_some());
        let may_run = !has_ended && !view.test_grants().yields_to_jobs && !view.state.bars_pods();
        let due = view.due_tests().first().map(|(test, _)| *test).filter(|_| may_run && view.is_free_for(&self.id()));
        let Some(test) = due else { return (Reason::COMPLETE, b.needs) };
        let Err(reason) = b.run_test(test, |_| Ok(()));
        b.needs.demand.wants_pod_index = true;
        (reason, b.needs)
    }
}
