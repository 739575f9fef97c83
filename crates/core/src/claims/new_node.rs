//! Validating a node before it takes its first job.
//!
//! A taint keeps pods off while it waits for the budget. The cordon then takes over, because the GPU's DaemonSets
//! tolerate a cordon and would not tolerate the taint.

use jiff::SignedDuration;

use super::{Claim, ask, fault, rollout};
use crate::planner::Pass;
use crate::{ClaimId, Reason, Taint, Trigger, UNVALIDATED_TAINT, Urgency, Vetting};

/// An older node without the taint may have jobs already.
const NEW: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct NewNodeClaim;

pub(super) fn derive(pass: &mut Pass) -> Option<NewNodeClaim> {
    let (tests, claim) = (pass.rules().validation.tests_after(Trigger::NewNode), ClaimId::NewNode);
    let is_tainted = pass.node.state.has_taint(&Taint::no_schedule(UNVALIDATED_TAINT));
    match pass.record().vetting {
        None if !tests.is_empty() && (is_tainted || pass.now.duration_since(pass.node.created) < NEW) => {}
        Some(Vetting::Pending)
            if !pass.is_proven(&claim, &tests) && (is_tainted || pass.record().keeps_out(&claim)) => {}
        Some(Vetting::Pending) => {
            NewNodeClaim.cancel(pass);
            return None;
        }
        None | Some(Vetting::Done) => return None,
    }
    Some(NewNodeClaim)
}

fn set_taint(pass: &mut Pass, is_wanted: bool) {
    let (state, taint) = (&mut pass.plan.state, Taint::no_schedule(UNVALIDATED_TAINT));
    if !is_wanted {
        state.taints.retain(|had| !had.takes_place_of(&taint));
    } else if !state.has_taint(&taint) {
        state.taints.insert(taint);
    }
}

impl NewNodeClaim {
    fn proceed(&self, pass: &mut Pass) -> Result<(), Reason> {
        let claim = self.id();
        if !pass.stay_out(&claim) {
            rollout::required_first(pass).map_or(Ok(()), |first| Err(Reason::Behind(first)))?;
            pass.node.ready.then_some(()).ok_or(Reason::NotReady)?;
            pass.take_out(&claim, Urgency::Requested)?;
        }
        pass.validate(&claim, &pass.rules().validation.tests_after(Trigger::NewNode), |pass| {
            ask::await_release(pass)?;
            fault::repair_first(pass).map_or(Ok(()), |first| Err(Reason::Behind(first)))
        })
    }
}

impl Claim for NewNodeClaim {
    fn id(&self) -> ClaimId {
        ClaimId::NewNode
    }

    fn cancel(&self, pass: &mut Pass) {
        pass.record_mut().vetting = Some(Vetting::Done);
        set_taint(pass, false);
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        pass.record_mut().vetting = Some(Vetting::Pending);
        let reason = self.proceed(pass).err().unwrap_or(Reason::Complete);
        let is_cordoned = pass.record().keeps_out(&self.id());
        set_taint(pass, !is_cordoned);
        reason
    }
}
