//! A rollout's claim on a node that it selects.

mod gate;
mod intake;
mod jobs;
mod lifecycle;
mod results;
mod runtime;
mod schedule;
mod sharing;

use self::lifecycle::{Host, Next};
pub(crate) use self::runtime::guard_new_node;
use self::schedule::{Scheduler, has_given_up};
pub(super) use self::sharing::{cure, required_first};
use super::{Claim, ask, fault};
use crate::planner::Pass;
use crate::{Allowance, ClaimId, Place, Reason, Rollout, Run, Status, Taint, Task, Urgency};

pub(super) struct RolloutClaim<'a> {
    rollout: &'a Rollout,
}

fn selecting<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Rollout> + use<'a> {
    let labels = &pass.node.labels;
    pass.facts.config.rollouts_in_order().into_iter().filter(|rollout| rollout.selector.matches(labels))
}

pub(super) fn derive<'a>(pass: &mut Pass<'a>) -> Vec<RolloutClaim<'a>> {
    let claims: Vec<_> = selecting(pass).map(|rollout| RolloutClaim { rollout }).collect();
    intake::run(pass, &claims);
    claims
}

pub(super) fn freeze(pass: &mut Pass, reason: &Reason) {
    for rollout in selecting(pass) {
        pass.plan.reasons.insert(rollout.claim(), reason.clone());
        let place = Place::Aside { failed: false, out: pass.node.state.unschedulable };
        pass.plan.standing.places.insert(rollout.name().to_owned(), place);
    }
}

