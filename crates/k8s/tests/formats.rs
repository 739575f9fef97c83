//! What we and NodeWright store in the cluster reads back whole. A fixture never changes: add another.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::{HardwareRepair, Incident, NodeHealth, NodeHistory, NodeReport};
use haulout_k8s::fleet_policy::StoredBreaker;
use haulout_k8s::incident::{IncidentExt, to_attempt, to_entry};
use haulout_k8s::node::{NodeMetadata, entries, history, record};
use haulout_k8s::rollout::StoredRevisions;
use haulout_planner::history::Tally;
use haulout_planner::{Breaker, Record, Stage, State};
use jiff::Timestamp;
use kube::{CustomResourceExt, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const RECORD_V1: &str = include_str!("fixtures/record-v1.json");
const RECORDS: [&str; 10] = [
    RECORD_V1,
    include_str!("fixtures/record-v1-proof.json"),
    include_str!("fixtures/record-v1-doubt.json"),
    include_str!("fixtures/record-v1-waiting.json"),
    include_str!("fixtures/record-v1-return.json"),
    include_str!("fixtures/record-v1-takeover.json"),
    include_str!("fixtures/record-v1-evicted.json"),
    include_str!("fixtures/record-v1-dead.json"),
    include_str!("fixtures/record-v1-tests.json"),
    include_str!("fixtures/record-v1-maintenance.json"),
];

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn every_record_opens_whole() {
    for text in RECORDS {
        let record = record::decode(text, "node-uid").unwrap();
        assert_eq!(parse(&record::encode(&record, "node-uid").unwrap()), parse(text));
    }
}

/// A field that is empty is not stored, so only `Debug` shows that it exists.
#[test]
fn every_field_of_the_record_is_in_use_in_some_fixture() {
    let shown = format!("{:#?}", RECORDS.map(|text| record::decode(text, "node-uid").unwrap()));
    let (mut owners, mut is_used) = (BTreeMap::new(), BTreeMap::<_, bool>::new());
    for line in shown.lines() {
        let (depth, text) = (line.len() - line.trim_start().len(), line.trim_start());
        owners.insert(depth + 4, text.trim_end_matches(" {").rsplit(' ').next().unwrap());
        if let Some((field, value)) = text.split_once(": ").filter(|_| text.starts_with(char::is_lowercase)) {
            let is_empty = ["None,", "false,", "0,", "\"\",", "[],", "{},"].contains(&value);
            *is_used.entry(format!("{}.{field}", owners[&depth])).or_default() |= !is_empty;
        }
    }
    assert!(is_used["Record.cordon"] && is_used["Hold.rides"]);
    is_used.retain(|_, is_used| !*is_used);
    assert_eq!(is_used, BTreeMap::new(), "add a fixture that uses these");
}

#[test]
fn a_nodes_past_rollouts_open_whole() {
    let text = include_str!("fixtures/rollouts-v1.json");
    let meta =
        NodeMetadata { annotations: [("haulout.dev/rollouts".into(), text.into())].into(), ..NodeMetadata::default() };
    assert_eq!(json!({"v": 1, "stints": history::read(&meta)}), parse(text));
}

/// Notes each field of `schema` by its path, and whether some object has it.
fn note_unused(schema: &Value, objects: Vec<&Value>, path: &str, unused: &mut BTreeSet<String>) {
    if objects.is_empty() {
        unused.insert(path.to_owned());
    } else if let Some(fields) = schema["properties"].as_object() {
        for name in objects.iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys()) {
            assert!(fields.contains_key(name), "the API server would drop {path}.{name}");
        }
        for (name, schema) in fields {
            let values = objects.iter().filter_map(|it| it.get(name));
            note_unused(schema, values.collect(), &format!("{path}.{name}"), unused);
        }
    } else if let Some(schema) = schema.get("items") {
        note_unused(schema, objects.iter().filter_map(|it| it.as_array()).flatten().collect(), path, unused);
    } else if let Some(schema) = schema.get("additionalProperties") {
        let values = objects.iter().filter_map(|it| it.as_object()).flat_map(|it| it.values());
        note_unused(schema, values.collect(), path, unused);
    }
}

