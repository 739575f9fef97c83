//! What other controllers are told about a node that we hold, or soon will.

use crate::view::View;
use crate::wind_down::AllNeeds;
use crate::{ClaimId, Lifecycle, Person, Reason, SCALE_DOWN_ANNOTATIONS, Taint};

/// A drained node looks idle to an autoscaler. An annotation that the node had already is not ours to remove.
pub(crate) fn protect_from_scale_down(view: &mut View) {
    // Removing a dead node is an autoscaler's way to repair it.
    let is_dead = view.record().incident.iter().any(|it| it.not_ready_fault().is_some() && it.open_attempt().is_none());
    let is_out = view.record().has_node_out() || view.state.is_finishing();
    let is_wanted = view.rules().neighbours.shield && is_out && !is_dead;
    let state = &mut view.state;
    if is_wanted {
        let added =
            SCALE_DOWN_ANNOTATIONS.into_iter().filter(|key| state.scale_down_annotations.insert((*key).to_owned()));
        state.record.scale_down_annotations.extend(added.map(str::to_owned));
    } else {
        let ours = std::mem::take(&mut state.record.scale_down_annotations);
        state.scale_down_annotations.retain(|key| !ours.contains(key));
    }
}

/// A job that starts on a node that waits for a rollout keeps the rollout waiting, or is interrupted by it.
pub(crate) fn steer_jobs(view: &mut View, all: &AllNeeds) {
    let mut waiting = all.iter().filter(|(_, needs)| needs.demand.is_planned).filter_map(|(claim, _)| claim.rollout());
    let is_steered = waiting.any(|rollout| view.facts.config.steering.applies(rollout, view.rules()));
    view.state.set_taint(Taint::update_pending(), is_steered && !view.state.unschedulable);
}

/// Maintenance is in progress only once workloads have had their due, since others may act on that.
pub(crate) fn lifecycle(view: &View, all: &AllNeeds) -> Lifecycle {
    if !view.policy.is_some_and(|policy| policy.neighbours.conditions) {
        return Lifecycle::default();
    }
    let (record, mut reasons) = (view.record(), view.reasons.values());
    let draining = reasons.clone().any(|reason| reason.is_draining() || !reason.blockers().is_empty());
    let is_at_work = view.runs_under_way().any(|(_, run)| run.outage || run.claim == ClaimId::NewNode);
    let in_progress = record.drained
        || is_at_work
        || record.open_maintenance().is_some()
        || reasons.any(|it| matches!(it, Reason::Person(Person::Held { .. } | Person::Parked(_))));
    let is_planned = all.iter().any(|(_, needs)| needs.demand.is_planned) || record.cordon.is_some();
    Lifecycle { planned: !in_progress && is_planned, draining, drained: record.drained && !draining, in_progress }
}
