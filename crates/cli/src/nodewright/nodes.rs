//! Reading nodes, and choosing among them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use haulout_k8s::keys::RolloutMark;
use haulout_k8s::listing::list_each;
use haulout_k8s::node::{NodeMetadata, NodeObject};
use haulout_planner::{Entries, Group, Node, RolloutKey};
use kube::Api;
use kube::api::ListParams;
use regex::{Regex, RegexBuilder};

use super::{Session, warn};
use crate::connection::refusal;

/// A Node, as the operator would read it.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub node: Node,
    pub meta: NodeMetadata,
}

impl From<NodeObject> for Stored {
    fn from(node: NodeObject) -> Self {
        let (node, meta) = haulout_k8s::node::decode(node);
        Self { node, meta }
    }
}

impl Stored {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta.annotations.get(key).map(String::as_str)
    }

    /// The rollout's own mark, or else the one that it inherits.
    pub fn mark(&self, mark: RolloutMark, rollout: &RolloutKey) -> Option<&str> {
        rollout.lineage().find_map(|key| self.annotation(&mark.key(&key)))
    }

    pub fn entries(&self, rollout: &RolloutKey) -> Result<Entries, String> {
        let entries = self.mark(RolloutMark::NodeState, rollout).map(haulout_k8s::node::entries::decode).transpose();
        let advice = |error| format!("its state for {} cannot be read ({error}); `node reset` clears it", rollout.name);
        Ok(entries.map_err(advice)?.unwrap_or_default())
    }

    /// The rollouts that have marked it, one for each name. A status says which kind is acted on.
    pub fn rollouts(&self) -> Vec<RolloutKey> {
        let marks = [RolloutMark::Status, RolloutMark::NodeState];
        let owners = self.meta.annotations.keys().flat_map(|key| marks.map(|mark| mark.owner(key))).flatten();
        let names: BTreeSet<_> = owners.map(|owner| owner.name).collect();
        let key_of = |name: String| {
            let mut candidates = marks.into_iter().flat_map(|mark| Group::ALL.map(|group| (mark, group)));
            candidates.find_map(|(mark, group)| {
                Some(RolloutKey { group, name: name.clone() }).filter(|it| self.annotation(&mark.key(it)).is_some())
            })
        };
        names.into_iter().filter_map(key_of).collect()
    }
}

/// A node's name, or else a regular expression for whole names.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_start_matches("node/");
        let compile = |source: &str| RegexBuilder::new(source).case_insensitive(true).build();
        // It is compiled alone first, or `a)|(b` would slip out of the anchors.
        let regex = compile(text).and_then(|_| compile(&format!("^(?:{text})$")));
        let regex = regex.map_err(|error| format!("it is neither a name nor a regular expression: {error}"))?;
        Ok(Self { text: text.to_owned(), regex })
    }

    /// The dots of a name that exists match only dots.
    pub fn select<'a>(&self, names: &BTreeSet<&'a str>) -> Vec<&'a str> {
        match names.get(self.text.to_ascii_lowercase().as_str()) {
            Some(name) => vec![*name],
            None => names.iter().copied().filter(|name| self.regex.is_match(name)).collect(),
        }
    }
}

/// The nodes that have the labels of `selector` and match one of `patterns`, by name. With no pattern, all match.
pub(super) async fn list(session: &Session, patterns: &[Pattern], selector: Option<&str>) -> Result<Vec<Stored>> {
    let api = Api::<NodeObject>::all(session.client.clone());
    let params = ListParams { label_selector: selector.map(str::to_owned), ..ListParams::default() };
    let mut nodes = Vec::new();
    let listed = list_each(&api, params, |node| nodes.push(Stored::from(node))).await;
    listed.map_err(refusal).context("cannot list the nodes")?;
    let names = nodes.iter().map(|it| it.node.name.as_str()).collect();
    let mut chosen = BTreeSet::new();
    for pattern in patterns {
        let selected = pattern.select(&names);
        if selected.is_empty() {
            let command = session.flags.on_command("kubectl get nodes");
            warn(&format!("no node matches {:?}; see `{command}`", pattern.text));
        }
        chosen.extend(selected.into_iter().map(str::to_owned));
    }
    nodes.retain(|it| patterns.is_empty() || chosen.contains(&it.node.name));
    nodes.sort_by(|a, b| a.node.name.cmp(&b.node.name));
    Ok(nodes)
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `gpu-1`, with these marks.
    pub fn stored(labels: Value, annotations: Value) -> Stored {
        let metadata = json!({"name": "gpu-1", "uid": "u", "labels": labels, "annotations": annotations});
        serde_json::from_value::<NodeObject>(json!({"metadata": metadata})).unwrap().into()
    }

    #[test]
    fn a_pattern_is_an_exact_name_or_matches_whole_names() {
        let names = BTreeSet::from(["a.b", "a-b", "gpu-1", "gpu-10", "gpu-2", "old-gpu-2"]);
        let select = |text| Pattern::parse(text).unwrap().select(&names);
        assert_eq!(select("a.b"), ["a.b"]);
        assert_eq!(select(" node/GPU-1\r"), ["gpu-1"]);
        assert_eq!(select("gpu-1|gpu-2"), ["gpu-1", "gpu-2"]);
        assert_eq!(select(r"^gpu-\d+$"), ["gpu-1", "gpu-10", "gpu-2"]);
        assert!(select("gpu").is_empty() && select("").is_empty());
        assert!(Pattern::parse("gpu-1)|(gpu-2").is_err());
    }

    #[test]
    fn a_name_belongs_to_the_kind_with_a_status_and_the_nodewright_wins() {
        let marks = json!({
            "skyhook.nvidia.com/status_both": "complete", "nodewright.nvidia.com/status_both": "waiting",
            "skyhook.nvidia.com/status_old": "complete", "nodewright.nvidia.com/nodeState_old": "{}",
            "skyhook.nvidia.com/nodeState_gone": "{}",
        });
        let found = stored(json!({}), marks).rollouts();
        let found: Vec<_> = found.iter().map(|key| (key.name.as_str(), key.group)).collect();
        assert_eq!(found, [("both", Group::NodeWright), ("gone", Group::Skyhook), ("old", Group::Skyhook)]);
    }
}
