//! What happened to each node, in the order in which the API server stored it.

mod changes;
mod recorder;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub(crate) use self::recorder::Recorder;

/// Something that happened to a node, or to a pod or an incident on it. Queries take an `Event<&str>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<S = String> {
    Cordoned,
    Uncordoned,
    NotReady,
    /// The Node has a new boot ID.
    Rebooted,
    Ready,
    NodeDeleted,
    /// With the taint's key.
    Tainted(S),
    Untainted(S),
    /// With the label's key and its new value.
    Labelled(S, S),
    Unlabelled(S),
    /// A node condition other than `Ready`, with its type and its new status.
    Condition(S, S),
    /// A workload was bound to the node.
    Arrived(S),
    WorkPodCreated,
    /// A container of a work pod, by name.
    Started(S),
    /// The Eviction API accepted a request for this pod.
    Evicted(S),
    /// The pod was told to stop, by an eviction or a plain deletion.
    Terminating(S),
    Succeeded(S),
    Failed(S),
    /// The pod's object no longer exists.
    Gone(S),
    /// An incident entered this phase.
    Incident(S),
}

impl<S> Event<S> {
    fn map<'a, T>(&'a self, f: impl Fn(&'a S) -> T) -> Event<T> {
        match self {
            Self::Cordoned => Event::Cordoned,
            Self::Uncordoned => Event::Uncordoned,
            Self::NotReady => Event::NotReady,
            Self::Rebooted => Event::Rebooted,
            Self::Ready => Event::Ready,
            Self::NodeDeleted => Event::NodeDeleted,
            Self::Arrived(pod) => Event::Arrived(f(pod)),
            Self::Tainted(key) => Event::Tainted(f(key)),
            Self::Untainted(key) => Event::Untainted(f(key)),
            Self::Labelled(key, value) => Event::Labelled(f(key), f(value)),
            Self::Unlabelled(key) => Event::Unlabelled(f(key)),
            Self::Condition(kind, status) => Event::Condition(f(kind), f(status)),
            Self::WorkPodCreated => Event::WorkPodCreated,
            Self::Started(container) => Event::Started(f(container)),
            Self::Evicted(pod) => Event::Evicted(f(pod)),
            Self::Terminating(pod) => Event::Terminating(f(pod)),
            Self::Succeeded(pod) => Event::Succeeded(f(pod)),
            Self::Failed(pod) => Event::Failed(f(pod)),
            Self::Gone(pod) => Event::Gone(f(pod)),
            Self::Incident(phase) => Event::Incident(f(phase)),
        }
    }
}

impl<S: fmt::Display> fmt::Display for Event<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordoned => write!(f, "cordoned"),
            Self::Uncordoned => write!(f, "uncordoned"),
            Self::NotReady => write!(f, "NotReady"),
            Self::Rebooted => write!(f, "has a new boot ID"),
            Self::Ready => write!(f, "Ready"),
            Self::NodeDeleted => write!(f, "deleted"),
            Self::Arrived(pod) => write!(f, "pod {pod} arrived"),
            Self::Tainted(key) => write!(f, "taint {key} added"),
            Self::Untainted(key) => write!(f, "taint {key} removed"),
            Self::Labelled(key, value) => write!(f, "label {key}={value}"),
            Self::Unlabelled(key) => write!(f, "label {key} removed"),
            Self::Condition(kind, status) => write!(f, "condition {kind}={status}"),
            Self::WorkPodCreated => write!(f, "work pod created"),
            Self::Started(container) => write!(f, "container {container} started"),
            Self::Evicted(pod) => write!(f, "pod {pod} evicted"),
            Self::Terminating(pod) => write!(f, "pod {pod} is terminating"),
            Self::Succeeded(pod) => write!(f, "pod {pod} succeeded"),
            Self::Failed(pod) => write!(f, "pod {pod} failed"),
            Self::Gone(pod) => write!(f, "pod {pod} is gone"),
            Self::Incident(phase) => write!(f, "incident {phase}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The `resourceVersion` of the write. With one etcd behind every kind, these compare across kinds.
    pub revision: u64,
    /// When it was seen, from the sandbox's start. For people to read: only the revision gives the order.
    pub elapsed: Duration,
    pub node: String,
    /// The name of the work pod that it happened to, if it did.
    pub work_pod: Option<String>,
    /// That work pod's labels.
    pub labels: Arc<BTreeMap<String, String>>,
    /// An incident's message; otherwise empty.
    pub message: String,
    event: Event,
}

