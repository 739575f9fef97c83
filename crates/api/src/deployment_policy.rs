//! `DeploymentPolicy`: the batches in which a rollout advances. One schema, in both of NodeWright's groups.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::schema;

// The derive names the Rust type after the kind unless told otherwise, and both kinds have one name.
#[rustfmt::skip] // It would indent the attribute further on every run.
macro_rules! policy_kind {
    ($spec:ident, $group:literal, $root:literal) => {
        #[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[kube(
            group = $group,
            version = "v1alpha1",
            kind = "DeploymentPolicy",
            root = $root,
            plural = "deploymentpolicies",
            category = "haulout",
            doc = "The batches in which a rollout advances over its nodes"
        )]
        #[serde(transparent)]
        pub struct $spec(pub DeploymentPolicySpec);
    };
}

policy_kind!(NodeWrightPolicySpec, "nodewright.nvidia.com", "NodeWrightPolicy");
policy_kind!(SkyhookPolicySpec, "skyhook.nvidia.com", "SkyhookPolicy");

// Required fields are optional here, so that a rule with a remedy refuses their absence, and so that one bad object
// stored under a laxer schema can still be read.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.default)", "message": NO_DEFAULT}]))]
pub struct DeploymentPolicySpec {
    /// The pace of the nodes that no compartment selects. Required.
    pub default: Option<DefaultCompartment>,
    /// Groups of nodes that advance independently. A node that several select goes to the one with the safest strategy
    /// (fixed, linear, exponential, none), then the smaller budget, then the first name.
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "two compartments share a name; rename one",
    }, {
        "rule": "self.all(a, self.exists_one(b, a.selector == b.selector))",
        "message": "two compartments have the same selector; merge them, or narrow one",
    }]))]
    pub compartments: Option<Vec<CompartmentSpec>>,
    /// Start again from the first batch after a rollout completes, and after a change of version.
    #[schemars(extend("default" = true))]
    pub reset_batch_state_on_completion: Option<bool>,
}

pub const NO_DEFAULT: &str = "spec.default is missing; add it, with a budget and a strategy";
pub const NO_STRATEGY: &str = "the default needs a strategy; add one, such as `strategy: {fixed: {initialBatch: 1}}`";
pub const RESERVED: &str = "the name __default__ is reserved; rename the compartment, or use spec.default";
pub const ONE_BUDGET: &str = "give the budget exactly one of percent and count";
pub const ONE_STRATEGY: &str = "give the strategy exactly one of fixed, linear and exponential";

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.strategy)", "message": NO_STRATEGY}]))]
pub struct DefaultCompartment {
    /// The most nodes that are worked on at once. It caps every batch.
    pub budget: BudgetSpec,
    /// How batches grow. Required.
    pub strategy: Option<StrategySpec>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompartmentSpec {
    /// Its name in status and metrics.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self != '__default__'", "message": RESERVED}]))]
    pub name: String,
    /// Its nodes, among those that the rollout selects.
    #[schemars(schema_with = "schema::selector")]
    pub selector: LabelSelector,
    /// The most nodes that are worked on at once. It caps every batch.
    pub budget: BudgetSpec,
    /// How batches grow. It is not inherited from the default: without one, every batch is as large as the budget, and
    /// three failed batches in a row stop them.
    pub strategy: Option<StrategySpec>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.percent) != has(self.count)",
    "message": ONE_BUDGET,
}]))]
pub struct BudgetSpec {
    /// A share of the compartment's nodes, rounded down, and at least one node.
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<i64>,
    /// A number of nodes.
    #[schemars(range(min = 1))]
    pub count: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)",
    "message": ONE_STRATEGY,
}]))]
pub struct StrategySpec {
    /// Every batch has `initialBatch` nodes.
    pub fixed: Option<Batches>,
    /// Each batch has `delta` more nodes than the last, or that many fewer after a failed one.
    pub linear: Option<LinearBatches>,
    /// Each batch has `growthFactor` times the nodes of the last, or that fraction after a failed one.
    pub exponential: Option<ExponentialBatches>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Batches {
    /// The size of the first batch.
    #[schemars(range(min = 1), extend("default" = 1))]
    pub initial_batch: Option<i64>,
    /// The percentage of a batch's nodes that must succeed for the batch to pass.
    #[schemars(range(min = 1, max = 100), extend("default" = 100))]
    pub batch_threshold: Option<i64>,
    /// How many failed batches in a row stop the compartment. Unset means 3, whatever safetyLimit says.
    #[schemars(range(min = 1))]
    pub failure_threshold: Option<i64>,
    /// The percentage of progress from which failures neither slow the compartment nor count towards a
    /// failureThreshold that is set.
    #[schemars(range(min = 1, max = 100), extend("default" = 50))]
    pub safety_limit: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinearBatches {
    #[serde(flatten)]
    pub batches: Batches,
    /// The step between batch sizes.
    #[schemars(range(min = 1), extend("default" = 1))]
    pub delta: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExponentialBatches {
    #[serde(flatten)]
    pub batches: Batches,
    /// The ratio between batch sizes.
    #[schemars(range(min = 2), extend("default" = 2))]
    pub growth_factor: Option<i64>,
}
