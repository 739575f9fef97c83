//! Telling the checker what the operator's writes amount to.

use std::collections::{BTreeMap, BTreeSet};

use haulout_checker::invariants::{Actor, Consent, Happening, Terms};
use haulout_controller::Decision;
use haulout_controller::memory::Objects;
use haulout_planner::*;

use super::host::Power;
use super::leader::InFlight;
use super::{Outcome, World};

/// What the record keeps the node for or starts work for, apart from the runs that `earlier` has.
fn causes(record: &Record, earlier: Option<&Record>, config: &Config) -> Vec<String> {
    let holds = record.holds.iter().filter(|(_, hold)| hold.outage).map(|(claim, _)| claim);
    let runs = record.runs.iter().filter(|(name, _)| earlier.is_some_and(|it| !it.runs.contains_key(*name)));
    let claims = holds.chain(runs.map(|(_, run)| &run.claim)).map(|claim| match claim {
        ClaimId::Rollout(name) => format!("{claim} at {}", config.rollouts.get(name).map_or("", |it| &it.revision)),
        // Each loan, upgrade and gate is a claim of its own.
        ClaimId::Partner | ClaimId::DriverUpgrade | ClaimId::HealthGate => {
            format!("{claim} since {:?}", record.holds.get(claim).map(|hold| hold.since))
        }
        claim => claim.to_string(),
    });
    let incident = record.incident.iter().flat_map(|it| it.faults.keys().cloned().chain([it.claim().to_string()]));
    claims.chain(incident).collect()
}

/// The keys of the taints that keep pods off for a person or a claim. Those that guard a new node take no slot.
fn barring(state: &NodeState) -> BTreeSet<&String> {
    let is_guard = |key: &str| [FINISHING_TAINT, UNVALIDATED_TAINT].contains(&key) || RUNTIME_TAINTS.contains(&key);
    state.taints.iter().filter(|it| it.effect != "PreferNoSchedule" && !is_guard(&it.key)).map(|it| &it.key).collect()
}

fn admitted(state: &NodeState) -> BTreeSet<&String> {
    let claims = state.record.holds.keys().filter(|claim| state.record.has_admitted(claim));
    claims.filter_map(|claim| if let ClaimId::Rollout(name) = claim { Some(name) } else { None }).collect()
}

fn happenings(old: &NodeState, new: &NodeState, config: &Config) -> Vec<Happening> {
    let mut happenings = Vec::from_iter(old.resume.then_some(Happening::Resumed));
    if old.released_by_hand() {
        happenings.extend(causes(&old.record, None, config).into_iter().map(Happening::Cancelled));
    }
    happenings.extend(causes(&new.record, Some(&old.record), config).into_iter().map(Happening::Served));

    let (had, has) = (admitted(old), admitted(new));
    happenings.extend(had.difference(&has).map(|rollout| Happening::Discharged((*rollout).clone())));
    for rollout in has.difference(&had).filter_map(|name| config.rollouts.get(*name)) {
        let budget = match rollout.budget {
            Some(Allowance::Count(count)) if rollout.deployment.is_none() => count,
            _ => usize::MAX,
        };
        happenings.push(Happening::Admitted { rollout: rollout.name().to_owned(), budget });
    }

    let (had, has) = (barring(old), barring(new));
    happenings.extend(has.difference(&had).map(|key| Happening::Tainted(Actor::Operator, (*key).clone())));
    happenings.extend(match (old.unschedulable, new.unschedulable) {
        // A rollout asked for this one, and it is for somebody else to lift.
        _ if new.runtime_cordon > old.runtime_cordon => Some(Happening::Cordoned(Actor::Person)),
        (false, true) => Some(Happening::Cordoned(Actor::Operator)),
        (true, false) => Some(Happening::Uncordoned(Actor::Operator)),
        _ => None,
    });
    happenings.extend(had.difference(&has).map(|key| Happening::Untainted(Actor::Operator, (*key).clone())));
    if new.record.drained {
        happenings.push(Happening::Drained);
    }
    if !new.record.holds.values().any(|hold| hold.outage && !hold.passive) {
        happenings.push(Happening::LetGo);
    }
    happenings
}