impl RolloutClaim<'_> {
    fn unreadable<'n>(&self, pass: &Pass<'n>) -> Option<&'n String> {
        let stored =
            |key: &_| pass.node.state.entries.contains_key(key) || pass.node.unreadable_entries.contains_key(key);
        pass.node.unreadable_entries.get(&self.rollout.key.lineage().find(stored)?)
    }

    fn host(&self, pass: &Pass) -> Host {
        let mut host = Host {
            entries: pass.plan.state.entries_of(&self.rollout.key).cloned().unwrap_or_default(),
            installed: pass.record().installed.get(self.rollout.name()).cloned().unwrap_or_default(),
            deleting: self.rollout.deleting,
        };
        host.prune();
        host
    }

    fn store(&self, pass: &mut Pass, mut host: Host) {
        host.prune();
        let state = &mut pass.plan.state;
        if host.installed.is_empty() {
            state.record.installed.remove(self.rollout.name());
        } else {
            state.record.installed.insert(self.rollout.name().to_owned(), host.installed);
        }
        let has_changed =
            state.entries_of(&self.rollout.key).map_or(!host.entries.is_empty(), |had| *had != host.entries);
        // Inherited state is copied under the rollout's own prefix, once the rollout is ours to act on.
        if has_changed || !host.entries.is_empty() && self.rollout.halted.is_none() {
            state.entries.insert(self.rollout.key.clone(), host.entries);
        }
    }

    fn is_done(&self, host: &Host) -> bool {
        self.rollout.packages.iter().all(|package| host.next(package) == Next::Done)
            && host.stranded(&self.rollout.packages).is_none()
    }

    fn is_resumed(&self, pass: &Pass) -> bool {
        pass.node.state.resume || pass.node.state.resumed_rollouts.contains(self.rollout.name())
    }

    fn is_unfinished(&self, pass: &Pass) -> bool {
        let is_halted = self.rollout.halted.is_some() && !self.rollout.deleting;
        self.unreadable(pass).is_some() || is_halted || !self.is_done(&self.host(pass))
    }

    /// Its runs, other than tests.
    fn steps(&self, pass: &Pass) -> impl Iterator<Item = (String, Run)> + use<> {
        pass.runs_of(&self.id()).into_iter().filter(|(_, run)| run.task.changes_host())
    }

    fn failure(&self, pass: &Pass) -> Option<Reason> {
        let (pod, run) = self.steps(pass).find(|(_, run)| has_given_up(pass, run))?;
        Some(Reason::Failed { pod, cause: run.failure?.cause })
    }

    /// Whether nothing but its turn stands in its way.
    fn can_go_on(&self, pass: &Pass) -> bool {
        self.unreadable(pass).is_none()
            && self.failure(pass).is_none()
            && self.harm(pass).is_none()
            && self.hindrance(pass, &self.host(pass)).is_none()
    }

    /// What keeps the rollout from starting anything here, other than its turn. Those that need a person outrank
    /// those that clear themselves, so the answer never depends on where the node is in a queue.
    fn hindrance(&self, pass: &Pass, host: &Host) -> Option<Reason> {
        let (rollout, node) = (self.rollout, pass.node);
        // A claim's own taint goes with it, so that claim is what the rollout waits for.
        let is_ours = |taint: &Taint| {
            let mut recorded = node.state.record.taints.iter().chain(&pass.record().taints);
            recorded.any(|applied| !applied.pre_existing && applied.taint.takes_place_of(taint))
        };
        let mut taints =
            node.state.taints.iter().filter(|taint| taint.key != pass.settings().runtime_taint.key && !is_ours(taint));
        let untolerated = taints.find(|taint| taint.bars_work(&rollout.tolerations));
        let dependency =
            rollout.packages.iter().filter(|package| host.next(package) != Next::Done).find_map(|package| {
                let mut needed = rollout.packages.iter().filter(|other| package.depends_on.contains(&other.name));
                let removed = needed.find(|other| host.removes(other))?;
                Some(Reason::DependencyUninstalled { package: package.name.clone(), dependency: removed.name.clone() })
            });
        let is_out = pass.record().keeps_out(&self.id());
        [
            rollout.paused.then_some(Reason::Paused),
            rollout.disabled.then_some(Reason::Disabled),
            pass.is_cancelled(&self.id()).then_some(Reason::Cancelled),
            rollout.halted.clone(),
            host.stranded(&rollout.packages).cloned().map(Reason::StillInstalled),
            node.ignored.then_some(Reason::Ignored),
            untolerated.cloned().map(Reason::Untolerated),
            (!node.ready && !is_out).then_some(Reason::NotReady),
            dependency.filter(|_| schedule::ready(rollout, host).is_empty()),
            ask::await_release(pass).err(),
            // A cure, or what a new node needs first, may be the very thing that the GPU Operator waits for.
            pass.await_gpu_operator().err().filter(|_| !self.is_cure(pass) && !pass.awaits_runtime()),
            fault::repair_first(pass).filter(|_| !self.is_cure(pass)).or_else(|| pass.lent.clone()).map(Reason::Behind),
        ]
        .into_iter()
        .flatten()
        .next()
    }

    /// The rollout that goes before this one. One that has the node finishes first, whatever its priority: it may
    /// hold the very budget that the other would wait for.
    fn predecessor(&self, pass: &Pass) -> Option<ClaimId> {
        let has_node = |other: &RolloutClaim| {
            pass.record().holds.get(&other.id()).is_some_and(|hold| !hold.waiting)
                && (other.is_unfinished(pass) || other.is_unproven(pass))
                && other.can_go_on(pass)
        };
        if let Some(holder) = selecting(pass).map(|rollout| RolloutClaim { rollout }).find(has_node) {
            return Some(holder.id()).filter(|holder| *holder != self.id());
        }
        // The rollouts before a cure wait for the very fault that it mends.
        if self.is_cure(pass) {
            return None;
        }
        let config = &pass.facts.config;
        let earlier = config.rollouts_in_order().into_iter().take_while(|other| other.key != self.rollout.key);
        let mut enabled = earlier.filter(|other| other.paused || !other.disabled);
        let unsatisfied = enabled.find(|rollout| {
            let other = RolloutClaim { rollout };
            rollout.barrier && !config.passed_barriers.contains(rollout.name())
                || rollout.selector.matches(&pass.node.labels) && (other.is_unfinished(pass) || other.is_unproven(pass))
        });
        unsatisfied.map(Rollout::claim)
    }

    /// Keeps the runs that may go on, and stops those that an edit has overtaken. A pause lets a running step end.
    fn tend_runs(&self, pass: &mut Pass, host: &Host, hindrance: Option<&Reason>) {
        let yields = matches!(
            hindrance,
            Some(Reason::Cancelled | Reason::Paused | Reason::Behind(_) | Reason::PausedBy(_) | Reason::Unhealthy(_))
        );
        for (pod, run) in self.steps(pass) {
            let is_current = results::is_current(&run, self.rollout, host);
            if run.failure.is_some() || is_current && !yields && (hindrance.is_none() || pass.has_pod(&pod)) {
                pass.keep_run(&pod);
            }
            let overtaken = !is_current && hindrance.is_none() && !self.rollout.deleting;
            if overtaken && matches!(run.task, Task::Stage { .. }) && !pass.is_cancelled(&self.id()) {
                pass.stop_pod(&pod);
            }
        }
    }

    fn is_validating(&self, pass: &Pass) -> bool {
        pass.runs_of(&self.id()).iter().any(|(_, run)| !run.task.changes_host())
    }

    /// Another claim's cordon opens no window: it may have left the pods running.
    fn await_window(&self, pass: &mut Pass) -> Result<(), Reason> {
        let is_exempt = self.is_cure(pass) || pass.record().keeps_out(&self.id());
        if is_exempt { Ok(()) } else { pass.await_window(Urgency::Planned) }
    }

    /// Succeeds if the policy lets the rollout begin on this node now.
    fn await_start(&self, pass: &mut Pass, host: &Host) -> Result<(), Reason> {
        if self.rollout.budget.is_some_and(Allowance::is_zero) {
            return Err(Reason::ZeroBudget);
        }
        if let Some(policy) = pass.policy.filter(|policy| policy.max_unavailable.is_zero()) {
            return Err(Reason::AwaitingBudget(policy.name.clone()));
        }
        self.await_window(pass)?;
        if self.will_interrupt(host) { pass.await_control_plane().and_then(|()| pass.await_survey()) } else { Ok(()) }
    }

    fn proceed(&self, pass: &mut Pass<'_>, host: &mut Host) -> (Reason, Place) {
        let claim = self.id();
        let aside = |pass: &mut Pass, reason: Reason| {
            let place = Place::Aside { failed: reason.status() == Status::Erroring, out: pass.stay_out(&claim) };
            (reason, place)
        };
        if let Some(error) = self.unreadable(pass) {
            pass.runs_of(&claim).iter().for_each(|(pod, _)| pass.keep_run(pod));
            return aside(pass, Reason::UnreadableEntries(error.clone()));
        }
        if let Some(harm) = self.harm(pass) {
            self.tend_runs(pass, host, Some(&harm));
            pass.stay_out(&claim);
            return (harm, Place::Unhealthy);
        }
        if !self.is_unfinished(pass) {
            self.tend_runs(pass, host, None);
            return match pass.activity(&claim).filter(|_| !self.is_validating(pass)) {
                Some(activity) => (activity, Place::Working),
                None => self.conclude(pass, host),
            };
        }
        let hindrance = self.hindrance(pass, host).or_else(|| self.predecessor(pass).map(Reason::Behind));
        self.tend_runs(pass, host, hindrance.as_ref());
        let failure = self.failure(pass);

        if let Some(hindrance) = hindrance {
            pass.suspend_drain(&claim);
            if matches!(hindrance, Reason::Behind(ClaimId::Rollout(_))) && pass.record().is_waiting(&claim) {
                // The earlier rollout may need this very slot to wait for jobs elsewhere.
                pass.record_mut().holds.remove(&claim);
            }
            let by_a_person =
                matches!(hindrance, Reason::Paused | Reason::Disabled | Reason::Cancelled | Reason::Ignored);
            return match pass.activity(&claim) {
                Some(activity) => {
                    pass.hold(&claim);
                    (if by_a_person { hindrance } else { activity }, Place::Working)
                }
                None => aside(pass, failure.filter(|_| !by_a_person).unwrap_or(hindrance)),
            };
        }
        let is_busy = self.is_busy(pass, host);
        if is_busy && !pass.record().keeps_out(&claim) && pass.runs_of(&claim).is_empty() {
            // A job has come since it was admitted, and would hold up the whole batch.
            pass.record_mut().holds.remove(&claim);
        }
        let (is_new, was_out) = (!pass.record().has_admitted(&claim), pass.record().keeps_out(&claim));
        if is_new {
            if let Some(obstacle) = failure.clone().or_else(|| self.await_start(pass, host).err()) {
                return aside(pass, obstacle);
            }
            if let Err(standing) = self.await_jobs(pass, host, is_busy) {
                return standing;
            }
            let Some(order) = pass.facts.grants.batches.get(self.rollout.name()) else {
                pass.stay_out(&claim);
                return (Reason::AwaitingBatch, Place::Queued);
            };
            let hold = pass.hold(&claim);
            (hold.order, hold.inherited, hold.waiting) = (*order, false, false);
            self.take_over_cordon(pass);
        }

        let wait = Scheduler { pass, rollout: self.rollout, host }.run();
        match (pass.activity(&claim), wait, failure) {
            (None, Some(stuck @ (Reason::DrainTimedOut(_) | Reason::CustomDrainFailed { .. })), _) => {
                aside(pass, stuck)
            }
            (None, Some(wait), None) if pass.only_waits(&claim, &wait) => self.step_aside(pass, wait, is_busy),
            // Nothing has been done yet, so nothing is stored, and a better node may still take its place.
            (None, Some(wait), None) if is_new && !was_out && wait.awaits_pool() && pass.runs_of(&claim).is_empty() => {
                pass.record_mut().holds.remove(&claim);
                (wait, Place::Reserved)
            }
            // The pod of a node that never came back cannot end, and must not hide that the reboot timed out.
            (None | Some(Reason::Rebooting), None, Some(failure)) => aside(pass, failure),
            (activity, wait, _) => {
                pass.hold(&claim);
                (activity.or(wait).unwrap_or(Reason::Cordoned), Place::Working)
            }
        }
    }
}

impl Claim for RolloutClaim<'_> {
    fn id(&self) -> ClaimId {
        self.rollout.claim()
    }

    fn cancel(&self, pass: &mut Pass) {
        if self.unreadable(pass).is_some() || !self.is_done(&self.host(pass)) {
            pass.mark_cancelled(self.id(), &self.rollout.revision);
        } else {
            self.waive_proof(pass);
        }
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        let mut host = self.host(pass);
        if pass.node.state.record.is_waiting(&self.id()) {
            // Even while it is hindered, its node gives way to idle ones.
            self.priority(pass);
        }
        let (reason, place) = self.proceed(pass, &mut host);
        if self.unreadable(pass).is_none() {
            let will_interrupt = self.will_interrupt(&host);
            pass.plan.lifecycle.planned |= reason.status() == Status::Waiting && will_interrupt;
            if will_interrupt && pass.policy.is_none() && !self.rollout.states_budget() {
                pass.plan.standing.unbudgeted.insert(self.rollout.name().to_owned());
            }
            self.note_start(pass);
            self.join_reboot(pass, &host);
            self.store(pass, host);
        }
        pass.plan.standing.places.insert(self.rollout.name().to_owned(), place);
        reason
    }
}
