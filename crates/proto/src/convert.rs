//! Between NVSentinel's protobuf messages and our events.

use haulout_health::{Action, Entity, HealthEvent, Overrides, Strategy};
use jiff::Timestamp;

use crate::proto;

#[derive(Debug, thiserror::Error)]
#[error("processingStrategy {0} is unknown; use EXECUTE_REMEDIATION, STORE_ONLY or STORE_AND_ANALYSE")]
pub struct UnknownStrategy(i32);

impl TryFrom<proto::HealthEvent> for HealthEvent {
    type Error = UnknownStrategy;

    fn try_from(event: proto::HealthEvent) -> Result<Self, UnknownStrategy> {
        let entity = |entity: proto::Entity| Entity::new(entity.entity_type, entity.entity_value);
        let overrides = |proto::BehaviourOverrides { force, skip }| Overrides { force, skip };
        let strategy = event.processing_strategy;
        Ok(Self {
            version: event.version,
            agent: event.agent,
            component_class: event.component_class,
            check_name: event.check_name,
            is_fatal: event.is_fatal,
            is_healthy: event.is_healthy,
            message: event.message,
            recommended_action: Action::from_number(event.recommended_action),
            error_code: event.error_code,
            entities_impacted: event.entities_impacted.into_iter().map(entity).collect(),
            metadata: event.metadata,
            // An impossible time counts as none. It is no reason to lose the fault.
            generated_timestamp: event.generated_timestamp.and_then(|at| Timestamp::new(at.seconds, at.nanos).ok()),
            node_name: event.node_name,
            quarantine_overrides: event.quarantine_overrides.map(overrides),
            drain_overrides: event.drain_overrides.map(overrides),
            processing_strategy: Strategy::from_number(strategy).ok_or(UnknownStrategy(strategy))?,
            id: event.id,
            custom_recommended_action: event.custom_recommended_action,
        })
    }
}

impl From<HealthEvent> for proto::HealthEvent {
    fn from(event: HealthEvent) -> Self {
        let entity = |Entity { entity_type, entity_value }| proto::Entity { entity_type, entity_value };
        let overrides = |Overrides { force, skip }| proto::BehaviourOverrides { force, skip };
        let timestamp = |at: Timestamp| prost_types::Timestamp::from(std::time::SystemTime::from(at));
        Self {
            version: event.version,
            agent: event.agent,
            component_class: event.component_class,
            check_name: event.check_name,
            is_fatal: event.is_fatal,
            is_healthy: event.is_healthy,
            message: event.message,
            recommended_action: event.recommended_action.number(),
            error_code: event.error_code,
            entities_impacted: event.entities_impacted.into_iter().map(entity).collect(),
            metadata: event.metadata,
            generated_timestamp: event.generated_timestamp.map(timestamp),
            node_name: event.node_name,
            quarantine_overrides: event.quarantine_overrides.map(overrides),
            drain_overrides: event.drain_overrides.map(overrides),
            processing_strategy: event.processing_strategy.number(),
            id: event.id,
            custom_recommended_action: event.custom_recommended_action,
        }
    }
}
