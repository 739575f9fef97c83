//! Which events a rule counts.

use haulout_api::fleet_policy::{PatternEvents, RegisterBits};
use haulout_health::HealthEvent;
use sha2::{Digest, Sha256};

const XID_CHECK: &str = "SysLogsXIDError";
/// The driver logs these as it clears away a job that crashed or was killed, on every node of that job.
const TEARDOWN_XIDS: [&str; 2] = ["43", "45"];
/// One incident goes on logging these for hours.
const LINGERING_XIDS: [&str; 5] = ["74", "79", "95", "109", "119"];

pub(crate) fn is_job_teardown(event: &HealthEvent) -> bool {
    is_xid(event, &TEARDOWN_XIDS)
}

pub(crate) fn lingers(event: &HealthEvent) -> bool {
    is_xid(event, &LINGERING_XIDS)
}

fn is_xid(event: &HealthEvent, xids: &[&str]) -> bool {
    event.check_name == XID_CHECK && event.error_code.first().is_some_and(|code| xids.contains(&code.as_str()))
}

pub(crate) fn is_of_checks(events: &PatternEvents, event: &HealthEvent) -> bool {
    events.checks.is_empty() || events.checks.contains(&event.check_name)
}

pub(crate) fn matches(events: &PatternEvents, event: &HealthEvent) -> bool {
    let has = |listed: &String| {
        let mut rests = event.error_code.iter().filter_map(|code| code.strip_prefix(listed));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    is_of_checks(events, event)
        && (events.codes.is_empty() || events.codes.iter().any(has))
        && !events.except_codes.iter().any(has)
        && events.fatal.is_none_or(|fatal| fatal == event.is_fatal)
        && events.register.as_ref().is_none_or(|register| has_one_of(register, event))
}

/// A register that is missing or unreadable may hold any bit, so nothing matches.
fn has_one_of(wanted: &RegisterBits, event: &HealthEvent) -> bool {
    (0..).zip(["REG0", "REG1", "REG2", "REG3", "REG4", "REG5", "REG6"]).all(|(index, name)| {
        match entity(event, name).and_then(|digits| u32::from_str_radix(digits, 2).ok()) {
            Some(value) if index == wanted.index => wanted.bits.iter().any(|bit| value == 1 << bit),
            value => index != wanted.index && value == Some(0),
        }
    })
}

pub(crate) fn entity<'e>(event: &'e HealthEvent, entity_type: &str) -> Option<&'e str> {
    let found = event.entities_impacted.iter().find(|entity| entity.entity_type == entity_type)?;
    Some(found.entity_value.as_str()).filter(|value| !value.is_empty())
}

/// The same for an event that is sent again.
pub(crate) fn fingerprint(event: &HealthEvent) -> u32 {
    let time = event.generated_timestamp.map(|at| at.as_nanosecond().to_string()).unwrap_or_default();
    let entities = event.entities_impacted.iter().flat_map(|it| [&it.entity_type, &it.entity_value]);
    hash([&time, &event.check_name, &event.message].into_iter().chain(&event.error_code).chain(entities))
}

/// It is stored, so it must not change between builds as the standard library's may.
pub(crate) fn hash(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u32 {
    let digest = parts.into_iter().fold(Sha256::new(), |sum, part| sum.chain_update(part).chain_update([0])).finalize();
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}
