//! One fault, as one message tells it.

use haulout_health::catalog::{self, Code};
use haulout_health::{Action, Entity};
use serde::Serialize;

use crate::kernel_log::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Xid,
    Sxid,
    FellOffBus,
    Nic,
    /// A message of the GPU driver that has no Xid.
    GpuDriver,
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    /// The number of an Xid or SXid.
    pub number: Option<u32>,
    /// NVSentinel's error code, such as `79`, `145.RLW_REMAP` or `cmd_exec_timeout`.
    pub code: String,
    /// As logged.
    pub address: Option<Address>,
    /// The GPU's, if an earlier line told it.
    pub uuid: Option<String>,
    /// What else the message names, such as a link.
    pub parts: Vec<Entity>,
    pub action: Action,
    pub meaning: &'static str,
    /// Without its wrapper, on one line, and free of control characters.
    pub message: String,
}

impl Finding {
    pub(crate) fn new(kind: Kind, code: impl Into<String>, action: Action, meaning: &'static str, text: &str) -> Self {
        let (code, message) = (code.into(), text.to_owned());
        Self { kind, number: None, code, address: None, uuid: None, parts: Vec::new(), action, meaning, message }
    }

    pub(crate) fn of(kind: Kind, code: Code, address: Option<Address>, text: &str) -> Self {
        Self { address, ..Self::new(kind, code.name, code.action, code.cause, text) }
    }

    /// Its row of the catalog, which Xids and the NICs' patterns do not have.
    pub fn row(&self) -> Option<Code> {
        catalog::named(&self.code)
    }

    pub fn is_fatal(&self) -> bool {
        self.row().map_or(self.action != Action::None, |row| row.is_fatal)
    }
}

/// The number that `text` begins with, and what follows it.
pub(crate) fn leading_number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest))
}

/// Reads `(PCI:0000:3b:00 GPU-I:05): 94, text`, which follows both `Xid` and `SXid`. The oldest drivers give half an
/// address, or none.
pub(crate) fn address_and_number(text: &str) -> Option<(Option<Address>, u32, &str)> {
    let (address, rest) = match text.trim_start().strip_prefix('(') {
        // The kernel begins some lines with a process's name and goes on to name its file, which a pod chooses.
        Some(inside) => inside.split_once(')').filter(|(address, _)| !address.contains('['))?,
        None => ("", text),
    };
    let (number, tail) = leading_number(rest.strip_prefix(':')?.trim_start())?;
    // A pager that cuts `119` short leaves `11>`.
    let is_whole = tail.is_empty() || tail.starts_with([',', ' ']);
    is_whole.then(|| (Address::find(address), number, tail.trim_start_matches([',', ' '])))
}

/// `0x` and up to eight digits.
pub(crate) fn register(word: &str) -> Option<u32> {
    u32::from_str_radix(word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))?, 16).ok()
}