/// Neither our type nor our schema drops anything of `fixtures`, and together they use every field.
fn assert_open_whole<K: CustomResourceExt + Serialize + DeserializeOwned>(fixtures: &[&str]) {
    let stored: Vec<_> = fixtures.iter().map(|text| parse(text)).collect();
    for object in &stored {
        assert_eq!(json!(K::deserialize(object).unwrap()), *object);
    }
    let (schema, mut unused) = (json!(K::crd().spec.versions[0].schema), BTreeSet::new());
    for part in ["spec", "status"] {
        if let Some(schema) = schema["openAPIV3Schema"]["properties"].get(part) {
            note_unused(schema, stored.iter().filter_map(|it| it.get(part)).collect(), part, &mut unused);
        }
    }
    assert_eq!(unused, BTreeSet::new(), "add a fixture of {} that uses these", K::crd_name());
}

#[test]
fn reports_open_whole() {
    assert_open_whole::<NodeHealth>(&[
        include_str!("fixtures/nodehealth-v1alpha1.json"),
        include_str!("fixtures/nodehealth-v1alpha1-paused.json"),
        include_str!("fixtures/nodehealth-v1alpha1-inventory.json"),
    ]);
    assert_open_whole::<NodeReport>(&[
        include_str!("fixtures/nodereport-v1alpha1.json"),
        include_str!("fixtures/nodereport-v1alpha1-clearance.json"),
    ]);
}

#[test]
fn a_history_opens_whole_is_found_by_the_same_labels_and_comes_to_the_same_hours() {
    let text = include_str!("fixtures/nodehistory-v1alpha1.json");
    assert_open_whole::<NodeHistory>(&[text]);
    let stored: NodeHistory = serde_json::from_str(text).unwrap();
    let history = haulout_k8s::history::decode(stored.clone());
    let written = haulout_k8s::history::encode(&history);
    assert!(stored.labels().iter().all(|(key, value)| written.labels().get(key) == Some(value)));

    let mut tally = Tally::new("2026-12-31T09:00:00Z".parse().unwrap(), "2027-01-01T00:00:00Z".parse().unwrap());
    tally.add_history(&history);
    let report = tally.report();
    let causes = report.causes.iter().map(|it| (it.detail.as_deref().unwrap(), it.gpu_hours_lost.round()));
    assert_eq!(Vec::from_iter(causes), [("SysLogsXIDError", 16.0), ("driver", 8.0)]);
    assert_eq!((report.total.node_hours, report.time_to_cordon.median_seconds), (4.0, Some(2.0)));

    let later = serde_json::from_str::<NodeHistory>(&text.replace("\"Drained\"", "\"Parked\"")).unwrap();
    assert_eq!(later.spec.entries.len(), history.entries.len());
}

#[test]
fn an_incident_opens_whole_and_its_repairs_still_count() {
    let text = include_str!("fixtures/incident-v1alpha1.json");
    assert_open_whole::<Incident>(&[text, include_str!("fixtures/incident-v1alpha1-parked.json")]);
    let incident: Incident = serde_json::from_str(text).unwrap();
    assert_eq!(incident.to_past().unwrap().repairs.len(), 4);
    for repair in incident.status.unwrap().repairs {
        assert_eq!(to_entry(to_attempt(repair.clone())), repair);
    }
}

#[test]
fn an_incident_that_does_not_say_counts_against_its_machine_as_it_does_for_the_breaker() {
    let mut incident: Incident = serde_json::from_str(include_str!("fixtures/incident-v1alpha1.json")).unwrap();
    for is_exempt in [false, true] {
        incident.status.as_mut().unwrap().exempt_from_breaker = is_exempt;
        assert_eq!(incident.to_past().unwrap().is_offence, !is_exempt);
    }
}

