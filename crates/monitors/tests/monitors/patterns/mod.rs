//! The analyzer on a real ledger, with a clock of our own.

mod ending;
mod rules;
mod settings;

use std::collections::BTreeSet;

use haulout_health::{Action, Entity, Health, HealthEvent, Ledger};
use haulout_monitors::patterns::{Analyzer, Memory, Moment};
use jiff::{SignedDuration, Timestamp};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const NOTHING: [&str; 0] = [];

struct Node {
    analyzer: Analyzer,
    memory: Memory,
    ledger: Ledger,
    now: Timestamp,
    boot_id: &'static str,
    quarantine: Option<BTreeSet<String>>,
    said: Vec<HealthEvent>,
}

fn analyzer(rules: &str) -> Result<Analyzer, String> {
    Analyzer::new(serde_saphyr::from_str(&format!("patterns: {{mode: Act, rules: [{rules}]}}")).unwrap())
}

fn xid(gpu: u8, code: &str) -> HealthEvent {
    let is_fatal = ["74", "79", "119"].contains(&code);
    HealthEvent {
        agent: "syslog-health-monitor".into(),
        check_name: "SysLogsXIDError".into(),
        error_code: vec![code.into()],
        is_fatal,
        recommended_action: if is_fatal { Action::RestartBm } else { Action::None },
        entities_impacted: vec![Entity::new("PCI", format!("0000:{gpu:02x}:00"))],
        ..HealthEvent::default()
    }
}

fn with(mut event: HealthEvent, entities: &[(&str, &str)]) -> HealthEvent {
    event.entities_impacted.extend(entities.iter().map(|(kind, value)| Entity::new(*kind, *value)));
    event
}

fn all_clear() -> HealthEvent {
    HealthEvent { is_healthy: true, error_code: vec![], entities_impacted: vec![], ..xid(0, "") }
}

impl Node {
    fn new(rules: &str) -> Self {
        let (now, mut ledger) = (Timestamp::from_second(1_800_000_000).unwrap(), Ledger::default());
        ledger.adopt(Health::default(), now);
        let (analyzer, memory) = (analyzer(rules).unwrap(), Memory::default());
        Self { analyzer, memory, ledger, now, boot_id: "first", quarantine: Some(BTreeSet::new()), said: Vec::new() }
    }

    /// One commit, followed by a restart.
    fn send(&mut self, events: &[HealthEvent]) {
        self.ledger.record(events.to_vec(), self.boot_id, self.now).unwrap();
        let moment = Moment { now: self.now, boot_id: self.boot_id, quarantine: self.quarantine.as_ref(), gpus: &[] };
        self.said.extend(self.analyzer.step(&mut self.memory, &mut self.ledger, events, moment));
        self.memory = Memory::restore(serde_json::from_value(serde_json::json!(self.memory)).unwrap());
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.send(&[]);
    }

    /// Reports `event` so many times, each after `pause` seconds.
    fn repeat(&mut self, event: &HealthEvent, times: usize, pause: i64) {
        for _ in 0..times {
            self.wait(pause);
            self.send(&[HealthEvent { generated_timestamp: Some(self.now), ..event.clone() }]);
        }
    }

    fn quarantine(&mut self) {
        self.quarantine = Some(self.ledger.health().fatal().map(|fault| fault.id.clone()).collect());
        self.wait(1);
    }

    fn release(&mut self) {
        self.quarantine = Some(BTreeSet::new());
        self.wait(1);
    }

    fn raised(&self) -> impl Iterator<Item = &HealthEvent> {
        self.ledger.health().faults.iter().map(|it| &it.event).filter(|it| it.agent == "health-events-analyzer")
    }

    fn open(&self) -> Vec<&str> {
        self.raised().map(|event| event.check_name.as_str()).collect()
    }

    fn fatal(&self) -> Vec<&str> {
        self.raised().filter(|event| event.is_fatal).map(|event| event.check_name.as_str()).collect()
    }
}
