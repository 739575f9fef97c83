//! Every state folder in `tests/fixtures` opens whole. A fixture never changes: add another.

use std::fs;
use std::path::Path;

use haulout_api::fleet_policy::Monitors;
use haulout_health::{Ledger, Monitor};
use haulout_monitors::patterns::Memory;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::journal::{self, Cursor, Journal};
use crate::metrics::Metrics;
use crate::state_dir::StateDir;
use crate::surroundings::SETTINGS;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

fn version_1() -> TempDir {
    let folder = TempDir::new().unwrap();
    copy(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/state-v1")), folder.path());
    folder
}

/// Notes that do not parse are silently learned again, so each owner's type must be tried on them.
fn notes<T: DeserializeOwned + Serialize>(ledger: &Ledger, owner: impl ToString) -> (String, Value) {
    (owner.to_string(), json!(ledger.notes::<T>(&owner.to_string())))
}

#[test]
fn the_ledger_and_every_monitors_notes_open_whole() {
    let folder = version_1();
    let on_disk = || serde_json::from_slice::<Value>(&fs::read(folder.path().join("state.json")).unwrap()).unwrap();
    let (stored, (dir, ledger)) = (on_disk(), StateDir::open(folder.path(), "gpu-node-1").unwrap());
    dir.save(&ledger).unwrap();
    assert_eq!(on_disk(), stored);

    let nic = haulout_monitors::nic::Judge::new(Monitors::default().nic.settings().unwrap(), ledger.notes("nic"));
    let read = Value::from_iter([
        notes::<Monitors>(&ledger, SETTINGS),
        notes::<haulout_monitors::kernel_log::Notes>(&ledger, Monitor::KernelLog),
        notes::<haulout_monitors::gpu::Stock>(&ledger, Monitor::Gpu),
        (Monitor::Nic.to_string(), json!(nic.notes())),
        (Monitor::Patterns.to_string(), json!(Memory::restore(ledger.notes("patterns")))),
    ]);
    assert_eq!(read, stored["ledger"]["notes"]);
}

#[test]
fn notes_with_later_fields_open_whole() {
    fn reopen<T: DeserializeOwned + Serialize>(text: &str) {
        let stored: Value = serde_json::from_str(text).unwrap();
        assert_eq!(json!(serde_json::from_value::<T>(stored.clone()).unwrap()), stored);
    }
    reopen::<haulout_monitors::gpu::Stock>(include_str!("../tests/fixtures/gpu-notes-v1-serials.json"));
    reopen::<haulout_monitors::gpu::Stock>(include_str!("../tests/fixtures/gpu-notes-v1-lifetime.json"));
    reopen::<haulout_monitors::nic::Notes>(include_str!("../tests/fixtures/nic-notes-v1-past-boots.json"));
}

#[test]
fn the_journal_opens_whole_and_each_sink_goes_on_from_its_place() {
    let folder = version_1();
    let text = fs::read_to_string(folder.path().join(journal::FOLDER).join("001796119440.jsonl")).unwrap();
    let stored: Vec<Value> = text.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect();
    let journal = Journal::open(folder.path(), 1 << 20, Metrics::default());
    for (sink, sent) in [("new", 0), ("postgres", 1)] {
        let cursor = Cursor::new(journal.folder(), sink);
        let batch = cursor.read(cursor.load(), journal.segments()).unwrap().unwrap();
        assert_eq!((json!(batch.entries), batch.unreadable), (json!(stored[sent..]), 0));
    }
}
