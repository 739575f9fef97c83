//! A machine, and all who act on it but the operator: its kubelet and agent, the scheduler, and other controllers.

use std::collections::{BTreeMap, BTreeSet};

use haulout_checker::invariants::{Happening, Stakes};
use haulout_checker::specs::minutes;
use haulout_controller::memory::delegate;
use haulout_planner::*;
use jiff::Timestamp;

use super::{Admission, NodeSetup, Outcome, Shape, Step, World, name_of};

#[derive(Clone, Default, Hash)]
pub struct Machine {
    pub name: String,
    pub pool: Option<String>,
    /// The largest budget that its pool has had before the present one.
    pub most_out: usize,
    pub power: Power,
    pub launched: BTreeMap<String, Launched>,
    /// The provider's unfinished signals, each with its deadline.
    pub signals: BTreeMap<String, Option<Timestamp>>,
    pub faults_by_request: BTreeMap<RequestId, String>,
    /// How often a person has asked for it to be restarted while it was dead. Each time earns one more reboot.
    pub revivals: usize,
    /// Its work pods fail until then, and no repair fixes it. A failed package is tried again every day, so a machine
    /// that stayed broken would never be at rest.
    pub broken_until: Option<Timestamp>,
    /// Each repair is followed by a new occurrence of its fault.
    pub has_lasting_fault: bool,
    /// Nothing has run on it since it was last Ready.
    pub was_off: bool,
    setup: NodeSetup,
    /// The faults that have had a repair, which the agent has yet to report on.
    repaired: BTreeSet<String>,
    /// How often its pinned workload has been put back under the present cordon.
    returns: u8,
    /// How often each package has been changed. A change earns one reboot.
    changes: BTreeMap<String, u32>,
    serials: BTreeMap<&'static str, u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Power {
    #[default]
    Up,
    Unreachable,
    /// Its kubelet is dead until somebody restarts the machine, and its pods run on.
    Hung,
    Off,
    ToldToReboot,
    Rebooting,
    ToldToEnd,
    Terminated,
}

/// A live work pod.
#[derive(Clone, Hash)]
pub struct Launched {
    pub run: Run,
    /// The boot in which it started.
    pub boot: Option<String>,
    /// It was created after its sender had given up or been deposed.
    pub is_late: bool,
}

pub fn live_pods(stored: &Facts) -> impl Iterator<Item = (&String, &WorkPod)> {
    stored.work_pods.iter().filter(|(_, pod)| pod.is_live()).map(|(name, pod)| (name, &**pod))
}

pub fn workloads(stored: &Facts) -> impl Iterator<Item = &Workload> {
    stored.workloads.iter().flat_map(BTreeMap::values)
}

fn is_open(delegate: &Delegate) -> bool {
    matches!(delegate, Delegate::Present { status, .. } if status.is_empty())
}

/// Whether somebody else has been asked to act, and has not.
fn awaits_actor(id: &RequestId, request: &Request) -> bool {
    request.progress == Some(RequestProgress::AwaitingActor)
        || id.kind == RequestKind::External && request.is_issued() && request.verdict.is_none()
}

impl Machine {
    pub fn new(node: usize, setup: NodeSetup) -> Self {
        Self { name: name_of(node), setup, ..Self::default() }
    }

    /// Counted by machine and by stem, so that a name does not depend on the order of unrelated steps.
    pub fn unique(&mut self, stem: &'static str) -> String {
        let serial = self.serials.entry(stem).or_default();
        *serial += 1;
        format!("{stem}-{}-{serial}", self.name)
    }

