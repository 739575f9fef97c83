//! The node record. Its JSON form is a stored format: add to it only what older records can do without.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    ConfigDigests, DelegatedDrain, Delegation, GroupMember, IncidentRecord, Interrupt, MaintenanceRecord, Monitor,
    NewNodeValidation, PackageId, RequestId, RequestKind, Reset, Shared, Stage, Taint, Test, TestFault, TestResult,
    Update, ValidationState, Verification, is_default,
};
use crate::Cause;

/// What we have done to a node, and are about to do. It never authorises disruption: a live claim must.
///
/// Large values are boxed, because a map with one entry makes room for eleven.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub cordon: Option<Cordon>,
    pub holds: BTreeMap<ClaimId, Box<Hold>>,
    /// The taints that claims keep on the node.
    pub taints: Vec<AppliedTaint>,
    pub labels: BTreeMap<String, AppliedLabel>,
    /// By pod name.
    pub runs: BTreeMap<String, Box<Run>>,
    /// Claims that a person cancelled, each with the revision that its source had then.
    pub cancelled: BTreeMap<ClaimId, String>,
    #[serde(rename = "episode")]
    pub incident: Option<IncidentRecord>,
    /// By the id in the resource's label.
    pub delegated: BTreeMap<String, Delegation>,
    pub delegated_drain: Option<DelegatedDrain>,
    pub reset: Option<Reset>,
    pub maintenance: Option<Box<MaintenanceRecord>>,
    /// Open fault occurrences that a person has waved through.
    pub dismissed: BTreeSet<String>,
    /// A person had the node held or parked while it was down, and it has not been Ready since.
    pub held_down: bool,
    /// The latest boot seen. Kept only where packages are applied again after a reboot.
    pub boot: Option<String>,
    /// A pod has been told to go under this cordon, though the drain may since have been put off.
    pub evicted: bool,
    /// The whole node has been drained under this cordon.
    pub drained: bool,
    /// The pods that came in spite of this cordon and were removed, by [lineage](super::Workload::lineage).
    pub arrivals: BTreeMap<String, Arrival>,
    /// The monitors that could see when work began under this cordon.
    pub watched: BTreeSet<Monitor>,
    /// The annotations against scale-down that we set.
    #[serde(rename = "shields")]
    pub scale_down_annotations: BTreeSet<String>,
    #[serde(rename = "vetting")]
    pub new_node_validation: Option<NewNodeValidation>,
    /// By rollout. Kept only under a policy.
    pub updates: Shared<BTreeMap<String, Box<Update>>>,
    /// By test.
    pub results: BTreeMap<String, Box<TestResult>>,
    /// By rollout.
    pub verifications: BTreeMap<String, Box<Verification>>,
    /// By rollout.
    pub installed: Shared<BTreeMap<String, InstalledPackages>>,
}

/// By name.
pub type InstalledPackages = Shared<BTreeMap<String, Installed>>;

