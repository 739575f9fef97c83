//! NodeWright's marks on a Node, as a projection of the plan.

use haulout_core::{ClaimId, Config, Group, Node, Plan, Reason, RolloutKey, Status};

use super::entries;
use super::marks::Marks;
use crate::VERSION;
use crate::keys::{self, RolloutMark};

pub(super) fn project(marks: &mut Marks, node: &Node, config: &Config, plan: &Plan) {
    for (rollout, planned) in &plan.state.entries {
        if node.state.entries.get(rollout) != Some(planned) {
            marks.annotate(RolloutMark::NodeState.key(rollout), Some(entries::encode(planned)));
        }
    }
    // The rollout may be gone by now, and with it the knowledge of which prefix it used.
    for claim in node.state.record.holds.keys() {
        let ClaimId::Rollout(name) = claim else { continue };
        for key in Group::ALL.map(|group| RolloutKey { group, name: name.clone() }) {
            marks.annotate(RolloutMark::Cordon.key(&key), None::<String>);
            marks.annotate(RolloutMark::DrainStart.key(&key), None::<String>);
        }
    }
    for rollout in config.rollouts.values() {
        // A rollout that cannot start may have a name that makes no valid key.
        let fits = RolloutMark::fits(rollout.name());
        if let Some(reason) = plan.reasons.get(&rollout.claim()).filter(|_| fits) {
            project_rollout(marks, &rollout.key, reason, plan);
        }
    }
}

fn project_rollout(marks: &mut Marks, rollout: &RolloutKey, reason: &Reason, plan: &Plan) {
    let (record, status) = (&plan.state.record, reason.status());
    let hold = record.holds.get(&ClaimId::Rollout(rollout.name.clone()));
    let holds_cordon = hold.is_some_and(|hold| hold.outage) && record.cordon.is_some_and(|cordon| cordon.ours);
    let drain_start = hold.and_then(|hold| hold.draining_since).map(|since| format!("{since:.0}"));

    marks.label(RolloutMark::Status.key(rollout), Some(status.as_str()));
    marks.annotate(RolloutMark::Status.key(rollout), Some(status.as_str()));
    marks.annotate(RolloutMark::Version.key(rollout), Some(VERSION));
    marks.annotate(RolloutMark::Cordon.key(rollout), holds_cordon.then_some("true"));
    marks.annotate(RolloutMark::DrainStart.key(rollout), drain_start);

    let kind = |name| keys::prefixed(rollout.group, &format!("{}/{name}", rollout.name));
    let (incomplete, erroring) = (status != Status::Complete, status == Status::Erroring);
    let reason = if incomplete { "Incomplete" } else { "Complete" };
    let message = format!("Rollout {} is {}", rollout.name, reason.to_lowercase());
    marks.condition(kind("NotReady"), incomplete, reason, &message, None);
    let reason = if erroring { "Package(s) Erroring or Unknown" } else { "Not Erroring" };
    let message = format!("Rollout {} is {}erroring", rollout.name, if erroring { "" } else { "not " });
    marks.condition(kind("Erroring"), erroring, reason, &message, None);
}
