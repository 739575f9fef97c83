//! Short ways to write rollouts, policies and faults.

use haulout_planner::*;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub const NOTHING: [&str; 0] = [];

pub fn package(name: &str) -> Package {
    Package { name: name.to_owned(), version: "1.0.0".to_owned(), ..Package::default() }
}

pub fn interrupt(kind: InterruptKind) -> Interrupt {
    Interrupt { kind, ..Interrupt::default() }
}

pub fn rebooting(name: &str) -> Package {
    Package { interrupt: Some(interrupt(InterruptKind::Reboot)), ..package(name) }
}

pub fn rollout(name: &str, packages: impl IntoIterator<Item = Package>) -> Rollout {
    let mut packages = Vec::from_iter(packages);
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    let key = RolloutKey { group: Group::NodeWright, name: name.to_owned() };
    Rollout { key, packages, priority: 200, ..Rollout::default() }
}

pub fn unlimited(rollout: Rollout) -> Rollout {
    Rollout { budget: Some(Allowance::Percent(100)), ..rollout }
}

pub fn limited(nodes: usize, rollout: Rollout) -> Rollout {
    Rollout { budget: Some(Allowance::Count(nodes)), ..rollout }
}

/// With only the default compartment.
pub fn deployment(budget: Allowance, strategy: Option<BatchStrategy>) -> Option<Deployment> {
    let default = Compartment { name: DEFAULT_COMPARTMENT.to_owned(), budget, strategy, ..Compartment::default() };
    Some(Deployment { default, ..Deployment::default() })
}

pub fn any_time() -> Calendar {
    Calendar { zone: TimeZone::UTC, windows: Vec::new(), freezes: Vec::new(), binds_repairs: false }
}

/// With no windows and one freeze, which does not bind repairs.
pub fn frozen(from: Timestamp, until: Timestamp, reason: &str) -> Calendar {
    Calendar { freezes: vec![Freeze { from, until, reason: reason.to_owned() }], ..any_time() }
}

pub fn policy(mode: Mode, max_unavailable: usize, drain: DrainMode) -> Policy {
    let (name, max_unavailable) = ("default".to_owned(), Allowance::Count(max_unavailable));
    let drain = FaultDrain { mode: drain, ..FaultDrain::default() };
    Policy { name, max_unavailable, mode, drain, ..Policy::default() }
}

pub fn service(unit: &str) -> Interrupt {
    Interrupt { kind: InterruptKind::Service, services: [unit.to_owned()].into() }
}

pub fn at(version: &str, package: Package) -> Package {
    Package { version: version.to_owned(), ..package }
}

pub fn configured(config: &[(&str, &str)], package: Package) -> Package {
    Package { config: config.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(), ..package }
}

pub fn removable(package: Package) -> Package {
    Package { uninstall: Uninstall::Enabled, ..package }
}

pub fn removed(package: Package) -> Package {
    Package { uninstall: Uninstall::Requested, ..package }
}

pub fn needing(dependency: &str, package: Package) -> Package {
    Package { depends_on: [dependency.to_owned()].into(), ..package }
}

/// The rollout of the tests that need only one.
pub fn base(packages: impl IntoIterator<Item = Package>) -> Rollout {
    rollout("base", packages)
}

pub const REBOOT: &str = "RESTART_BM";
pub const REPLACE: &str = "REPLACE_VM";
pub const HAND_OVER: &str = "HAND_OVER";
/// Carried out by another controller's kind, `Reflash`.
pub const REFLASH: &str = "REFLASH";
pub const FAULT_TAINT: &str = "fault";
pub const PROVIDER: Means = Means::Provider { terminates: true };

pub fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

pub fn hours(count: i64) -> SignedDuration {
    SignedDuration::from_hours(count)
}

fn resource(kind: &str) -> Resource {
    Resource { kind: kind.to_owned(), ..Resource::default() }
}

/// An action for each kind of repair, and a ladder of reset, reboot and replace.
pub fn every_repair() -> RepairPolicy {
    let actions = [
        (RESET_ACTION, Repairer::Us(RequestKind::Reset)),
        (REBOOT, Repairer::Us(RequestKind::Reboot)),
        (REPLACE, Repairer::Us(RequestKind::Terminate)),
        (HAND_OVER, Repairer::Us(RequestKind::External)),
        (REFLASH, Repairer::Other { resource: resource("Reflash"), timeout: Some(minutes(60)) }),
    ];
    RepairPolicy {
        actions: actions.map(|(action, by)| (action.to_owned(), Remedy::by(by))).into(),
        ladder: [RESET_ACTION, REBOOT, REPLACE].map(str::to_owned).into(),
        ..RepairPolicy::default()
    }
}

