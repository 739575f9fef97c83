//! NodeWright's CRDs leave most rules to its webhook, so the operator checks again what ours would refuse.

use haulout_api::NodeWright;
use haulout_api::deployment_policy::DeploymentPolicySpec;
use haulout_k8s::deployment_policy::DeploymentPolicyExt;
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{Allowance, BatchStrategy, DEFAULT_COMPARTMENT, Deployment, Growth};
use serde_json::{Value, json};

fn deployment(spec: Value) -> Result<Deployment, String> {
    serde_json::from_value::<DeploymentPolicySpec>(spec).unwrap().to_deployment("pace")
}

fn with_compartments(compartments: Value) -> Result<Deployment, String> {
    deployment(
        json!({"default": {"budget": {"percent": 29}, "strategy": {"exponential": {}}}, "compartments": compartments}),
    )
}

fn compartment(name: &str, zone: &str, strategy: Value) -> Value {
    json!({"name": name, "selector": {"matchLabels": {"zone": zone}}, "budget": {"count": 2}, "strategy": strategy})
}

#[test]
fn a_policy_takes_nodewrights_defaults_and_a_compartment_inherits_no_strategy() {
    let linear = json!({"linear": {"initialBatch": 3, "failureThreshold": 2}, "fixed": null});
    let policy = with_compartments(json!([compartment("a", "a", json!(null)), compartment("b", "b", linear)])).unwrap();
    assert!(policy.reset_on_completion);
    assert_eq!((&*policy.default.name, policy.default.budget), (DEFAULT_COMPARTMENT, Allowance::Percent(29)));
    assert_eq!(policy.default.strategy, Some(BatchStrategy::new(Growth::Exponential(2))));
    assert_eq!(policy.compartments[0].strategy, None);
    let linear =
        BatchStrategy { initial_batch: 3, failure_threshold: Some(2), ..BatchStrategy::new(Growth::Linear(1)) };
    assert_eq!(policy.compartments[1].strategy, Some(linear));
}

#[test]
fn a_faulty_policy_is_named_with_its_remedy() {
    let plain = |name, zone| compartment(name, zone, json!(null));
    let strategy = |strategy| with_compartments(json!([compartment("a", "a", strategy)]));
    for (result, remedy) in [
        (deployment(json!({})), "spec.default is missing; add it"),
        (deployment(json!({"default": {"budget": {"count": 1}}})), "needs a strategy; add one"),
        (deployment(json!({"default": {"budget": {}}})), "exactly one of percent and count"),
        (deployment(json!({"default": {"budget": {"count": 0}}})), "budget.count is 0; make it at least 1"),
        (with_compartments(json!([plain("a", "a"), plain("a", "b")])), "rename one"),
        (with_compartments(json!([plain("a", "a"), plain("b", "a")])), "the same selector"),
        (with_compartments(json!([plain(DEFAULT_COMPARTMENT, "a")])), "is reserved"),
        (strategy(json!({})), "exactly one of fixed, linear and exponential"),
        (strategy(json!({"fixed": {"safetyLimit": 101}})), "safetyLimit is 101; make it at most 100"),
        (strategy(json!({"exponential": {"growthFactor": 1}})), "growthFactor is 1; make it at least 2"),
    ] {
        let error = result.unwrap_err();
        assert!(error.starts_with("DeploymentPolicy pace: ") && error.contains(remedy), "{error}");
    }
}

/// Why a rollout of one package with these fields is halted.
fn halted(fields: Value) -> Option<String> {
    let mut package = json!({"version": "1.0.0", "image": "images.invalid/tuning"});
    package.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let spec = serde_json::from_value(json!({"packages": {"tuning": package}})).unwrap();
    RolloutObject::from(NodeWright::new("tuning", spec))
        .to_rollout(&Default::default())
        .halted
        .map(|reason| reason.to_string())
}

fn resources(request: &str, limit: &str) -> Value {
    json!({"resources": {"cpuRequest": "1", "cpuLimit": "1", "memoryRequest": request, "memoryLimit": limit}})
}

#[test]
fn a_faulty_package_halts_its_rollout_with_the_remedy() {
    for (fields, remedy) in [
        (json!({"image": "images.invalid/a b"}), "whitespace; remove it"),
        (json!({"containerSHA": "sha256:abc"}), "64 lower-case hex digits"),
        (json!({"configMap": {"../passwd": ""}}), "is not a file name"),
        (json!({"resources": {"cpuLimit": "1"}}), "above zero, or none"),
        (resources("-1", "1"), "above zero, or none"),
        (resources("1Gi", "1G"), "memoryLimit is below memoryRequest"),
        (resources("1GB", "2GB"), "is not an amount"),
    ] {
        let reason = halted(fields.clone());
        assert!(reason.as_ref().is_some_and(|reason| reason.contains(remedy)), "{fields}: {reason:?}");
    }
}

#[test]
fn one_amount_is_equal_to_itself_in_every_spelling() {
    for (a, b) in [("700m", "0.7"), ("1Gi", "1024Mi"), ("1e3", "1k"), ("1E", "1E18"), ("1.5Ki", "1536")] {
        assert_eq!((halted(resources(a, b)), halted(resources(b, a))), (None, None), "{a} and {b}");
    }
}
