//! Finds faults that recur, in windows of time.
//!
//! An [`Analyzer`] takes each event once the ledger has, and opens and ends faults of its own in that ledger. All that
//! it remembers is in a bounded [`Memory`], which is to be stored in the same write. Nothing here does I/O or reads a
//! clock.

mod ending;
mod gpus;
mod matching;
mod memory;
mod raising;

use std::collections::BTreeSet;

use haulout_api::fleet_policy::{Monitors, Pattern};
use haulout_health::{HealthEvent, Ledger, Monitor};
use jiff::Timestamp;

pub use self::gpus::Gpu;
pub use self::memory::Memory;

/// NVSentinel's name, which users' rules and alerts match.
const AGENT: &str = "health-events-analyzer";

/// The rules of one policy.
pub struct Analyzer {
    monitors: Monitors,
    patterns: Vec<Pattern>,
}

/// What is true of the node at one commit.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now: Timestamp,
    /// Empty while it is unknown.
    pub boot_id: &'a str,
    /// The ids of the faults for which the node is quarantined. While that is unknown, time ends no fault.
    pub quarantine: Option<&'a BTreeSet<String>>,
    /// Those that have been found in this boot.
    pub gpus: &'a [Gpu],
}

/// One call of [`Analyzer::step`].
struct Step<'a> {
    analyzer: &'a Analyzer,
    memory: &'a mut Memory,
    ledger: &'a mut Ledger,
    moment: Moment<'a>,
    said: Vec<HealthEvent>,
}

impl Analyzer {
    /// An error names the field, the cause and the remedy.
    pub fn new(monitors: Monitors) -> Result<Self, String> {
        Ok(Self { patterns: monitors.patterns.patterns()?, monitors })
    }

    /// Takes in `events`, which `ledger` has folded already, and ends the faults whose time has come.
    ///
    /// Returns an event for each fault that it opened or ended.
    pub fn step<'e>(
        &self,
        memory: &mut Memory,
        ledger: &mut Ledger,
        events: impl IntoIterator<Item = &'e HealthEvent>,
        moment: Moment,
    ) -> Vec<HealthEvent> {
        let mut events: Vec<_> = events.into_iter().filter(|event| self.heeds(event)).collect();
        events.sort_by_key(|event| event.generated_timestamp.unwrap_or(moment.now));
        let mut step = Step { analyzer: self, memory, ledger, moment, said: Vec::new() };
        step.follow_quarantine();
        moment.gpus.iter().for_each(|gpu| step.notice_gpu(&gpu.pci_address, &gpu.uuid));
        step.end_what_is_over();
        step.memory.expire(&self.patterns, moment.now.as_second());
        for event in events {
            step.notice_repair(event);
            if !event.is_healthy {
                step.count(event);
            }
        }
        step.said
    }

    /// Whether `event` is evidence. A monitor that may not quarantine must not do so by way of a pattern.
    fn heeds(&self, event: &HealthEvent) -> bool {
        event.processing_strategy != haulout_health::Strategy::StoreOnly
            && event.agent != AGENT
            && Monitor::of(event) != Some(Monitor::Patterns)
            && !matching::is_job_teardown(event)
            && self.monitors.may_act_on(event)
    }

    fn enabled(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().filter(|pattern| pattern.enabled)
    }

    fn named(&self, name: &str) -> Option<&Pattern> {
        self.patterns.iter().find(|pattern| pattern.name == name)
    }
}
