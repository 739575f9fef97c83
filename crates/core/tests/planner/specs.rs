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
    Policy {
        name,
        max_unavailable,
        mode,
        drain: FaultDrain { mode: drain, ..FaultDrain::default() },
        ..Policy::default()
    }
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
