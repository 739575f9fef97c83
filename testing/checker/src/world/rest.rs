//! A world at rest. It must be settled, and must say what it waits for. Once a person has done as it says, it must end.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use haulout_checker::invariants::{self, Violation};
use haulout_controller::memory::Output;
use haulout_controller::{ApiRequest, Decision};
use haulout_planner::*;

use super::disturbance::PERSONS_TAINT;
use super::host::Power;
use super::leader::describe;
use super::{Outcome, World};

type Reasons = BTreeMap<ClaimId, Reason>;

impl World {
    pub(super) fn attend(&mut self) -> Outcome {
        self.refresh_histories()?;
        self.publish();
        self.check_restart()?;
        let fleet = self.cluster.fleet();
        let facts: Vec<_> = self.machines.iter().filter_map(|machine| fleet.facts(&machine.name)).collect();
        let reasons: Vec<_> = facts.iter().map(|facts| plan(facts, self.now).reasons).collect();
        let summaries = self.cluster.config().rollouts.keys().filter_map(|name| fleet.summary(name));
        let stopped = summaries.filter(|summary| summary.compartments.iter().any(|it| it.is_stopped));
        let stopped: Vec<_> = stopped.map(|summary| summary.rollout.name().to_owned()).collect();
        invariants::at_rest(&facts.into_iter().zip(&reasons).collect::<Vec<_>>(), !stopped.is_empty())?;
        self.check_record()?;

        self.nudge();
        let mut has_acted = self.attend_to_fleet(&stopped, &reasons);
        for (node, reasons) in reasons.iter().enumerate() {
            has_acted |= self.attend_to_node(node, reasons)?;
        }
        self.is_over = !has_acted;
        for (machine, reasons) in self.machines.iter().zip(reasons).filter(|_| !has_acted) {
            if let Some((claim, reason)) = reasons.iter().find(|(_, reason)| reason.status() != Status::Complete) {
                let (node, claim, reason) = (machine.name.clone(), claim.to_string(), reason.to_string());
                return Err(Violation::Stuck { node, claim, reason });
            }
        }
        Ok(())
    }

    /// A new leader must find nothing to write, unless it gives a node its turn in a rollout. Who has been in the open
    /// batch is not stored, nor whose turn it is to wait for the pool, so it may see room where the last leader saw none.
    fn check_restart(&self) -> Outcome {
        let mut successor = self.successor();
        let outputs = std::iter::from_fn(|| successor.poll(self.now));
        let calls: Vec<_> =
            outputs.filter_map(|it| if let Output::Call(call) = it { Some(call) } else { None }).collect();
        let calls: Vec<_> = calls.into_iter().filter(|call| call.request != ApiRequest::ReadPower).collect();
        // Of two nodes that overdraw a budget and have lost no pod, either may be the one too many.
        let was_overdrawn = |node: &str| self.cluster.fleet().facts(node).is_some_and(|facts| facts.grants.overdrawn);
        let is_swap = calls.iter().any(|call| was_overdrawn(&call.decision.node));
        let admits = |Decision { facts, plan, node, .. }: &Decision| {
            facts.grants.batches.keys().any(|name| plan.state.record.has_admitted(&ClaimId::Rollout(name.clone())))
                || !facts.grants.waits.is_empty()
                || facts.grants.displaced
                || is_swap && (facts.grants.overdrawn || was_overdrawn(node))
        };

        // That node's turn can also change what the others wait for.
        let is_turn = calls.iter().any(|call| admits(&call.decision));
        let only_reports = |it: &Decision| it.facts.node.as_ref().is_some_and(|node| node.state == it.plan.state);
        match calls.iter().find(|it| !(admits(&it.decision) || is_turn && only_reports(&it.decision))) {
            Some(call) => Err(Violation::WriteAtRest { node: call.decision.node.clone(), write: describe(call) }),
            None => Ok(()),
        }
    }

