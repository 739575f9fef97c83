//! Folding the results of a rollout's pods into its package state.

use super::lifecycle::{Host, Next};
use crate::drain::after;
use crate::planner::{Pass, Progress};
use crate::{Failure, PackageId, Rollout, Run, Stage, State, Task};

/// Whether the package state still says what starting `run` made it say. If not, a person has edited it.
fn matches_entries(run: &Run, host: &Host) -> bool {
    let state = if run.failure.is_some() { State::Erroring } else { State::InProgress };
    let stands_at = |id: &PackageId, stages: &[Stage]| {
        host.entries.get(id).is_some_and(|entry| stages.contains(&entry.stage) && entry.state == state)
    };
    match &run.task {
        Task::Stage { package, stage, .. } => stands_at(package, &[*stage]),
        Task::Interrupt { packages, .. } => {
            packages.first().is_some_and(|owner| stands_at(owner, &[Stage::Interrupt, Stage::UninstallInterrupt]))
        }
        _ => false,
    }
}

/// Whether `run` is still what the spec and the package state call for.
pub(super) fn is_current(run: &Run, rollout: &Rollout, host: &Host) -> bool {
    let wanted = match &run.task {
        Task::Stage { package, stage, fingerprint } => rollout
            .package(package)
            .is_some_and(|package| package.fingerprint == *fingerprint && host.next(package) == Next::Stage(*stage)),
        Task::Interrupt { packages, .. } => packages
            .iter()
            .all(|id| rollout.package(id).is_some_and(|package| matches!(host.next(package), Next::Interrupt(_)))),
        _ => false,
    };
    wanted && matches_entries(run, host)
}

pub(super) fn absorb(pass: &mut Pass, rollout: &Rollout, host: &mut Host) {
    for (pod, mut run) in pass.runs_of(&rollout.claim()).into_iter().filter(|(_, run)| run.task.changes_host()) {
        let progress = pass.progress(&pod, &run);
        let counts = matches_entries(&run, host);
        let keep = match (progress, &run.failure) {
            // A node that returns after every deadline has still been rebooted.
            (Progress::Succeeded, failure) if failure.is_none() || run.reboot.is_some() => {
                match &run.task {
                    _ if !counts => {}
                    Task::Stage { package, stage, .. } => host.end_stage(package, rollout.package(package), *stage),
                    Task::Interrupt { packages, .. } => packages.iter().for_each(|id| host.end_interrupt(id)),
                    _ => {}
                }
                false
            }
            (_, Some(failure)) => {
                let expired = if failure.pod_kept {
                    !pass.has_pod(&pod)
                } else {
                    pass.reached(after(failure.at, pass.settings().keep_failed_pods))
                };
                let stands = counts && failure.revision == rollout.revision && !expired;
                // Forgetting the boot to end, while the node is away, would reboot it again on its return.
                let unproven = run.reboot.as_ref().is_some_and(|r| !pass.node.ready || r.from != pass.node.boot_id);
                stands || unproven || pass.is_under_way(&pod, &run)
            }
            (Progress::Failed { stage, cause }, None) if is_current(&run, rollout, host) => {
                fail(&mut run, host, stage, failure(pass, rollout, cause, true));
                true
            }
            (Progress::TimedOut, None) if is_current(&run, rollout, host) => {
                let cause = if run.reboot.is_some() {
                    "the node did not come back Ready with a new boot ID in time"
                } else {
                    "it ran out of time"
                };
                let cause = match pass.trouble(&pod) {
                    Some(trouble) => format!("it could not start in time: {trouble}"),
                    None => cause.to_owned(),
                };
                fail(&mut run, host, None, failure(pass, rollout, cause, false));
                true
            }
            (Progress::Uncreated, None) => is_current(&run, rollout, host),
            (_, None) => pass.is_under_way(&pod, &run),
        };
        if run.failure.is_some() {
            pass.stop_pod(&pod);
        }
        if keep {
            pass.record_mut().runs.insert(pod, run);
        } else {
            pass.record_mut().runs.remove(&pod);
        }
    }
}

fn failure(pass: &Pass, rollout: &Rollout, cause: String, pod_kept: bool) -> Failure {
    Failure { at: pass.now, cause, revision: rollout.revision.clone(), pod_kept }
}

fn fail(run: &mut Run, host: &mut Host, failed_stage: Option<Stage>, failure: Failure) {
    match &mut run.task {
        Task::Stage { package, stage, .. } => {
            // A pod that got through `apply` and failed in `config` starts again at `config`.
            *stage = failed_stage.filter(|failed| stage.pod_stages().any(|own| own == *failed)).unwrap_or(*stage);
            host.fail(package, Some(*stage));
        }
        Task::Interrupt { packages, .. } => packages.iter().take(1).for_each(|owner| host.fail(owner, None)),
        _ => {}
    }
    run.failure = Some(failure);
}
