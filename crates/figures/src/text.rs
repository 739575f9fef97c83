//! Takes from a log what terminals and launchers add, and makes parts of it safe to quote.

use std::sync::LazyLock;

use regex::Regex;

pub type Pattern = LazyLock<Regex>;

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("patterns are constants")
}

/// Colours, byte order marks and mpirun's tags. A tag also lands inside a line that was written in parts.
static MARKUP: Pattern =
    Pattern::new(|| pattern(r"\x1b\[[0-?]*[ -/]*[@-~]|\u{feff}|(?:\[[^\[\] ]+\])+<std(?:out|err)>:"));

/// A container runtime's timestamp, then the rank from `srun --label` or MPICH.
static PREFIX: Pattern = Pattern::new(|| {
    pattern(r"^(?:[0-9-]{10}T[0-9:.+Z-]+(?: std(?:out|err) F)?(?: +|$))?(?:(?:[0-9]+:|\[[0-9]+\])(?: |$))?")
});

/// Lines are trimmed, never empty, and end in `\n`. Each redraw of a progress line becomes a line.
pub fn clean(text: &str) -> String {
    let mut log = String::with_capacity(text.len());
    for line in text.split(['\n', '\r']) {
        let line = MARKUP.replace_all(line, "").replace('\u{a0}', " ");
        let line = PREFIX.replace(line.trim(), "");
        let line = line.trim_start();
        if !line.is_empty() {
            log.extend([line, "\n"]);
        }
    }
    log
}

/// One line of at most 200 characters, with nothing that moves the cursor or reorders text.
pub fn excerpt(text: &str) -> String {
    const MAX: usize = 200;
    let is_gap = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let line = Vec::from_iter(text.split(is_gap).filter(|word| !word.is_empty())).join(" ");
    if line.chars().count() <= MAX { line } else { line.chars().take(MAX - 1).chain(['…']).collect() }
}

pub fn is_integer(word: &str) -> bool {
    word.parse::<u64>().is_ok()
}
