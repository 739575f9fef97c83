//! What an incident needs next.

use std::collections::BTreeSet;
use std::convert::Infallible;

use super::{attempt, ladder, recovery, rehearsal};
use crate::claims::{Claim, Precedence};
use crate::needs::{Builder, ClaimState, Needs};
use crate::view::View;
use crate::{
    ClaimId, Done, DrainOverride, External, Fault, IncidentRecord, Mode, Person, Quarantine, Quarantined, RESET_ACTION,
    Reason, Repairer, RequestKind, Taint, Urgency, Working,
};

impl Claim for IncidentRecord {
    fn id(&self) -> ClaimId {
        self.claim()
    }

    fn needs(mut self: Box<Self>, view: &View, precedence: Precedence) -> (Reason, Needs) {
        let mut b = Builder::new(view, self.claim());
        let Err(reason) = proceed(&mut b, &mut self, &precedence);
        if let Some(Quarantined { marks, .. }) = &self.quarantine {
            b.hold();
            b.fence();
            b.needs.taints.extend(marks.taints.iter().map(|ranked| ranked.taint.clone()));
            b.needs.labels.extend(marks.labels.iter().map(|(key, label)| (key.clone(), label.value.clone())));
        }
        (reason, Needs { state: Some(ClaimState::Incident(self)), ..b.needs })
    }
}

/// An incident never ends here: it is observed to end when its faults are gone.
fn proceed(b: &mut Builder, incident: &mut IncidentRecord, precedence: &Precedence) -> Result<Infallible, Reason> {
    let (view, was_out) = (b.view, b.stay_out());
    attempt::follow(b, incident)?;
    match (&view.facts.config.nvsentinel, view.mode()) {
        (Some(other_operator), _) => Err(Person::NvSentinelRunning(other_operator.clone()))?,
        (_, Mode::Observe | Mode::DryRun) if incident.quarantine.is_some() => Err(Person::PolicyWithdrawn)?,
        (_, Mode::Observe) => Err(Done::Observed)?,
        (_, Mode::DryRun) => {
            Err(Done::DryRun(rehearsal::rehearse(view, incident, &view.incident_faults().unwrap_or_default())))?
        }
        (_, Mode::Quarantine | Mode::Repair) => {}
    }
    let faults = view.incident_faults().ok_or(External::HealthUnknown)?;
    if faults.is_empty() && incident.open_attempt().is_none() && incident.offences.is_empty() {
        recover(b, incident, precedence)?;
    }
    if ladder::is_opted_out(view, &faults) {
        return Err(Person::OptedOut.into());
    }
    // Once its repair is over, the breaker has nothing left to stop.
    let is_over = incident.drained.is_some() && ladder::next(view, incident, &faults).is_err();
    let faults = if is_over { faults } else { ladder::unsuspected(view, faults).inspect_err(|_| b.suspend_drain())? };
    let next = ladder::next(view, incident, &faults);
    let needs_node = matches!(next, Ok(_) | Err(Reason::Person(Person::RepeatOffender(_))));
    let will_disrupt = needs_node || view.rules().drain.may_remove(DrainOverride::of(&faults));

    let is_dead = faults.iter().any(Fault::is_not_ready);
    let stall = next.as_ref().err().filter(|_| is_dead);

    // No budget is a reason not to tell a person of a dead node.
    let for_person = stall.filter(|stall| matches!(stall, Reason::Person(_)));
    quarantine(b, incident, &faults, was_out || will_disrupt).map_err(|wait| for_person.cloned().unwrap_or(wait))?;
    precedence.may_work().inspect_err(|_| b.suspend_drain())?;
    if let Some(stall) = stall.filter(|_| b.is_out()) {
        // Its pods cannot end, so a drain would only hide what it waits for.
        b.suspend_drain();
        return Err(stall.clone());
    }
    if will_disrupt {
        b.take_out(Urgency::Repair)?;
    }
    let is_draining = b.needs.drain.delegated.is_some() || b.needs.hold.iter().any(|it| it.draining_since.is_some());
    if incident.drained.is_none() && b.is_out() && !is_draining {
        view.await_window(Urgency::Repair)?;
    }
    if precedence.ahead.is_some() && b.is_out() {
        drain(b, incident, &faults, None)?;
    }
    precedence.is_first()?;
    match next {
        Ok(step) => {
            // A reboot, a termination or a hand-over takes the whole node, however it is counted.
            let is_whole = matches!(step.remedy.by, Repairer::Us(kind) if kind != RequestKind::Reset);
            drain(b, incident, &faults, step.gpu.clone().filter(|_| !is_whole).map(|gpu| [gpu].into()).as_ref())?;
            if incident.open_attempt().is_none() {
                view.await_window(Urgency::Repair)?;
            }
            attempt::begin(b, incident, step)
        }
        Err(_) if !b.is_out() => Err(Person::Marked.into()),
        Err(reason @ Reason::External(External::AwaitingRecovery)) if !incident.attempts.is_empty() => Err(reason),
        Err(stall) => stand_still(b, incident, &faults, stall),
    }
}

