//! What templates see, under the names of NVSentinel's Go types.

use std::collections::BTreeMap;
use std::rc::Rc;

use haulout_health::{Action, HealthEvent, Overrides};

use super::value::Value;

/// The values of a repair's template.
#[derive(Clone, Copy, Debug)]
pub struct RepairValues<'a> {
    pub event: &'a HealthEvent,
    /// `.HealthEventID` and `.HealthEvent.Id`.
    pub id: &'a str,
    /// `.ImpactedEntityScopeValue`: the GPU's UUID, if the repair is for one GPU.
    pub scope_value: &'a str,
    pub api_group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub trace_id: &'a str,
    pub span_id: &'a str,
}

/// The values of a custom drain's template.
#[derive(Clone, Copy, Debug)]
pub struct DrainValues<'a> {
    pub event: &'a HealthEvent,
    /// `.EventID` and `.HealthEvent.Id`.
    pub id: &'a str,
    /// `.PodsToDrain`: the pods' names, by namespace.
    pub pods: &'a BTreeMap<String, Vec<String>>,
}

/// The values of a validation provider's template, for one test on one node.
#[derive(Clone, Copy, Debug)]
pub struct TestValues<'a> {
    /// `.ValidationRequestName`, `.TestGroupName`, `.Namespace` and the node's name, which only a real run knows.
    pub placeholder: &'a str,
    pub image: &'a str,
    pub command: &'a [String],
    /// Names and values.
    pub env: &'a [(String, String)],
    pub timeout_seconds: i64,
}

impl RepairValues<'_> {
    pub(super) fn root(&self) -> Value {
        let action_name = match self.event.recommended_action {
            Action::Custom => self.event.custom_recommended_action.clone(),
            action => action.to_string(),
        };
        fields([
            ("NodeName", Value::data(&self.event.node_name)),
            ("HealthEventID", Value::data(self.id)),
            ("RecommendedAction", action(self.event)),
            ("RecommendedActionName", Value::data(&action_name)),
            ("ImpactedEntityScopeValue", Value::data(self.scope_value)),
            ("TraceID", Value::data(self.trace_id)),
            ("SpanID", Value::data(self.span_id)),
            ("ApiGroup", Value::data(self.api_group)),
            ("Version", Value::data(self.version)),
            ("Kind", Value::data(self.kind)),
            ("Namespace", Value::data(self.namespace)),
            ("HealthEvent", event(self.event, self.id)),
        ])
    }
}

impl DrainValues<'_> {
    pub(super) fn root(&self) -> Value {
        let pods = self.pods.iter().map(|(namespace, names)| (namespace.clone(), strings(names))).collect();
        fields([
            ("HealthEvent", event(self.event, self.id)),
            ("EventID", Value::data(self.id)),
            ("PodsToDrain", Value::Map(Rc::new((pods, strings(&[]))))),
        ])
    }
}

impl TestValues<'_> {
    pub(super) fn root(&self) -> Value {
        let unknown = || Value::data(self.placeholder);
        let env =
            self.env.iter().map(|(name, value)| fields([("Name", Value::data(name)), ("Value", Value::data(value))]));
        fields([
            ("ValidationRequestName", unknown()),
            ("TestGroupName", unknown()),
            ("Namespace", unknown()),
            ("Nodes", Value::List(Rc::new([fields([("NodeName", unknown())])]))),
            ("TimeoutSeconds", Value::Int(self.timeout_seconds)),
            ("Tolerations", strings(&[])),
            ("Image", Value::data(self.image)),
            ("Command", strings(self.command)),
            ("Env", Value::List(env.collect())),
        ])
    }
}

fn event(event: &HealthEvent, id: &str) -> Value {
    let overrides = |set: Option<Overrides>| {
        set.map_or(Value::Nil, |set| fields([("Force", Value::Bool(set.force)), ("Skip", Value::Bool(set.skip))]))
    };
    let entities = event.entities_impacted.iter().map(|part| {
        fields([("EntityType", Value::data(&part.entity_type)), ("EntityValue", Value::data(&part.entity_value))])
    });
    let metadata = event.metadata.iter().map(|(key, value)| (key.clone(), Value::data(value))).collect();
    let timestamp = event.generated_timestamp.map_or(Value::Nil, |time| {
        fields([("Seconds", Value::Int(time.as_second())), ("Nanos", Value::Int(time.subsec_nanosecond().into()))])
    });
    let strategy = event.processing_strategy;
    fields([
        ("Version", Value::Int(event.version.into())),
        ("Agent", Value::data(&event.agent)),
        ("ComponentClass", Value::data(&event.component_class)),
        ("CheckName", Value::data(&event.check_name)),
        ("IsFatal", Value::Bool(event.is_fatal)),
        ("IsHealthy", Value::Bool(event.is_healthy)),
        ("Message", Value::data(&event.message)),
        ("RecommendedAction", action(event)),
        ("ErrorCode", strings(&event.error_code)),
        ("EntitiesImpacted", Value::List(entities.collect())),
        ("Metadata", Value::Map(Rc::new((metadata, Value::data(""))))),
        ("GeneratedTimestamp", timestamp),
        ("NodeName", Value::data(&event.node_name)),
        ("QuarantineOverrides", overrides(event.quarantine_overrides)),
        ("DrainOverrides", overrides(event.drain_overrides)),
        ("ProcessingStrategy", Value::Enum(strategy.number().into(), strategy.to_string().into())),
        ("Id", Value::data(id)),
        ("CustomRecommendedAction", Value::data(&event.custom_recommended_action)),
    ])
}

fn action(event: &HealthEvent) -> Value {
    Value::Enum(event.recommended_action.number().into(), event.recommended_action.to_string().into())
}

fn strings(items: &[String]) -> Value {
    Value::List(items.iter().map(|item| Value::data(item)).collect())
}

fn fields<const N: usize>(fields: [(&'static str, Value); N]) -> Value {
    Value::Struct(Rc::new(fields))
}
