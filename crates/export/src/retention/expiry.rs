//! When a finished object is due for deletion.

use std::collections::BTreeMap;

use haulout_api::gitops;
use haulout_api::node_history::{ENDED, SIZE};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};

use crate::exporter::EXPORTED;
use crate::options;

const PRESERVE: &str = "nvsentinel.nvidia.com/preserve";
const EXPIRY: &str = "nvsentinel.nvidia.com/expiry";
const TTL: &str = "nvsentinel.nvidia.com/ttl";
const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(336);
/// Recent incidents are the count of a machine's repairs, and may still be on their way to a sink.
const GRACE: SignedDuration = SignedDuration::from_hours(24);
/// Stands in for a NodeHistory's size where its annotation cannot be read.
const USUAL_SIZE: u32 = 4096;

pub struct Finished {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub time: Timestamp,
    /// Its share of [`Limits::size`]: bytes for a NodeHistory, and 1 for the others.
    pub size: u32,
    pub is_exported: bool,
    /// It had repairs, or a cancel that wiped the count of them.
    pub bears_on_repairs: bool,
    /// What a request's annotations say. `None` is never.
    pub expiry: Result<Option<Timestamp>, String>,
}

pub struct Limits {
    pub age: SignedDuration,
    pub size: u64,
    pub is_exporting: bool,
}

impl Finished {
    /// `None` if it has not finished, or is already being deleted.
    pub fn of(object: &DynamicObject) -> Option<Self> {
        let time = object.data["status"]["completionTime"].as_str()?.parse().ok()?;
        object.metadata.deletion_timestamp.is_none().then_some(Self {
            name: object.name_any(),
            uid: object.uid()?,
            version: object.resource_version()?,
            time,
            size: 1,
            is_exported: object.annotations().contains_key(EXPORTED),
            bears_on_repairs: object.data["status"]["repairs"].is_array()
                || object.data["status"]["phase"] == "Cancelled",
            expiry: expiry(object.annotations(), time),
        })
    }

    /// The same for a request, unless its deletion would do something to a node.
    pub fn of_request(object: &DynamicObject) -> Option<Self> {
        let is_validation = object.types.as_ref().is_some_and(|types| types.kind == "ValidationRequest");
        let may_keep_node_out = is_validation && object.data["status"]["phase"] != "Succeeded";
        // One that came back from Git would take its node out again.
        Self::of(object).filter(|_| !may_keep_node_out && gitops::owner(&object.metadata).is_none())
    }

    /// The same for a NodeHistory.
    pub fn of_history(metadata: &ObjectMeta) -> Option<Self> {
        let labels = metadata.labels.as_ref()?;
        let time = Timestamp::from_second(labels.get(ENDED)?.parse().ok()?).ok()?;
        let size = metadata.annotations.as_ref().and_then(|annotations| annotations.get(SIZE)?.parse().ok());
        metadata.deletion_timestamp.is_none().then_some(Self {
            name: metadata.name.clone()?,
            uid: metadata.uid.clone()?,
            version: metadata.resource_version.clone()?,
            time,
            size: size.unwrap_or(USUAL_SIZE),
            is_exported: labels.contains_key(EXPORTED),
            bears_on_repairs: false,
            expiry: Ok(None),
        })
    }
}

fn expiry(annotations: &BTreeMap<String, String>, finished: Timestamp) -> Result<Option<Timestamp>, String> {
    let unreadable = |key: &str, remedy: &str| format!("its annotation {key} is unreadable; {remedy}");
    match annotations.get(PRESERVE).map(String::as_str) {
        Some("true") => return Ok(None),
        Some("false") | None => {}
        Some(_) => return Err(unreadable(PRESERVE, "write true or false")),
    }
    let ttl = annotations.get(TTL).map_or(Ok(DEFAULT_TTL), |ttl| options::duration(ttl));
    let ttl = ttl.map_err(|remedy| unreadable(TTL, &remedy))?;
    match annotations.get(EXPIRY) {
        // As in NVSentinel, a TTL of zero turns expiry off.
        _ if ttl.is_zero() => Ok(None),
        Some(time) => time.parse().map(Some).map_err(|_| unreadable(EXPIRY, "write a time like 2027-01-31T12:00:00Z")),
        None => Ok(finished.checked_add(ttl).ok()),
    }
}

