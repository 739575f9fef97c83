//! Handing a node to another system, until it says that it has finished.

use super::{RequestClaim, Standing, succeeded};
use crate::claims::Claim;
use crate::digest::{digest, object_name};
use crate::planner::Pass;
use crate::{AppliedLabel, AppliedTaint, EXTERNAL_TAINT, MANAGED_LABEL, Reason, RequestKind, RequestProgress, Taint};

impl RequestClaim<'_> {
    fn taint(&self) -> Taint {
        let name = &self.id.name;
        let value = if name.len() <= 63 { name.clone() } else { object_name(name, &digest([name])) };
        Taint { value, ..Taint::no_schedule(EXTERNAL_TAINT) }
    }

    pub(super) fn has_handed_over(&self, pass: &Pass) -> bool {
        self.id.kind == RequestKind::External
            && pass.record().taints.iter().any(|applied| applied.taint == self.taint())
    }

    pub(super) fn hand_over(&self, pass: &mut Pass) -> Standing {
        let (claim, taint) = (self.id(), self.taint());
        // NVSentinel handed it over before it was stopped, so its marks are ours to remove.
        if !self.has_handed_over(pass) && !self.is_cancelled(pass) && pass.plan.state.taints.contains(&taint) {
            let since = pass.now;
            let record = pass.record_mut();
            record.taints.push(AppliedTaint { taint: taint.clone(), pre_existing: false, since });
            record.labels.insert(MANAGED_LABEL.to_owned(), AppliedLabel { value: "false".to_owned(), previous: None });
        }
        if self.request.verdict == Some(Ok(())) {
            return succeeded();
        }
        if !self.has_handed_over(pass) {
            if let Some(withdrawn) = self.withdrawal(pass) {
                return withdrawn;
            }
            if let Err(reason) = self.prepare(pass).and_then(|()| pass.await_turn_outside(&claim)) {
                return self.waiting(pass, reason);
            }
        }
        pass.stay_out(&claim);
        pass.lent = Some(claim.clone());
        pass.taint(&taint);
        pass.label(MANAGED_LABEL, "false");
        let failure = self.request.verdict.clone().and_then(Result::err);
        (RequestProgress::Issued(String::new()), Reason::HandedOver { claim, failure })
    }
}
