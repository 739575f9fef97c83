//! Expected answers are model-labelled, from NVSentinel's documented behaviour. NVSentinel itself was not run.

mod cluster_dump;
mod corpus;
mod inputs;
mod monitors;
mod settings;
mod validation;

use haulout_api::FleetPolicy;
use haulout_cli::migrate::{File, Migration};
use haulout_k8s::fleet_policy::FleetPolicyExt;
use serde_json::{Value, json};

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "ns"}, "data": data})
}

fn try_convert(files: &[(&str, &str)]) -> Result<Migration, String> {
    let file = |(path, text): &(&str, &str)| File { path: path.into(), text: (*text).into(), is_named: true };
    haulout_cli::migrate::convert(&files.iter().map(file).collect::<Vec<_>>(), "default", None)
}

fn convert(text: &str) -> Migration {
    try_convert(&[("a.toml", text)]).unwrap()
}

/// The policy's spec as it is printed, which must read back as the same policy, and compile.
fn spec(migration: &Migration) -> Value {
    let yaml = migration.yaml().unwrap();
    assert_eq!(serde_saphyr::from_str::<FleetPolicy>(&yaml).unwrap().compile().unwrap().spec, migration.policy.spec);
    serde_saphyr::from_str::<Value>(&yaml).unwrap()["spec"].take()
}

fn faults(migration: &Migration) -> Value {
    spec(migration)["faults"].take()
}

fn monitors(migration: &Migration) -> Value {
    spec(migration)["monitors"].take()
}

#[track_caller]
fn assert_notes(migration: &Migration, expected: &[&str]) {
    for text in expected {
        assert!(migration.notes.iter().any(|note| note.contains(text)), "no {text:?} in {:#?}", migration.notes);
    }
}