    pub fn is_pinned(&self) -> bool {
        self.setup.pod == Shape::Pinned
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.power, Power::Hung | Power::Off)
    }

    pub fn is_obeying(&self) -> bool {
        matches!(self.power, Power::ToldToReboot | Power::Rebooting | Power::ToldToEnd)
    }

    pub fn steps(&self, node: usize, stored: &Facts) -> Vec<Step> {
        let Facts { delegates, requests, .. } = stored;
        let is_up = self.power == Power::Up;
        let is_fenced =
            stored.node.as_ref().is_some_and(|it| !it.ready && it.state.has_taint(&Taint::out_of_service()));
        let steps = [
            (Step::Power(node), stored.node.is_none() || !is_up && !self.is_dead() && self.power != Power::Terminated),
            (Step::Vacate(node), is_up && workloads(stored).any(|pod| pod.gone_by.is_some())),
            (Step::Free(node), is_fenced && workloads(stored).next().is_some()),
            (Step::Heal(node), is_up && !self.repaired.is_empty()),
            (Step::Oblige(node), delegates.values().any(is_open) || requests.iter().any(|it| awaits_actor(it.0, it.1))),
        ];
        let pods = (0..live_pods(stored).count()).filter(|_| is_up).map(|pod| Step::Kubelet(node, pod));
        steps.into_iter().filter_map(|(step, is_due)| is_due.then_some(step)).chain(pods).collect()
    }

    /// What a reboot is for. A fault stays the same intent, however many requests are made for it.
    fn intent(&self, claim: &ClaimId, task: Option<&Task>) -> String {
        match (claim, task) {
            (ClaimId::Request(id), _) if let Some(fault) = self.faults_by_request.get(id) => fault.clone(),
            (_, Some(Task::Interrupt { packages, .. })) => {
                let package = format!("{claim}/{}", packages[0].name);
                format!("change {} of {package}", self.changes.get(&package).unwrap_or(&0))
            }
            _ => claim.to_string(),
        }
    }
}

impl World {
    pub(super) fn register(&mut self, node: usize) -> Outcome {
        let now = self.now;
        let pool =
            self.cluster.config().policy_for(&self.machines[node].setup.labels).map(|policy| policy.name.clone());
        let machine = self.machine(node);
        let (uid, boot_id, name) = (machine.unique("uid"), machine.unique("boot"), machine.name.clone());
        let visibilities = [Visibility::Watching; Monitor::ALL.len()];
        let health = Health { node_uid: uid.clone(), visibilities, ..Health::default() };
        let (labels, ready, is_new) = (machine.setup.labels.clone(), true, true);
        let new =
            Node { machine: name.clone(), name, uid, boot_id, labels, ready, is_new, created: now, ..Node::default() };
        (machine.power, machine.pool) = (Power::Up, pool.clone());
        self.happened(node, Happening::Joined(pool.unwrap_or_default()))?;
        if new.is_control_plane() {
            self.happened(node, Happening::RunsControlPlane)?;
        }
        self.edit(node, |facts| (facts.node, facts.health) = (Some(new), Some(health)));
        self.schedule(node)
    }

    fn repair(&mut self, node: usize) {
        let faults = self.stored(node).health.iter().flat_map(|health| health.faults.keys().cloned());
        self.machine(node).repaired = faults.collect();
    }

    pub(super) fn is_broken(&self, node: usize) -> bool {
        self.machines[node].broken_until.is_some_and(|until| self.now < until)
    }

    pub(super) fn delete_node(&mut self, node: usize) -> Outcome {
        self.end_workloads(node, |_| true)?;
        let machine = self.machine(node);
        machine.power = Power::Terminated;
        (machine.launched, machine.signals, machine.repaired) = Default::default();
        machine.changes.clear();
        self.cluster.edit(&name_of(node), |objects| {
            let facts = &mut objects.facts;
            (facts.node, facts.health, facts.work_pods, objects.statuses, objects.cleared) = Default::default();
        });
        self.happened(node, Happening::Deleted)
    }

    /// The scheduler is as quick as can be: a node that can take a workload has one.
    pub(super) fn schedule(&mut self, node: usize) -> Outcome {
        let is_free =
            |it: &Node| !it.state.unschedulable && it.state.taints.iter().all(|it| it.effect == "PreferNoSchedule");
        let is_idle = workloads(self.stored(node)).all(|pod| pod.gone_by.is_some());
        if self.machines[node].returns > 0 && self.node(node).is_none_or(|it| it.state.record.cordon.is_none()) {
            self.machine(node).returns = 0;
        }
        let takes_one = is_idle && self.node(node).is_some_and(|it| it.ready && is_free(it));
        if takes_one { self.add_workload(node) } else { Ok(()) }
    }

