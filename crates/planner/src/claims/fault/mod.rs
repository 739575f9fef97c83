//! A node's grave faults: quarantine, drain, repair, and release once a monitor reports them healthy.

mod adoption;
mod attempt;
mod claim;
mod dead;
mod ladder;
mod observe;
mod recovery;
mod rehearsal;
mod report;

pub(crate) use self::adoption::adopt_quarantine;
pub(crate) use self::rehearsal::rehearse_observed;
use super::{Claim, Kind};
use crate::view::{Clock, View, not_ready_id};
use crate::{ClaimId, Done, Effect, Facts, Reason, UserRequestSpec};

pub(crate) struct Faults;

impl Kind for Faults {
    fn observe(&self, view: &mut View) {
        observe::update(view);
    }

    fn cancel(&self, view: &mut View) {
        // A parked machine shows its faults, though it has no incident.
        let is_parked = |claim: &ClaimId| {
            let spec = view.facts.user_requests.get(claim).map(|request| &request.spec);
            matches!(spec, Some(UserRequestSpec::HardwareRepair(it)) if it.parked.is_some() && !it.is_done)
        };
        if view.node.state.record.holds.keys().any(is_parked) {
            let down = (!view.node.ready).then(|| not_ready_id(view.node));
            let shown: Vec<_> = view.grave_faults().map(|fault| fault.id.clone()).chain(down).collect();
            view.state.record.dismissed.extend(shown);
        }
        let Some(cancelled) = view.state.record.incident.take() else { return };
        view.ended = Some(cancelled);
        if let Some(shown) = &view.node.state.record.incident {
            view.state.record.cancelled.insert(shown.claim(), String::new());
            view.state.record.dismissed.extend(shown.faults.keys().cloned());
        }
        // Only the faults that the node showed are dismissed. One that came since opens a new incident.
        observe::update(view);
    }

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        view.record().incident.clone().map(|incident| Box::new(incident) as _).into_iter().collect()
    }

    fn conclude(&self, view: &mut View) {
        view.effects.extend(report::changes(view));
        let is_over = |claim: &ClaimId| matches!(claim, ClaimId::Incident(name) if !view.facts.incidents.contains_key(name) && !view.is_at_work(claim));
        let over: Vec<_> = view.record().cancelled.keys().filter(|claim| is_over(claim)).cloned().collect();
        view.state.record.cancelled.retain(|claim, _| !over.contains(claim));
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        view.effects.extend(report::all(view.facts, reason));
    }

    fn without_node(&self, facts: &Facts, _: &Clock) -> Vec<Effect> {
        report::all(facts, &Done::NodeGone.into())
    }
}
