//! Error counters.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::{CounterFile, CounterLimit, CounterPeriod};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::latches::{Subject, Verdict};
use super::{Evaluation, KnownDevice};
use crate::nic::snapshot::Link;

/// What rose while nobody watched for longer than this is history, perhaps of a repair.
const MAX_BASELINE_AGE: SignedDuration = SignedDuration::from_hours(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Baseline {
    value: u64,
    at: Timestamp,
}

impl Evaluation<'_> {
    pub(super) fn counters(&mut self, devices: &mut BTreeMap<String, KnownDevice>) {
        let (snapshot, settings) = (self.snapshot, self.settings);
        for (name, device) in devices {
            let has_settled = self.has_settled(device);
            for (number, known) in &mut device.ports {
                let Some(port) = snapshot.devices.get(name).and_then(|device| device.ports.get(number)) else {
                    continue;
                };
                known.baselines.retain(|counter, _| settings.counters.iter().any(|limit| limit.name == counter));
                for limit in &settings.counters {
                    let check = known.layer.counter_check();
                    let value = match port.counters.get(limit.name) {
                        Some(Some(value)) if limit.name == "link_downed" && is_stuck(limit, *value) => {
                            value + known.falls
                        }
                        Some(Some(value)) => *value,
                        Some(None) => {
                            self.cannot_read([check], &format!("{} of {name} port {number}", limit.name));
                            continue;
                        }
                        None => continue,
                    };
                    let subject = Subject::new(check, name, Some(*number), Some(limit.name));
                    let mut latch = self.latches.iter_mut().find(|latch| latch.subject == subject);
                    let reading = Baseline { value, at: self.now };
                    let baseline = known.baselines.entry(limit.name.to_owned()).or_insert(reading);
                    if let Some(latch) = latch.as_mut().filter(|_| value < baseline.value) {
                        latch.is_stale = true;
                    }
                    // A link that is training makes errors, and a port without a cable has no work to harm.
                    let mut breach = None;
                    if has_settled && known.was_up && !port.is_taken {
                        breach = advance(baseline, reading, limit, settings.interval);
                    } else {
                        known.baselines.remove(limit.name);
                    }
                    let is_up = port.link.as_ref().is_some_and(Link::is_up);
                    let verdict = match breach {
                        Some(breach) => {
                            let message = format!("{} of {name} port {number} {breach}", limit.name);
                            Verdict::Bad { is_fatal: limit.fatal, message }
                        }
                        None if is_up && latch.is_none_or(|latch| latch.is_stale) => Verdict::Good,
                        None => continue,
                    };
                    self.verdicts.insert(subject, verdict);
                }
            }
        }
    }
}

/// InfiniBand's own counters are 4 to 32 bits wide, and do not wrap.
pub(super) fn is_stuck(limit: &CounterLimit, value: u64) -> bool {
    let bits = match limit.file {
        CounterFile::Port("counters", "local_link_integrity_errors" | "excessive_buffer_overrun_errors") => 4,
        CounterFile::Port("counters", "link_downed" | "link_error_recovery") => 8,
        CounterFile::Port("counters", "port_xmit_wait") => 32,
        CounterFile::Port("counters", _) => 16,
        _ => return false,
    };
    value == (1 << bits) - 1
}

/// Moves `baseline` up to `reading` once a whole period has passed, and describes the breach if there was one.
fn advance(baseline: &mut Baseline, reading: Baseline, limit: &CounterLimit, poll: SignedDuration) -> Option<String> {
    let elapsed = reading.at.duration_since(baseline.at);
    let (periods, period) = match limit.per {
        // Polls are missed while the agent is down.
        CounterPeriod::Poll => (elapsed.div_duration_f64(poll).floor().max(1.0), "poll"),
        CounterPeriod::Second => (elapsed.as_secs_f64(), "second"),
        CounterPeriod::Minute => (elapsed.as_secs_f64() / 60.0, "minute"),
        CounterPeriod::Hour => (elapsed.as_secs_f64() / 3600.0, "hour"),
    };
    let is_comparable = (SignedDuration::ZERO..MAX_BASELINE_AGE).contains(&elapsed);
    let rise = reading.value.checked_sub(baseline.value).filter(|_| is_comparable);
    if rise.is_some() && periods < 1.0 {
        return None;
    }
    *baseline = reading;
    let rise = rise.filter(|rise| *rise as f64 > limit.threshold * periods)?;
    Some(format!("rose by {rise} in {:.1}s, and the limit is {} per {period}", elapsed.as_secs_f64(), limit.threshold))
}
