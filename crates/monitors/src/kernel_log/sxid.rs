//! The NVSwitch driver's numbered errors. Each says itself whether it is fatal.

use haulout_health::{Action, Entity};

use crate::kernel_log::finding::{address_and_number, leading_number};
use crate::kernel_log::nvlink5::severity;
use crate::kernel_log::{Finding, Kind};

pub(crate) struct Sxid {
    pub finding: Finding,
    /// A `Severity` or `Data` line, which adds to the line before it.
    pub is_sequel: bool,
}

/// `nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress error`
pub(crate) fn parse(text: &str) -> Option<Sxid> {
    let (switch, rest) = match text.strip_prefix("nvidia-nvswitch").and_then(leading_number) {
        Some((switch, rest)) => (Some(switch), rest.strip_prefix(':')?),
        None => (None, text.strip_prefix("NVRM:").unwrap_or(text)),
    };
    let (address, number, tail) = address_and_number(rest.trim_start().strip_prefix("SXid")?)?;
    let says_fatal = tail.split([' ', ',']).next().and_then(severity);
    let (action, meaning) = match says_fatal.unwrap_or_else(|| tail.starts_with("Severity 1 ")) {
        true => (Action::ContactSupport, "An NVSwitch, or one of its links, met an error that it cannot recover from"),
        false => (Action::None, "An NVSwitch met an error, and went on"),
    };
    let link = tail.split_once("Link ").and_then(|(_, rest)| leading_number(rest)).map(|(link, _)| link);
    let parts = [("NVSWITCH", switch), ("NVLINK", link)].into_iter();
    let parts = parts.filter_map(|(part, number)| Some(Entity::new(part, number?.to_string()))).collect();
    let finding = Finding::new(Kind::Sxid, number.to_string(), action, meaning, text);
    Some(Sxid {
        finding: Finding { number: Some(number), address, parts, ..finding },
        is_sequel: tail.starts_with("Severity ") || tail.starts_with("Data "),
    })
}
