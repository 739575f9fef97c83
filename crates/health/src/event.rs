//! What a monitor says, field for field as in NVSentinel's protocol.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::short_line;

/// One report from a monitor.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthEvent {
    /// The monitor's event version, normally 1.
    #[schemars(with = "i64")] // Kubernetes has no unsigned formats.
    pub version: u32,
    /// The monitor's name.
    pub agent: String,
    /// The kind of part, such as GPU or NIC.
    pub component_class: String,
    /// The check that ran. It is also the type of the Node condition.
    pub check_name: String,
    /// Whether the node is unfit for work.
    pub is_fatal: bool,
    /// Whether this reports a recovery. It wins over isFatal.
    pub is_healthy: bool,
    /// What happened, for people.
    pub message: String,
    pub recommended_action: Action,
    /// The monitor's codes, such as an Xid number.
    pub error_code: Vec<String>,
    /// The parts concerned.
    pub entities_impacted: Vec<Entity>,
    /// Whatever else the monitor knows.
    pub metadata: BTreeMap<String, String>,
    /// When the monitor saw it, by the monitor's clock.
    pub generated_timestamp: Option<Timestamp>,
    /// The node concerned.
    pub node_name: String,
    /// Forces or skips the quarantine.
    pub quarantine_overrides: Option<Overrides>,
    /// Forces or skips the drain.
    pub drain_overrides: Option<Overrides>,
    pub processing_strategy: Strategy,
    /// The sender's own id. It is not kept: the fault's id takes its place.
    pub id: String,
    /// Names the action when recommendedAction is CUSTOM.
    pub custom_recommended_action: String,
}

/// A part of a node, such as one GPU.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, derive_more::Display)]
#[serde(default, rename_all = "camelCase")]
#[display("{entity_type}:{entity_value}")]
pub struct Entity {
    /// How the part is named, such as PCI or GPU_UUID.
    pub entity_type: String,
    /// Its name.
    pub entity_value: String,
}

/// A monitor's wish to force or skip one stage.
#[serde_with::apply(bool => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Overrides {
    pub force: bool,
    pub skip: bool,
}

/// The repair that a monitor recommends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(strum::Display, strum::FromRepr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    #[default]
    None = 0,
    ComponentReset = 2,
    ContactSupport = 5,
    RunFielddiag = 6,
    RestartVm = 15,
    RestartBm = 24,
    ReplaceVm = 25,
    RunDcgmeud = 26,
    Custom = 27,
    Unknown = 99,
}

/// Whether an event is to be acted on. UNSPECIFIED means EXECUTE_REMEDIATION.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(strum::Display, strum::FromRepr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Strategy {
    #[default]
    Unspecified = 0,
    ExecuteRemediation = 1,
    StoreOnly = 2,
    StoreAndAnalyse = 3,
}

/// What makes two reports the same fault. The node is left out, since a ledger is about one node.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Key<'a> {
    source: (&'a str, &'a str, &'a str, u32),
    entities: BTreeSet<&'a Entity>,
    codes: BTreeSet<&'a String>,
}

impl HealthEvent {
    /// One short line for people, such as `SysLogsXIDError 79 on PCI:0000:3b:00: GPU has fallen off the bus`.
    pub fn summary(&self) -> String {
        let entities: Vec<_> = self.entities_impacted.iter().map(Entity::to_string).collect();
        let parts = [
            ("", short_line(&self.check_name, 64)),
            (" ", short_line(&self.error_code.join(","), 48)),
            (" on ", short_line(&entities.join(" "), 80)),
            (": ", short_line(&self.message, 100)),
        ];
        parts.iter().filter(|(_, part)| !part.is_empty()).flat_map(|(lead, part)| [*lead, part]).collect()
    }

    /// The check that a [`summary`](Self::summary) begins with.
    pub fn check_in(summary: &str) -> &str {
        summary.split([' ', ':']).next().unwrap_or_default()
    }

    /// Whether this event may open or clear a fault.
    pub fn is_actionable(&self) -> bool {
        matches!(self.processing_strategy, Strategy::Unspecified | Strategy::ExecuteRemediation)
    }

    /// False if its monitor asks for more than a reboot, so that a new boot says nothing about it.
    pub fn may_end_with_a_reboot(&self) -> bool {
        use Action::{ComponentReset, RestartBm, RestartVm};
        !self.is_fatal || matches!(self.recommended_action, Action::None | ComponentReset | RestartVm | RestartBm)
    }

    /// The recovery rule: whether this event ends `fault`.
    ///
    /// It must be healthy and from the same source. If it lists entities or codes, it must list all of the fault's,
    /// but for the UUID of a GPU that is also known by its address: the GPU there may have been exchanged.
    pub fn clears(&self, fault: &HealthEvent) -> bool {
        fn covers<T: PartialEq>(listed: &[T], faulty: &[T]) -> bool {
            listed.is_empty() || faulty.iter().all(|item| listed.contains(item))
        }
        // One part's recovery says nothing about a fault of the whole node.
        let too_narrow = fault.entities_impacted.is_empty() && !self.entities_impacted.is_empty();
        let has_address = fault.entities_impacted.iter().any(|it| ["PCI", "GPU"].contains(&it.entity_type.as_str()));
        let mut parts = fault.entities_impacted.iter().filter(|it| !has_address || it.entity_type != "GPU_UUID");
        self.is_healthy
            && self.source() == fault.source()
            && !too_narrow
            && (self.entities_impacted.is_empty() || parts.all(|part| self.entities_impacted.contains(part)))
            && covers(&self.error_code, &fault.error_code)
    }

    /// The healthy event that ends this fault, and leaves other parts and codes alone.
    pub fn recovery(&self) -> Self {
        let Self { version, agent, component_class, check_name, error_code, entities_impacted, .. } = self.clone();
        let source = Self { version, agent, component_class, check_name, ..Self::default() };
        Self { is_healthy: true, error_code, entities_impacted, ..source }
    }

    pub(crate) fn key(&self) -> Key<'_> {
        Key {
            source: self.source(),
            entities: self.entities_impacted.iter().collect(),
            codes: self.error_code.iter().collect(),
        }
    }

    /// What the monitor makes of the fault. A change here starts a new occurrence.
    pub(crate) fn verdict(&self) -> (bool, Action, &str) {
        (self.is_fatal, self.recommended_action, &self.custom_recommended_action)
    }

    fn source(&self) -> (&str, &str, &str, u32) {
        (&self.agent, &self.component_class, &self.check_name, self.version)
    }
}

impl Entity {
    pub fn new(entity_type: impl Into<String>, entity_value: impl Into<String>) -> Self {
        Self { entity_type: entity_type.into(), entity_value: entity_value.into() }
    }
}

impl Action {
    /// The number on the wire.
    pub fn number(self) -> i32 {
        self as i32
    }

    /// A number from a later protocol is `Unknown`: the fault still counts, but names no repair.
    pub fn from_number(number: i32) -> Self {
        usize::try_from(number).ok().and_then(Self::from_repr).unwrap_or(Self::Unknown)
    }
}

impl Strategy {
    /// The number on the wire.
    pub fn number(self) -> i32 {
        self as i32
    }

    /// An unknown strategy has no safe reading: acting may reboot a node, and not acting may lose a fault.
    pub fn from_number(number: i32) -> Option<Self> {
        Self::from_repr(number.try_into().ok()?)
    }
}

/// Protobuf's JSON leaves zero values out.
fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
