//! What a log says, or why it says nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Value;
use crate::text::excerpt;

/// The most figures of one run.
pub const MAX_FIGURES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Figure {
    pub value: Value,
    /// At most 16 printable ASCII bytes. May be empty.
    pub unit: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Output {
    /// Names are at most 63 bytes of `[a-z0-9_]`.
    pub figures: BTreeMap<String, Figure>,
    /// The test itself found the hardware wrong. One line of at most 200 characters, safe to print.
    pub failure: Option<String>,
}

impl Output {
    pub(crate) fn measured(name: &str, value: Value, unit: &str) -> Self {
        Self { figures: [(name.into(), Figure { value, unit: unit.into() })].into(), failure: None }
    }

    pub(crate) fn failed(failure: &str) -> Self {
        Self { figures: BTreeMap::new(), failure: Some(excerpt(failure)) }
    }

    /// A failure stands even if the figures beside it cannot be read.
    pub(crate) fn judged(figures: Result<Self, Unreadable>, failure: Option<String>) -> Result<Self, Unreadable> {
        let Some(failure) = failure else { return figures };
        Ok(Self { figures: figures.unwrap_or_default().figures, ..Self::failed(&failure) })
    }
}

pub(crate) fn is_figure_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

/// Neither a pass nor a hardware fault. Text quoted from the log is one short line, safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the log has no result; check the test's command and its format")]
    NoResult,
    #[error("the log ends before the test does; check whether the test crashed or needs more time")]
    CutShort,
    #[error("the log has no closing `haulout: done`; print it last, and check whether the test crashed")]
    NotDone,
    #[error("the start of the results is missing from the log; make the test print less")]
    StartMissing,
    #[error("the test could not run ({0}); check its image, arguments and access to the devices")]
    CouldNotRun(String),
    #[error("every test was skipped; choose tests that this hardware supports")]
    AllSkipped,
    #[error("only latencies were measured; add a bandwidth test")]
    OnlyLatencies,
    #[error("the result `{0}` makes no sense; check that nothing else writes to the log")]
    Garbled(String),
    #[error("the report is not valid JSON; check that the test finished and that nothing else writes to the log")]
    BrokenJson,
    #[error("the bandwidth is zero; test at least two devices, with large messages")]
    ZeroBandwidth,
    #[error("GPU {0} never reached a steady speed; run the test for longer")]
    TooShort(usize),
    #[error("GPU {0} stopped reporting before the end; look for a hang in the node's kernel log")]
    Stalled(usize),
    #[error("the line `{line}` is malformed; {remedy}")]
    Malformed { line: String, remedy: &'static str },
    #[error("the test reports more than {MAX_FIGURES} figures; report fewer")]
    TooManyFigures,
}

impl Unreadable {
    pub(crate) fn could_not_run(message: &str) -> Self {
        Self::CouldNotRun(excerpt(message))
    }

    pub(crate) fn garbled(line: &str) -> Self {
        Self::Garbled(excerpt(line))
    }

    /// Gives the tool's own error, where it printed one, as the reason for a missing result.
    pub(crate) fn explained(self, log: &str, errors: &[&str]) -> Self {
        if !matches!(self, Self::NoResult | Self::CutShort) {
            return self;
        }
        let shell = ["error while loading shared libraries", "command not found"];
        let error = log.lines().find(|line| errors.iter().chain(&shell).any(|error| line.contains(error)));
        error.map_or(self, Self::could_not_run)
    }
}
