//! Tells a failure of the hardware from one of the setup. DCGM prints `Fail` for both.

use super::Message;

/// A `dcgmError_t` and its `dcgmErrorCategory_t`.
#[derive(Clone, Copy)]
pub struct Code {
    pub id: u64,
    pub category: u64,
}

/// Hardware wherever they appear, even in a deployment test or inside a CUDA error.
const HARDWARE: &[&str] = &[
    "pending retired page",
    "retired pages have been",
    "retired pages due to",
    "pending page retirements",
    "had uncorrectable memory errors",
    "row remappings are pending",
    "row remap limit",
    "corrupt inforom",
    "sram threshold count",
    "double-bit ecc error",
    "uncorrectable ecc error",
    "uncorrectable nvlink error",
    "uncontained error",
    "fallen off the bus",
    // The advice that follows these mentions Fabric Manager or persistence mode.
    "why the link is down",
    "nvlinks are up out of",
    "traffic to be quiesced",
];

/// From the errors that DCGM files under software, or that describe a setting.
const SETUP: &[&str] = &[
    "api call",
    "error using cuda api",
    "error using dcgm api",
    "error calling nvml api",
    "cuda context",
    "corresponding cuda device",
    "cannot open library",
    "could not be accessed",
    "permission",
    "could not connect",
    "could not query field",
    "unable to get field",
    "unable to add field watches",
    "unable to generate",
    "bad parameter",
    "internal error",
    "aborted early",
    "couldn't allocate",
    "cannot allocate",
    "skipping",
    "skipped",
    "not supported",
    "no valid gpus",
    "enforced power limit",
    "cannot reliably read",
    "is in a pending state",
    "clocks <=",
    "had to restore",
    "can only return up to",
    "fabric manager",
    "number of devices nvml returns",
    "denylist",
    "libnvidia-ml",
    "graphics contexts",
    "environment variable",
    "imex",
    "detected xid",
    "had a contained error",
    "memory copy utilization",
    "persistence mode",
];

pub fn is_hardware(message: &Message, deployment: bool) -> bool {
    // The table wraps in the middle of words, so spaces cannot be relied on.
    let squeeze = |text: &str| text.replace(char::is_whitespace, "").to_ascii_lowercase();
    let text = squeeze(&message.text);
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(&squeeze(phrase)));
    mentions(HARDWARE) || message.code.and_then(Code::is_hardware).unwrap_or_else(|| !deployment && !mentions(SETUP))
}

impl Code {
    fn is_hardware(self) -> Option<bool> {
        match (self.id, self.category) {
            // Filed under software, yet DCGM says to isolate the GPU: Xid 95, a failed EUD test, a fatal SXid.
            (81 | 95 | 109, _) => Some(true),
            // Filed under hardware, yet about the setup: power readings and limits, ECC mode, clocks, Fabric Manager.
            (11 | 55 | 60 | 61 | 72 | 75 | 76 | 123, _) => Some(false),
            // Performance and hardware.
            (_, 1 | 2 | 9..=15) => Some(true),
            // Software, and DCGM's own errors.
            (_, 3..=8 | 16) => Some(false),
            _ => None,
        }
    }
}
