//! What Slurm's reason for draining a node says, as its operator shows it on the slurmd pod.

use haulout_api::fleet_policy::{SlurmMonitor, SlurmPattern};
use haulout_health::limits::MAX_MESSAGE_BYTES;
use haulout_health::text::one_line;
use haulout_health::{Entity, HealthEvent, Monitor};
use regex::Regex;
use serde_json::Value;

use crate::monitors::board::Finding;

/// Slurm's operator drains a node when its pod is to go, as in our own drains. That is no fault.
const OWN_DRAIN: &str = "slurm-operator:";
const MAX_PARTS: usize = 64;

pub struct Slurm {
    delimiter: String,
    patterns: Vec<(Regex, SlurmPattern)>,
}

impl Slurm {
    pub fn new(settings: &SlurmMonitor) -> Result<Self, String> {
        Ok(Self { delimiter: settings.delimiter().to_owned(), patterns: settings.compile()? })
    }

    /// None if no pattern matches.
    pub fn inspect(&self, pod: &Value, entity: &Entity) -> Option<Finding> {
        let mut conditions = pod["status"]["conditions"].as_array()?.iter();
        let drain = conditions.find(|it| it["type"] == "SlurmNodeStateDrain" && it["status"] == "True")?;
        let reason = drain["message"].as_str().map(str::trim).filter(|reason| !reason.starts_with(OWN_DRAIN))?;
        let node = pod["spec"]["nodeName"].as_str()?;

        let mut events = Vec::new();
        for part in reason.split(&self.delimiter).map(str::trim).filter(|part| !part.is_empty()).take(MAX_PARTS) {
            for (_, pattern) in self.patterns.iter().filter(|(regex, _)| regex.is_match(part)) {
                let mut event = HealthEvent {
                    agent: "slurm-drain-monitor".to_owned(),
                    node_name: node.to_owned(),
                    entities_impacted: vec![entity.clone()],
                    ..pattern.event.to_event(&pattern.check_name)
                };
                if event.message.is_empty() {
                    event.message = one_line(part, MAX_MESSAGE_BYTES);
                }
                Monitor::Slurm.sign(&mut event);
                events.push(event);
            }
        }
        // Of several events that are one fault, the first counts.
        events.sort_by_key(|event| !event.is_fatal);
        (!events.is_empty()).then_some(Finding::Faulty(events))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn messages(settings: &Value, status: &str, reason: &str) -> Vec<String> {
        let condition = json!({"type": "SlurmNodeStateDrain", "status": status, "message": reason});
        let pod = json!({"spec": {"nodeName": "n"}, "status": {"conditions": [condition]}});
        let slurm = Slurm::new(&serde_json::from_value(settings.clone()).unwrap()).unwrap();
        let Some(Finding::Faulty(events)) = slurm.inspect(&pod, &Entity::default()) else { return Vec::new() };
        events.into_iter().map(|event| event.message).collect()
    }

    #[test]
    fn every_part_of_a_reason_meets_every_pattern() {
        let stock = json!({});
        assert_eq!(messages(&stock, "True", "by hand; [HC] ECC;  [HC] link\r\n"), ["[HC] ECC", "[HC] link"]);
        for (status, reason) in [("False", "[HC] ECC"), ("True", "slurm-operator: bye; [HC] ECC"), ("True", "")] {
            assert!(messages(&stock, status, reason).is_empty(), "{reason}");
        }
        let own = json!({"reasonDelimiter": "|", "patterns": [
            {"regex": ".", "checkName": "A", "event": {}},
            {"regex": "(?i)xid", "checkName": "A", "event": {"isFatal": true, "message": "GPU"}},
        ]});
        assert_eq!(messages(&own, "True", "disk|XID 79"), ["GPU", "disk", "XID 79"]);
    }
}
