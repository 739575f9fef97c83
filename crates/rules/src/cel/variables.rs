//! What expressions see, in the shapes that NVSentinel gives them.

use std::collections::HashMap;

use cel::Value;
use haulout_health::{Entity, HealthEvent, Overrides};
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::Scope;
use super::fields::ANY_KEY;

/// What one of a policy's expressions is about.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    RuleEvent,
    OverrideEvent,
    Node,
}

impl Subject {
    pub fn variable(self) -> &'static str {
        if let Self::Node = self { "node" } else { "event" }
    }

    /// One with every field, and an item in every list.
    pub(super) fn sample(self) -> Json {
        let event = HealthEvent {
            error_code: vec![String::new()],
            entities_impacted: vec![Entity::new("", "")],
            metadata: [(ANY_KEY.to_owned(), String::new())].into(),
            generated_timestamp: Some(Timestamp::UNIX_EPOCH),
            quarantine_overrides: Some(Overrides::default()),
            drain_overrides: Some(Overrides::default()),
            ..HealthEvent::default()
        };
        let any = json!({ANY_KEY: ""});
        match self {
            Self::RuleEvent => Scope::rule_event(&event),
            Self::OverrideEvent => Scope::override_event(&event),
            Self::Node => json!({
                "metadata": {
                    "name": "", "generateName": "", "uid": "", "generation": 0, "creationTimestamp": "",
                    "deletionTimestamp": "", "deletionGracePeriodSeconds": 0, "finalizers": [""],
                    "labels": any, "annotations": any, "ownerReferences": [any],
                },
                "spec": {
                    "providerID": "", "unschedulable": false, "podCIDR": "", "podCIDRs": [""], "externalID": "",
                    "configSource": any, "taints": [{"key": "", "value": "", "effect": "", "timeAdded": ""}],
                },
                "status": {},
            }),
        }
    }
}

impl Scope {
    /// Binds any JSON, such as a Kubernetes object. Whole numbers are ints.
    pub fn with_object(mut self, name: &str, object: &Json) -> Self {
        self.context.add_variable_from_value(name, convert(object));
        self
    }

    /// Binds `now`.
    pub fn with_now(mut self, now: Timestamp) -> Self {
        self.context.add_variable_from_value("now", now.to_string().parse().map_or(Value::Null, Value::Timestamp));
        self
    }

    /// Binds `event` for a quarantine rule. Enums are numbers, numbers are doubles, and what is empty or unset is null.
    pub fn with_rule_event(self, event: &HealthEvent) -> Self {
        self.with_object("event", &Self::rule_event(event))
    }

    fn rule_event(event: &HealthEvent) -> Json {
        let overrides = |set: Option<Overrides>| set.map(|set| json!({"force": set.force, "skip": set.skip}));
        let entities = event.entities_impacted.iter();
        let entities: Vec<_> =
            entities.map(|part| json!({"entityType": part.entity_type, "entityValue": part.entity_value})).collect();
        let timestamp = event
            .generated_timestamp
            .map(|time| json!({"seconds": time.as_second() as f64, "nanos": f64::from(time.subsec_nanosecond())}));
        json!({
            "version": f64::from(event.version),
            "agent": event.agent,
            "componentClass": event.component_class,
            "checkName": event.check_name,
            "isFatal": event.is_fatal,
            "isHealthy": event.is_healthy,
            "message": event.message,
            "recommendedAction": f64::from(event.recommended_action.number()),
            "errorCode": (!event.error_code.is_empty()).then_some(&event.error_code),
            "entitiesImpacted": (!entities.is_empty()).then_some(&entities),
            "metadata": (!event.metadata.is_empty()).then_some(&event.metadata),
            "generatedTimestamp": timestamp,
            "nodeName": event.node_name,
            "quarantineOverrides": overrides(event.quarantine_overrides),
            "drainOverrides": overrides(event.drain_overrides),
            "processingStrategy": f64::from(event.processing_strategy.number()),
            "id": event.id,
            "customRecommendedAction": event.custom_recommended_action,
        })
    }

    /// Binds `event` for an override. The action is a name, and nothing is null.
    pub fn with_override_event(self, event: &HealthEvent) -> Self {
        self.with_object("event", &Self::override_event(event))
    }

    fn override_event(event: &HealthEvent) -> Json {
        json!({
            "agent": event.agent,
            "checkName": event.check_name,
            "componentClass": event.component_class,
            "errorCode": event.error_code,
            "isFatal": event.is_fatal,
            "isHealthy": event.is_healthy,
            "nodeName": event.node_name,
            "metadata": event.metadata,
            "message": event.message,
            "recommendedAction": event.recommended_action,
        })
    }

    /// Binds `node`: its metadata, which always has labels, its spec, and an empty status.
    pub fn with_node(self, node: &Json) -> Self {
        let part = |name: &str| node[name].as_object().cloned().unwrap_or_default();
        let mut metadata = part("metadata");
        if !metadata.get("labels").is_some_and(Json::is_object) {
            metadata.insert("labels".to_owned(), json!({}));
        }
        self.with_object("node", &json!({"metadata": metadata, "spec": part("spec"), "status": {}}))
    }
}

/// The library's own conversion makes positive numbers unsigned, so that `n + 1` fails.
pub(super) fn convert(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float)).into(),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), convert(value))).collect::<HashMap<_, _>>().into()
        }
    }
}
