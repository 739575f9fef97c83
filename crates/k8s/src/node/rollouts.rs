//! NodeWright's marks on a Node: what is read from them, and the rest as a projection of the plan.

use haulout_api::VERSION;
use haulout_planner::{
    ClaimId, Config, Group, Node, Pairs, Plan, Reason, Rollout, RolloutKey, Status, Taint, compare_versions,
};
use jiff::Timestamp;

use super::entries;
use super::metadata::{DesiredMetadata, NodeMetadata};
use crate::keys::{self, RolloutMark};

/// The first release of NodeWright that writes `interruptPending`. We write it too.
const FIRST_TO_MARK_INTERRUPTS: &str = "0.21.0";
const NOTHING: Option<String> = None;
const OVERALL_STATUS: &str = "status";
const OUTAGE_MARKS: [RolloutMark; 3] = [RolloutMark::Cordon, RolloutMark::DrainStart, RolloutMark::DrainBlocked];
/// The node's one status is the first of these that any of its rollouts has.
const PRECEDENCE: [Status; 6] =
    [Status::Erroring, Status::InProgress, Status::Blocked, Status::Paused, Status::Waiting, Status::Complete];

/// The node's labels and record must have been read.
pub(super) fn read(node: &mut Node, annotations: &Pairs) {
    let is_ignored = |group| node.labels.get(&keys::prefixed(group, "ignore")).is_some_and(|value| value == "true");
    let marked =
        |stem| Group::ALL.into_iter().find(|it| annotations.under(&keys::prefixed(*it, stem)).next().is_some());
    (node.ignored, node.is_new) = (Group::ALL.into_iter().any(is_ignored), marked("").is_none());
    (node.state.auto_tainted, node.state.runtime_cordon) = (marked(keys::AUTO_TAINT), marked(keys::RUNTIME_CORDON));

    let marks_interrupts = |version| version == VERSION || compare_versions(version, FIRST_TO_MARK_INTERRUPTS).is_ge();
    for ((mark, rollout), value) in annotations.iter().filter_map(|(key, value)| Some((RolloutMark::of(key)?, value))) {
        match mark {
            RolloutMark::NodeState => match entries::decode(value) {
                Ok(entries) => _ = node.state.entries.insert(rollout, entries),
                Err(error) => _ = node.unreadable_entries.insert(rollout, error),
            },
            // Our own cordon marks are stored together with their holds.
            RolloutMark::Cordon if !node.state.record.holds.contains_key(&ClaimId::Rollout(rollout.name.clone())) => {
                node.state.inherited_cordons.insert(rollout.name);
            }
            RolloutMark::Version if marks_interrupts(value) => _ = node.marks_interrupts.insert(rollout),
            RolloutMark::Status if value == Status::Complete.as_str() => _ = node.said_complete.insert(rollout),
            _ => {}
        }
    }
}

pub(super) fn project(
    desired: &mut DesiredMetadata,
    node: &Node,
    meta: &NodeMetadata,
    config: &Config,
    plan: &Plan,
    now: Timestamp,
) {
    for (rollout, planned) in &plan.state.entries {
        if node.state.entries.get(rollout) != Some(planned) {
            desired.annotate(RolloutMark::NodeState.key(rollout), Some(entries::encode(planned)));
        }
    }
    if config.rollouts.values().any(|rollout| rollout.is_foreign()) {
        return;
    }
    clear_outages(desired, node, meta, config, plan);
    let mut statuses = Vec::new();
    // A rollout that cannot start may have a name that makes no valid key.
    for rollout in config.rollouts.values().filter(|rollout| RolloutMark::fits(rollout.name())) {
        match plan.reasons.get(&rollout.claim()) {
            None | Some(&Reason::COMPLETE) if rollout.deleting => clear(desired, &rollout.key, plan),
            Some(reason) => {
                project_rollout(desired, &rollout.key, reason, plan);
                statuses.extend((!rollout.disabled).then(|| (rollout.as_ref(), reason.status())));
            }
            None => {}
        }
    }
    project_overall(desired, node, &statuses, now);

    let (stored, planned) = (&node.state, &plan.state);
    if let Some(group) = planned.auto_tainted.filter(|_| stored.auto_tainted.is_none()) {
        let name = format!("{}{}", keys::AUTO_TAINT, config.settings.runtime_taint.key);
        desired.annotate(keys::prefixed(group, &name), Some("true"));
    }
    if planned.runtime_cordon != stored.runtime_cordon {
        for group in Group::ALL {
            let mark = (planned.runtime_cordon == Some(group)).then_some("true");
            desired.annotate(keys::prefixed(group, keys::RUNTIME_CORDON), mark);
        }
    }
}

