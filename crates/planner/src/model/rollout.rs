use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{Allowance, ClaimId, FaultPattern, Package, PackageId, Selector, Toleration, Uninstall, compare_versions};
use crate::{Person, Reason, RolloutDrain};

/// Which of the two kinds a rollout is, and so which key prefix it uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    #[default]
    NodeWright,
    Skyhook,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RolloutKey {
    pub group: Group,
    pub name: String,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::NodeWright, Self::Skyhook];
}

impl RolloutKey {
    /// Itself, then the older rollout whose marks it inherits.
    pub fn lineage(&self) -> impl Iterator<Item = Cow<'_, Self>> {
        let older = Group::ALL.into_iter().filter(|group| *group > self.group);
        std::iter::once(Cow::Borrowed(self))
            .chain(older.map(|group| Cow::Owned(Self { group, name: self.name.clone() })))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rollout {
    pub key: RolloutKey,
    /// Changes with every edit of the spec.
    pub revision: String,
    /// Who made that edit.
    pub requested_by: String,
    pub selector: Selector,
    pub priority: i64,
    /// Later rollouts wait until this one is complete on all its nodes.
    pub barrier: bool,
    pub serial: bool,
    pub budget: Option<Allowance>,
    /// It sets the pace in place of `budget`.
    pub deployment: Option<Deployment>,
    pub runtime: Option<RuntimeRequired>,
    /// Each node's boot, as NodeWright last saw it. It tells whether an interrupt that it began has happened.
    pub inherited_boots: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub drain: RolloutDrain,
    /// In name order.
    pub packages: Vec<Package>,
    /// If `packages` are a return to earlier ones, those that are given up. The ones to uninstall are marked so.
    pub abandoned: Vec<Package>,
    /// How often its packages' checks run again.
    pub verify_every: Option<SignedDuration>,
    /// A package that fails them is applied again.
    pub reapplies: bool,
    /// The faults that it fixes, so that it goes ahead of their repair.
    pub cures: Vec<FaultPattern>,
    /// What it may cause, beyond the policy's symptoms.
    pub expects: Vec<FaultPattern>,
    pub paused: bool,
    pub disabled: bool,
    pub deleting: bool,
    /// Why it may start nothing anywhere.
    pub halted: Option<Reason>,
}

/// Nodes are kept from workloads, by a taint, until the rollout is complete on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuntimeRequired {
    pub taints_new_nodes: bool,
    pub cordons_after: bool,
}

impl Rollout {
    /// Each as `name:version`.
    pub fn package_list(&self) -> String {
        Vec::from_iter(self.packages.iter().map(|it| format!("{}:{}", it.name, it.version))).join(", ")
    }

    /// Whether NodeWright's own operator is still in charge of it.
    pub fn is_foreign(&self) -> bool {
        matches!(self.halted, Some(Reason::Person(Person::NodeWrightRunning(_))))
    }

    /// Marks the rollout as a return from the packages of `given_up`, of which the latest come last.
    pub fn roll_back_from(&mut self, given_up: impl IntoIterator<Item = Package>) {
        let is_kept = |it: &Package| self.packages.iter().any(|kept| kept.id() == it.id() && kept.config == it.config);
        let abandon = |package: Package| {
            let is_covered =
                |it: &Package| it.name == package.name && compare_versions(&it.version, &package.version).is_ge();
            let is_removed = package.uninstall != Uninstall::Disabled && !self.packages.iter().any(is_covered);
            Package { uninstall: if is_removed { Uninstall::Requested } else { Uninstall::Disabled }, ..package }
        };
        self.abandoned = given_up.into_iter().filter(|it| !is_kept(it)).map(abandon).collect();
        self.abandoned.reverse();
        self.abandoned.dedup();
    }

    /// The abandoned packages that must be uninstalled wherever they are.
    pub fn to_uninstall(&self) -> impl Iterator<Item = &Package> {
        self.abandoned.iter().filter(|package| package.uninstall == Uninstall::Requested)
    }

    /// A deletion or a rollback does too, or the failures that stopped an install would stop what undoes it.
    pub(crate) fn restarts_batches_of(&self, earlier: &Self) -> bool {
        let has_new_versions = self.packages.iter().map(Package::id).ne(earlier.packages.iter().map(Package::id));
        let rolls_back = !self.abandoned.is_empty() && self.packages_digest() != earlier.packages_digest();
        self.resets_batches() && has_new_versions || rolls_back || self.deleting && !earlier.deleting
    }

    pub fn drops_pacing_of(&self, earlier: &Self) -> bool {
        self.deployment.is_none() && earlier.deployment.is_some() && self.halted.is_none()
    }

    /// Changes with whatever would change the work on a host, and with no other edit.
    pub fn packages_digest(&self) -> String {
        let parts =
            self.packages.iter().map(|it| format!("{:?}", (it.id(), &it.fingerprint, &it.config, it.uninstall)));
        crate::digest(parts.collect::<Vec<_>>())
    }

    pub(crate) fn states_budget(&self) -> bool {
        self.budget.is_some() || self.deployment.is_some()
    }

    pub fn resets_batches(&self) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| deployment.reset_on_completion)
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn claim(&self) -> ClaimId {
        ClaimId::Rollout(self.key.name.clone())
    }

    pub fn package(&self, id: &PackageId) -> Option<&Package> {
        self.packages
            .iter()
            .chain(self.to_uninstall())
            .find(|package| package.name == id.name && package.version == id.version)
    }
}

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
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
        self.into()
    }
}
