//! How a policy tells whether work has left a node fit.

use haulout_health::text::one_line;
use haulout_planner::{self as planner, FaultPattern};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::{GoDuration, duration};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExpectedSymptoms {
    /// Each as Check, Check:code or *:code. The default is NODE_NOT_READY, DCGM being unreachable, and NIC links being
    /// down.
    #[schemars(length(max = 64))]
    pub faults: Option<Vec<String>>,
    /// How long they may outlast the work. The default is 10m.
    pub settle: Option<GoDuration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Validation {
    /// When a node must pass before it takes work. Rollout means one that cordoned it.
    #[schemars(length(max = 3))]
    pub after: Vec<Trigger>,
    /// They run in this order.
    #[schemars(length(max = 16))]
    pub tests: Vec<ValidationTest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Trigger {
    Repair,
    Rollout,
    NewNode,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValidationTest {
    /// Names it in pods, messages and ValidationRequests.
    #[schemars(length(max = 40), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// A pod template. It runs on the node, in the operator's namespace, and passes if the pod succeeds.
    #[schemars(schema_with = "any_object")]
    pub template: Value,
    /// The default is 30m.
    pub timeout: Option<GoDuration>,
    /// It runs only for a ValidationRequest that names it.
    #[serde(default)]
    pub on_request: bool,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthGate {
    /// For this long after a node's update, a fatal fault on it is the rollout's failure, and its batch stays open.
    pub soak: GoDuration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepeatOffenders {
    /// The incident at which a machine stays out.
    #[schemars(range(min = 2))]
    pub incidents: i32,
    /// How far back incidents count, if they are kept that long.
    pub window: GoDuration,
}

pub(crate) fn patterns<'a>(field: &str, texts: impl Iterator<Item = &'a str>) -> Result<Vec<FaultPattern>, String> {
    texts.map(|text| FaultPattern::parse(text).map_err(|error| format!("{field}: {error}"))).collect()
}

impl ExpectedSymptoms {
    pub(super) fn convert(&self) -> Result<planner::Symptoms, String> {
        let defaults = planner::Symptoms::default();
        let faults = self.faults.as_ref().map(|it| patterns("expectedSymptoms.faults", it.iter().map(String::as_str)));
        Ok(planner::Symptoms {
            faults: faults.unwrap_or(Ok(defaults.faults))?,
            settle: duration::parse_optional("expectedSymptoms.settle", self.settle.as_ref())?
                .unwrap_or(defaults.settle),
        })
    }
}

impl RepeatOffenders {
    pub(super) fn convert(&self) -> Result<planner::OffenderRule, String> {
        let window = self.window.parse().map_err(|error| format!("faults.repeatOffenders.window: {error}"))?;
        Ok(planner::OffenderRule { incidents: usize::try_from(self.incidents).unwrap_or_default().max(2), window })
    }
}

impl Validation {
    pub(super) fn convert(&self) -> Result<planner::Validation, String> {
        let tests = self.tests.iter().enumerate().map(|(index, test)| {
            let field = format!("validation.tests[{index}]");
            if self.tests[..index].iter().any(|earlier| earlier.name == test.name) {
                return Err(format!("{field}.name: an earlier test has it too; rename one"));
            }
            test.pod().map_err(|error| format!("{field}.template: {error}"))?;
            let timeout = duration::parse_optional(&format!("{field}.timeout"), test.timeout.as_ref())?;
            match timeout.unwrap_or(SignedDuration::from_mins(30)) {
                SignedDuration::ZERO => Err(format!("{field}.timeout: give more than 0")),
                timeout => Ok(planner::Test { name: test.name.clone(), timeout, on_request: test.on_request }),
            }
        });
        let after = self.after.iter().map(|trigger| match trigger {
            Trigger::Repair => planner::Trigger::Repair,
            Trigger::Rollout => planner::Trigger::Rollout,
            Trigger::NewNode => planner::Trigger::NewNode,
        });
        let validation = planner::Validation { after: after.collect(), tests: tests.collect::<Result<_, _>>()? };
        if !validation.after.is_empty() && validation.default_tests().is_empty() {
            return Err("validation.after: there is nothing to run; add a test without onRequest".to_owned());
        }
        Ok(validation)
    }
}

impl ValidationTest {
    /// A field that would be dropped is an error: a test without its GPUs or its command may pass for nothing.
    pub fn pod(&self) -> Result<PodTemplateSpec, String> {
        let pod = PodTemplateSpec::deserialize(&self.template).map_err(|error| one_line(&error.to_string(), 200))?;
        if let Some(path) = first_lost(&self.template, &serde_json::json!(pod)) {
            return Err(format!("{} is not a field of a pod template; check its spelling", one_line(&path, 120)));
        }
        let containers = pod.spec.as_ref().map_or(&[][..], |spec| &spec.containers);
        if containers.is_empty() || containers.iter().any(|it| it.image.is_none() || it.name.is_empty()) {
            return Err("give it spec.containers, each with a name and an image".to_owned());
        }
        Ok(pod)
    }
}

fn first_lost(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Null => None,
        _ if kept.is_null() => Some(String::new()),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, it)| Some(format!(".{key}{}", first_lost(it, &kept[key])?)))
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, it)| Some(format!("[{at}]{}", first_lost(it, &kept[at])?)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_is_taken_whole_or_refused() {
        let convert = |container: Value| {
            let tests = json!([{"name": "diag", "template": {"spec": {"containers": [container]}}}]);
            serde_json::from_value::<Validation>(json!({"after": ["Repair"], "tests": tests})).unwrap().convert()
        };
        assert!(convert(json!({"name": "a", "image": "b", "resources": {"limits": {"nvidia.com/gpu": 8}}})).is_ok());
        let misspelt = convert(json!({"name": "a", "image": "b", "comand": ["dcgmi"]})).unwrap_err();
        assert!(misspelt.starts_with("validation.tests[0].template: .spec.containers[0].comand is not"), "{misspelt}");
        assert!(convert(json!({"name": "a"})).unwrap_err().contains("a name and an image"));
    }
}
