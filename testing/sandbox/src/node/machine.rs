//! A simulated node's disk, and the real agent that reads it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::control_plane::output;
use crate::process::{Launcher, Process};
use crate::{ControlPlane, NAMESPACE, audit};

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const KERNEL_LOG: &str = "dev/kmsg";

pub struct Machine {
    name: String,
    folder: PathBuf,
    launcher: Launcher,
    agent: Option<Mutex<Agent>>,
}

pub(super) struct Agent {
    haulout: PathBuf,
    kubeconfig: PathBuf,
    pub environment: Vec<(&'static str, PathBuf)>,
    pub is_enabled: bool,
    process: Option<Process>,
}

impl Machine {
    /// With `haulout`, the machine has an agent.
    pub(super) fn create(plane: &ControlPlane, name: &str, haulout: Option<&Path>) -> Result<Self> {
        // Not named after the node: a socket's path must be short, and a node that reuses a name has a new disk.
        let folder = tempfile::Builder::new().prefix("node-").tempdir_in(plane.folder())?.keep();
        for path in ["state", "root/proc/sys/kernel/random", "root/dev", "root/sys"] {
            fs::create_dir_all(folder.join(path))?;
        }
        let agent = match haulout {
            Some(haulout) => {
                let kubeconfig = plane.identity(&format!("agent-{name}"), audit::AGENTS)?.kubeconfig;
                let (haulout, environment) = (haulout.to_owned(), Vec::new());
                Some(Mutex::new(Agent { haulout, kubeconfig, environment, is_enabled: true, process: None }))
            }
            None => None,
        };
        Ok(Self { name: name.to_owned(), folder, launcher: plane.launcher().clone(), agent })
    }

    /// The folder that the agent takes for the host's root.
    pub fn host_root(&self) -> PathBuf {
        self.folder.join("root")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// The agent may not be listening on it. `Sandbox::agent_socket` waits until it is.
    pub fn socket(&self) -> PathBuf {
        self.folder.join("agent.sock")
    }

    /// Where the agent looks for the token that it shows to the hub. There is none until the caller writes one.
    pub fn hub_token_file(&self) -> PathBuf {
        self.folder.join("hub-token")
    }

    /// Begins a new boot, and returns its ID.
    pub(super) fn boot(&self) -> Result<String> {
        let id = uuid::Uuid::new_v4().to_string();
        fs::write(self.host_root().join(BOOT_ID), format!("{id}\n")).context("cannot write the boot ID")?;
        fs::write(self.host_root().join(KERNEL_LOG), "").context("cannot clear the kernel log")?;
        Ok(id)
    }

    /// The host's own, which the Node shows a moment later.
    pub fn boot_id(&self) -> Result<String> {
        Ok(fs::read_to_string(self.host_root().join(BOOT_ID)).context("cannot read the boot ID")?.trim().to_owned())
    }

    /// Does nothing on a machine that has no agent.
    pub(super) fn configure_agent<T>(&self, edit: impl FnOnce(&mut Agent) -> T) -> Option<T> {
        self.agent.as_ref().map(|agent| edit(&mut agent.lock().unwrap()))
    }

    /// Starts the agent, if the machine has one and it is not running.
    pub fn start_agent(&self) -> Result<()> {
        self.configure_agent(|agent| self.spawn(agent)).unwrap_or(Ok(()))
    }

    /// Ends the agent with SIGKILL. It stays down until [`start_agent`](Self::start_agent) or the next boot.
    pub fn kill_agent(&self) {
        self.configure_agent(|agent| agent.process = None);
    }

    /// Ends the agent with SIGKILL and starts it again. Returns false, and does neither, if it was not running.
    pub fn restart_agent(&self) -> Result<bool> {
        let restart = |agent: &mut Agent| {
            let was_running = agent.process.take().is_some();
            if was_running { self.spawn(agent).map(|()| true) } else { Ok(false) }
        };
        self.configure_agent(restart).unwrap_or(Ok(false))
    }

    /// Runs one more agent, which is expected to refuse to start. The error has its last words.
    pub async fn run_agent(&self) -> Result<()> {
        let command = self.configure_agent(|agent| self.command(agent)).context("the node has no agent")?;
        output(command).await.map(drop)
    }

    fn spawn(&self, agent: &mut Agent) -> Result<()> {
        if agent.is_enabled && agent.process.is_none() {
            agent.process = Some(self.launcher.spawn(&format!("agent-{}", self.name), &mut self.command(agent))?);
        }
        Ok(())
    }

    fn command(&self, agent: &Agent) -> Command {
        let mut command = self.launcher.command(&agent.haulout);
        command.env("KUBECONFIG", &agent.kubeconfig).envs(agent.environment.iter().cloned());
        command.args(["agent", "--node", &self.name, "--listen", "127.0.0.1:0"]);
        command.arg("--socket").arg(self.socket());
        command.arg("--state-dir").arg(self.state_dir());
        command.args(["--namespace", NAMESPACE, "--hub-token-file"]).arg(self.hub_token_file());
        command.arg("--host-root").arg(self.host_root());
        command
    }
}
