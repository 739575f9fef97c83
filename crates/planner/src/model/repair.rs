//! What a policy says about repairs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{Labels, REBOOT_ACTION, RESET_ACTION, RequestKind, Resource, Selector};

pub const RESTART_GROUP: &str = "restart";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RepairPolicy {
    pub actions: BTreeMap<String, Remedy>,
    /// Actions, mildest first.
    pub ladder: Vec<String>,
    /// How long before an incident the attempts of earlier ones still count.
    pub window: SignedDuration,
    pub means: Means,
    /// A node that is Ready is rebooted by a pod, whatever the means.
    pub prefer_pod: bool,
    /// The provider can say whether a machine is powered off.
    pub reads_power: bool,
    pub exclude: Vec<Selector>,
    pub disabled: BTreeSet<RequestKind>,
    /// If logs are collected before a repair, how long that may take.
    pub logs_timeout: Option<SignedDuration>,
}

/// What reboots and terminates nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Means {
    #[default]
    Pod,
    Manual,
    Provider {
        terminates: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remedy {
    pub by: Repairer,
    pub group: String,
    pub superseded_by: BTreeSet<String>,
    pub per_gpu: bool,
    pub attempts: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Repairer {
    Us(RequestKind),
    Other { resource: Resource, timeout: Option<SignedDuration> },
}

impl Remedy {
    pub fn by(by: Repairer) -> Self {
        let group = match &by {
            Repairer::Us(RequestKind::Reset) => "reset",
            Repairer::Us(RequestKind::Reboot) => RESTART_GROUP,
            Repairer::Us(RequestKind::External) => "external",
            Repairer::Us(RequestKind::Terminate) => "terminate",
            Repairer::Other { resource, .. } => &resource.kind,
        };
        let per_gpu = by == Repairer::Us(RequestKind::Reset);
        let superseded_by = per_gpu.then(|| RESTART_GROUP.to_owned()).into_iter().collect();
        Self { group: group.to_owned(), by, superseded_by, per_gpu, attempts: 2 }
    }

    pub fn kind(&self) -> &str {
        match &self.by {
            Repairer::Us(kind) => kind.as_str(),
            Repairer::Other { resource, .. } => &resource.kind,
        }
    }

    /// Whether any reboot does what it would do.
    pub fn is_done_by_reboot(&self) -> bool {
        matches!(self.by, Repairer::Us(RequestKind::Reset | RequestKind::Reboot))
            || self.group == RESTART_GROUP
            || self.superseded_by.contains(RESTART_GROUP)
    }
}

impl Default for RepairPolicy {
    fn default() -> Self {
        let actions = [
            (RESET_ACTION, RequestKind::Reboot),
            ("RESTART_VM", RequestKind::Reboot),
            (REBOOT_ACTION, RequestKind::Reboot),
            ("REPLACE_VM", RequestKind::Terminate),
        ];
        Self {
            actions: actions.map(|(action, kind)| (action.to_owned(), Remedy::by(Repairer::Us(kind)))).into(),
            ladder: [RESET_ACTION, REBOOT_ACTION].map(str::to_owned).into(),
            window: SignedDuration::from_hours(24),
            means: Means::Pod,
            prefer_pod: false,
            reads_power: false,
            exclude: Vec::new(),
            disabled: BTreeSet::new(),
            logs_timeout: None,
        }
    }
}

impl RepairPolicy {
    pub fn exclusion(&self, labels: &Labels) -> Option<String> {
        self.exclude.iter().any(|it| it.matches(labels)).then(|| "faults.repair.exclude selects the node".to_owned())
    }

    /// Why a request of this kind is not carried out on a node with these labels, if it is not.
    pub fn refusal(&self, kind: RequestKind, labels: &Labels) -> Option<String> {
        let terminates = matches!(self.means, Means::Manual | Means::Provider { terminates: true });
        if self.disabled.contains(&kind) {
            Some(format!("faults.repair.disabledKinds has {}", kind.as_str()))
        } else if let Some(exclusion) = self.exclusion(labels).filter(|_| kind != RequestKind::External) {
            Some(exclusion)
        } else if kind == RequestKind::Terminate && !terminates {
            Some("faults.repair.provider names nothing that can terminate a node".to_owned())
        } else {
            None
        }
    }
}
