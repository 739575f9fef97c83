//! A GPU reset: stop the GPU Operator's services that hold the GPUs open, reset by a pod, and start them again.

use jiff::SignedDuration;

use super::turn::{RequestTurn, Shown, failed, succeeded, timed_out};
use crate::needs::{Builder, ClaimState, Job, Needs};
use crate::view::{Progress, View};
use crate::{
    Blocker, ClaimId, External, FailureKind, Obstacle, Owner, Reason, RequestProgress, Reset, ResetStage, Task,
    Working, Workload, after,
};

/// Each service's name in its `nvidia.com/gpu.deploy.*` node label, and the `app` label of its pods.
const SERVICES: [(&str, &str); 9] = [
    ("dcgm", "nvidia-dcgm"),
    ("dcgm-exporter", "nvidia-dcgm-exporter"),
    ("device-plugin", "nvidia-device-plugin-daemonset"),
    ("gpu-feature-discovery", "gpu-feature-discovery"),
    ("nvsm", "nvidia-nvsm"),
    ("dcgm-dra", "nvidia-dcgm-dra"),
    ("dcgm-exporter-dra", "nvidia-dcgm-exporter-dra"),
    ("dra-validator", "nvidia-dra-validator"),
    (DRA_DRIVER, "nvidia-dra-driver-kubelet-plugin"),
];
/// It stops last, because a pod that has a resource claim cannot end without it.
const DRA_DRIVER: &str = "dra-driver";
const STOP_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
const RESET_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
const RESTORE_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
const TRIES: u32 = 3;

fn switch(service: &str) -> String {
    format!("nvidia.com/gpu.deploy.{service}")
}

fn is_pod_of(service: &str, pod: &Workload) -> bool {
    pod.owner == Owner::DaemonSet && pod.labels.get("app").is_some_and(|app| SERVICES.contains(&(service, app)))
}

/// Keeps the services stopped for as long as a reset needs it, even one whose object has been deleted.
pub(crate) fn hold_services(view: &mut View) -> Option<(ClaimId, Needs)> {
    let Reset { claim, stage, services, .. } = view.record().reset.clone()?;
    if !view.is_at_work(&claim) {
        view.state.record.reset.take_if(|_| !view.reasons.contains_key(&claim));
        view.record().reset.as_ref().filter(|_| stage != ResetStage::Restoring)?;
    }
    let is_other = |pod| services.keys().any(|service| service != DRA_DRIVER && is_pod_of(service, pod));
    let are_others_gone = view.facts.workloads.as_ref().is_some_and(|pods| !pods.values().any(is_other));
    let is_drivers_turn = are_others_gone || view.node.state.record.labels.contains_key(&switch(DRA_DRIVER));
    let stopped = services.keys().filter(|service| *service != DRA_DRIVER || is_drivers_turn);
    Some((claim, Needs { labels: stopped.map(|it| (switch(it), "false".to_owned())).collect(), ..Needs::default() }))
}