impl Entry {
    pub fn event(&self) -> Event<&str> {
        self.event.map(String::as_str)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:6.1}s  {}  {}", self.elapsed.as_secs_f32(), self.node, self.event)?;
        match (self.event(), &self.work_pod) {
            (Event::WorkPodCreated | Event::Started(_), Some(pod)) => write!(f, " ({pod})"),
            _ if self.message.is_empty() => Ok(()),
            _ => write!(f, ": {}", self.message),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Timeline {
    entries: Vec<Entry>,
    revision: u64,
}

impl Timeline {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The revision at which this was taken.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn on(&self, node: &str) -> Self {
        self.filter(|entry| entry.node == node)
    }

    /// What was stored after an earlier timeline's [`revision`](Self::revision).
    pub fn since(&self, revision: u64) -> Self {
        self.filter(|entry| entry.revision > revision)
    }

    pub fn count(&self, event: Event<&str>) -> usize {
        self.entries.iter().filter(|entry| entry.event() == event).count()
    }

    pub fn has(&self, event: Event<&str>) -> bool {
        self.first(event).is_some()
    }

    pub fn first(&self, event: Event<&str>) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.event() == event)
    }

    /// Every value that a label took, in order.
    pub fn label_values(&self, label: &str) -> Vec<&str> {
        let values = self.entries.iter().filter_map(|entry| match entry.event() {
            Event::Labelled(key, value) if key == label => Some(value),
            _ => None,
        });
        values.collect()
    }

    /// The most nodes that were cordoned at one time.
    pub fn most_cordoned(&self) -> usize {
        let mut cordoned = BTreeSet::new();
        let counts = self.entries.iter().map(|entry| {
            match entry.event {
                Event::Cordoned => cordoned.insert(&entry.node),
                Event::Uncordoned => cordoned.remove(&entry.node),
                _ => false,
            };
            cordoned.len()
        });
        counts.max().unwrap_or_default()
    }

    /// Checks that each event happened, and that none happened even once until the one before it was stored.
    pub fn ensure_order(&self, events: &[Event<&str>]) -> Result<()> {
        let mut previous: Option<&Entry> = None;
        for &event in events {
            let entry = self.first(event).with_context(|| format!("\"{event}\" never happened:\n{self}"))?;
            if let Some(previous) = previous.replace(entry) {
                let expected = &previous.event;
                ensure!(previous.revision < entry.revision, "\"{event}\" did not wait for \"{expected}\":\n{self}");
            }
        }
        Ok(())
    }

    /// Checks that none of these events happened.
    pub fn ensure_none(&self, events: &[Event<&str>]) -> Result<()> {
        for &event in events {
            ensure!(!self.has(event), "\"{event}\" should not have happened:\n{self}");
        }
        Ok(())
    }

    fn filter(&self, keep: impl Fn(&Entry) -> bool) -> Self {
        Self { entries: self.entries.iter().filter(|entry| keep(entry)).cloned().collect(), revision: self.revision }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|entry| writeln!(f, "{entry}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Event::{Cordoned, Rebooted, Uncordoned, WorkPodCreated};
    use super::*;

    fn timeline(events: &[(&str, Event)]) -> Timeline {
        let entry = |((node, event), revision): (&(&str, Event), u64)| Entry {
            revision,
            elapsed: Duration::ZERO,
            node: node.to_string(),
            work_pod: None,
            labels: Arc::default(),
            message: String::new(),
            event: event.clone(),
        };
        Timeline { entries: events.iter().zip(1..).map(entry).collect(), revision: events.len() as u64 }
    }

    #[test]
    fn an_early_event_breaks_the_order_even_if_it_is_repeated_in_its_place() {
        let timeline = timeline(&[("a", WorkPodCreated), ("a", Cordoned), ("a", WorkPodCreated)]);
        assert!(timeline.ensure_order(&[Cordoned, WorkPodCreated]).is_err());
        assert!(timeline.since(1).ensure_order(&[Cordoned, WorkPodCreated]).is_ok());
    }

    #[test]
    fn a_missing_event_breaks_the_order() {
        assert!(timeline(&[("a", Cordoned)]).ensure_order(&[Cordoned, Rebooted]).is_err());
    }

    #[test]
    fn only_overlapping_cordons_add_up() {
        let timeline = timeline(&[("a", Cordoned), ("a", Uncordoned), ("b", Cordoned), ("c", Cordoned)]);
        assert_eq!(timeline.most_cordoned(), 2);
    }
}
