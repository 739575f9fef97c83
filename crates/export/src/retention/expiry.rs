//! When a finished object is due for deletion.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::incidents::EXPORTED;
use crate::options;

const PRESERVE: &str = "nvsentinel.nvidia.com/preserve";
const EXPIRY: &str = "nvsentinel.nvidia.com/expiry";
const TTL: &str = "nvsentinel.nvidia.com/ttl";
const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(336);
/// Recent incidents are the count of a machine's repairs, and may still be on their way to a sink.
const GRACE: SignedDuration = SignedDuration::from_hours(24);

pub struct Finished {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub time: Timestamp,
    pub is_exported: bool,
    /// It had repairs, or a cancel that wiped the count of them.
    pub bears_on_repairs: bool,
    /// What a maintenance resource's annotations say. `None` is never.
    pub expiry: Result<Option<Timestamp>, String>,
}

pub struct Limits {
    pub age: SignedDuration,
    pub count: usize,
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
            is_exported: object.annotations().contains_key(EXPORTED),
            bears_on_repairs: object.data["status"]["repairs"].is_array()
                || object.data["status"]["phase"] == "Cancelled",
            expiry: expiry(object.annotations(), time),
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
pub fn expired_incidents(mut closed: Vec<Finished>, limits: &Limits, now: Timestamp) -> Vec<Finished> {
    closed.sort_by_key(|incident| incident.time);
    let surplus = closed.len().saturating_sub(limits.count);
    let is_expired = |(rank, incident): &(usize, Finished)| {
        let age = now.duration_since(incident.time);
        let awaits_export = limits.is_exporting && !incident.is_exported;
        let is_recent = age < GRACE;
        // A flapping monitor makes incidents without end, so being recent alone protects none from the count.
        age >= limits.age && !(is_recent && awaits_export)
            || *rank < surplus && !(is_recent && incident.bears_on_repairs)
    };
    closed.into_iter().enumerate().filter(is_expired).map(|(_, incident)| incident).collect()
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
    fn incidents_go_by_age_and_then_oldest_first_but_recent_repairs_stay() {
        let expired = |age, count, is_exporting| {
            let closed = [30, 2, 800, 23, 100].map(|age| Finished {
                name: age.to_string(),
                uid: String::new(),
                version: String::new(),
                time: START - hours(age),
                is_exported: age == 2,
                bears_on_repairs: age != 23,
                expiry: Ok(None),
            });
            let expired = expired_incidents(closed.into(), &Limits { age: hours(age), count, is_exporting }, START);
            Vec::from_iter(expired.into_iter().map(|incident| incident.name))
        };
        assert_eq!(expired(720, 10, false), ["800"]);
        assert_eq!(expired(720, 3, false), ["800", "100"]);
        assert_eq!(expired(720, 0, false), ["800", "100", "30", "23"]);
        assert_eq!(expired(1, 10, false), ["800", "100", "30", "23", "2"]);
        assert_eq!(expired(1, 10, true), ["800", "100", "30", "2"]);
    }
}
