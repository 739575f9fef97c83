use serde_json::{Value, from_value};

use super::*;

const T: &str = "2026-01-01T00:00:00Z";
const STATE: &str = "nodewright.nvidia.com/nodeState_base";

/// A node that we have cordoned for a rollout which has yet to touch it, with these further fields in its record.
fn waiting(fields: Value) -> Value {
    let holds = json!({"rollout/base": {"since": T, "outage": true}});
    let mut record = json!({"v": 1, "uid": "1", "cordon": {"ours": true, "since": T}, "holds": holds});
    fields.as_object().into_iter().flatten().for_each(|(field, value)| record[field] = value.clone());
    let annotations = json!({keys::RECORD: record.to_string(), keys::HELD_BY: "rollout/base"});
    json!({"metadata": {"name": "a", "uid": "1", "annotations": annotations}, "spec": {"unschedulable": true}})
}

fn annotated(mut node: Value, key: &str, value: &str) -> Value {
    node["metadata"]["annotations"][key] = value.into();
    node
}

fn tainted(mut node: Value, keys: &[&str]) -> Value {
    node["spec"]["taints"] = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
    node
}

fn entry(stage: &str, state: &str) -> String {
    json!({"p|1.0.0": {"name": "p", "version": "1.0.0", "image": "i", "stage": stage, "state": state}}).to_string()
}

fn cleanup(node: &Value, circumstances: &Circumstances) -> NodeCleanup {
    let (node, meta) = crate::node::decode(from_value(node.clone()).unwrap());
    NodeCleanup::of(&node, &meta, circumstances)
}

fn unnamed(node: &Value) -> NodeCleanup {
    cleanup(node, &Circumstances::default())
}

fn named(node: &Value) -> NodeCleanup {
    cleanup(node, &Circumstances { may_return: true, ..Circumstances::default() })
}

