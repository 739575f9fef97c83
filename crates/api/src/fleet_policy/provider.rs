//! What reboots and terminates the nodes of a pool.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// At most one field is set.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("maxProperties" = 1))]
pub struct Provider {
    /// Somebody else acts, and then sets the request's SignalSent condition.
    pub manual: Option<Manual>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manual {}
