//! Takes a message out of whatever a log reader wrapped it in.
//!
//! Wrappers are too many to list, and they nest. So we look for where a message of ours begins, and then judge what
//! stands before it: times, a host and the kernel's tag make a wrapper, and anything else makes a quotation.

mod prefix;

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Deserialize;

use self::prefix::Prefix;
use crate::kernel_log::Address;
use crate::kernel_log::finding::leading_number;

/// The rest of a longer line is not read. The kernel's own limit is 1 KiB, before escapes.
pub(crate) const MAX_LINE_BYTES: usize = 16 * 1024;

/// How the messages that the detector reads begin.
static OPENINGS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    searcher(&[
        "NVRM:",
        "nvidia-nvswitch",
        "SXid (",
        "mlx5_core",
        "mlx5_cmd_out_err",
        "mlx5e_",
        "NETDEV WATCHDOG",
        "NMI watchdog: BUG: soft lockup",
        "watchdog: BUG: soft lockup",
        "BUG: soft lockup",
        "RIP: ",
        "nvsentinel-gpu-reset: GPU reset executed",
        "GPU reset executed",
        "nvidia-nvlink: ",
        "efa: probe of ",
        "nvme: probe of ",
        "AER: ",
        "DPC: ",
        "PCIe Bus Error",
        "probe with driver ",
        "EDAC MC",
        "mce: ",
        "[Hardware Error]",
        "Memory failure: ",
        "nvme nvme",
        "EXT4-fs (",
        "XFS (",
    ])
});

/// A line without any of these tells of no fault. They are short, since colour codes may split a longer phrase.
pub(crate) static HINTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let of_drivers = ["NVRM", "SXid", "nvswitch", "mlx5", "lockup", "probe of", "probe with"];
    let of_host = ["Uncorrect", "DPC", "recovery", "EDAC", "Hardware Error", "Memory ", "nvme", "Remounting", "XFS"];
    searcher(&[&of_drivers[..], &of_host, &["\"MESSAGE\":[", "\"MESSAGE\" : ["]].concat())
});

fn searcher(needles: &[&str]) -> AhoCorasick {
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(needles).expect("the needles are few and short")
}

pub(crate) struct Message {
    pub text: String,
    /// A program wrote the line, and only repeats the message.
    pub is_quoted: bool,
}

/// The head of a record in `/dev/kmsg`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub sequence: u64,
    pub micros_since_boot: u64,
}

impl Stamp {
    /// Splits `priority,sequence,time,flags;text`.
    pub fn split(line: &[u8]) -> Option<(Self, &[u8])> {
        let end = line.iter().take(128).position(|&byte| byte == b';')?;
        let mut fields = str::from_utf8(&line[..end]).ok()?.split(',').map(|field| field.parse::<u64>().ok());
        let (_priority, sequence, micros_since_boot) = (fields.next()??, fields.next()??, fields.next()??);
        Some((Self { sequence, micros_since_boot }, &line[end + 1..]))
    }
}

/// The message in `line`, if it may be one of ours.
pub(crate) fn unwrap(line: &[u8]) -> Option<Message> {
    let line = printable(&line[..line.len().min(MAX_LINE_BYTES)]);
    // Only root can write a record, so one that is nothing but a driver's message is taken for a test, and counts.
    if let Some((_, text)) = Stamp::split(line.as_bytes()) {
        return locate(&line[line.len() - text.len()..], |prefix| prefix.is_bare());
    }
    let from_journal = JournalEntry::parse(&line)
        .and_then(|entry| locate(&printable(entry.message.bytes()), |prefix| entry.is_kernels() && prefix.is_bare()));
    from_journal.or_else(|| locate(&line, |prefix| prefix.is_wrapper()))
}

fn locate(line: &str, is_genuine: impl Fn(Prefix) -> bool) -> Option<Message> {
    let (prefix, text) = line.split_at(without_subject(&line[..OPENINGS.find(line)?.start()]).len());
    // The line breaks within one message, as /dev/kmsg and rsyslog write them.
    let text = text.replace("\\x0a", " ").replace("#012", " ");
    Some(Message { is_quoted: !is_genuine(Prefix::new(prefix)) || begins_with_process(&text), text })
}

/// As in `job[91]: segfault at 0 in FILE`, where a pod chooses both the name, of up to 15 bytes, and the file.
fn begins_with_process(text: &str) -> bool {
    let mut brackets = text.match_indices('[').take_while(|(at, _)| *at <= 15);
    brackets.any(|(at, _)| leading_number(&text[at + 1..]).is_some_and(|(_, rest)| rest.starts_with(']')))
}

/// Any driver's name and a device's address, or the firmware's number in braces, belong to the message that follows.
fn without_subject(prefix: &str) -> &str {
    let before_number = || prefix.strip_suffix('}')?.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('{');
    let before_device = || {
        let (rest, address) = prefix.strip_suffix(": ")?.rsplit_once(' ')?;
        Address::parse(address).map(|_| rest.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c)))
    };
    before_number().or_else(before_device).unwrap_or(prefix)
}

/// `bytes` as words with one space between them, which cannot steer a terminal.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(bytes);
    if text.contains('\x1b') {
        text = Cow::Owned(anstream::adapter::strip_str(&text).collect());
    }
    // Zero-width marks, the controls of writing direction, and the byte order mark.
    let is_invisible =
        |c| matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
    let words = text.split(|c: char| c.is_control() || c.is_whitespace() || is_invisible(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[derive(Deserialize)]
struct JournalEntry {
    /// `dmesg --json` and log shippers have their own names for it.
    #[serde(rename = "MESSAGE", alias = "message", alias = "msg")]
    message: Field,
    #[serde(rename = "_TRANSPORT")]
    transport: Option<String>,
    #[serde(rename = "SYSLOG_IDENTIFIER")]
    identifier: Option<String>,
}

/// The journal writes a field that is not printable UTF-8 as an array of numbers.
#[derive(Deserialize)]
#[serde(untagged)]
enum Field {
    Text(String),
    Bytes(Vec<u8>),
}

impl Field {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl JournalEntry {
    /// A whole object, or the line of an indented one that holds the message.
    fn parse(line: &str) -> Option<Self> {
        let line = line.trim_end_matches(',');
        match line.chars().next()? {
            '{' => serde_json::from_str(line).ok(),
            '"' => serde_json::from_str(&format!("{{{line}}}")).ok(),
            _ => None,
        }
    }

    fn is_kernels(&self) -> bool {
        [&self.transport, &self.identifier]
            .into_iter()
            .flatten()
            .all(|origin| origin.trim().eq_ignore_ascii_case("kernel"))
    }
}
