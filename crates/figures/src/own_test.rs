//! The `haulout:` lines of a user's own test.

use crate::output::is_figure_name;
use crate::text::excerpt;
use crate::{Figure, MAX_FIGURES, Output, Unreadable, Value};

pub fn read(log: &str) -> Result<Output, Unreadable> {
    let mut output = Output::default();
    let (mut done, mut skipped) = (false, None);
    for line in log.lines() {
        let Some((_, statement)) = line.split_once("haulout:").filter(|(prefix, _)| is_label(prefix)) else { continue };
        let malformed = |remedy| Unreadable::Malformed { line: excerpt(line), remedy };
        match Vec::from_iter(statement.split_whitespace()).as_slice() {
            ["done"] => done = true,
            ["fail", text @ ..] if !text.is_empty() => {
                let text = Some(excerpt(&text.join(" "))).filter(|text| !text.is_empty());
                output.failure.get_or_insert(text.ok_or_else(|| malformed("say what failed"))?);
            }
            ["skip", text @ ..] if !text.is_empty() => skipped = Some(Unreadable::could_not_run(&text.join(" "))),
            ["figure", name, value, unit @ ..] if unit.len() <= 1 => {
                let figure = figure(name, value, unit.first().unwrap_or(&"")).map_err(malformed)?;
                let lowest = output.figures.entry((*name).into()).or_insert_with(|| figure.clone());
                if lowest.unit != figure.unit {
                    return Err(malformed("give a figure the same unit each time"));
                }
                lowest.value = lowest.value.min(figure.value);
                if output.figures.len() > MAX_FIGURES {
                    return Err(Unreadable::TooManyFigures);
                }
                // Another rank or run is still going.
                done = false;
            }
            _ => {
                return Err(malformed(
                    "write `figure NAME VALUE [UNIT]`, `fail TEXT`, `skip TEXT` or `done` after `haulout:`",
                ));
            }
        }
    }
    match skipped.or((!done).then_some(Unreadable::NotDone)).filter(|_| output.failure.is_none()) {
        Some(why) => Err(why),
        None => Ok(output),
    }
}

/// Whether a launcher or logger put this before the line. A shell's trace of `echo haulout: fail` must not count.
fn is_label(prefix: &str) -> bool {
    let is_part = |word: &str| {
        word.ends_with([':', ']', '>', '|', '.'])
            || word.starts_with(|c: char| c == '[' || c.is_ascii_digit())
            || matches!(word, "-" | "DEBUG" | "INFO" | "WARN" | "WARNING" | "ERROR")
    };
    prefix.split_whitespace().all(is_part)
}

fn figure(name: &str, value: &str, unit: &str) -> Result<Figure, &'static str> {
    if !is_figure_name(name) {
        return Err("use a name of at most 63 lower-case letters, digits and underscores");
    }
    // In `1 234` the second half is not a unit.
    let value = Value::parse(value).filter(|_| Value::parse(unit).is_none());
    let value = value.ok_or("use a number from 0 to 1e12, such as 1234.5")?;
    if unit.len() > 16 || !unit.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("use a unit of at most 16 printable ASCII characters");
    }
    Ok(Figure { value, unit: unit.into() })
}
