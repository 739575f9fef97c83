//! The state folder: a lock, and the ledger in one file that is replaced whole.
//!
//! The ledger is bounded, so a snapshot costs no more than an append would, and there is no log to replay or compact.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use haulout_health::Ledger;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const STATE: &str = "state.json";
const NEXT_STATE: &str = "state.json.new";

#[derive(Serialize, Deserialize)]
struct State<L> {
    format: u32,
    node: String,
    ledger: L,
}

/// A state folder that this process alone may write.
pub(crate) struct StateDir {
    path: PathBuf,
    node: String,
    /// The kernel lets go of it however we die.
    lock: File,
}

impl StateDir {
    /// Locks the folder and reads its ledger. A file that we cannot vouch for is an error, and is left as it is.
    pub fn open(path: &Path, node: &str) -> anyhow::Result<(Self, Ledger)> {
        let unusable = || format!("cannot use the state folder {}; give --state-dir a writable one", path.display());
        create_durably(path).with_context(unusable)?;
        let lock = File::create(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is using {}; stop it, or give this one its own --state-dir", path.display())
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        let dir = Self { path: path.to_owned(), node: node.to_owned(), lock };

        let file = path.join(STATE);
        let ledger = match fs::read(&file) {
            Ok(bytes) => decode(&bytes, node).with_context(|| {
                format!(
                    "cannot use {}; if you move it away, the agent starts from the faults in NodeHealth {node}",
                    file.display()
                )
            })?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let ledger = Ledger::default();
                dir.save(&ledger).with_context(unusable)?;
                ledger
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", file.display())),
        };
        // The last agent may have died between its rename and its sync, and we acknowledge on the strength of that file.
        sync_dir(path).with_context(unusable)?;
        Ok((dir, ledger))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn node(&self) -> &str {
        &self.node
    }

    /// On `Ok`, `ledger` survives a power cut. On an error the folder holds either it or the one before.
    pub fn save(&self, ledger: &Ledger) -> io::Result<()> {
        let next = self.path.join(NEXT_STATE);
        let mut file = File::create(&next)?;
        file.write_all(&serde_json::to_vec(&State { format: FORMAT, node: self.node.clone(), ledger })?)?;
        file.sync_all()?;
        fs::rename(next, self.path.join(STATE))?;
        sync_dir(&self.path)
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread has just forked still shares the descriptor.
        let _ = self.lock.unlock();
    }
}

fn decode(bytes: &[u8], node: &str) -> anyhow::Result<Ledger> {
    /// All that every format has in common.
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    let Header { format } = serde_json::from_slice(bytes).context("it is corrupt")?;
    ensure!(format == FORMAT, "it has format {format} and this agent reads {FORMAT}; run the version that wrote it");
    let state: State<Ledger> = serde_json::from_slice(bytes).context("it is corrupt")?;
    // A cloned disk image must not get its new node rebooted for the old one's faults.
    ensure!(state.node == node, "it holds the faults of node {}, not {node}", state.node);
    Ok(state.ledger)
}

/// A new folder survives a power cut only once its parent is synced.
pub(crate) fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let parents: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).filter_map(Path::parent).collect();
    fs::create_dir_all(&path)?;
    parents.into_iter().try_for_each(sync_dir)
}

pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
