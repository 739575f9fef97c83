//! Between a `NodeHistory` and the planner's view of it.

use haulout_api::node_history::{ENDED, INCOMPLETE, NodeHistory, NodeHistorySpec, SIZE, workload_label};
use haulout_controller::Version;
use haulout_planner::history::{Entry, EntryType, History};
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::keys;

/// About what the API server adds to an object: its UID, its times and its managed fields.
const OVERHEAD: usize = 600;

pub fn decode(object: NodeHistory) -> History {
    let (name, has_ended) = (object.name_any(), object.labels().contains_key(ENDED));
    History { name, subject: object.spec.subject, entries: object.spec.entries, has_ended }
}

/// The names by which a pod's entry is found, each as `namespace/name`: its own, its job's and its controller's.
pub fn workload_names(entry: &Entry) -> impl Iterator<Item = String> {
    let namespace = entry.pod.split('/').next().unwrap_or_default();
    let controller = entry.controller.split_once('/').map(|(_, name)| format!("{namespace}/{name}"));
    [entry.pod.clone(), entry.job.clone()].into_iter().chain(controller).filter(|name| !name.is_empty())
}

pub fn encode(History { name, subject, entries, has_ended }: &History) -> NodeHistory {
    let mut object = NodeHistory::new(name, NodeHistorySpec { subject: subject.clone(), entries: entries.clone() });
    let workloads = entries.iter().flat_map(workload_names).map(|name| (workload_label(&name), String::new()));
    let node = (keys::NODE.to_owned(), keys::label_value(&subject.node_name));
    object.metadata.labels = Some(workloads.chain([node]).collect());
    if entries.iter().any(|entry| entry.kind == EntryType::Omitted) {
        object.labels_mut().insert(INCOMPLETE.to_owned(), String::new());
    }
    if *has_ended {
        // Rounded up, so that a list of those that ended after some time has all that reach past it.
        let ended = entries.iter().map(|entry| entry.time.as_second() + 1).max().unwrap_or_default();
        object.labels_mut().insert(ENDED.to_owned(), ended.max(0).to_string());
    }
    let size = json!(object).to_string().len() + OVERHEAD;
    object.annotations_mut().insert(SIZE.to_owned(), size.to_string());
    object
}

/// Guarded by the stored version. It only adds, so nothing is lost of the entries that are stored, whichever release wrote
/// them.
pub fn patch(history: &History, (version, stored): (Version, usize)) -> Patch<()> {
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let (object, guard) = (encode(history), add("/metadata/resourceVersion", json!(version.0.to_string())));
    let maps = [("labels", object.labels()), ("annotations", object.annotations())];
    let marks = maps.into_iter().flat_map(|(map, pairs)| {
        pairs.iter().map(move |(key, value)| add(&format!("/metadata/{map}/{}", key.replace('/', "~1")), json!(value)))
    });
    let entries = history.entries.iter().skip(stored).map(|entry| add("/spec/entries/-", json!(entry)));
    let operations = [guard].into_iter().chain(marks).chain(entries).collect();
    Patch::Json(serde_json::from_value(operations).expect("these are operations"))
}
