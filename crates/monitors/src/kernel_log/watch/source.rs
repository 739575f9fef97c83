//! The kernel's log device, or a regular file that stands in for it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep, timeout_at};

use crate::kernel_log::scan::ensure_text;
use crate::kernel_log::wrapper::{MAX_LINE_BYTES, Stamp};

/// The major and minor number of `/dev/kmsg`.
const DEVICE: (u32, u32) = (1, 11);
const RECORDS_PER_READ: usize = 128;
const FILE_INTERVAL: Duration = Duration::from_millis(100);
/// How much of what was read before tells that a file is still the same.
const OVERLAP_BYTES: u64 = 256;

/// How far one boot's log has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LogPosition {
    /// The highest so far.
    sequence: Option<u64>,
    // The rest is for a file.
    offset: u64,
    /// Of the bytes before `offset`.
    checksum: u64,
    modified: Option<Timestamp>,
    /// The file has been replaced, and may begin with records that were read before.
    is_rereading: bool,
}

pub(super) struct Line {
    pub stamp: Option<Stamp>,
    pub bytes: Vec<u8>,
}

pub(super) struct Reading {
    pub lines: Vec<Line>,
    pub place: LogPosition,
    pub is_at_end: bool,
}

pub(super) enum Source {
    Device(AsyncFd<File>),
    /// Opened anew for each read, which is all that following a replaced file takes.
    File(PathBuf),
}

