//! nccl-tests and rccl-tests: the bus bandwidth at the largest message size.
//!
//! The closing average is not used, as the small sizes dominate it. Of out-of-place and in-place the lower counts,
//! since jobs use both.

use std::cmp::Reverse;

use crate::text::{Pattern, pattern};
use crate::{Output, Unreadable, Value};

/// The size, count and type that start a row. Behind another process's text, only a known type will do.
static ROW: Pattern =
    Pattern::new(|| pattern(r"^[0-9]+\s+[0-9]+\s+[a-z]|[0-9]+\s+[0-9]+\s+(?:u?int[0-9]+|half|b?float|double)"));
static DEBUG_LINE: Pattern =
    Pattern::new(|| pattern(r"(?:\[[0-9-]+ [0-9:.]+\] )?\S*:[0-9]+:[0-9]+ \[[0-9-]+\] .*NCCL [A-Z]{4}"));
static VERDICT: Pattern = Pattern::new(|| pattern(r"Out of bounds values\s*:\s*([0-9]+)\s+(OK|FAILED)"));
static AVERAGE: Pattern = Pattern::new(|| pattern(r"^#?\s*Avg bus bandwidth\s*:"));

/// Stands for a cell that NCCL's own logging ran into.
const LOST: &str = "?";

pub fn read(log: &str) -> Result<Output, Unreadable> {
    let mut runs = Vec::new();
    let mut table: Option<Table> = None;
    let mut failure = None;
    let (mut started, mut orphans) = (false, false);
    for line in log.lines() {
        let verdict = VERDICT.captures(line);
        if let Some(columns) = Columns::parse(line) {
            if table.replace(Table::new(columns)).is_some() {
                runs.push(Err(Unreadable::CutShort));
            }
        } else if verdict.is_some() || AVERAGE.is_match(line) {
            if let Some(verdict) = verdict.filter(|verdict| &verdict[2] == "FAILED") {
                failure.get_or_insert(format!("wrong results: {}", &verdict[0]));
            }
            if let Some(table) = table.take() {
                failure = table.wrong_at.map(|size| format!("wrong results with messages of {size} bytes")).or(failure);
                runs.push(table.bandwidth());
            } else if orphans || runs.is_empty() {
                runs.push(Err(Unreadable::StartMissing));
            }
            (started, orphans) = (false, false);
        } else if line.starts_with('#') {
            started |= line.starts_with("# nThread") || line.starts_with("# Collective test starting");
        } else if let Some(table) = &mut table {
            table.add(line);
        } else {
            orphans |= ROW.is_match(line) && line.split_whitespace().count() >= 8;
        }
    }
    if started || table.is_some() {
        runs.push(Err(Unreadable::CutShort));
    }
    let worst =
        Result::<Vec<_>, _>::from_iter(runs).and_then(|runs| runs.into_iter().min().ok_or(Unreadable::NoResult));
    Output::judged(worst.map(|busbw| Output::measured("busbw", busbw, "GB/s")), failure)
        .map_err(|why| why.explained(log, &["Test NCCL failure", "Test CUDA failure", "Test HIP failure"]))
}

/// Positions in a row. They differ by version, collective and option.
struct Columns {
    redop: Option<usize>,
    busbw: Vec<usize>,
    wrong: Vec<usize>,
    /// Up to the last check of the results. Only timings follow it.
    needed: usize,
}

impl Columns {
    fn parse(line: &str) -> Option<Self> {
        let names = Vec::from_iter(line.strip_prefix('#')?.split_whitespace());
        let find = |wanted: &[&str]| Vec::from_iter((0..names.len()).filter(|&at| wanted.contains(&names[at])));
        let busbw = find(&["busbw"]);
        let last = *busbw.last()?;
        let needed = find(&["#wrong", "error", "res"]).into_iter().fold(last, usize::max) + 1;
        (matches!(names[0], "size" | "bytes") && names.len() <= 64).then(|| Self {
            redop: find(&["redop"]).pop(),
            busbw,
            wrong: find(&["#wrong"]),
            needed,
        })
    }
}

struct Table<'a> {
    columns: Columns,
    /// The cells so far of a row that NCCL's logging interrupted.
    partial: Vec<&'a str>,
    /// The largest size and, among its rows for each type and operation, the lowest bandwidth.
    largest: Option<(u64, Reverse<Value>)>,
    /// The largest size whose row could not be read.
    garbled: Option<(u64, String)>,
    wrong_at: Option<u64>,
}

impl<'a> Table<'a> {
    fn new(columns: Columns) -> Self {
        Self { columns, partial: Vec::new(), largest: None, garbled: None, wrong_at: None }
    }

    fn add(&mut self, line: &'a str) {
        let debug = DEBUG_LINE.find(line);
        let mut text = debug.map_or(line, |debug| &line[..debug.start()]);
        if let Some(row) = ROW.find(text) {
            self.end_row();
            text = &text[row.start()..];
        } else if self.partial.is_empty() || text.split_whitespace().next().and_then(Value::parse).is_none() {
            return;
        }
        self.partial.extend(text.split_whitespace().chain(debug.map(|_| LOST)));
        if debug.is_none() {
            self.end_row();
        }
    }

    fn end_row(&mut self) {
        let mut cells = std::mem::take(&mut self.partial);
        let Some(size) = cells.first().and_then(|size| size.parse::<u64>().ok()) else { return };
        // Older versions leave the operation blank for a collective that has none.
        if let Some(at) = self.columns.redop
            && cells.get(at).is_some_and(|cell| cell.parse::<f64>().is_ok())
        {
            cells.insert(at, "");
        }
        let value = |&at: &usize| cells.get(at).copied().and_then(Value::parse);
        let busbw = self.columns.busbw.iter().map(value).min().flatten();
        let Some(busbw) = busbw.filter(|_| self.is_aligned(&cells)) else {
            self.garbled = self.garbled.take().max(Some((size, cells.join(" "))));
            return;
        };
        self.largest = self.largest.max(Some((size, Reverse(busbw))));
        if self.columns.wrong.iter().filter_map(value).any(|wrong| !wrong.is_zero()) {
            self.wrong_at.get_or_insert(size);
        }
    }

    /// A stray or missing cell would turn a timing into a count of wrong results. Counts have no decimals, except in
    /// exponent form.
    fn is_aligned(&self, cells: &[&str]) -> bool {
        let is_count = |cell: &str| matches!(cell, "N/A" | LOST) || cell.contains("e+") || cell.parse::<u64>().is_ok();
        cells.len() >= self.columns.needed && self.columns.wrong.iter().all(|&at| is_count(cells[at]))
    }

    fn bandwidth(mut self) -> Result<Value, Unreadable> {
        self.end_row();
        match (self.largest, self.garbled) {
            (largest, Some((size, row))) if largest.is_none_or(|(read, _)| size >= read) => {
                Err(Unreadable::garbled(&row))
            }
            (Some((_, Reverse(busbw))), _) if busbw.is_zero() => Err(Unreadable::ZeroBandwidth),
            (Some((_, Reverse(busbw))), _) => Ok(busbw),
            (None, _) => Err(Unreadable::NoResult),
        }
    }
}
