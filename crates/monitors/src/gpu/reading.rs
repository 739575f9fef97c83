//! What a probe tells the agent.

use serde::{Deserialize, Serialize};

/// One line of a probe's output. After the first there is one for each GPU, in the order asked.
#[derive(Debug, Serialize, Deserialize)]
pub enum Line {
    /// With the driver's version.
    Started(Value<String>),
    Gpu(Value<Box<Gpu>>),
}

pub type Value<T> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error("the GPU or its driver does not have it")]
    Unsupported,
    #[error("the driver was told to exclude the GPU")]
    Excluded,
    #[error("the agent may not open the GPU")]
    Denied,
    #[error("the driver has lost the GPU")]
    Lost,
    #[error("the GPU needs a reset")]
    NeedsReset,
    #[error("{0}")]
    Other(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub serial: String,
    pub chassis_serial: Option<String>,
    pub slowdown_tlimit: Option<i32>,
    pub is_persistent: bool,
    pub recovery: Value<Recovery>,
    pub uncorrectable_errors: Value<Errors>,
    pub corrected_errors: Value<Errors>,
    pub sram: Value<Sram>,
    pub is_unrepairable: Value<bool>,
    pub is_repair_pending: Value<bool>,
    pub rows: Value<Rows>,
    pub pages: Value<Pages>,
    /// Unsupported under MIG, which turns the links off.
    pub links: Value<Links>,
    pub fabric: Value<Fabric>,
    pub width: Value<Width>,
    pub replays: Value<Replays>,
    pub slowdown: Value<Slowdown>,
    /// For how long heat has slowed it down, in nanoseconds.
    pub time_slowed: Value<u64>,
    /// How many degrees it may warm before the hardware slows it down.
    pub margin: Value<i64>,
    pub milliwatts: Value<u32>,
    /// `None` if the probe was not asked to read it.
    pub is_inforom_corrupt: Option<Value<bool>>,
}

impl Gpu {
    pub fn failed_with(&self, failure: &Failure) -> bool {
        let failures = [
            self.uncorrectable_errors.as_ref().err(),
            self.recovery.as_ref().err(),
            self.rows.as_ref().err(),
            self.pages.as_ref().err(),
            self.links.as_ref().err(),
            self.fabric.as_ref().err(),
            self.width.as_ref().err(),
            self.slowdown.as_ref().err(),
        ];
        failures.contains(&Some(failure))
    }

    pub fn links_up(&self) -> &[Link] {
        self.links.as_ref().map_or(&[], |links| &links.up)
    }

    pub fn is_on_switch(&self) -> bool {
        self.links_up().iter().any(|link| link.is_to_switch)
    }
}

/// What the driver says that the GPU needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recovery {
    None,
    Reset,
    Reboot,
    DrainPeers,
    DrainAndReset,
    Imex,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errors {
    /// Since the driver last initialised the GPU. Without persistence mode, the probe itself may have done so.
    pub volatile: u64,
    pub lifetime: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sram {
    pub corrected: u64,
    pub is_over_threshold: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replays {
    pub count: u64,
    /// The best of the link, since the present one drops whenever the GPU idles.
    pub generation: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rows {
    /// How many were remapped for uncorrectable errors.
    pub uncorrectable: u32,
    pub is_pending: bool,
    pub has_failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pages {
    pub retired: u32,
    /// How many of those for uncorrectable errors.
    pub uncorrectable: u32,
    pub is_pending: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Links {
    /// Wired or not.
    pub count: usize,
    pub up: Vec<Link>,
    pub errors: Option<LinkErrors>,
}

/// Of all the links that are up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkErrors {
    /// Replays, recoveries and bad packets.
    pub critical: u64,
    pub crc: u64,
    /// Those that a healthy link may keep counting.
    pub minor: u64,
    /// The worst link's.
    pub bit_error_ratio: f64,
    pub symbol_error_ratio: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub id: u32,
    pub remote_pci: Option<String>,
    pub remote_id: Option<i32>,
    pub is_to_switch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fabric {
    Starting,
    /// With NVML's health mask, which is 0 where the GPU has none.
    Joined(u32),
    Refused(String),
}

/// In PCIe lanes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Width {
    pub current: u32,
    pub max: u32,
    /// Whether the GPU is in a performance state in which it may narrow its link.
    pub is_saving_power: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slowdown {
    pub for_heat: bool,
    /// By the driver, which begins before the hardware does.
    pub mildly_for_heat: bool,
    pub for_power: bool,
}
