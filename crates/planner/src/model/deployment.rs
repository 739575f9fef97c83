use super::{Allowance, Selector};

pub const DEFAULT_COMPARTMENT: &str = "__default__";

/// A `DeploymentPolicy`, as one rollout uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Deployment {
    pub policy: String,
    /// For the nodes that no other compartment selects. Its own selector is not consulted.
    pub default: Compartment,
    pub compartments: Vec<Compartment>,
    /// Start again from the first batch after completion, and after a change of version.
    pub reset_on_completion: bool,
}

/// Nodes that advance in batches of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Compartment {
    pub name: String,
    pub selector: Selector,
    pub budget: Allowance,
    /// Without one, every batch is as large as the budget.
    pub strategy: Option<BatchStrategy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchStrategy {
    pub growth: Growth,
    pub initial_batch: usize,
    /// The percentage of a batch that must succeed.
    pub batch_threshold: usize,
    /// How many failed batches in a row stop the compartment, if the policy says.
    pub failure_threshold: Option<usize>,
    /// The percentage of progress from which failures neither slow it nor count towards `failure_threshold`.
    pub safety_limit: usize,
}

/// The safest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Growth {
    Fixed,
    Linear(usize),
    Exponential(usize),
}

impl BatchStrategy {
    /// With NodeWright's defaults.
    pub fn new(growth: Growth) -> Self {
        Self { growth, initial_batch: 1, batch_threshold: 100, failure_threshold: None, safety_limit: 50 }
    }
}

impl Growth {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Linear(_) => "linear",
            Self::Exponential(_) => "exponential",
        }
    }
}
