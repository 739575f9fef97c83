//! Waiting on a condition.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::process::Launcher;

/// Only a failure waits this long, so it is set for a badly overloaded machine.
const PATIENCE: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(100);

/// Repeats `probe` until it finds something. Gives up at once if it fails or if a child process has died.
pub async fn poll<T>(launcher: &Launcher, what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let found = async {
        loop {
            launcher.ensure_running()?;
            if let Some(found) = probe().await? {
                return Ok(found);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    };
    let found = tokio::time::timeout(PATIENCE, found).await.with_context(|| format!("gave up after {PATIENCE:?}"));
    found.flatten().with_context(|| format!("while waiting until {what}"))
}
