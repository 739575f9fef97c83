use haulout_health::{CheckCondition, Overrides, conditions, quarantine_annotation};
use serde_json::{Value, json};

use super::*;

fn saying(message: &str, event: HealthEvent) -> HealthEvent {
    HealthEvent { message: message.into(), ..event }
}

fn message(events: impl IntoIterator<Item = HealthEvent>) -> String {
    conditions(ledger_with(events).health()).remove(0).message
}

#[test]
fn a_condition_is_true_while_its_check_has_a_fatal_fault() {
    let mut ledger = ledger_with([saying("fell; off", fatal(&["79"], &["0"])), fatal(&[], &[]), event(&["13"], &[])]);
    let message = "ErrorCode:79 GPU:0 fell. off Recommended Action=RESTART_BM;Recommended Action=RESTART_BM;".into();
    let reason = "XidIsNotHealthy".into();
    let faulty = CheckCondition { check: "Xid".into(), faulty: true, reason, message, at: Some(at(0)) };
    assert_eq!(conditions(ledger.health()), [faulty]);

    ledger.record(vec![healthy(&["79"], &[])], BOOT, at(1)).unwrap();
    let (reason, message) = ("XidIsHealthy".into(), "No Health Failures".into());
    let recovered = CheckCondition { check: "Xid".into(), faulty: false, reason, message, at: None };
    assert_eq!(conditions(ledger.health()), [recovered]);
}

#[test]
fn an_edited_report_cannot_set_the_kubelets_conditions() {
    let mut health = ledger_with([fatal(&[], &[])]).health().clone();
    health.faults[0].event.check_name = "Ready".into();
    health.checks = ["DiskPressure".into()].into();
    assert_eq!(conditions(&health), []);
}

#[test]
fn a_long_message_gives_up_older_news_then_detail_then_its_tail() {
    let (old, new) = ("o".repeat(600), "n".repeat(600));
    let entry = |gpu: &str, text: &str| format!("ErrorCode:79 GPU:{gpu} {text} Recommended Action=RESTART_BM;");
    let same_board = [saying(&old, fatal(&["79"], &["0", "1"])), saying(&new, fatal(&["79"], &["0"]))];
    assert_eq!(message(same_board), entry("0", &new));

    let boards = |count: usize| (0..count).map(|gpu| saying(&new, fatal(&["79"], &[&gpu.to_string()])));
    let short = format!("{}...", &new[..72 - "ErrorCode:79 GPU:0 ".len()]);
    assert_eq!(message(boards(2)), entry("0", &short) + &entry("1", &short));

    let cut = message(boards(40));
    assert!(cut.len() <= 1024 && cut.starts_with(&entry("0", &short)) && cut.ends_with(";..."), "{cut}");
}

#[test]
fn the_annotation_has_numeric_enums_and_no_zero_values() {
    let drain_overrides = Some(Overrides { force: false, skip: true });
    let ledger = ledger_with([HealthEvent { generated_timestamp: Some(at(5)), drain_overrides, ..fatal(&[], &["0"]) }]);
    let expected = json!([{
        "version": 1, "agent": "monitor", "componentClass": "GPU", "checkName": "Xid", "isFatal": true,
        "recommendedAction": 24, "entitiesImpacted": [{"entityType": "GPU", "entityValue": "0"}],
        "generatedTimestamp": {"seconds": 1_800_000_005}, "drainOverrides": {"skip": true}, "id": ids(&ledger)[0],
    }]);
    assert_eq!(serde_json::from_str::<Value>(&quarantine_annotation(ledger.health().fatal())).unwrap(), expected);
    assert_eq!(quarantine_annotation([]), "[]");
}

#[test]
fn the_annotation_is_still_json_when_faults_are_left_out() {
    let ledger = ledger_with((0..80).map(|gpu| saying(&"x".repeat(1000), fatal(&[], &[&gpu.to_string()]))));
    let annotation = quarantine_annotation(ledger.health().fatal());
    assert!(annotation.len() <= 64 * 1024);
    assert!((50..80).contains(&serde_json::from_str::<Vec<Value>>(&annotation).unwrap().len()));
}

#[test]
fn a_summary_is_one_short_plain_line() {
    assert_eq!(saying("fell\r\n\u{1b}off", fatal(&["79"], &["0"])).summary(), "Xid 79 on GPU:0: fell off");
    assert_eq!(event(&[], &[]).summary(), "Xid");
    assert!(saying(&"é".repeat(5000), event(&[], &[])).summary().len() < 120);
}
