//! All that the replay assumes where the trace is silent. `docs/dev/simulation.md` states the same.

use jiff::SignedDuration;

use crate::assumptions::{MEAN_JOB, days};

/// The trace names only the servers that failed.
pub const NODES: usize = 400;
pub const HALF_YEAR: SignedDuration = days(174);
pub const ROLLOUT_EVERY: SignedDuration = days(30);

/// The site's own alert for a dead node is as quick as Haulout's.
pub const PEERS_DEAD_AFTER: SignedDuration = SignedDuration::from_mins(5);
pub const PEERS_REBOOT_TIMEOUT: SignedDuration = SignedDuration::from_mins(25);
/// Of NVSentinel's rule `MultipleRemediations`.
pub const PEERS_OFFENDER_WINDOW: SignedDuration = days(7);

/// Those that the tables vary.
#[derive(Clone, Copy, PartialEq)]
pub struct Assumptions {
    /// From an alert until a person acts.
    pub response: SignedDuration,
    /// A reboot cures a GPU error or a dead node whose outage in the trace was shorter than this.
    pub reboot_cures_under: SignedDuration,
    /// The mean time for which a reboot hides a GPU error that it does not cure.
    pub relapse: SignedDuration,
    /// How long a person takes to find that a repeat offender needs no repair.
    pub examination: SignedDuration,
    /// The share of the faults of unknown cause that are dead nodes. The rest are found by people.
    pub unknown_dead: f64,
    pub mean_job: SignedDuration,
    pub largest_job: usize,
    /// The fault, within the window, at which the peers call a person and do not reboot.
    pub peers_offender_at: usize,
    pub has_rollouts: bool,
}

pub const CENTRAL: Assumptions = Assumptions {
    response: hours(2),
    reboot_cures_under: hours(24),
    relapse: hours(2),
    examination: hours(4),
    unknown_dead: 0.5,
    mean_job: MEAN_JOB,
    largest_job: 64,
    peers_offender_at: 5,
    has_rollouts: true,
};

/// Each assumption at a low and a high value, with the others as they are.
pub const VARIATIONS: [(&str, Assumptions); 15] = [
    ("A person acts after 15 minutes", Assumptions { response: SignedDuration::from_mins(15), ..CENTRAL }),
    ("A person acts after 12 hours", Assumptions { response: hours(12), ..CENTRAL }),
    ("A reboot cures outages under 1 hour", Assumptions { reboot_cures_under: hours(1), ..CENTRAL }),
    ("A reboot cures outages under 7 days", Assumptions { reboot_cures_under: days(7), ..CENTRAL }),
    ("A relapse comes after 10 minutes", Assumptions { relapse: SignedDuration::from_mins(10), ..CENTRAL }),
    ("A relapse comes after 24 hours", Assumptions { relapse: hours(24), ..CENTRAL }),
    ("An examination takes no time", Assumptions { examination: hours(0), ..CENTRAL }),
    ("An examination takes 24 hours", Assumptions { examination: hours(24), ..CENTRAL }),
    ("No unknown fault is a dead node", Assumptions { unknown_dead: 0.0, ..CENTRAL }),
    ("Every unknown fault is a dead node", Assumptions { unknown_dead: 1.0, ..CENTRAL }),
    ("Jobs last 6 hours", Assumptions { mean_job: hours(6), ..CENTRAL }),
    ("Jobs last 3 days", Assumptions { mean_job: days(3), ..CENTRAL }),
    ("The largest job has 8 nodes", Assumptions { largest_job: 8, ..CENTRAL }),
    ("The largest job has 256 nodes", Assumptions { largest_job: 256, ..CENTRAL }),
    ("The peers call a person at the third fault", Assumptions { peers_offender_at: 3, ..CENTRAL }),
];

/// How a fault shows. Both sides have the same monitors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// A monitor asks for a reboot or a reset, and clears the fault at the next boot.
    GpuError,
    /// A monitor asks for support.
    Degraded,
    /// The NIC monitor asks for another machine, which on bare metal is a person's task.
    LinkDown,
    Dead,
    /// No monitor has a check for it, so people found it.
    Unseen,
}

/// The trace's fault types, model-labelled. `None` where the cause is unknown.
pub fn sign(class: &str, description: &str) -> Option<Sign> {
    Some(match (class, description) {
        ("Unknown Error" | "Other Failures", _) => return None,
        ("GPU", "GPU P2P Bandwidth Low" | "Silent Data Corruption") => Sign::Unseen,
        ("GPU", "GPU PCI link width low" | "GPU Temperature High" | "GPU SBE(Single Bit ECC) > Threshold") => {
            Sign::Degraded
        }
        ("GPU", _) => Sign::GpuError,
        ("Parameter Plane Cable", _) | ("NIC", "NIC Lost") => Sign::LinkDown,
        ("Motherboard" | "System Crash" | "Operating System", _)
        | ("CPU", "Machine Check Exception ( Uncorrectable )")
        | ("Software Tool", "Kubelet Date Absent") => Sign::Dead,
        _ => Sign::Unseen,
    })
}

pub const fn hours(count: i64) -> SignedDuration {
    SignedDuration::from_hours(count)
}
