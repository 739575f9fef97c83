//! Text for a terminal. Whatever is put on a [`Screen`] is cleaned first, so no monitor's message can steer one.

use std::fmt::{Display, Write as _};
use std::io::Write as _;

use clap::builder::styling::{AnsiColor, Style};
use jiff::{SignedDuration, Timestamp};
use tabwriter::TabWriter;

use crate::view::State;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// `text` without what would steer a terminal or reorder a line. Line ends stay.
pub fn clean(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() && c != '\n' || reorders(c), "\u{fffd}")
}

/// Some words in one style.
#[derive(Clone, Debug)]
pub struct Span(pub Style, pub String);

impl<T: Into<String>> From<T> for Span {
    fn from(text: T) -> Self {
        Self(PLAIN, text.into())
    }
}

pub fn span(style: Style, text: impl Into<String>) -> Span {
    Span(style, text.into())
}

pub fn state(state: State) -> Span {
    let style = match state {
        State::InService => GOOD,
        State::Waiting => PLAIN,
        State::Updating | State::Draining | State::Repairing => BUSY,
        State::Drifted | State::Unavailable | State::Held | State::Parked => WARNING,
        State::Faulty | State::NeedsPerson => BAD,
    };
    span(style, state.as_str())
}

pub struct Screen(String);

fn join(spans: impl IntoIterator<Item = Span>, separator: &str) -> String {
    let mut line = String::new();
    for (index, Span(style, text)) in spans.into_iter().enumerate() {
        let text = clean(&text.replace(['\n', '\t'], " "));
        _ = write!(line, "{}{style}{text}{style:#}", if index == 0 { "" } else { separator });
    }
    line + "\n"
}

impl Screen {
    /// What `draw` puts on a screen, with its styles, which only a terminal gets.
    pub fn drawn(draw: impl FnOnce(&mut Self)) -> String {
        let mut screen = Self(String::new());
        draw(&mut screen);
        screen.0
    }

    /// Says how many of `count` rows a list has left out, if any.
    pub fn more(&mut self, indent: &str, count: usize, limit: usize) {
        if count > limit {
            self.line(span(DIM, format!("{indent}and {} more; -o wide shows all", count - limit)));
        }
    }

    pub fn line(&mut self, text: impl Into<Span>) {
        self.spans([text.into()]);
    }

    /// One line, with nothing between the spans.
    pub fn spans(&mut self, spans: impl IntoIterator<Item = Span>) {
        self.0 += &join(spans, "");
    }

    /// An empty line, unless this is the top or there is one already.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Columns three spaces apart, as kubectl's are. With no headings, there is no line for them.
    pub fn table(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<Span>>) {
        let headings = (!headings.is_empty())
            .then(|| headings.iter().filter(|it| !it.is_empty()).map(|it| span(DIM, *it)).collect());
        let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(3).ansi(true);
        // Writing to memory cannot fail.
        headings.into_iter().chain(rows).for_each(|row| _ = table.write_all(join(row, "\t").as_bytes()));
        let text = table.into_inner().unwrap_or_default();
        String::from_utf8_lossy(&text).lines().for_each(|line| _ = writeln!(self.0, "{}", line.trim_end()));
    }

    pub fn warnings(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.spans([span(WARNING, "Warning: "), format!("{warning}.").into()]));
        self.gap();
    }
}

/// In two units at most, as kubectl gives an age.
pub fn duration(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let two = |big: i64, small: i64, units: [char; 2]| match seconds % big / small {
        0 => format!("{}{}", seconds / big, units[0]),
        rest => format!("{}{}{rest}{}", seconds / big, units[0], units[1]),
    };
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => two(60, 1, ['m', 's']),
        3600..86400 => two(3600, 60, ['h', 'm']),
        _ => two(86400, 3600, ['d', 'h']),
    }
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    duration(now.duration_since(since))
}

pub fn counted(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}

/// With commas between them.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first `limit` of `names`, and how many more there are.
pub fn some_of(names: impl ExactSizeIterator<Item = impl Display>, limit: usize) -> String {
    let (more, named) = (names.len().saturating_sub(limit), listed(names.take(limit)));
    if more == 0 { named } else { format!("{named} and {more} more") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_from_outside_steers_the_terminal_or_breaks_a_row() {
        let row = vec!["a\x1b]0;x\x07\u{9b}2J\u{202e}".into(), "b\tc\nd\r".into()];
        let text = Screen::drawn(|screen| screen.table(&[], [row]));
        assert_eq!(text, "a\u{fffd}]0;x\u{fffd}\u{fffd}2J\u{fffd}   b c d\u{fffd}\n");
    }

    #[test]
    fn a_duration_has_two_units_at_most() {
        let texts = [-5, 59, 60, 3599, 3660, 90000].map(|seconds| duration(SignedDuration::from_secs(seconds)));
        assert_eq!(texts, ["0s", "59s", "1m", "59m59s", "1h1m", "1d1h"]);
    }
}
