use std::collections::BTreeMap;

use super::{Allowance, ClaimId, Deployment, FaultPattern, Package, PackageId, Selector, Toleration};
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
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        Group::ALL.into_iter().filter(|group| *group >= self.group).map(|group| Self { group, name: self.name.clone() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rollout {
    pub key: RolloutKey,
    /// Changes with every edit of the spec.
    pub revision: String,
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
    /// Whether NodeWright's own operator is still in charge of it.
    pub fn is_foreign(&self) -> bool {
        matches!(self.halted, Some(Reason::Person(Person::NodeWrightRunning(_))))
    }

    /// A deletion does too, or the failures that stopped an install would stop its uninstall.
    pub fn restarts_batches_of(&self, earlier: &Self) -> bool {
        let has_new_versions = self.packages.iter().map(Package::id).ne(earlier.packages.iter().map(Package::id));
        self.resets_batches() && has_new_versions || self.deleting && !earlier.deleting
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
        self.packages.iter().find(|package| package.name == id.name && package.version == id.version)
    }
}
