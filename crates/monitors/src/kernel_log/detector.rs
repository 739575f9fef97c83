//! Reads a log line by line, and remembers the little that later lines depend on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use haulout_health::catalog::FAILED_STARTS;
use haulout_health::{Action, Entity};
use serde::{Deserialize, Serialize};

use crate::kernel_log::{Address, Finding, Kind, gpu_driver, host, nic, sxid, wrapper, xid};

/// How many GPUs, ports or recent SXids are remembered.
const MAX_REMEMBERED: usize = 256;
/// How far a stack frame may be from its soft lockup.
const TRACE_LINES: u64 = 150;
/// How far the end of a message may be from its start, since other messages can come between.
const MESSAGE_LINES: u64 = 8;
/// How far the driver's summary of a failed start may be from its cause.
const SUMMARY_LINES: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    Fault(Finding),
    /// A fault's message in a line that the kernel did not write.
    Quotation,
    /// It has yet to take the GPUs.
    DriverLoading,
    DriverLoaded,
    Reset {
        uuid: String,
        succeeded: bool,
        message: String,
    },
}

/// What it stores is what holds for a whole boot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detector {
    /// By slot.
    uuids: BTreeMap<String, String>,
    /// The ports that have a cable. An empty port logs `Cable unplugged` at every boot.
    plugged: BTreeSet<String>,
    #[serde(skip)]
    sxids: VecDeque<(Option<Address>, Option<u32>)>,
    /// The line and text of a message about a GPU that goes on in later lines.
    #[serde(skip)]
    unfinished: Option<(u64, String)>,
    /// The line that last told why a GPU does not start.
    #[serde(skip)]
    failed_start: Option<u64>,
    /// The line and text of the last soft lockup.
    #[serde(skip)]
    lockup: Option<(u64, String)>,
}

impl Detector {
    /// Lines that tell nothing may be left out, as long as `number` counts them.
    pub fn read(&mut self, number: u64, line: &[u8]) -> Option<Seen> {
        let message = wrapper::unwrap(line)?;
        if message.is_quoted {
            return Self::default().fault(number, &message.text).map(|_| Seen::Quotation);
        }
        if message.text.starts_with("NVRM: loading NVIDIA UNIX ") {
            return Some(Seen::DriverLoaded);
        }
        if message.text.starts_with("nvidia-nvlink: Nvlink Core is being initialized") {
            self.failed_start = None;
            return Some(Seen::DriverLoading);
        }
        reset(&message.text).or_else(|| self.fault(number, &message.text).map(Seen::Fault))
    }

    /// Where the log has said that a GPU is.
    pub fn address_of(&self, uuid: &str) -> Option<Address> {
        self.uuids.iter().find(|(_, known)| *known == uuid).and_then(|(slot, _)| Address::parse(slot))
    }

    fn fault(&mut self, number: u64, text: &str) -> Option<Finding> {
        if let Some(sxid) = sxid::parse(text) {
            return self.switch_fault(sxid);
        }
        if !text.starts_with("NVRM:") {
            return host::parse(text).or_else(|| self.nic_fault(number, text));
        }
        self.learn_uuid(text);
        let finding = xid::parse(text).or_else(|| self.driver_fault(number, text))?;
        let uuid = finding.address.and_then(|address| self.uuids.get(&address.slot().to_string())).cloned();
        Some(Finding { uuid, ..finding })
    }

    /// From `NVRM: GPU at PCI:0000:3b:00: GPU-...`, which comes before a GPU's first Xid.
    fn learn_uuid(&mut self, text: &str) -> Option<()> {
        let (address, uuid) = text.strip_prefix("NVRM: GPU at ")?.split_once(": ")?;
        let (slot, uuid) = (Address::parse(address)?.slot().to_string(), leading_uuid(uuid)?);
        if self.uuids.len() < MAX_REMEMBERED || self.uuids.contains_key(&slot) {
            self.uuids.insert(slot, uuid);
        }
        Some(())
    }

    /// A summary counts only if the cause was not logged, or was lost.
    fn driver_fault(&mut self, number: u64, text: &str) -> Option<Finding> {
        let is_near = |line: &u64| number.abs_diff(*line) <= SUMMARY_LINES;
        let finding = match gpu_driver::parse(text) {
            Some(message) if message.is_sequel && self.failed_start.take().is_some_and(|it| is_near(&it)) => None,
            Some(message) if message.is_sequel => {
                // A paste may have dropped the lines between the GPU's name and this one.
                let named = self.unfinished.take().filter(|(start, _)| is_near(start));
                let address = message.finding.address.or_else(|| Address::find(&named?.1));
                return Some(Finding { address, ..message.finding });
            }
            Some(message) => Some(message.finding),
            None => self.fall_or_refusal(number, text),
        }?;
        let is_of_start =
            finding.kind == Kind::FellOffBus || finding.row().is_some_and(|it| FAILED_STARTS.contains(&it));
        self.failed_start = is_of_start.then_some(number).or(self.failed_start);
        Some(finding)
    }

