//! Whatever wants a node. A new kind of claim is a file here, a variant of [`ClaimId`](crate::ClaimId), and an entry in
//! [`KINDS`](crate::arbitrate::KINDS). No claim imports another.

mod claim;
pub(crate) mod fault;
pub(crate) mod new_node;
pub(crate) mod request;
pub(crate) mod rollout;
pub(crate) mod user_request;

pub(crate) use self::claim::{Claim, Kind, Precedence, Summary};