impl Source {
    #[expect(deprecated, reason = "it is unsound only for a type whose descriptor can change, which a File's cannot")]
    pub fn open(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path)?;
        let device = (rustix::fs::major(found.rdev() as _), rustix::fs::minor(found.rdev() as _));
        if found.is_file() {
            Ok(Self::File(path.to_owned()))
        } else if found.file_type().is_char_device() && device == DEVICE {
            Ok(Self::Device(AsyncFd::with_interest(open(path)?, Interest::READABLE)?))
        } else {
            // Some container runtimes link it to /dev/null, which would pass for a healthy node, or to the console.
            Err(io::Error::other("it is neither the kernel's log device nor a regular file"))
        }
    }

    /// Whether the boot can change while it is read.
    pub fn outlives_boots(&self) -> bool {
        matches!(self, Self::File(_))
    }

    /// Where a new boot's log begins, given how far the last boot's was read.
    pub fn restart(&mut self, last: LogPosition) -> io::Result<LogPosition> {
        match self {
            Self::Device(device) => rustix::fs::seek(device.get_ref(), rustix::fs::SeekFrom::Start(0)).map(drop)?,
            // Nobody has written to it since, so it still holds the last boot.
            Self::File(path) if last.modified.is_some() && modified(&open(path)?)? == last.modified => {
                return Ok(LogPosition { sequence: None, is_rereading: false, ..last });
            }
            Self::File(_) => {}
        }
        Ok(LogPosition::default())
    }

    /// The next few lines after `place`. It never waits.
    pub fn read(&mut self, place: LogPosition) -> io::Result<Reading> {
        match self {
            Self::Device(device) => read_records(device.get_ref(), place),
            Self::File(path) => read_lines(&open(path)?, place),
        }
    }

    /// What follows the last line break of a file that nobody is going to finish. Unlike [`read`](Self::read), which
    /// waits for more, this refuses a file that is not text.
    pub fn unfinished_line(&self, end: LogPosition) -> io::Result<Option<Line>> {
        let Self::File(path) = self else { return Ok(None) };
        let (file, mut buffer) = (open(path)?, [0; MAX_LINE_BYTES]);
        let length = file.read_at(&mut buffer, 0)?;
        ensure_text(&buffer[..length]).map_err(io::Error::other)?;
        let length = file.read_at(&mut buffer, end.offset)?;
        Ok((length > 0).then(|| Line { stamp: None, bytes: buffer[..length].to_vec() }))
    }

    /// Returns when there may be more to read, and by about `deadline` in any case.
    pub async fn wait(&self, deadline: Instant) -> io::Result<()> {
        match self {
            // Cleared before the read that follows, so a record that comes after that read wakes us again.
            Self::Device(device) => match timeout_at(deadline, device.readable()).await {
                Ok(ready) => ready.map(|mut ready| ready.clear_ready()),
                Err(_elapsed) => Ok(()),
            },
            Self::File(_) => {
                sleep(FILE_INTERVAL).await;
                Ok(())
            }
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn modified(file: &File) -> io::Result<Option<Timestamp>> {
    Ok(file.metadata()?.modified()?.try_into().ok())
}

/// The device gives one record for each read, from the oldest that it still has.
fn read_records(mut device: impl Read, place: LogPosition) -> io::Result<Reading> {
    let mut reading = Reading { lines: Vec::new(), place, is_at_end: false };
    let mut buffer = [0; MAX_LINE_BYTES];
    for _ in 0..RECORDS_PER_READ {
        let record = match device.read(&mut buffer).map_err(|error| (error.kind(), error)) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => &buffer[..length],
            Err((ErrorKind::WouldBlock, _)) => return Ok(Reading { is_at_end: true, ..reading }),
            // The kernel has overwritten our next record, and has moved us on to its oldest.
            Err((ErrorKind::BrokenPipe | ErrorKind::Interrupted, _)) => continue,
            Err((_, error)) => return Err(error),
        };
        // Further lines hold the device's properties.
        let bytes = record.split(|&byte| byte == b'\n').next().unwrap_or(record);
        let Some((stamp, _)) = Stamp::split(bytes) else { continue };
        if reading.place.sequence < Some(stamp.sequence) {
            if let Some(lost @ 1..) = reading.place.sequence.map(|last| stamp.sequence - last - 1) {
                tracing::warn!(lost, "the kernel overwrote log records before they were read; raise log_buf_len");
            }
            reading.place.sequence = Some(stamp.sequence);
            reading.lines.push(Line { stamp: Some(stamp), bytes: bytes.to_vec() });
        }
    }
    Ok(reading)
}

/// Takes whole lines only. One read gives both them and the proof that they follow what was read before.
fn read_lines(file: &File, mut place: LogPosition) -> io::Result<Reading> {
    let modified = modified(file)?;
    let overlap = place.offset.min(OVERLAP_BYTES) as usize;
    let mut buffer = [0; OVERLAP_BYTES as usize + MAX_LINE_BYTES];
    let length = file.read_at(&mut buffer[..overlap + MAX_LINE_BYTES], place.offset - overlap as u64)?;
    let bytes = &buffer[..length];
    if overlap > 0 && bytes.get(..overlap).map(checksum) != Some(place.checksum) {
        // An empty one may be in the middle of being written again as it was.
        let is_empty = file.metadata()?.len() == 0;
        let start = LogPosition { sequence: place.sequence, is_rereading: true, ..LogPosition::default() };
        return Ok(Reading { lines: Vec::new(), place: if is_empty { place } else { start }, is_at_end: is_empty });
    }

    let (before, new) = bytes.split_at(overlap);
    let is_at_end = new.len() < MAX_LINE_BYTES;
    let whole = memchr::memrchr(b'\n', new).map_or(if is_at_end { 0 } else { new.len() }, |end| end + 1);
    let is_in_enormous_line = before.last().is_some_and(|&byte| byte != b'\n');
    let mut lines = Vec::new();
    for bytes in new[..whole].split_inclusive(|&byte| byte == b'\n').skip(is_in_enormous_line.into()) {
        let stamp = Stamp::split(bytes).map(|(stamp, _)| stamp);
        if let Some(Stamp { sequence, .. }) = stamp {
            place.is_rereading &= Some(sequence) <= place.sequence;
            place.sequence = place.sequence.max(Some(sequence));
        }
        if stamp.is_none() || !place.is_rereading {
            lines.push(Line { stamp, bytes: bytes.to_vec() });
        }
    }
    let end = overlap + whole;
    place.offset += whole as u64;
    place.checksum = checksum(&bytes[end.saturating_sub(OVERLAP_BYTES as usize)..end]);
    place.is_rereading &= !is_at_end;
    Ok(Reading { lines, place: LogPosition { modified, ..place }, is_at_end })
}

/// FNV-1a. It is stored, so it must not change with the toolchain, as the standard hasher may.
fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers each read as the device would, and then has nothing more.
    struct Device(std::vec::IntoIter<Result<&'static str, ErrorKind>>);

    impl Read for Device {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.next().unwrap_or(Err(ErrorKind::WouldBlock))?.as_bytes().read(buffer)
        }
    }

    fn sequences(reading: &Reading) -> Vec<u64> {
        reading.lines.iter().map(|line| line.stamp.unwrap().sequence).collect()
    }

    #[test]
    fn detect_05_an_overrun_device_is_read_on_and_a_reopened_one_repeats_nothing() {
        let records = vec![Ok("6,0,1,-;a\n"), Err(ErrorKind::BrokenPipe), Ok("4,900,2,-;b\n DEVICE=+pci:0\n")];
        let first = read_records(Device(records.into_iter()), LogPosition::default()).unwrap();
        assert_eq!((sequences(&first), first.is_at_end), (vec![0, 900], true));
        assert_eq!(first.lines[1].bytes, b"4,900,2,-;b");

        let records = vec![Ok("4,899,2,-;z\n"), Ok("4,900,2,-;b\n"), Ok("4,901,3,-;c\n")];
        assert_eq!(sequences(&read_records(Device(records.into_iter()), first.place).unwrap()), [901]);
    }

    #[test]
    fn a_device_that_ends_is_an_error_and_not_a_reason_to_spin() {
        assert!(read_records(io::empty(), LogPosition::default()).is_err());
    }

    #[tokio::test]
    async fn this_machines_own_log_is_read_to_its_end_once() {
        let Ok(mut source @ Source::Device(_)) = Source::open(Path::new("/dev/kmsg")) else {
            return eprintln!("skipped: this machine's /dev/kmsg cannot be read");
        };
        let to_end = |source: &mut Source, mut place| {
            let mut all = Vec::new();
            loop {
                let reading = source.read(place).unwrap();
                all.extend(sequences(&reading));
                place = reading.place;
                if reading.is_at_end {
                    return (all, place);
                }
            }
        };
        let (first, place) = to_end(&mut source, LogPosition::default());
        assert!(!first.is_empty() && first.is_sorted());
        source.wait(Instant::now()).await.unwrap();
        assert_eq!(source.restart(place).unwrap(), LogPosition::default());
        assert!(to_end(&mut source, place).0.iter().all(|sequence| Some(sequence) > first.last()));
    }
}
