//! Short ways to write rollouts and policies.

use haulout_core::*;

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

pub fn policy(mode: Mode, max_unavailable: usize, drain: DrainMode) -> Policy {
    let (name, max_unavailable) = ("default".to_owned(), Allowance::Count(max_unavailable));
    Policy { name, max_unavailable, mode, drain: FaultDrain { mode: drain }, ..Policy::default() }
}
