//! Handing a node to another system, until it says that it has finished.

use super::turn::{RequestTurn, Shown, is_cancelled, succeeded};
use crate::needs::Builder;
use crate::view::View;
use crate::{
    AppliedLabel, AppliedTaint, EXTERNAL_TAINT, External, MANAGED_LABEL, Request, RequestId, RequestKind,
    RequestProgress, Taint, digest, object_name,
};

fn taint(RequestId { name, .. }: &RequestId) -> Taint {
    let value = if name.len() <= 63 { name.clone() } else { object_name(name, &digest([name])) };
    Taint { value, ..Taint::no_schedule(EXTERNAL_TAINT) }
}

pub(super) fn has_handed_over(view: &View, id: &RequestId) -> bool {
    id.kind == RequestKind::External && view.record().taints.iter().any(|applied| applied.taint == taint(id))
}

/// If NVSentinel handed the node over before it was stopped, its marks are ours to remove.
pub(super) fn adopt(view: &mut View, id: &RequestId, request: &Request) {
    let is_marked = id.kind == RequestKind::External && view.state.taints.contains(&taint(id));
    if is_marked && !has_handed_over(view, id) && !is_cancelled(view, id, request) {
        let record = &mut view.state.record;
        record.taints.push(AppliedTaint { taint: taint(id), pre_existing: false, since: view.now });
        record.labels.insert(MANAGED_LABEL.to_owned(), AppliedLabel { value: "false".to_owned(), previous: None });
    }
}

impl RequestTurn<'_> {
    pub(super) fn hand_over(&self, b: &mut Builder) -> Shown {
        if self.request.verdict == Some(Ok(())) {
            return succeeded();
        }
        if !has_handed_over(b.view, self.id) {
            if let Some(withdrawn) = self.withdrawal(b.view) {
                return withdrawn;
            }
            if let Err(reason) = self.prepare(b).and_then(|()| b.await_turn_outside()) {
                return self.waiting(b.view, reason);
            }
        }
        b.stay_out();
        b.needs.lends_node = true;
        b.needs.taints.push(taint(self.id));
        b.needs.labels.insert(MANAGED_LABEL.to_owned(), "false".to_owned());
        let failure = self.request.verdict.clone().and_then(Result::err);
        (RequestProgress::Issued(String::new()), External::HandedOver { claim: self.id.claim(), failure }.into())
    }
}
