//! Reading the kernel's files. Any call here may block for ever, in a device's firmware.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use haulout_health::Monitor;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The kernel gives an attribute one page.
const MAX_VALUE_BYTES: u64 = 4096;
const MAX_FILE_BYTES: u64 = 4 << 20;

/// In order.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    Ok(entries.collect::<io::Result<BTreeSet<_>>>()?.into_iter().collect())
}

pub fn lines(path: &Path) -> io::Result<impl Iterator<Item = String> + use<>> {
    let lines = BufReader::new(File::open(path)?.take(MAX_FILE_BYTES)).split(b'\n').map_while(Result::ok);
    Ok(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
}

pub fn value(path: &Path) -> io::Result<String> {
    Ok(io::read_to_string(File::open(path)?.take(MAX_VALUE_BYTES))?.trim().to_owned())
}

pub fn number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    value(path).ok()?.parse().ok()
}

/// Nothing can cancel a read that hangs. So it gets a thread that the runtime does not wait for, and that holds the
/// monitor's turn: however often the monitor is started again, only one hangs.
pub async fn read_aside<T: Send + 'static>(
    monitor: Monitor,
    root: &Path,
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    type Turn = Arc<tokio::sync::Mutex<()>>;
    static TURNS: Mutex<BTreeMap<(Monitor, PathBuf), Turn>> = Mutex::new(BTreeMap::new());
    let turn = TURNS.lock().entry((monitor, root.to_owned())).or_default().clone();
    let (turn, (reply, answer)) = (turn.lock_owned().await, oneshot::channel());
    let work = move || {
        let _ = reply.send(read());
        drop(turn);
    };
    let spawned = std::thread::Builder::new().name(format!("{monitor}-sysfs")).spawn(work);
    spawned.map_err(|error| format!("cannot start a thread to read sysfs: {error}; raise the pod's limits"))?;
    answer.await.map_err(|_| "reading sysfs failed; see the agent's log, and report this".to_owned())
}
