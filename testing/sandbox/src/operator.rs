//! The real operator, as a child process.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::port::Port;
use crate::process::Process;
use crate::{ControlPlane, NAMESPACE};

/// One replica of the operator. Dropping it is `kill -9`.
#[must_use = "dropping an operator kills it"]
pub struct Operator {
    user: String,
    pub(crate) process: Process,
    port: Port,
    http: reqwest::Client,
}

impl Operator {
    pub(crate) fn spawn(
        plane: &ControlPlane,
        haulout: &Path,
        user: String,
        arguments: &[&str],
        environment: &[(&str, PathBuf)],
    ) -> Result<Self> {
        let port = Port::reserve()?;
        let mut command = plane.launcher().command(haulout);
        command
            .envs(environment.iter().cloned())
            .args(["operator", "--namespace", NAMESPACE, "--listen", &port.address.to_string()])
            .args(arguments);
        let process = plane.launcher().spawn(&user, &mut command)?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        Ok(Self { user, process, port, http })
    }

    /// The name under which this replica's writes appear.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address)
    }

    /// Fetches a path such as `/metrics`. Any status but success is an error.
    pub async fn get(&self, path: &str) -> Result<String> {
        Ok(self.http.get(self.url() + path).send().await?.error_for_status()?.text().await?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.process.exit_status()
    }

    /// Stops it with SIGTERM, on which it releases its Lease, and checks that it exits cleanly.
    pub async fn stop(self) -> Result<()> {
        let status = self.process.terminate().await?;
        ensure!(status.success(), "{} did not exit cleanly on SIGTERM ({status})", self.user);
        Ok(())
    }

    /// Stops it with SIGKILL. A successor has to wait for its Lease to run out.
    pub fn kill(self) {}
}
