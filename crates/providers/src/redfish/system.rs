//! What to do with a Redfish ComputerSystem.

use haulout_api::fleet_policy::ResetType;
use serde_json::Value;
use uuid::Uuid;

use crate::http::text;
use crate::{Error, Machine, excerpt};

/// What firmware reports when nobody set a UUID. The last is AMI's.
const PLACEHOLDERS: [Uuid; 3] = [Uuid::nil(), Uuid::max(), Uuid::from_u128(0x03000200_0400_0500_0006_000700080009)];

/// Refuses a system that is known to be another machine, as after a BMC's address was reused.
pub fn check_identity(system: &Value, machine: &Machine) -> Result<(), Error> {
    match (known(text(system, "/UUID")), known(&machine.system_uuid)) {
        (Some(theirs), Some(ours)) if theirs != ours && swapped(theirs) != ours => Err(Error::Refused(format!(
            "the BMC manages system {theirs}, but node {} is {ours}; correct the BMC's address",
            machine.node
        ))),
        _ => Ok(()),
    }
}

fn known(text: &str) -> Option<Uuid> {
    let uuid = Uuid::try_parse(text.trim()).ok()?;
    (!PLACEHOLDERS.contains(&uuid) && !PLACEHOLDERS.contains(&swapped(uuid))).then_some(uuid)
}

/// SMBIOS stores the first three fields little-endian, and not every BMC or kernel turns them round.
fn swapped(uuid: Uuid) -> Uuid {
    Uuid::from_bytes_le(uuid.into_bytes())
}

/// `allowed` is empty where the BMC does not say. ForceOff and then On is never used: a crash between the two would
/// leave the node off.
pub fn reset_type(system: &Value, wanted: Option<ResetType>, allowed: &[&str]) -> Result<&'static str, Error> {
    let candidates: &[_] = match (text(system, "/PowerState"), wanted) {
        (state @ ("PoweringOn" | "PoweringOff"), _) => return Err(Error::Busy(format!("the system is {state}"))),
        ("Off", _) => &["On", "ForceOn"],
        (_, Some(ResetType::PowerCycle)) => &["PowerCycle"],
        (_, Some(ResetType::FullPowerCycle)) => &["FullPowerCycle"],
        (_, Some(ResetType::ForceRestart)) => &["ForceRestart"],
        (_, Some(ResetType::GracefulRestart)) => &["GracefulRestart"],
        (_, None) if allowed.is_empty() => &["ForceRestart"],
        (_, None) => &["PowerCycle", "ForceRestart"],
    };
    candidates.iter().copied().find(|candidate| allowed.is_empty() || allowed.contains(candidate)).ok_or_else(|| {
        let (needed, offered) = (candidates.join(" or "), excerpt(&allowed.join(", ")));
        Error::Refused(format!("the BMC has no reset type {needed}, only {offered}; see provider.redfish.resetType"))
    })
}
