//! Which boot the host is in.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Once;

use jiff::Timestamp;
use tokio::sync::watch;

/// A boot ID is a UUID. This only bounds what a wrong `--host-root` can put in every fault.
const MAX_BYTES: u64 = 64;

pub(crate) struct Boot {
    path: PathBuf,
    stat: PathBuf,
    /// What the kubelet says. It lags behind a reboot, so it is only the fallback.
    reported: watch::Sender<String>,
    warning: Once,
}

impl Boot {
    pub fn new(host_root: &Path) -> Self {
        let path = host_root.join("proc/sys/kernel/random/boot_id");
        Self { path, stat: host_root.join("proc/stat"), reported: watch::Sender::default(), warning: Once::new() }
    }

    /// The boot ID now, or an empty string while neither the host nor the Node has told it.
    pub fn id(&self) -> String {
        self.read().unwrap_or_else(|error| {
            self.warning.call_once(|| {
                let path = self.path.display();
                tracing::warn!(%path, %error, "cannot read the boot ID; using the Node's status.nodeInfo.bootID");
            });
            self.reported.borrow().clone()
        })
    }

    /// When this boot began, if the host tells.
    pub fn began(&self) -> Option<Timestamp> {
        let stat = std::fs::read_to_string(&self.stat).ok()?;
        let seconds = stat.lines().find_map(|line| line.strip_prefix("btime "))?;
        Timestamp::from_second(seconds.trim().parse().ok()?).ok()
    }

    pub fn node_reports(&self, id: String) {
        self.reported.send_replace(id);
    }

    fn read(&self) -> io::Result<String> {
        match io::read_to_string(File::open(&self.path)?.take(MAX_BYTES))?.trim() {
            "" => Err(io::Error::other("the file is empty")),
            id => Ok(id.to_owned()),
        }
    }
}
