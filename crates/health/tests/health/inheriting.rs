use haulout_health::limits::{MAX_FATAL_FAULTS, MAX_NON_FATAL_FAULTS};
use haulout_health::{Action, Health, HealthEvent, Ledger, quarantine_annotation, read_quarantine_annotation};

use crate::{BOOT, at, event, fatal, healthy, ids, ledger, ledger_with};

fn inherit(ledger: &mut Ledger, gpus: &[&str]) {
    let listed: Vec<_> = gpus.iter().map(|gpu| fatal(&["79"], &[gpu])).collect();
    ledger.inherit(&listed, |_| BOOT.to_owned(), at(0)).unwrap();
}

fn gpus(ledger: &Ledger) -> Vec<&str> {
    ledger.health().faults.iter().map(|fault| fault.event.entities_impacted[0].entity_value.as_str()).collect()
}

fn flood(ledger: &mut Ledger, round: usize) {
    let noise = (0..MAX_NON_FATAL_FAULTS).map(|n| event(&["13"], &[&format!("noise-{round}-{n}")]));
    ledger.record(noise.collect(), BOOT, at(0)).unwrap();
}

#[test]
fn an_inherited_fault_opens_once_and_goes_when_nvsentinel_drops_it() {
    let mut ledger = ledger();
    inherit(&mut ledger, &["a", "b", "c"]);
    ledger.record(vec![healthy(&[], &["a"])], BOOT, at(1)).unwrap();
    let before = ids(&ledger);
    inherit(&mut ledger, &["a", "b", "c"]);
    assert_eq!(ids(&ledger), before);
    inherit(&mut ledger, &["a", "c"]);
    assert_eq!(gpus(&ledger), ["c"]);
}

#[test]
fn what_a_monitor_has_reported_here_or_an_episode_holds_outlives_the_annotation() {
    let mut ledger = ledger_with([fatal(&["79"], &["before"])]);
    inherit(&mut ledger, &["before", "after"]);
    ledger.record(vec![fatal(&["79"], &["after"])], BOOT, at(1)).unwrap();
    inherit(&mut ledger, &["adopted"]);
    ledger.hold(ids(&ledger));
    inherit(&mut ledger, &[]);
    assert_eq!(gpus(&ledger), ["before", "after", "adopted"]);
}

#[test]
fn a_recovery_from_before_adoption_clears_an_inherited_fault_for_good() {
    let mut ledger = Ledger::default();
    ledger.record(vec![healthy(&[], &["a"])], BOOT, at(0)).unwrap();
    inherit(&mut ledger, &["a", "b"]);
    ledger.adopt(Health::default(), at(0));
    inherit(&mut ledger, &["a", "b"]);
    assert_eq!(gpus(&ledger), ["b"]);
}

#[test]
fn a_non_fatal_fault_that_holds_the_node_is_not_shed_and_holding_is_bounded() {
    let mut ledger = ledger();
    ledger.inherit(&[event(&["13"], &["held"])], |_| BOOT.to_owned(), at(0)).unwrap();
    flood(&mut ledger, 0);
    for round in 1..8 {
        ledger.hold(ids(&ledger));
        flood(&mut ledger, round);
    }
    assert_eq!(gpus(&ledger)[0], "held");
    assert_eq!(gpus(&ledger).len(), MAX_FATAL_FAULTS + MAX_NON_FATAL_FAULTS);
    ledger.record(vec![fatal(&["79"], &["fatal"])], BOOT, at(0)).unwrap();
}

#[test]
fn an_annotation_that_is_too_long_or_invalid_changes_nothing() {
    let many: Vec<_> = (0..=MAX_FATAL_FAULTS).map(|gpu| fatal(&[], &[&gpu.to_string()])).collect();
    let reserved = vec![fatal(&[], &["a"]), HealthEvent { check_name: "Ready".into(), ..fatal(&[], &[]) }];
    for listed in [many, reserved] {
        let mut refusing = ledger();
        assert!(refusing.inherit(&listed, |_| BOOT.to_owned(), at(0)).is_err());
        assert_eq!(refusing, ledger());
    }
}

#[test]
fn the_annotation_reads_back_as_an_array_or_one_object() {
    let sent = HealthEvent { generated_timestamp: Some(at(5)), ..fatal(&["79"], &["a"]) };
    let ledger = ledger_with([sent.clone()]);
    let read = read_quarantine_annotation(&quarantine_annotation(&ledger.health().faults));
    assert_eq!(read, Ok(vec![HealthEvent { id: ids(&ledger).remove(0), ..sent }]));

    let bare = read_quarantine_annotation(r#"{"checkName": "Xid", "recommendedAction": 15, "errorCode": null}"#);
    assert_eq!(bare.unwrap()[0].recommended_action, Action::RestartVm);
    for bad in ["{", "null", "[[]]", r#"[{"isFatal": "yes"}]"#, r#"[{"processingStrategy": 9}]"#] {
        assert!(read_quarantine_annotation(bad).is_err(), "{bad}");
    }
}
