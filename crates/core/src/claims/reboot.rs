//! A `RebootNode`, whether it repairs one of our incidents or somebody else asked for it.

use super::{Claim, fault};
use crate::planner::{Job, Pass, Progress};
use crate::{ClaimId, Effect, Facts, Mode, Reason, RebootProgress, RebootRequest, Run, Task, Urgency};

pub(super) const TIMED_OUT: &str = "the node did not come back Ready with a new boot ID in time";

pub(super) struct RebootClaim<'a> {
    name: &'a str,
    request: &'a RebootRequest,
}

fn unfinished(facts: &Facts) -> impl Iterator<Item = RebootClaim<'_>> {
    facts
        .reboots
        .iter()
        .filter(|(_, request)| !request.is_finished())
        .map(|(name, request)| RebootClaim { name, request })
}

pub(super) fn derive<'a>(pass: &Pass<'a>) -> impl Iterator<Item = RebootClaim<'a>> + use<'a> {
    unfinished(pass.facts)
}

pub(super) fn freeze(pass: &mut Pass, reason: &Reason) {
    let waiting = unfinished(pass.facts).filter(|claim| claim.request.progress != Some(RebootProgress::Issued));
    pass.plan.effects.extend(waiting.filter_map(|claim| claim.report(RebootProgress::Waiting(reason.to_string()))));
}

pub(super) fn leftovers(facts: &Facts) -> impl Iterator<Item = Effect> {
    unfinished(facts).filter_map(|claim| claim.report(RebootProgress::Failed(Reason::NodeGone.to_string())))
}

impl RebootClaim<'_> {
    fn report(&self, progress: RebootProgress) -> Option<Effect> {
        (self.request.progress.as_ref() != Some(&progress))
            .then(|| Effect::ReportReboot { name: self.name.to_owned(), progress })
    }

    /// Why the reboot is no longer wanted, if it is not.
    fn withdrawal(&self, pass: &Pass) -> Option<&'static str> {
        let repair = pass.record().episode.as_ref().and_then(|episode| episode.repair.as_ref());
        match &self.request.incident {
            _ if pass.is_cancelled(&self.id()) => Some("withdrawn, because a person uncordoned the node"),
            _ if self.request.created < pass.node.created => Some("it was meant for an earlier node of this name"),
            None => None,
            Some(_) if repair.is_none_or(|repair| repair.name != self.name) => Some("withdrawn: its incident is over"),
            Some(_) if fault::mode(pass) != Mode::Repair => Some("withdrawn, because the policy no longer repairs"),
            Some(_) => None,
        }
    }

    /// Gets the node ready and creates the pod, for `recorded` if an earlier pass stored a run and no more.
    fn begin(&self, pass: &mut Pass, recorded: Option<&(String, Run)>) -> Result<(), Reason> {
        let (claim, is_repair) = (self.id(), self.request.incident.is_some());
        pass.stay_out(&claim);
        if is_repair && pass.facts.faults().is_none() {
            return Err(Reason::HealthUnknown);
        }
        pass.take_out(&claim, Urgency::Repair)?;
        fault::drain(pass, &claim, is_repair)?;
        pass.await_turn(&claim)?;
        match recorded {
            Some((pod, run)) => pass.create_pod(pod, run),
            None => {
                let (stem, timeout) = (format!("reboot-{}", pass.node.name), pass.settings().reboot_timeout);
                pass.start(&claim, Job { stem, task: Task::Reboot, outage: true, reboots: true, attempt: 0, timeout })?;
            }
        }
        Ok(())
    }

    fn proceed(&self, pass: &mut Pass) -> (RebootProgress, Reason) {
        let claim = self.id();
        let run = pass.runs_of(&claim).pop();
        let pod = run.as_ref().map(|(pod, _)| pod.clone()).unwrap_or_default();
        let failed = |cause: &str| Reason::Failed { pod: pod.clone(), cause: cause.to_owned() };
        let withdrawal = self.withdrawal(pass);
        let progress = run.as_ref().map(|(pod, run)| pass.progress(pod, run));

        // A result stays in the record until the object shows it, or a crash in between would reboot again.
        let result = match &progress {
            Some(Progress::Succeeded) => Some((RebootProgress::Succeeded, Reason::Complete)),
            Some(Progress::TimedOut) => Some((RebootProgress::TimedOut, failed(TIMED_OUT))),
            Some(Progress::Failed { cause, .. }) => Some((RebootProgress::Failed(cause.clone()), failed(cause))),
            _ => None,
        };
        if let Some(result) = result {
            pass.keep_run(&pod);
            pass.stay_out(&claim);
            return result;
        }

        let already_rebooted = pass.record().episode.as_ref().is_some_and(|episode| episode.boot != pass.node.boot_id);
        let reason = match (progress, withdrawal) {
            (Some(Progress::UnderWay), _) => {
                if withdrawal.is_none() || pass.activity(&claim) == Some(Reason::Rebooting) {
                    pass.keep_run(&pod);
                }
                pass.activity(&claim).unwrap_or(Reason::Rebooting)
            }
            (_, Some(cause)) => return (RebootProgress::Failed(cause.to_owned()), failed(cause)),
            _ if self.request.incident.is_some() && already_rebooted => {
                return (RebootProgress::Succeeded, Reason::Complete);
            }
            (progress, None) => {
                let recorded = run.as_ref().filter(|_| progress == Some(Progress::Uncreated));
                if progress == Some(Progress::Lost) {
                    pass.record_mut().runs.remove(&pod);
                }
                self.begin(pass, recorded).err().or_else(|| pass.activity(&claim)).unwrap_or(Reason::Rebooting)
            }
        };
        match reason {
            Reason::Rebooting => (RebootProgress::Issued, reason),
            _ => (RebootProgress::Waiting(reason.explain(&claim, &pass.node.name)), reason),
        }
    }
}

impl Claim for RebootClaim<'_> {
    fn id(&self) -> ClaimId {
        ClaimId::Reboot(self.name.to_owned())
    }

    fn cancel(&self, pass: &mut Pass) {
        pass.mark_cancelled(self.id(), &self.request.uid);
    }

    fn advance(&self, pass: &mut Pass) -> Reason {
        let (progress, reason) = self.proceed(pass);
        pass.plan.effects.extend(self.report(progress));
        reason
    }
}