fn condition_type(rollout: &RolloutKey, name: &str) -> String {
    [keys::prefix(rollout.group), &rollout.name, name].join("/")
}

/// Removes the marks of an outage that are ours to keep. Those that still hold are then set again.
fn clear_outages(desired: &mut DesiredMetadata, node: &Node, meta: &NodeMetadata, config: &Config, plan: &Plan) {
    let is_ours = |marked: RolloutKey| {
        let claim = ClaimId::Rollout(marked.name.clone());
        let rollout = config.rollouts.get(&marked.name).filter(|it| it.deleting || plan.reasons.contains_key(&claim));
        // A rollout that held the node may be gone by now, and with it the knowledge of which prefix it used.
        node.state.record.holds.contains_key(&claim)
            || rollout.is_some_and(|it| RolloutMark::fits(it.name()) && it.key.lineage().any(|key| *key == marked))
    };
    for key in meta.annotations.keys() {
        if OUTAGE_MARKS.iter().find_map(|mark| mark.owner(key)).is_some_and(is_ours) {
            desired.annotate(key, NOTHING);
        }
    }
}

/// State that lists a package stays, so that creating the rollout again reruns nothing.
fn clear(desired: &mut DesiredMetadata, rollout: &RolloutKey, plan: &Plan) {
    let is_bare = plan.state.entries_of(rollout).is_some_and(|entries| entries.is_empty());
    for key in rollout.lineage() {
        desired.label(RolloutMark::Status.key(&key), NOTHING);
        desired.annotate(RolloutMark::Status.key(&key), NOTHING);
        desired.conditions.extend(["NotReady", "Erroring"].map(|name| (condition_type(&key, name), None)));
        if is_bare {
            desired.annotate(RolloutMark::NodeState.key(&key), NOTHING);
        }
        if is_bare || !plan.state.entries.contains_key(&key) {
            desired.annotate(RolloutMark::Version.key(&key), NOTHING);
        }
    }
}

fn project_rollout(desired: &mut DesiredMetadata, rollout: &RolloutKey, reason: &Reason, plan: &Plan) {
    let (record, status) = (&plan.state.record, reason.status());
    let hold = record.holds.get(&ClaimId::Rollout(rollout.name.clone()));
    let holds_cordon = hold.is_some_and(|hold| hold.outage) && record.cordon.is_some_and(|cordon| cordon.ours);
    let drain_start = hold.and_then(|hold| hold.draining_since).map(|since| format!("{since:.0}"));
    let stuck = reason.blockers().iter().filter(|blocker| blocker.obstacle.needs_person());
    let stuck: Vec<_> = stuck.map(|blocker| format!("{}/{}", blocker.pod.namespace, blocker.pod.name)).collect();

    desired.label(RolloutMark::Status.key(rollout), Some(status.as_str()));
    let annotations = [
        (RolloutMark::Status, Some(status.as_str().to_owned())),
        (RolloutMark::Version, Some(VERSION.to_owned())),
        (RolloutMark::Cordon, holds_cordon.then(|| "true".to_owned())),
        (RolloutMark::DrainStart, drain_start),
        (RolloutMark::DrainBlocked, (!stuck.is_empty()).then(|| serde_json::json!(stuck).to_string())),
    ];
    for (mark, value) in annotations.into_iter().filter(|(mark, value)| value.is_some() && mark.has_room(rollout)) {
        desired.annotate(mark.key(rollout), value);
    }

    let (incomplete, erroring) = (status != Status::Complete, status == Status::Erroring);
    let reason = if incomplete { "Incomplete" } else { "Complete" };
    let message = ["Rollout ", &rollout.name, if incomplete { " is incomplete" } else { " is complete" }].concat();
    desired.condition(condition_type(rollout, "NotReady"), incomplete, reason, &message, None);
    let reason = if erroring { "Package(s) Erroring or Unknown" } else { "Not Erroring" };
    let message = ["Rollout ", &rollout.name, if erroring { " is erroring" } else { " is not erroring" }].concat();
    desired.condition(condition_type(rollout, "Erroring"), erroring, reason, &message, None);
}

