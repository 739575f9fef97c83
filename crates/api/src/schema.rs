//! The schemas, rules and defaults that several fields share.

const LABEL_KEY: &str = r"^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$";

/// Adds the API server's own rule for expressions to the schema of a `LabelSelector`.
pub(crate) fn selector(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let text = |max: u32| serde_json::json!({"type": "string", "maxLength": max});
    schemars::json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "maxProperties": 64, "additionalProperties": text(63)},
            "matchExpressions": {
                "type": "array",
                "maxItems": 64,
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        // A key that no label can have would make NotIn and DoesNotExist select everything.
                        "key": {"type": "string", "maxLength": 317, "pattern": LABEL_KEY},
                        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                        "values": {"type": "array", "items": text(63)},
                    },
                    "x-kubernetes-validations": [{
                        "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                        "message": "give values with In and NotIn, and none with Exists and DoesNotExist",
                    }],
                },
            },
        },
    })
}

pub(crate) fn selectors(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "maxItems": 16, "items": selector(generator)})
}

/// The rule for a time that a user writes. The last day of 9999, a common "never", is past what a timestamp can hold.
pub(crate) fn readable_time() -> serde_json::Value {
    serde_json::json!([{"rule": "self < timestamp('9999-01-01T00:00:00Z')", "message": "use a year before 9999"}])
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn yes() -> bool {
    true
}
