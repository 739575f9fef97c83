//! The promises that can be checked from outside: by [`Checker`] from what happened, in the order in which it was
//! stored, and by [`at_rest`] from what is left once nothing more happens.
//!
//! Neither knows anything of the planner, so the model checker, simulations and cluster tests can share them.

mod history;
mod rest;
mod terms;
mod violation;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use haulout_planner::{Monitor, Visibility};

pub use self::history::{nothing_twice, only_grows, recorded_at_rest};
pub use self::rest::at_rest;
pub use self::terms::{Consent, Terms};
pub use self::violation::Violation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Actor {
    Operator,
    Person,
}

/// A pod, as whoever runs it sees it. The test that made the pod says this, and never the planner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stakes {
    /// Ending it loses work.
    pub is_job: bool,
    pub is_protected: bool,
    /// It has nothing to lose, and has been put back twice in spite of the cordon.
    pub keeps_returning: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Happening {
    /// The node is in the named pool, and counts against no other's budget.
    Joined(String),
    RunsControlPlane,
    Deleted,
    Cordoned(Actor),
    Uncordoned(Actor),
    /// A person has put our cordon back before the operator stored that it was gone. That is the same as neither.
    Reinstated,
    /// With the key of a taint that bars pods.
    Tainted(Actor, String),
    Untainted(Actor, String),
    /// How the node is out of service apart from any cordon: NotReady, or behind a taint of ours.
    Unavailable {
        is_down: bool,
        is_barred: bool,
    },
    /// The operator has stored that the node has been NotReady for long enough to be called dead.
    Dead,
    /// The operator has said that the machine is parked. Until it is uncordoned, no budget counts it. It
    /// is to get the rollouts that were cancelled on it too.
    Parked,
    /// The node has been given the out-of-service taint, and this is whether its pods have really stopped.
    Fenced {
        has_stopped: bool,
    },
    /// The operator has stored that the node is drained.
    Drained,
    /// The operator has no more work for the node, whoever's cordon it is under.
    LetGo,
    /// It has joined a batch of a rollout that may have `budget` nodes at once.
    Admitted {
        rollout: String,
        budget: usize,
    },
    /// The named rollout has let go of it.
    Discharged(String),
    /// A pod that no documented rule leaves on the node, whatever it tolerates and whether or not it is Ready.
    WorkloadArrived(String, Stakes),
    WorkloadGone(String),
    WorkloadEvicted(String),
    /// The pod of a reboot, or of a step of a package that interrupts.
    DisruptivePodCreated(String),
    DisruptivePodEnded(String),
    /// A person has cleared the named fault.
    Cleared(String),
    RepairAskedFor(String),
    /// The host went down for the named intent.
    Rebooted(String),
    /// The operator has stored a person's release while the node was held for this cause: a fault, an incident, a
    /// request, or one revision of a rollout.
    Cancelled(String),
    /// The record keeps the node, or starts work on it, for this cause.
    Served(String),
    /// A person has asked for what was cancelled to go on.
    Resumed,
    /// The operator has written a status.
    Shown {
        object: String,
        status: String,
    },
}

/// What a decision could not know by the time that its write landed. Only the Node's own write is guarded, and only
/// by that Node's version, so these are the exact bounds of P1, P3, P5 and P9.
#[derive(Clone, Debug, Default, Hash)]
pub struct Leeway {
    /// The node was cordoned at the decision's last consistent read, though a person may have uncordoned it since.
    was_cordoned: bool,
    /// It had no workloads then, or another controller had said that it was drained.
    pub was_drained: bool,
    /// The faults that a person had cleared by then.
    cleared: BTreeSet<String>,
    /// The nodes that somebody else has taken out, unseen by the decision.
    pub unseen: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Checker {
    /// Those of the node that is observed next.
    pub terms: Terms,
    nodes: BTreeMap<String, Watched>,
    /// Each object's statuses since the last change from outside.
    shown: BTreeMap<(String, String), Vec<String>>,
}

#[derive(Clone, Debug, Default, Hash)]
struct Watched {
    pool: String,
    cordoned_by: Option<Actor>,
    taints: BTreeMap<String, Actor>,
    is_control_plane: bool,
    is_down: bool,
    is_barred: bool,
    /// It was NotReady before we took it, so we have taken nothing out of service.
    was_down: bool,
    is_parked: bool,
    rollouts: BTreeSet<String>,
    workloads: BTreeMap<String, Stakes>,
    /// We have evicted a workload under the present cordon, and have not let go.
    is_drained_by_us: bool,
    is_called_drained: bool,
    /// The monitors that could see when work began, if no person has had their say since.
    could_see: [bool; Monitor::ALL.len()],
    /// A person has cancelled what it was out for, under the present cordon.
    is_vouched_for: bool,
    at_work: BTreeSet<String>,
    rebooted_for: BTreeSet<String>,
    cancelled: BTreeSet<String>,
    cleared: BTreeSet<String>,
}

/// Without the statuses. They would keep a flapping state from ever being met again, which is how a search finds it.
impl Hash for Checker {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nodes.hash(state);
    }
}

