//! What the sources see now.

use std::collections::BTreeMap;

use haulout_health::{HealthEvent, Monitor, MonitorState, MonitorStatus};
use tokio::sync::watch;

use crate::monitors::labels;

#[derive(Default)]
pub struct Board {
    pub roster: Roster,
    /// Every policy, with an outlook for each source that it turns on.
    pub pools: BTreeMap<String, BTreeMap<Source, SourceReport>>,
}

#[derive(Default)]
pub enum Roster {
    #[default]
    Pending,
    /// No policy turns a source on.
    Unneeded,
    Listed(BTreeMap<String, Member>),
}

/// All that is kept of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub uid: String,
    /// The policy that governs it.
    pub pool: Option<String>,
    pub is_ready: bool,
    /// As the cloud's notices name it.
    pub instance: Option<String>,
    /// Empty unless its BMC is read.
    pub system_uuid: String,
    pub labels: Option<labels::Facts>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "camelCase")]
pub enum Source {
    #[display("objects/{_0}")]
    Objects(String),
    Slurm,
    CloudNotices,
    Bmc,
    Labels,
}

#[derive(Debug, Default)]
pub struct SourceReport {
    /// None until it has had its first look.
    pub status: Option<MonitorStatus>,
    /// By the value of their events' entity. Whatever is not here is healthy, if the source can see.
    pub findings: BTreeMap<String, Finding>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// Each event names its node.
    Faulty(Vec<HealthEvent>),
    /// Open faults stay, and none opens.
    Settling,
    /// The same, because an expression failed or a BMC did not answer.
    Unknown { node: Option<String>, why: String },
}

/// Where one source writes.
pub struct BoardWriter {
    pub board: watch::Sender<Board>,
    pub pool: String,
    pub source: Source,
}

impl Board {
    pub fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        if let Roster::Listed(members) = &self.roster { Some(members) } else { None }.into_iter().flatten()
    }

    pub fn member(&self, node: &str) -> Option<&Member> {
        if let Roster::Listed(members) = &self.roster { members.get(node) } else { None }
    }

    pub fn member_mut(&mut self, node: &str) -> Option<&mut Member> {
        if let Roster::Listed(members) = &mut self.roster { members.get_mut(node) } else { None }
    }

    pub fn governs(&self, pool: &str, node: &str) -> bool {
        self.member(node).is_some_and(|member| member.pool.as_deref() == Some(pool))
    }
}

impl Source {
    /// None for a fault that is not the cluster monitors'.
    pub fn of(fault: &HealthEvent) -> Option<Self> {
        match Monitor::of(fault)? {
            Monitor::Objects => Some(Self::Objects(fault.check_name.clone())),
            Monitor::Slurm => Some(Self::Slurm),
            Monitor::CloudNotices => Some(Self::CloudNotices),
            Monitor::Bmc => Some(Self::Bmc),
            _ => None,
        }
    }
}

impl SourceReport {
    pub fn can_see(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.state == MonitorState::Watching)
    }

    /// Says whether that changed anything.
    pub fn set_status(&mut self, status: MonitorStatus) -> bool {
        self.status.replace(status.clone()) != Some(status)
    }
}

impl BoardWriter {
    /// `change` says whether it changed anything, and only then is anybody woken.
    pub fn update(&self, change: impl FnOnce(&mut SourceReport) -> bool) {
        self.board.send_if_modified(|board| {
            board.pools.get_mut(&self.pool).and_then(|pool| pool.get_mut(&self.source)).is_some_and(change)
        });
    }

    pub fn set_status(&self, status: MonitorStatus) {
        self.update(|report| report.set_status(status));
    }
}