/// Oldest first.
pub fn expired(mut finished: Vec<Finished>, limits: &Limits, now: Timestamp) -> Vec<Finished> {
    finished.sort_by_key(|object| object.time);
    let mut remaining: u64 = finished.iter().map(|object| u64::from(object.size)).sum();
    finished.retain(|object| {
        let is_surplus = remaining > limits.size;
        remaining -= u64::from(object.size);
        let age = now.duration_since(object.time);
        let awaits_export = limits.is_exporting && !object.is_exported;
        let is_recent = age < GRACE;
        // A flapping monitor makes objects without end, so being recent alone protects none from the size.
        age >= limits.age && !(is_recent && awaits_export) || is_surplus && !(is_recent && object.bears_on_repairs)
    });
    finished
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn hours(count: i64) -> SignedDuration {
        SignedDuration::from_hours(count)
    }

    #[test]
    fn preserve_outranks_expiry_which_outranks_ttl() {
        let read = |pairs: &[(&str, &str)]| {
            expiry(&pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(), START)
        };
        let (ttl, at_five) = ((TTL, "2h"), (EXPIRY, "1970-01-01T06:00:00+01:00"));
        assert_eq!(read(&[]), Ok(Some(START + hours(336))));
        assert_eq!(read(&[ttl, (PRESERVE, "false")]), Ok(Some(START + hours(2))));
        assert_eq!(read(&[ttl, at_five]), Ok(Some(START + hours(5))));
        assert_eq!(read(&[ttl, at_five, (PRESERVE, "true")]), Ok(None));
        assert_eq!(read(&[(TTL, "999999999h")]), Ok(None));
        assert_eq!(read(&[(TTL, "0s"), at_five]), Ok(None));
        for bad in [(TTL, "14d"), (TTL, ""), (TTL, "-1h"), (EXPIRY, "soon"), (PRESERVE, "True")] {
            assert!(read(&[bad]).unwrap_err().contains(bad.0), "{bad:?}");
        }
    }

    #[test]
    fn a_request_stays_if_deleting_it_would_return_a_bad_node_or_have_git_ask_again() {
        let expires = |kind: &str, phase: &str, label: &str| {
            let metadata = serde_json::json!({"name": "a", "uid": "1", "resourceVersion": "1", "labels": {label: "x"}});
            let status = serde_json::json!({"phase": phase, "completionTime": START});
            let object = serde_json::json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "status": status});
            Finished::of_request(&serde_json::from_value(object).unwrap()).is_some()
        };
        assert!(expires("NodeHold", "Expired", "team") && expires("ValidationRequest", "Succeeded", "team"));
        assert!(expires("RebootNode", "Failed", "team") && !expires("ValidationRequest", "Failed", "team"));
        assert!(!expires("RebootNode", "Succeeded", "kustomize.toolkit.fluxcd.io/name"));
    }

    #[test]
    fn incidents_go_by_age_and_then_oldest_first_but_recent_repairs_stay() {
        let expired = |age, size, is_exporting| {
            let closed = [30, 2, 800, 23, 100].map(|age| Finished {
                name: age.to_string(),
                uid: String::new(),
                version: String::new(),
                time: START - hours(age),
                size: 1,
                is_exported: age == 2,
                bears_on_repairs: age != 23,
                expiry: Ok(None),
            });
            let expired = expired(closed.into(), &Limits { age: hours(age), size, is_exporting }, START);
            Vec::from_iter(expired.into_iter().map(|incident| incident.name))
        };
        assert_eq!(expired(720, 10, false), ["800"]);
        assert_eq!(expired(720, 3, false), ["800", "100"]);
        assert_eq!(expired(720, 0, false), ["800", "100", "30", "23"]);
        assert_eq!(expired(1, 10, false), ["800", "100", "30", "23", "2"]);
        assert_eq!(expired(1, 10, true), ["800", "100", "30", "2"]);
    }

    fn history(age: i64, size: &str) -> Finished {
        let metadata = serde_json::json!({
            "name": age.to_string(), "uid": "", "resourceVersion": "",
            "labels": {ENDED: (START - hours(age)).as_second().to_string()}, "annotations": {SIZE: size},
        });
        Finished::of_history(&serde_json::from_value(metadata).unwrap()).unwrap()
    }

    #[test]
    fn histories_go_by_age_and_then_oldest_first_by_size() {
        let expired = |age, size, is_exporting| {
            let ended = vec![history(30, "unreadable"), history(2, "100"), history(800, "1"), history(100, "5000")];
            let expired = expired(ended, &Limits { age: hours(age), size, is_exporting }, START);
            Vec::from_iter(expired.into_iter().map(|history| history.name))
        };
        assert_eq!(expired(720, 9197, false), ["800"]);
        assert_eq!(expired(900, 9196, false), ["800"]);
        assert_eq!(expired(900, 9195, false), ["800", "100"]);
        assert_eq!(expired(900, 4195, true), ["800", "100", "30"]);
        assert_eq!(expired(1, 9197, false), ["800", "100", "30", "2"]);
        assert_eq!(expired(1, 9197, true), ["800", "100", "30"]);
    }

    #[test]
    fn the_defaults_keep_two_months_of_weekly_reboots_on_5000_nodes() {
        let options = options::parse("");
        let size = u64::from(options.max_node_history_size) << 20;
        let limits = Limits { age: options.node_history_retention, size, is_exporting: false };
        let reboots = (0..=62 * 24).rev().step_by(7 * 24).flat_map(|age| std::iter::repeat_n(age, 5000));
        assert_eq!(expired(reboots.map(|age| history(age, "4096")).collect(), &limits, START).len(), 0);
    }
}
