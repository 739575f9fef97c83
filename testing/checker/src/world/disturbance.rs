//! What may happen at any moment, and need not.

use std::rc::Rc;

use haulout_checker::invariants::{Actor, Happening};
use haulout_checker::specs;
use haulout_controller::memory::Watch;
use haulout_planner::*;
use jiff::SignedDuration;

use super::host::{Power, workloads};
use super::{Mishap, Outcome, World};

/// A taint that no rollout tolerates.
pub const PERSONS_TAINT: &str = "reserved";

/// Each `usize` is a node, and each `&str` a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    /// The leader dies, and for a while there is none.
    Crash,
    Lag(Watch),
    /// It befalls the leader's next request for the node.
    Mishap(usize, Mishap),
    /// The leader's next timer fires, though others still have steps to take.
    Deadline,
    /// The rollouts' statuses are written.
    Publish,

    Fault(usize, Ailment),
    Recover(usize),
    /// A person clears the node's faults, which its agent goes on reporting.
    Clear(usize),
    /// The node is NotReady for a while.
    Blip(usize),
    /// The same until somebody restarts the machine. With `true` it is off, and otherwise its pods run on.
    Die(usize, bool),
    /// Five nodes from this one on hang together.
    Blackout(usize),
    Break(usize),
    /// No repair cures the node's faults from now on.
    Lasting(usize),
    /// The GPU monitor loses its sight, or gets it back.
    Blind(usize, bool),
    /// A workload is bound to the node in spite of its cordon.
    Straggler(usize),
    JobEnds(usize),
    Replace(usize),

    Cordon(usize),
    Uncordon(usize),
    Taint(usize),
    /// A person removes a taint that a fault's rule has added.
    Untaint(usize),
    Resume(usize),
    Ignore(usize),
    /// A person removes the node's package state.
    Forget(usize),
    Request(usize, RequestKind),
    Hold {
        node: usize,
        drains: bool,
        pauses_work: bool,
    },
    /// With so many of the nodes that follow it.
    Validate(usize, usize),
    /// A person hands the machine over for hardware repair, or says that this is done.
    Rma(usize),
    /// Another operator asks for the node, or gives it back.
    Maintain(usize),
    /// The GPU Operator takes one step of a driver upgrade.
    Driver(usize),
    /// A person asks for the packages' checks, and with `true` for what has drifted to be applied again.
    Verify(usize, bool),
    /// A person deletes the node's requests and holds.
    Withdraw(usize),

    /// Every package gets a new version.
    Upgrade(&'static str),
    Reconfigure(&'static str),
    /// It returns to its first packages.
    Rollback(&'static str),
    /// It is paused, or goes on.
    Pause(&'static str),
    Delete(&'static str),
    /// The first policy gets this `maxUnavailable`.
    Budget(usize),
    Govern(Mode),
    Freeze,
    /// NVSentinel starts or stops.
    OtherOperator,
}

/// A fault, by what it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ailment {
    Reboot,
    Reset,
    Replace,
    HandOver,
    /// A repair by another controller.
    Reflash,
    /// A taint and a label, with no cordon and no repair.
    Marks,
    /// A reboot, unless our own work explains it.
    Symptom,
}

impl Ailment {
    fn fault(self) -> Fault {
        let action = match self {
            Self::Reboot | Self::Symptom => specs::REBOOT,
            Self::Reset => RESET_ACTION,
            Self::Replace => specs::REPLACE,
            Self::HandOver => specs::HAND_OVER,
            Self::Reflash => specs::REFLASH,
            Self::Marks => NO_ACTION,
        };
        let marks = Quarantine { taints: specs::tainting("NoSchedule", 0).taints, ..specs::labelling("bad", 0) };
        let fault = if self == Self::Marks { specs::marking(marks) } else { specs::fault(action) };
        let check = if self == Self::Symptom { specs::DCGM } else { action };
        Fault { check: check.to_owned(), summary: check.to_owned(), gpu: Some("GPU-0".to_owned()), ..fault }
    }
}

impl Disturbance {
    pub fn node(self) -> Option<usize> {
        use Disturbance::*;
        match self {
            Mishap(node, _) | Fault(node, _) | Request(node, _) | Hold { node, .. } => Some(node),
            Clear(node) | Recover(node) | Blip(node) | Break(node) | Straggler(node) | JobEnds(node)
            | Replace(node) => Some(node),
            Cordon(node) | Uncordon(node) | Taint(node) | Untaint(node) | Resume(node) | Ignore(node) => Some(node),
            Die(node, _) | Blackout(node) | Rma(node) | Maintain(node) | Driver(node) | Verify(node, _) => Some(node),
            Forget(node) | Validate(node, _) | Withdraw(node) | Lasting(node) | Blind(node, _) => Some(node),
            Crash | Lag(_) | Deadline | Publish | Budget(_) | Govern(_) | Freeze | OtherOperator => None,
            Upgrade(_) | Reconfigure(_) | Rollback(_) | Pause(_) | Delete(_) => None,
        }
    }
}

impl World {
    pub fn allows(&self, disturbance: Disturbance) -> bool {
        use Disturbance::*;
        let Some(index) = disturbance.node() else {
            return match disturbance {
                _ if self.is_over => false,
                Crash | Publish => self.cluster.is_led(),
                Lag(watch) => self.cluster.is_led() && !self.lags(watch),
                // The API server gives up on a request long before any deadline.
                Deadline => self.wake_at().is_some() && self.late.is_empty(),
                Rollback(name) => self.revisions.contains_key(name) && self.allows(Upgrade(name)),
                Upgrade(name) | Reconfigure(name) | Pause(name) | Delete(name) => {
                    self.cluster.config().rollouts.get(name).is_some_and(|rollout| !rollout.deleting)
                }
                _ => true,
            };
        };
        let (machine, stored) = (&self.machines[index], self.stored(index));
        let Some(Node { state, labels, .. }) = self.node(index).filter(|_| !self.is_over) else { return false };
        match disturbance {
            Mishap(_, mishap) => self.in_flight.get(&index).is_some_and(|it| it.can_suffer(mishap)),
            Fault(..) | Blip(_) | Die(..) => machine.power == Power::Up,
            Recover(_) | Clear(_) => stored.faults().is_some_and(|faults| !faults.is_empty()),
            Break(_) => !self.is_broken(index),
            // Only the time tells a straggler from a pinned pod that is back, or from one that a custom drain has seen.
            Straggler(_) => {
                state.unschedulable
                    && !machine.is_pinned()
                    && self.cluster.config().policy_for(labels).is_none_or(|it| it.drain.custom.is_none())
            }
            JobEnds(_) => workloads(stored).next().is_some(),
            Cordon(_) => !state.unschedulable,
            Uncordon(_) => state.unschedulable,
            Taint(_) => !state.has_taint(&haulout_planner::Taint::no_schedule(PERSONS_TAINT)),
            Untaint(_) => state.has_taint(&haulout_planner::Taint::no_schedule(specs::FAULT_TAINT)),
            Resume(_) => !state.resume,
            Forget(_) => !state.entries.is_empty(),
            Driver(_) => labels.get(UPGRADE_STATE_LABEL).is_some(),
            Withdraw(_) => !(stored.requests.is_empty() && stored.user_requests.is_empty()),
            _ => true,
        }
    }

    pub(super) fn disturb(&mut self, disturbance: Disturbance) -> Outcome {
        use Disturbance as D;
        if matches!(
            disturbance,
            D::Fault(..)
                | D::Resume(_)
                | D::Forget(_)
                | D::Request(..)
                | D::Validate(..)
                | D::Rma(_)
                | D::Maintain(_)
                | D::Driver(_)
                | D::Verify(..)
        ) {
            self.nudge();
        }
        match disturbance {
            D::Crash => self.crash(),
            D::Lag(watch) => self.cluster.lag(watch),
            D::Mishap(node, mishap) => self.execute(node, Some(mishap))?,
            D::Deadline => self.tick()?,
            D::Publish => self.publish(),

            D::Fault(node, ailment) => self.raise(node, ailment),
            D::Recover(node) => self.recover(node),
            D::Clear(node) => self.clear(node)?,
            D::Blip(node) => self.go_dark(node, Power::Unreachable)?,
            D::Die(node, is_off) => self.go_dark(node, if is_off { Power::Off } else { Power::Hung })?,
            D::Blackout(first) => {
                let rack: Vec<_> = (first..first + 5).map(|node| node % self.nodes()).collect();
                for node in rack {
                    if self.allows(D::Die(node, false)) {
                        self.go_dark(node, Power::Hung)?;
                    }
                }
            }
            D::Rma(node) if self.finish_hardware_repair(node) => {}
            D::Rma(node) => {
                self.ask(node, ClaimId::HardwareRepair, UserRequestSpec::HardwareRepair(Default::default()))
            }
            D::Break(node) => self.machine(node).broken_until = Some(self.now + SignedDuration::from_hours(30)),
            D::Lasting(node) => self.machine(node).has_lasting_fault = true,
            D::Blind(node, is_blind) => {
                self.set_gpu_visibility(node, if is_blind { Visibility::Lost } else { Visibility::Watching })
            }
            D::Straggler(node) => self.add_workload(node)?,
            D::JobEnds(node) => self.end_workloads(node, |_| true)?,
            D::Replace(node) => self.delete_node(node)?,

            D::Cordon(node) => {
                let cordon = self.node(node).and_then(|node| node.state.record.cordon);
                let is_ours = cordon.is_some_and(|cordon| cordon.ours);
                let happening = if is_ours { Happening::Reinstated } else { Happening::Cordoned(Actor::Person) };
                self.edit_node(node, Some(happening), |node| node.state.unschedulable = true)?;
            }
            D::Uncordon(node) => self.uncordon(node)?,
            D::Taint(node) => {
                let tainted = Happening::Tainted(Actor::Person, PERSONS_TAINT.to_owned());
                let taint = Taint::no_schedule(PERSONS_TAINT);
                self.edit_node(node, Some(tainted), |it| _ = it.state.taints.insert(taint))?;
            }
            D::Untaint(node) => self.untaint(node, specs::FAULT_TAINT)?,
            D::Resume(node) => {
                let machine = self.machine(node);
                machine.revivals += usize::from(matches!(machine.power, Power::Hung | Power::Off));
                self.edit_node(node, None, |node| node.state.resume = true)?
            }
            D::Ignore(node) => self.edit_node(node, None, |node| node.ignored ^= true)?,
            D::Forget(node) => self.edit_node(node, Some(Happening::Resumed), |node| node.state.entries.clear())?,
            D::Request(node, kind) => {
                let name = self.machine(node).unique("asked");
                let request = Request { uid: name.clone(), created: self.now, ..Request::default() };
                self.edit(node, |facts| _ = facts.requests.insert(RequestId { kind, name }, request));
            }
            D::Hold { node, drains, pauses_work } => {
                let drain = if drains { DrainOverride::ByPolicy } else { DrainOverride::Skip };
                self.ask(node, ClaimId::Hold, UserRequestSpec::Hold(HoldSpec { drain, pauses_work, ..specs::hold() }));
            }
            D::Validate(first, more) => {
                let uid = self.machine(first).unique("ask");
                let request = UserRequest::new(uid.clone(), self.now, UserRequestSpec::Validate(Vec::new()));
                for node in first..self.nodes().min(first + more + 1) {
                    // The in-memory cluster keeps each object with one node.
                    let claim = ClaimId::Validation(format!("{uid}-{node}"));
                    self.edit(node, |facts| _ = facts.user_requests.insert(claim, request.clone()));
                }
            }
            D::Maintain(node) => self.maintain(node),
            D::Driver(node) => self.upgrade_driver(node, true)?,
            D::Verify(node, reapply) => self.verify(node, reapply)?,
            D::Withdraw(node) => self.edit(node, |facts| {
                // A finalizer keeps a hand-over until the other system has finished.
                facts.requests.retain(|id, _| id.kind == RequestKind::External);
                facts.user_requests.clear();
            }),

            D::Upgrade(name) => self.edit_packages(name, |package| package.version.insert(0, '1')),
            D::Reconfigure(name) => self.edit_packages(name, |it| it.config.entry("key".into()).or_default().push('x')),
            D::Rollback(name) => {
                let mut revisions = self.revisions.remove(name).unwrap_or_default().into_iter();
                self.edit_rollout(name, |rollout| {
                    rollout.revision.push('+');
                    let latest = std::mem::replace(&mut rollout.packages, revisions.next().unwrap_or_default());
                    rollout.roll_back_from(revisions.flatten().chain(latest));
                });
            }
            D::Pause(name) => self.edit_rollout(name, |rollout| rollout.paused ^= true),
            D::Delete(name) => self.edit_rollout(name, |it| (it.deleting, it.revision) = (true, "deletion".into())),
            D::Budget(count) => self.edit_policy(|policy| policy.max_unavailable = Allowance::Count(count)),
            D::Govern(mode) => self.edit_policy(|policy| policy.mode = mode),
            D::Freeze => {
                let freeze =
                    Freeze { from: self.now, until: self.now + SignedDuration::from_mins(20), reason: "sale".into() };
                self.edit_policy(|policy| policy.calendar.get_or_insert_with(specs::any_time).freezes = vec![freeze]);
            }
            D::OtherOperator => {
                let starts = self.cluster.config().nvsentinel.is_none();
                self.cluster.set_nvsentinel(starts.then(|| "janitor".to_owned()));
            }
        }
        Ok(())
    }

    fn go_dark(&mut self, node: usize, power: Power) -> Outcome {
        let machine = self.machine(node);
        (machine.power, machine.was_off) = (power, power == Power::Off);
        let down = (false, true, Some(self.now));
        self.edit_node(node, None, |it| (it.ready, it.is_unreachable, it.not_ready_since) = down)
    }

    /// False if the node has none that waits for this.
    pub(super) fn finish_hardware_repair(&mut self, node: usize) -> bool {
        let mut has_acted = false;
        self.edit(node, |facts| {
            for request in facts.user_requests.values_mut().filter(|request| !request.is_finished()) {
                if let UserRequestSpec::HardwareRepair(repair) = &mut request.spec {
                    has_acted |= !std::mem::replace(&mut repair.is_done, true);
                }
            }
        });
        has_acted
    }

    fn raise(&mut self, node: usize, ailment: Ailment) {
        let id = self.machine(node).unique("fault");
        self.edit(node, |facts| {
            let Facts { node: Some(Node { boot_id, .. }), health: Some(health), .. } = facts else { return };
            let fault = Fault { key: id.clone(), id: id.clone(), boot_id: boot_id.clone(), ..ailment.fault() };
            health.faults.insert(id, fault);
        });
    }

    pub(super) fn recover(&mut self, node: usize) {
        self.edit(node, |facts| facts.health.iter_mut().for_each(|health| health.faults.clear()));
    }

    fn clear(&mut self, node: usize) -> Outcome {
        let faults: Vec<_> = self.stored(node).faults().into_iter().flat_map(|it| it.keys().cloned()).collect();
        self.cluster.edit(&self.machines[node].name, |it| it.cleared.get_or_insert_default().extend(faults.clone()));
        faults.into_iter().try_for_each(|fault| self.happened(node, Happening::Cleared(fault)))
    }

    pub(super) fn uncordon(&mut self, node: usize) -> Outcome {
        self.edit_node(node, Some(Happening::Uncordoned(Actor::Person)), |node| node.state.unschedulable = false)
    }

    pub(super) fn untaint(&mut self, node: usize, key: &str) -> Outcome {
        let untainted = Happening::Untainted(Actor::Person, key.to_owned());
        self.edit_node(node, Some(untainted), |node| node.state.taints.retain(|taint| taint.key != key))
    }

    pub(super) fn verify(&mut self, node: usize, reapply: bool) -> Outcome {
        let rollouts = self.cluster.config().rollouts.keys().cloned().collect();
        self.edit_node(node, None, |Node { state, .. }| {
            *if reapply { &mut state.to_reapply } else { &mut state.to_verify } = rollouts;
        })
    }

    pub(super) fn ask(&mut self, node: usize, claim: fn(String) -> ClaimId, spec: UserRequestSpec) {
        let uid = self.machine(node).unique("ask");
        let request = UserRequest::new(uid.clone(), self.now, spec);
        self.edit(node, |facts| _ = facts.user_requests.insert(claim(uid), request));
    }

    pub(super) fn edit_rollout(&mut self, name: &str, edit: impl FnOnce(&mut Rollout)) {
        let mut rollout = Rollout::clone(&self.cluster.config().rollouts[name]);
        edit(&mut rollout);
        self.nudge();
        self.cluster.set_rollout(name, Some(rollout));
    }

    fn edit_packages(&mut self, name: &str, edit: impl Fn(&mut Package)) {
        let Rollout { packages, abandoned, .. } = Rollout::clone(&self.cluster.config().rollouts[name]);
        // The model forgets what a rollback has abandoned, so it has no edit after one.
        if !abandoned.is_empty() {
            return;
        }
        self.revisions.entry(name.to_owned()).or_default().push(packages);
        self.edit_rollout(name, |rollout| {
            rollout.revision.push('+');
            for package in &mut rollout.packages {
                edit(package);
                package.fingerprint.push('+');
            }
        });
    }

    /// They would never let the world come to rest.
    pub fn end_idle_tests(&mut self) -> Outcome {
        let policies = self.cluster.config().policies.values().filter(|policy| policy.validation.idle.is_some());
        for mut policy in policies.cloned().collect::<Vec<_>>() {
            policy.validation.idle = None;
            self.cluster.set_policy(&policy.name.clone(), Some(policy));
            self.checker.stir();
        }
        self.dispatch()
    }

    fn edit_policy(&mut self, edit: impl FnOnce(&mut Policy)) {
        let Some(mut policy) = self.cluster.config().policies.values().next().cloned() else { return };
        let before = policy.max_unavailable;
        edit(&mut policy);
        for node in (0..self.nodes()).filter(|_| before != policy.max_unavailable) {
            let most_out = before.of(self.nodes()).max(self.machines[node].most_out);
            Rc::make_mut(&mut self.machines[node]).most_out = most_out;
        }
        self.cluster.set_policy(&policy.name.clone(), Some(policy));
    }
}