    /// Every workload tolerates the cordon and is slow to be Ready, since neither may exempt it from a drain.
    pub(super) fn add_workload(&mut self, node: usize) -> Outcome {
        if self.machines[node].is_pinned() && self.node(node).is_some_and(|it| it.state.record.cordon.is_some()) {
            self.machine(node).returns += 1;
            self.nudge();
        }
        let name = self.machine(node).unique("pod");
        let Machine { setup: NodeSetup { pod: shape, group, .. }, returns, .. } = &*self.machines[node];
        let stakes = Stakes {
            is_job: *shape == Shape::Job,
            is_protected: *shape == Shape::Protected,
            keeps_returning: *returns > 1,
        };
        let pod = Workload {
            id: PodId { namespace: "default".to_owned(), name: name.clone(), uid: name.clone() },
            // The time would tell apart states that are the same. Only that of a pod which comes back matters.
            created: if *returns > 0 { self.now } else { Timestamp::UNIX_EPOCH },
            job: stakes.is_job.then(|| group.as_deref().unwrap_or("job").into()),
            protection: stakes.is_protected.then_some(Protection { key: PROTECT, until: None }),
            gpus: if *shape == Shape::Pinned { Gpus::None } else { Gpus::Held(["GPU-0".to_owned()].into()) },
            tolerates_cordon: true,
            unready_since: Some(Timestamp::UNIX_EPOCH),
            ..Workload::default()
        };
        let mut all = self.stored(node).workloads.clone().unwrap_or_default();
        all.insert(pod.id.clone(), pod);
        self.write_workloads(node, all);
        self.happened(node, Happening::WorkloadArrived(name, stakes))
    }

    /// The terminating workloads go, and a pinned one is put back.
    pub(super) fn vacate(&mut self, node: usize) -> Outcome {
        self.end_workloads(node, |pod| pod.gone_by.is_some())?;
        let is_draining = self.node(node).is_some_and(|it| it.state.record.cordon.is_some());
        if !self.machines[node].is_pinned() || !is_draining || workloads(self.stored(node)).count() > 0 {
            return Ok(());
        }
        self.add_workload(node)
    }

    /// Kubernetes deletes the pods of a node that has been unreachable for five minutes. No kubelet ends them.
    pub(super) fn give_up_workloads(&mut self, node: usize) -> Outcome {
        let since = self.node(node).and_then(|it| it.not_ready_since.filter(|_| it.is_unreachable));
        let Some(at) = since.map(|since| since + minutes(5)).filter(|at| *at <= self.now) else { return Ok(()) };
        let mut all = self.stored(node).workloads.clone().unwrap_or_default();
        // A job tolerates it for ever.
        for pod in all.values_mut().filter(|pod| pod.job.is_none() && pod.gone_by.is_none()) {
            pod.gone_by = Some(at);
            if pod.protection.is_some() {
                // It is not we who end it any more.
                self.happened(node, Happening::WorkloadArrived(pod.id.name.clone(), Stakes::default()))?;
            }
        }
        self.write_workloads(node, all);
        Ok(())
    }

    pub(super) fn end_workloads(&mut self, node: usize, ends: impl Fn(&Workload) -> bool) -> Outcome {
        if !workloads(self.stored(node)).any(&ends) {
            return Ok(());
        }
        let all = self.stored(node).workloads.clone().unwrap_or_default();
        let (ended, left): (BTreeMap<_, _>, _) = all.into_iter().partition(|(_, pod)| ends(pod));
        self.write_workloads(node, left);
        ended.into_keys().try_for_each(|pod| self.happened(node, Happening::WorkloadGone(pod.name)))
    }

    pub(super) fn write_workloads(&mut self, node: usize, workloads: BTreeMap<PodId, Workload>) {
        let occupancy = Occupancy {
            is_busy: workloads.values().any(|pod| pod.gpus != Gpus::None),
            group: self.machines[node].setup.group.as_deref().filter(|_| !workloads.is_empty()).map(Into::into),
            ..Occupancy::default()
        };
        self.edit(node, |facts| (facts.workloads, facts.occupancy) = (Some(workloads), occupancy));
    }