/// Something that wants a node, named after its source object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String", into = "String")]
pub enum ClaimId {
    #[display("incident/{_0}")]
    Incident(String),
    Request(RequestId),
    #[display("rollout/{_0}")]
    Rollout(String),
    #[display("nodehold/{_0}")]
    Hold(String),
    #[display("hardwarerepair/{_0}")]
    HardwareRepair(String),
    /// As `namespace/name`.
    #[display("nodemaintenance/{_0}")]
    Maintenance(String),
    /// The GPU Operator wants to upgrade the node's driver.
    #[display("gpu-operator/driver-upgrade")]
    DriverUpgrade,
    /// Another operator has given the node back, and it has yet to pass the health gate.
    #[display("check/maintenance")]
    HealthGate,
    /// The checks of this rollout's packages.
    #[display("verification/{_0}")]
    Verification(String),
    #[display("validationrequest/{_0}")]
    Validation(String),
    #[display("validation/new-node")]
    NewNode,
    /// A test of a node that stays in service.
    #[display("validation/idle")]
    IdleTest,
    /// The node is borrowed, to run a test with another.
    #[display("validation/partner")]
    Partner,
    /// The last claim has ended, and the node is not yet fit to return.
    #[display("check/return")]
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cordon {
    /// False if somebody else had cordoned the node already, and will lift that.
    pub ours: bool,
    pub since: Timestamp,
    /// The node was NotReady already, and has been ever since.
    #[serde(default, rename = "wasDown", skip_serializing_if = "is_default")]
    pub was_down: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arrival {
    /// Of the newest pod that was removed. One that is newer still has come back a second time.
    pub created: Timestamp,
    /// The pod that was then left on the node, as `namespace/name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left: Option<String>,
}

impl Cordon {
    pub fn new(ours: bool, since: Timestamp) -> Self {
        Self { ours, since, was_down: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AppliedTaint {
    #[serde(flatten)]
    pub taint: Taint,
    /// The node had it already, so it outlives our claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_existing: bool,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AppliedLabel {
    pub value: String,
    /// What is put back afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
}

/// An admitted claim.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    #[serde_with(skip_apply)]
    pub since: Timestamp,
    /// It keeps the node cordoned.
    pub outage: bool,
    pub draining_since: Option<Timestamp>,
    /// It stands for another operator's cordon, and has yet to be admitted to a batch.
    pub inherited: bool,
    /// It has the node cordoned only until its jobs end, and gives it up to work that can begin sooner. A rollout's
    /// node is in no batch meanwhile.
    pub waiting: bool,
    /// It shares somebody else's cordon and does nothing to the node, so it takes no slot of the budget.
    pub passive: bool,
    /// A rollout's count of the nodes that it admitted before this one.
    pub order: u64,
    /// Another claim is rebooting the node out of this boot, and that will serve for this one's interrupt.
    pub rides: Option<String>,
    #[serde(rename = "proof")]
    pub validation: ValidationState,
    /// The logs for a hardware repair have been collected, as far as they could be.
    pub has_logs: bool,
}

/// One pod's worth of work, or one signal. It is stored before the pod is created or the signal is sent.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub claim: ClaimId,
    pub task: Task,
    /// It must not share the node with workloads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outage: bool,
    /// Counted from zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    pub deadline: Option<Timestamp>,
    pub reboot: Option<Reboot>,
    pub failure: Option<Failure>,
    pub refused: Option<Refused>,
    pub member: Option<GroupMember>,
}

/// The API server will not create a run's pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub cause: String,
    /// It takes the place of the run's deadline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_left: Option<SignedDuration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Stage {
        package: PackageId,
        stage: Stage,
        fingerprint: String,
    },
    /// One interrupt for all of `packages`, of which the first owns it.
    Interrupt {
        packages: Vec<PackageId>,
        interrupt: Interrupt,
        /// NodeWright may have carried out this reboot, at this revision of the rollout. The pod asks the host, and
        /// succeeds without a reboot if so.
        #[serde(default, rename = "inheritedAt", skip_serializing_if = "Option::is_none")]
        inherited_at: Option<String>,
    },
    Reboot,
    ResetGpus(BTreeSet<String>),
    CollectLogs,
    /// With the test's name.
    Validate(String),
    /// A package's check steps alone. They include those after its interrupt, if it has had one.
    #[serde(rename_all = "camelCase")]
    Verify {
        package: PackageId,
        #[serde(default, skip_serializing_if = "is_default")]
        post_interrupt: bool,
    },
    /// A reboot or a termination from outside the node. It has no pod.
    Signal(Signal),
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Signal {
    /// Somebody else sends it.
    pub manual: bool,
    /// The provider has accepted it under this id.
    pub request_id: Option<String>,
    /// The provider has finished with it.
    pub finished: bool,
    /// Why the provider thinks that a reboot which it accepted has failed. The machine may restart all the same.
    pub doubt: Option<String>,
    /// The provider's error, where it may have acted all the same.
    pub error: Option<String>,
    /// When the provider said that the machine has lost all that ran on it.
    pub restarted: Option<Timestamp>,
    /// Since when the provider has been putting it off, and until when it last did.
    pub throttled: Option<(Timestamp, Timestamp)>,
    /// Of the machine to terminate. Its cloud may put a new one under the same Node.
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reboot {
    /// The boot to end. Only another boot ID proves the reboot, and the pod refuses to act in any other.
    pub from: String,
    /// The pod has been seen to start, so it is never created again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub issued: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub at: Timestamp,
    pub cause: String,
    /// The revision of the claim's source. An edit earns a fresh start.
    pub revision: String,
    /// The failed pod was left in place, so its deletion is a request to try again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_kept: bool,
}

/// What NodeWright's entry for a package cannot say.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Installed {
    #[serde_with(skip_apply)]
    pub version: String,
    /// The config that this node was last given.
    pub config: ConfigDigests,
    /// Edited keys whose interrupts have not run.
    pub changed: BTreeSet<String>,
    pub post_interrupt_owed: bool,
    /// The rollout's revision at the takeover, if NodeWright left the package with its interrupt next or unfinished.
    pub interrupt_inherited_at: Option<String>,
    /// It must be uninstalled before it is dropped from the spec or downgraded.
    pub uninstallable: bool,
    /// Versions that still have an entry, though another has been installed over them.
    pub replaced: BTreeSet<String>,
    /// None of this version's pods has been seen to start, and what the host had before is whole.
    pub unstarted: bool,
}

impl Task {
    /// Whether it may change the host, and so cause symptoms.
    pub fn changes_host(&self) -> bool {
        *self != Self::CollectLogs && !self.only_checks()
    }

    /// Whether it is a test or a check, which can be ended at any moment.
    pub fn only_checks(&self) -> bool {
        matches!(self, Self::Validate(_) | Self::Verify { .. })
    }
}

impl Record {
    /// Since when a cordon or taint of our own has kept the node out of service.
    pub fn taken_since(&self) -> Option<Timestamp> {
        let taints = self.taints.iter().filter(|applied| applied.taint.bars_pods()).map(|applied| applied.since);
        match self.cordon {
            // It is out whatever we do, and lifting that cordon lifts our taints too.
            Some(Cordon { ours: false, .. }) => None,
            cordon => taints.chain(cordon.map(|cordon| cordon.since)).min(),
        }
    }

    /// Since when the node has had a slot of the budget. Work under somebody else's cordon takes one too.
    pub fn slot_since(&self) -> Option<Timestamp> {
        let is_worked_on = self.holds.values().any(|hold| hold.outage && !hold.passive);
        self.taken_since().or(self.cordon.filter(|_| is_worked_on).map(|cordon| cordon.since))
    }

    pub fn is_waiting(&self, claim: &ClaimId) -> bool {
        self.holds.get(claim).is_some_and(|hold| hold.outage && hold.waiting)
    }

    /// The pods that drains have given up removing, as `namespace/name`.
    pub fn left_pods(&self) -> impl Iterator<Item = &String> {
        self.arrivals.values().filter_map(|arrival| arrival.left.as_ref())
    }

    pub fn has_node_out(&self) -> bool {
        self.cordon.is_some() || self.taken_since().is_some()
    }

    /// Whether pods are being removed under the present cordon, or have been.
    pub fn has_begun_drain(&self) -> bool {
        self.drained
            || self.evicted
            || self.delegated_drain.is_some()
            || self.open_maintenance().is_some()
            || self.holds.values().any(|hold| hold.draining_since.is_some())
            || self.incident.as_ref().is_some_and(|incident| incident.drained.is_some())
    }

    /// The maintenance for which another operator has the node now.
    pub fn open_maintenance(&self) -> Option<&MaintenanceRecord> {
        self.maintenance.as_deref().filter(|maintenance| maintenance.is_open)
    }

    pub fn has_admitted(&self, claim: &ClaimId) -> bool {
        self.holds.get(claim).is_some_and(|hold| !hold.inherited && !hold.waiting)
    }

    /// Whether the node has passed all of `tests` for `claim`.
    pub fn is_proven(&self, claim: &ClaimId, tests: &[&Test]) -> bool {
        tests.iter().all(|test| self.holds.get(claim).is_some_and(|hold| hold.validation.passed.contains(&test.name)))
    }

    /// The faults that tests have raised and that are open, each with its test and the cause.
    pub fn test_faults(&self) -> impl Iterator<Item = (&String, &TestFault, &str)> {
        self.results.iter().filter_map(|(test, result)| {
            Some((test, result.fault.as_ref().filter(|fault| fault.is_open)?, result.outcome.cause()))
        })
    }

    pub(crate) fn forget_validation(&mut self, claim: &ClaimId) {
        self.holds.entry(claim.clone()).and_modify(|hold| hold.validation = ValidationState::default());
    }

    pub fn keeps_out(&self, claim: &ClaimId) -> bool {
        self.holds.get(claim).is_some_and(|hold| hold.outage)
    }
}

impl ClaimId {
    /// The rollout's name, if it is one.
    pub fn rollout(&self) -> Option<&str> {
        if let Self::Rollout(name) = self { Some(name) } else { None }
    }

    /// Whether it asks for the node so that another operator can work on it.
    pub fn is_maintenance(&self) -> bool {
        matches!(self, Self::Maintenance(_) | Self::DriverUpgrade)
    }

    pub fn cause(&self) -> Cause {
        match self {
            Self::Incident(_) => Cause::Fault,
            Self::Hold(_) => Cause::Hold,
            Self::HardwareRepair(_) => Cause::HardwareRepair,
            Self::Request(_) | Self::Maintenance(_) => Cause::Request,
            Self::Rollout(_) | Self::DriverUpgrade => Cause::Rollout,
            Self::HealthGate | Self::Verification(_) => Cause::Validation,
            Self::Validation(_) | Self::NewNode | Self::IdleTest | Self::Partner | Self::Return => Cause::Validation,
        }
    }
}

impl From<ClaimId> for String {
    fn from(id: ClaimId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ClaimId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once('/') {
            Some(("incident", name)) => Ok(Self::Incident(name.to_owned())),
            Some(("rollout", name)) => Ok(Self::Rollout(name.to_owned())),
            Some(("nodehold", name)) => Ok(Self::Hold(name.to_owned())),
            Some(("hardwarerepair", name)) => Ok(Self::HardwareRepair(name.to_owned())),
            Some(("validationrequest", name)) => Ok(Self::Validation(name.to_owned())),
            Some(("validation", "new-node")) => Ok(Self::NewNode),
            Some(("validation", "idle")) => Ok(Self::IdleTest),
            Some(("validation", "partner")) => Ok(Self::Partner),
            Some(("nodemaintenance", name)) => Ok(Self::Maintenance(name.to_owned())),
            Some(("gpu-operator", "driver-upgrade")) => Ok(Self::DriverUpgrade),
            Some(("check", "maintenance")) => Ok(Self::HealthGate),
            Some(("verification", name)) => Ok(Self::Verification(name.to_owned())),
            Some(("check", "return")) => Ok(Self::Return),
            Some((kind, name)) if let Some(kind) = RequestKind::named(kind) => {
                Ok(Self::Request(RequestId { kind, name: name.to_owned() }))
            }
            _ => Err(format!("unknown kind of claim {text:?}")),
        }
    }
}