impl Watched {
    fn is_out(&self) -> bool {
        self.cordoned_by.is_some() || self.is_down || self.is_barred || self.is_tainted_by_us()
    }

    fn is_tainted_by_us(&self) -> bool {
        self.taints.values().any(|actor| *actor == Actor::Operator)
    }

    fn is_out_for_us(&self) -> bool {
        match self.cordoned_by {
            Some(actor) => actor == Actor::Operator && !self.was_down,
            None => (self.is_barred || self.is_tainted_by_us()) && !(self.was_down && self.is_down),
        }
    }

    fn endangered(&self) -> Option<&String> {
        self.workloads.iter().find(|(_, stakes)| !stakes.keeps_returning).map(|(name, _)| name)
    }
}

impl Checker {
    pub fn is_out(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|it| it.is_out() && !it.is_parked)
    }

    pub fn is_out_for_us(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|it| it.is_out_for_us() && !it.is_parked)
    }

    /// Notes that a decision has been confirmed by consistent reads just now.
    pub fn confirm(&self, node: &str, leeway: &mut Leeway) {
        let watched = self.nodes.get(node);
        leeway.was_cordoned = watched.is_some_and(|it| it.cordoned_by.is_some());
        leeway.cleared = watched.map(|it| it.cleared.clone()).unwrap_or_default();
        leeway.was_drained = watched.is_some_and(|it| it.endangered().is_none());
    }

    /// Somebody other than the operator has changed something, or time has passed, so a status may go back.
    pub fn stir(&mut self) {
        self.shown.clear();
    }

    pub fn observe(&mut self, node: &str, happening: Happening) -> Result<(), Violation> {
        self.observe_with(node, happening, &Leeway::default())
    }

    pub fn observe_with(&mut self, node: &str, happening: Happening, leeway: &Leeway) -> Result<(), Violation> {
        self.nodes.entry(node.to_owned()).or_default();
        let verdict = self.judge(node, &happening, leeway);
        self.note(node, happening);
        verdict.map_or(Ok(()), Err)
    }

    fn judge(&self, name: &str, happening: &Happening, leeway: &Leeway) -> Option<Violation> {
        let (watched, node) = (self.nodes.get(name)?, || name.to_owned());
        let others = self.nodes.iter().filter(|(other, _)| *other != name);
        let seen = others.clone().filter(|(other, _)| !leeway.unseen.contains(*other)).map(|(_, other)| other);
        let is_cordoned = watched.cordoned_by.is_some() || leeway.was_cordoned;
        match happening {
            Happening::Cordoned(Actor::Operator) | Happening::Tainted(Actor::Operator, _)
                if !watched.is_out() && !self.terms.is_parked =>
            {
                let seen = seen.filter(|other| !other.is_parked);
                let counts = if self.terms.is_faulty { Watched::is_out_for_us } else { Watched::is_out };
                let (out, budget) =
                    (seen.filter(|it| it.pool == watched.pool && counts(it)).count(), self.terms.budget?);
                (out >= budget).then(|| Violation::OverBudget { node: node(), out, budget })
            }
            Happening::Admitted { rollout, budget } => {
                let taken = seen.filter(|other| other.rollouts.contains(rollout)).count();
                (taken >= *budget).then(|| Violation::OverBatch { node: node(), rollout: rollout.clone(), taken })
            }
            Happening::Uncordoned(Actor::Operator) if watched.cordoned_by == Some(Actor::Person) => {
                Some(Violation::LiftedForeignCordon { node: node() })
            }
            Happening::Uncordoned(Actor::Operator) if self.terms.awaits_hardware => {
                Some(Violation::ReturnedInDoubt { node: node(), doubt: "its hardware repair is not done" })
            }
            Happening::Uncordoned(Actor::Operator) => {
                let early =
                    watched.at_work.first().map(|pod| Violation::ReleasedEarly { node: node(), pod: pod.clone() });
                early.or_else(|| Some(Violation::ReturnedInDoubt { node: node(), doubt: self.doubt(watched)? }))
            }
            Happening::Untainted(Actor::Operator, taint) if watched.taints.get(taint) == Some(&Actor::Person) => {
                Some(Violation::LiftedForeignTaint { node: node(), taint: taint.clone() })
            }
            Happening::WorkloadEvicted(workload) if !is_cordoned => {
                Some(Violation::EvictionWithoutCordon { node: node(), workload: workload.clone() })
            }
            Happening::WorkloadEvicted(workload) => {
                self.judge_consent(name, workload).or_else(|| self.judge_first_eviction(name))
            }
            Happening::DisruptivePodCreated(pod) if !is_cordoned => {
                Some(Violation::WorkBeforeCordon { node: node(), pod: pod.clone() })
            }
            Happening::DisruptivePodCreated(pod) if !leeway.was_drained => {
                let (node, pod, workload) = (node(), pod.clone(), watched.endangered()?.clone());
                Some(match watched.is_called_drained {
                    true => Violation::WorkUnderPod { node, pod, workload },
                    false => Violation::WorkBeforeDrain { node, pod, workload },
                })
            }
            Happening::Fenced { has_stopped: false } => Some(Violation::FencedAlive { node: node() }),
            Happening::Rebooted(intent) if watched.rebooted_for.contains(intent) => {
                Some(Violation::RebootedTwice { node: node(), intent: intent.clone() })
            }
            Happening::RepairAskedFor(fault) if leeway.cleared.contains(fault) => {
                Some(Violation::RepairedClearedFault { node: node(), fault: fault.clone() })
            }
            Happening::Served(cause) if watched.cancelled.contains(cause) => {
                Some(Violation::OutlivedCancel { node: node(), cause: cause.clone() })
            }
            Happening::Shown { object, status } => match self.shown.get(&(node(), object.clone()))?.as_slice() {
                [.., first, second, third] if first == third && second == status => {
                    let statuses = [first.clone(), second.clone()];
                    Some(Violation::Alternates { node: node(), object: object.clone(), statuses })
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Why the node may not be well, unless a person has just released it.
    fn doubt(&self, watched: &Watched) -> Option<&'static str> {
        let mut visibilities = watched.could_see.into_iter().zip(self.terms.visibilities);
        match visibilities.any(|(could_see, visibility)| could_see && visibility == Visibility::Lost) {
            true => Some("a monitor that could see before the work cannot"),
            false => (self.terms.is_still_faulty && !watched.is_vouched_for).then_some("its fault is open"),
        }
    }

    fn judge_consent(&self, node: &str, workload: &str) -> Option<Violation> {
        let what = match self.nodes.get(node)?.workloads.get(workload)? {
            Stakes { is_protected: true, .. } if self.terms.consent < Consent::ProtectedPods => "protected",
            Stakes { is_job: true, .. } if self.terms.consent < Consent::Jobs => "part of a job",
            _ => return None,
        };
        Some(Violation::EndedWithoutConsent { node: node.to_owned(), workload: workload.to_owned(), what })
    }

    /// A cordon that lands unseen may overdraw the budget. Evictions may not, whoever cordoned the node.
    fn judge_first_eviction(&self, name: &str) -> Option<Violation> {
        let watched = self.nodes.get(name).filter(|it| it.cordoned_by.is_some() && !it.is_drained_by_us)?;
        let is_counted = |it: &Watched| !it.was_down && !it.is_parked;
        let (budget, node) = (self.terms.budget?, name.to_owned());
        let drained = self.nodes.iter().filter(|(_, it)| it.is_drained_by_us);
        if let Some((other, _)) = drained.clone().find(|(_, it)| it.is_control_plane && watched.is_control_plane) {
            return Some(Violation::QuorumAtRisk { node, other: other.clone() });
        }
        let drained = drained.filter(|(_, it)| it.pool == watched.pool && is_counted(it)).count();
        let is_counted = is_counted(watched) && !self.terms.is_parked;
        (is_counted && drained >= budget).then_some(Violation::DrainedOverBudget { node, drained })
    }

    fn note(&mut self, node: &str, happening: Happening) {
        let Some(watched) = self.nodes.get_mut(node) else { return };
        match happening {
            Happening::Joined(pool) => watched.pool = pool,
            Happening::Deleted => _ = self.nodes.remove(node),
            Happening::RunsControlPlane => watched.is_control_plane = true,
            Happening::Cordoned(actor) => {
                (watched.cordoned_by, watched.was_down) = (Some(actor), watched.is_down);
                // The new Node of a parked machine.
                watched.is_parked |= actor == Actor::Operator && self.terms.is_parked;
            }
            Happening::Reinstated => watched.cordoned_by = Some(Actor::Operator),
            Happening::Uncordoned(actor) => {
                (watched.cordoned_by, watched.is_drained_by_us, watched.is_called_drained) = Default::default();
                (watched.could_see, watched.is_vouched_for) = Default::default();
                // A person may cordon it again before the operator has seen their uncordon.
                watched.is_parked &= actor != Actor::Operator;
            }
            Happening::Dead => watched.was_down = true,
            Happening::Parked => {
                (watched.is_parked, watched.rollouts) = (true, BTreeSet::new());
                watched.cancelled.retain(|cause| !cause.starts_with("rollout/"));
            }
            Happening::Drained => watched.is_called_drained = true,
            Happening::LetGo => (watched.is_drained_by_us, watched.is_called_drained) = Default::default(),
            Happening::Tainted(actor, taint) => _ = watched.taints.insert(taint, actor),
            Happening::Untainted(_, taint) => _ = watched.taints.remove(&taint),
            Happening::Unavailable { is_down, is_barred } => {
                (watched.is_down, watched.is_barred) = (is_down, is_barred);
                watched.was_down |= is_down && watched.cordoned_by == Some(Actor::Person) && !watched.is_drained_by_us;
            }
            Happening::Admitted { rollout, .. } => _ = watched.rollouts.insert(rollout),
            Happening::Discharged(rollout) => _ = watched.rollouts.remove(&rollout),
            Happening::WorkloadArrived(workload, stakes) => _ = watched.workloads.insert(workload, stakes),
            Happening::WorkloadGone(workload) => _ = watched.workloads.remove(&workload),
            Happening::WorkloadEvicted(_) => watched.is_drained_by_us = watched.cordoned_by.is_some(),
            Happening::DisruptivePodCreated(pod) => {
                watched.at_work.insert(pod);
                let sees =
                    self.terms.visibilities.map(|it| it == Visibility::Watching && watched.cordoned_by.is_some());
                watched.could_see.iter_mut().zip(sees).for_each(|(could_see, sees)| *could_see |= sees);
            }
            Happening::DisruptivePodEnded(pod) => {
                watched.at_work.remove(&pod);
                // One that goes blind only later has given its evidence.
                let is_lost = self.terms.visibilities.map(|it| it == Visibility::Lost || !watched.at_work.is_empty());
                watched.could_see.iter_mut().zip(is_lost).for_each(|(could_see, is_lost)| *could_see &= is_lost);
            }
            Happening::Rebooted(intent) => _ = watched.rebooted_for.insert(intent),
            Happening::Cancelled(cause) => {
                watched.is_parked &= !cause.starts_with("hardwarerepair/");
                watched.cancelled.insert(cause);
                (watched.could_see, watched.is_vouched_for) = (Default::default(), watched.cordoned_by.is_some());
            }
            Happening::Cleared(fault) => _ = watched.cleared.insert(fault),
            Happening::Served(_) | Happening::RepairAskedFor(_) | Happening::Fenced { .. } => {}
            Happening::Resumed => {
                watched.cancelled.retain(|cause| !cause.starts_with("rollout/"));
                watched.could_see = Default::default();
            }
            Happening::Shown { object, status } => {
                let statuses = self.shown.entry((node.to_owned(), object)).or_default();
                if statuses.last() != Some(&status) {
                    statuses.push(status);
                }
            }
        }
    }
}
