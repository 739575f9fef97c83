//! Sums up the faults of a whole log, in memory that does not grow with it.

use std::collections::HashMap;
use std::io::{self, Read};

use haulout_health::Action;
use memchr::{memchr_iter, memchr3, memrchr3};

use crate::kernel_log::wrapper::{HINTS, MAX_LINE_BYTES, printable};
use crate::kernel_log::{Address, Detector, Finding, Kind, Seen};

const BLOCK_BYTES: usize = 256 * 1024;
const MAX_FAULTS: usize = 10_000;
const MAX_EXCERPT_BYTES: usize = 1024;

/// Files in which no line could be found, and how to get at the text.
const NOT_TEXT: [(&[u8], &str); 8] = [
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
    (b"\x1f\x8b", "it is compressed; pipe it through `zcat`"),
    (b"\xfd7zXZ", "it is compressed; pipe it through `xzcat`"),
    (b"\x28\xb5\x2f\xfd", "it is compressed; pipe it through `zstdcat`"),
    (b"BZh91AY", "it is compressed; pipe it through `bzcat`"),
    (b"PK\x03\x04", "it is a ZIP archive; pipe it through `unzip -p`"),
    (b"LPKSHHRH", "it is a binary journal; pipe it through `journalctl --file`"),
];
const UTF_16: &str = "it is UTF-16; pipe it through `iconv -f UTF-16 -t UTF-8`";

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("{0}")]
    NotText(&'static str),
    #[error("by line {line} it has more than {MAX_FAULTS} different faults; scan it in parts")]
    TooManyFaults { line: u64 },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Scan {
    /// One for each kind, number or code, and slot, in the order in which they first appear.
    pub faults: Vec<Occurrences>,
    /// How many lines have a fault's message, but were not written by the kernel.
    pub quotations: u64,
    pub first_quotation: Option<u64>,
    /// The log has no bytes at all, as when the command before the pipe has failed.
    pub is_empty: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Occurrences {
    /// The first of those that ask for the most.
    pub worst: Finding,
    pub count: u64,
    pub first_line: u64,
    pub last_line: u64,
    /// The line of `worst` with its wrapper, which tells the time and the host.
    pub excerpt: String,
}

pub fn scan(mut log: impl Read) -> Result<Scan, ScanError> {
    let mut tally = Tally::default();
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    let mut is_first = true;
    loop {
        let room = BLOCK_BYTES - block.len();
        let has_ended = log.by_ref().take(room as u64).read_to_end(&mut block)? < room;
        if std::mem::take(&mut is_first) {
            ensure_text(&block)?;
            tally.scan.is_empty = block.is_empty();
        }
        if has_ended {
            tally.read(&block)?;
            return Ok(tally.scan);
        }
        let whole = start_of_line(&block, block.len());
        tally.read(&block[..whole])?;
        block.drain(..whole);
        // Of an enormous line only the start is kept, and the detector reads no further than that.
        block.truncate(MAX_LINE_BYTES);
    }
}

pub(super) fn ensure_text(start: &[u8]) -> Result<(), ScanError> {
    if let Some((_, remedy)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(ScanError::NotText(remedy));
    }
    match start {
        [(1..), 0, (1..), 0, (1..), 0, ..] | [0, (1..), 0, (1..), 0, (1..), ..] => Err(ScanError::NotText(UTF_16)),
        _ => Ok(()),
    }
}

/// A crash leaves a run of NULs in a log file, and the next boot's first line follows it.
fn start_of_line(block: &[u8], at: usize) -> usize {
    memrchr3(b'\n', b'\r', 0, &block[..at]).map_or(0, |end| end + 1)
}

fn end_of_line(block: &[u8], at: usize) -> usize {
    memchr3(b'\n', b'\r', 0, &block[at..]).map_or(block.len(), |length| at + length)
}

/// With an Xid's number, or the name of a row of the catalog.
type Key = (Kind, Option<u32>, Option<&'static str>, Option<Address>);

#[derive(Default)]
struct Tally {
    detector: Detector,
    scan: Scan,
    index: HashMap<Key, usize>,
    lines_ended: u64,
}

impl Tally {
    /// Goes from hint to hint, so that an ordinary line costs only its share of two vectorised searches.
    fn read(&mut self, mut block: &[u8]) -> Result<(), ScanError> {
        while let Some(hint) = HINTS.find(block) {
            let (start, end) = (start_of_line(block, hint.start()), end_of_line(block, hint.end()));
            self.count_lines(&block[..start]);
            let (number, line) = (self.lines_ended + 1, &block[start..end.min(start + MAX_LINE_BYTES)]);
            match self.detector.read(number, line) {
                Some(Seen::Fault(finding)) => self.add(finding, number, line)?,
                Some(Seen::Quotation) => {
                    self.scan.quotations += 1;
                    self.scan.first_quotation.get_or_insert(number);
                }
                Some(Seen::Reset { .. } | Seen::DriverLoading | Seen::DriverLoaded) | None => {}
            }
            block = &block[end..];
        }
        self.count_lines(block);
        Ok(())
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        self.lines_ended += memchr_iter(b'\n', bytes).count() as u64;
    }

    fn add(&mut self, mut worst: Finding, number: u64, line: &[u8]) -> Result<(), ScanError> {
        let faults = &mut self.scan.faults;
        let key = (worst.kind, worst.number, worst.row().map(|row| row.name), worst.address.map(Address::slot));
        let at = *self.index.entry(key).or_insert(faults.len());
        let excerpt = || shorten(&printable(line));
        worst.message = shorten(&worst.message);
        match faults.get_mut(at) {
            Some(known) => {
                (known.count, known.last_line) = (known.count + 1, number);
                if gravity(worst.action) > gravity(known.worst.action) {
                    (known.worst, known.excerpt) = (worst, excerpt());
                }
            }
            None if at >= MAX_FAULTS => return Err(ScanError::TooManyFaults { line: number }),
            None => {
                faults.push(Occurrences { worst, count: 1, first_line: number, last_line: number, excerpt: excerpt() })
            }
        }
        Ok(())
    }
}

/// An action that names a cure says more than one that names none.
fn gravity(action: Action) -> u8 {
    match action {
        Action::None => 0,
        Action::ComponentReset => 2,
        Action::RestartVm | Action::RestartBm => 3,
        Action::ReplaceVm => 4,
        _ => 1,
    }
}

fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_EXCERPT_BYTES)].to_owned()
}
