//! `version`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use haulout_api::{GoDuration, VERSION};
use haulout_planner::Group;

use super::Session;
use super::rollout::kind;
use crate::output::print;
use crate::screen::clean;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Do not ask the cluster
    #[arg(long)]
    client_only: bool,
    /// How long to wait for the cluster
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = timeout)]
    timeout: Duration,
}

fn timeout(text: &str) -> Result<Duration, String> {
    Ok(GoDuration(text.trim().to_ascii_lowercase()).parse()?.unsigned_abs())
}

impl Options {
    /// As with NodeWright's plugin, an operator that cannot be found is no error.
    pub async fn run(self, flavour: Group, connect: impl AsyncFnOnce() -> Result<Session>) -> Result<()> {
        let show = |what: &str, version: &str| print(&format!("{} {what}:\t{}\n", kind(flavour), clean(version)));
        show("plugin", &format!("{VERSION} (Haulout)"))?;
        if self.client_only {
            return Ok(());
        }
        let session = connect().await?;
        let found = tokio::time::timeout(self.timeout, operator_version(&session)).await;
        let found = found.unwrap_or_else(|_| Err(anyhow!("the API server did not answer in time")));
        show("operator", &found.unwrap_or_else(|error| format!("unknown ({error:#})"))).map(drop)
    }
}

async fn operator_version(session: &Session) -> Result<String> {
    let operator = session.operator().await?;
    ensure!(operator.leader.is_some(), "no operator holds a Lease that you may read; see `haulout doctor`");
    ensure!(!operator.published.version.is_empty(), "the leader does not say");
    Ok(format!("{} (Haulout)", operator.published.version))
}
