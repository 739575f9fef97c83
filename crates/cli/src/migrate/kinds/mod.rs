//! The kinds of settings. To carry another over, give it a converter in `KINDS`.

mod connector;
mod drainer;
mod janitor;
pub mod monitors;
mod preflight;
mod quarantine;
mod remediation;
mod validation;

use serde_json::{Map, Value};

use self::monitors::{analyzer, csp, gpu, labeler, nic, objects, slurm, syslog};
use crate::migrate::draft::{Draft, check};
use crate::migrate::source::Syntax::{Container, Ini, Toml, Yaml};
use crate::migrate::source::{Source, Syntax};
use crate::migrate::table::Table;

pub const QUARANTINE: &str = "quarantine";
pub const QUARANTINE_FLAGS: &str = "fault-quarantine";
pub const DRAINER: &str = "drainer";
pub const REMEDIATION: &str = "remediation";
pub const JANITOR: &str = "janitor";
pub const PROVIDER: &str = "janitor-provider";
pub const VALIDATION: &str = "validation";

/// It takes the keys that it knows from the table. The rest are reported.
type Converter = fn(&mut Table, &Source, &mut Draft) -> Result<(), String>;

pub struct Kind {
    pub name: &'static str,
    syntax: Syntax,
    /// Any one of these tells the kind. `a/b` is a key in table `a`, or in the tables of list `a`.
    keys: &'static [&'static str],
    converter: Converter,
}

const fn kind(name: &'static str, syntax: Syntax, keys: &'static [&'static str], converter: Converter) -> Kind {
    Kind { name, syntax, keys, converter }
}

/// In the order in which they are applied.
pub const KINDS: [Kind; 29] = [
    kind("platform connector", Yaml, &["enableK8sPlatformConnector"], connector::config),
    kind("metadata", Toml, &["allowedLabels", "cacheTTL"], connector::metadata),
    kind("override", Toml, &["rules/override"], connector::overrides),
    kind("dedup", Toml, &["suppressionWindow", "includeChecks", "cleanupInterval"], connector::dedup),
    kind(QUARANTINE, Toml, &["rule-sets", "label-prefix", "circuitBreaker"], quarantine::rules),
    kind(QUARANTINE_FLAGS, Container, &["--circuit-breaker-enabled"], quarantine::flags),
    kind(DRAINER, Toml, &drainer::KEYS, drainer::convert),
    kind(REMEDIATION, Toml, &["remediationActions", "updateRetry"], remediation::convert),
    kind(JANITOR, Yaml, &janitor::CONTROLLERS, janitor::config),
    kind(PROVIDER, Container, &["env.JANITOR_PROVIDER_PORT"], janitor::provider),
    kind(VALIDATION, Yaml, &["spec/defaultTests", "spec/providers"], validation::config),
    kind("preflight", Yaml, &["gpuResourceNames", "initContainers"], preflight::config),
    // A monitor's flags come before its files, whose entries may depart from the monitor's mode.
    kind(syslog::PROGRAM, Container, &["name.syslog-health-monitor", "--nic-driver-config"], syslog::flags),
    kind(syslog::NIC_PATTERNS, Toml, &["nicDriverDetection"], syslog::nic_patterns),
    kind(syslog::CANCELLATIONS, Toml, &["checks/name"], syslog::cancellations),
    kind(gpu::PROGRAM, Container, &["name.gpu-health-monitor", "--dcgm-error-mapping-config-file"], gpu::flags),
    kind(gpu::FILE, Ini, &["dcgm", "dcgmhealthcheck"], gpu::config),
    kind(nic::PROGRAM, Container, &["name.nic-health-monitor", "--state-polling-interval"], nic::flags),
    kind(nic::FILE, Toml, &["counterDetection", "nicExclusionRegex", "nicInclusionRegexOverride"], nic::config),
    kind(analyzer::PROGRAM, Container, &["name.health-events-analyzer"], analyzer::flags),
    kind(analyzer::FILE, Toml, &["rules/stage", "rules/evaluate_rule"], analyzer::rules),
    kind(objects::PROGRAM, Container, &["name.kubernetes-object-monitor", "--policy-config-path"], objects::flags),
    kind(objects::FILE, Toml, &["policies"], objects::policies),
    kind(slurm::PROGRAM, Container, &["name.slurm-drain-monitor"], slurm::flags),
    kind(slurm::FILE, Toml, &["patterns", "reasonDelimiter"], slurm::config),
    kind(csp::PROGRAM, Container, &["name.maintenance-notifier"], csp::flags),
    kind(csp::FILE, Toml, &["aws", "gcp", "maintenanceEventPollIntervalSeconds"], csp::config),
    kind(labeler::PROGRAM, Container, &["name.labeler"], labeler::flags),
    kind(labeler::FILE, Toml, &["classes"], labeler::counts),
];

impl Kind {
    pub fn apply(&self, source: &Source, draft: &mut Draft) -> Result<(), String> {
        let mut table = Table::new(&source.origin, source.content.clone(), draft.notes.clone());
        let before = draft.monitors.clone();
        (self.converter)(&mut table, source, draft)?;
        if draft.monitors != before {
            check(&draft.monitors).map_err(|error| table.about("", error))?;
        }
        // The rest of a container's flags and environment concern only that program.
        if self.syntax != Container {
            table.finish();
        }
        Ok(())
    }
}

pub fn recognise(origin: &str, syntax: Syntax, content: &Map<String, Value>) -> Result<Option<&'static str>, String> {
    // With no rules, the overrides are only a switch.
    if syntax == Toml && !content.is_empty() && content.iter().all(|(key, value)| is_override_stub(key, value)) {
        return Ok(Some("override"));
    }
    let fits = |kind: &&Kind| kind.syntax == syntax && kind.keys.iter().any(|key| has(content, key));
    match KINDS.iter().filter(fits).map(|kind| kind.name).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [name] => Ok(Some(name)),
        ref names => Err(format!("{origin}: it mixes {} settings; give each its own file", names.join(" and "))),
    }
}

fn is_override_stub(key: &str, value: &Value) -> bool {
    key.eq_ignore_ascii_case("enabled")
        || key.eq_ignore_ascii_case("rules") && value.as_array().is_some_and(Vec::is_empty)
}

fn has(table: &Map<String, Value>, path: &str) -> bool {
    let (key, inner) = path.split_once('/').unwrap_or((path, ""));
    let is_within = |value: &Value| {
        let tables = value.as_array().into_iter().flatten().chain([value]);
        tables.filter_map(Value::as_object).any(|it| has(it, inner))
    };
    table.iter().any(|(found, value)| found.eq_ignore_ascii_case(key) && (inner.is_empty() || is_within(value)))
}
