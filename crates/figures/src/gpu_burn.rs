//! gpu-burn: the steady speed of the slowest GPU.
//!
//! Each GPU has a worker, which reports after each batch of multiplications. The progress line is redrawn whenever
//! anything changes, and repeats the last report of every worker.

use crate::text::{Pattern, pattern};
use crate::{Output, Unreadable, Value};

static PROGRESS: Pattern = Pattern::new(|| pattern(r"([0-9.]+)%\s+proc'd:(.*)errors:(.*)temps:"));
static REPORT: Pattern = Pattern::new(|| pattern(r"^\s*(-?[0-9]+)\s*\((\S+) Gflop/s\)\s*$"));
static BATCH: Pattern = Pattern::new(|| pattern(r"thus performing ([0-9]+) iterations"));
static TESTED: Pattern = Pattern::new(|| pattern(r"^Tested ([0-9]+) GPUs:"));
static VERDICT: Pattern = Pattern::new(|| pattern(r"^GPU ([0-9]+):\s+(OK|FAULTY)$"));

const ERRORS: [&str; 5] = ["Couldn't init", "Failure during compute", "No CUDA devices", "what():", "terminate called"];

pub fn read(log: &str) -> Result<Output, Unreadable> {
    let mut runs = Vec::new();
    let mut failure = None;
    let mut run = Run::default();
    for line in log.lines() {
        if run.add(line) {
            let run = std::mem::take(&mut run);
            failure = failure.or_else(|| run.failure());
            runs.push(run.slowest());
        }
    }
    if run.started {
        runs.push(Err(Unreadable::CutShort));
    }
    let worst =
        Result::<Vec<_>, _>::from_iter(runs).and_then(|runs| runs.into_iter().min().ok_or(Unreadable::NoResult));
    Output::judged(worst.map(|gflops| Output::measured("gflops", gflops, "Gflop/s")), failure)
        .map_err(|why| why.explained(log, &ERRORS))
}

#[derive(Default)]
struct Run<'a> {
    started: bool,
    gpus: Vec<Gpu>,
    percent: f64,
    /// The largest batch that a worker announced.
    batch: Option<i64>,
    tested: Option<usize>,
    /// Whether each GPU was called faulty.
    verdicts: Vec<bool>,
    error: Option<&'a str>,
    /// Progress went backwards or changed shape, so the lines are not of one run.
    mixed: bool,
}

#[derive(Default)]
struct Gpu {
    readings: Vec<Reading>,
    /// The log shows the time before its first report.
    seen_idle: bool,
    miscalculated: bool,
    died: bool,
}

struct Reading {
    percent: f64,
    done: i64,
    gflops: Value,
}

impl<'a> Run<'a> {
    /// Returns whether the line ends the run.
    fn add(&mut self, line: &'a str) -> bool {
        if ERRORS.iter().any(|error| line.contains(error)) {
            self.error.get_or_insert(line);
        }
        if let Some((_, [percent, reports, errors])) = PROGRESS.captures(line).map(|found| found.extract()) {
            self.started = true;
            // The next redraw repeats a line that other output broke.
            let _ = self.add_progress(percent, reports, errors);
        } else if let Some(batch) = BATCH.captures(line) {
            self.started = true;
            self.batch = self.batch.max(batch[1].parse().ok());
        } else if let Some(tested) = TESTED.captures(line) {
            self.started = true;
            self.tested = tested[1].parse().ok();
        } else if let Some(verdict) = VERDICT.captures(line).filter(|_| self.tested.is_some()) {
            self.verdicts.push(&verdict[2] == "FAULTY");
            return self.tested == Some(self.verdicts.len());
        } else if line.starts_with("Burning for ") {
            self.started = true;
        }
        line.starts_with("No clients are alive")
    }

