//! Compiles and checks the settings of the monitors that need CEL.

use easy_ext::ext;
use haulout_api::fleet_policy::{
    DeviceCount, Monitors, NodeLabels, ObjectMonitor, ObjectPolicy, default_counts, first_problem,
};
use haulout_health::Monitor;
use haulout_rules::{Expression, LOOKUP};

use super::judge::check_mark;

/// An error names the field, the cause and the remedy.
pub(super) fn check(monitors: &Monitors) -> Result<(), String> {
    monitors.labels.iter().try_for_each(check_labels).map_err(|error| format!("monitors.labels.{error}"))?;
    monitors.check_agents()?;
    first_problem([
        (Monitor::Objects, check_objects(&monitors.objects)),
        (Monitor::Slurm, monitors.slurm.check()),
        (Monitor::CloudNotices, monitors.cloud_notices.check()),
    ])
}

fn check_objects(objects: &ObjectMonitor) -> Result<(), String> {
    objects.policies.iter().enumerate().try_for_each(|(at, policy)| {
        if objects.policies[..at].iter().any(|earlier| earlier.name == policy.name) {
            return Err(format!("policies[{at}].name: an earlier policy has it too; choose another"));
        }
        policy.event.check(&policy.name).map_err(|error| format!("policies[{at}]: {error}"))?;
        policy.compile().map(drop).map_err(|error| format!("policies[{at}].{error}"))
    })
}

#[ext(ObjectPolicyExt)]
impl ObjectPolicy {
    /// `when` and `node`.
    pub fn compile(&self) -> Result<(Expression, Option<Expression>), String> {
        self.resource.check().map_err(|error| format!("resource.{error}"))?;
        let compile = |field, text| {
            Expression::compile(text, &["resource", "now", LOOKUP]).map_err(|error| format!("{field}: {error}"))
        };
        Ok((compile("when", &self.when)?, self.node.as_deref().map(|text| compile("node", text)).transpose()?))
    }
}

#[ext(NodeLabelsExt)]
impl NodeLabels {
    /// The counts in force.
    pub fn compile(&self) -> Result<Vec<(Expression, DeviceCount)>, String> {
        let compile = |(at, count): (usize, DeviceCount)| {
            if check_mark("", &count.label("expected"), "").is_err() {
                return Err(format!("counts[{at}].name: write at most 48 letters and digits, such as gpu"));
            }
            let current = Expression::compile(&count.current, &["node"]);
            Ok((current.map_err(|error| format!("counts[{at}].current: {error}"))?, count))
        };
        self.counts.clone().unwrap_or_else(default_counts).into_iter().enumerate().map(compile).collect()
    }
}

fn check_labels(labels: &NodeLabels) -> Result<(), String> {
    let counts = labels.compile()?;
    let is_repeat = |at: &usize| counts[..*at].iter().any(|(_, earlier)| earlier.name == counts[*at].1.name);
    let repeat = (0..counts.len()).find(is_repeat);
    repeat.map_or(Ok(()), |at| Err(format!("counts[{at}].name: an earlier count has it too; choose another")))
}

#[cfg(test)]
mod tests {
    use haulout_api::FleetPolicy;
    use serde_json::{Value, json};

    use crate::fleet_policy::FleetPolicyExt;

    #[test]
    fn a_setting_that_could_not_start_is_refused_by_its_field() {
        let good = json!({"name": "A", "resource": {"apiVersion": "v1", "kind": "Pod"}, "when": "true", "event": {}});
        let second = |field: &str, value: Value| {
            let mut policy = good.clone();
            (policy["name"], policy[field]) = ("B".into(), value);
            json!({"objects": {"policies": [good, policy]}})
        };
        let pattern = json!({"regex": "(", "checkName": "A", "event": {}});
        for (monitors, start) in [
            (second("name", json!("A")), "objects.policies[1].name"),
            (second("name", json!("Ready")), "objects.policies[1]: checkName"),
            (second("node", json!("event.nodeName")), "objects.policies[1].node"),
            (second("resource", json!({"apiVersion": "v1", "kind": "Secret"})), "objects.policies[1].resource.kind"),
            (second("resource", json!({"apiVersion": "a/../v1", "kind": "A"})), "objects.policies[1].resource.api"),
            (json!({"slurm": {"patterns": []}}), "slurm.namespace"),
            (json!({"slurm": {"namespace": "a", "patterns": [pattern]}}), "slurm.patterns[0].regex"),
            (json!({"cloudNotices": {"aws": {"endpoint": "http://health.invalid"}}}), "cloudNotices.aws.endpoint"),
            (json!({"cloudNotices": {"gcp": {"project": "a\" OR"}}}), "cloudNotices.gcp.project"),
            (json!({"cloudNotices": {"pollInterval": "0"}}), "cloudNotices.pollInterval"),
            (json!({"labels": {"counts": [{"name": "a b", "current": "1"}]}}), "labels.counts[0].name"),
        ] {
            let policy = FleetPolicy::new("a", serde_json::from_value(json!({"monitors": monitors})).unwrap());
            let error = policy.compile().err().unwrap_or_default();
            assert!(error.starts_with(&format!("monitors.{start}")), "{start}: {error}");
        }
    }
}
