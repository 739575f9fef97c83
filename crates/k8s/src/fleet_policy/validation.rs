//! From a policy's tests and expected symptoms to the planner's terms.

use haulout_api::duration;
use haulout_api::fleet_policy::{ExpectedSymptoms, RepeatOffenders, Trigger, Validation, ValidationTest};
use haulout_health::text::one_line;
use haulout_planner::{self as planner, FaultPattern};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Deserialize;
use serde_json::Value;

pub(crate) fn patterns<'a>(field: &str, texts: impl Iterator<Item = &'a str>) -> Result<Vec<FaultPattern>, String> {
    texts.map(|text| FaultPattern::parse(text).map_err(|error| format!("{field}: {error}"))).collect()
}

pub(super) fn symptoms(spec: &ExpectedSymptoms) -> Result<planner::Symptoms, String> {
    let defaults = planner::Symptoms::default();
    let faults = spec.faults.as_ref().map(|it| patterns("expectedSymptoms.faults", it.iter().map(String::as_str)));
    Ok(planner::Symptoms {
        faults: faults.unwrap_or(Ok(defaults.faults))?,
        settle: duration::parse_optional("expectedSymptoms.settle", spec.settle.as_ref())?.unwrap_or(defaults.settle),
    })
}

pub(super) fn offenders(spec: &RepeatOffenders) -> Result<Option<planner::OffenderRule>, String> {
    let defaults = planner::OffenderRule::default();
    let window = duration::parse_optional("faults.repeatOffenders.window", spec.window.as_ref())?;
    let incidents = spec.incidents.map_or(defaults.incidents, |it| usize::try_from(it).unwrap_or_default().max(2));
    let rule = planner::OffenderRule { incidents, window: window.unwrap_or(defaults.window) };
    Ok((spec.enabled != Some(false)).then_some(rule))
}

pub(super) fn validation(spec: &Validation) -> Result<planner::Validation, String> {
    let tests = spec.tests.iter().enumerate().map(|(index, test)| {
        let field = format!("validation.tests[{index}]");
        if spec.tests[..index].iter().any(|earlier| earlier.name == test.name) {
            return Err(format!("{field}.name: an earlier test has it too; rename one"));
        }
        test_template(test).map_err(|error| format!("{field}.template: {error}"))?;
        let timeout = duration::parse_optional(&format!("{field}.timeout"), test.timeout.as_ref())?;
        match timeout.unwrap_or(SignedDuration::from_mins(30)) {
            SignedDuration::ZERO => Err(format!("{field}.timeout: give more than 0")),
            timeout => Ok(planner::Test { name: test.name.clone(), timeout, on_request: test.on_request }),
        }
    });
    let after = spec.after.iter().map(|trigger| match trigger {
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

/// A field that would be dropped is an error: a test without its GPUs or its command may pass for nothing.
pub(crate) fn test_template(test: &ValidationTest) -> Result<PodTemplateSpec, String> {
    let pod = PodTemplateSpec::deserialize(&test.template).map_err(|error| one_line(&error.to_string(), 200))?;
    if let Some(path) = first_lost(&test.template, &serde_json::json!(pod)) {
        return Err(format!("{} is not a field of a pod template; check its spelling", one_line(&path, 120)));
    }
    let containers = pod.spec.as_ref().map_or(&[][..], |spec| &spec.containers);
    if containers.is_empty() || containers.iter().any(|it| it.image.is_none() || it.name.is_empty()) {
        return Err("give it spec.containers, each with a name and an image".to_owned());
    }
    Ok(pod)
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
            validation(&serde_json::from_value(json!({"after": ["Repair"], "tests": tests})).unwrap())
        };
        assert!(convert(json!({"name": "a", "image": "b", "resources": {"limits": {"nvidia.com/gpu": 8}}})).is_ok());
        let misspelt = convert(json!({"name": "a", "image": "b", "comand": ["dcgmi"]})).unwrap_err();
        assert!(misspelt.starts_with("validation.tests[0].template: .spec.containers[0].comand is not"), "{misspelt}");
        assert!(convert(json!({"name": "a"})).unwrap_err().contains("a name and an image"));
    }
}
