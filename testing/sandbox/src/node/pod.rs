//! One pod's life on a node, and the status that a kubelet would report for it. Pure: time is passed in.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{self as core, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::behaviour::{Behaviour, Outcome};

const BACK_OFF: SignedDuration = SignedDuration::from_secs(1);
const SIGTERM_EXIT: i32 = 143;

/// What the pod needs of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Reboot,
    /// It has been deleted and has stopped, so its object may go.
    Remove,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    started: Timestamp,
    init: Vec<Container>,
    main: Vec<Container>,
    /// Nothing here opens a readiness gate, so such a pod runs and is never Ready.
    is_gated: bool,
    ready_changed: Timestamp,
    deleted: Option<Timestamp>,
    stopped: Option<Stop>,
}

/// Why the kubelet ended a pod early.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    Deleted,
    DeadlineExceeded,
}

#[derive(Clone, Debug, PartialEq)]
struct Container {
    name: String,
    image: String,
    state: State,
    previous: Option<Exit>,
    restarts: u32,
    message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    ImageMissing,
    Running { since: Timestamp },
    BackingOff { until: Timestamp },
    Exited(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Exit {
    code: i32,
    reason: &'static str,
    started: Timestamp,
    finished: Timestamp,
}

impl Run {
    pub fn new(pod: &Pod, now: Timestamp) -> Self {
        let spec = pod.spec.iter();
        Self {
            started: now,
            is_gated: spec.clone().any(|spec| spec.readiness_gates.is_some()),
            init: spec.clone().flat_map(|spec| spec.init_containers.iter().flatten()).map(Container::new).collect(),
            main: spec.flat_map(|spec| &spec.containers).map(Container::new).collect(),
            ready_changed: now,
            deleted: None,
            stopped: None,
        }
    }

    /// Takes one step. A container never starts and ends in the same step, so each start can be reported.
    pub fn advance(&mut self, pod: &Pod, behaviour: &Behaviour, now: Timestamp) -> Option<Request> {
        let was_ready = self.is_ready();
        let request = self.step(pod, behaviour, now);
        if self.is_ready() != was_ready {
            self.ready_changed = now;
        }
        request
    }

    /// After a reboot, the kubelet finds dead whatever was running.
    pub fn survive_reboot(&mut self, pod: &Pod, now: Timestamp) {
        if self.is_ready() {
            self.ready_changed = now;
        }
        let restart = restart_policy(pod) != "Never";
        self.containers().for_each(|container| container.exit(255, "Unknown", restart, now));
    }

    pub fn is_ready(&self) -> bool {
        self.main.iter().all(Container::is_running)
    }

    fn step(&mut self, pod: &Pod, behaviour: &Behaviour, now: Timestamp) -> Option<Request> {
        if pod.metadata.deletion_timestamp.is_some() {
            let since = *self.deleted.get_or_insert(now);
            if self.containers().any(|c| c.is_running()) && now.duration_since(since) < behaviour.termination {
                return None;
            }
            self.stop(Stop::Deleted, now);
            return Some(Request::Remove);
        }
        let deadline = pod.spec.as_ref().and_then(|spec| spec.active_deadline_seconds);
        if deadline.is_some_and(|seconds| now.duration_since(self.started).as_secs() >= seconds) {
            self.stop(Stop::DeadlineExceeded, now);
        }
        if self.has_ended() {
            return None;
        }
        for container in &mut self.init {
            let request = container.step(pod, true, behaviour, now);
            if container.exit_code() != Some(0) {
                return request;
            }
        }
        self.main.iter_mut().filter_map(|container| container.step(pod, false, behaviour, now)).last()
    }

    fn stop(&mut self, why: Stop, now: Timestamp) {
        if !self.has_ended() {
            self.stopped = Some(why);
            self.containers().for_each(|container| container.exit(SIGTERM_EXIT, "Error", false, now));
        }
    }

    fn containers(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init.iter_mut().chain(&mut self.main)
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    fn phase(&self) -> &'static str {
        let failed = |container: &Container| container.exit_code().is_some_and(|code| code != 0);
        if self.stopped.is_some() || self.init.iter().any(failed) {
            "Failed"
        } else if self.main.iter().any(|container| matches!(container.state, State::Waiting | State::ImageMissing)) {
            "Pending"
        } else if self.main.iter().any(|container| container.exit_code().is_none()) {
            "Running"
        } else if self.main.iter().any(failed) {
            "Failed"
        } else {
            "Succeeded"
        }
    }

    pub fn status(&self, skew: SignedDuration) -> Value {
        let condition = |kind: &str, holds: bool, since: Timestamp| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": Time(since + skew)});
        let initialized = self.init.iter().all(|container| container.exit_code() == Some(0));
        let waiting = if self.init.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        let mut status = json!({
            "phase": self.phase(),
            "startTime": Time(self.started + skew),
            "conditions": [
                condition("PodScheduled", true, self.started),
                condition("Initialized", initialized, self.started),
                condition("ContainersReady", self.is_ready(), self.ready_changed),
                condition("Ready", self.is_ready() && !self.is_gated, self.ready_changed),
            ],
            "initContainerStatuses": Value::from_iter(self.init.iter().map(|c| c.status(c.exit_code() == Some(0), waiting, skew))),
            "containerStatuses": Value::from_iter(self.main.iter().map(|c| c.status(c.is_running(), waiting, skew))),
        });
        if self.stopped == Some(Stop::DeadlineExceeded) {
            status["reason"] = "DeadlineExceeded".into();
            status["message"] = "Pod was active on the node longer than the specified deadline".into();
        }
        status
    }
}

impl Container {
    fn new(spec: &core::Container) -> Self {
        let (name, image) = (spec.name.clone(), spec.image.clone().unwrap_or_default());
        Self { name, image, state: State::Waiting, previous: None, restarts: 0, message: None }
    }

    fn step(&mut self, pod: &Pod, is_init: bool, behaviour: &Behaviour, now: Timestamp) -> Option<Request> {
        let outcome = behaviour.outcome(pod, &self.name, is_init);
        let reboots = outcome == Outcome::Succeed
            && self.name == "interrupt"
            && pod.labels().get("haulout.dev/action").is_some_and(|action| action == "reboot");
        let policy = restart_policy(pod);
        if self.is_running() {
            self.message = behaviour.messages.get(&self.name).cloned();
        }
        match (self.state, outcome) {
            (State::Waiting | State::ImageMissing, _) if behaviour.missing_images.contains(&self.image) => {
                self.state = State::ImageMissing;
            }
            (State::Waiting | State::ImageMissing, _) => self.state = State::Running { since: now },
            (State::BackingOff { until }, _) if now >= until => {
                self.restarts += 1;
                self.state = State::Running { since: now };
            }
            (State::Running { .. }, Outcome::Succeed) if !reboots => {
                self.exit(0, "Completed", policy == "Always" && !is_init, now);
            }
            (State::Running { .. }, Outcome::Fail(code)) => self.exit(code, "Error", policy != "Never", now),
            _ => {}
        }
        (reboots && self.is_running()).then_some(Request::Reboot)
    }

    /// Ends the container if it is running.
    fn exit(&mut self, code: i32, reason: &'static str, restart: bool, now: Timestamp) {
        let State::Running { since } = self.state else { return };
        let exit = Exit { code, reason, started: since, finished: now };
        if restart {
            self.previous = Some(exit);
            self.state = State::BackingOff { until: now + BACK_OFF };
        } else {
            self.state = State::Exited(exit);
        }
    }

    fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    /// Set only once it will not run again.
    fn exit_code(&self) -> Option<i32> {
        match self.state {
            State::Exited(exit) => Some(exit.code),
            _ => None,
        }
    }

    fn status(&self, ready: bool, waiting: &str, skew: SignedDuration) -> Value {
        let mut state = match self.state {
            State::Waiting => json!({"waiting": {"reason": waiting}}),
            State::ImageMissing => {
                let message = format!("Back-off pulling image \"{}\"", self.image);
                json!({"waiting": {"reason": "ImagePullBackOff", "message": message}})
            }
            State::Running { since } => json!({"running": {"startedAt": Time(since + skew)}}),
            State::BackingOff { .. } => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            State::Exited(exit) => exit.state(skew),
        };
        if let Some((end, message)) = state.get_mut("terminated").zip(self.message.as_deref()) {
            end["message"] = message.into();
        }
        json!({
            "name": self.name,
            "image": self.image,
            "imageID": "",
            "ready": ready,
            "started": self.is_running(),
            "restartCount": self.restarts,
            "state": state,
            "lastState": self.previous.map_or(json!({}), |exit| exit.state(skew)),
        })
    }
}

impl Exit {
    fn state(self, skew: SignedDuration) -> Value {
        json!({"terminated": {
            "exitCode": self.code,
            "reason": self.reason,
            "startedAt": Time(self.started + skew),
            "finishedAt": Time(self.finished + skew),
        }})
    }
}

fn restart_policy(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()).unwrap_or("Always")
}
