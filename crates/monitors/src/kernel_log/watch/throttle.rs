//! Keeps a storm out of the journal. The first repeats pass, because the pattern rules count them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use haulout_health::HealthEvent;
use jiff::{SignedDuration, Timestamp};

/// For one fault.
const SAME: Rate = Rate { burst: 10, interval: SignedDuration::from_secs(1) };
/// For one code on one device. A single bad job logs Xid 13 from each of a hundred multiprocessors.
const ALIKE: Rate = Rate { burst: 64, interval: SignedDuration::from_millis(500) };
/// Past this many different faults at once, further ones pass only if they are fatal.
const MAX_BUCKETS: usize = 4096;

struct Rate {
    burst: i32,
    interval: SignedDuration,
}

/// Token buckets, each kept as the time at which it will be full again.
#[derive(Default)]
pub(super) struct Throttle {
    full_at: HashMap<u64, Timestamp>,
    hasher: RandomState,
}

impl Throttle {
    pub fn admits(&mut self, event: &HealthEvent, now: Timestamp) -> bool {
        if self.full_at.len() >= MAX_BUCKETS {
            self.full_at.retain(|_, full_at| *full_at > now);
            if self.full_at.len() >= MAX_BUCKETS {
                return event.is_fatal;
            }
        }
        // The action is in the key, so that a fault that turns worse is never taken for a repeat.
        let key = |entities: usize| {
            let parts: Vec<_> = event.entities_impacted.iter().take(entities).map(|it| &it.entity_value).collect();
            self.hasher.hash_one((entities, &event.check_name, &event.error_code, event.recommended_action, parts))
        };
        let spend = |key: u64, rate: Rate| {
            let full_at = self.full_at.get(&key).map_or(now, |at| now.max(*at)).saturating_add(rate.interval).ok()?;
            (full_at.duration_since(now) <= rate.interval * rate.burst).then_some((key, full_at))
        };
        let Some((same, alike)) = spend(key(usize::MAX), SAME).zip(spend(key(1), ALIKE)) else { return false };
        self.full_at.extend([same, alike]);
        true
    }

    /// After a recovery, the same line is news again.
    pub fn forget(&mut self) {
        self.full_at.clear();
    }
}
