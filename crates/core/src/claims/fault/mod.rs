//! A node's grave faults: quarantine, drain, repair, and release once a monitor reports them healthy.

mod adoption;
mod episode;
mod incident;
mod ladder;
mod offender;
mod proof;
mod relapse;
mod repair;

use std::collections::BTreeSet;
use std::convert::Infallible;

pub(crate) use self::adoption::adopt_quarantine;
pub(super) use self::incident::{freeze, leftovers, report};
use super::{Claim, ask, rollout};
use crate::drain::{Drain, Rules};
use crate::planner::Pass;
use crate::{
    ClaimId, DrainWish, Episode, Fault, Mode, OPT_OUT_LABELS, Quarantine, Quarantined, RESET_ACTION, Reason, Repairer,
    RequestKind, Taint, Urgency,
};

pub(super) struct FaultClaim(ClaimId);

pub(super) fn derive(pass: &mut Pass) -> Option<FaultClaim> {
    episode::update(pass);
    pass.record().episode.as_ref().map(|episode| FaultClaim(episode.claim()))
}

fn mode(pass: &Pass) -> Mode {
    if pass.facts.config.rival_repairer.is_some() { Mode::Observe } else { pass.rules().mode }
}

/// The claim of a fault that rollouts must wait for.
pub(super) fn repair_first(pass: &Pass) -> Option<ClaimId> {
    let episode = pass.record().episode.as_ref()?;
    (mode(pass) >= Mode::Quarantine || episode.quarantine.is_some()).then(|| episode.claim())
}

/// `None` unless every one of them is known.
pub(super) fn open_faults(pass: &Pass) -> Option<Vec<Fault>> {
    let (episode, faults) = (pass.record().episode.as_ref()?, pass.facts.faults()?);
    let reported = episode.faults.keys().map(|id| faults.get(id).cloned());
    reported.chain(episode.relapse.iter().map(|relapse| Some(proof::as_fault(relapse)))).collect()
}

/// An opt-out label that comes after the quarantine does not release the node, but nothing more is done to it.
fn is_opted_out(pass: &Pass, faults: &[Fault]) -> bool {
    OPT_OUT_LABELS.iter().any(|key| pass.own_label(key).is_some_and(|value| value.eq_ignore_ascii_case("false")))
        && faults.iter().all(|fault| fault.quarantine.is_none())
}

fn wish(faults: &[Fault]) -> DrainWish {
    faults.iter().map(|fault| fault.drain).max().unwrap_or_default()
}

/// The faults that the breaker lets us act on. An error if it has stopped them all.
fn unsuspected(pass: &Pass, mut faults: Vec<Fault>) -> Result<Vec<Fault>, Reason> {
    let policy = pass.rules();
    let Some(breaker) = policy.breaker.and(pass.facts.config.breakers.get(&policy.name)) else { return Ok(faults) };
    match faults.extract_if(.., |fault| breaker.stops(fault)).last() {
        Some(stopped) if faults.is_empty() => Err(Reason::BreakerTripped {
            policy: policy.name.clone(),
            check: breaker.suspects.get(&stopped.check).cloned(),
        }),
        _ => Ok(faults),
    }
}

/// The policy's drain, unless the monitors of `faults` say otherwise. With `gpus`, the work concerns only those.
pub(super) fn drain_for<'a>(pass: &Pass<'a>, faults: &'a [Fault], gpus: Option<&'a BTreeSet<String>>) -> Drain<'a> {
    let (wish, fault) = (wish(faults), faults.first().map(|fault| fault.id.as_str()));
    // Announced maintenance is planned work, though it comes as a fault.
    let urgency = if faults.iter().all(|fault| fault.is_planned) { Urgency::Requested } else { Urgency::Repair };
    let whole = pass.drain_by(Rules::Policy { wish, only_gpus: None, fault }, urgency);
    // A custom drain may serve a later reboot too, so it is always of the whole node.
    let only_gpus = gpus.filter(|_| whole.pool.drain.partial && whole.custom(pass.node).is_none());
    Drain { rules: Rules::Policy { wish, only_gpus, fault }, ..whole }
}

fn episode_mut<'p>(pass: &'p mut Pass) -> &'p mut Episode {
    pass.record_mut().episode.get_or_insert_default()
}

impl FaultClaim {
    fn keep_marks(&self, pass: &mut Pass) {
        let Some(Quarantined { marks, .. }) = episode_mut(pass).quarantine.clone() else { return };
        pass.hold(&self.0);
        marks.taints.iter().for_each(|ranked| pass.taint(&ranked.taint));
        marks.labels.iter().for_each(|(key, label)| pass.label(key, &label.value));
    }

    /// Puts on the marks that the rules call for, once the budget allows.
    fn quarantine(&self, pass: &mut Pass, faults: &[Fault], will_disrupt: bool) -> Result<(), Reason> {
        let mut verdicts: Vec<&Quarantine> = faults.iter().filter_map(|fault| fault.quarantine.as_ref()).collect();
        verdicts.sort_by_key(|verdict| verdict.forced_by.is_none());
        let mut quarantine = episode_mut(pass).quarantine.clone().unwrap_or_else(|| Quarantined {
            since: pass.now,
            marks: verdicts.first().map(|first| Quarantine::clone(first)).unwrap_or_default(),
        });
        verdicts.iter().for_each(|verdict| quarantine.marks.absorb(verdict));

        let bars_pods = quarantine.marks.taints.iter().map(|ranked| &ranked.taint).any(Taint::bars_pods);
        // A taint that needed no slot, because somebody else had cordoned the node, must not outlast that cordon.
        let shares_cordon = bars_pods && pass.node.state.unschedulable && pass.record().taken_since().is_none();
        if quarantine.marks.cordon || will_disrupt || shares_cordon {
            if !pass.record().keeps_out(&self.0) {
                pass.await_control_plane_turn()?;
            }
            pass.cordon(&self.0, Urgency::Repair)?;
        } else if bars_pods {
            pass.take_slot(&self.0, Urgency::Repair.into())?;
        }
        episode_mut(pass).quarantine = Some(quarantine);
        Ok(())
    }

