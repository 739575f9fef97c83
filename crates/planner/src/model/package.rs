use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

pub use haulout_health::phase::{Stage, State};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Shared;

/// A digest of each config key's content.
pub type ConfigDigests = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub image: String,
    pub container_sha: Option<String>,
    pub interrupt: Option<Interrupt>,
    pub depends_on: BTreeSet<String>,
    pub config: ConfigDigests,
    /// By key pattern, in which `*` matches any run of characters.
    pub config_interrupts: BTreeMap<String, Interrupt>,
    /// Set where NodeWright rolled this package out before us.
    pub inherited: Option<InheritedConfig>,
    pub stage_timeout: Option<SignedDuration>,
    pub uninstall: Uninstall,
    /// Another agent runs its steps, and that has no way to run the checks alone.
    pub has_own_agent: bool,
    /// Changes whenever the package's pods would.
    pub fingerprint: String,
}

/// The config that another operator last rolled out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InheritedConfig {
    /// `None` if its ConfigMap cannot be found.
    pub config: Option<ConfigDigests>,
    /// The keys that its latest edit changed.
    pub changed: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Uninstall {
    #[default]
    Disabled,
    Enabled,
    Requested,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interrupt {
    #[serde(rename = "type")]
    pub kind: InterruptKind,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub services: BTreeSet<String>,
}

/// In rising order of rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InterruptKind {
    #[default]
    Noop,
    Service,
    RestartAllServices,
    Reboot,
}

impl Interrupt {
    /// One interrupt that serves both. Only a reboot stands in for a service restart: `restartAllServices`
    /// reloads sysctls and restarts no unit.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.kind = self.kind.max(other.kind);
        self.services.extend(other.services);
        if self.kind == InterruptKind::Reboot {
            self.services.clear();
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PackageId {
    pub name: String,
    pub version: String,
}

/// How far each package has come on one node. People edit this, and the planner obeys.
pub type Entries = Shared<BTreeMap<PackageId, Entry>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub image: String,
    pub container_sha: Option<String>,
    pub stage: Stage,
    pub state: State,
    pub restarts: u32,
    /// The package's own interrupt is still owed.
    pub interrupt_pending: bool,
}

impl Entry {
    /// Whether the package has had its last step.
    pub fn is_settled(&self) -> bool {
        self.state == State::Complete
            && !self.interrupt_pending
            && matches!(self.stage, Stage::Config | Stage::PostInterrupt)
    }
}

impl Package {
    pub fn id(&self) -> PackageId {
        PackageId { name: self.name.clone(), version: self.version.clone() }
    }
}

/// Reads semver with an optional `v`, taking `1` for `1.0.0` and `1.2` for `1.2.0`. A number may begin with zeros, as a
/// driver's `570.124.06` does.
pub fn parse_version(text: &str) -> Option<semver::Version> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let numbers = numbers.split('.').map(|number| Some(number.parse::<u64>().ok()?.to_string()));
    let text = numbers.collect::<Option<Vec<_>>>()?.join(".") + suffix;
    let padding = ["", ".0", ".0.0"];
    padding.into_iter().find_map(|zeros| semver::Version::parse(&format!("{text}{zeros}")).ok())
}

pub fn compare_versions(a: &str, b: &str) -> Ordering {
    match (parse_version(a), parse_version(b)) {
        (Some(a), Some(b)) => a.cmp_precedence(&b),
        (a, b) => a.cmp(&b),
    }
}

/// Whether a `configInterrupts` pattern matches the whole of `key`.
pub fn pattern_matches(pattern: &str, key: &str) -> bool {
    wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_semver_in_all_their_spellings() {
        assert_eq!(compare_versions("1.2", "v1.2.0"), Ordering::Equal);
        assert_eq!(compare_versions("1.10", "1.9.9"), Ordering::Greater);
        assert_eq!(compare_versions("2.0.0-rc.1", "2"), Ordering::Less);
        assert_eq!(compare_versions("570.124.06", "570.86.15"), Ordering::Greater);
        assert_eq!(compare_versions("570.124.06", "570.124.10"), Ordering::Less);
        assert_eq!(parse_version("latest"), None);
    }

    #[test]
    fn a_pattern_matches_whole_keys_and_a_dot_is_a_dot() {
        assert!(pattern_matches("*.conf", "grub.conf"));
        assert!(!pattern_matches("*.conf", "grub.conf.bak"));
        assert!(!pattern_matches("grub.conf", "grub-conf"));
    }

    #[test]
    fn reloading_sysctls_does_not_displace_a_service_restart() {
        let service = Interrupt { kind: InterruptKind::Service, services: ["containerd".to_owned()].into() };
        let of = |kind| Interrupt { kind, ..Interrupt::default() };
        assert_eq!(service.clone().merge(of(InterruptKind::RestartAllServices)).services, service.services);
        assert_eq!(service.merge(of(InterruptKind::Reboot)), of(InterruptKind::Reboot));
    }
}
