//! From a policy's tests and expected symptoms to the planner's terms.

use haulout_api::duration;
use haulout_api::fleet_policy::{
    ExpectedSymptoms, IdleTests, RepeatOffenders, TestOutput, Trigger, Validation, ValidationTest,
};
use haulout_health::text::one_line;
use haulout_planner::{self as planner, FaultPattern, Format};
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
    let tests = spec.tests.iter().enumerate().map(|(index, it)| {
        let field = format!("validation.tests[{index}]");
        if spec.tests[..index].iter().any(|earlier| earlier.name == it.name) {
            return Err(format!("{field}.name: an earlier test has it too; rename one"));
        }
        test(it).map_err(|error| format!("{field}.{error}"))
    });
    let after = spec.after.iter().map(|trigger| match trigger {
        Trigger::Repair => planner::Trigger::Repair,
        Trigger::Rollout => planner::Trigger::Rollout,
        Trigger::NewNode => planner::Trigger::NewNode,
    });
    let (tests, idle) = (tests.collect::<Result<_, _>>()?, spec.idle.as_ref().map(idle).transpose()?);
    let validation = planner::Validation { after: after.collect(), tests, idle };
    for name in spec.idle.iter().flat_map(|idle| &idle.tests) {
        if validation.test(name).is_none_or(planner::Test::spans_nodes) {
            return Err(format!("validation.idle.tests: no test that runs on one node is named {name:.64?}; add one"));
        }
    }
    if !validation.after.is_empty() && validation.default_tests().is_empty() {
        return Err("validation.after: there is nothing to run; add a test without onRequest".to_owned());
    }
    Ok(validation)
}

fn idle(spec: &IdleTests) -> Result<planner::IdleTests, String> {
    let every = duration::parse_optional("validation.idle.every", Some(&spec.every))?.unwrap_or_default();
    if every < SignedDuration::from_mins(1) {
        return Err("validation.idle.every: give at least 1m".to_owned());
    }
    let at_once = spec.at_once.map_or(planner::IdleTests::DEFAULT_AT_ONCE, |it| it.max(1).unsigned_abs() as usize);
    Ok(planner::IdleTests { every, at_once, tests: spec.tests.clone() })
}

/// An error begins with the field.
fn test(spec: &ValidationTest) -> Result<planner::Test, String> {
    let nodes = spec.nodes.unwrap_or(1).max(1).unsigned_abs() as usize;
    let base = match &spec.template {
        Some(template) => {
            test_template(template).map_err(|error| format!("template: {error}"))?;
            // A pass says nothing of a floor that was set after it.
            let revision = planner::digest([template.to_string(), format!("{:?}", spec.floors)]);
            let output = spec.output.map(format);
            planner::Test { nodes, output, revision, ..planner::Test::new(&spec.name) }
        }
        None if spec.name != planner::Test::BUILT_IN => {
            return Err("template: give one, or name the test built-in".into());
        }
        None if nodes > 1 => return Err("nodes: the built-in test runs on one node; leave this out".to_owned()),
        None => planner::Test::built_in().clone(),
    };
    let timeout = duration::parse_optional("timeout", spec.timeout.as_ref())?.unwrap_or(base.timeout);
    if timeout.is_zero() {
        return Err("timeout: give more than 0".to_owned());
    }
    if base.output.is_none() && (!spec.floors.is_empty() || spec.tolerance_percent.is_some()) {
        return Err("output: there are no figures to judge without it; say what the test prints".to_owned());
    }
    let floor = |(name, value): (&String, &f64)| {
        let value = planner::Value::new(*value).ok_or_else(|| format!("floors.{name:.64}: give a number from 0 up"))?;
        Ok((name.to_ascii_lowercase(), value))
    };
    Ok(planner::Test {
        timeout,
        on_request: spec.on_request,
        floors: spec.floors.iter().map(floor).collect::<Result<_, String>>()?,
        tolerance: spec.tolerance_percent.map_or(base.tolerance, |it| it.clamp(1, 100) as u8),
        ..base
    })
}

fn format(output: TestOutput) -> Format {
    match output {
        TestOutput::NcclTests => Format::NcclTests,
        TestOutput::Nvbandwidth => Format::Nvbandwidth,
        TestOutput::GpuBurn => Format::GpuBurn,
        TestOutput::IbWriteBw => Format::IbWriteBw,
        TestOutput::DcgmiDiag => Format::DcgmiDiag,
        TestOutput::Figures => Format::Figures,
    }
}

/// A field that would be dropped is an error: a test without its GPUs or its command may pass for nothing.
pub(crate) fn test_template(template: &Value) -> Result<PodTemplateSpec, String> {
    let pod = PodTemplateSpec::deserialize(template).map_err(|error| one_line(&error.to_string(), 200))?;
    if let Some(path) = first_lost(template, &serde_json::json!(pod)) {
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

    #[test]
    fn a_setting_that_would_do_nothing_is_refused_by_its_field() {
        let template = json!({"spec": {"containers": [{"name": "a", "image": "b"}]}});
        let idle = |every, name| json!({"every": every, "tests": [name]});
        for (test, idle, field) in [
            (json!({"name": "diag"}), Value::Null, "tests[0].template"),
            (json!({"name": "built-in", "nodes": 2}), Value::Null, "tests[0].nodes"),
            (json!({"name": "a", "template": template, "floors": {"busbw": 1}}), Value::Null, "tests[0].output"),
            (json!({"name": "built-in", "floors": {"memory": -1}}), Value::Null, "tests[0].floors.memory"),
            (json!({"name": "a", "template": template, "nodes": 2}), idle("1h", "a"), "idle.tests"),
            (json!({"name": "built-in"}), idle("1s", "built-in"), "idle.every"),
        ] {
            let error =
                validation(&serde_json::from_value(json!({"tests": [test], "idle": idle})).unwrap()).unwrap_err();
            assert!(error.starts_with(&format!("validation.{field}:")), "{error}");
        }
    }
}