#[test]
fn a_hardware_repair_opens_whole() {
    assert_open_whole::<HardwareRepair>(&[include_str!("fixtures/hardwarerepair-v1alpha1.json")]);
}

#[test]
fn a_tripped_breaker_opens_whole_and_is_still_tripped() {
    for text in [include_str!("fixtures/breaker-v1.json"), include_str!("fixtures/breaker-v1-suspects.json")] {
        let stored = StoredBreaker::of(&serde_json::from_str(text).unwrap()).unwrap();
        let breaker = StoredBreaker::read(Some(&stored), Breaker::default(), Timestamp::MAX);
        assert!(breaker.tripped && stored.shows(&breaker));
        assert_eq!(json!(StoredBreaker::data(&breaker)), parse(text)["data"]);
        assert_eq!(StoredBreaker::name("h100"), parse(text)["metadata"]["name"]);
    }
}

#[test]
fn a_rollouts_revisions_open_whole_and_later_ones_are_left_alone() {
    let text = include_str!("fixtures/revisions-v1.json");
    let open = |text: &str| {
        let map = json!({"metadata": {"name": "revisions.driver"}, "data": {"revisions.json": text}});
        StoredRevisions::of(&serde_json::from_value(map).unwrap()).unwrap()
    };
    let revisions = open(text).revisions.unwrap();
    assert_eq!((json!(revisions), &*revisions.target().unwrap()["driver"].version), (parse(text), "1.0.0"));
    let later = open(&text.replace("\"v\": 1", "\"v\": 2"));
    assert!(later.revisions.as_ref().is_err_and(|error| error.contains("format 2")));
    assert_eq!(StoredRevisions::update(Some(&later), &revisions, &Default::default()), None);
}

#[test]
fn another_nodes_record_says_nothing() {
    assert_eq!(record::decode(RECORD_V1, "another-uid"), Ok(Record::default()));
}

#[test]
fn a_later_or_damaged_record_is_refused_with_its_cause() {
    let error = |text: &str| record::decode(text, "node-uid").unwrap_err();
    assert!(error(r#"{"v": 2, "holds": 7}"#).contains("format 2"));
    assert!(error(&RECORD_V1.replace("rollout/kernel", "spell/kernel")).contains("unknown kind of claim"));
    assert!(error(&RECORD_V1[..100]).contains("EOF"));
}

#[test]
fn nodewrights_package_state_reads_back_the_same() {
    let stored = json!({"tuning|1.1.4": {
        "name": "tuning", "version": "1.1.4", "image": "example/tuning", "containerSHA": "sha256:00",
        "stage": "post-interrupt", "state": "in_progress", "restarts": 2, "interruptPending": true,
    }});
    let decoded = entries::decode(&stored.to_string()).unwrap();
    assert_eq!(
        decoded.values().map(|e| (e.stage, e.state)).collect::<Vec<_>>(),
        [(Stage::PostInterrupt, State::InProgress)]
    );
    assert_eq!(parse(&entries::encode(&decoded)), stored);
    assert_eq!(entries::decode("null"), Ok(Default::default()));
}

#[test]
fn lift_13_a_machine_is_the_same_in_any_letter_case() {
    let (azure, lower) = ("azure:///resourceGroups/GPU/vm-1", "azure:///resourcegroups/gpu/vm-1");
    let node = serde_json::from_value(serde_json::json!({"spec": {"providerID": azure}})).unwrap();
    assert_eq!(haulout_k8s::node::decode(node).0.machine, lower);
    let mut earlier = haulout_api::Incident::open("old", "gpu-1", "uid", azure);
    earlier.status = serde_json::from_value(serde_json::json!({"phase": "Recovered", "message": ""})).unwrap();
    earlier.metadata.creation_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
    assert_eq!(earlier.to_past().unwrap().machine.id, lower);
}
