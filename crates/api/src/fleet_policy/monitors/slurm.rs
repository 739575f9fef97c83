//! `monitors.slurm`.

use haulout_health::text::one_line;
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{MonitorMode, ReportedEvent, WatchedResource};

const SLURMD: &str = "app.kubernetes.io/name=slurmd,app.kubernetes.io/component=worker";

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SlurmMonitor {
    /// The default is Act.
    pub mode: Option<MonitorMode>,
    /// The namespace of the slurmd pods. Without it, nothing is watched.
    pub namespace: Option<String>,
    /// Selects the slurmd pods. The default is `app.kubernetes.io/name=slurmd,app.kubernetes.io/component=worker`.
    pub label_selector: Option<String>,
    /// A drain's reason is split at this. The default is a semicolon and a space.
    pub reason_delimiter: Option<String>,
    /// Each is tried on every part of the reason. The default makes a part that starts with `[HC]` a non-fatal
    /// SlurmHealthCheck.
    #[schemars(length(max = 64))]
    pub patterns: Option<Vec<SlurmPattern>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SlurmPattern {
    /// A regular expression, which may match anywhere in the part.
    pub regex: String,
    /// The checkName of its events.
    pub check_name: String,
    /// What is reported. Without a message, the part is the message.
    pub event: ReportedEvent,
}

impl SlurmMonitor {
    /// The slurmd pods, if any are to be watched.
    pub fn pods(&self) -> Option<WatchedResource> {
        Some(WatchedResource {
            api_version: "v1".to_owned(),
            kind: "Pod".to_owned(),
            namespace: Some(self.namespace.clone()?),
            label_selector: Some(self.label_selector.as_deref().unwrap_or(SLURMD).to_owned()),
            field_selector: None,
        })
    }

    pub fn delimiter(&self) -> &str {
        self.reason_delimiter.as_deref().unwrap_or("; ")
    }

    /// The patterns in force.
    pub fn compile(&self) -> Result<Vec<(Regex, SlurmPattern)>, String> {
        let patterns = self.patterns.clone().unwrap_or_else(|| {
            let event = ReportedEvent { component_class: "NODE".to_owned(), ..ReportedEvent::default() };
            vec![SlurmPattern { regex: r"^\[HC\]".to_owned(), check_name: "SlurmHealthCheck".to_owned(), event }]
        });
        let compile = |(at, pattern): (usize, SlurmPattern)| {
            pattern.event.check(&pattern.check_name).map_err(|error| format!("patterns[{at}]: {error}"))?;
            match RegexBuilder::new(&pattern.regex).size_limit(1 << 20).build() {
                Ok(regex) => Ok((regex, pattern)),
                Err(error) => Err(format!("patterns[{at}].regex: {}; correct it", one_line(&error.to_string(), 240))),
            }
        };
        patterns.into_iter().enumerate().map(compile).collect()
    }

    pub fn check(&self) -> Result<(), String> {
        match self.pods() {
            None if *self == (Self { mode: self.mode, ..Self::default() }) => Ok(()),
            None => Err("namespace: it is missing; name the namespace of the slurmd pods".to_owned()),
            Some(_) if self.delimiter().is_empty() => Err("reasonDelimiter: it is empty; leave it out".to_owned()),
            Some(pods) => pods.check().and_then(|()| self.compile().map(drop)),
        }
    }
}
