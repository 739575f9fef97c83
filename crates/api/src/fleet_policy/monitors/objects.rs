//! `monitors.objects`.

use haulout_health::names::is_object_name;
use haulout_health::{Action, HealthEvent, Overrides, Refusal, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{MonitorMode, is_default};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMonitor {
    /// The default is Act.
    pub mode: Option<MonitorMode>,
    /// Without any, nothing is watched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub policies: Vec<ObjectPolicy>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectPolicy {
    /// The checkName of its events.
    pub name: String,
    /// Report or Off, for this policy alone.
    pub mode: Option<MonitorMode>,
    /// What to watch. The operator needs the right to list and watch it.
    pub resource: WatchedResource,
    /// A CEL expression over `resource`, `now` and `lookup(apiVersion, kind, namespace, name)`. True means unhealthy.
    pub when: String,
    /// A CEL expression like `when` that gives the node's name. The default is the object's name.
    pub node: Option<String>,
    /// What is reported while `when` holds.
    pub event: ReportedEvent,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WatchedResource {
    /// Such as v1 or apps/v1.
    pub api_version: String,
    /// Such as Node.
    pub kind: String,
    /// The default is every namespace.
    pub namespace: Option<String>,
    /// As for `kubectl get --selector`.
    pub label_selector: Option<String>,
    /// As for `kubectl get --field-selector`.
    pub field_selector: Option<String>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedEvent {
    /// The kind of part, such as Node.
    pub component_class: String,
    /// Whether the node is unfit for work.
    pub is_fatal: bool,
    /// What happened, for people.
    pub message: String,
    /// The default is CONTACT_SUPPORT.
    pub recommended_action: Option<Action>,
    /// Names the action when recommendedAction is CUSTOM.
    pub custom_recommended_action: String,
    /// The event's codes.
    #[schemars(length(max = 16))]
    pub error_code: Vec<String>,
    /// Forces or skips the quarantine.
    pub quarantine_overrides: Option<Overrides>,
    /// Forces or skips the drain.
    pub drain_overrides: Option<Overrides>,
}

impl ObjectMonitor {
    pub(super) fn may_act_on(&self, check: &str) -> bool {
        self.policies.iter().any(|policy| policy.name == check && policy.mode.is_none_or(|it| it == MonitorMode::Act))
    }
}

impl WatchedResource {
    /// These names become parts of a URL.
    pub fn check(&self) -> Result<(), String> {
        let selectors = [&self.label_selector, &self.field_selector];
        let problem = if !self.api_version.splitn(2, '/').all(is_object_name) {
            "apiVersion: write it like v1 or apps/v1"
        } else if !(1..=63).contains(&self.kind.len()) || !self.kind.chars().all(|c| c.is_ascii_alphanumeric()) {
            "kind: write it like Node"
        } else if self.api_version == "v1" && self.kind == "Secret" {
            "kind: Secrets are never read, since an error could show them in a status; use another kind"
        } else if !self.namespace.as_deref().is_none_or(is_object_name) {
            "namespace: write the name of a namespace, or leave it out"
        } else if selectors.into_iter().flatten().any(|selector| selector.len() > 1024) {
            "labelSelector or fieldSelector: write at most 1024 characters"
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }
}

impl ReportedEvent {
    /// The event, but for its agent, node and entities.
    pub fn to_event(&self, check: &str) -> HealthEvent {
        HealthEvent {
            version: 1,
            component_class: self.component_class.clone(),
            check_name: check.to_owned(),
            is_fatal: self.is_fatal,
            message: self.message.clone(),
            recommended_action: self.recommended_action.unwrap_or(Action::ContactSupport),
            custom_recommended_action: self.custom_recommended_action.clone(),
            error_code: self.error_code.clone(),
            quarantine_overrides: self.quarantine_overrides,
            drain_overrides: self.drain_overrides,
            ..HealthEvent::default()
        }
    }

    pub fn check(&self, check: &str) -> Result<(), String> {
        limits::for_export(vec![self.to_event(check)]).map(drop).map_err(|refusal| match refusal {
            Refusal::Invalid { cause, .. } => cause.to_string(),
            other => other.to_string(),
        })
    }
}
