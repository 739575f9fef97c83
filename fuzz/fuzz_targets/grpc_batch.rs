//! Any bytes as a monitor's request, as far as the ledger. It must keep its limits, and survive being stored.

#![no_main]

use haulout_health::{Health, Ledger, conditions, limits};
use haulout_proto::proto::HealthEvents;
use jiff::Timestamp;
use prost::Message;

libfuzzer_sys::fuzz_target!(|request: &[u8]| {
    let Ok(request) = HealthEvents::decode(request) else { return };
    let Ok(batch) = haulout_proto::read_batch(request.events) else { return };
    let mut ledger = Ledger::default();
    // Before and after adoption, and as a repeat and in a new boot.
    for boot_id in ["first", "first", "second"] {
        let before = ledger.clone();
        if ledger.record(batch.clone(), boot_id, Timestamp::UNIX_EPOCH).is_err() {
            assert_eq!(ledger, before, "a refused batch must change nothing");
        }
        ledger.adopt(Health::default(), Timestamp::UNIX_EPOCH);
    }
    let health = ledger.health();
    assert!(health.fatal().count() <= limits::MAX_FATAL_FAULTS);
    assert!(serde_json::to_vec(&health.faults).unwrap().len() <= limits::MAX_FAULTS_BYTES);
    assert!(conditions(health).iter().all(|condition| condition.message.len() <= 1024));
    assert!(health.faults.iter().all(|fault| !fault.event.summary().contains(char::is_control)));
    assert_eq!(serde_json::from_slice::<Ledger>(&serde_json::to_vec(&ledger).unwrap()).unwrap(), ledger);
});