    pub(super) fn run_pod(&mut self, node: usize, index: usize) -> Outcome {
        let Some((name, pod)) = live_pods(self.stored(node)).nth(index) else { return Ok(()) };
        let (name, pod) = (name.clone(), pod.clone());
        let is_broken = self.is_broken(node);
        let present = self.node(node).map(|node| node.boot_id.clone());
        let Launched { run, boot, is_late } = self.machines[node].launched[&name].clone();
        let stage = matches!(run.task, Task::Verify { .. }).then_some(Stage::Config);
        let failed = |killed| PodPhase::Failed { stage, cause: "it broke".to_owned(), killed };
        let phase = match &run.reboot {
            _ if pod.leaving => None,
            _ if boot.is_some() && boot != present => Some(failed(true)),
            // It refuses to act in any other boot.
            Some(reboot) if Some(&reboot.from) != present.as_ref() => Some(PodPhase::Succeeded),
            Some(_) if is_broken => Some(failed(false)),
            _ if pod.is_pending() => Some(PodPhase::Running),
            _ if is_broken => Some(failed(false)),
            _ => Some(PodPhase::Succeeded),
        };
        match (&phase, &run.task) {
            (Some(PodPhase::Succeeded), Task::ResetGpus(_)) => self.repair(node),
            (Some(PodPhase::Succeeded), Task::Stage { package, stage, .. }) if *stage != Stage::PostInterrupt => {
                *self.machine(node).changes.entry(format!("{}/{}", run.claim, package.name)).or_default() += 1;
            }
            _ => {}
        }
        let machine = self.machine(node);
        if phase == Some(PodPhase::Running) {
            machine.launched.entry(name.clone()).and_modify(|it| it.boot = present);
            if run.reboot.is_some() {
                machine.power = Power::ToldToReboot;
                let intent = machine.intent(&run.claim, Some(&run.task));
                // No guard stops a pod that is created after its run has been given up, and nobody counts its reboot.
                let storing = self.in_flight.get(&node).map(|it| &it.call.decision.plan.state);
                let mut states = self.node(node).map(|node| &node.state).into_iter().chain(storing);
                if !is_late || self.node(node).is_some() && states.all(|state| state.record.runs.contains_key(&name)) {
                    self.happened(node, Happening::Rebooted(intent))?;
                }
            }
        } else {
            machine.launched.remove(&name);
            self.happened(node, Happening::DisruptivePodEnded(name.clone()))?;
        }
        if phase == Some(failed(false)) {
            self.nudge();
        }
        let changed = if phase == Some(PodPhase::Running) { pod.changed } else { self.now };
        self.edit(node, |facts| match phase {
            Some(phase) => _ = facts.work_pods.insert(name, WorkPod { phase, changed, ..pod }.into()),
            None => _ = facts.work_pods.remove(&name),
        });
        Ok(())
    }

    /// The provider, or a person, acts on the machine from outside.
    pub(super) fn signal(&mut self, node: usize, claim: &ClaimId, terminate: bool) -> Outcome {
        let machine = self.machine(node);
        if matches!(machine.power, Power::ToldToEnd | Power::Terminated) {
            return Ok(());
        }
        machine.power = if terminate { Power::ToldToEnd } else { Power::ToldToReboot };
        let intent = if terminate { claim.to_string() } else { machine.intent(claim, None) };
        self.happened(node, Happening::Rebooted(intent))
    }

