//! nvbandwidth, as text or JSON: the lowest cell of each bandwidth test.
//!
//! A bidirectional test between GPUs has a matrix for each direction and one for their sum, so its figure is the
//! slower direction.

use std::collections::BTreeMap;

use crate::json::{self, list, scalar};
use crate::output::is_figure_name;
use crate::text::{Pattern, is_integer, pattern};
use crate::{Figure, MAX_FIGURES, Output, Unreadable, Value};

static VERSION: Pattern = Pattern::new(|| pattern(r"^nvbandwidth Version:\s*v?(?:([0-9]+)\.([0-9]+))?"));

/// A copy that arrived changed, or an error that only hardware causes. nvbandwidth exits at once on each.
const FAULTS: [&str; 3] =
    ["Invalid value when checking the pattern", "CUDA_ERROR_ECC_UNCORRECTABLE", "CUDA_ERROR_NVLINK_UNCORRECTABLE"];

pub fn read(log: &str) -> Result<Output, Unreadable> {
    if let Some(fault) = log.lines().find_map(|line| FAULTS.iter().find_map(|fault| line.get(line.find(fault)?..))) {
        return Ok(Output::failed(&format!("a copy failed: {}", fault.trim_end_matches(['"', ',']))));
    }
    let mut cases = Cases::default();
    for report in json::reports(log, &["nvbandwidth"]) {
        cases.add_json(&report?["nvbandwidth"])?;
    }
    cases
        .add_text(log)
        .and_then(|()| cases.output())
        .map_err(|why| why.explained(log, &["in expression", "CUDA_ERROR"]))
}

#[derive(Default)]
struct Cases {
    lowest: BTreeMap<String, Value>,
    waived: bool,
    latency: bool,
}

/// How far the text of one test has got.
enum Text<'a> {
    Between,
    Running(&'a str),
    Titled(&'a str),
    Matrix {
        case: &'a str,
        columns: usize,
        rows: usize,
    },
    /// Another matrix of the same test may follow.
    Summed(&'a str),
}

impl Cases {
    fn add_json(&mut self, report: &serde_json::Value) -> Result<(), Unreadable> {
        if let Some(error) = report["error"].as_str() {
            return Err(Unreadable::could_not_run(error));
        }
        for case in list(&report["testcases"]) {
            let field = |key| case[key].as_str().unwrap_or_default();
            match field("status") {
                "Waived" => self.waived = true,
                "Passed" if !field("bandwidth_description").contains("GB/s") => self.latency = true,
                "Passed" => {
                    for row in list(&case["bandwidth_matrix"]) {
                        for cell in list(row) {
                            self.add_cell(field("name"), &scalar(cell).unwrap_or_default())?;
                        }
                    }
                }
                status => {
                    return Err(Unreadable::could_not_run(&format!("{}: {status} {}", field("name"), field("error"))));
                }
            }
        }
        Ok(())
    }

    fn add_text(&mut self, log: &str) -> Result<(), Unreadable> {
        let mut state = Text::Between;
        let mut version = None;
        let mut awaits_note = false;
        for line in log.lines() {
            let idle = matches!(state, Text::Between | Text::Summed(_));
            // Before 0.6 nothing marks the end of a run, so the end of a test has to do.
            let has_note = |version: Option<(u32, u32)>| version.is_none_or(|version| version >= (0, 6));
            let running = line.strip_prefix("Running ").and_then(|rest| rest.strip_suffix('.'));
            if let Some(banner) = VERSION.captures(line) {
                if awaits_note || !idle {
                    return Err(Unreadable::CutShort);
                }
                let part = |at| banner.get(at)?.as_str().parse().ok();
                version = part(1).zip(part(2));
                awaits_note = has_note(version);
            } else if let Some(case) = running.filter(|case| is_figure_name(case) && case.contains('_')) {
                if !idle {
                    return Err(Unreadable::CutShort);
                }
                awaits_note = has_note(version);
                state = Text::Running(case);
            } else if line.starts_with("NOTE: The reported results") {
                awaits_note = false;
            } else if line.starts_with("Waived:") || line.starts_with("Waiving ") {
                self.waived = true;
            } else if line.starts_with("ERROR: Testcase")
                || !idle && (line.starts_with("ERROR:") || line.starts_with("Error:"))
            {
                return Err(Unreadable::could_not_run(line));
            } else {
                state = self.advance(state, line, version == Some((0, 1)))?;
            }
        }
        if awaits_note || !matches!(state, Text::Between | Text::Summed(_)) {
            Err(Unreadable::CutShort)
        } else {
            Ok(())
        }
    }

    /// Version 0.1 has `zero_is_blank`: it prints 0.00 where later ones print N/A.
    fn advance<'a>(&mut self, state: Text<'a>, line: &str, zero_is_blank: bool) -> Result<Text<'a>, Unreadable> {
        let cells = Vec::from_iter(line.split_whitespace());
        let is_sum = line.starts_with("SUM ") || line.starts_with("&&&& PERF ");
        let numbered = line.starts_with(|c: char| c.is_ascii_digit());
        Ok(match state {
            Text::Running(case) | Text::Summed(case) if line.ends_with("(GB/s)") => Text::Titled(case),
            Text::Running(case) if is_sum && case.contains("latency") => {
                self.latency = true;
                Text::Between
            }
            Text::Titled(case) if cells.iter().all(|cell| is_integer(cell)) => {
                Text::Matrix { case, columns: cells.len(), rows: 0 }
            }
            Text::Matrix { case, rows: 1.., .. } if is_sum => Text::Summed(case),
            Text::Matrix { case, columns, rows } if numbered => {
                // Only a test between nodes labels its rows with more than a number.
                let label = cells.len().saturating_sub(columns);
                if label == 0 || label > 1 && !case.starts_with("multinode") {
                    return Err(Unreadable::garbled(line));
                }
                for (column, &cell) in cells[label..].iter().enumerate() {
                    let diagonal = column == rows && case.contains("device_to_device");
                    if cell != "0.00" || !(zero_is_blank || diagonal) {
                        self.add_cell(case, cell)?;
                    }
                }
                Text::Matrix { case, columns, rows: rows + 1 }
            }
            _ if is_sum && !matches!(state, Text::Between) => return Err(Unreadable::garbled(line)),
            _ => state,
        })
    }

    fn add_cell(&mut self, case: &str, cell: &str) -> Result<(), Unreadable> {
        if cell == "N/A" {
            return Ok(());
        }
        let value = Value::parse(cell).filter(|value| !value.is_zero() && is_figure_name(case));
        let value = value.ok_or_else(|| Unreadable::garbled(&format!("{case} {cell}")))?;
        self.lowest.entry(case.into()).and_modify(|lowest| *lowest = value.min(*lowest)).or_insert(value);
        Ok(())
    }

    /// Of too many tests, those of the copy engines are kept, then the first by name. A full run has 16 of those.
    fn output(self) -> Result<Output, Unreadable> {
        match self {
            Self { ref lowest, .. } if !lowest.is_empty() => {}
            Self { latency: true, .. } => return Err(Unreadable::OnlyLatencies),
            Self { waived: true, .. } => return Err(Unreadable::AllSkipped),
            _ => return Err(Unreadable::NoResult),
        }
        let (engines, others): (Vec<_>, Vec<_>) = self.lowest.into_iter().partition(|(case, _)| case.ends_with("_ce"));
        let kept = engines.into_iter().chain(others).take(MAX_FIGURES);
        let figures = kept.map(|(case, value)| (case, Figure { value, unit: "GB/s".into() })).collect();
        Ok(Output { figures, failure: None })
    }
}
