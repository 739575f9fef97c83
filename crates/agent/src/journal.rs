//! Every acknowledged event, until it is too old or there are too many. It exists only to be exported.
//!
//! The journal is a row of numbered segments: a header line, then one entry a line. A segment is never appended to
//! after a restart or a failed write, so a torn line can only be the last of its file, and readers pass over it.

mod cursor;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use haulout_health::HealthEvent;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::cursor::{Cursor, Position};
use crate::metrics::Metrics;
use crate::state_dir::{create_durably, sync_dir};

pub(crate) const FOLDER: &str = "journal";

const HEADER: &str = "{\"format\":1}\n";
const MAX_AGE: Duration = Duration::from_hours(30 * 24);
/// Age is judged by a segment's last entry, so a segment must not span long.
const MAX_SEGMENT_SPAN: Duration = Duration::from_hours(24);
const MAX_SEGMENT_BYTES: u64 = 1024 * 1024;
/// What the smallest file takes on disk.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// A UUID.
    pub id: String,
    pub received: Timestamp,
    pub event: HealthEvent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    number: u64,
    /// How much of the file may be read.
    bytes: u64,
    written: SystemTime,
}

pub(crate) struct Journal {
    folder: PathBuf,
    limit: u64,
    /// Oldest first. The last is never dropped, so that numbers never go back behind a cursor.
    segments: Vec<Segment>,
    is_listed: bool,
    /// The last segment and when it was begun, if this process may append to it.
    open: Option<(File, SystemTime)>,
    metrics: Metrics,
}

impl Journal {
    /// Never fails: faults must be served whatever has become of the journal. Appending reports the trouble.
    pub fn open(state_dir: &Path, limit: u64, metrics: Metrics) -> Self {
        let folder = state_dir.join(FOLDER);
        let mut journal = Self { folder, limit, segments: Vec::new(), is_listed: false, open: None, metrics };
        if let Err(error) = journal.list() {
            tracing::error!(folder = %journal.folder.display(), %error, "cannot open the journal");
        }
        journal
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// On `Ok`, the entries survive a power cut.
    pub fn append(&mut self, entries: &[Entry], now: SystemTime) -> io::Result<()> {
        let mut lines = Vec::new();
        for entry in entries {
            serde_json::to_writer(&mut lines, entry)?;
            lines.push(b'\n');
        }
        let has_room = self.segments.last().is_some_and(|last| last.bytes < MAX_SEGMENT_BYTES.min(self.limit / 8));
        let (mut file, begun) = match self.open.take() {
            Some((file, begun)) if has_room && age(begun, now) < MAX_SEGMENT_SPAN => (file, begun),
            _ => (self.begin_segment(now)?, now),
        };
        file.write_all(&lines)?;
        file.sync_data()?;
        self.open = Some((file, begun));
        if let Some(last) = self.segments.last_mut() {
            (last.bytes, last.written) = (last.bytes + lines.len() as u64, now);
        }
        Ok(())
    }

    /// Drops the oldest segments while the journal is too large or they are too old.
    pub fn trim(&mut self, now: SystemTime) -> io::Result<()> {
        while let Some(oldest) = self.segments.first().cloned() {
            let total: u64 = self.segments.iter().map(|segment| segment.bytes.max(BLOCK_BYTES)).sum();
            let is_only = self.segments.len() == 1;
            let is_expired = age(oldest.written, now) > MAX_AGE && !(is_only && oldest.is_empty());
            if !is_expired && (total <= self.limit || is_only) {
                break;
            }
            if is_only {
                self.open = Some((self.begin_segment(now)?, now));
            }
            let path = segment_path(&self.folder, oldest.number);
            let lines = fs::read(&path).unwrap_or_default().iter().filter(|byte| **byte == b'\n').count();
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.segments.remove(0),
            };
            self.metrics.dropped.inc_by(lines.saturating_sub(1) as u64);
        }
        Ok(())
    }

    fn list(&mut self) -> io::Result<()> {
        create_durably(&self.folder)?;
        let mut segments = Vec::new();
        for file in fs::read_dir(&self.folder)? {
            let file = file?;
            let number = file.file_name().to_str().and_then(|name| name.strip_suffix(".jsonl")?.parse().ok());
            if let Some(number) = number {
                let metadata = file.metadata()?;
                segments.push(Segment { number, bytes: metadata.len(), written: metadata.modified()? });
            }
        }
        segments.sort_by_key(|segment| segment.number);
        (self.segments, self.is_listed) = (segments, true);
        Ok(())
    }

    fn begin_segment(&mut self, now: SystemTime) -> io::Result<File> {
        if !self.is_listed {
            self.list()?;
        }
        create_durably(&self.folder)?;
        // An empty one is begun again, or a full disk would leave a file for every try. Otherwise the number comes from
        // the clock, so that it is ahead of the cursors even if someone has deleted the segments.
        let clock = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let number = match self.segments.last() {
            Some(last) if last.is_empty() => last.number,
            last => last.map_or(0, |last| last.number.saturating_add(1)).max(clock),
        };
        let mut file = File::create(segment_path(&self.folder, number))?;
        file.write_all(HEADER.as_bytes())?;
        file.sync_all()?;
        sync_dir(&self.folder)?;
        self.segments.pop_if(|last| last.number == number);
        self.segments.push(Segment { number, bytes: HEADER.len() as u64, written: now });
        Ok(file)
    }
}

impl Segment {
    fn is_empty(&self) -> bool {
        self.bytes <= HEADER.len() as u64
    }
}

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:012}.jsonl"))
}

fn age(then: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(then).unwrap_or_default()
}
