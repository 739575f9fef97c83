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
    /// Since the driver last initialised the GPU.
    pub uncorrectable_errors: Value<u64>,
    pub rows: Value<Rows>,
    pub pages: Value<Pages>,
    /// Unsupported under MIG, which turns the links off.
    pub links: Value<Links>,
    pub fabric: Value<Fabric>,
    pub width: Value<Width>,
    pub slowdown: Value<Slowdown>,
}

impl Gpu {
    pub fn failed_with(&self, failure: &Failure) -> bool {
        let failures = [
            self.uncorrectable_errors.as_ref().err(),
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rows {
    pub is_pending: bool,
    pub has_failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pages {
    pub retired: u32,
    pub is_pending: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Links {
    /// Wired or not.
    pub count: usize,
    pub up: Vec<Link>,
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
    Joined,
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
    pub for_power: bool,
}
