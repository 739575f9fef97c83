//! Which labels each node should have.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::{DeviceCount, NODE_LABEL_PREFIX, NodeLabels};
use haulout_k8s::fleet_policy::NodeLabelsExt;
use haulout_rules::{Expression, Scope};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::Pools;
use crate::monitors::board::Board;

pub const OPERATOR_PODS: &str = "app in (nvidia-dcgm,nvidia-dcgm-dra,nvidia-driver-daemonset)";
pub const GKE_PODS: &str = "k8s-app=nvidia-driver-installer";

/// None removes a label.
pub type Changes = BTreeMap<String, Option<String>>;

pub struct Rules {
    settings: NodeLabels,
    counts: Vec<(Expression, DeviceCount)>,
}

/// What the rules need to know of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// Those with our prefix.
    labels: BTreeMap<String, String>,
    has_gpu: bool,
    is_kata: bool,
    /// One for each of the rules' counts.
    counts: Vec<Count>,
}

#[derive(Clone, Debug, PartialEq)]
struct Count {
    current: Option<u64>,
    group: Vec<Option<String>>,
    pinned: Option<u64>,
}

/// A pod of the GPU operator, or GKE's driver installer.
pub struct Operand {
    node: String,
    role: Role,
    is_ready: bool,
}

#[derive(PartialEq)]
enum Role {
    Driver,
    /// With its version, if its image's tag gives one.
    Dcgm(Option<&'static str>),
}

impl Operand {
    pub fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let version =
            spec.containers.iter().flat_map(|container| &container.image).find_map(|image| dcgm_version(image));
        let is_dcgm = pod.labels().get("app").is_some_and(|app| app.starts_with("nvidia-dcgm"));
        let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
        Some(Self {
            node: spec.node_name.clone()?,
            role: if is_dcgm { Role::Dcgm(version) } else { Role::Driver },
            is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        })
    }
}

fn dcgm_version(image: &str) -> Option<&'static str> {
    let (name, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    let major = tag.trim_start_matches('v').split('.').next()?;
    ["3.x", "4.x"].into_iter().find(|version| name.contains("dcgm") && version.strip_suffix(".x") == Some(major))
}

impl Rules {
    pub fn new(settings: &NodeLabels) -> Result<Self, String> {
        Ok(Self { settings: settings.clone(), counts: settings.compile()? })
    }

    pub fn facts(&self, node: &Node) -> Facts {
        let labels = node.labels();
        let is_on = |key: &str| {
            labels
                .get(key)
                .is_some_and(|value| ["true", "enabled", "1", "yes"].contains(&value.to_lowercase().as_str()))
        };
        let mut scope = Scope::default().with_object("node", &json!(node));
        let count = |(current, count): &(Expression, DeviceCount)| {
            let mut pins = count.expected.iter();
            let pin = pins.find(|pin| pin.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value)));
            Count {
                current: current.count(&mut scope).ok(),
                group: count.group_by.iter().map(|key| labels.get(key).cloned()).collect(),
                pinned: pin.and_then(|pin| pin.count.try_into().ok()),
            }
        };
        let ours = labels.iter().filter(|(key, _)| key.starts_with(NODE_LABEL_PREFIX));
        Facts {
            labels: ours.map(|(key, value)| (key.clone(), value.clone())).collect(),
            has_gpu: is_on("nvidia.com/gpu.present"),
            is_kata: is_on("katacontainers.io/kata-runtime") || self.settings.kata_label.as_deref().is_some_and(is_on),
            counts: self.counts.iter().map(count).collect(),
        }
    }

    /// The labels that come from the node's pods and its runtime. One that is left out stays as it is.
    fn software(&self, facts: &Facts, pods: &[&Operand]) -> Changes {
        let key = |name| format!("{NODE_LABEL_PREFIX}{name}");
        let has_driver = pods.iter().any(|pod| pod.role == Role::Driver && pod.is_ready)
            || self.settings.assume_driver_installed && facts.has_gpu;
        let mut wanted = Changes::from([
            (key("driver.installed"), has_driver.then(|| "true".to_owned())),
            (key("kata.enabled"), Some(facts.is_kata.to_string())),
        ]);
        // The label starts a monitor that takes a DCGM which is still starting for a fault. Once it is set, it stays
        // while DCGM is not ready, or that monitor could never report the outage.
        let label = key("dcgm.version");
        match pods.iter().filter(|pod| pod.role != Role::Driver).max_by_key(|pod| pod.is_ready) {
            None => drop(wanted.insert(label, None)),
            Some(Operand { role: Role::Dcgm(Some(version)), is_ready, .. })
                if *is_ready || facts.labels.contains_key(&label) =>
            {
                wanted.insert(label, Some((*version).to_owned()));
            }
            Some(_) => {}
        }
        wanted
    }
}

impl Facts {
    pub fn apply(&mut self, changes: &Changes) {
        self.labels.retain(|key, _| !changes.contains_key(key));
        self.labels.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
    }
}

