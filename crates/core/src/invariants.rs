//! The promises that can be checked from outside, given what happened in the order in which it was stored.
//!
//! The checker knows nothing of the planner, so simulations and cluster tests can share it.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Operator,
    Person,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Happening {
    Cordoned(Actor),
    Uncordoned(Actor),
    /// Whether the node is out of service apart from any cordon: NotReady, or behind our taint.
    Unavailable(bool),
    /// A pod that every drain must see gone.
    WorkloadArrived(String),
    WorkloadGone(String),
    WorkloadEvicted(String),
    /// The pod of a reboot, or of a step of a package that interrupts.
    DisruptivePodCreated(String),
    DisruptivePodEnded(String),
    /// The host went down at the word of the named pod.
    Rebooted(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("P1: pod {pod} was created on {node}, which is not cordoned")]
    WorkBeforeCordon { node: String, pod: String },
    #[error("P1: pod {pod} was created on {node} while {workload} was still there")]
    WorkBeforeDrain { node: String, pod: String, workload: String },
    #[error("P3: {workload} was evicted from {node}, which is not cordoned")]
    EvictionWithoutCordon { node: String, workload: String },
    #[error("P4: the operator lifted a person's cordon on {node}")]
    LiftedForeignCordon { node: String },
    #[error("P4: the operator uncordoned {node} while pod {pod} was at work")]
    ReleasedEarly { node: String, pod: String },
    #[error("P5: the operator cordoned {node} with {out} nodes out already, and a budget of {budget}")]
    OverBudget { node: String, out: usize, budget: usize },
    #[error("P6: pod {pod} rebooted {node} twice")]
    RebootedTwice { node: String, pod: String },
}

#[derive(Clone, Debug, Default)]
pub struct Checker {
    /// The most nodes that may be out at once, if all are in one pool.
    pub budget: Option<usize>,
    nodes: BTreeMap<String, Watched>,
}

#[derive(Clone, Debug, Default)]
struct Watched {
    cordoned_by: Option<Actor>,
    unavailable: bool,
    workloads: BTreeSet<String>,
    at_work: BTreeSet<String>,
    rebooted_by: BTreeSet<String>,
}

impl Checker {
    pub fn observe(&mut self, node: &str, happening: Happening) -> Result<(), Violation> {
        let others = self.nodes.iter().filter(|(name, _)| *name != node);
        let out = others.filter(|(_, other)| other.cordoned_by.is_some() || other.unavailable).count();
        let watched = self.nodes.entry(node.to_owned()).or_default();
        let node = node.to_owned();
        match happening {
            Happening::Cordoned(actor) => {
                watched.cordoned_by = Some(actor);
                let is_new_outage = actor == Actor::Operator && !watched.unavailable;
                if let Some(budget) = self.budget.filter(|budget| is_new_outage && out >= *budget) {
                    return Err(Violation::OverBudget { node, out, budget });
                }
            }
            Happening::Uncordoned(Actor::Person) => watched.cordoned_by = None,
            Happening::Uncordoned(Actor::Operator) => match (watched.cordoned_by.take(), watched.at_work.first()) {
                (Some(Actor::Person), _) => return Err(Violation::LiftedForeignCordon { node }),
                (_, Some(pod)) => return Err(Violation::ReleasedEarly { node, pod: pod.clone() }),
                _ => {}
            },
            Happening::Unavailable(unavailable) => watched.unavailable = unavailable,
            Happening::WorkloadArrived(workload) => _ = watched.workloads.insert(workload),
            Happening::WorkloadGone(workload) => _ = watched.workloads.remove(&workload),
            Happening::WorkloadEvicted(workload) if watched.cordoned_by.is_none() => {
                return Err(Violation::EvictionWithoutCordon { node, workload });
            }
            Happening::WorkloadEvicted(_) => {}
            Happening::DisruptivePodCreated(pod) => match (watched.cordoned_by, watched.workloads.first()) {
                (None, _) => return Err(Violation::WorkBeforeCordon { node, pod }),
                (_, Some(workload)) => {
                    return Err(Violation::WorkBeforeDrain { node, pod, workload: workload.clone() });
                }
                _ => _ = watched.at_work.insert(pod),
            },
            Happening::DisruptivePodEnded(pod) => _ = watched.at_work.remove(&pod),
            Happening::Rebooted(pod) => {
                if !watched.rebooted_by.insert(pod.clone()) {
                    return Err(Violation::RebootedTwice { node, pod });
                }
            }
        }
        Ok(())
    }
}
