use jiff::Timestamp;

use crate::Phase;

/// An open occurrence of a fault that is grave enough to take its node out of service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fault {
    pub id: String,
    pub boot_id: String,
    /// The agent has seen the node reboot since.
    pub from_earlier_boot: bool,
    pub summary: String,
    pub remedy: Remedy,
    /// The monitor's name for the remedy.
    pub action: String,
    pub drain: DrainWish,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// The monitor asks for nothing.
    #[default]
    None,
    /// Something that only a person can do.
    Manual,
    Reboot,
}

/// How a monitor wants the node drained. Where faults differ, the later variant wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainWish {
    Skip,
    #[default]
    ByPolicy,
    Immediate,
}

/// An `Incident` object that has not been closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenIncident {
    pub node_uid: String,
    pub phase: Phase,
    pub message: String,
    pub faults: Vec<String>,
}

/// A `RebootNode` object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RebootRequest {
    pub uid: String,
    pub created: Timestamp,
    /// The incident that it repairs. Without one, somebody else asked for it.
    pub incident: Option<String>,
    pub progress: Option<RebootProgress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RebootProgress {
    Waiting(String),
    Issued,
    Succeeded,
    TimedOut,
    Failed(String),
}

impl RebootRequest {
    pub fn is_finished(&self) -> bool {
        !matches!(self.progress, None | Some(RebootProgress::Waiting(_) | RebootProgress::Issued))
    }
}
