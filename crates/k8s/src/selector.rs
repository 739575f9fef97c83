//! From a `LabelSelector` to the planner's.

mod text;

use haulout_planner::{Requirement, Selector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub use self::text::parse;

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