/// Whether no kubelet could end the node's pods: it is unreachable, and it is known to be off, `notReadyTimeout` is
/// over, or they were deleted and none is protected from that.
fn are_stranded(Decision { facts, now, plan, .. }: &Decision) -> bool {
    let Some(node) = facts.node.as_ref().filter(|node| node.is_unreachable) else { return false };
    let timeout = facts.config.policy_for(&node.labels).and_then(|it| it.drain.not_ready_timeout);
    let may_end_protected = Terms::of(facts, None, *now).consent >= Consent::Jobs;
    let is_given_up = |pod: &Workload| pod.gone_by.is_some() && (pod.protection.is_none() || may_end_protected);
    node.not_ready_since.zip(timeout).is_some_and(|(since, timeout)| now.duration_since(since) >= timeout)
        || plan.state.has_taint(&Taint::out_of_service())
        || facts.workloads.iter().flat_map(BTreeMap::values).all(is_given_up)
}

impl World {
    /// The Node's guarded write has landed.
    pub(super) fn witness_store(&mut self, sent: &InFlight, before: &Objects) -> Outcome {
        let (node, now) = (sent.node, self.now);
        let Decision { node: name, facts, plan, .. } = &*sent.call.decision;
        let Some((old, new)) = before.facts.node.as_ref().zip(self.node(node).cloned()) else { return Ok(()) };
        // A provider that outlasts a signal's deadline is no longer waited for.
        let overdue = self.machines[node].signals.iter().filter(|(_, deadline)| deadline.is_some_and(|it| it <= now));
        let mut all: Vec<_> = overdue.map(|(signal, _)| Happening::DisruptivePodEnded(signal.clone())).collect();
        all.extend(happenings(&old.state, &plan.state, &facts.config));
        let (shown, earlier) = (&sent.call.snapshot.statuses, &before.statuses);
        for (rollout, status) in shown.iter().filter(|(rollout, status)| earlier.get(*rollout) != Some(status)) {
            all.push(Happening::Shown { object: format!("rollout/{rollout}"), status: status.as_str().to_owned() });
        }

        if plan.state.record.incident.iter().any(|it| it.not_ready_fault().is_some()) {
            all.push(Happening::Dead);
        }
        // The status need not change when a parked machine has a new Node.
        if facts.is_outside_budget() && plan.state.record.cordon.is_some() {
            all.push(Happening::Parked);
        }
        if plan.state.has_taint(&Taint::out_of_service()) && !old.state.has_taint(&Taint::out_of_service()) {
            all.push(Happening::Fenced { has_stopped: self.machines[node].was_off });
        }

        let handed_over = Taint::no_schedule(EXTERNAL_TAINT);
        if plan.state.has_taint(&handed_over) && !old.state.has_taint(&handed_over) {
            self.witness_go_ahead(sent, EXTERNAL_TAINT)?;
        }

        if sent.call.decision.begins_maintenance() {
            self.witness_go_ahead(sent, "a maintenance")?;
        }
        self.check_maintenance(node, &old.state.record, &plan.state.record)?;

        let was_out = self.checker.is_out(name);
        let is_admitted = all.iter().any(|happening| matches!(happening, Happening::Admitted { .. }));
        let policy = facts.config.policy_for(&old.labels);
        self.checker.terms = Terms::of(facts, policy.map(|policy| self.budget(policy)), now);
        all.into_iter().try_for_each(|happening| self.checker.observe_with(name, happening, &sent.leeway))?;

        let is_others =
            sent.is_late || plan.state.runtime_cordon > old.state.runtime_cordon || old.state.released_by_hand();
        self.witness_availability(node, &new)?;
        let is_taken = is_admitted || !was_out && self.checker.is_out(name);
        self.late.iter_mut().filter(|_| is_taken).for_each(|late| late.overlook(node));
        // A faulty node goes whatever others have taken out, so it may fill the room that planned work has just seen.
        if is_taken && self.checker.terms.is_faulty {
            let is_planned = |it: &&mut InFlight| !Terms::of(&it.call.decision.facts, None, now).is_faulty;
            self.in_flight.values_mut().filter(is_planned).for_each(|it| it.overlook(node));
        }
        if is_taken && is_others {
            self.surprise(node);
        }
        self.schedule(node)
    }

