//! The root file system that every host starts from.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::FIRST_ID;
use crate::cache;
use crate::control_plane::output;

const SCRIPT: &str = include_str!("scripts/rootfs.sh");

/// Builds it on first use, and again whenever the script changes.
pub async fn cached() -> Result<PathBuf> {
    let name = format!("host-{}", hex::encode(&Sha256::digest(format!("{FIRST_ID} {SCRIPT}"))[..6]));
    let build = async |workspace: PathBuf| {
        eprintln!("Building the test hosts' root file system (first run only)");
        let rootfs = workspace.join("rootfs");
        // It keeps the caller's environment, for proxies. A mount left behind would be cleared with the workspace.
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation=private", "sh", "-c", SCRIPT, "rootfs.sh"]);
        command.arg(&rootfs).arg(FIRST_ID.to_string());
        output(command).await.map(|_| rootfs)
    };
    cache::folder(&name, build).await.context("cannot build the test hosts' root file system")
}
