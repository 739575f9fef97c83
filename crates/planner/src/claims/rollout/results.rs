//! Folding the results of a rollout's pods into its package state.

use super::lifecycle::{Host, Next};
use crate::view::{Progress, View};
use crate::{Failure, PackageId, Rollout, Run, Stage, State, Task, after};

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

pub(super) fn absorb(view: &mut View, rollout: &Rollout, host: &mut Host) {
    let claim = rollout.claim();
    let steps = view.runs_of(&claim).filter(|(_, run)| run.task.changes_host());
    for (pod, mut run) in Vec::from_iter(steps.map(|(pod, run)| (pod.clone(), run.clone()))) {
        let progress = view.progress(&pod, &run);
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
                    !view.has_pod(&pod)
                } else {
                    view.reached(after(failure.at, view.settings().keep_failed_pods))
                };
                let stands = counts && failure.revision == rollout.revision && !expired;
                // Forgetting the boot to end, while the node is away, would reboot it again on its return.
                let unproven = run.reboot.as_ref().is_some_and(|r| !view.node.ready || r.from != view.node.boot_id);
                stands || unproven || view.is_under_way(&pod, &run)
            }
            (Progress::Failed { stage, cause }, None) if is_current(&run, rollout, host) => {
                fail(&mut run, host, stage, failure(view, rollout, cause, true));
                true
            }
            (Progress::TimedOut, None) if is_current(&run, rollout, host) => {
                let cause = if run.reboot.is_some() {
                    "the node did not come back Ready with a new boot ID in time"
                } else {
                    "it ran out of time"
                };
                let cause = match view.trouble(&pod) {
                    Some(trouble) => format!("it could not start in time: {trouble}"),
                    None => cause.to_owned(),
                };
                fail(&mut run, host, None, failure(view, rollout, cause, false));
                true
            }
            (Progress::Uncreated, None) => is_current(&run, rollout, host),
            (_, None) => view.is_under_way(&pod, &run),
        };
        // Noting this as soon as the pod starts would cost a write.
        let has_started = view.pod(&pod).is_some_and(|pod| !pod.is_pending() && !pod.was_rejected);
        if let Task::Stage { package, .. } = &run.task
            && has_started
            && (!keep || run.failure.is_some() || !is_current(&run, rollout, host))
        {
            host.note_started(package);
        }
        if run.failure.is_some() {
            view.effects.extend(view.stop(&pod));
        }
        if keep {
            view.state.record.runs.insert(pod, run.into());
        } else {
            view.state.record.runs.remove(&pod);
        }
    }
}

fn failure(view: &View, rollout: &Rollout, cause: String, pod_kept: bool) -> Failure {
    Failure { at: view.now, cause, revision: rollout.revision.clone(), pod_kept }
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
