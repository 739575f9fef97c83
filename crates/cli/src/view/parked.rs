//! The machines that are out for hardware repair, whether or not they have a Node.

use haulout_k8s::observer::Observer;
use haulout_planner::{ClaimId, UserRequestPhase, UserRequestSpec};

use crate::view::ParkedView;

/// Those that have waited longest come first.
pub fn all(observer: &Observer) -> Vec<ParkedView> {
    let fleet = observer.fleet();
    let mut all = Vec::new();
    for (node, facts) in fleet.names().filter_map(|name| Some((name, fleet.facts(name)?))) {
        let live = facts.user_requests.iter().filter(|(id, it)| !it.is_finished() && !facts.superseded.contains(id));
        for (id, request) in live {
            let (ClaimId::HardwareRepair(name), UserRequestSpec::HardwareRepair(repair)) = (id, &request.spec) else {
                continue;
            };
            let has_node = facts.node.as_ref().is_some_and(|it| !it.machine_id().is_other_than(&repair.machine));
            // Until a Node is parked, its own state says how far it has got.
            if repair.parked.is_some() || !has_node {
                let (phase, message) = request.shown.clone().unwrap_or((UserRequestPhase::Waiting, String::new()));
                all.push(ParkedView {
                    name: name.clone(),
                    node: node.to_owned(),
                    has_node,
                    phase: format!("{phase:?}"),
                    since: repair.parked.unwrap_or(request.created),
                    reason: repair.reason.clone(),
                    message,
                });
            }
        }
    }
    all.sort_by_key(|it| it.since);
    all
}
