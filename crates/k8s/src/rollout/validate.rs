//! The checks that a rollout must pass before anything starts. Most are also in its schema, but NodeWright's own CRDs
//! may be the ones installed.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::rollout::{MAX_CONFIG_KEYS, MAX_PACKAGES, PackageSpec, Resources, RolloutSpec};
use haulout_planner::{Group, parse_version, pattern_matches};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::RolloutObject;
use crate::keys::{self, RolloutMark};

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

pub(super) fn validate(rollout: &RolloutObject) -> Result<(), String> {
    let spec = &rollout.spec;
    require(RolloutMark::fits(rollout.name()), || {
        format!("its name does not fit in node keys; use at most {} characters", keys::NAME_LIMIT)
    })?;
    require(spec.interruption_budget.as_ref().is_none_or(|b| b.count.is_none() || b.percent.is_none()), || {
        "interruptionBudget has both count and percent; remove one".to_owned()
    })?;
    let has_budget = spec.interruption_budget.as_ref().is_some_and(|b| b.count.is_some() || b.percent.is_some());
    require(!has_budget || spec.deployment_policy.as_ref().is_none_or(String::is_empty), || {
        "it has both deploymentPolicy and interruptionBudget; remove one".to_owned()
    })?;
    require(spec.packages.len() <= MAX_PACKAGES, || {
        format!("it has {} packages, and the limit is {MAX_PACKAGES}; split it into two rollouts", spec.packages.len())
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
    require(!package.image.is_empty(), || "its image is empty; name a repository".to_owned())?;
    require(!package.image.contains(char::is_whitespace), || "its image has whitespace; remove it".to_owned())?;
    require(package.digest().is_none_or(is_digest), || {
        "its containerSHA is not a digest; write sha256: and 64 lower-case hex digits".to_owned()
    })?;
    require(group == Group::Skyhook || package.repository() == package.image, || {
        "its image has a tag or digest; use version or containerSHA instead".to_owned()
    })?;
    require(package.uninstall.as_ref().is_none_or(|uninstall| uninstall.enabled || !uninstall.apply), || {
        "uninstall.apply needs uninstall.enabled; set both".to_owned()
    })?;
    for (dependency, version) in &package.depends_on {
        require(spec.packages.get(dependency).is_some_and(|other| other.version == *version), || {
            format!("it depends on {dependency} {version}, which is not in this rollout; add it, or fix dependsOn")
        })?;
    }
    require(package.config_map.len().max(package.config_interrupts.len()) <= MAX_CONFIG_KEYS, || {
        format!("configMap and configInterrupts may each have {MAX_CONFIG_KEYS} keys; put more files in the image")
    })?;
    for key in package.config_map.keys() {
        require(is_config_key(key), || {
            format!(
                "configMap key {key:?} is not a file name; \
                 use at most 253 letters, digits, dashes, underscores and dots"
            )
        })?;
    }
    for pattern in package.config_interrupts.keys() {
        require(package.config_map.keys().any(|key| pattern_matches(pattern, key)), || {
            format!("configInterrupts has {pattern:?}, which matches no configMap key; fix or remove it")
        })?;
    }
    package.resources.as_ref().map_or(Ok(()), check_resources)
}

fn is_digest(text: &str) -> bool {
    let is_hex = |digits: &str| digits.len() == 64 && digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    text.strip_prefix("sha256:").is_some_and(is_hex)
}

fn is_config_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key != "."
        && !key.starts_with("..")
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn check_resources(resources: &Resources) -> Result<(), String> {
    let Resources { cpu_request, cpu_limit, memory_request, memory_limit } = resources;
    // NodeWright stores an unset amount as zero.
    let read = |quantity: &Option<Quantity>| match quantity {
        Some(Quantity(text)) => amount(text)
            .ok_or_else(|| format!("resources has {text:?}, which is not an amount; write it like 500m or 1Gi")),
        None => Ok(0.0),
    };
    let pairs = [("cpu", read(cpu_request)?, read(cpu_limit)?), ("memory", read(memory_request)?, read(memory_limit)?)];
    if pairs.iter().all(|&(_, request, limit)| request == 0.0 && limit == 0.0) {
        return Ok(());
    }
    for (name, request, limit) in pairs {
        require(request > 0.0 && limit > 0.0, || {
            "resources: set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit above zero, or none".to_owned()
        })?;
        require(limit >= request, || format!("resources: {name}Limit is below {name}Request; raise it"))?;
    }
    Ok(())
}

/// The value of a Kubernetes quantity. A decimal suffix is read as an exponent, so that `700m` equals `0.7` exactly.
fn amount(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).find(|(name, _)| *name == suffix);
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..).find(|(name, _)| *name == suffix);
    match (binary, decimal) {
        (Some((_, power)), _) => Some(number.parse::<f64>().ok()? * 1024_f64.powi(power)),
        (_, Some((_, 0))) => number.parse().ok(),
        (_, Some((_, power))) => format!("{number}e{}", 3 * power).parse().ok(),
        (None, None) => None,
    }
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
