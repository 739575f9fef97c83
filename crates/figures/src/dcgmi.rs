//! `dcgmi diag`, as a table or JSON: whether a test failed, and whether the hardware is to blame.

mod blame;
mod report;
mod table;

use crate::{Output, Unreadable};

/// One test of a run that ended.
#[derive(Default)]
struct Test {
    name: String,
    /// It checks the installation, and puts no load on the GPU.
    deployment: bool,
    status: Status,
    /// Such as `GPU 3`.
    failed_on: Vec<String>,
    messages: Vec<Message>,
}

/// In order of precedence among a test's GPUs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(ascii_case_insensitive)]
enum Status {
    #[default]
    #[strum(serialize = "Not Run")]
    NotRun,
    Skip,
    Pass,
    Warn,
    Fail,
}

#[derive(Default)]
struct Message {
    entity: Option<String>,
    text: String,
    /// Only in JSON, since DCGM 3.3.
    code: Option<blame::Code>,
}

type Run = Result<Vec<Test>, Unreadable>;

pub fn read(log: &str) -> Result<Output, Unreadable> {
    let runs = Vec::from_iter(report::runs(log).into_iter().chain(table::runs(log)));
    let failed = || runs.iter().flatten().flatten().filter(|test| test.status == Status::Fail);
    if let Some(fault) = failed().find_map(Test::hardware_fault) {
        return Ok(Output::failed(&fault));
    }
    if let Some(test) = failed().next() {
        return Err(Unreadable::could_not_run(&test.describe(test.messages.first())));
    }
    if runs.is_empty() {
        return Err(Unreadable::NoResult.explained(log, &["PARSE ERROR"]));
    }
    for run in runs {
        // A sound installation says nothing about the tests that were asked for on top of it.
        let (deployment, load): (Vec<_>, Vec<_>) =
            run?.into_iter().filter(|test| test.status != Status::NotRun).partition(|test| test.deployment);
        let asked = if load.is_empty() { deployment } else { load };
        if asked.iter().all(|test| test.status == Status::Skip) {
            return Err(Unreadable::AllSkipped);
        }
    }
    Ok(Output::default())
}

impl Test {
    fn hardware_fault(&self) -> Option<String> {
        if self.messages.is_empty() {
            return (!self.deployment).then(|| self.describe(None));
        }
        let message = self.messages.iter().find(|message| blame::is_hardware(message, self.deployment))?;
        Some(self.describe(Some(message)))
    }

    fn describe(&self, message: Option<&Message>) -> String {
        let place = message.and_then(|message| message.entity.clone()).unwrap_or_else(|| self.failed_on.join(", "));
        let place = if place.is_empty() { place } else { format!(" on {place}") };
        let text = message.map(|message| format!(": {}", message.text)).unwrap_or_default();
        format!("{} failed{place}{text}", self.name)
    }
}