/// One status over all the node's rollouts, under each prefix that one of them uses.
fn project_overall(desired: &mut DesiredMetadata, node: &Node, statuses: &[(&Rollout, Status)], now: Timestamp) {
    let overall = PRECEDENCE.into_iter().find(|status| statuses.iter().any(|(_, had)| had == status));
    for group in Group::ALL {
        let status = overall.filter(|_| statuses.iter().any(|(rollout, _)| rollout.key.group == group));
        desired.label(keys::prefixed(group, OVERALL_STATUS), status.map(Status::as_str));
        let bootstrapped = keys::prefixed(group, keys::BOOTSTRAPPED);
        if status == Some(Status::Complete) && !node.labels.contains_key(&bootstrapped) {
            desired.label(bootstrapped, Some("true"));
            desired.annotate(keys::prefixed(group, keys::BOOTSTRAPPED_AT), Some(format!("{now:.0}")));
        }
    }
}

/// Whether the node has a runtime-required taint that we put there, and did not register with it.
pub(super) fn is_auto_taint(taint: &Taint, meta: &NodeMetadata) -> bool {
    meta.annotations
        .keys()
        .any(|key| keys::unprefixed(key).and_then(|it| it.strip_prefix(keys::AUTO_TAINT)) == Some(&taint.key))
}

/// Whether the rollout has packages on the node and more to do there.
pub(super) fn is_behind(node: &Node, meta: &NodeMetadata, rollout: &str) -> bool {
    let key = RolloutKey { group: Group::NodeWright, name: rollout.to_owned() };
    let status = key.lineage().find_map(|key| meta.annotations.get(&RolloutMark::Status.key(&key)));
    node.state.entries_of(&key).is_some_and(|entries| !entries.is_empty())
        && status.is_some_and(|status| status != Status::Complete.as_str())
}

/// The package state stays, with what is needed to read it, or a later operator would run every step again. So do the
/// keys that people set under the same prefixes.
pub(super) fn erase(desired: &mut DesiredMetadata, node: &Node, meta: &NodeMetadata) {
    let has_state =
        |name: &str| node.state.entries.keys().chain(node.unreadable_entries.keys()).any(|it| it.name == name);
    let stays = |mark, rollout: RolloutKey| match mark {
        RolloutMark::NodeState => true,
        RolloutMark::Version => has_state(&rollout.name),
        RolloutMark::Status => is_behind(node, meta, &rollout.name),
        // NodeWright's own cordon, which we never took over.
        RolloutMark::Cordon => {
            node.state.unschedulable
                && node.unreadable_record.is_none()
                && node.state.inherited_cordons.contains(&rollout.name)
        }
        RolloutMark::DrainStart | RolloutMark::DrainBlocked => false,
    };
    for (key, name) in meta.annotations.keys().filter_map(|key| Some((key, keys::unprefixed(key)?))) {
        let goes = match RolloutMark::of(key) {
            Some((mark, rollout)) => !stays(mark, rollout),
            // That cordon is for somebody else to lift, and this tells them so.
            None if name == keys::RUNTIME_CORDON => !node.state.unschedulable,
            None => name == keys::BOOTSTRAPPED_AT || name.starts_with(keys::AUTO_TAINT),
        };
        desired.annotations.extend(goes.then(|| (key.clone(), NOTHING)));
    }
    let is_ours = |key: &&String| {
        RolloutMark::Status.owner(key).is_some()
            || matches!(keys::unprefixed(key), Some(OVERALL_STATUS | keys::BOOTSTRAPPED))
    };
    node.labels.keys().filter(is_ours).for_each(|key| desired.label(key, NOTHING));
    let conditions = meta.conditions.keys().filter(|kind| keys::unprefixed(kind).is_some());
    desired.conditions.extend(conditions.map(|kind| (kind.clone(), None)));
}
