//! Taking a node out for another operator: one that has made a `NodeMaintenance`, or the GPU Operator.
//!
//! One of them at a time is given the node. When it gives the node back, the health gate takes its place.

mod driver_upgrade;
mod health_gate;
mod request;
mod turn;

pub(crate) use self::driver_upgrade::hold_back_upgrades;
use super::{Claim, Kind};
use crate::view::{Clock, View};
use crate::{ClaimId, Effect, Facts, MaintenanceRecord, Reason};

pub(crate) struct Maintenances;

fn is_over(view: &View, maintenance: &MaintenanceRecord) -> bool {
    match &maintenance.claim {
        ClaimId::DriverUpgrade => !driver_upgrade::is_under_way(view),
        claim => !request::all(view.facts).any(|it| it.id == claim && it.keeps_node(maintenance)),
    }
}

impl Kind for Maintenances {
    fn observe(&self, view: &mut View) {
        if view.record().open_maintenance().is_some_and(|maintenance| is_over(view, maintenance)) {
            health_gate::open(view);
        }
        health_gate::judge(view);
        if view.node.state.resume && !view.is_released() {
            view.state.record.cancelled.remove(&ClaimId::DriverUpgrade);
        }
    }

    fn cancel(&self, view: &mut View) {
        let requests = request::all(view.facts).map(|it| (it.id.clone(), it.request.uid.clone()));
        let upgrade = driver_upgrade::claim(view).map(|_| (ClaimId::DriverUpgrade, String::new()));
        view.state.record.cancelled.extend(requests.chain(upgrade));
        view.state.record.maintenance = None;
    }

    fn claims<'a>(&self, view: &View<'a>) -> Vec<Box<dyn Claim + 'a>> {
        let mut requests: Vec<_> = request::all(view.facts).collect();
        requests.sort_by_key(|it| it.request.created);
        let gate = health_gate::claim(view).map(|claim| Box::new(claim) as _);
        let upgrade = driver_upgrade::claim(view).map(|claim| Box::new(claim) as _);
        gate.into_iter().chain(requests.into_iter().map(|claim| Box::new(claim) as _)).chain(upgrade).collect()
    }

    fn conclude(&self, view: &mut View) {
        let is_upgrading = driver_upgrade::is_under_way(view);
        view.state.record.cancelled.retain(|claim, uid| match claim {
            ClaimId::Maintenance(_) => request::all(view.facts).any(|it| it.id == claim && it.request.uid == *uid),
            ClaimId::DriverUpgrade => is_upgrading,
            _ => true,
        });
    }

    fn freeze(&self, view: &mut View, reason: &Reason) {
        view.effects.extend(request::all(view.facts).filter_map(|it| it.report_frozen(reason)));
    }

    fn without_node(&self, facts: &Facts, _: &Clock) -> Vec<Effect> {
        request::all(facts).filter_map(|it| it.report_no_node()).collect()
    }
}
