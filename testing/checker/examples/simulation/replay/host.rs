//! One machine: what is wrong with it, and what its time counts as.

use jiff::{SignedDuration, Timestamp};

use super::assumptions::Sign;
use super::trace::Fault;

#[derive(Clone, Copy)]
pub struct OpenFault {
    pub fault: Fault,
    /// Since when. `None` while a reboot hides it.
    pub shows: Option<Timestamp>,
    pub relapses: u64,
}

/// What people are doing about a machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Care {
    #[default]
    None,
    Called,
    Examining,
    Rebooting,
    /// They wait for the operator to hand it over for repair.
    Sending,
    InRepair {
        until: Timestamp,
    },
    /// It boots after its repair.
    Returning,
}

#[derive(Clone, Default)]
pub struct Host {
    pub gang: Option<usize>,
    pub is_cordoned: bool,
    pub down_since: Option<Timestamp>,
    pub is_booting: bool,
    pub boots: usize,
    pub faults: Vec<OpenFault>,
    pub care: Care,
    /// How many times its GPUs have been replaced.
    pub gpu_swaps: usize,
    /// The latest rollout that it has had.
    pub release: usize,
}

/// Why a machine's GPUs do no work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Repair,
    IdleForFault,
    IdleForRollout,
}

impl Host {
    pub fn is_up(&self) -> bool {
        self.down_since.is_none()
    }

    pub fn signs(&self) -> impl Iterator<Item = Sign> {
        self.faults.iter().filter(|open| open.shows.is_some()).map(|open| open.fault.sign)
    }

    pub fn is_faulty(&self) -> bool {
        self.signs().next().is_some()
    }

    pub fn is_troubled(&self) -> bool {
        self.is_faulty() || self.care != Care::None
    }

    /// The repairs of several faults go on side by side.
    pub fn repair_needed(&self) -> Option<SignedDuration> {
        self.faults.iter().filter_map(|open| open.fault.repair).max()
    }

    pub fn is_away(&self) -> bool {
        matches!(self.care, Care::Sending | Care::InRepair { .. } | Care::Returning)
    }

    /// While it has a job, what it loses is that job's interruption.
    pub fn loss(&self, latest_release: usize) -> Option<Loss> {
        match self.care {
            _ if self.gang.is_some() => None,
            Care::InRepair { .. } => Some(Loss::Repair),
            _ if self.is_troubled() => Some(Loss::IdleForFault),
            _ if self.is_up() && !self.is_cordoned => None,
            _ if self.release < latest_release => Some(Loss::IdleForRollout),
            _ => Some(Loss::IdleForFault),
        }
    }
}
