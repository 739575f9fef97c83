//! The edit that returns a rollout to earlier packages, and who may make it.

use haulout_api::gitops;
use haulout_planner::{Config, Summary, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};

use super::{Packages, Revisions, RolloutObject};
use crate::keys;

impl RolloutObject {
    /// A JSON patch that puts `packages` in the place of the present ones, and sets or removes annotations. Only an edit
    /// of the spec fails it, since the status changes all the time.
    pub fn rollback_patch(&self, packages: &Packages, annotations: &[(&str, Option<String>)]) -> Value {
        let mut patch = vec![
            json!({"op": "test", "path": "/metadata/uid", "value": self.uid()}),
            json!({"op": "test", "path": "/metadata/generation", "value": self.generation()}),
            json!({"op": "add", "path": "/spec/packages", "value": packages}),
        ];
        if self.metadata.annotations.is_none() {
            patch.push(json!({"op": "test", "path": "/metadata/annotations", "value": null}));
            patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
        }
        for (key, value) in annotations.iter().filter(|(key, value)| self.annotation(key) != value.as_deref()) {
            let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
            patch.push(match value {
                Some(value) => json!({"op": "add", "path": path, "value": value}),
                None => json!({"op": "remove", "path": path}),
            });
        }
        patch.into()
    }

    /// The patch that a policy's health gate calls for, and the Event that tells of it.
    ///
    /// Packages that have completed are never rolled back: one new node must not undo a whole fleet's update. Nor are the
    /// same ones twice, since somebody has then applied them again.
    pub fn automatic_rollback(
        &self,
        revisions: &Revisions,
        summary: &Summary,
        config: &Config,
        now: Timestamp,
    ) -> Option<(Value, Event)> {
        let (failed, target, rollout) = (summary.calls_for_rollback(config)?, revisions.target()?, summary.rollout);
        let mark = digest([json!(self.spec.packages).to_string()]);
        let is_stopped = rollout.paused || rollout.disabled || rollout.deleting || rollout.halted.is_some();
        let is_spent = revisions.has_completed() || self.annotation(keys::ROLLED_BACK) == Some(&mark);
        if is_stopped || is_spent || gitops::owner(&self.metadata).is_some() {
            return None;
        }
        let message = format!("Rolled back from {}. Node {}: {}", self.package_list(), failed.node.name, failed.reason);
        let event = self.event(["Warning", "RolledBack", &message], &mark, now);
        Some((self.rollback_patch(target, &[(keys::ROLLED_BACK, Some(mark))]), event))
    }
}
