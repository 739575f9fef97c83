mod dedup;
mod folding;
mod inheriting;
mod limits;
mod properties;
mod views;

use haulout_health::{Action, Entity, Health, HealthEvent, Ledger};
use jiff::Timestamp;

const BOOT: &str = "boot-1";

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

/// A ledger that found nothing published before it.
fn ledger() -> Ledger {
    let mut ledger = Ledger::default();
    ledger.adopt(Health::default(), at(0));
    ledger
}

fn ledger_with(events: impl IntoIterator<Item = HealthEvent>) -> Ledger {
    let mut ledger = ledger();
    ledger.record(events.into_iter().collect(), BOOT, at(0)).unwrap();
    ledger
}

fn event(codes: &[&str], gpus: &[&str]) -> HealthEvent {
    HealthEvent {
        version: 1,
        agent: "monitor".into(),
        component_class: "GPU".into(),
        check_name: "Xid".into(),
        error_code: codes.iter().map(|&code| code.into()).collect(),
        entities_impacted: gpus.iter().map(|&gpu| Entity::new("GPU", gpu)).collect(),
        ..HealthEvent::default()
    }
}

fn fatal(codes: &[&str], gpus: &[&str]) -> HealthEvent {
    HealthEvent { is_fatal: true, recommended_action: Action::RestartBm, ..event(codes, gpus) }
}

fn healthy(codes: &[&str], gpus: &[&str]) -> HealthEvent {
    HealthEvent { is_healthy: true, ..event(codes, gpus) }
}

fn ids(ledger: &Ledger) -> Vec<String> {
    ledger.health().faults.iter().map(|fault| fault.id.clone()).collect()
}