/// Between a node's recovery and its return: the symptoms of its repair clear, and it passes its validation.
fn recover(b: &mut Builder, incident: &IncidentRecord, precedence: &Precedence) -> Result<(), Reason> {
    let view = b.view;
    if incident.quarantine.is_some() {
        // A fault may clear before its cure has run its last step.
        precedence.is_first()?;
    }
    recovery::probation(view, incident).map_or(Ok(()), |until| Err(Working::Probation(until)))?;
    view.excused.first().map_or(Ok(()), |symptom| Err(Working::Settling(symptom.summary.clone())))?;
    view.await_monitors()?;
    b.validate(&recovery::tests(view), |b| precedence.may_work().and_then(|()| b.drain(&b.drain_for(&[], None))))
}

/// Puts on the marks that the rules call for, once the budget allows.
fn quarantine(
    b: &mut Builder,
    incident: &mut IncidentRecord,
    faults: &[Fault],
    will_disrupt: bool,
) -> Result<(), Reason> {
    let mut verdicts: Vec<&Quarantine> = faults.iter().filter_map(|fault| fault.quarantine.as_ref()).collect();
    verdicts.sort_by_key(|verdict| verdict.forced_by.is_none());
    let mut quarantine = incident.quarantine.clone().unwrap_or_else(|| Quarantined {
        since: b.view.now,
        marks: verdicts.first().map(|first| Quarantine::clone(first)).unwrap_or_default(),
    });
    verdicts.iter().for_each(|verdict| quarantine.marks.absorb(verdict));
    let bars_pods = quarantine.marks.taints.iter().map(|ranked| &ranked.taint).any(Taint::bars_pods);
    // A taint that needed no slot, because somebody else had cordoned the node, must not outlast that cordon.
    if quarantine.marks.cordon || will_disrupt || bars_pods && b.view.has_others_cordon() {
        if !b.is_out() {
            b.view.await_control_plane_turn()?;
        }
        b.cordon(Urgency::Repair)?;
    } else if bars_pods {
        b.take_slot(Urgency::Repair.into())?;
    }
    incident.quarantine = Some(quarantine);
    Ok(())
}

fn drain(
    b: &mut Builder,
    incident: &mut IncidentRecord,
    faults: &[Fault],
    gpus: Option<&BTreeSet<String>>,
) -> Result<(), Reason> {
    b.drain(&b.drain_for(faults, gpus)).map_err(|reason| match reason {
        Reason::Working(Working::Draining(pods))
            if faults.iter().any(Fault::is_not_ready) && pods.iter().all(|pod| pod.obstacle.is_endless()) =>
        {
            Person::DeadWithPods(pods).into()
        }
        reason => reason,
    })?;
    incident.drained.get_or_insert(b.view.now);
    Ok(())
}

/// Drains a node that no repair is to be tried on, and says why none is.
fn stand_still(
    b: &mut Builder,
    incident: &mut IncidentRecord,
    faults: &[Fault],
    why: Reason,
) -> Result<Infallible, Reason> {
    let are_resets = !faults.is_empty() && faults.iter().all(|fault| fault.action == RESET_ACTION);
    let is_partial = b.view.rules().drain.partial && are_resets;
    let gpus = is_partial.then(|| faults.iter().map(|fault| fault.gpu.clone()).collect::<Option<_>>());
    drain(b, incident, faults, gpus.map(|gpus| gpus.ok_or(Person::NoGpu)).transpose()?.as_ref())?;
    match (&why, incident.relapse.clone()) {
        (Reason::Person(Person::RepeatOffender(_)), _) => attempt::collect_logs(b, incident)?,
        (Reason::Person(Person::Quarantined | Person::ManualRemedy(_)), Some(it)) => {
            Err(Person::ValidationFailed(it.failure))?
        }
        _ => {}
    }
    Err(why)
}
