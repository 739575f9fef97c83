//! A node's grave faults: cordon, drain, one repair, and release once a monitor reports them healthy.

use std::collections::BTreeSet;
use std::convert::Infallible;

use super::Claim;
use crate::digest::{digest, object_name};
use crate::drain::Drain;
use crate::planner::Pass;
use crate::{
    ClaimId, DrainMode, DrainWish, Effect, Episode, Facts, Fault, Mode, OpenIncident, Reason, RebootProgress, Remedy,
    Repair, Urgency,
};

pub(super) struct FaultClaim(ClaimId);

pub(super) fn mode(pass: &Pass) -> Mode {
    pass.policy.map(|policy| policy.mode).unwrap_or_default()
}

/// Opens, updates or ends the node's episode. While its health is unknown, nothing changes.
pub(super) fn derive(pass: &mut Pass) -> Option<FaultClaim> {
    if let Some(faults) = pass.facts.faults() {
        let (node, now, mode) = (pass.node, pass.now, mode(pass));
        let record = pass.record_mut();
        record.dismissed.retain(|id| faults.contains_key(id));
        let open: BTreeSet<String> = faults.keys().filter(|id| !record.dismissed.contains(*id)).cloned().collect();
        match &mut record.episode {
            _ if open.is_empty() => record.episode = None,
            Some(episode) => {
                if episode.repair.is_none() && !open.is_subset(&episode.faults) {
                    episode.boot.clone_from(&node.boot_id);
                }
                episode.faults = open;
            }
            None if mode >= Mode::DryRun => {
                let suffix = digest([&node.uid, &now.to_string()].into_iter().chain(&open));
                let incident = object_name(&node.name, &suffix);
                record.episode = Some(Episode { incident, faults: open, boot: node.boot_id.clone(), repair: None });
            }
            None => {}
        }
    }
    pass.record().episode.as_ref().map(|episode| FaultClaim(episode.claim()))
}

/// The claim of a fault that rollouts must wait for.
pub(super) fn repair_first(pass: &Pass) -> Option<ClaimId> {
    let claim = pass.record().episode.as_ref()?.claim();
    (mode(pass) >= Mode::Quarantine || pass.record().keeps_out(&claim)).then_some(claim)
}

fn open_faults<'a>(pass: &Pass<'a>) -> Option<Vec<&'a Fault>> {
    let (episode, faults) = (pass.record().episode.as_ref()?, pass.facts.faults()?);
    Some(episode.faults.iter().filter_map(|id| faults.get(id)).collect())
}

/// Drains as the policy says, unless the monitors of the open faults say otherwise.
pub(super) fn drain(pass: &mut Pass, claim: &ClaimId, heed_monitors: bool) -> Result<(), Reason> {
    let mut drain = pass.policy.map(|policy| policy.drain).unwrap_or_default();
    let faults = open_faults(pass).filter(|_| heed_monitors).unwrap_or_default();
    match faults.iter().map(|fault| fault.drain).max().unwrap_or_default() {
        DrainWish::Skip if pass.node.state.unschedulable => return Ok(()),
        DrainWish::Skip | DrainWish::ByPolicy => {}
        DrainWish::Immediate => drain.mode = DrainMode::Immediate,
    }
    pass.drain(claim, &Drain::Fault { drain, own_namespace: &pass.settings().namespace })
}

impl FaultClaim {
    /// An episode never ends here: `derive` ends it when the faults are gone.
    fn proceed(&self, pass: &mut Pass, episode: &Episode) -> Result<Infallible, Reason> {
        let is_out = pass.stay_out(&self.0);
        match mode(pass) {
            Mode::Observe | Mode::DryRun if is_out => return Err(Reason::PolicyWithdrawn),
            Mode::Observe => return Err(Reason::Observed),
            Mode::DryRun => return Err(Reason::DryRun),
            Mode::Quarantine | Mode::Repair => {}
        }
        let faults = open_faults(pass).ok_or(Reason::HealthUnknown)?;
        pass.take_out(&self.0, Urgency::Repair)?;

        let rebooted = pass.node.boot_id != episode.boot;
        let after_reboot = if faults.iter().any(|fault| fault.boot_id == pass.node.boot_id) && episode.repair.is_some()
        {
            Reason::FaultSurvived
        } else {
            Reason::AwaitingRecovery
        };
        if let Some(Repair { name, .. }) = &episode.repair {
            let failed = |cause: &str| Reason::RepairFailed { name: name.clone(), cause: cause.to_owned() };
            let underway = pass.plan.reasons.get(&ClaimId::Reboot(name.clone()));
            match (pass.facts.reboots.get(name).and_then(|request| request.progress.as_ref()), underway) {
                (_, Some(Reason::Complete)) => return Err(after_reboot),
                (_, Some(Reason::Failed { cause, .. })) => return Err(failed(cause)),
                (_, Some(reason)) => return Err(reason.clone()),
                _ if rebooted => return Err(after_reboot),
                (Some(RebootProgress::Failed(cause)), _) => return Err(failed(cause)),
                (Some(RebootProgress::TimedOut), _) => return Err(failed(super::reboot::TIMED_OUT)),
                // Somebody else has marked it done, and only a new boot ID proves that.
                (Some(_), _) => return Err(Reason::Rebooting),
                (None, None) => {}
            }
        }

        drain(pass, &self.0, true)?;
        let worst = faults
            .iter()
            .max_by_key(|fault| (fault.remedy, !fault.from_earlier_boot))
            .filter(|_| mode(pass) == Mode::Repair);
        Err(match worst {
            Some(Fault { remedy: Remedy::Reboot, from_earlier_boot, .. }) if rebooted || *from_earlier_boot => {
                after_reboot
            }
            Some(Fault { remedy: Remedy::Reboot, action, .. }) => request_reboot(pass, episode, action),
            Some(Fault { remedy: Remedy::Manual, action, .. }) => Reason::ManualRemedy(action.clone()),
            Some(Fault { remedy: Remedy::None, .. }) | None => Reason::Quarantined,
        })
    }
}

