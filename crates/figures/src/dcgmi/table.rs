//! The table that `dcgmi diag` prints.

use std::collections::BTreeSet;

use super::{Message, Run, Status, Test};
use crate::Unreadable;
use crate::text::{Pattern, pattern};

/// `Pass`, DCGM 3's `Fail - GPUs: 0, 1`, or DCGM 4's `GPU0: Fail`.
static RESULT: Pattern =
    Pattern::new(|| pattern(r"^(?:([A-Za-z_ ]+[0-9]+): )?(Pass|Fail|Warn|Skip|Not Run)(?:\s+- (.*))?$"));
static SECTION: Pattern = Pattern::new(|| pattern(r"^[|+]-+\s+([A-Za-z]+)\s+-"));
static RULE: Pattern = Pattern::new(|| pattern(r"^\+-+\+-+\+$"));

/// Messages wrap after this many bytes, wherever that falls.
const WRAP: usize = 45;

pub fn runs(log: &str) -> Vec<Run> {
    let mut runs = Vec::new();
    let mut table: Option<Table> = None;
    let mut no_connection = None;
    let (mut announced, mut iterating) = (false, false);
    for line in log.lines() {
        let row = cells(line);
        if row.is_some_and(|(name, text)| name == "Diagnostic" && text.trim() == "Result") {
            runs.extend(table.replace(Table::default()).map(|_| Err(Unreadable::CutShort)));
            (announced, no_connection) = (false, None);
        } else if let Some(ended) = table.take_if(|_| RULE.is_match(line)) {
            runs.push(ended.finish());
        } else if let Some(table) = &mut table {
            if let Some(section) = SECTION.captures(line).and_then(|found| found.get(1)) {
                table.section = section.as_str();
            } else if let Some((name, text)) = row.filter(|_| table.section != "Metadata") {
                table.add(name, text);
            }
        } else if line.starts_with("Error:") && line.contains("connect") {
            // A script may try again until the host engine is up.
            no_connection.get_or_insert(line);
        } else if line.starts_with("Error:") || line.starts_with("Aborting the iterative runs") {
            runs.push(Err(Unreadable::could_not_run(line)));
        } else {
            announced |= line.starts_with("Successfully ran diagnostic");
            iterating = (iterating || line.starts_with("Running iteration ")) && !line.starts_with("Passed all ");
        }
    }
    runs.extend(no_connection.map(|line| Err(Unreadable::could_not_run(line))));
    if announced || iterating || table.is_some() {
        runs.push(Err(Unreadable::CutShort));
    }
    runs
}

/// The second cell keeps a leading space of its own, which is part of a wrapped message.
fn cells(line: &str) -> Option<(&str, &str)> {
    let (name, text) = line.strip_prefix('|')?.split_once('|')?;
    let text = text.rsplit_once('|').map_or(text, |(text, _)| text);
    Some((name.trim(), text.strip_prefix(' ').unwrap_or(text).trim_end()))
}

/// `GPU3` as `GPU 3`.
fn entity(label: &str) -> String {
    let (group, id) = label.split_at(label.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    format!("{} {id}", group.trim())
}

#[derive(Default)]
struct Table<'a> {
    section: &'a str,
    tests: Vec<Test>,
    /// A row without a name continues the last test's last message.
    in_message: bool,
    garbled: Option<Unreadable>,
}

impl Table<'_> {
    fn add(&mut self, name: &str, text: &str) {
        let (kind, about) = name.split_once(':').map_or((name, None), |(kind, label)| (kind, Some(entity(label))));
        let is_message = matches!(kind, "Warning" | "Error" | "Info");
        if !is_message && !name.is_empty() {
            self.tests.push(Test { name: name.into(), deployment: self.section == "Deployment", ..Test::default() });
        }
        let Some(test) = self.tests.last_mut() else { return };
        let result = RESULT.captures(text.trim()).filter(|_| !is_message);
        if let Some(result) = result.filter(|result| !name.is_empty() || result.get(1).or(result.get(3)).is_some()) {
            self.in_message = false;
            let status = result[2].parse().unwrap_or_default();
            // DCGM 4 shows a GPU's warning as `Fail`. Only the test's own row tells them apart.
            if result.get(1).is_none() || test.status != Status::Warn {
                test.status = test.status.max(status);
            }
            if status == Status::Fail {
                test.failed_on.extend(result.get(1).map(|label| entity(label.as_str())));
                test.failed_on
                    .extend(result.get(3).map(|gpus| gpus.as_str().replace(':', "").replace("All", "all GPUs")));
            }
            return;
        }
        if is_message {
            self.in_message = kind != "Info";
            test.messages.extend(self.in_message.then(|| Message { entity: about, ..Message::default() }));
        } else if !name.is_empty() {
            self.in_message = false;
            self.garbled.get_or_insert_with(|| Unreadable::garbled(&format!("{name}: {text}")));
        }
        if let Some(message) = test.messages.last_mut().filter(|_| self.in_message) {
            message.text.extend([text, if text.len() < WRAP { " " } else { "" }]);
        }
    }

    fn finish(mut self) -> Run {
        for test in &mut self.tests {
            let failed = BTreeSet::from_iter(&test.failed_on);
            test.messages.retain(|message| {
                failed.is_empty() || message.entity.as_ref().is_none_or(|entity| failed.contains(entity))
            });
        }
        self.garbled.map_or(Ok(self.tests), Err)
    }
}