    fn drain(&self, pass: &mut Pass, faults: &[Fault], gpus: Option<&BTreeSet<String>>) -> Result<(), Reason> {
        pass.drain(&self.0, &drain_for(pass, faults, gpus))?;
        let now = pass.now;
        episode_mut(pass).drained.get_or_insert(now);
        Ok(())
    }

    fn is_draining(&self, pass: &Pass) -> bool {
        pass.record().delegated_drain.is_some()
            || pass.record().holds.get(&self.0).is_some_and(|hold| hold.draining_since.is_some())
    }

    /// An episode never ends here: `derive` ends it when the faults are gone.
    fn proceed(&self, pass: &mut Pass) -> Result<Infallible, Reason> {
        let is_out = pass.stay_out(&self.0);
        repair::follow(pass, &self.0)?;
        match (&pass.facts.config.rival_repairer, mode(pass)) {
            (Some(rival), _) => return Err(Reason::RivalRepairer(rival.clone())),
            (_, Mode::Observe | Mode::DryRun) if episode_mut(pass).quarantine.is_some() => {
                return Err(Reason::PolicyWithdrawn);
            }
            (_, Mode::Observe) => return Err(Reason::Observed),
            (_, Mode::DryRun) => return Err(Reason::DryRun),
            (_, Mode::Quarantine | Mode::Repair) => {}
        }
        let faults = open_faults(pass).ok_or(Reason::HealthUnknown)?;
        if faults.is_empty() && episode_mut(pass).open_trial().is_none() && episode_mut(pass).offences.is_empty() {
            // A fault may clear before its cure has run its last step.
            rollout::cure(pass).map_or(Ok(()), |cure| Err(Reason::Behind(cure)))?;
            relapse::probation(pass).map_or(Ok(()), |until| Err(Reason::Probation(until)))?;
            proof::advance(pass, &self.0)?;
        }
        if is_opted_out(pass, &faults) {
            return Err(Reason::OptedOut);
        }
        // Once its repair is over, the breaker has nothing left to stop.
        let is_over = episode_mut(pass).drained.is_some() && ladder::next(pass, &faults).is_err();
        let faults =
            if is_over { faults } else { unsuspected(pass, faults).inspect_err(|_| pass.suspend_drain(&self.0))? };
        let next = ladder::next(pass, &faults);
        let needs_node = matches!(next, Ok(_) | Err(Reason::RepeatOffender(_)));
        let will_disrupt = needs_node || pass.rules().drain.may_remove(wish(&faults));
        self.quarantine(pass, &faults, is_out || will_disrupt)?;
        ask::await_release(pass).inspect_err(|_| pass.suspend_drain(&self.0))?;
        if will_disrupt {
            pass.take_out(&self.0, Urgency::Repair)?;
        }
        if episode_mut(pass).drained.is_none() && pass.record().keeps_out(&self.0) && !self.is_draining(pass) {
            pass.await_window(Urgency::Repair)?;
        }
        if let Some(cure) = rollout::cure(pass) {
            if pass.record().keeps_out(&self.0) {
                self.drain(pass, &faults, None)?;
            }
            return Err(Reason::Behind(cure));
        }

        match next {
            Ok(step) => {
                // A reboot, a termination or a hand-over takes the whole node, however it is counted.
                let is_whole = matches!(step.remedy.by, Repairer::Us(kind) if kind != RequestKind::Reset);
                self.drain(pass, &faults, step.gpu.clone().filter(|_| !is_whole).map(|gpu| [gpu].into()).as_ref())?;
                if episode_mut(pass).open_trial().is_none() {
                    pass.await_window(Urgency::Repair)?;
                }
                repair::begin(pass, &self.0, step)
            }
            Err(_) if !pass.record().keeps_out(&self.0) => Err(Reason::Marked),
            Err(Reason::AwaitingRecovery) if !episode_mut(pass).trials.is_empty() => Err(Reason::AwaitingRecovery),
            Err(standstill) => {
                let are_resets = !faults.is_empty() && faults.iter().all(|fault| fault.action == RESET_ACTION);
                let is_partial = pass.rules().drain.partial && are_resets;
                let gpus = is_partial.then(|| faults.iter().map(|fault| fault.gpu.clone()).collect::<Option<_>>());
                self.drain(pass, &faults, gpus.map(|gpus| gpus.ok_or(Reason::NoGpu)).transpose()?.as_ref())?;
                match (standstill, episode_mut(pass).relapse.clone()) {
                    (offender @ Reason::RepeatOffender(_), _) => repair::collect_logs(pass, &self.0).and(Err(offender)),
                    (Reason::Quarantined | Reason::ManualRemedy(_), Some(it)) => {
                        Err(Reason::ValidationFailed(it.failure))
                    }
                    (standstill, _) => Err(standstill),
                }
            }
        }
    }
}

impl Claim for FaultClaim {
    fn id(&self) -> ClaimId {
        self.0.clone()
    }

    fn cancel(&self, pass: &mut Pass) {
        pass.ended = pass.record_mut().episode.take();
        // Only the faults that the node showed: one that came since, while the operator was down, is news.
        if let Some(shown) = &pass.node.state.record.episode {
            pass.mark_cancelled(shown.claim(), "");
            pass.record_mut().dismissed.extend(shown.faults.keys().cloned());
        }
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        let Err(reason) = self.proceed(pass);
        self.keep_marks(pass);
        reason
    }
}
