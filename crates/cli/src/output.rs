//! `-o`, standard output, and asking before a change.

use std::io::{BufRead, ErrorKind, IsTerminal, Write};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::screen::{Screen, clean};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Output {
    /// How to print. wide leaves nothing out
    #[arg(short = 'o', long = "output", value_enum, ignore_case = true, default_value_t)]
    pub format: Format,
}

impl Output {
    pub fn is_wide(self) -> bool {
        self.format == Format::Wide
    }

    pub fn is_for_people(self) -> bool {
        matches!(self.format, Format::Table | Format::Wide)
    }

    /// `value` for a program, or what `draw` makes of it for a person.
    pub fn render(self, value: &impl Serialize, draw: impl FnOnce(&mut Screen)) -> Result<String> {
        Ok(match self.format {
            Format::Json => clean(&serde_json::to_string_pretty(value)?) + "\n",
            Format::Yaml => clean(&serde_saphyr::to_string(value)?),
            Format::Table | Format::Wide => Screen::drawn(draw).trim_end().to_owned() + "\n",
        })
    }

    pub fn show(self, value: &impl Serialize, draw: impl FnOnce(&mut Screen)) -> Result<()> {
        print(&self.render(value, draw)?).map(drop)
    }
}

/// Styles reach only a terminal, and not one that sets NO_COLOR. False if the reader has gone, as `head` does.
pub fn print(text: &str) -> Result<bool> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short = 'y', long = "yes", visible_alias = "confirm")]
    pub yes: bool,
}

impl Consent {
    /// Succeeds if the person agrees to `question`. A refusal is an error, so that a script stops there.
    pub fn ask(self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        eprint!("{} [y/N] ", clean(question));
        let mut answer = String::new();
        let has_ended = std::io::stdin().lock().read_line(&mut answer)? == 0;
        if has_ended || !std::io::stdin().is_terminal() {
            eprintln!();
        }
        ensure!(!has_ended, "nobody answered, so nothing was changed; pass -y to go ahead without asking");
        ensure!(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}
