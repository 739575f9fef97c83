//! The policy while it is being put together.

use std::collections::{BTreeMap, BTreeSet};

use haulout_api::FleetPolicy;
use haulout_api::fleet_policy::{Faults, Monitors, Validation};
use haulout_health::{Entity, HealthEvent};
use haulout_k8s::fleet_policy::{FleetPolicyExt, Judge};
use haulout_rules::Template;
use serde_json::json;

use crate::migrate::source::{Source, Sources};
use crate::migrate::table::{Notes, Table};

pub struct Draft<'a> {
    pub sources: &'a Sources,
    pub faults: Faults,
    pub monitors: Monitors,
    pub validation: Validation,
    pub switches: Switches,
    pub notes: Notes,
    /// The names of the files that were used as templates.
    pub templates: BTreeSet<String>,
}

/// What one kind of settings says about the others.
#[derive(Debug, Default, PartialEq)]
pub struct Switches {
    pub dry_run: bool,
    /// Whether each of the platform connector's stages is on. Unknown without its config.json.
    pub stages: Option<BTreeMap<String, bool>>,
    /// The janitor-provider's CSP.
    pub cloud: Option<String>,
    /// The tests that fault-quarantine asks for after a repair.
    pub tests_after_repair: Vec<String>,
    /// The chart's values, which no policy can hold.
    pub chart: Option<serde_json::Value>,
}

impl<'a> Draft<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        let (faults, monitors, validation, switches, notes, templates) = Default::default();
        Self { sources, faults, monitors, validation, switches, notes, templates }
    }

    /// The text of a template, if it was given. It must parse, and is tried on a made-up fault.
    pub fn template(
        &mut self,
        user: &Source,
        table: &Table,
        (name, kind): (&str, &str),
        render: impl FnOnce(&Template, HealthEvent) -> Result<serde_json::Value, String>,
    ) -> Result<Option<String>, String> {
        const KEY: &str = "templateFileName";
        let about = |text: String| table.about(KEY, text);
        let Some(text) = self.sources.template(user, name).map_err(about)? else { return Ok(None) };
        let template = Template::parse(text).map_err(|error| about(format!("{name}: {error}")))?;
        match render(&template, sample_fault()) {
            Ok(resource) if resource.get("kind").is_some_and(|made| made != kind) => {
                let made = &resource["kind"];
                return Err(table.about("kind", format!("it is {kind:?}, but {name} makes a {made}; make them agree")));
            }
            Ok(_) => {}
            Err(error) => table.note(KEY, format!("{name} fails on a made-up fault, and may on real ones: {error}")),
        }
        self.templates.insert(name.to_owned());
        Ok(Some(text.to_owned()))
    }
}

/// Compiles one rule or override, and names it as its file does.
pub fn compile(table: &Table, faults: &Faults) -> Result<(), String> {
    Judge::new(faults).map(drop).map_err(|error| table.about("", cause(&error)))
}

/// The policy, if the operator would accept it.
pub fn policy(name: &str, spec: serde_json::Value) -> Result<FleetPolicy, String> {
    let policy = FleetPolicy::new(name, serde_json::from_value(spec).map_err(|error| error.to_string())?);
    policy.compile()?;
    Ok(policy)
}

pub fn check(monitors: &Monitors) -> Result<(), String> {
    policy("default", json!({"monitors": monitors})).map(drop)
}

/// An error about the only entry of a list, without the path to that entry.
pub fn cause(error: &str) -> &str {
    error.split_once("[0]").map_or(error, |(_, rest)| rest.trim_start_matches(['.', ':', ' ']))
}

fn sample_fault() -> HealthEvent {
    HealthEvent {
        is_fatal: true,
        message: "GPU has fallen off the bus".to_owned(),
        error_code: vec!["79".to_owned()],
        entities_impacted: vec![Entity::new("PCI", "0000:3b:00"), Entity::new("GPU_UUID", "GPU-0")],
        generated_timestamp: Some(Default::default()),
        node_name: "node".to_owned(),
        ..HealthEvent::default()
    }
}