    pub(super) fn power(&mut self, node: usize) -> Outcome {
        if self.node(node).is_none() {
            self.nudge();
            return self.register(node);
        }
        let machine = self.machine(node);
        let before = machine.power;
        machine.power = match before {
            Power::ToldToReboot | Power::Hung | Power::Off => Power::Rebooting,
            Power::ToldToEnd | Power::Terminated => Power::Terminated,
            Power::Up | Power::Unreachable | Power::Rebooting => Power::Up,
        };
        let (ready, boot) = (machine.power == Power::Up, (before == Power::Rebooting).then(|| machine.unique("boot")));
        if matches!(before, Power::Rebooting | Power::ToldToEnd) {
            // A reboot pod that has yet to start does nothing in another boot.
            let is_over = |it: &Launched| it.boot.is_some() || it.run.reboot.is_some();
            let running = machine.launched.iter().filter(|(_, it)| is_over(it)).map(|(name, _)| name.clone());
            let ended: Vec<_> = running.chain(std::mem::take(&mut machine.signals).into_keys()).collect();
            self.repair(node);
            ended.into_iter().try_for_each(|name| self.happened(node, Happening::DisruptivePodEnded(name)))?;
        }
        if ready {
            // Its kubelet ends the pods that were deleted while it was away.
            let now = self.now;
            self.end_workloads(node, |pod| pod.gone_by.is_some_and(|it| it <= now))?;
        }
        // A rollout that was complete when a person released the node starts again too.
        let starts_again = boot.is_some() && self.cluster.config().settings.reapply_on_reboot;
        let has_booted = boot.is_some();
        self.edit_node(node, starts_again.then_some(Happening::Resumed), |node| {
            // A node that was dead stays so until it is back.
            (node.ready, node.is_unreachable) = (ready, node.is_unreachable && !ready);
            node.not_ready_since.take_if(|_| ready);
            boot.into_iter().for_each(|boot| node.boot_id = boot);
        })?;
        if has_booted { self.start_driver_pod(node) } else { Ok(()) }
    }

    /// An uncordon that gets past admission is the same to the operator as a person's.
    fn start_driver_pod(&mut self, node: usize) -> Outcome {
        let Some(state) = self.node(node).map(|it| &it.state).filter(|state| state.unschedulable) else {
            return Ok(());
        };
        match self.machines[node].setup.uncordons_at_boot {
            Some(Admission::Enforced) if state.record.has_node_out() => Ok(()),
            Some(_) => self.uncordon(node),
            None => Ok(()),
        }
    }

    pub(super) fn set_gpu_visibility(&mut self, node: usize, visibility: Visibility) {
        self.edit(node, |facts| {
            facts.health.iter_mut().for_each(|it| it.visibilities[Monitor::Gpu as usize] = visibility)
        });
    }

    pub(super) fn heal(&mut self, node: usize) {
        let is_broken = self.is_broken(node);
        let machine = self.machine(node);
        let repaired = std::mem::take(&mut machine.repaired);
        let relapse = machine.has_lasting_fault.then(|| machine.unique("fault"));
        let Facts { health: Some(mut health), node: Some(Node { boot_id, .. }), .. } = self.stored(node).clone() else {
            return;
        };
        let cured = health.faults.extract_if(.., |id, _| !is_broken && repaired.contains(id)).last();
        if let Some(((_, fault), id)) = cured.zip(relapse) {
            health.faults.insert(id.clone(), Fault { id, boot_id: boot_id.clone(), ..fault });
        }
        health.faults.values_mut().for_each(|fault| fault.from_earlier_boot = fault.boot_id != boot_id);
        self.edit(node, |facts| facts.health = Some(health));
    }

    pub(super) fn oblige(&mut self, node: usize) -> Outcome {
        let Facts { delegates, requests, node: object, .. } = self.stored(node).clone();
        let drain = object.and_then(|it| it.state.record.delegated_drain).map(|drain| drain.id);
        for (id, _) in delegates.into_iter().filter(|(_, delegate)| is_open(delegate)) {
            if drain.as_ref() == Some(&id) {
                self.end_workloads(node, |_| true)?;
            } else {
                self.repair(node);
            }
            self.edit(node, |facts| _ = facts.delegates.insert(id.clone(), delegate(&id, "True")));
        }
        for (id, mut request) in requests.into_iter().filter(|(id, request)| awaits_actor(id, request)) {
            if id.kind == RequestKind::External {
                request.verdict = Some(Ok(()));
                self.repair(node);
            } else {
                request.progress = Some(RequestProgress::Issued("by hand".to_owned()));
                self.signal(node, &id.claim(), id.kind == RequestKind::Terminate)?;
            }
            self.edit(node, |facts| _ = facts.requests.insert(id, request));
        }
        Ok(())
    }
}
