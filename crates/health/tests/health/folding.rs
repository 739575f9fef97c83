use haulout_health::Strategy;

use super::*;

#[test]
fn repeats_change_nothing_that_is_published_however_long_they_go_on() {
    let mut ledger = ledger_with([fatal(&["79", "154"], &["0", "1"])]);
    let published = ledger.health().clone();
    for repeat in 1..10 {
        let event = HealthEvent { message: format!("pid={repeat}"), ..fatal(&["154", "79"], &["1", "0"]) };
        ledger.record(vec![event], BOOT, at(179 * repeat)).unwrap();
        assert_eq!(*ledger.health(), published);
    }
}

#[test]
fn silence_a_reboot_or_a_new_verdict_makes_the_next_report_a_new_occurrence() {
    let fault = fatal(&["79"], &["0"]);
    for (event, boot, now) in [
        (fault.clone(), BOOT, at(180)),
        (fault.clone(), "boot-2", at(0)),
        (HealthEvent { recommended_action: Action::ReplaceVm, ..fault.clone() }, BOOT, at(0)),
    ] {
        let mut ledger = ledger_with([fault.clone()]);
        let before = ids(&ledger);
        ledger.record(vec![event.clone()], boot, now).unwrap();
        let [open] = &ledger.health().faults[..] else { panic!("{ledger:?}") };
        assert_ne!(open.id, before[0]);
        assert_eq!((&open.event, &*open.boot_id, open.first_seen), (&event, boot, now));
    }
}

#[test]
fn a_milder_report_does_not_end_a_fatal_fault() {
    let fault = fatal(&["79"], &["0"]);
    let mut ledger = ledger_with([fault.clone()]);
    let published = ledger.health().clone();
    ledger.record(vec![HealthEvent { is_fatal: false, ..fault }], "boot-2", at(999)).unwrap();
    assert_eq!(*ledger.health(), published);
}

#[test]
fn a_fault_that_returns_in_the_same_instant_has_a_new_id() {
    let mut ledger = ledger_with([fatal(&["79"], &[])]);
    let before = ids(&ledger);
    ledger.record(vec![healthy(&[], &[]), fatal(&["79"], &[])], BOOT, at(0)).unwrap();
    assert_eq!(ids(&ledger).len(), 1);
    assert_ne!(ids(&ledger), before);
}

#[test]
fn only_a_healthy_event_clears_a_fault_of_an_earlier_boot() {
    let mut ledger = ledger_with([fatal(&["79"], &[])]);
    ledger.record(vec![event(&["13"], &[])], "boot-2", at(86_400)).unwrap();
    assert_eq!(ledger.health().fatal().count(), 1);
    ledger.record(vec![healthy(&[], &[])], "boot-2", at(86_401)).unwrap();
    assert_eq!(ledger.health().faults, []);
}

#[test]
fn a_recovery_must_cover_the_whole_fault() {
    let fault = fatal(&["48", "79"], &["0", "1"]);
    let all = healthy(&[], &[]);
    for (recovery, clears) in [
        (all.clone(), true),
        (HealthEvent { is_fatal: true, ..all.clone() }, true),
        (healthy(&["13", "79", "48"], &["2", "1", "0"]), true),
        (healthy(&[], &["0"]), false),
        (healthy(&["79"], &[]), false),
        (HealthEvent { agent: "other".into(), ..all.clone() }, false),
        (HealthEvent { component_class: "NIC".into(), ..all.clone() }, false),
        (HealthEvent { check_name: "Other".into(), ..all.clone() }, false),
        (HealthEvent { version: 0, ..all }, false),
    ] {
        assert_eq!(ids(&ledger_with([fault.clone(), recovery.clone()])).is_empty(), clears, "{recovery:?}");
    }
}

#[test]
fn one_gpus_recovery_does_not_clear_a_fault_of_the_whole_node() {
    assert_eq!(ids(&ledger_with([fatal(&[], &[]), healthy(&[], &["0"])])).len(), 1);
}

#[test]
fn a_batch_is_applied_in_timestamp_order() {
    let dated = |event, seconds| HealthEvent { generated_timestamp: Some(at(seconds)), ..event };
    assert_eq!(ids(&ledger_with([dated(healthy(&[], &[]), -1), dated(fatal(&[], &[]), -2)])).len(), 0);
    assert_eq!(ids(&ledger_with([dated(fatal(&[], &[]), -1), dated(healthy(&[], &[]), -2)])).len(), 1);
}

#[test]
fn events_that_are_only_to_be_stored_change_nothing() {
    let before = ledger_with([fatal(&["79"], &[])]);
    let mut after = before.clone();
    for processing_strategy in [Strategy::StoreOnly, Strategy::StoreAndAnalyse] {
        let batch = [fatal(&["48"], &[]), healthy(&[], &[])].map(|event| HealthEvent { processing_strategy, ..event });
        after.record(batch.into(), BOOT, at(1)).unwrap();
    }
    assert_eq!(after, before);
}

#[test]
fn adoption_keeps_published_faults_but_honours_what_came_meanwhile() {
    let earlier = ledger_with([fatal(&[], &["untouched"]), fatal(&[], &["repeated"]), fatal(&[], &["cleared"])]);
    let mut ledger = Ledger::default();
    let meanwhile = vec![fatal(&[], &["repeated"]), healthy(&[], &["cleared"]), fatal(&[], &["new"])];
    ledger.record(meanwhile, BOOT, at(600)).unwrap();
    let new = ids(&ledger).pop().unwrap();

    ledger.adopt(earlier.health().clone(), at(900));
    assert_eq!(ids(&ledger), [&ids(&earlier)[..2], &[new]].concat());
}

#[test]
fn an_unknown_boot_is_not_a_reboot_and_is_filled_in_later() {
    let mut ledger = ledger_with([fatal(&["79"], &[])]);
    let before = ids(&ledger);
    ledger.record(vec![fatal(&["79"], &[]), fatal(&["48"], &[])], "", at(1)).unwrap();
    ledger.learn_boot("boot-2");
    assert_eq!(ids(&ledger)[0], before[0]);
    assert_eq!(ledger.health().faults.iter().map(|fault| &fault.boot_id).collect::<Vec<_>>(), [BOOT, "boot-2"]);
}

#[test]
fn lift_11_a_recovery_clears_by_the_gpus_address_whatever_its_uuid() {
    let about = |parts: &[(&str, &str)], event| haulout_health::HealthEvent {
        entities_impacted: parts.iter().map(|(kind, value)| haulout_health::Entity::new(*kind, *value)).collect(),
        ..event
    };
    let (here, there) = (("PCI", "0000:3b:00"), ("PCI", "0000:5e:00"));
    let (old, new) = (("GPU_UUID", "GPU-old"), ("GPU_UUID", "GPU-new"));
    let clears =
        |recovery: &[_], fault: &[_]| about(recovery, healthy(&[], &[])).clears(&about(fault, fatal(&[], &[])));
    assert!(clears(&[here, new], &[here, old]) && clears(&[here], &[here, old]));
    assert!(!clears(&[there, old], &[here, old]) && !clears(&[new], &[old]));
}
