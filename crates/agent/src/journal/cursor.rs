//! How far one sink has come in the journal, and what follows.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Entry, HEADER, Segment, segment_path};

const FORMAT: u32 = 1;
const MAX_BATCH_ENTRIES: usize = 100;
const MAX_BATCH_BYTES: u64 = 256 * 1024;
/// Several times the largest entry.
const MAX_LINE_BYTES: u64 = 512 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    segment: u64,
    offset: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    position: Position,
}

#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub entries: Vec<Entry>,
    /// Where the next batch begins.
    pub next: Position,
    /// Lines that were passed over, or whole segments.
    pub unreadable: u64,
}

#[derive(Clone)]
pub(crate) struct Cursor {
    folder: PathBuf,
    file: PathBuf,
}

impl Position {
    /// The bytes of `segments` that are yet to come.
    pub fn backlog(self, segments: &[Segment]) -> u64 {
        segments.iter().filter_map(|segment| Some(segment.bytes - self.within(segment)?)).sum()
    }

    /// Where reading `segment` begins, unless nothing of it is left.
    fn within(self, segment: &Segment) -> Option<u64> {
        let offset = if segment.number == self.segment { self.offset } else { 0 }.max(HEADER.len() as u64);
        (segment.number >= self.segment && offset < segment.bytes).then_some(offset)
    }
}

impl Cursor {
    pub fn new(folder: &Path, sink: &str) -> Self {
        Self { folder: folder.to_owned(), file: folder.join(format!("cursor-{sink}.json")) }
    }

    /// A sink that is new, or whose cursor is damaged, starts from the oldest entry. Ids make repeats harmless.
    pub fn load(&self) -> Position {
        let stored = fs::read(&self.file).ok().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        stored.filter(|stored| stored.format == FORMAT).map(|stored| stored.position).unwrap_or_default()
    }

    /// After a power cut, the file holds this position or an earlier one.
    pub fn save(&self, position: Position) -> io::Result<()> {
        let next = self.file.with_extension("new");
        let mut file = File::create(&next)?;
        file.write_all(&serde_json::to_vec(&Stored { format: FORMAT, position })?)?;
        file.sync_all()?;
        fs::rename(next, &self.file)
    }

    /// The entries that follow `from`, out of one segment. `None` at the end of the journal.
    pub fn read(&self, from: Position, segments: &[Segment]) -> io::Result<Option<Batch>> {
        let Some((segment, start)) = segments.iter().find_map(|segment| Some((segment, from.within(segment)?))) else {
            return Ok(None);
        };
        let end = Position { segment: segment.number, offset: segment.bytes };
        let mut file = match File::open(segment_path(&self.folder, segment.number)) {
            // It has just been dropped.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(Batch::until(end, 0))),
            opened => opened?,
        };
        let mut header = Vec::new();
        (&mut file).take(HEADER.len() as u64).read_to_end(&mut header)?;
        if header != HEADER.as_bytes() {
            return Ok(Some(Batch::until(end, 1)));
        }

        file.seek(SeekFrom::Start(start))?;
        let mut lines = BufReader::new(file.take(segment.bytes - start));
        let mut batch = Batch::until(Position { offset: start, ..end }, 0);
        while batch.entries.len() < MAX_BATCH_ENTRIES && batch.next.offset - start < MAX_BATCH_BYTES {
            let mut line = Vec::new();
            if (&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                batch.next = end;
                break;
            }
            batch.next.offset += line.len() as u64;
            match serde_json::from_slice(&line) {
                Ok(entry) => batch.entries.push(entry),
                Err(_) => batch.unreadable += 1,
            }
        }
        Ok(Some(batch))
    }
}

impl Batch {
    fn until(next: Position, unreadable: u64) -> Self {
        Self { entries: Vec::new(), next, unreadable }
    }
}