    fn add_progress(&mut self, percent: &str, reports: &str, errors: &str) -> Option<()> {
        let percent: f64 = percent.parse().ok()?;
        // A lone dash separates the GPUs. One that touches a digit is a minus sign.
        let reports = Option::<Vec<_>>::from_iter(reports.split("- ").map(|report| {
            let report = REPORT.captures(report)?;
            Some((report[1].parse::<i64>().ok()?, Value::parse(&report[2])))
        }))?;
        let errors =
            Option::<Vec<i64>>::from_iter(errors.split("- ").map(|cell| cell.split_whitespace().next()?.parse().ok()))?;
        if errors.len() != reports.len() {
            return None;
        }
        if self.gpus.is_empty() {
            self.gpus.resize_with(reports.len(), Gpu::default);
        }
        self.mixed |= percent < self.percent || reports.len() != self.gpus.len();
        self.percent = percent;
        for ((gpu, (done, gflops)), errors) in self.gpus.iter_mut().zip(reports).zip(errors) {
            gpu.died |= done == -1;
            gpu.seen_idle |= done == 0;
            // A dead worker's count of errors is whatever was in memory.
            gpu.miscalculated |= errors != 0 && !gpu.died;
            if let Some(gflops) = gflops.filter(|gflops| !gflops.is_zero())
                && gpu.readings.last().is_none_or(|last| last.done != done)
            {
                gpu.readings.push(Reading { percent, done, gflops });
            }
        }
        Some(())
    }

    fn failure(&self) -> Option<String> {
        (0..self.gpus.len().max(self.verdicts.len())).find_map(|index| {
            let faulty = self.verdicts.get(index) == Some(&true);
            match self.gpus.get(index) {
                Some(gpu) if gpu.miscalculated => Some(format!("GPU {index} is FAULTY: it computed wrong results")),
                // A worker also dies of a missing kernel file or of memory in use, but then before its first report.
                Some(gpu) if gpu.died => (!gpu.readings.is_empty()).then(|| {
                    format!(
                        "GPU {index} DIED under load{}",
                        self.error.map(|error| format!(": {error}")).unwrap_or_default()
                    )
                }),
                _ => faulty.then(|| format!("GPU {index} is FAULTY")),
            }
        })
    }

    fn slowest(&self) -> Result<Value, Unreadable> {
        if self.tested.is_none() || self.gpus.iter().any(|gpu| gpu.died) {
            return Err(Unreadable::could_not_run(self.error.unwrap_or("a worker died before its first result")));
        }
        if self.gpus.is_empty() {
            return Err(Unreadable::NoResult);
        }
        if self.mixed || self.tested != Some(self.gpus.len()) {
            return Err(Unreadable::CutShort);
        }
        let speeds = self.gpus.iter().enumerate().map(|(index, gpu)| self.steady_speed(index, gpu));
        Result::<Vec<_>, _>::from_iter(speeds)?.into_iter().min().ok_or(Unreadable::NoResult)
    }

    /// The median of the later half of the readings, when the GPU is hot.
    fn steady_speed(&self, index: usize, gpu: &Gpu) -> Result<Value, Unreadable> {
        let last = gpu.readings.last().ok_or(Unreadable::TooShort(index))?;
        // The first report's time includes starting up, which can cut the speed to a third.
        let maybe_first = self.batch.map_or(gpu.seen_idle || last.percent < 100.0, |batch| last.done <= batch);
        if gpu.readings.len() == 1 && maybe_first {
            return Err(Unreadable::TooShort(index));
        }
        // gpu-burn calls a GPU that hangs OK, and keeps showing its last speed.
        let longest_gap = gpu.readings.windows(2).map(|pair| pair[1].percent - pair[0].percent).fold(0.0, f64::max);
        if self.percent - last.percent > 3.0 * longest_gap + 5.0 {
            return Err(Unreadable::Stalled(index));
        }
        let mut speeds = Vec::from_iter(gpu.readings[gpu.readings.len() / 2..].iter().map(|reading| reading.gflops));
        let middle = (speeds.len() - 1) / 2;
        Ok(*speeds.select_nth_unstable(middle).1)
    }
}