    /// The budget that a decision knew, unless it has been raised since.
    fn budget(&self, known: &Policy) -> usize {
        let policies = self.cluster.config().policies.get(&known.name).into_iter().chain([known]);
        policies.map(|policy| policy.max_unavailable.of(self.pool_size(policy))).max().unwrap_or_default()
    }

    fn pool_size(&self, policy: &Policy) -> usize {
        match policy.max_unavailable {
            Allowance::Count(_) => self.nodes(),
            Allowance::Percent(_) => self.machines.iter().filter(|it| it.pool.as_ref() == Some(&policy.name)).count(),
        }
    }

    /// A cancelled node keeps its slot from the uncordon until its work has ended.
    pub(super) fn witness_availability(&mut self, node: usize, Node { ready, state, .. }: &Node) -> Outcome {
        // A test is withdrawn at once, so it keeps no place in a batch.
        for rollout in admitted(state).into_iter().filter(|_| state.released_by_hand()) {
            let claim = ClaimId::Rollout(rollout.clone());
            if !state.record.runs.values().any(|run| run.claim == claim && run.task.changes_host()) {
                self.happened(node, Happening::Discharged(rollout.clone()))?;
            }
        }
        let is_finishing = state.is_finishing() || state.released_by_hand() && !state.record.runs.is_empty();
        self.happened(node, Happening::Unavailable { is_down: !ready, is_barred: is_finishing })
    }

    pub(super) fn witness_eviction(&mut self, sent: &InFlight, pod: &PodId) -> Outcome {
        let Decision { node, facts, .. } = &*sent.call.decision;
        let policy = facts.node.as_ref().and_then(|node| facts.config.policy_for(&node.labels));
        // A drain that began under a larger budget is finished. So is one whose leader has been deposed since.
        let budget = policy.map(|it| self.budget(it).max(self.machines[sent.node].most_out));
        self.checker.terms = Terms::of(facts, budget.filter(|_| !sent.is_late), self.now);
        self.checker.observe_with(node, Happening::WorkloadEvicted(pod.name.clone()), &sent.leeway)?;
        // An eviction that lands late does not begin a drain that has been given up.
        let is_at_work = |node: &Node| node.state.record.holds.values().any(|hold| hold.outage && !hold.passive);
        if sent.is_late && !self.node(sent.node).is_some_and(is_at_work) {
            self.happened(sent.node, Happening::LetGo)?;
        }
        Ok(())
    }

    /// Work that must have the node to itself begins.
    pub(super) fn witness_work(&mut self, sent: &InFlight, name: &str) -> Outcome {
        let created = Happening::DisruptivePodCreated(name.to_owned());
        // Another controller's drain is taken at its word for as long as the cordon stands.
        let mut leeway = sent.leeway.clone();
        leeway.was_drained |= sent.call.decision.plan.state.record.delegated_drain.as_ref().is_some_and(|it| it.done);
        leeway.was_drained |= are_stranded(&sent.call.decision) || self.machines[sent.node].power == Power::Off;
        // The manual lets a reset leave the pods that have no GPU, if the policy says so.
        let Decision { facts, plan, .. } = &*sent.call.decision;
        let is_partial =
            facts.config.policies.values().any(|policy| policy.drain.partial) && plan.state.record.reset.is_some();
        // So does a driver upgrade.
        let is_partial =
            is_partial || plan.state.record.open_maintenance().is_some_and(|it| it.claim == ClaimId::DriverUpgrade);
        leeway.was_drained |= is_partial && self.machines[sent.node].is_pinned();
        // Nobody knows of a late pod, and so nobody waits for the monitors after it.
        self.checker.terms = if sent.is_late { Terms::default() } else { Terms::of(facts, None, self.now) };
        self.checker.observe_with(&sent.call.decision.node, created, &leeway)?;
        // Whoever leads now may have given the work up, and cannot know that it is on its way.
        if sent.is_late {
            self.happened(sent.node, Happening::DisruptivePodEnded(name.to_owned()))?;
        }
        Ok(())
    }

    /// Somebody else is told that the node is theirs to work on. When they stop is up to them.
    pub(super) fn witness_go_ahead(&mut self, sent: &InFlight, name: &str) -> Outcome {
        self.witness_work(sent, name)?;
        self.happened(sent.node, Happening::DisruptivePodEnded(name.to_owned()))
    }
}
