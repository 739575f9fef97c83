//! Simulated GPU nodes. They report what a kubelet would, and execute nothing that a pod asks for.

mod behaviour;
mod kubelet;
mod machine;
mod pod;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use tokio_util::task::AbortOnDropHandle;

use self::behaviour::Behaviour;
pub use self::behaviour::Outcome;
use self::kubelet::Kubelet;
pub use self::machine::Machine;
use crate::ControlPlane;

/// A delay that lasts until a shorter one is set.
pub const FOREVER: Duration = Duration::MAX;

/// The hooks that steer one node. Each also applies to what is already under way.
///
/// Left alone, init containers and work pods succeed at once, workloads run for ever, a deleted pod takes 0.3 s to
/// stop, and a reboot takes 1 s.
pub struct SimulatedNode {
    shared: Arc<Shared>,
    _kubelet: AbortOnDropHandle<()>,
}

struct Shared {
    machine: Machine,
    behaviour: Mutex<Behaviour>,
    reboot: AtomicBool,
    is_down: AtomicBool,
}

impl SimulatedNode {
    pub(crate) async fn join(plane: &ControlPlane, name: &str, agent: Option<&Path>) -> Result<Self> {
        let machine = Machine::create(plane, name, agent)?;
        let shared =
            Arc::new(Shared { machine, behaviour: Mutex::default(), reboot: false.into(), is_down: false.into() });
        let client = plane.identity(&format!("system:node:{name}"), "system:nodes")?.client;
        let kubelet = Kubelet::register(name, client, shared.clone()).await?;
        let log = plane.launcher().log(&format!("kubelet-{name}"))?;
        Ok(Self { shared, _kubelet: AbortOnDropHandle::new(tokio::spawn(kubelet.run(log))) })
    }

    /// Decides how containers of this name end, in any pod. It outranks [`set_pod`](Self::set_pod).
    pub fn set_container(&self, name: &str, outcome: Outcome) {
        self.behaviour().containers.insert(name.to_owned(), outcome);
    }

    /// Decides how the containers of this pod end.
    pub fn set_pod(&self, name: &str, outcome: Outcome) {
        self.behaviour().pods.insert(name.to_owned(), outcome);
    }

    /// Decides whether an image, named exactly as in the pod, can be pulled.
    pub fn set_pullable(&self, image: &str, pullable: bool) {
        let missing = &mut self.behaviour().missing_images;
        if pullable {
            missing.remove(image);
        } else {
            missing.insert(image.to_owned());
        }
    }

    /// How long a deleted pod takes to stop, whatever its grace period.
    pub fn set_termination_delay(&self, delay: Duration) {
        self.behaviour().termination = signed(delay);
    }

    /// How long the node still reads Ready, with its old boot ID, after a reboot has begun.
    pub fn set_shutdown_delay(&self, delay: Duration) {
        self.behaviour().shutdown = signed(delay);
    }

    /// How long a reboot keeps the node NotReady.
    pub fn set_downtime(&self, downtime: Duration) {
        self.behaviour().downtime = signed(downtime);
    }

    /// Shifts the times that the kubelet reports of the Node and its pods.
    pub fn set_clock_skew(&self, skew: SignedDuration) {
        self.behaviour().clock_skew = skew;
    }

    /// Sets what containers of this name leave as their termination message. A simulated node serves no logs.
    pub fn set_message(&self, container: &str, message: &str) {
        self.behaviour().messages.insert(container.to_owned(), message.to_owned());
    }

    /// Whether it is NotReady for a reboot, and has yet to boot. If its Node is deleted meanwhile, it registers anew.
    pub fn is_down(&self) -> bool {
        self.shared.is_down.load(Ordering::Relaxed)
    }

    /// Begins a reboot that no pod asked for.
    pub fn reboot(&self) {
        self.shared.reboot.store(true, Ordering::Relaxed);
    }

    /// An agent that is not enabled is killed, and stays down through boots.
    pub fn set_agent_enabled(&self, enabled: bool) -> Result<()> {
        self.configure_agent(|agent| agent.is_enabled = enabled);
        if !enabled {
            self.kill_agent();
        }
        if self.is_down() { Ok(()) } else { self.start_agent() }
    }

    /// Applies from the agent's next start, and outranks its own `KUBECONFIG`.
    pub fn set_agent_environment(&self, environment: Vec<(&'static str, PathBuf)>) {
        self.configure_agent(|agent| agent.environment = environment);
    }

    fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.shared.behaviour.lock().unwrap()
    }
}

impl Deref for SimulatedNode {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.shared.machine
    }
}

fn signed(duration: Duration) -> SignedDuration {
    duration.try_into().unwrap_or(SignedDuration::MAX)
}
