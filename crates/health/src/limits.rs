//! What one node may report, so that its published state stays small.
//!
//! Whatever identifies a fault is kept whole or refused, because a shortened name would never match its recovery.
//! Whatever only describes it is shortened.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::names::is_qualified_name;
use crate::text::{json_len, short_line, shorten};
use crate::{Action, HealthEvent, Monitor};

/// Open fatal faults per node. One more is refused.
pub const MAX_FATAL_FAULTS: usize = 128;
/// Open non-fatal faults per node. One more displaces the oldest.
pub const MAX_NON_FATAL_FAULTS: usize = 32;
/// The JSON of all open faults together.
pub const MAX_FAULTS_BYTES: usize = 128 * 1024;
/// Checks per node.
pub const MAX_CHECKS: usize = 192;
/// Past this many checks, a new one gets its condition only with its first fatal fault.
pub const MAX_HEALTHY_CHECKS: usize = 128;
/// A `checkName`, with its prefix if it has one.
pub const MAX_CHECK_NAME_BYTES: usize = 128;
/// The JSON of an event without its message and metadata.
pub const MAX_IDENTITY_BYTES: usize = 8 * 1024;
/// A longer message is shortened.
pub const MAX_MESSAGE_BYTES: usize = 1024;
/// Metadata entries that do not fit are left out.
pub const MAX_METADATA_BYTES: usize = 1024;
/// The message of an exported event, and likewise its metadata.
pub const MAX_EXPORTED_TEXT_BYTES: usize = 16 * 1024;
/// Distinct recoveries that a new ledger holds until it has seen what was published before it.
pub const MAX_EARLY_RECOVERIES: usize = 1024;

/// Conditions that Kubernetes owns, or once did. A monitor that set one could have a node's pods evicted.
const RESERVED_CHECKS: [&str; 7] =
    ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "OutOfDisk", "KubeletConfigOk"];

/// Why a whole batch was turned down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("events[{index}]: {cause}")]
    Invalid { index: usize, cause: Invalid },
    #[error(
        "no room for another fatal fault from {check}: a node holds at most {MAX_FATAL_FAULTS} of them, in \
         {MAX_FAULTS_BYTES} bytes; send healthy events for those that have ended, then send this batch again"
    )]
    TooManyFaults { check: String },
    #[error("no room for the check {check}: a node has at most {MAX_CHECKS}; use a checkName that it already has")]
    TooManyChecks { check: String },
    #[error(
        "{MAX_EARLY_RECOVERIES} healthy events already wait for this node's published faults to be read; \
         send this batch again when the agent can reach the API server"
    )]
    TooManyRecoveries,
}

/// What is wrong with one event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("recommendedAction is CUSTOM but customRecommendedAction is empty; name the action")]
    UnnamedAction,
    #[error(
        "checkName {0:?} cannot be a Node condition type; use 1 to 63 letters, digits, '-', '_' or '.', with a letter \
         or digit at each end, and optionally a prefix such as example.com/"
    )]
    CheckName(String),
    #[error("checkName {0:?} is a Node condition that Kubernetes owns; choose another name")]
    ReservedCheck(String),
    #[error(
        "its names, entities and codes take {0} bytes, and the limit is {MAX_IDENTITY_BYTES}; \
         send one event for each entity"
    )]
    TooLarge(usize),
}

/// The form in which a batch is exported. It is refused for whatever would make a ledger call it invalid.
pub fn for_export(batch: Vec<HealthEvent>) -> Result<Vec<HealthEvent>, Refusal> {
    let bound = |(index, event)| {
        bounded(event, MAX_EXPORTED_TEXT_BYTES, MAX_EXPORTED_TEXT_BYTES)
            .map_err(|cause| Refusal::Invalid { index, cause })
    };
    batch.into_iter().enumerate().map(bound).collect()
}

/// The form in which `event` is kept, or `None` if it is not to be acted on.
pub(crate) fn admit(event: HealthEvent) -> Result<Option<HealthEvent>, Invalid> {
    let mut event = bounded(event, MAX_MESSAGE_BYTES, MAX_METADATA_BYTES)?;
    if event.is_healthy {
        (event.message, event.metadata) = (String::new(), BTreeMap::new());
    }
    Ok(event.is_actionable().then_some(event))
}

fn bounded(mut event: HealthEvent, message_bytes: usize, metadata_bytes: usize) -> Result<HealthEvent, Invalid> {
    if event.recommended_action == Action::Custom && event.custom_recommended_action.is_empty() {
        return Err(Invalid::UnnamedAction);
    }
    if event.is_actionable() {
        validate_check(&event.check_name)?;
    }

    event.id.clear();
    // The API server rejects a negative year, and with it every other fault in the object.
    event.generated_timestamp.take_if(|at| *at < Timestamp::UNIX_EPOCH);
    let message = std::mem::take(&mut event.message);
    let monitor = Monitor::of(&event);
    let mut metadata = std::mem::take(&mut event.metadata);
    let size = json_len(&event);
    if size > MAX_IDENTITY_BYTES {
        return Err(Invalid::TooLarge(size));
    }

    let mut room = metadata_bytes;
    metadata.retain(|key, value| room.checked_sub(json_len(&(key, value))).map(|left| room = left).is_some());
    event = HealthEvent { metadata, message: shorten(&message, message_bytes), ..event };
    // Without it, the fault of a monitor that may only report would be acted on.
    monitor.inspect(|monitor| monitor.sign(&mut event));
    Ok(event)
}

/// A condition type is a Kubernetes qualified name: `[dns.prefix/]Name`.
pub fn validate_check(check: &str) -> Result<(), Invalid> {
    if !is_qualified_name(check) || check.len() > MAX_CHECK_NAME_BYTES {
        Err(Invalid::CheckName(short_line(check, MAX_CHECK_NAME_BYTES)))
    } else if RESERVED_CHECKS.iter().any(|reserved| reserved.eq_ignore_ascii_case(check)) {
        Err(Invalid::ReservedCheck(check.to_owned()))
    } else {
        Ok(())
    }
}
