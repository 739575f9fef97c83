use std::collections::BTreeSet;

use haulout_health::conditions;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;

/// Few enough names that events often concern the same fault.
fn any_event() -> impl Strategy<Value = HealthEvent> {
    let kind = select(vec![event as fn(&[&str], &[&str]) -> HealthEvent, fatal, healthy]);
    (kind, select(vec!["A", "B"]), subsequence(vec!["48", "79"], 0..=2), subsequence(vec!["0", "1"], 0..=2))
        .prop_map(|(kind, check, codes, gpus)| HealthEvent { check_name: check.into(), ..kind(&codes, &gpus) })
}

/// Events, each with its boot and the seconds since the one before. The clock may step back.
fn any_history() -> impl Strategy<Value = Vec<(HealthEvent, &'static str, i64)>> {
    prop::collection::vec((any_event(), select(vec![BOOT, "boot-2"]), -30..200_i64), 0..40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(79),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_history_keeps_the_ledgers_promises(history in any_history()) {
        let (mut ledger, mut clock, mut ever_open) = (ledger(), 0, BTreeSet::new());
        for (event, boot, pause) in history {
            clock += pause;
            let before = ledger.health().clone();
            ledger.record(vec![event.clone()], boot, at(clock)).unwrap();
            let after = ledger.health().clone();

            for gone in before.fatal().filter(|fault| !after.faults.contains(fault)) {
                let gone = &gone.event;
                let replaced = (&gone.check_name, &gone.error_code, &gone.entities_impacted)
                    == (&event.check_name, &event.error_code, &event.entities_impacted);
                prop_assert!(event.clears(gone) || replaced && event.is_fatal, "a fatal fault was lost");
            }
            let as_fatal = HealthEvent { is_fatal: true, recommended_action: fatal(&[], &[]).recommended_action, ..event.clone() };
            prop_assert!(event.is_healthy || after.faults.iter().any(|f| f.event == event || f.event == as_fatal));
            for new in after.faults.iter().filter(|fault| !before.faults.contains(fault)) {
                prop_assert!(ever_open.insert(new.id.clone()), "an id was used twice");
            }
            let faulty: BTreeSet<_> = conditions(&after).into_iter().filter(|c| c.faulty).map(|c| c.check).collect();
            prop_assert_eq!(faulty, after.fatal().map(|fault| fault.event.check_name.clone()).collect());

            // A monitor that missed its acknowledgement sends again, perhaps to a restarted agent.
            ledger = serde_json::from_slice(&serde_json::to_vec(&ledger).unwrap()).unwrap();
            ledger.record(vec![event], boot, at(clock)).unwrap();
            prop_assert_eq!(ledger.health(), &after);
        }
    }
}
