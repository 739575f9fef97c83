//! The checks that a rollout must pass before anything starts.

use std::collections::{BTreeMap, BTreeSet};

use haulout_core::{Group, parse_version, pattern_matches};

use super::{PackageSpec, RolloutObject, RolloutSpec};
use crate::keys::RolloutMark;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

pub(super) fn validate(rollout: &RolloutObject) -> Result<(), String> {
    let spec = &rollout.spec;
    require(RolloutMark::fits(rollout.name()), || {
        format!("its name does not fit in node keys; use at most {} characters", RolloutMark::NAME_LIMIT)
    })?;
    require(spec.interruption_budget.as_ref().is_none_or(|b| b.count.is_none() || b.percent.is_none()), || {
        "interruptionBudget has both count and percent; remove one".to_owned()
    })?;
    let has_budget = spec.interruption_budget.as_ref().is_some_and(|b| b.count.is_some() || b.percent.is_some());
    require(!has_budget || spec.deployment_policy.as_ref().is_none_or(String::is_empty), || {
        "it has both deploymentPolicy and interruptionBudget; remove one".to_owned()
    })?;
    for (name, package) in &spec.packages {
        check_package(rollout.group, spec, name, package).map_err(|problem| format!("package {name}: {problem}"))?;
    }
    check_cycles(&spec.packages)
}

fn check_package(group: Group, spec: &RolloutSpec, name: &str, package: &PackageSpec) -> Result<(), String> {
    let is_letter = |c: char| c.is_ascii_lowercase();
    let is_valid_name = (2..=43).contains(&name.len())
        && name.starts_with(is_letter)
        && name.ends_with(is_letter)
        && name.chars().all(|c| is_letter(c) || c.is_ascii_digit() || c == '-');
    require(is_valid_name, || {
        "name it with 2 to 43 lower-case letters, digits and dashes, starting and ending with a letter".to_owned()
    })?;
    require(package.name.as_ref().is_none_or(|own| own.is_empty() || own == name), || {
        "its name differs from its key; remove the name".to_owned()
    })?;
    require(parse_version(&package.version).is_some(), || {
        format!("{:?} is not a semantic version; write it like 1.2.3", package.version)
    })?;
    require(group == Group::Skyhook || package.repository() == package.image, || {
        "its image has a tag or digest; use version or containerSHA instead".to_owned()
    })?;
    require(package.uninstall.as_ref().is_none_or(|uninstall| uninstall.enabled || !uninstall.apply), || {
        "uninstall.apply needs uninstall.enabled; set both".to_owned()
    })?;
    for (dependency, version) in &package.depends_on {
        require(spec.packages.get(dependency).is_some_and(|other| other.version == *version), || {
            format!("it depends on {dependency} {version}, which is not in this rollout; add it, or mend dependsOn")
        })?;
    }
    for pattern in package.config_interrupts.keys() {
        require(package.config_map.keys().any(|key| pattern_matches(pattern, key)), || {
            format!("configInterrupts has {pattern:?}, which matches no configMap key; mend or remove it")
        })?;
    }
    Ok(())
}

fn check_cycles(packages: &BTreeMap<String, PackageSpec>) -> Result<(), String> {
    let mut left: BTreeSet<&str> = packages.keys().map(String::as_str).collect();
    let is_free = |name: &str, left: &BTreeSet<&str>| packages[name].depends_on.keys().all(|d| !left.contains(&**d));
    while let Some(free) = left.iter().copied().find(|name| is_free(name, &left)) {
        left.remove(free);
    }
    require(left.is_empty(), || {
        format!("dependsOn has a cycle among {}; remove a dependency", Vec::from_iter(left.clone()).join(", "))
    })
}
