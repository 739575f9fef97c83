//! By how much each GPU's counters have risen. Pure, and kept only in memory: a restart costs one look.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::gpu::prober::Probe;
use crate::gpu::reading::Gpu;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Counter {
    CorrectedErrors,
    Replays,
    TimeSlowed,
    LinkErrors,
    LinkCrcErrors,
}

struct Sample {
    at: Instant,
    /// In the order of [`Counter`].
    counts: [Option<u64>; 5],
}

/// By UUID: the samples of the last minute, and one before them.
#[derive(Default)]
pub struct Rises(BTreeMap<String, VecDeque<Sample>>);

impl Rises {
    pub fn add(&mut self, probe: &Probe, at: Instant) {
        self.0.retain(|uuid, _| probe.answers().any(|(_, gpu)| gpu.uuid == *uuid));
        for (_, gpu) in probe.answers() {
            let samples = self.0.entry(gpu.uuid.clone()).or_default();
            samples.push_back(Sample { at, counts: counts(gpu) });
            while samples.get(1).is_some_and(|next| at - next.at >= MINUTE) {
                samples.pop_front();
            }
        }
    }

    /// The rise in each second since the look before.
    pub fn latest(&self, gpu: &Gpu, counter: Counter) -> f64 {
        let rise = self.since(gpu, counter, |samples| samples.iter().nth_back(1));
        rise.map_or(0.0, |(rise, time)| rise / time.as_secs_f64().max(0.001))
    }

    /// The rise in the last minute, or in the mean minute of a longer time. A short burst is not scaled up.
    pub fn in_a_minute(&self, gpu: &Gpu, counter: Counter) -> f64 {
        let rise = self.since(gpu, counter, VecDeque::front);
        rise.map_or(0.0, |(rise, time)| rise / time.div_duration_f64(MINUTE).max(1.0))
    }

    /// `None` across a reset of the counter.
    fn since(
        &self,
        gpu: &Gpu,
        counter: Counter,
        start: fn(&VecDeque<Sample>) -> Option<&Sample>,
    ) -> Option<(f64, Duration)> {
        let samples = self.0.get(&gpu.uuid)?;
        let (first, last) = (start(samples)?, samples.back()?);
        let rise = last.counts[counter as usize]?.checked_sub(first.counts[counter as usize]?)?;
        Some((rise as f64, last.at - first.at))
    }
}

fn counts(gpu: &Gpu) -> [Option<u64>; 5] {
    let links = gpu.links.as_ref().ok().and_then(|links| links.errors.as_ref());
    [
        gpu.corrected_errors.as_ref().ok().and_then(|it| Some(it.lifetime?.max(it.volatile))),
        gpu.replays.as_ref().ok().map(|it| it.count),
        gpu.time_slowed.clone().ok(),
        links.map(|it| it.critical),
        links.map(|it| it.crc),
    ]
}
