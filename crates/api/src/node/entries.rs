//! NodeWright's `nodeState_<rollout>` annotation.

use std::collections::BTreeMap;

use haulout_health::text::one_line;
use haulout_planner::{Entries, Entry, PackageId, Stage, State};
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

pub fn decode(text: &str) -> Result<Entries, String> {
    // Go writes an empty map as `null`.
    let wire: Option<BTreeMap<String, WireEntry>> =
        serde_json::from_str(text).map_err(|error| one_line(&error.to_string(), 200))?;
    let entries = wire.into_iter().flatten().map(|(key, wire)| {
        let (name, version) = key.split_once('|').ok_or("a key is not of the form name|version")?;
        let WireEntry { image, container_sha, stage, state, restarts, interrupt_pending, .. } = wire;
        let id = PackageId { name: name.to_owned(), version: version.to_owned() };
        Ok((id, Entry { image, container_sha, stage, state, restarts, interrupt_pending }))
    });
    entries.collect()
}

pub fn to_wire(entries: &Entries) -> BTreeMap<String, WireEntry> {
    let wire = entries.clone().into_iter().map(|(PackageId { name, version }, entry)| {
        let Entry { image, container_sha, stage, state, restarts, interrupt_pending } = entry;
        let key = format!("{name}|{version}");
        (key, WireEntry { name, version, image, container_sha, stage, state, restarts, interrupt_pending })
    });
    wire.collect()
}

pub fn encode(entries: &Entries) -> String {
    serde_json::json!(to_wire(entries)).to_string()
}
