//! A reboot by a pod on the node.

use super::turn::{RequestTurn, Shown, failed, succeeded, timed_out};
use crate::needs::{Builder, Job};
use crate::view::Progress;
use crate::{External, FailureKind, Reason, RequestProgress, Run, Task, Working};

impl RequestTurn<'_> {
    pub(super) fn reboot_by_pod(&self, b: &mut Builder) -> Shown {
        let run = b.find_run(|_| true);
        let pod = run.as_ref().map(|(pod, _)| pod.clone()).unwrap_or_default();
        let progress = run.as_ref().map(|(pod, run)| b.view.progress(pod, run));

        // A result stays in the record until the object shows it, or a crash in between would reboot again.
        let result = match &progress {
            Some(Progress::Succeeded) => Some(succeeded()),
            Some(Progress::TimedOut) => Some(timed_out()),
            Some(Progress::Failed { cause, .. }) => Some(failed(FailureKind::Work, format!("pod {pod}: {cause}"))),
            _ => None,
        };
        if let Some(result) = result {
            b.keep_run(&pod);
            b.stay_out();
            return result;
        }

        let reason = match (progress, self.withdrawal(b.view)) {
            (Some(Progress::UnderWay), withdrawal) => {
                if withdrawal.is_none() && self.precedence.may_work().is_ok()
                    || b.activity() == Some(Reason::Working(Working::Rebooting))
                {
                    b.keep_run(&pod);
                }
                b.activity().unwrap_or(Working::Rebooting.into())
            }
            (_, Some(withdrawn)) => return withdrawn,
            (progress, None) => {
                let recorded = run.as_ref().filter(|_| progress == Some(Progress::Uncreated));
                if progress == Some(Progress::Lost) {
                    b.needs.runs.remove(&pod);
                }
                self.start_pod(b, recorded).err().or_else(|| b.activity()).unwrap_or(Working::Rebooting.into())
            }
        };
        match reason {
            Reason::Working(Working::Rebooting) => {
                (RequestProgress::Issued("The reboot pod has started".to_owned()), reason)
            }
            Reason::External(External::NotReady) if self.has_waited_out(b.view) => timed_out(),
            _ => self.waiting(b.view, reason),
        }
    }

    /// Gets the node ready and creates the pod, for `recorded` if an earlier pass stored a run and no more.
    fn start_pod(&self, b: &mut Builder, recorded: Option<&(String, Run)>) -> Result<(), Reason> {
        // Its pod may yet turn up, and without the boot to end, that pod's reboot would be followed by another.
        if let Some((pod, _)) = recorded.filter(|_| self.precedence.may_work().is_ok()) {
            b.keep_run(pod);
        }
        self.prepare(b)?;
        b.await_turn()?;
        match recorded {
            Some((pod, run)) => b.create_pod(pod, run),
            None => {
                let (stem, timeout) = (format!("reboot-{}", b.view.node.name), b.view.settings().reboot_timeout);
                b.start(Job { stem, task: Task::Reboot, outage: true, reboots: true, attempt: 0, timeout })?;
            }
        }
        Ok(())
    }
}
