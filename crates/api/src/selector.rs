use haulout_planner::{Requirement, Selector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub(crate) fn convert(field: &str, selector: Option<&LabelSelector>) -> Result<Selector, String> {
    let Some(selector) = selector else { return Ok(Selector::default()) };
    let labels = selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| Ok(Requirement::In(key.clone(), [value.clone()].into())));
    let expressions = selector.match_expressions.iter().flatten().map(|expression| {
        let key = expression.key.clone();
        let values = expression.values.iter().flatten().cloned().collect::<std::collections::BTreeSet<_>>();
        match (expression.operator.as_str(), values.is_empty()) {
            ("In", false) => Ok(Requirement::In(key, values)),
            ("NotIn", false) => Ok(Requirement::NotIn(key, values)),
            ("Exists", true) => Ok(Requirement::Exists(key)),
            ("DoesNotExist", true) => Ok(Requirement::DoesNotExist(key)),
            (operator, _) => Err(format!(
                "{field}: the expression on {key:?} with operator {operator:?} is invalid; \
                 use In or NotIn with values, or Exists or DoesNotExist without"
            )),
        }
    });
    labels.chain(expressions).collect::<Result<_, _>>().map(Selector)
}

const LABEL_KEY: &str = r"^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$";

/// Adds the API server's own rule for expressions to the schema of a `LabelSelector`.
pub(crate) fn schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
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

pub(crate) fn list_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "maxItems": 16, "items": schema(generator)})
}
