//! One entry of NodeWright's `nodeState_<rollout>` annotation, which a rollout's status copies.

use haulout_health::phase::{Stage, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far one package has come on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WireEntry {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub image: String,
    #[serde(rename = "containerSHA", default, skip_serializing_if = "Option::is_none")]
    pub container_sha: Option<String>,
    #[schemars(with = "String", extend("enum" = Stage::ALL))]
    pub stage: Stage,
    #[schemars(with = "String", extend("enum" = State::ALL))]
    pub state: State,
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(range(max = 4294967295_u32))]
    pub restarts: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupt_pending: bool,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}
