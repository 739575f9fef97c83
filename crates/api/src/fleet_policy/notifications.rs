//! Whom a pool tells when it needs a person.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many receivers a policy may have.
pub const MAX_RECEIVERS: usize = 8;

/// The condition that is true while a policy cannot post to one of its receivers.
pub const NOTIFICATIONS_FAILING: &str = "NotificationsFailing";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Receiver {
    /// Slack posts to an incoming webhook. Webhook posts Haulout's own JSON.
    #[serde(rename = "type")]
    pub kind: ReceiverKind,
    /// A Secret in the operator's namespace with the key url. It may also have token, a Bearer token, and ca.crt, for a
    /// private authority.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub secret: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ReceiverKind {
    Slack,
    Webhook,
}
