//! `ib_write_bw`: the average bandwidth at the largest message size, on the slowest device.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::text::{Pattern, is_integer, pattern};
use crate::{Output, Unreadable, Value};

static HEADER: Pattern = Pattern::new(|| pattern(r"^(#bytes.*)BW average\[([^\]]*)\]"));
static DEVICE: Pattern = Pattern::new(|| pattern(r"(?:^|\s)Device\s*:\s*([!-~]{1,64})"));

const ERRORS: [&str; 6] =
    ["Couldn't ", "Unable to ", "Failed to ", "Completion with error", "No IB devices found", "Did not detect devices"];

pub fn read(log: &str) -> Result<Output, Unreadable> {
    // Only with `--data_validation` does perftest look at what arrived.
    let failure = log.lines().find(|line| line.starts_with("VALIDATION: FAILED"));
    let bandwidth = slowest(log).map(|bandwidth| Output::measured("bandwidth", bandwidth, "Gb/s"));
    Output::judged(bandwidth, failure.map(Into::into)).map_err(|why| why.explained(log, &ERRORS))
}

/// The two ends of a loopback test share a log, so tables are counted and not expected to follow one another.
fn slowest(log: &str) -> Result<Value, Unreadable> {
    let mut largest = BTreeMap::new();
    let mut columns = None;
    let mut device = "";
    let (mut titles, mut tables, mut rows, mut closed) = (0, 0, 0, 0);
    let mut lines = log.lines().peekable();
    while let Some(line) = lines.next() {
        if let Some(header) = Columns::parse(line) {
            columns = Some(header?);
            tables += 1;
        } else if is_title(line) {
            titles += 1;
        } else if let Some(name) = DEVICE.captures(line).and_then(|found| found.get(1)) {
            device = name.as_str();
        } else if line.starts_with("----------") {
            let opens = |next: &&str| is_title(next) || next.starts_with("local address") || next.starts_with("#bytes");
            if closed < tables.min(rows) && !lines.peek().is_some_and(opens) {
                closed += 1;
            }
        } else if let Some(columns) = columns.as_ref().filter(|_| closed < tables && is_row(line)) {
            let (size, average) = columns.row(line).ok_or_else(|| Unreadable::garbled(line))?;
            let best = largest.entry(device).or_insert((size, Reverse(average)));
            *best = (size, Reverse(average)).max(*best);
            rows += 1;
        }
    }
    if closed < tables.max(titles) {
        return Err(Unreadable::CutShort);
    }
    match largest.into_values().map(|(_, Reverse(average))| average).min() {
        None => Err(Unreadable::NoResult),
        Some(average) if average.is_zero() => Err(Unreadable::ZeroBandwidth),
        Some(average) => Ok(average),
    }
}

fn is_title(line: &str) -> bool {
    line.ends_with(" BW Test")
}

fn is_row(line: &str) -> bool {
    let mut cells = line.split_whitespace();
    cells.next().is_some_and(is_integer)
        && cells.next().is_some_and(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
}

struct Columns {
    average: usize,
    has_rate: bool,
    to_gigabits: f64,
}

impl Columns {
    fn parse(line: &str) -> Option<Result<Self, Unreadable>> {
        let (_, [before, unit]) = HEADER.captures(line)?.extract();
        let to_gigabits = match unit {
            "Gb/sec" => 1.0,
            // perftest has always divided by 2²⁰. Newer versions only corrected the label.
            "MB/sec" | "MiB/sec" => 1_048_576.0 * 8.0 / 1e9,
            _ => return Some(Err(Unreadable::garbled(line))),
        };
        let average = before.matches('#').count() + before.matches("BW peak").count();
        Some(Ok(Self { average, has_rate: line.contains("MsgRate"), to_gigabits }))
    }

    fn row(&self, line: &str) -> Option<(u64, Value)> {
        let cells = Vec::from_iter(line.split_whitespace());
        // Without the last cell there is no telling which one was lost.
        cells.get(self.average + usize::from(self.has_rate))?;
        let average: f64 = cells.get(self.average)?.parse().ok()?;
        Some((cells.first()?.parse().ok()?, Value::new(average * self.to_gigabits)?))
    }
}
