//! Keeping workloads off a node until the rollouts that they need are complete there.

use crate::view::View;
use crate::{Reason, Rollout, RuntimeRequired};

fn required<'a>(view: &View<'a>) -> Vec<(&'a Rollout, RuntimeRequired)> {
    view.rollouts.iter().filter(|rollout| !rollout.is_foreign()).filter_map(|r| Some((*r, r.runtime?))).collect()
}

/// Gives the node the runtime-required taint, if a rollout asks for that.
pub(super) fn taint(view: &mut View) {
    let Some((rollout, _)) =
        required(view).into_iter().find(|(r, runtime)| runtime.taints_new_nodes && !r.deleting && r.halted.is_none())
    else {
        return;
    };
    let taint = view.settings().runtime_taint.clone();
    let taints = &view.state.taints;
    // A node may have only one taint of each key and effect.
    if !taints.iter().any(|had| view.settings().is_runtime_taint(had) || had.takes_place_of(&taint)) {
        view.state.taints.insert(taint);
        view.state.auto_tainted = Some(rollout.key.group);
    }
}

pub(crate) fn guard_new_node(view: &mut View) {
    if !view.node.state.unschedulable {
        view.state.runtime_cordon = None;
    }
    let required = required(view);
    let is_complete = |(rollout, _): &(&Rollout, _)| view.reasons.get(&rollout.claim()) == Some(&Reason::COMPLETE);
    if !required.iter().all(is_complete) {
        if view.node.is_new && view.state.auto_tainted.is_none() {
            taint(view);
        }
        return;
    }
    let lifted: Vec<_> =
        view.state.taints.iter().filter(|taint| view.settings().is_runtime_taint(taint)).cloned().collect();
    if required.is_empty() || lifted.is_empty() {
        return;
    }
    let state = &mut view.state;
    state.taints.retain(|taint| !lifted.contains(taint));
    if let Some((rollout, _)) = required.iter().find(|(rollout, runtime)| runtime.cordons_after && !rollout.deleting) {
        // This cordon is for somebody else to lift.
        (state.unschedulable, state.runtime_cordon) = (true, Some(rollout.key.group));
        state.record.cordon.iter_mut().for_each(|cordon| cordon.ours = false);
    }
}
