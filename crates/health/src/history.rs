//! The entries of a `NodeHistory`. Their JSON form is a stored format, so types and fields are only ever added.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// The Node that a history is about, as it was when the history began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub node_name: String,
    /// Which Node of that name it was.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// When that Node was created.
    pub node_creation_time: Timestamp,
    /// Its provider ID, or else its system UUID.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub machine: String,
    /// Its boot ID.
    #[serde(default, rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// The FleetPolicy that governed it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pool: String,
    /// How many GPUs it had.
    #[serde(default)]
    pub gpus: u32,
}

#[serde_with::apply(
    String => #[serde(default, skip_serializing_if = "String::is_empty")],
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// By the operator's clock.
    pub time: Timestamp,
    /// What happened, such as Cordoned, FaultOpened or PodEvicted.
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: EntryType,
    /// The same in words.
    pub message: String,
    /// The claim that it happened for, such as rollout/driver.
    pub claim: String,
    /// What it is about: a fault's id, a pod's UID, a work pod's name, a repair's id or a boot ID.
    pub id: String,
    /// The user who did it, or else the field manager.
    pub by: String,
    /// The check that raised a fault.
    pub check: String,
    /// A pod, as namespace/name.
    pub pod: String,
    /// That pod's job, as namespace/name.
    pub job: String,
    /// That pod's controller, as Kind/name.
    pub controller: String,
    /// The ids of the faults, reboots and NotReady periods that the pod was on the node for.
    pub during: Vec<String>,
    /// When it began, if that was before `time`. For a fault, this is by the node's clock.
    pub since: Option<Timestamp>,
    /// It repeats an entry of the node's previous NodeHistory, which was full.
    pub continued: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
pub enum EntryType {
    /// The node takes no new pods, by anybody's cordon or by a taint of ours.
    Cordoned,
    Uncordoned,
    NotReady,
    Ready,
    Rebooted,
    FaultOpened,
    FaultClosed,
    /// A claim keeps the node out.
    ClaimStarted,
    /// Its rollout or hold has been edited.
    ClaimChanged,
    /// A claim waits for a person, or an incident is kept from acting.
    ClaimBlocked,
    ClaimEnded,
    /// A person has uncordoned or untainted the node.
    Cancelled,
    /// The pod was on the node for what `during` names.
    PodPresent,
    PodAwaited,
    /// Another controller has been asked to remove the pod.
    PodHandedOver,
    /// Written before the request is sent, so that a crash cannot hide an eviction. One of the next six follows.
    EvictionPlanned,
    EvictionRefused,
    PodEvicted,
    /// The pod has gone, and the answer to its eviction is not known.
    PodPresumedEvicted,
    PodDeleted,
    /// The pod has ended or gone, and Haulout did not remove it.
    PodEnded,
    /// The drain is over, and the pod is still there.
    PodSpared,
    Drained,
    /// A work pod or a provider's signal: a package's stage, a reboot, a GPU reset or a test.
    StepStarted,
    StepSucceeded,
    StepFailed,
    /// It was withdrawn, or nothing says how it went.
    StepEnded,
    RepairStarted,
    RepairEnded,
    NodeDeleted,
    /// The last entry of a history whose node has another.
    Continued,
    /// A limit has been reached, and entries are missing from here on.
    Omitted,
    /// A later release's.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Why a node is out of service. Where several apply, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr, VariantArray)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Cause {
    Fault,
    HardwareRepair,
    Hold,
    /// A reboot, reset, termination or hand-over that repairs no incident.
    Request,
    Rollout,
    /// Tests, and the checks before a return.
    Validation,
    /// Somebody else's.
    Cordon,
    NotReady,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
