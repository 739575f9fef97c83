//! NodeWright's `nodeState_<rollout>` annotation.

use std::collections::BTreeMap;

use haulout_api::rollout::WireEntry;
use haulout_health::text::one_line;
use haulout_planner::{Entries, Entry, PackageId};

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
    let wire = BTreeMap::clone(entries).into_iter().map(|(PackageId { name, version }, entry)| {
        let Entry { image, container_sha, stage, state, restarts, interrupt_pending } = entry;
        let key = format!("{name}|{version}");
        (key, WireEntry { name, version, image, container_sha, stage, state, restarts, interrupt_pending })
    });
    wire.collect()
}

pub fn encode(entries: &Entries) -> String {
    serde_json::json!(to_wire(entries)).to_string()
}
