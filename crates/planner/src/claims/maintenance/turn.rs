//! The way from a node in service to one that another operator may work on.

use crate::claims::{Precedence, Summary};
use crate::drain::Rules;
use crate::needs::{Builder, ClaimState};
use crate::view::View;
use crate::{ClaimId, ClosedGate, External, MaintenanceDrain, MaintenanceRecord, Queued, Reason, Urgency};

pub(super) struct Turn<'a> {
    pub requestor: &'a str,
    pub uid: &'a str,
    pub drain: &'a MaintenanceDrain,
}

pub(super) fn has_node(view: &View, claim: &ClaimId) -> bool {
    view.record().open_maintenance().is_some_and(|maintenance| maintenance.claim == *claim)
}

/// The requestor's last work on the node, if that has yet to pass the health gate.
fn unproven<'v>(view: &'v View, requestor: &str) -> Option<&'v MaintenanceRecord> {
    view.record()
        .maintenance
        .as_deref()
        .filter(|it| it.requestor == requestor && !it.is_open && it.update.is_unproven())
}

pub(super) fn summary(view: &View, claim: &ClaimId, requestor: &str) -> Summary {
    // Coming back to a node is the only way in which a requestor can undo its harm.
    let comes_back = unproven(view, requestor);
    Summary {
        has_begun: has_node(view, claim),
        is_retry: comes_back.is_some(),
        cures: comes_back.is_some_and(|it| it.update.failure.is_some()),
        ..Summary::default()
    }
}

/// Keeps the node out, and all other work off it.
pub(super) fn keep_node(b: &mut Builder) {
    b.stay_out();
    b.needs.lends_node = true;
}

impl Turn<'_> {
    /// Succeeds once the requestor may be told to begin. That is stored before it is told.
    pub fn take(&self, b: &mut Builder, precedence: &Precedence) -> Result<(), Reason> {
        let (view, drain) = (b.view, b.drain_by(Rules::Maintenance(self.drain), Urgency::Planned));
        if has_node(view, &b.claim) {
            keep_node(b);
            return b.drain(&drain);
        }
        self.await_start(b, precedence).inspect_err(|_| b.suspend_drain())?;
        let priority = b.priority(&drain);
        b.take_out(priority)?;
        if let Err(behind) = precedence.is_first() {
            b.suspend_drain();
            b.hold().waiting = true;
            return Err(behind);
        }
        b.drain_patiently(&drain)?;
        b.await_turn()?;

        keep_node(b);
        let (claim, uid, requestor) = (b.claim.clone(), self.uid.to_owned(), self.requestor.to_owned());
        let (since, update) = (view.now, view.new_update());
        let maintenance = MaintenanceRecord { claim, uid, requestor, since, is_open: true, update };
        b.needs.state = Some(ClaimState::Maintenance(maintenance));
        Ok(())
    }

    fn await_start(&self, b: &mut Builder, precedence: &Precedence) -> Result<(), Reason> {
        let view = b.view;
        precedence.may_work()?;
        if unproven(view, self.requestor).is_some() {
            return Ok(());
        }
        match view.facts.config.closed_gates.get(self.requestor) {
            Some(ClosedGate::Soaking) if b.is_out() => {}
            Some(gate) => return Err(Queued::GateClosed(self.requestor.to_owned(), gate.clone()).into()),
            None => {}
        }
        if b.is_out() {
            return Ok(());
        }
        view.await_window(Urgency::Planned)?;
        // It waits its turn under the cordon only if the node is out anyway.
        if view.slot_since(&view.node.state.record).is_none() {
            precedence.is_first()?;
            view.node.ready.then_some(()).ok_or(External::NotReady)?;
        }
        b.await_pod_index()
    }
}
