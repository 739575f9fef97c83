//! A GPU reset: stop the GPU Operator's services that hold the GPUs open, reset by a pod, and start them again.

use jiff::SignedDuration;

use super::{RequestClaim, Standing, failed, succeeded, timed_out};
use crate::claims::Claim;
use crate::drain::after;
use crate::planner::{Job, Pass, Progress};
use crate::{Blocker, Obstacle, Owner, Reason, RequestProgress, Reset, ResetStage, Setback, Task, Workload};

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
pub(in crate::claims) fn conclude(pass: &mut Pass) {
    let Some(reset) = pass.record().reset.clone() else { return };
    if !pass.plan.reasons.contains_key(&reset.claim) && pass.activity(&reset.claim).is_none() {
        pass.record_mut().reset = None;
    } else if reset.stage != ResetStage::Restoring || pass.activity(&reset.claim).is_some() {
        let others = || reset.services.keys().filter(|service| *service != DRA_DRIVER);
        let are_others_gone = pass
            .facts
            .workloads
            .as_ref()
            .is_some_and(|pods| pods.values().all(|pod| others().all(|service| !is_pod_of(service, pod))));
        let is_drivers_turn = are_others_gone || pass.node.state.record.labels.contains_key(&switch(DRA_DRIVER));
        let stopped = reset.services.keys().filter(|service| *service != DRA_DRIVER || is_drivers_turn);
        stopped.for_each(|service| pass.label(&switch(service), "false"));
    }
}

impl RequestClaim<'_> {
    pub(super) fn reset(&self, pass: &mut Pass) -> Standing {
        let claim = self.id();
        let recorded = pass.record().reset.clone().filter(|reset| reset.claim == claim);
        if let Some(withdrawn) = self.withdrawal(pass).filter(|_| recorded.is_none()) {
            return withdrawn;
        }
        let mut reset = match recorded.map_or_else(|| self.open(pass), Ok) {
            Ok(reset) => reset,
            Err(Reason::NotReady) if self.has_waited_out(pass) => return timed_out(),
            Err(reason) => return self.waiting(pass, reason),
        };
        pass.stay_out(&claim);
        let standing = match self.carry_on(pass, &mut reset) {
            Ok(standing) => standing,
            Err(reason) => {
                let pod =
                    pass.runs_of(&claim).pop().map(|(pod, _)| pod).filter(|_| reset.stage == ResetStage::Resetting);
                (RequestProgress::Resetting(reset.stage, pod), reason)
            }
        };
        pass.record_mut().reset = Some(reset);
        standing
    }

    fn open(&self, pass: &mut Pass) -> Result<Reset, Reason> {
        self.prepare(pass)?;
        pass.await_turn(&self.id())?;
        let pods = pass.workloads()?;
        let running = SERVICES.iter().filter(|(service, _)| pass.own_label(&switch(service)) == Some("true"));
        let services =
            running.map(|(service, _)| ((*service).to_owned(), pods.values().any(|pod| is_pod_of(service, pod))));
        let services = services.collect();
        Ok(Reset {
            claim: self.id(),
            stage: ResetStage::Stopping,
            since: pass.now,
            services,
            attempt: 0,
            failure: None,
        })
    }

    /// Goes through as many stages as it can, and succeeds with the reset's result.
    fn carry_on(&self, pass: &mut Pass, reset: &mut Reset) -> Result<Standing, Reason> {
        let now = pass.now;
        let restore = |reset: &mut Reset, failure| {
            (reset.stage, reset.since, reset.failure) = (ResetStage::Restoring, now, failure)
        };
        let withdrawal = match self.withdrawal(pass) {
            Some((RequestProgress::Failed(setback, cause), _)) => Some((setback, cause)),
            _ => None,
        };
        let run = pass.runs_of(&reset.claim).pop();
        let progress = run.as_ref().map(|(pod, run)| (pod, pass.progress(pod, run)));
        match progress.filter(|_| reset.stage == ResetStage::Resetting) {
            Some((pod, Progress::UnderWay)) => {
                if withdrawal.is_none() && self.await_release(pass).is_ok() {
                    pass.keep_run(pod);
                }
                return Err(pass.activity(&reset.claim).unwrap_or(Reason::Cordoned));
            }
            Some((_, Progress::Succeeded)) => restore(reset, None),
            Some((pod, Progress::TimedOut)) => restore(reset, Some((Setback::Work, format!("pod {pod} timed out")))),
            Some((pod, Progress::Failed { cause, .. })) if reset.attempt + 1 >= TRIES => {
                restore(reset, Some((Setback::Work, format!("pod {pod}: {cause}"))));
            }
            Some((pod, Progress::Failed { .. } | Progress::Lost)) => {
                pass.record_mut().runs.remove(pod);
                (reset.attempt, reset.since) = (reset.attempt + 1, now);
            }
            Some((_, Progress::Uncreated)) | None => {}
        }

        if reset.stage != ResetStage::Restoring {
            let failure = match withdrawal {
                Some(withdrawn) => withdrawn,
                None => match self.start_reset(pass, reset) {
                    reason @ Reason::StoppingServices(_) if pass.reached(after(reset.since, STOP_TIMEOUT)) => {
                        (Setback::Stopping, format!("timed out {reason}"))
                    }
                    Reason::NotReady if pass.reached(after(reset.since, STOP_TIMEOUT)) => {
                        (Setback::Stopping, "the node is not Ready".to_owned())
                    }
                    reason => return Err(reason),
                },
            };
            restore(reset, Some(failure));
        }
        if let Some((setback, cause)) = &reset.failure {
            return Ok(failed(*setback, cause));
        }
        let pods = pass.workloads()?;
        let is_back =
            |service: &str| pods.values().any(|pod| is_pod_of(service, pod) && pod.ready && pod.gone_by.is_none());
        match reset.services.iter().find(|(service, had_pod)| **had_pod && !is_back(service)) {
            None => Ok(succeeded()),
            Some((service, _)) if pass.reached(after(reset.since, RESTORE_TIMEOUT)) => {
                Ok(failed(Setback::Restoring, format!("the GPU Operator's {service} did not become Ready again")))
            }
            Some((service, _)) => Err(Reason::RestoringServices(service.clone())),
        }
    }

    /// Creates the pod if nothing holds the GPUs, and says what the reset now waits for.
    fn start_reset(&self, pass: &mut Pass, reset: &mut Reset) -> Reason {
        let claim = self.id();
        let mut start = || {
            self.prepare(pass)?;
            pass.await_turn(&claim)?;
            let pods = pass.workloads()?.values();
            let left = pods.filter(|pod| reset.services.keys().any(|service| is_pod_of(service, pod)));
            let left: Vec<_> =
                left.map(|pod| Blocker { obstacle: Obstacle::Terminating, pod: pod.id.clone() }).collect();
            if !left.is_empty() {
                return Err(Reason::StoppingServices(left));
            }
            reset.stage = ResetStage::Resetting;
            if let Some((pod, run)) = pass.runs_of(&claim).pop() {
                pass.create_pod(&pod, &run);
                return Ok(());
            }
            let (stem, task) = (format!("reset-{}", pass.node.name), Task::ResetGpus(self.request.gpus.clone()));
            pass.start(
                &claim,
                Job { stem, task, outage: true, reboots: false, attempt: reset.attempt, timeout: RESET_TIMEOUT },
            )
        };
        start().err().or_else(|| pass.activity(&claim)).unwrap_or(Reason::Cordoned)
    }
}
