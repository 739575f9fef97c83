use super::advice::{Advice, Explain};
use super::{Phase, Status};
use crate::ClaimId;

/// Nobody has to act.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Done {
    Complete,
    Recovered,
    /// With the user, if that is known.
    Cleared(String),
    Expired,
    NodeGone,
    /// The node is Ready again, and had no other fault.
    Ready,
    /// This hardware repair takes the incident's place.
    Parked(ClaimId),
    RequestFailed(String),
    Observed,
    /// With what would have been done.
    DryRun(String),
}

impl Explain for Done {
    fn progress(&self) -> (Status, Phase) {
        match self {
            Self::Complete | Self::Recovered | Self::Ready | Self::Cleared(_) | Self::Expired => {
                (Status::Complete, Phase::Recovered)
            }
            Self::Parked(_) => (Status::Complete, Phase::Parked),
            Self::NodeGone => (Status::Unknown, Phase::NodeGone),
            Self::RequestFailed(_) => (Status::Erroring, Phase::NeedsPerson),
            Self::Observed => (Status::Unknown, Phase::Observed),
            Self::DryRun(_) => (Status::Unknown, Phase::DryRun),
        }
    }

    fn words(&self) -> String {
        match self {
            Self::Complete => "complete".into(),
            Self::Recovered => "every fault has been reported healthy".into(),
            Self::Cleared(user) if user.is_empty() => "a person cleared its faults".into(),
            Self::Cleared(user) => format!("a person cleared its faults: {user}"),
            Self::Ready => "the node is Ready again".into(),
            Self::Parked(repair) => format!("the machine was parked by {repair}"),
            Self::Expired => "its time has run out".into(),
            Self::NodeGone => "the node no longer exists".into(),
            Self::RequestFailed(cause) => format!("failed: {cause}"),
            Self::Observed => "only reported, because the node has no FleetPolicy, or one in the mode Observe".into(),
            Self::DryRun(outcome) => format!("dry run: {outcome}"),
        }
    }

    fn advice(&self, _: &ClaimId, _: &str) -> Advice {
        Advice::default()
    }
}
