//! Kubernetes Events about a rollout: one for each change of its status, and one for each node that newly fails.

use haulout_api::rollout::RolloutStatus;
use haulout_planner::{Person, Reason, Summary, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use kube::api::ObjectMeta;

use super::RolloutObject;
use crate::{condition, keys};

impl RolloutObject {
    /// The events that writing `status` calls for. Their names follow from the stored status, so a write that is
    /// tried again repeats none.
    pub fn events_for(&self, summary: &Summary, status: &RolloutStatus, now: Timestamp) -> Vec<Event> {
        let change = (status.status != self.status.status).then(|| {
            let from = Some(self.status.status.as_str()).filter(|from| !from.is_empty()).unwrap_or("unknown");
            ("Normal", "StateChange", format!("The status changed from {from} to {}", status.status))
        });
        let failures = summary.nodes.iter().filter_map(|progress| {
            let (name, reason) = match progress.reason {
                Reason::Person(Person::DrainTimedOut(_)) => (&progress.node.name, "DrainTimeout"),
                Reason::Person(Person::Failed { .. }) => (&progress.node.name, "StageFailed"),
                _ => return None,
            };
            let why = status.node_reasons.get(name)?;
            let was_erroring = self.status.node_status.get(name).is_some_and(|status| status == "erroring");
            (!was_erroring).then(|| ("Warning", reason, format!("Node {name}: {why}")))
        });

        let (owner, time) = (self.owner_reference(), condition::time(now));
        let stored = serde_json::json!([self.status.conditions, self.status.node_order_offset]).to_string();
        let events = change.into_iter().chain(failures).map(|(kind, reason, message)| Event {
            metadata: ObjectMeta {
                name: Some(format!("{:.200}.{}", self.name(), digest([&self.revision(), &stored, &message]))),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(owner.api_version.clone()),
                kind: Some(owner.kind.clone()),
                name: Some(owner.name.clone()),
                uid: Some(owner.uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(kind.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message),
            source: Some(EventSource { component: Some(keys::HAULOUT.to_owned()), host: None }),
            count: Some(1),
            first_timestamp: Some(time.clone()),
            last_timestamp: Some(time.clone()),
            ..Event::default()
        });
        events.collect()
    }
}
