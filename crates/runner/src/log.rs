//! Logs on the host, which outlast the pod.

use std::fs::File;
use std::io;
use std::path::Path;

use fs_err::os::unix::fs::OpenOptionsExt;
use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::{files, say};

const KEPT: usize = 5;
const TIME: &str = "%Y-%m-%d-%H%M%S";

/// Opens `<stem>-<time>.log`, and removes the oldest of its kind. A host whose log disk is full is still worked on.
pub fn open(stem: &Path) -> Option<File> {
    try_open(stem).inspect_err(|error| say(format_args!("warning: keeping no log on the host: {error}"))).ok()
}

fn try_open(stem: &Path) -> io::Result<File> {
    let (folder, stem) = (files::folder_of(stem), stem.file_name().unwrap_or_default().to_string_lossy());
    let name = format!("{stem}-{}.log", Timestamp::now().strftime(TIME));
    fs_err::create_dir_all(folder)?;
    let others = fs_err::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    for old in surplus(&stem, others.filter(|other| *other != name)) {
        files::remove(&folder.join(&old))?;
        // NodeWright's older agent kept stderr apart.
        files::remove(&folder.join(old + ".err"))?;
    }
    // One script may serve several steps within a second.
    Ok(fs_err::OpenOptions::new().create(true).append(true).mode(0o600).open(folder.join(name))?.into_parts().0)
}

/// The logs that have to go to make room for a new one.
fn surplus(stem: &str, names: impl Iterator<Item = String>) -> Vec<String> {
    let time =
        |name: &str| DateTime::strptime(TIME, name.strip_prefix(stem)?.strip_prefix('-')?.strip_suffix(".log")?).ok();
    let mut logs: Vec<_> = names.filter(|name| time(name).is_some()).collect();
    logs.sort();
    logs.truncate(logs.len().saturating_sub(KEPT - 1));
    logs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_steps_own_oldest_logs_go() {
        let own = (1..=6).rev().map(|day| format!("run-2026-01-0{day}-120000.log"));
        let others = ["run-check-2020-01-01-120000.log", "run-notes.log"].map(str::to_owned);
        assert_eq!(surplus("run", own.chain(others)), ["run-2026-01-01-120000.log", "run-2026-01-02-120000.log"]);
    }
}
