//! What a person must be told of: the nodes that need one, tripped breakers, shared causes and stopped rollouts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use haulout_planner::{Facts, Fix, Node, NodeStatus, Stop, Summary};
use serde::{Deserialize, Serialize};

use super::{Fleet, SharedEvent};

/// What a problem is about. Those that hold up the most nodes come first. Its JSON is stored, and sent to webhooks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "camelCase")]
pub enum Subject {
    /// Of this policy.
    Breaker(String),
    /// With what its nodes have in common.
    SharedCause(String),
    Rollout(String),
    Node(String),
}

impl Subject {
    pub fn name(&self) -> &str {
        let (Self::Breaker(name) | Self::SharedCause(name) | Self::Rollout(name) | Self::Node(name)) = self;
        name
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Breaker(policy) => write!(f, "breaker/{policy}"),
            Self::SharedCause(scope) => write!(f, "sharedcause/{scope}"),
            Self::Rollout(name) => write!(f, "rollout/{name}"),
            Self::Node(name) => write!(f, "node/{name}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problem {
    /// The policies that tell of it.
    pub pools: BTreeSet<String>,
    pub cause: String,
    /// The node's faults, in their monitors' words.
    pub faults: Vec<String>,
    pub advice: Option<String>,
    pub command: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems {
    pub open: BTreeMap<Subject, Problem>,
    /// Nothing can be said of these yet, and least of all that their problem has ended.
    pub unknown: BTreeSet<Subject>,
}

impl Fleet {
    /// By the plans that have been stored. It takes a pass over the nodes, and one more for each rollout.
    pub fn problems(&self) -> Problems {
        let mut problems = Problems::default();
        for policy in self.config.policies.values().filter(|policy| policy.breaker.is_some()) {
            let subject = Subject::Breaker(policy.name.clone());
            problems.open.extend(self.breaker_problem(&policy.name).map(|problem| (subject, problem)));
        }
        for (scope, event) in self.shared_causes() {
            problems.open.insert(Subject::SharedCause(scope.clone()), self.shared_problem(scope, event));
        }
        for name in self.config.rollouts.keys() {
            let subject = Subject::Rollout(name.clone());
            match self.summary(name) {
                Some(summary) => problems.open.extend(self.rollout_problem(&summary).map(|problem| (subject, problem))),
                None => _ = problems.unknown.insert(subject),
            }
        }
        for (name, slot) in &self.nodes {
            problems.open.extend(self.node_problem(&slot.facts).map(|problem| (Subject::Node(name.clone()), problem)));
        }
        problems
    }

    fn pools_of<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> BTreeSet<String> {
        let policies = nodes.into_iter().filter_map(|node| self.config.policy_for(&node.labels));
        BTreeSet::from_iter(policies.map(|policy| &policy.name)).into_iter().cloned().collect()
    }

    fn breaker_problem(&self, policy: &str) -> Option<Problem> {
        let breaker = self.config.breakers.get(policy).filter(|breaker| breaker.tripped)?;
        Some(Problem {
            pools: [policy.to_owned()].into(),
            cause: breaker.cause(),
            faults: Vec::new(),
            advice: Some("Find out why so many nodes failed before you reset it".to_owned()),
            command: format!("haulout breaker reset {policy}"),
        })
    }

    fn shared_problem(&self, scope: &str, event: &SharedEvent) -> Problem {
        Problem {
            pools: self.pools_of(event.nodes.iter().filter_map(|node| self.facts(node)?.node.as_ref())),
            cause: event.cause(scope),
            faults: Vec::new(),
            advice: Some("Look at their power and network. Each node returns as it recovers".to_owned()),
            command: "haulout status".to_owned(),
        }
    }

    fn rollout_problem(&self, summary: &Summary) -> Option<Problem> {
        let stop = summary.stop()?;
        let command = match &stop {
            Stop::Halted(_) => "haulout status".to_owned(),
            Stop::FailedNodes { first, .. } => format!("haulout why {}", first.node.name),
            Stop::LostCanary | Stop::FailedBatches(_) => format!("haulout resume {}", summary.rollout.claim()),
        };
        let pools = self.pools_of(summary.nodes.iter().map(|progress| progress.node));
        let advice = Some("Fix the cause before you let it go on".to_owned());
        Some(Problem { pools, cause: stop.to_string(), advice, command, ..Problem::default() })
    }

    fn node_problem(&self, facts: &Facts) -> Option<Problem> {
        let node = facts.node.as_ref()?;
        let (claim, reason) = NodeStatus::of(facts, self.reasons(&node.name))?.awaits_person()?;
        let advice = reason.advice(&claim, &node.name);
        // A message is read late and out of context, so it names only commands that check the node's state first.
        let command = match advice.fix {
            Some(Fix::ResumeNode) => format!("haulout resume {}", node.name),
            Some(Fix::Reboot) => format!("haulout reboot {}", node.name),
            Some(Fix::Doctor) => "haulout doctor".to_owned(),
            _ => format!("haulout why {}", node.name),
        };
        let incident = node.state.record.incident.as_ref().and_then(|incident| facts.incidents.get(&incident.name));
        Some(Problem {
            pools: self.pools_of([node]),
            cause: if node.unreadable_record.is_some() { reason.to_string() } else { format!("{claim}: {reason}") },
            faults: incident.map(|incident| incident.faults.clone()).unwrap_or_default(),
            advice: advice.words,
            command,
        })
    }
}
