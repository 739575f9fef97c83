use haulout_health::{Dedup, HealthEvent, Repeats, Strategy};
use jiff::SignedDuration;

use crate::{BOOT, at, fatal, healthy, ids, ledger_with};

/// Whether each event, at its second, is marked as a repeat.
fn marks(checks: Option<&[&str]>, events: Vec<(i64, HealthEvent)>) -> Vec<bool> {
    let dedup = Dedup { checks: checks.map(|list| list.iter().map(|&it| it.into()).collect()), ..Dedup::default() };
    let mut repeats = Repeats::default();
    let mark = |(second, mut event): (i64, HealthEvent)| {
        repeats.mark(&mut event, &dedup, at(second));
        event.processing_strategy == Strategy::StoreAndAnalyse
    };
    events.into_iter().map(mark).collect()
}

#[test]
fn a_repeat_is_marked_within_the_window_of_the_first_and_only_for_the_listed_checks() {
    let events = || [0, 179, 180, 181].map(|second| (second, fatal(&["79"], &["0"]))).to_vec();
    assert_eq!(marks(Some(&["Xid"]), events()), [false, true, false, true]);
    assert_eq!(marks(Some(&[]), events()), [false, true, false, true]);
    assert_eq!(marks(Some(&["Other"]), events()), [false; 4]);
    assert_eq!(marks(None, events()), [false; 4]);
}

#[test]
fn a_healthy_event_always_passes_and_resets_only_what_it_matches() {
    let [a, b] = ["a", "b"].map(|gpu| fatal(&["79"], &[gpu]));
    let events = [a.clone(), b.clone(), healthy(&[], &["a"]), healthy(&[], &["a"]), a, b];
    assert_eq!(marks(Some(&[]), events.map(|event| (0, event)).into()), [false, false, false, false, false, true]);
}

#[test]
fn a_policys_window_decides_when_a_repeat_is_a_new_occurrence() {
    let mut ledger = ledger_with([fatal(&["79"], &["0"])]);
    ledger.set_dedup(Dedup { window: SignedDuration::from_hours(1), checks: None });
    let first = ids(&ledger);
    ledger.record(vec![fatal(&["79"], &["0"])], BOOT, at(3599)).unwrap();
    assert_eq!(ids(&ledger), first);
    ledger.record(vec![fatal(&["79"], &["0"])], BOOT, at(7199)).unwrap();
    assert_ne!(ids(&ledger), first);
}
