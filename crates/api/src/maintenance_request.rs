//! `MaintenanceRequest`, in NVSentinel's schema: a health event that stays open for as long as the object exists.

use haulout_health::limits::MAX_METADATA_BYTES;
use haulout_health::text::one_line;
use haulout_health::{Action, Entity, HealthEvent};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys;

/// NVSentinel's own, so that the requests which it leaves behind can be deleted.
pub const FINALIZER: &str = "nvsentinel.dgxc.nvidia.com/maintenance-request-cleanup";
/// The key of an event's metadata that rules match on.
pub const NAME_KEY: &str = "maintenanceRequestName";
/// The type of the entity that keeps one request's fault apart from another's.
pub const ENTITY: &str = "MaintenanceRequest";

const UID_KEY: &str = "maintenanceRequestUID";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nvsentinel.dgxc.nvidia.com",
    version = "v1",
    kind = "MaintenanceRequest",
    category = "haulout",
    status = "MaintenanceRequestStatus",
    doc = "A fault that is open on one node for as long as this object exists",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.healthEvent.nodeName"}"#,
    printcolumn = r#"{"name": "Action", "type": "string", "jsonPath": ".spec.healthEvent.recommendedAction"}"#,
    printcolumn = r#"{"name": "Emitted", "type": "string", "jsonPath": ".status.conditions[?(@.type=='HealthEventEmitted')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceRequestSpec {
    /// The event to publish.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "healthEvent cannot change; create another MaintenanceRequest"},
        {"rule": "has(self.nodeName) && self.nodeName != ''", "message": "give a nodeName"},
        {"rule": "has(self.checkName) && self.checkName != ''", "message": "give a checkName"},
        {
            "rule": "has(self.version) && self.version > 0 && self.version <= 4294967295",
            "message": "give a version, normally 1",
        },
        {
            "rule": "!has(self.isHealthy) || !self.isHealthy",
            "message": "isHealthy must be false; delete the request to end it",
        },
        {
            "rule": "!has(self.recommendedAction) || self.recommendedAction != 'CUSTOM' || \
                     has(self.customRecommendedAction) && self.customRecommendedAction != ''",
            "message": "name the CUSTOM action in customRecommendedAction",
        },
    ]))]
    pub health_event: HealthEvent,
    /// When the maintenance begins. It delays nothing: the event is published at once, so that the node is ready by
    /// then. A request that is created after this time is not published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
}

#[serde_with::apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MaintenanceRequestStatus {
    /// HealthEventEmitted.
    pub conditions: Vec<Condition>,
    /// Which sinks have taken which event, as SINK/opened or SINK/cleared.
    pub exported: Vec<String>,
}

impl MaintenanceRequest {
    pub fn node(&self) -> &str {
        &self.spec.health_event.node_name
    }

    pub fn entity(&self) -> Entity {
        Entity::new(ENTITY, self.name_any())
    }

    /// The event that opens the fault. It is the same whenever it is made.
    pub fn opening(&self) -> HealthEvent {
        let mut event = self.spec.health_event.clone();
        event.is_healthy = false;
        event.generated_timestamp = event.generated_timestamp.or(self.creation_timestamp().map(|time| time.0));
        event.entities_impacted.push(self.entity());
        // A fault keeps only so much metadata, and rules must find ours in it.
        let mut ours =
            vec![(NAME_KEY.to_owned(), self.name_any()), (UID_KEY.to_owned(), self.uid().unwrap_or_default())];
        let user = self.annotations().get(keys::REQUESTED_BY).map(|user| one_line(user, keys::USER_LIMIT));
        ours.extend(user.map(|user| (keys::REQUESTED_BY.to_owned(), user)));
        let size = |key: &String, value: &String| serde_json::json!([key, value]).to_string().len();
        let mut room = MAX_METADATA_BYTES.saturating_sub(ours.iter().map(|(key, value)| size(key, value)).sum());
        event.metadata.retain(|key, value| room.checked_sub(size(key, value)).map(|left| room = left).is_some());
        event.metadata.extend(ours);
        event
    }

    /// The healthy event that ends this request's fault, and no other request's.
    pub fn clearing(&self) -> HealthEvent {
        HealthEvent {
            is_healthy: true,
            is_fatal: false,
            message: format!("MaintenanceRequest {} was deleted", self.name_any()),
            recommended_action: Action::None,
            custom_recommended_action: String::new(),
            generated_timestamp: self.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            quarantine_overrides: None,
            drain_overrides: None,
            ..self.opening()
        }
    }

    /// NVSentinel refuses to store such a request, so an old manifest that is applied again disrupts nothing.
    pub fn came_too_late(&self) -> bool {
        self.spec.start_time.as_ref().zip(self.creation_timestamp()).is_some_and(|(start, created)| start.0 < created.0)
    }
}

#[cfg(test)]
mod tests {
    use haulout_health::Ledger;
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_request_clears_only_its_own_fault_and_keeps_its_name_among_much_metadata() {
        let metadata = (0..100).map(|n| (format!("a{n}"), "x".repeat(20))).collect();
        let health_event = HealthEvent { check_name: "Maintenance".into(), metadata, ..HealthEvent::default() };
        let spec = MaintenanceRequestSpec { health_event, start_time: None };
        let [first, second] = ["first", "second"].map(|name| MaintenanceRequest::new(name, spec.clone()));
        let mut ledger = Ledger::default();
        for event in [first.opening(), second.opening(), first.clearing()] {
            ledger.record(vec![event], "boot", Timestamp::UNIX_EPOCH).unwrap();
        }
        let open: Vec<_> = ledger.health().faults.iter().map(|fault| &fault.event.metadata[NAME_KEY]).collect();
        assert_eq!(open, ["second"]);
    }
}