    /// False if there was nothing to do.
    fn attend_to_fleet(&mut self, stopped: &[String], reasons: &[Reasons]) -> bool {
        let (config, now) = (self.cluster.config().clone(), self.now);
        for (name, rollout) in &config.rollouts {
            let mut own = reasons.iter().filter_map(|reasons| reasons.get(&rollout.claim()));
            if rollout.paused {
                self.edit_rollout(name, |rollout| rollout.paused = false);
            } else if rollout.deleting && own.clone().all(|reason| *reason == Reason::COMPLETE) {
                self.statuses.remove(name);
                self.cluster.set_rollout(name, None);
            } else if own.any(|reason| matches!(reason, Reason::Person(Person::Failed { .. }))) {
                self.edit_rollout(name, |rollout| rollout.revision.push('+'));
            }
        }
        if config.nvsentinel.is_some() {
            self.cluster.set_nvsentinel(None);
        }
        let fleet = self.cluster.fleet_mut();
        for name in stopped {
            let batches = self.statuses[name].1.keys().map(|compartment| (compartment.clone(), BatchState::default()));
            fleet.override_batches(name, &batches.collect());
        }
        let tripped: Vec<_> =
            fleet.config().breakers.clone().into_iter().filter(|(_, breaker)| breaker.tripped).collect();
        tripped.iter().for_each(|(name, _)| fleet.set_breaker(name, Some(Breaker::closed(now))));
        config != *self.cluster.config() || !stopped.is_empty() || !tripped.is_empty()
    }

    /// False if there was nothing to do.
    fn attend_to_node(&mut self, node: usize, reasons: &Reasons) -> Outcome<bool> {
        // Any change makes a copy, since these are shared.
        let (before, objects) = (Rc::clone(&self.machines[node]), Arc::clone(self.objects(node)));
        let Some(Node { state, ignored, .. }) = &objects.facts.node else { return Ok(false) };
        if before.power == Power::Terminated {
            return self.delete_node(node).map(|()| true);
        }
        if before.is_dead() {
            return self.power(node).map(|()| true);
        }
        self.finish_hardware_repair(node);
        self.finish_maintenance(node);
        self.upgrade_driver(node, false)?;
        if state.record.verifications.values().any(|it| !it.findings.is_empty() && it.pending.is_empty()) {
            self.verify(node, false)?;
        }
        if self.is_broken(node) {
            self.machine(node).broken_until = None;
        }
        if before.has_lasting_fault {
            self.machine(node).has_lasting_fault = false;
        }
        if objects.facts.faults().is_some_and(|faults| !faults.is_empty()) {
            self.recover(node);
        }
        self.edit(node, |facts| {
            facts.user_requests.retain(|_, it| !it.is_finished() && !matches!(it.spec, UserRequestSpec::Hold(_)))
        });
        if reasons.values().any(|reason| !reason.blockers().is_empty()) {
            self.end_workloads(node, |_| true)?;
        }
        if *ignored {
            self.edit_node(node, None, |node| node.ignored = false)?;
        }
        if state.has_taint(&Taint::no_schedule(PERSONS_TAINT)) {
            self.untaint(node, PERSONS_TAINT)?;
        }
        let is_stuck =
            reasons.values().any(|reason| matches!(reason, Reason::Person(Person::CustomDrainFailed { .. })));
        if state.unschedulable && (is_stuck || state.record.cordon.is_none_or(|cordon| !cordon.ours)) {
            self.uncordon(node)?;
        }
        let asks_for_resume = |(claim, reason): (_, &Reason)| reason.advice(claim, "").fix == Some(Fix::ResumeNode);
        if reasons.iter().any(asks_for_resume) || state.record.test_faults().next().is_some() {
            self.set_gpu_visibility(node, Visibility::Watching);
            self.edit_node(node, None, |node| node.state.resume = true)?;
        }
        Ok(!Rc::ptr_eq(&before, &self.machines[node]) || !Arc::ptr_eq(&objects, self.objects(node)))
    }
}