/// For each node whose labels are not what they should be: its name, its UID, and the difference.
pub fn changes(board: &Board, pools: &Pools, operands: &[&Operand]) -> Vec<(String, String, Changes)> {
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    operands.iter().for_each(|&operand| pods.entry(&operand.node).or_default().push(operand));
    let nodes = board.members().filter_map(|(name, member)| {
        let (pool, rules) = pools.get_key_value(member.pool.as_ref()?)?;
        Some((name, &member.uid, pool, rules, member.labels.as_ref()?))
    });
    let nodes: Vec<_> = nodes.collect();

    // The labels are the memory, so that a group whose nodes all lose a device does not come to expect fewer.
    let mut highest = BTreeMap::<_, Option<u64>>::new();
    for &(_, _, pool, rules, facts) in &nodes {
        for ((_, rule), count) in rules.counts.iter().zip(&facts.counts).filter(|(_, count)| count.pinned.is_none()) {
            let learned = facts.labels.get(&rule.label("expected")).and_then(|label| label.parse().ok());
            let highest = highest.entry((pool, &rule.name, &count.group)).or_default();
            *highest = learned.max(count.current).max(*highest);
        }
    }

    let mut changes = Vec::new();
    for (name, uid, pool, rules, facts) in nodes {
        let mut wanted = rules.software(facts, pods.get(name).map_or(&[], Vec::as_slice));
        for ((_, rule), count) in rules.counts.iter().zip(&facts.counts) {
            let expected = count.pinned.or_else(|| *highest.get(&(pool, &rule.name, &count.group))?);
            if let (Some(current), Some(expected)) = (count.current, expected) {
                wanted.insert(rule.label("current"), Some(current.to_string()));
                wanted.insert(rule.label("expected"), Some(expected.to_string()));
            }
        }
        wanted.retain(|key, value| facts.labels.get(key) != value.as_ref());
        if !wanted.is_empty() {
            changes.push((name.clone(), uid.clone(), wanted));
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::monitors::board::{Member, Roster};

    /// The labels of each node, without their prefix, once they have come to rest.
    fn settle(settings: Value, nodes: &[Value], operands: &[&Operand]) -> Vec<Value> {
        let rules = Rules::new(&serde_json::from_value(settings).unwrap()).unwrap();
        let member = |(at, labels): (usize, &Value)| {
            let facts = rules.facts(&serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap());
            (at.to_string(), Member { pool: Some("a".into()), labels: Some(facts), ..Member::default() })
        };
        let roster = Roster::Listed(nodes.iter().enumerate().map(member).collect());
        let (mut board, pools) = (Board { roster, ..Board::default() }, [("a".to_owned(), rules)].into());
        for (node, _, changes) in changes(&board, &pools, operands) {
            board.member_mut(&node).unwrap().labels.as_mut().unwrap().apply(&changes);
        }
        assert_eq!(changes(&board, &pools, operands), []);
        let labels = board.members().map(|(_, member)| member.labels.as_ref().unwrap().labels.clone().into_iter());
        labels.map(|labels| labels.map(|(key, value)| (key.replace(NODE_LABEL_PREFIX, ""), value)).collect()).collect()
    }

    #[test]
    fn dcgm_is_labelled_once_it_has_been_ready_and_the_driver_only_while_it_is() {
        let had = json!({"nvsentinel.dgxc.nvidia.com/dcgm.version": "3.x", "nvsentinel.dgxc.nvidia.com/driver.installed": "true"});
        let pod = |node: &str, role, is_ready| Operand { node: node.into(), role, is_ready };
        let dcgm = || Role::Dcgm(dcgm_version("mirror:5000/nvidia/dcgm:4.2.3-1-ubuntu22.04@sha256:00"));
        let pods = [
            pod("0", dcgm(), false),
            pod("0", Role::Driver, true),
            pod("1", dcgm(), false),
            pod("1", Role::Driver, false),
        ];
        let nodes = [json!({"kata": "Yes"}), had.clone(), had];
        assert_eq!(
            settle(json!({"kataLabel": "kata"}), &nodes, &pods.each_ref()),
            [
                json!({"driver.installed": "true", "kata.enabled": "true"}),
                json!({"dcgm.version": "4.x", "kata.enabled": "false"}),
                json!({"kata.enabled": "false"}),
            ]
        );
        let assumed = settle(
            json!({"assumeDriverInstalled": true}),
            &[json!({"nvidia.com/gpu.present": "true"}), json!({})],
            &[],
        );
        assert_eq!([&assumed[0]["driver.installed"], &assumed[1]["driver.installed"]], [&json!("true"), &Value::Null]);
    }

    #[test]
    fn a_group_expects_the_most_that_it_has_ever_had() {
        let node =
            |product: &str, count: &str| json!({"nvidia.com/gpu.product": product, "nvidia.com/gpu.count": count});
        let mut degraded = node("c", "3");
        degraded["nvsentinel.dgxc.nvidia.com/gpu.count.expected"] = "4".into();
        let nodes = [node("a", "7"), node("a", "8"), node("b", "2"), degraded, node("a", "many")];
        let expected = |settings| {
            settle(settings, &nodes, &[]).iter().map(|it| it["gpu.count.expected"].clone()).collect::<Value>()
        };
        assert_eq!(expected(json!({})), json!(["8", "8", "2", "4", null]));

        let pin = json!({"matchLabels": {"nvidia.com/gpu.product": "a"}, "count": 6});
        let count =
            json!({"name": "gpu", "current": "int(node.metadata.labels['nvidia.com/gpu.count'])", "expected": [pin]});
        assert_eq!(expected(json!({"counts": [count]})), json!(["6", "6", "4", "4", null]));
    }
}
