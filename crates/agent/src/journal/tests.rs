use std::fs::OpenOptions;

use tempfile::TempDir;

use super::*;

const LIMIT: u64 = 64 * 1024;

fn entry(id: usize) -> Entry {
    let event = HealthEvent { message: "line\n".repeat(100), ..HealthEvent::default() };
    Entry { id: id.to_string(), received: Timestamp::UNIX_EPOCH, event }
}

fn open(dir: &TempDir) -> Journal {
    Journal::open(dir.path(), LIMIT, Metrics::default())
}

/// Reads on from a sink's stored cursor, and returns the ids and how much was unreadable.
fn drain(journal: &Journal, sink: &str) -> (Vec<usize>, u64) {
    let cursor = Cursor::new(journal.folder(), sink);
    let (mut ids, mut unreadable) = (Vec::new(), 0);
    while let Some(batch) = cursor.read(cursor.load(), journal.segments()).unwrap() {
        ids.extend(batch.entries.iter().map(|entry| entry.id.parse::<usize>().unwrap()));
        unreadable += batch.unreadable;
        cursor.save(batch.next).unwrap();
    }
    assert_eq!(cursor.load().backlog(journal.segments()), 0);
    (ids, unreadable)
}

#[test]
fn a_torn_tail_costs_no_entry_before_or_after_it_and_each_sink_keeps_its_place() {
    let dir = TempDir::new().unwrap();
    let mut journal = open(&dir);
    journal.append(&[entry(1), entry(2)], SystemTime::now()).unwrap();
    assert_eq!(drain(&journal, "early"), (vec![1, 2], 0));
    let path = segment_path(journal.folder(), journal.segments()[0].number);
    OpenOptions::new().append(true).open(path).unwrap().write_all(br#"{"id":"9","rec"#).unwrap();

    let mut journal = open(&dir);
    journal.append(&[entry(3)], SystemTime::now()).unwrap();
    assert_eq!(drain(&journal, "early"), (vec![3], 1));
    assert_eq!(drain(&journal, "late"), (vec![1, 2, 3], 1));
}

#[test]
fn the_oldest_entries_are_dropped_and_counted_past_the_size_and_the_age() {
    let (dir, now) = (TempDir::new().unwrap(), SystemTime::now());
    let mut journal = open(&dir);
    for first in (0..300).step_by(10) {
        journal.append(&(first..first + 10).map(entry).collect::<Vec<_>>(), now).unwrap();
        journal.trim(now).unwrap();
    }
    let on_disk: u64 =
        fs::read_dir(journal.folder()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(on_disk <= LIMIT);
    let dropped = journal.metrics.dropped.get() as usize;
    assert!((1..300).contains(&dropped));
    assert_eq!(drain(&journal, "sink").0, (dropped..300).collect::<Vec<_>>());

    let later = now + MAX_AGE + Duration::from_secs(1);
    journal.trim(later).unwrap();
    assert_eq!(journal.metrics.dropped.get(), 300);
    journal.append(&[entry(300)], later).unwrap();
    assert_eq!(drain(&journal, "sink").0, [300]);
    assert_eq!(drain(&journal, "new").0, [300]);
}

#[test]
fn format_1_is_read_and_a_later_one_is_passed_over() {
    let dir = TempDir::new().unwrap();
    let folder = dir.path().join(FOLDER);
    fs::create_dir(&folder).unwrap();
    let line = |id| format!(r#"{{"id":"{id}","received":"2026-01-01T00:00:00Z","event":{{"checkName":"Xid"}}}}"#);
    fs::write(folder.join("000000000001.jsonl"), format!("{{\"format\":1}}\n{}\n", line(1))).unwrap();
    fs::write(folder.join("000000000002.jsonl"), format!("{{\"format\":2}}\n{}\n", line(2))).unwrap();
    fs::write(folder.join("000000000003.jsonl"), format!("{{\"format\":1}}\n{}\n", line(3))).unwrap();
    fs::write(folder.join("cursor-old.json"), r#"{"format":1,"segment":3,"offset":13}"#).unwrap();
    assert_eq!(drain(&open(&dir), "new"), (vec![1, 3], 1));
    assert_eq!(drain(&open(&dir), "old"), (vec![3], 0));
}
