//! What is stored on a Node, by us and by NodeWright, reads back whole.

use haulout_api::node::{entries, record};
use haulout_core::{Record, Stage, State};
use serde_json::{Value, json};

const RECORD_V1: &str = include_str!("fixtures/record-v1.json");

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let record = record::decode(RECORD_V1, "node-uid").unwrap();
    assert_eq!(parse(&record::encode(&record, "node-uid").unwrap()), parse(RECORD_V1));
}

#[test]
fn another_nodes_record_says_nothing() {
    assert_eq!(record::decode(RECORD_V1, "another-uid"), Ok(Record::default()));
}

#[test]
fn a_later_or_damaged_record_is_refused_with_its_cause() {
    let error = |text: &str| record::decode(text, "node-uid").unwrap_err();
    assert!(error(r#"{"v": 2, "holds": 7}"#).contains("format 2"));
    assert!(error(&RECORD_V1.replace("rollout/kernel", "spell/kernel")).contains("unknown kind of claim"));
    assert!(error(&RECORD_V1[..100]).contains("EOF"));
}

#[test]
fn nodewrights_package_state_reads_back_the_same() {
    let stored = json!({"tuning|1.1.4": {
        "name": "tuning", "version": "1.1.4", "image": "example/tuning", "containerSHA": "sha256:00",
        "stage": "post-interrupt", "state": "in_progress", "restarts": 2, "interruptPending": true,
    }});
    let decoded = entries::decode(&stored.to_string()).unwrap();
    assert_eq!(
        decoded.values().map(|e| (e.stage, e.state)).collect::<Vec<_>>(),
        [(Stage::PostInterrupt, State::InProgress)]
    );
    assert_eq!(parse(&entries::encode(&decoded)), stored);
    assert_eq!(entries::decode("null"), Ok(Default::default()));
}
