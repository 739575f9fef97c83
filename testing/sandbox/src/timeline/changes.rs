//! Turns two versions of an object into events. Pure.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::Event;

/// A kind whose changes go on the timeline.
pub trait Subject {
    fn node(&self) -> Option<&str>;

    /// What happened since `before`, which is `None` for a new object.
    fn events<'a>(&'a self, before: Option<&'a Self>) -> Vec<Event<&'a str>>;

    /// The event that stands for the object's deletion.
    fn deletion(&self) -> Option<Event<&str>> {
        None
    }

    fn work_pod(&self) -> Option<&str> {
        None
    }

    fn message(&self) -> &str {
        ""
    }
}

impl Subject for Node {
    fn node(&self) -> Option<&str> {
        self.metadata.name.as_deref()
    }

    fn events<'a>(&'a self, before: Option<&'a Self>) -> Vec<Event<&'a str>> {
        let Some(before) = before else { return Vec::new() };
        let (old, new) = (NodeFacts::of(before), NodeFacts::of(self));
        let mut events = Vec::new();
        if old.boot_id != new.boot_id {
            events.push(Event::Rebooted);
        }
        events.extend(changed(&old.conditions, &new.conditions).map(|condition| match condition {
            ("Ready", "True") => Event::Ready,
            ("Ready", _) => Event::NotReady,
            (kind, status) => Event::Condition(kind, status),
        }));
        if old.cordoned != new.cordoned {
            events.push(if new.cordoned { Event::Cordoned } else { Event::Uncordoned });
        }
        events.extend(new.taints.difference(&old.taints).map(|key| Event::Tainted(*key)));
        events.extend(old.taints.difference(&new.taints).map(|key| Event::Untainted(*key)));
        events.extend(changed(&old.labels, &new.labels).map(|(key, value)| Event::Labelled(key, value)));
        events
            .extend(old.labels.keys().filter(|key| !new.labels.contains_key(*key)).map(|key| Event::Unlabelled(*key)));
        events
    }

    fn deletion(&self) -> Option<Event<&str>> {
        Some(Event::NodeDeleted)
    }
}

struct NodeFacts<'a> {
    cordoned: bool,
    boot_id: Option<&'a str>,
    taints: BTreeSet<&'a str>,
    labels: BTreeMap<&'a str, &'a str>,
    conditions: BTreeMap<&'a str, &'a str>,
}

impl<'a> NodeFacts<'a> {
    fn of(node: &'a Node) -> Self {
        let (spec, status) = (node.spec.as_ref(), node.status.as_ref());
        let taints = spec.into_iter().flat_map(|spec| spec.taints.iter().flatten());
        let conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            cordoned: spec.is_some_and(|spec| spec.unschedulable == Some(true)),
            boot_id: status.and_then(|status| status.node_info.as_ref()).map(|info| info.boot_id.as_str()),
            // Kubernetes' own taints only repeat the cordon and the Ready condition.
            taints: taints.map(|taint| &*taint.key).filter(|key| !key.starts_with("node.kubernetes.io/")).collect(),
            labels: node.labels().iter().map(|(key, value)| (key.as_str(), value.as_str())).collect(),
            conditions: conditions.map(|condition| (condition.type_.as_str(), condition.status.as_str())).collect(),
        }
    }
}

fn changed<'a>(
    old: &BTreeMap<&'a str, &'a str>,
    new: &BTreeMap<&'a str, &'a str>,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    new.iter().filter(|(key, value)| old.get(*key) != Some(*value)).map(|(key, value)| (*key, *value))
}

impl Subject for Pod {
    fn node(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn events<'a>(&'a self, before: Option<&'a Self>) -> Vec<Event<&'a str>> {
        let known = before.map(milestones).unwrap_or_default();
        milestones(self).into_iter().filter(|event| !known.contains(event)).collect()
    }

    fn deletion(&self) -> Option<Event<&str>> {
        self.metadata.name.as_deref().map(Event::Gone)
    }

    fn work_pod(&self) -> Option<&str> {
        self.metadata.name.as_deref().filter(|_| crate::is_work_pod(self))
    }
}

/// All that this version of a pod shows to have happened.
fn milestones(pod: &Pod) -> Vec<Event<&str>> {
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    let mut events = Vec::new();
    let Some(status) = &pod.status else { return events };
    if crate::is_work_pod(pod) {
        events.push(Event::WorkPodCreated);
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let started = containers.filter(|container| container.state.as_ref().is_some_and(|s| s.waiting.is_none()));
        events.extend(started.map(|container| Event::Started(container.name.as_str())));
    } else if pod.node().is_some() {
        events.push(Event::Arrived(name));
    }
    if status.conditions.iter().flatten().any(|c| c.reason.as_deref() == Some("EvictionByEvictionAPI")) {
        events.push(Event::Evicted(name));
    }
    if pod.metadata.deletion_timestamp.is_some() {
        events.push(Event::Terminating(name));
    }
    match status.phase.as_deref() {
        Some("Succeeded") => events.push(Event::Succeeded(name)),
        Some("Failed") => events.push(Event::Failed(name)),
        _ => {}
    }
    events
}

/// An `Incident`.
impl Subject for DynamicObject {
    fn node(&self) -> Option<&str> {
        self.data["spec"]["nodeName"].as_str()
    }

    fn events<'a>(&'a self, before: Option<&'a Self>) -> Vec<Event<&'a str>> {
        let phase = |incident: &'a Self| incident.data["status"]["phase"].as_str();
        phase(self).filter(|new| before.and_then(phase) != Some(new)).map(Event::Incident).into_iter().collect()
    }

    fn message(&self) -> &str {
        self.data["status"]["message"].as_str().unwrap_or_default()
    }
}
