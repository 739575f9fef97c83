//! Kubernetes Events about a rollout: one for each change of its status, and one for each node that newly fails.

use haulout_api::rollout::RolloutStatus;
use haulout_planner::{Person, Reason, Summary, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::RolloutObject;
use crate::{events, keys};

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

        let stored = serde_json::json!([self.status.conditions, self.status.node_order_offset]).to_string();
        let events = change.into_iter().chain(failures);
        events.map(|(kind, reason, message)| self.event([kind, reason, &message], &stored, now)).collect()
    }

    /// One of the same message, spec and `occasion` has the same name.
    pub(super) fn event(&self, [kind, reason, message]: [&str; 3], occasion: &str, now: Timestamp) -> Event {
        let event = format!("{:.200}.{}", self.name(), digest([&self.revision(), occasion, message]));
        let event = events::once(event, [kind, reason, keys::HAULOUT, message], now);
        let OwnerReference { api_version, kind, name, uid, .. } = self.owner_reference();
        let [api_version, kind, name, uid] = [api_version, kind, name, uid].map(Some);
        Event {
            involved_object: ObjectReference { api_version, kind, name, uid, ..ObjectReference::default() },
            ..event
        }
    }
}
