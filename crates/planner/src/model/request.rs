//! Requests for work on a node: those that we carry out, and those that we make of others.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ClaimId, FailureKind, ResetStage};

/// Mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RequestKind {
    Reset,
    Reboot,
    External,
    Terminate,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{}/{name}", kind.as_str().to_ascii_lowercase())]
pub struct RequestId {
    pub kind: RequestKind,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub uid: String,
    pub created: Timestamp,
    pub requested_by: String,
    /// The attempt that it carries out. Without one, somebody else asked for it.
    pub attempt: Option<String>,
    /// NVSentinel made it for a quarantine of its own.
    pub is_inherited: bool,
    /// It was deleted before it finished, and a finalizer keeps it.
    pub is_deleted: bool,
    /// What a reset is for, by UUID or PCI address. None means every GPU.
    pub gpus: BTreeSet<String>,
    /// What the system that was handed the node has said.
    pub verdict: Option<Result<(), String>>,
    pub progress: Option<RequestProgress>,
    pub finished: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RequestProgress {
    Waiting(String),
    /// The node is ready for somebody else to act.
    AwaitingActor,
    /// With the provider's request id, or words in its place.
    Issued(String),
    /// With the pod, while there is one.
    Resetting(ResetStage, Option<String>),
    Succeeded,
    TimedOut,
    Failed(FailureKind, String),
}

/// A kind of another controller's, and how it says that it has finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub condition: String,
}

/// What the watch on a delegated resource shows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Delegate {
    Unwatchable(String),
    Absent,
    /// `status` and `message` are those of its resource's condition.
    Present {
        name: String,
        uid: String,
        leaving: bool,
        status: String,
        message: String,
    },
}

/// The latest reply to something that we sent. It lives in memory only: a new leader has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// With the provider's request id.
    Accepted(String),
    /// It certainly had no effect, and may be sent again.
    NotTaken(String),
    /// The same, and it is to be left alone until then.
    Throttled(String, Timestamp),
    Refused(String),
    /// An error, after which it may have had its effect all the same.
    InDoubt(String),
    Unfinished,
    Finished,
    /// Nothing that ran on the machine runs any more: it is off, or has been reset.
    Stopped,
    /// What a test's log says, or why it says nothing.
    Output(Result<super::Output, String>),
}

/// What the answer to [`Effect::ReadPower`](crate::Effect::ReadPower) is filed under.
pub const POWER: &str = "power";

impl RequestKind {
    pub const ALL: [Self; 4] = [Self::Reset, Self::Reboot, Self::External, Self::Terminate];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reset => "GPUReset",
            Self::Reboot => "RebootNode",
            Self::External => "ExternalRemediationRequest",
            Self::Terminate => "TerminateNode",
        }
    }

    /// Reads a kind's name in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str().eq_ignore_ascii_case(name))
    }
}

impl RequestId {
    pub fn claim(&self) -> ClaimId {
        ClaimId::Request(self.clone())
    }
}

impl RequestProgress {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Succeeded | Self::TimedOut | Self::Failed(..))
    }
}

impl Request {
    pub fn is_finished(&self) -> bool {
        self.progress.as_ref().is_some_and(RequestProgress::is_final)
    }

    pub fn is_issued(&self) -> bool {
        matches!(self.progress, Some(RequestProgress::Issued(_)))
    }
}
