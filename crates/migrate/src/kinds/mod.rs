//! The kinds of settings. To carry another over, give it a converter in `KINDS`.

mod connector;
mod drainer;
mod janitor;
mod quarantine;
mod remediation;

use serde_json::{Map, Value};

use crate::draft::Draft;
use crate::source::Syntax::{Container, Toml, Yaml};
use crate::source::{Source, Syntax};
use crate::table::Table;

pub const QUARANTINE: &str = "quarantine";
pub const QUARANTINE_FLAGS: &str = "fault-quarantine";
pub const DRAINER: &str = "drainer";
pub const REMEDIATION: &str = "remediation";
pub const JANITOR: &str = "janitor";
pub const PROVIDER: &str = "janitor-provider";

/// It takes the keys that it knows from the table. The rest are reported.
type Converter = fn(&mut Table, &Source, &mut Draft) -> Result<(), String>;

pub struct Kind {
    pub name: &'static str,
    syntax: Syntax,
    /// Any one of these tells the kind. `a/b` is a key in the tables of list `a`.
    keys: &'static [&'static str],
    converter: Option<Converter>,
}

const fn kind(name: &'static str, syntax: Syntax, keys: &'static [&'static str], with: Option<Converter>) -> Kind {
    Kind { name, syntax, keys, converter: with }
}

/// In the order in which they are applied.
pub const KINDS: [Kind; 14] = [
    kind("platform connector", Yaml, &["enableK8sPlatformConnector"], Some(connector::config)),
    kind("metadata", Toml, &["allowedLabels", "cacheTTL"], Some(connector::metadata)),
    kind("override", Toml, &["rules/override"], Some(connector::overrides)),
    kind("dedup", Toml, &["suppressionWindow", "includeChecks", "cleanupInterval"], Some(connector::dedup)),
    kind(QUARANTINE, Toml, &["rule-sets", "label-prefix", "circuitBreaker"], Some(quarantine::rules)),
    kind(QUARANTINE_FLAGS, Container, &["--circuit-breaker-enabled"], Some(quarantine::flags)),
    kind(DRAINER, Toml, &drainer::KEYS, Some(drainer::convert)),
    kind(REMEDIATION, Toml, &["remediationActions", "updateRetry"], Some(remediation::convert)),
    kind(JANITOR, Yaml, &janitor::CONTROLLERS, Some(janitor::config)),
    kind(PROVIDER, Container, &["env.JANITOR_PROVIDER_PORT"], Some(janitor::provider)),
    kind("NIC monitor", Toml, &["counterDetection", "nicExclusionRegex"], None),
    kind("Slurm monitor", Toml, &["patterns", "reasonDelimiter"], None),
    kind("object monitor", Toml, &["policies"], None),
    kind("health events analyzer", Toml, &["rules/stage"], None),
];

impl Kind {
    /// Whether a policy has no place for it.
    pub fn is_foreign(&self) -> bool {
        self.converter.is_none()
    }

    pub fn apply(&self, source: &Source, draft: &mut Draft) -> Result<(), String> {
        let mut table = Table::new(&source.origin, source.content.clone());
        let Some(converter) = self.converter else {
            draft.notes.push(table.about("", format!("the {}'s settings are not carried over", self.name)));
            return Ok(());
        };
        converter(&mut table, source, draft)?;
        // The rest of a container's flags and environment concern only that program.
        if self.syntax != Container {
            table.finish(&mut draft.notes);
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
    let in_list =
        |list: &Value| list.as_array().into_iter().flatten().filter_map(Value::as_object).any(|it| has(it, inner));
    table.iter().any(|(found, value)| found.eq_ignore_ascii_case(key) && (inner.is_empty() || in_list(value)))
}
