//! The labels, annotations and conditions that we keep on a Node.

use std::collections::BTreeMap;
use std::sync::Arc;

use haulout_planner::{Group, Node, Pairs, SCALE_DOWN_ANNOTATIONS, Shared};
use jiff::Timestamp;

use super::NodeTaint;
use super::neighbours::{KEEP_CORDON, SLURM_REASON};
use crate::keys;

/// What a stored Node shows, beyond what the planner reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMetadata {
    pub resource_version: String,
    /// Only those that are ours or a peer's.
    pub annotations: Pairs,
    pub conditions: Shared<BTreeMap<String, NodeCondition>>,
    pub taints: Vec<NodeTaint>,
    pub provider_id: String,
    pub system_uuid: String,
    /// Only rules read these.
    pub other_annotations: Pairs,
    /// The spec and the rest of the metadata, as JSON. Only rules read it.
    pub remainder: Arc<str>,
}

impl NodeMetadata {
    /// The provider ID and the system UUID, each in one spelling. Azure ignores letter case, and EC2 needs only the
    /// instance's id.
    pub fn machine_keys(&self) -> [String; 2] {
        let parts: Vec<_> = self.provider_id.split('/').filter(|part| !part.is_empty()).collect();
        let provider_id = match parts[..] {
            ["aws:", .., instance] => format!("aws:/{instance}"),
            _ => parts.join("/").to_lowercase(),
        };
        [provider_id, known_uuid(&self.system_uuid)]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeCondition {
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// What a Node should show. `None` removes a mark, and one that is not mentioned is left alone.
///
/// A module that projects a mark outside [`keys::OWN_PREFIX`] also removes it, in its `erase`.
#[derive(Debug, Default)]
pub(super) struct DesiredMetadata {
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    /// Each with the time of what it reports, if that is not now.
    pub conditions: BTreeMap<String, Option<(NodeCondition, Option<Timestamp>)>>,
}

impl DesiredMetadata {
    pub fn label(&mut self, key: impl Into<String>, value: Option<impl Into<String>>) {
        self.labels.insert(key.into(), value.map(Into::into));
    }

    /// Puts back what the record's labels replaced, unless somebody has changed them since.
    pub fn restore_labels(&mut self, node: &Node) {
        for (key, applied) in
            node.state.record.labels.iter().filter(|(key, it)| node.labels.get(key) == Some(&it.value))
        {
            self.label(key, applied.previous.clone());
        }
    }

    pub fn annotate(&mut self, key: impl Into<String>, value: Option<impl Into<String>>) {
        self.annotations.insert(key.into(), value.map(Into::into));
    }

    pub fn condition(&mut self, kind: String, holds: bool, reason: &str, message: &str, at: Option<Timestamp>) {
        let status = crate::condition::truth(holds).to_owned();
        let condition = NodeCondition { status, reason: reason.to_owned(), message: message.to_owned() };
        self.conditions.insert(kind, Some((condition, at)));
    }
}

/// In lower case. Empty if it is one that firmware gives to every board whose maker has set none.
pub(super) fn known_uuid(uuid: &str) -> String {
    let is_blank = |digit: char| uuid.chars().all(|c| c == '-' || c.eq_ignore_ascii_case(&digit));
    let is_unset = is_blank('0') || is_blank('f') || uuid == "03000200-0400-0500-0006-000700080009";
    if is_unset { String::new() } else { uuid.to_lowercase() }
}

pub(super) fn is_shared_key(key: &str) -> bool {
    match key.split_once('/') {
        _ if SCALE_DOWN_ANNOTATIONS.contains(&key) || [SLURM_REASON, KEEP_CORDON].contains(&key) => true,
        Some((domain, _)) => domain == "haulout.dev" || Group::ALL.into_iter().any(|g| keys::prefix(g) == domain),
        None => keys::nvsentinel::ANNOTATIONS.contains(&key),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_has_one_spelling() {
        let machine = |id: &str| NodeMetadata { provider_id: id.to_owned(), ..NodeMetadata::default() }.machine_keys();
        assert_eq!(machine("aws:///us-west-2a/i-0a"), machine("aws://///i-0a"));
        assert_eq!(
            machine("azure:///resourceGroups/A/virtualMachines/0"),
            machine("azure:///resourcegroups/a/VIRTUALMACHINES/0")
        );
        assert_ne!(machine("aws:///us-west-2a/i-0a"), machine("aws:///us-west-2a/i-0b"));
        assert_ne!(machine("gce://project/zone-a/gpu"), machine("gce://project/zone-b/gpu"));
    }
}
