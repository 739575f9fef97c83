//! Keeps the agent's GPU probe and work on the host apart: a GPU with a client can be neither reset nor let go.
//!
//! There are two advisory locks. Work shares the one on [`WORK`] while it runs, and a probe has the one on [`FOLDER`].
//! Each side takes its own before it looks at the other's, so at least one sees the other. One lock would not do: work
//! must be able to give up on a hung probe, and still keep the next one away.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::say;

/// Below the host's root. The agent sees that read-only, so the chart has the kubelet make this.
pub const FOLDER: &str = "run/haulout";
const WORK: &str = "run/haulout/work.lock";

/// The agent ends its probe as soon as it sees work, so only one that is stuck in the driver takes this long.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(20);

/// Keeps probes away until the result is dropped. No failure here is a reason to fail the work.
pub(crate) fn keep_probes_away() -> Option<File> {
    let work = announce_work(Path::new("/"), PATIENCE);
    work.inspect_err(|error| say(format_args!("warning: cannot lock /{WORK}, so a GPU may be in use: {error}"))).ok()
}

/// Waits up to `patience` for a probe that is under way.
pub fn announce_work(root: &Path, patience: Duration) -> io::Result<File> {
    DirBuilder::new().recursive(true).create(root.join("run"))?;
    DirBuilder::new().recursive(true).mode(0o700).create(root.join(FOLDER))?;
    let work = OpenOptions::new().append(true).create(true).mode(0o600).open(root.join(WORK))?;
    let deadline = Instant::now() + patience;
    share(&work, deadline)?;
    if share(&File::open(root.join(FOLDER))?, deadline).is_err() {
        say("warning: the agent's GPU probe is stuck in the driver; going on without waiting for it");
    }
    Ok(work)
}

fn share(file: &File, deadline: Instant) -> Result<(), TryLockError> {
    loop {
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(POLL),
            result => return result,
        }
    }
}

pub fn is_work_under_way(root: &Path) -> bool {
    let Ok(work) = File::open(root.join(WORK)) else { return false };
    let is_held = matches!(work.try_lock(), Err(TryLockError::WouldBlock));
    // Closing would not do, if a child that is being started has a copy of the descriptor.
    let _ = work.unlock();
    is_held
}

/// Another probe has the turn.
#[derive(Debug)]
pub struct Taken;

/// A probe's turn, which lasts until every copy of the file is closed. `None` on a host that has nothing to lock.
///
/// Ask [`is_work_under_way`] afterwards.
pub fn take_turn(root: &Path) -> Result<Option<File>, Taken> {
    let Ok(folder) = File::open(root.join(FOLDER)) else { return Ok(None) };
    match folder.try_lock() {
        Ok(()) => Ok(Some(folder)),
        Err(TryLockError::WouldBlock) => Err(Taken),
        Err(TryLockError::Error(_)) => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_goes_on_past_a_stuck_probe_and_is_seen_until_the_last_of_it_ends() {
        let host = tempfile::tempdir().unwrap();
        let root = host.path();
        std::fs::create_dir_all(root.join(FOLDER)).unwrap();
        let _stuck = take_turn(root).unwrap().unwrap();
        assert!(take_turn(root).is_err() && !is_work_under_way(root));

        let [first, second] = [(); 2].map(|()| announce_work(root, Duration::ZERO).unwrap());
        first.unlock().unwrap();
        assert!(is_work_under_way(root));
        second.unlock().unwrap();
        assert!(!is_work_under_way(root));
    }
}