impl RequestTurn<'_> {
    pub(super) fn reset(&self, b: &mut Builder) -> Shown {
        let recorded = b.view.record().reset.clone().filter(|reset| reset.claim == b.claim);
        if let Some(withdrawn) = self.withdrawal(b.view).filter(|_| recorded.is_none()) {
            return withdrawn;
        }
        let mut reset = match recorded.map_or_else(|| self.open(b), Ok) {
            Ok(reset) => reset,
            Err(Reason::External(External::NotReady)) if self.has_waited_out(b.view) => return timed_out(),
            Err(reason) => return self.waiting(b.view, reason),
        };
        b.stay_out();
        let shown = self.carry_on(b, &mut reset).unwrap_or_else(|reason| {
            let pod = b.find_run(|_| true).map(|(pod, _)| pod).filter(|_| reset.stage == ResetStage::Resetting);
            (RequestProgress::Resetting(reset.stage, pod), reason)
        });
        b.needs.state = Some(ClaimState::Reset(reset));
        shown
    }

    fn open(&self, b: &mut Builder) -> Result<Reset, Reason> {
        self.prepare(b)?;
        b.await_turn()?;
        let pods = b.workloads()?;
        let running = SERVICES.iter().filter(|(service, _)| b.view.own_label(&switch(service)) == Some("true"));
        let services =
            running.map(|(service, _)| ((*service).to_owned(), pods.values().any(|pod| is_pod_of(service, pod))));
        let (claim, since, services) = (self.id.claim(), b.view.now, services.collect());
        Ok(Reset { claim, stage: ResetStage::Stopping, since, services, attempt: 0, failure: None })
    }

    /// Goes through as many stages as it can, and succeeds with the reset's result.
    fn carry_on(&self, b: &mut Builder, reset: &mut Reset) -> Result<Shown, Reason> {
        let now = b.view.now;
        let restore = |reset: &mut Reset, failure| {
            (reset.stage, reset.since, reset.failure) = (ResetStage::Restoring, now, failure)
        };
        let withdrawal = match self.withdrawal(b.view) {
            Some((RequestProgress::Failed(failure, cause), _)) => Some((failure, cause)),
            _ => None,
        };
        let run = b.find_run(|_| true);
        let progress = run.as_ref().map(|(pod, run)| (pod, b.view.progress(pod, run)));
        match progress.filter(|_| reset.stage == ResetStage::Resetting) {
            Some((pod, Progress::UnderWay)) => {
                if withdrawal.is_none() && self.precedence.may_work().is_ok() {
                    b.keep_run(pod);
                }
                return Err(b.activity().unwrap_or(Reason::Working(Working::Cordoned)));
            }
            Some((_, Progress::Succeeded)) => restore(reset, None),
            Some((pod, Progress::TimedOut)) => {
                restore(reset, Some((FailureKind::Work, format!("pod {pod} timed out"))))
            }
            Some((pod, Progress::Failed { cause, .. })) if reset.attempt + 1 >= TRIES => {
                restore(reset, Some((FailureKind::Work, format!("pod {pod}: {cause}"))));
            }
            Some((pod, Progress::Failed { .. } | Progress::Lost)) => {
                b.needs.runs.remove(pod);
                (reset.attempt, reset.since) = (reset.attempt + 1, now);
            }
            Some((_, Progress::Uncreated)) | None => {}
        }

        if reset.stage != ResetStage::Restoring {
            let failure = match withdrawal {
                Some(withdrawn) => withdrawn,
                None => match self.start_reset(b, reset) {
                    reason @ Reason::Working(Working::StoppingServices(_))
                        if b.view.reached(after(reset.since, STOP_TIMEOUT)) =>
                    {
                        (FailureKind::Stopping, format!("timed out {reason}"))
                    }
                    Reason::External(External::NotReady) if b.view.reached(after(reset.since, STOP_TIMEOUT)) => {
                        (FailureKind::Stopping, "the node is not Ready".to_owned())
                    }
                    reason => return Err(reason),
                },
            };
            restore(reset, Some(failure));
        }
        if let Some((failure, cause)) = &reset.failure {
            return Ok(failed(*failure, cause));
        }
        let pods = b.workloads()?;
        let is_back =
            |service: &str| pods.values().any(|pod| is_pod_of(service, pod) && pod.ready && pod.gone_by.is_none());
        match reset.services.iter().find(|(service, had_pod)| **had_pod && !is_back(service)) {
            None => Ok(succeeded()),
            Some((service, _)) if b.view.reached(after(reset.since, RESTORE_TIMEOUT)) => {
                Ok(failed(FailureKind::Restoring, format!("the GPU Operator's {service} did not become Ready again")))
            }
            Some((service, _)) => Err(Reason::Working(Working::RestoringServices(service.clone()))),
        }
    }

    /// Creates the pod if nothing holds the GPUs, and says what the reset now waits for.
    fn start_reset(&self, b: &mut Builder, reset: &mut Reset) -> Reason {
        let mut start = || {
            self.prepare(b)?;
            b.await_turn()?;
            let pods = b.workloads()?.values();
            let left = pods.filter(|pod| reset.services.keys().any(|service| is_pod_of(service, pod)));
            let left: Vec<_> =
                left.map(|pod| Blocker { obstacle: Obstacle::Terminating, pod: pod.id.clone() }).collect();
            if !left.is_empty() {
                return Err(Working::StoppingServices(left).into());
            }
            reset.stage = ResetStage::Resetting;
            if let Some((pod, run)) = b.find_run(|_| true) {
                b.create_pod(&pod, &run);
                return Ok(());
            }
            let (stem, task) = (format!("reset-{}", b.view.node.name), Task::ResetGpus(self.request.gpus.clone()));
            b.start(Job { stem, task, outage: true, reboots: false, attempt: reset.attempt, timeout: RESET_TIMEOUT })
        };
        start().err().or_else(|| b.activity()).unwrap_or(Working::Cordoned.into())
    }
}
