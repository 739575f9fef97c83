//! The GPU driver's errors that have no Xid, by the formats in its open source.

use haulout_health::catalog::Code;
use haulout_health::catalog::kernel_log::{
    INIT_FAILED, MISMATCH, NO_LINKS, PROBE_FAILED, RESET_REQUIRED, WRONG_DRIVER,
};

use crate::kernel_log::finding::register;
use crate::kernel_log::{Address, Finding, Kind};

/// `NV_ERR_NOT_SUPPORTED`.
const NOT_SUPPORTED: u32 = 0x56;
/// The stage at which the driver fetches its firmware from the host's disk.
const FIRMWARE_FETCH: u32 = 0x61;

pub(crate) struct Message {
    pub finding: Finding,
    /// It sums up a failure that the lines before it have explained.
    pub is_sequel: bool,
}

/// Each is matched from its start, since other messages of the driver quote what a program has told it.
pub(crate) fn parse(text: &str) -> Option<Message> {
    let (address, words) = subject(text.strip_prefix("NVRM:")?.trim_start());
    let found =
        |code, is_sequel| Some(Message { finding: Finding::of(Kind::GpuDriver, code, address, text), is_sequel });
    if let Some(details) = words.strip_prefix("RmInitAdapter failed") {
        return found(failed_start(details), false);
    }
    if words.starts_with("rm_init_adapter") && words.contains(" failed") {
        return found(INIT_FAILED, true);
    }
    if words.starts_with("The NVIDIA probe routine failed") {
        return found(PROBE_FAILED, true);
    }
    if words.starts_with("API mismatch") {
        return found(MISMATCH, false);
    }
    // The core of the driver puts the name of its function first.
    let is_function = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let words = words.split_once(": ").filter(|(name, _)| is_function(name)).map_or(words, |(_, rest)| rest);
    let status = ["Assertion failed: ", "Check failed: "].iter().find_map(|start| words.strip_prefix(start));
    if status.is_some_and(|status| status.contains("[NV_ERR_RESET_REQUIRED]")) {
        return found(RESET_REQUIRED, false);
    }
    let is_discovery = words.starts_with("Getting peer") && words.contains("postRxDetLinkMask failed")
        || words.starts_with("Failed to update Rx Detect Link mask");
    is_discovery.then(|| found(NO_LINKS, false))?
}

/// A message of several lines, joined, in which the driver turns a GPU down.
pub(crate) fn parse_refusal(words: &str) -> Option<Finding> {
    let (_, verdict) = words.strip_prefix("The NVIDIA ")?.split_once(" installed in this ")?;
    let refusals = ["is not supported by", "is supported through the NVIDIA", "requires use of the NVIDIA open"];
    let text = format!("NVRM: {words}");
    let finding = || Finding::of(Kind::GpuDriver, WRONG_DRIVER, Address::find(words), &text);
    refusals.iter().any(|refusal| verdict.contains(refusal)).then(finding)
}

/// Takes `GPU 0000:3b:00.0: ` or `GPU3 ` off the front.
fn subject(words: &str) -> (Option<Address>, &str) {
    let addressed = words.strip_prefix("GPU ").and_then(|rest| rest.split_once(": "));
    let numbered = words.strip_prefix("GPU").and_then(|rest| rest.split_once(' '));
    match (addressed.and_then(|(address, rest)| Some((Address::parse(address)?, rest))), numbered) {
        (Some((address, rest)), _) => (Some(address), rest),
        (_, Some((number, rest))) if number.parse::<u32>().is_ok() => (None, rest),
        _ => (None, words),
    }
}

/// From `! (0x22:0x56:884)`: the stage, the status and a line of the source.
fn failed_start(details: &str) -> Code {
    let mut numbers = details.trim_start_matches(['!', ' ', '(']).split(':').map(register);
    match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(FIRMWARE_FETCH), _) | (_, Some(NOT_SUPPORTED)) => WRONG_DRIVER,
        _ => INIT_FAILED,
    }
}
