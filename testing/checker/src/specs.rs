//! Short ways to write rollouts, policies and faults.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::world::Ailment;

pub const FAULT_TAINT: &str = "fault";
pub const REBOOT: &str = "RESTART_BM";
const REPLACE: &str = "REPLACE_VM";
const HAND_OVER: &str = "HAND_OVER";
const REFLASH: &str = "REFLASH";

pub fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

pub fn package(name: &str, interrupt: Option<InterruptKind>) -> Package {
    let interrupt = interrupt.map(|kind| Interrupt { kind, ..Interrupt::default() });
    Package { name: name.to_owned(), version: "1.0.0".to_owned(), interrupt, ..Package::default() }
}

pub fn rollout(name: &str, packages: Vec<Package>) -> Rollout {
    Rollout { key: RolloutKey { group: Group::NodeWright, name: name.to_owned() }, packages, ..Rollout::default() }
}

pub fn resource(kind: &str) -> Resource {
    Resource { kind: kind.to_owned(), ..Resource::default() }
}

/// It evicts at once, and has an action for each kind of repair.
pub fn policy(name: &str, max_unavailable: Allowance) -> Policy {
    let actions = [
        (RESET_ACTION, Repairer::Us(RequestKind::Reset)),
        (REBOOT, Repairer::Us(RequestKind::Reboot)),
        (REPLACE, Repairer::Us(RequestKind::Terminate)),
        (HAND_OVER, Repairer::Us(RequestKind::External)),
        (REFLASH, Repairer::Other { resource: resource("Reflash"), timeout: Some(minutes(60)) }),
    ];
    let repair = RepairPolicy {
        actions: actions.map(|(action, by)| (action.to_owned(), Remedy::by(by))).into(),
        ladder: [RESET_ACTION, REBOOT, REPLACE].map(str::to_owned).into(),
        ..RepairPolicy::default()
    };
    let drain = FaultDrain { mode: DrainMode::Immediate, system_namespaces: None, ..FaultDrain::default() };
    Policy { name: name.to_owned(), max_unavailable, mode: Mode::Repair, drain, repair, ..Policy::default() }
}

pub fn validation(after: impl IntoIterator<Item = Trigger>) -> Validation {
    let test = Test { name: "diag".to_owned(), timeout: minutes(10), on_request: false };
    Validation { after: after.into_iter().collect(), tests: vec![test] }
}

pub fn custom_drain() -> CustomDrain {
    let (nodes, status) = (Selector::default(), "true".to_owned());
    CustomDrain { nodes, resource: resource("DrainRequest"), status, timeout: minutes(60) }
}

pub fn any_time() -> Calendar {
    Calendar { zone: jiff::tz::TimeZone::UTC, windows: Vec::new(), freezes: Vec::new(), binds_repairs: false }
}

pub fn fault(ailment: Ailment) -> Fault {
    let action = match ailment {
        Ailment::Reboot | Ailment::Symptom => REBOOT,
        Ailment::Reset => RESET_ACTION,
        Ailment::Replace => REPLACE,
        Ailment::HandOver => HAND_OVER,
        Ailment::Reflash => REFLASH,
        Ailment::Marks => NO_ACTION,
    };
    let marks = Quarantine {
        taints: vec![RankedTaint { taint: Taint::no_schedule(FAULT_TAINT), priority: 0 }],
        labels: [("health".to_owned(), RankedLabel { value: "bad".to_owned(), priority: 0, order: 0 })].into(),
        ..Quarantine::default()
    };
    let check = if ailment == Ailment::Symptom { "GpuDcgmConnectivityFailure" } else { action };
    Fault {
        check: check.to_owned(),
        summary: check.to_owned(),
        action: action.to_owned(),
        gpu: Some("GPU-0".to_owned()),
        quarantine: Some(if ailment == Ailment::Marks { marks } else { Quarantine::cordon() }),
        ..Fault::default()
    }
}
