use haulout_health::limits::*;

use super::*;

/// Records `batch`, which must be refused without a trace.
fn refusal(ledger: &mut Ledger, batch: Vec<HealthEvent>) -> Refusal {
    let before = ledger.clone();
    let refusal = ledger.record(batch, BOOT, at(1)).unwrap_err();
    assert_eq!(*ledger, before);
    refusal
}

fn named(check: impl Into<String>, event: HealthEvent) -> HealthEvent {
    HealthEvent { check_name: check.into(), ..event }
}

#[test]
fn one_bad_event_fails_its_whole_batch() {
    let custom = HealthEvent { recommended_action: Action::Custom, ..fatal(&[], &[]) };
    let refused = refusal(&mut ledger(), vec![fatal(&["79"], &[]), custom]);
    assert_eq!(refused, Refusal::Invalid { index: 1, cause: Invalid::UnnamedAction });
}

#[test]
fn a_check_name_must_be_a_condition_type_that_is_ours_to_set() {
    for check in ["", "Ready", "rEADY", "pidpressure", "two words", "-x", "é", "a/b/c", "/x", &"x".repeat(64)] {
        assert!(matches!(refusal(&mut ledger(), vec![named(check, healthy(&[], &[]))]), Refusal::Invalid { .. }));
    }
    ledger_with(["GpuMemWatch", "example.com/disk_wear-2", "x"].map(|check| named(check, fatal(&[], &[]))));
}

#[test]
fn a_full_node_refuses_a_new_fatal_fault_but_still_takes_repeats_and_recoveries() {
    let mut ledger = ledger_with((0..MAX_FATAL_FAULTS).map(|gpu| fatal(&[], &[&gpu.to_string()])));
    assert!(matches!(refusal(&mut ledger, vec![fatal(&[], &["new"])]), Refusal::TooManyFaults { .. }));
    ledger.record(vec![fatal(&[], &["1"]), healthy(&[], &["0"]), fatal(&[], &["new"])], BOOT, at(1)).unwrap();
}

#[test]
fn non_fatal_faults_give_way_oldest_first() {
    let noise = (0..MAX_NON_FATAL_FAULTS + 2).map(|code| event(&[&code.to_string()], &[]));
    let ledger = ledger_with([fatal(&["fatal"], &[])].into_iter().chain(noise));
    let codes: Vec<_> = ledger.health().faults.iter().map(|fault| &fault.event.error_code[0]).collect();
    assert_eq!(codes[..2], ["fatal", "2"]);
    assert_eq!(codes.len(), 1 + MAX_NON_FATAL_FAULTS);
}

#[test]
fn the_wordiest_monitor_cannot_outgrow_the_object() {
    let wordy = |event| HealthEvent { message: "\u{1}".repeat(10_000), ..event };
    let mut ledger = ledger_with((0..MAX_NON_FATAL_FAULTS).map(|code| wordy(event(&[&code.to_string()], &[]))));
    let accepted = (0..)
        .take_while(|gpu| ledger.record(vec![wordy(fatal(&[], &[&gpu.to_string()]))], BOOT, at(1)).is_ok())
        .count();
    assert!(accepted > 10);
    assert_eq!(ledger.health().fatal().count(), accepted);
    assert!(serde_json::to_vec(&ledger.health().faults).unwrap().len() <= MAX_FAULTS_BYTES);
}

#[test]
fn descriptions_are_shortened_but_identities_are_refused() {
    let metadata = [("big".into(), "x".repeat(5000)), ("creator_id".into(), "alice".into())].into();
    let mut ledger = ledger_with([HealthEvent { message: "é".repeat(5000), metadata, ..fatal(&[], &[]) }]);
    let kept = &ledger.health().faults[0].event;
    assert!(kept.message.len() <= MAX_MESSAGE_BYTES && kept.message.ends_with("é..."));
    assert_eq!(kept.metadata.keys().collect::<Vec<_>>(), ["creator_id"]);

    let refused = refusal(&mut ledger, vec![fatal(&[], &[&"x".repeat(MAX_IDENTITY_BYTES)])]);
    assert!(matches!(refused, Refusal::Invalid { cause: Invalid::TooLarge(_), .. }));
}

#[test]
fn healthy_checks_cannot_crowd_out_a_fatal_one() {
    let mut ledger = ledger_with((0..1000).map(|n| named(format!("Healthy{n}"), healthy(&[], &[]))));
    let room = (MAX_HEALTHY_CHECKS..MAX_CHECKS).map(|n| named(format!("Fatal{n}"), fatal(&[], &[])));
    ledger.record(room.collect(), BOOT, at(1)).unwrap();
    assert!(matches!(refusal(&mut ledger, vec![fatal(&[], &[])]), Refusal::TooManyChecks { .. }));
}
