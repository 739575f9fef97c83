//! The leader's loop, as in the operator's `engine.rs` and `index.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use haulout_planner::{Decision, Delegate, Facts, Fleet, Rollout, Urgency};

use super::executor::{Ending, Execution};
use super::store::{Kind, Shown, Update, Watches};
use super::{BACK_OFF, World, index_of, name_of};

/// All that a crash loses.
#[derive(Clone, Hash)]
pub struct Leader {
    pub fleet: Fleet,
    pub watches: Watches,
    pub executions: BTreeMap<usize, Execution>,
    /// By node, as of the version of it that `fleet` has.
    shown: Vec<Shown>,
    watched_workloads: BTreeSet<usize>,
    watched_delegates: BTreeSet<(usize, String)>,
}

impl Leader {
    pub fn watch(&mut self, node: usize, update: Update, is_surprise: bool) {
        if let Some(update) = self.watches.hold_back(node, update, is_surprise) {
            self.index(node, &update);
        }
    }

    pub fn deliver_one(&mut self, kind: Kind) {
        self.watches.take_one(kind).into_iter().for_each(|event| self.index(event.node, &event.update));
    }

    pub fn catch_up(&mut self, kind: Kind) {
        self.watches.take_all(kind).into_iter().for_each(|event| self.index(event.node, &event.update));
    }

    fn index(&mut self, node: usize, update: &Update) {
        let name = name_of(node);
        match update {
            Update::Rollout(name, rollout) => return self.fleet.set_rollout(name, rollout.as_deref().cloned()),
            Update::Policy(policy) => return self.fleet.set_policy(&policy.name, Some(*policy.clone())),
            Update::Delegate(id, _) if !self.watched_delegates.contains(&(node, id.clone())) => return,
            Update::Workloads(_, tenancy) if !self.watched_workloads.contains(&node) => {
                if self.fleet.facts(&name).is_some_and(|facts| facts.tenancy != *tenancy) {
                    self.fleet.observe(&name, |facts| facts.tenancy = tenancy.clone());
                }
                return;
            }
            Update::Node(_, shown) => self.shown[node].clone_from(shown),
            Update::Incident(name, _, past) => self.fleet.set_past(name, Some(past.clone())),
            _ => {}
        }
        self.fleet.observe(&name, |facts| update.apply(facts));
    }

    /// Watches the resources that the record names, stored or planned, and no others.
    fn sync_delegates(&mut self, node: usize, Decision { node: name, facts, plan, .. }: &Decision, stored: &Facts) {
        let records = facts.node.iter().map(|node| &node.state.record).chain([&plan.state.record]);
        let wanted: BTreeSet<_> = records.flat_map(|record| record.delegated.keys()).collect();
        for id in facts.delegates.keys().filter(|id| !wanted.contains(id)) {
            self.watched_delegates.remove(&(node, id.clone()));
            self.fleet.observe(name, |facts| _ = facts.delegates.remove(id));
        }
        for id in wanted {
            if self.watched_delegates.insert((node, id.clone())) {
                let found = stored.delegates.get(id).cloned().unwrap_or(Delegate::Absent);
                self.watch(node, Update::Delegate(id.clone(), found), false);
            }
        }
    }
}

impl World {
    pub(super) fn elect(&mut self) {
        let config = &self.config;
        let mut fleet = Fleet::new(config.settings.clone());
        fleet.set_rival_repairer(config.rival_repairer.clone());
        config.breakers.iter().for_each(|(name, breaker)| fleet.set_breaker(name, Some(breaker.clone())));
        config.policies.iter().for_each(|(name, policy)| fleet.set_policy(name, Some(policy.clone())));
        config.rollouts.iter().for_each(|(name, rollout)| fleet.set_rollout(name, Some(Rollout::clone(rollout))));
        self.statuses.iter().for_each(|(name, (admitted, batches))| fleet.restore(name, *admitted, batches));
        for machine in &self.machines {
            let listed = Facts { workloads: None, delegates: BTreeMap::new(), ..machine.stored.clone() };
            fleet.observe(&machine.name, |facts| *facts = listed);
            machine.past.iter().for_each(|(name, past)| fleet.set_past(name, Some(past.clone())));
        }
        self.leader = Some(Leader {
            fleet,
            watches: Watches::default(),
            executions: BTreeMap::new(),
            shown: self.machines.iter().map(|machine| machine.shown.clone()).collect(),
            watched_workloads: BTreeSet::new(),
            watched_delegates: BTreeSet::new(),
        });
    }

