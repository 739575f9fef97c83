//! A simulated node's disk, and the real agent that reads it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::process::{Launcher, Process};
use crate::{ControlPlane, NAMESPACE, audit};

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const KERNEL_LOG: &str = "dev/kmsg";

pub struct Machine {
    name: String,
    folder: PathBuf,
    launcher: Launcher,
    agent: Option<Agent>,
}

struct Agent {
    haulout: PathBuf,
    kubeconfig: PathBuf,
    process: Mutex<Option<Process>>,
}

impl Machine {
    /// With `haulout`, the machine has an agent.
    pub fn create(plane: &ControlPlane, name: &str, haulout: Option<&Path>) -> Result<Self> {
        // Not named after the node: a socket's path must be short, and a node that reuses a name has a new disk.
        let folder = tempfile::Builder::new().prefix("node-").tempdir_in(plane.folder())?.keep();
        for path in ["state", "root/proc/sys/kernel/random", "root/dev", "root/sys"] {
            fs::create_dir_all(folder.join(path))?;
        }
        let agent = match haulout {
            Some(haulout) => {
                let kubeconfig = plane.identity(&format!("agent-{name}"), audit::AGENTS)?.kubeconfig;
                Some(Agent { haulout: haulout.to_owned(), kubeconfig, process: Mutex::default() })
            }
            None => None,
        };
        Ok(Self { name: name.to_owned(), folder, launcher: plane.launcher().clone(), agent })
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("agent.sock")
    }

    pub fn hub_token_file(&self) -> PathBuf {
        self.folder.join("hub-token")
    }

    /// Begins a new boot, and returns its ID.
    pub fn boot(&self) -> Result<String> {
        let id = uuid::Uuid::new_v4().to_string();
        fs::write(self.root().join(BOOT_ID), format!("{id}\n")).context("cannot write the boot ID")?;
        fs::write(self.root().join(KERNEL_LOG), "").context("cannot clear the kernel log")?;
        Ok(id)
    }

    /// Starts the agent, if the machine has one and it is not running.
    pub fn start_agent(&self) -> Result<()> {
        let Some(agent) = &self.agent else { return Ok(()) };
        let mut process = agent.process.lock().unwrap();
        if process.is_none() {
            let mut command = self.launcher.command(&agent.haulout);
            command.env("KUBECONFIG", &agent.kubeconfig);
            command.args(["agent", "--node", &self.name, "--listen", "127.0.0.1:0"]);
            command.arg("--socket").arg(self.socket());
            command.arg("--state-dir").arg(self.folder.join("state"));
            command.args(["--namespace", NAMESPACE, "--hub-token-file"]).arg(self.hub_token_file());
            command.arg("--host-root").arg(self.root());
            *process = Some(self.launcher.spawn(&format!("agent-{}", self.name), &mut command)?);
        }
        Ok(())
    }

    pub fn kill_agent(&self) {
        if let Some(agent) = &self.agent {
            agent.process.lock().unwrap().take();
        }
    }
}
