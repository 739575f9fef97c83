//! Validating a node before it takes its first job.
//!
//! A taint keeps pods off while it waits for the budget. The cordon then takes over, because the GPU's DaemonSets
//! tolerate a cordon and would not tolerate the taint.

use jiff::SignedDuration;

use super::{Claim, Kind, Precedence};
use crate::needs::{Builder, ClaimState, Needs};
use crate::view::View;
use crate::{ClaimId, External, NewNodeValidation, Reason, Taint, Trigger, UNVALIDATED_TAINT, Urgency};

/// An older node without the taint may have jobs already.
const NEW: SignedDuration = SignedDuration::from_mins(10);

pub(crate) struct NewNodes;
struct NewNode;

fn is_unvalidated(view: &View) -> bool {
    let (tests, record, claim) =
        (view.rules().validation.tests_after(Trigger::NewNode), view.record(), ClaimId::NewNode);
    let is_tainted = view.node.state.has_taint(&Taint::no_schedule(UNVALIDATED_TAINT));
    match record.new_node_validation {
        None => !tests.is_empty() && (is_tainted || view.now.duration_since(view.node.created) < NEW),
        Some(NewNodeValidation::Pending) => {
            !record.is_proven(&claim, &tests) && (is_tainted || record.keeps_out(&claim))
        }
        Some(NewNodeValidation::Done) => false,
    }
}

fn finish(view: &mut View) {
    view.state.record.new_node_validation = Some(NewNodeValidation::Done);
    view.state.set_taint(Taint::no_schedule(UNVALIDATED_TAINT), false);
}

impl Kind for NewNodes {
    fn observe(&self, view: &mut View) {
        if view.record().new_node_validation == Some(NewNodeValidation::Pending) && !is_unvalidated(view) {
            finish(view);
        }
    }

    fn cancel(&self, view: &mut View) {
        if is_unvalidated(view) {
            finish(view);
        }
    }

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        if is_unvalidated(view) { vec![Box::new(NewNode)] } else { Vec::new() }
    }
}

fn proceed(b: &mut Builder, precedence: &Precedence) -> Result<(), Reason> {
    if !b.stay_out() {
        precedence.is_first()?;
        b.view.node.ready.then_some(()).ok_or(External::NotReady)?;
        b.take_out(Urgency::Requested)?;
    }
    b.validate(&b.view.rules().validation.tests_after(Trigger::NewNode), |_| precedence.may_work())
}

impl Claim for NewNode {
    fn id(&self) -> ClaimId {
        ClaimId::NewNode
    }

    fn needs(self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.id());
        let reason = proceed(&mut b, &precedence).err().unwrap_or(Reason::COMPLETE);
        (reason, Needs { state: Some(ClaimState::NewNode { is_tainted: !b.is_out() }), ..b.needs })
    }
}