#[test]
fn a_node_with_unfinished_business_stays_out_until_it_is_named() {
    let plain = || waiting(json!({}));
    assert!(unnamed(&plain()).uncordons);
    assert!(unnamed(&annotated(plain(), STATE, &entry("config", "complete"))).uncordons);

    let held = |claim: &str| waiting(json!({"holds": {claim: {"since": T, "outage": true}}}));
    let mut observed = plain();
    observed["status"]["conditions"] = json!([{"type": "Xid", "status": "True", "reason": "XidIsNotHealthy"}]);
    let auto_tainted = annotated(plain(), "skyhook.nvidia.com/autoTaint_example.com", "true");
    let cases = [
        (observed, "Xid has a fatal fault"),
        (waiting(json!({"episode": {"incident": "i", "since": T, "faults": {}}})), "incident/i is open"),
        (held("nodehold/h"), "a person holds it"),
        (held("hardwarerepair/h"), "it is out for hardwarerepair/h"),
        (held("rebootnode/r"), "rebootnode/r has not finished"),
        (held("validationrequest/v"), "validation"),
        (held("check/return"), "seen to be well"),
        (waiting(json!({"drained": true})), "half done"),
        (waiting(json!({"runs": {"pod": {"claim": "rollout/base", "task": "reboot"}}})), "half done"),
        (waiting(json!({"updates": {"base": {"soakUntil": T, "failure": "Xid"}}})), "half done"),
        (annotated(plain(), STATE, &entry("interrupt", "complete")), "half done"),
        (annotated(plain(), STATE, &entry("config", "erroring")), "half done"),
        (annotated(plain(), STATE, "{oops"), "half done"),
        (tainted(plain(), &["haulout.dev/finishing"]), "under way"),
        (tainted(plain(), &["haulout.dev/unvalidated"]), "validation"),
        (tainted(auto_tainted, &["example.com"]), "required rollouts"),
        (annotated(plain(), keys::RECORD, r#"{"v": 2}"#), "its record cannot be read"),
        (annotated(plain(), keys::KEPT_OUT, "as before"), "as before"),
    ];
    for (node, objection) in cases {
        let kept = unnamed(&node);
        let text = Vec::from_iter(kept.objections.iter().cloned()).join(SEPARATOR);
        assert!(kept.is_kept && text.contains(objection), "{objection}: {kept:?}");
        assert!(unnamed(&annotated(node.clone(), keys::KEPT_OUT, &text)).is_empty(), "{objection}");
        assert!(named(&node).uncordons, "{objection}");
    }
}

#[test]
fn what_came_after_the_operators_last_write_counts() {
    let fault = json!({"id": "1", "bootID": "", "firstSeen": T, "event": {"checkName": "Xid", "isFatal": true}});
    let agent = Some(from_value(json!({"nodeUID": "1", "bootID": "", "faults": [fault]})).unwrap());
    for circumstances in [
        Circumstances { reports: Reports { agent, ..Reports::default() }, ..Circumstances::default() },
        Circumstances { has_unreadable_report: true, ..Circumstances::default() },
        Circumstances { holds: vec![ClaimId::Hold("h".into())], ..Circumstances::default() },
    ] {
        assert!(cleanup(&waiting(json!({})), &circumstances).is_kept, "{circumstances:?}");
    }
}

#[test]
fn a_persons_uncordon_ends_the_objections() {
    let mut node = annotated(waiting(json!({"drained": true})), keys::KEPT_OUT, "as before");
    node["spec"] = json!({});
    assert_eq!(unnamed(&node).annotations.get(keys::KEPT_OUT), Some(&None));
}

#[test]
fn only_our_own_marks_go() {
    let taint = |key, had| json!({"key": key, "value": "", "effect": "NoSchedule", "preExisting": had, "since": T});
    let record = json!({
        "cordon": {"ours": false, "since": T},
        "taints": [taint("ours", false), taint("theirs", true)],
        "labels": {"tier": {"value": "sick", "previous": "gold"}, "edited": {"value": "sick"}},
        "shields": ["karpenter.sh/do-not-disrupt"],
    });
    let mut node = tainted(waiting(record), &["ours", "theirs", "nodewright.nvidia.com"]);
    for key in haulout_planner::SCALE_DOWN_ANNOTATIONS.into_iter().chain(["haulout.dev/of-a-later-release"]) {
        node = annotated(node, key, "true");
    }
    node["metadata"]["labels"] = json!({
        "tier": "sick", "edited": "since", "skyhook.nvidia.com/ignore": "true", "skyhook.nvidia.com/test-node": "a",
        "nvsentinel.dgxc.nvidia.com/managed": "false",
    });
    node["status"]["conditions"] = json!([{"type": "Drained", "status": "True", "reason": "Kured"}]);
    let gone = [keys::RECORD, keys::HELD_BY, "haulout.dev/of-a-later-release", "karpenter.sh/do-not-disrupt"];
    let expected = NodeCleanup {
        taints: [Taint::no_schedule("ours")].into(),
        labels: [("tier".to_owned(), Some("gold".to_owned()))].into(),
        annotations: gone.map(|key| (key.to_owned(), None)).into(),
        ..NodeCleanup::default()
    };
    assert_eq!(named(&node), expected);
}

#[test]
fn a_peers_marks_stay_while_it_runs_or_has_the_node_out() {
    let bare = || json!({"metadata": {"name": "a", "uid": "1"}, "spec": {"unschedulable": true}});
    for key in ["nodewright.nvidia.com/cordon_base", nvsentinel::EVENTS] {
        assert!(named(&annotated(bare(), key, "true")).is_empty(), "{key}");
    }
    let mut node = annotated(bare(), "nodewright.nvidia.com/status_base", "complete");
    node["status"]["conditions"] = json!([{"type": "Xid", "status": "False", "reason": "XidIsHealthy"}]);
    let others = OtherOperators { nodewright: Some("a".into()), nvsentinel: Some("b".into()), maintenance: None };
    let beside = Circumstances { others, ..Circumstances::default() };
    assert!(!unnamed(&node).is_empty() && cleanup(&node, &beside).is_empty());
    assert!(cleanup(&waiting(json!({})), &beside).is_kept);
}

#[test]
fn the_record_keeps_the_config_of_a_node_that_an_edit_has_yet_to_reach() {
    let installed = json!({"base": {"p": {"version": "1.0.0", "config": {"a.conf": "old"}}}});
    let record = |status| {
        let node = annotated(waiting(json!({"installed": installed})), STATE, &entry("config", "complete"));
        let text =
            unnamed(&annotated(node, "nodewright.nvidia.com/status_base", status)).annotations[keys::RECORD].clone();
        text.map(|text| serde_json::from_str::<Value>(&text).unwrap())
    };
    assert_eq!(record("complete"), None);
    assert_eq!(record("waiting"), Some(json!({"v": 1, "uid": "1", "installed": installed})));
}
