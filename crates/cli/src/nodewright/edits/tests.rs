use haulout_planner::Interrupt;
use serde_json::{Value, json};

use super::*;
use crate::nodewright::nodes::tests::stored;

const NEW: &str = "nodewright.nvidia.com/nodeState_base";
const OLD: &str = "skyhook.nvidia.com/nodeState_base";
const DONE: (Stage, State) = (Stage::Config, State::Complete);

fn base(group: Group) -> RolloutKey {
    RolloutKey { group, name: "base".to_owned() }
}

fn driver() -> Package {
    let (name, version, image) = ("driver".to_owned(), "2.0.0".to_owned(), "images/driver".to_owned());
    Package { name, version, image, interrupt: Some(Interrupt::default()), ..Package::default() }
}

/// Each entry is at `config`, complete.
fn having(keys: &[&str]) -> String {
    let entry = |key: &&str| ((*key).to_owned(), json!({"stage": "config", "state": "complete"}));
    Value::Object(keys.iter().map(entry).collect()).to_string()
}

fn marked(annotations: Value) -> Stored {
    stored(json!({}), annotations)
}

fn written(edit: Edit) -> Value {
    edit.unwrap().annotations[NEW].as_ref().unwrap().parse().unwrap()
}

#[test]
fn a_reset_clears_what_would_be_inherited_and_keeps_the_cordon_for_the_rerun() {
    let [status, cordon, version] = ["status", "cordon", "version"].map(|it| format!("skyhook.nvidia.com/{it}_base"));
    let other = "skyhook.nvidia.com/nodeState_other";
    let annotations = json!({NEW: "{oops", OLD: "{}", other: "{}", &status: "a", &cordon: "true", &version: "v1"});
    let node = stored(json!({&status: "a"}), annotations);
    let removed = |group, will_rerun| {
        let change = reset(&node, &base(group), will_rerun);
        assert_eq!(change.labels, [(status.clone(), None)].into());
        assert!(change.annotations.values().all(Option::is_none));
        change.annotations.into_keys().collect::<Vec<_>>()
    };
    assert_eq!(removed(Group::NodeWright, true), [NEW, OLD, &status]);
    assert_eq!(removed(Group::Skyhook, true), [OLD, &status]);
    assert_eq!(removed(Group::Skyhook, false), [&cordon, OLD, &status, &version]);
    assert!(reset(&marked(json!({other: "{}"})), &base(Group::NodeWright), true).is_empty());
}

#[test]
fn forgetting_the_last_package_does_not_uncover_the_skyhooks_state() {
    let node = marked(json!({NEW: having(&["driver|1.0.0", "driver|2.0.0"]), OLD: having(&["driver|2.0.0"])}));
    let without = |name, version| forget(&node, &base(Group::NodeWright), name, version);
    assert_eq!(without("driver", None).unwrap().annotations, [NEW, OLD].map(|key| (key.to_owned(), None)).into());
    let left = written(without("driver", Some("2.0.0")));
    assert_eq!(left.as_object().unwrap().keys().collect::<Vec<_>>(), ["driver|1.0.0"]);
    assert_eq!(without("driver", Some("3.0.0")), Err("it has driver at version 1.0.0".to_owned()));
    assert_eq!(without("drive", None), Ok(Change::default()));
}

#[test]
fn inherited_state_is_edited_whole_under_the_rollouts_own_prefix() {
    let node = marked(json!({OLD: having(&["driver|2.0.0", "tuning|1.0.0"])}));
    let state = written(rerun(&node, &base(Group::NodeWright), &driver(), Stage::Apply));
    let shown = ["stage", "state", "interruptPending"].map(|field| state["driver|2.0.0"][field].clone());
    assert_eq!(shown, [json!("apply"), json!("in_progress"), json!(true)]);
    assert_eq!(state["tuning|1.0.0"]["state"], "complete");
}

#[test]
fn only_an_entry_that_is_past_the_interrupt_stops_owing_it() {
    for (to, owes) in [
        (DONE, true),
        ((Stage::Interrupt, State::InProgress), true),
        ((Stage::Interrupt, State::Complete), false),
        ((Stage::PostInterrupt, State::InProgress), false),
    ] {
        let mut entry = Entry { interrupt_pending: true, ..Entry::default() };
        advance(&mut entry, &driver(), to);
        assert_eq!(entry.interrupt_pending, owes, "{to:?}");
    }
}

#[test]
fn a_package_with_no_interrupt_is_not_drained_for_one() {
    let (node, plain) = (marked(json!({NEW: having(&["driver|2.0.0"])})), Package { interrupt: None, ..driver() });
    for stage in [Stage::Interrupt, Stage::PostInterrupt] {
        assert!(rerun(&node, &base(Group::NodeWright), &plain, stage).unwrap_err().contains("has no interrupt"));
        assert!(rerun(&node, &base(Group::NodeWright), &driver(), stage).is_ok());
    }
}

#[test]
fn a_rerun_resumes_only_its_own_cancelled_rollout_and_an_update_resumes_none() {
    let record = json!({"v": 1, "uid": "u", "cancelled": {"rollout/base": "r", "rollout/other": "r"}}).to_string();
    let node = marked(json!({NEW: having(&["driver|2.0.0"]), keys::RECORD: record, keys::RESUME_ROLLOUTS: "asked"}));
    let key = base(Group::NodeWright);
    let edits = [
        Ok(reset(&node, &key, true)),
        forget(&node, &key, "driver", None),
        rerun(&node, &key, &driver(), Stage::Config),
    ];
    for edit in edits {
        assert_eq!(edit.unwrap().annotations[keys::RESUME_ROLLOUTS].as_deref(), Some("asked,base"));
    }
    assert!(!update(&node, &key, &driver(), (Stage::Apply, State::InProgress)).unwrap().resumes());
    assert!(!reset(&marked(json!({NEW: "{}"})), &key, true).resumes());
}

#[test]
fn add_creates_an_entry_and_overwrites_neither_one_nor_unreadable_state() {
    let added = |annotations| add(&marked(annotations), &base(Group::NodeWright), &driver(), DONE);
    let entry =
        json!({"name": "driver", "version": "2.0.0", "image": "images/driver", "stage": "config", "state": "complete"});
    assert_eq!(written(added(json!({}))), json!({"driver|2.0.0": entry}));
    // Another writer's entries must not come to look like ours.
    assert_eq!(added(json!({OLD: having(&["tuning|1.0.0"])})).unwrap().annotations.len(), 1);
    assert!(added(json!({NEW: having(&["driver|2.0.0"])})).unwrap_err().contains("--add"));
    assert!(added(json!({NEW: "{oops", OLD: "{}"})).unwrap_err().contains("cannot be read"));
}

#[test]
fn unignore_removes_the_label_under_both_prefixes() {
    let [new, old] = Group::ALL.map(|group| keys::prefixed(group, "ignore"));
    let node = stored(json!({&new: "false", &old: "true"}), json!({}));
    assert_eq!(ignore(&node, Some(Group::NodeWright)).labels, [(new.clone(), Some("true".to_owned()))].into());
    assert!(ignore(&node, Some(Group::Skyhook)).is_empty());
    assert_eq!(ignore(&node, None).labels, [(new, None), (old, None)].into());
}
