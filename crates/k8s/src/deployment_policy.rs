//! From a `DeploymentPolicy` to the planner's terms.

use easy_ext::ext;
use haulout_api::deployment_policy::{
    BudgetSpec, CompartmentSpec, DefaultCompartment, DeploymentPolicySpec, ExponentialBatches, LinearBatches,
    NO_DEFAULT, NO_STRATEGY, ONE_BUDGET, ONE_STRATEGY, RESERVED, StrategySpec,
};
use haulout_planner::{Allowance, BatchStrategy, Compartment, DEFAULT_COMPARTMENT, Deployment, Growth};

use crate::selector;

#[ext(DeploymentPolicyExt)]
impl DeploymentPolicySpec {
    /// Checks what the schema checks, since NodeWright's own CRDs may be the ones installed.
    pub fn to_deployment(&self, name: &str) -> Result<Deployment, String> {
        deployment(self, name).map_err(|problem| format!("DeploymentPolicy {name}: {problem}"))
    }
}

fn deployment(spec: &DeploymentPolicySpec, policy: &str) -> Result<Deployment, String> {
    let default = default_compartment(spec.default.as_ref().ok_or(NO_DEFAULT)?);
    let default = default.map_err(|problem| format!("default: {problem}"))?;
    let mut compartments = Vec::<Compartment>::new();
    for given in spec.compartments.iter().flatten() {
        let next = compartment(given).map_err(|problem| format!("compartment {:?}: {problem}", given.name))?;
        if compartments.iter().any(|other| other.name == next.name) {
            return Err(format!("two compartments are named {:?}; rename one", next.name));
        }
        if let Some(other) = compartments.iter().find(|other| other.selector == next.selector) {
            let names = format!("compartments {:?} and {:?}", other.name, next.name);
            return Err(format!("{names} have the same selector; merge them, or narrow one"));
        }
        compartments.push(next);
    }
    let reset_on_completion = spec.reset_batch_state_on_completion.unwrap_or(true);
    Ok(Deployment { policy: policy.to_owned(), default, compartments, reset_on_completion })
}

fn default_compartment(spec: &DefaultCompartment) -> Result<Compartment, String> {
    Ok(Compartment {
        name: DEFAULT_COMPARTMENT.to_owned(),
        selector: Default::default(),
        budget: budget(&spec.budget)?,
        strategy: Some(strategy(spec.strategy.as_ref().ok_or(NO_STRATEGY)?)?),
    })
}

fn compartment(spec: &CompartmentSpec) -> Result<Compartment, String> {
    match spec.name.as_str() {
        "" => Err("its name is empty; give it one".to_owned()),
        DEFAULT_COMPARTMENT => Err(RESERVED.to_owned()),
        name => Ok(Compartment {
            name: name.to_owned(),
            selector: selector::convert("selector", Some(&spec.selector))?,
            budget: budget(&spec.budget)?,
            strategy: spec.strategy.as_ref().map(strategy).transpose()?,
        }),
    }
}

fn budget(spec: &BudgetSpec) -> Result<Allowance, String> {
    match (percentage("budget.percent", spec.percent)?, at_least("budget.count", spec.count, 1)?) {
        (Some(percent), None) => Ok(Allowance::Percent(percent)),
        (None, Some(count)) => Ok(Allowance::Count(count)),
        _ => Err(ONE_BUDGET.to_owned()),
    }
}

fn strategy(spec: &StrategySpec) -> Result<BatchStrategy, String> {
    let (batches, growth) = match (&spec.fixed, &spec.linear, &spec.exponential) {
        (Some(batches), None, None) => (batches, Growth::Fixed),
        (None, Some(LinearBatches { batches, delta }), None) => {
            (batches, Growth::Linear(at_least("delta", *delta, 1)?.unwrap_or(1)))
        }
        (None, None, Some(ExponentialBatches { batches, growth_factor })) => {
            (batches, Growth::Exponential(at_least("growthFactor", *growth_factor, 2)?.unwrap_or(2)))
        }
        _ => return Err(ONE_STRATEGY.to_owned()),
    };
    let default = BatchStrategy::new(growth);
    Ok(BatchStrategy {
        growth,
        initial_batch: at_least("initialBatch", batches.initial_batch, 1)?.unwrap_or(default.initial_batch),
        batch_threshold: percentage("batchThreshold", batches.batch_threshold)?.unwrap_or(default.batch_threshold),
        failure_threshold: at_least("failureThreshold", batches.failure_threshold, 1)?,
        safety_limit: percentage("safetyLimit", batches.safety_limit)?.unwrap_or(default.safety_limit),
    })
}

fn at_least(field: &str, number: Option<i64>, least: usize) -> Result<Option<usize>, String> {
    let check = |number: i64| {
        let size = usize::try_from(number).ok().filter(|size| *size >= least);
        size.ok_or_else(|| format!("{field} is {number}; make it at least {least}"))
    };
    number.map(check).transpose()
}

fn percentage(field: &str, number: Option<i64>) -> Result<Option<usize>, String> {
    match at_least(field, number, 1)? {
        Some(number @ 101..) => Err(format!("{field} is {number}; make it at most 100")),
        number => Ok(number),
    }
}