    /// Takes every decision that is due. Those that need a request become executions.
    pub(super) fn dispatch(&mut self) {
        let Some(leader) = &mut self.leader else { return };
        loop {
            let Some(decision) = leader.fleet.next_decision(self.now, Urgency::Planned) else {
                let is_wanted = leader.fleet.wants_survey();
                if is_wanted == leader.fleet.config().has_survey {
                    break;
                }
                leader.fleet.set_has_survey(is_wanted);
                continue;
            };
            let node = index_of(&decision.node);
            let stored = &self.machines[node].stored;
            if decision.plan.blind {
                if leader.watched_workloads.insert(node) {
                    leader.watches.forget(Kind::Workload, node);
                    let listed = stored.workloads.clone().unwrap_or_default();
                    leader.watch(node, Update::Workloads(listed, stored.tenancy.clone()), false);
                }
                leader.fleet.abandoned(&decision);
                continue;
            }
            if !decision.plan.watches_workloads && leader.watched_workloads.remove(&node) {
                leader.fleet.observe(&decision.node, |facts| (facts.workloads, facts.refusals) = Default::default());
            }
            leader.sync_delegates(node, &decision, stored);
            match Execution::begin(node, decision, &leader.shown[node], &leader.watches) {
                Ok(execution) => {
                    leader.executions.insert(node, execution);
                    self.stirred.0.push(node);
                }
                Err(decision) => leader.fleet.applied(Rc::unwrap_or_clone(decision)),
            }
        }
        if self.config.breakers != leader.fleet.config().breakers {
            Rc::make_mut(&mut self.config).breakers = leader.fleet.config().breakers.clone();
        }
    }

    pub(super) fn executed(&mut self, Execution { node, decision, findings, .. }: Execution, ending: Ending) {
        let Some(leader) = &mut self.leader else { return };
        leader.watches.take_answers(node).iter().for_each(|event| leader.index(node, &event.update));
        let (fleet, now) = (&mut leader.fleet, self.now);
        if findings != Default::default() {
            fleet.observe(&decision.node, |facts| {
                facts.refusals.extend(findings.refusals);
                facts.answers.extend(findings.answers.into_iter().map(|(id, answer)| (id, (now, answer))));
                for (id, found) in findings.delegates {
                    let known = facts.delegates.get_mut(&id);
                    if let Some(known) = known.filter(|known| [&**known, &found].contains(&&Delegate::Absent)) {
                        *known = found;
                    }
                }
            });
        }
        match ending {
            Ending::Applied => fleet.applied(Rc::unwrap_or_clone(decision)),
            Ending::Overtaken => fleet.abandoned(&decision),
            Ending::Failed => fleet.failed(Rc::unwrap_or_clone(decision), "it timed out", now + BACK_OFF),
        }
    }

    /// Brings the rollouts' statuses up to date. Between such moments they are stale, and a new leader makes do.
    pub(super) fn publish(&mut self) {
        let Some(leader) = &self.leader else { return };
        for summary in self.config.rollouts.keys().filter_map(|name| leader.fleet.summary(name)) {
            let batches = summary.compartments.iter().map(|it| (it.name.clone(), it.batches)).collect();
            self.statuses.insert(summary.rollout.name().to_owned(), (summary.admitted, batches));
        }
    }
}