    /// A fall has three wordings. The longest takes three lines, and begins as the driver's refusal of a GPU does.
    fn fall_or_refusal(&mut self, number: u64, text: &str) -> Option<Finding> {
        let words = text.replace("NVRM: ", "");
        let earlier = self.unfinished.take().filter(|(start, _)| number.abs_diff(*start) <= MESSAGE_LINES);
        let (start, words) = match earlier {
            Some((start, earlier))
                if Address::find(&words).is_none()
                    && !words.starts_with("The NVIDIA ")
                    && earlier.len() < wrapper::MAX_LINE_BYTES =>
            {
                (start, format!("{earlier} {words}"))
            }
            _ => (number, words),
        };
        if !tells_of_fall(&words) {
            let refusal = gpu_driver::parse_refusal(&words);
            self.unfinished = (refusal.is_none() && words.starts_with("The NVIDIA ")).then_some((start, words));
            return refusal;
        }
        let id = words.split_once("PCI ID: ").and_then(|(_, rest)| rest.get(..9));
        let parts = id.map(|id| Entity::new("PCI_ID", id)).into_iter().collect();
        let (meaning, text) = ("The GPU no longer answers on the PCIe bus", format!("NVRM: {words}"));
        let finding = Finding::new(Kind::FellOffBus, "GPU_FALLEN_OFF_BUS", Action::RestartBm, meaning, &text);
        Some(Finding { address: Address::find(&words), parts, ..finding })
    }

    /// One error takes three lines. The later two count only if the first was lost.
    fn switch_fault(&mut self, sxid: sxid::Sxid) -> Option<Finding> {
        let key = (sxid.finding.address, sxid.finding.number);
        if self.sxids.contains(&key) {
            return (!sxid.is_sequel).then_some(sxid.finding);
        }
        self.sxids.truncate(MAX_REMEMBERED - 1);
        self.sxids.push_front(key);
        Some(sxid.finding)
    }

    fn nic_fault(&mut self, number: u64, text: &str) -> Option<Finding> {
        let port = || Address::find(text).map(|address| address.to_string()).unwrap_or_default();
        if text.trim_start_matches("NMI ").trim_start_matches("watchdog: ").starts_with("BUG: soft lockup - CPU#") {
            self.lockup = Some((number, text.to_owned()));
            return None;
        }
        if let Some(frame) = nic::parse_frame(text) {
            let (_, lockup) = self.lockup.take().filter(|(start, _)| number.abs_diff(*start) <= TRACE_LINES)?;
            return Some(Finding { message: format!("{lockup} in {text}"), ..frame });
        }
        if nic::is_plugged(text) && self.plugged.len() < MAX_REMEMBERED {
            self.plugged.insert(port());
        }
        nic::parse(text).filter(|finding| finding.code != nic::UNPLUGGED || self.plugged.remove(&port()))
    }
}

/// Matched from the start, since other messages of the driver quote what a program has told it.
fn tells_of_fall(words: &str) -> bool {
    let after_address = || {
        let named = ["GPU at ", "GPU ", "The NVIDIA GPU "].iter().find_map(|start| words.strip_prefix(start))?;
        let rest = named.split_once(' ').filter(|(address, _)| Address::find(address).is_some())?.1;
        Some(rest.strip_prefix("(PCI ID: ").and_then(|id| id.split_once(") ")).map_or(rest, |(_, rest)| rest))
    };
    let subjects = ["", "GPU ", "installed in this system "];
    let mut endings = subjects.iter().filter_map(|subject| after_address()?.strip_prefix(subject));
    endings.any(|ending| ending.starts_with("has fallen off the bus")) || words.starts_with("fallen off the bus and is")
}

/// `GPU reset executed: GPU-..., success: true`. NVSentinel's older jobs log only a success, and do not say so.
fn reset(text: &str) -> Option<Seen> {
    let message = text.strip_prefix("nvsentinel-gpu-reset: ").unwrap_or(text);
    let rest = message.strip_prefix("GPU reset executed: ")?;
    let uuid = leading_uuid(rest)?;
    let succeeded = match &rest[uuid.len()..] {
        "" | ", success: true" => true,
        ", success: false" => false,
        _ => return None,
    };
    Some(Seen::Reset { uuid, succeeded, message: message.to_owned() })
}

/// `GPU-` and 36 characters.
fn leading_uuid(text: &str) -> Option<String> {
    let digits = text.strip_prefix("GPU-")?.get(..36)?;
    let is_uuid = digits.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_uuid.then(|| format!("GPU-{}", digits.to_ascii_lowercase()))
}