/// It evicts at once, and has an action for each kind of repair.
pub fn evicting(name: &str, max_unavailable: Allowance) -> Policy {
    let drain = FaultDrain { mode: DrainMode::Immediate, system_namespaces: None, ..FaultDrain::default() };
    let (name, repair) = (name.to_owned(), every_repair());
    Policy { name, max_unavailable, mode: Mode::Repair, drain, repair, ..Policy::default() }
}

pub fn custom_drain() -> CustomDrain {
    let (nodes, status) = (Selector::default(), "true".to_owned());
    CustomDrain { nodes, resource: resource("DrainRequest"), status, timeout: minutes(60) }
}

pub fn fault(action: &str) -> Fault {
    Fault { action: action.to_owned(), is_fatal: true, quarantine: Some(Quarantine::cordon()), ..Fault::default() }
}

pub fn gpu_fault(gpu: &str) -> Fault {
    Fault { gpu: Some(gpu.to_owned()), ..fault(RESET_ACTION) }
}

/// A fault that asks for no repair.
pub fn marking(marks: Quarantine) -> Fault {
    Fault { quarantine: Some(marks), ..fault(NO_ACTION) }
}

pub fn tainting(effect: &str, priority: i32) -> Quarantine {
    let taint = Taint { effect: effect.to_owned(), ..Taint::no_schedule(FAULT_TAINT) };
    Quarantine { taints: vec![RankedTaint { taint, priority }], ..Quarantine::default() }
}

/// Sets the label `health`.
pub fn labelling(value: &str, priority: i32) -> Quarantine {
    let label = RankedLabel { value: value.to_owned(), priority, order: 0 };
    Quarantine { labels: [("health".to_owned(), label)].into(), ..Quarantine::default() }
}

pub fn holding(gpus: &[&str]) -> Workload {
    Workload { gpus: Gpus::Held(gpus.iter().map(|gpu| gpu.to_string()).collect()), ..Workload::default() }
}

/// A pod of the job `ml/NAME`, with a GPU.
pub fn job(name: &str) -> Workload {
    Workload { job: Some(format!("ml/{name}").into()), ready: true, ..holding(&["GPU-0"]) }
}

pub fn marked(key: &'static str) -> Workload {
    Workload { protection: Some(Protection { key, until: None }), ..Workload::default() }
}

pub fn protected() -> Workload {
    marked(PROTECT)
}

/// A fatal fault of the named check, which asks for a reboot.
pub fn failing(check: &str) -> Fault {
    Fault { check: check.to_owned(), key: check.to_owned(), summary: format!("{check} is bad"), ..fault(REBOOT) }
}

pub fn patterns(text: &str) -> Vec<FaultPattern> {
    vec![FaultPattern::parse(text).expect("it names a fault")]
}

/// The test `diag`, and `burn` on request.
pub fn validation(after: impl IntoIterator<Item = Trigger>) -> Validation {
    let test = |name: &str, on_request| Test { timeout: minutes(10), on_request, ..Test::new(name) };
    Validation { after: after.into_iter().collect(), tests: vec![test("diag", false), test("burn", true)], idle: None }
}

/// With no end, no drain and no pause.
pub fn hold() -> HoldSpec {
    let reason = "new cables".to_owned();
    HoldSpec { reason, until: None, drain: DrainOverride::Skip, pauses_work: false, machine: MachineId::default() }
}

/// It evicts every pod.
pub fn maintenance() -> Maintenance {
    let eviction = Eviction { force: true, delete_empty_dir: true, ..Eviction::default() };
    let drain = MaintenanceDrain { awaited: None, eviction: Some(eviction) };
    Maintenance { requestor: "network".to_owned(), drain, ..Maintenance::default() }
}

pub fn racks(max_domains: Option<usize>, whole: bool) -> Option<Topology> {
    Some(Topology { key: "rack".to_owned(), max_domains, whole })
}

pub const DCGM: &str = "GpuDcgmConnectivityFailure";
/// What the rollout `base` of [`rebooting`] `driver` does to a node that is out.
pub const UPDATE: [&str; 4] = ["driver apply", "driver Reboot", "down", "driver post-interrupt"];