fn request_reboot(pass: &mut Pass, episode: &Episode, action: &str) -> Reason {
    let name = object_name(&format!("maintenance-{}", pass.node.name), &digest([&episode.incident]));
    let repair = Repair { name: name.clone(), action: action.to_owned(), since: pass.now };
    if let Some(episode) = &mut pass.record_mut().episode {
        episode.repair.get_or_insert(repair);
    }
    pass.plan.effects.push(Effect::RequestReboot { name: name.clone(), incident: episode.incident.clone() });
    Reason::RepairRequested(name)
}

impl Claim for FaultClaim {
    fn id(&self) -> ClaimId {
        self.0.clone()
    }

    fn cancel(&self, pass: &mut Pass) {
        pass.record_mut().episode = None;
        // Only the faults that the node showed: one that came since, while the operator was down, is news.
        if let Some(shown) = &pass.node.state.record.episode {
            pass.mark_cancelled(shown.claim(), "");
            pass.record_mut().dismissed.extend(shown.faults.iter().cloned());
        }
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        let Some(episode) = pass.record().episode.clone() else { return Reason::Cancelled };
        let Err(reason) = self.proceed(pass, &episode);
        reason
    }
}

fn update(facts: &Facts, name: &str, node_uid: &str, reason: &Reason, faults: Option<Vec<String>>) -> Option<Effect> {
    let stored = facts.incidents.get(name);
    let node = facts.node.as_ref().map_or("", |node| &node.name);
    let incident = OpenIncident {
        node_uid: node_uid.to_owned(),
        phase: reason.phase(),
        message: reason.explain(&ClaimId::Incident(name.to_owned()), node),
        faults: faults.or_else(|| stored.map(|stored| stored.faults.clone())).unwrap_or_default(),
    };
    (stored != Some(&incident)).then(|| Effect::ReportIncident { name: name.to_owned(), incident })
}

/// Brings the episode's `Incident` up to date, and closes every other.
pub(super) fn report(pass: &mut Pass) {
    let (facts, uid) = (pass.facts, &pass.node.uid);
    let current = pass.record().episode.clone();
    for (name, incident) in &facts.incidents {
        let reason = match &current {
            Some(episode) if episode.incident == *name => continue,
            _ if incident.node_uid != *uid => Reason::NodeGone,
            _ if pass.is_cancelled(&ClaimId::Incident(name.clone())) => Reason::Cancelled,
            _ => Reason::Recovered,
        };
        pass.plan.effects.extend(update(facts, name, &incident.node_uid, &reason, None));
    }
    if let Some(episode) = current
        && let Some(reason) = pass.plan.reasons.get(&episode.claim())
    {
        let faults = open_faults(pass).map(|faults| faults.iter().map(|fault| fault.summary.clone()).collect());
        let effect = update(facts, &episode.incident, uid, reason, faults);
        pass.plan.effects.extend(effect);
    }
}

fn report_all<'a>(facts: &'a Facts, reason: &'a Reason) -> impl Iterator<Item = Effect> + 'a {
    facts.incidents.iter().filter_map(|(name, incident)| update(facts, name, &incident.node_uid, reason, None))
}

pub(super) fn freeze(pass: &mut Pass, reason: &Reason) {
    pass.plan.effects.extend(report_all(pass.facts, reason));
}

pub(super) fn leftovers(facts: &Facts) -> impl Iterator<Item = Effect> {
    report_all(facts, &Reason::NodeGone)
}
