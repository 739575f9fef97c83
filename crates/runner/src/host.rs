//! The runner's place in its pod: the root that it works in, and the signal that stops it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Where the host's own programs are looked for.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Proof that the process's root is the host's, so that the host's absolute links resolve inside it.
pub struct Host {
    /// Where the container sees the host.
    mount: PathBuf,
    root: File,
    container_root: File,
}

impl Host {
    pub fn enter(mount: &Path) -> anyhow::Result<Self> {
        let enter = || {
            let host =
                Self { mount: mount.canonicalize()?, root: File::open(mount)?, container_root: File::open("/")? };
            change_root(&host.root).map(|()| host)
        };
        enter().with_context(|| {
            format!("cannot enter the host's root at {}, which takes a privileged pod that mounts it", mount.display())
        })
    }

    /// The container's name for a path on the host.
    pub fn mounted(&self, path: &Path) -> PathBuf {
        self.mount.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Does `work` with the container's root as `/`.
    pub fn in_container<T>(&self, work: impl FnOnce() -> T) -> anyhow::Result<T> {
        change_root(&self.container_root).context("cannot return to the container's root")?;
        let result = work();
        change_root(&self.root).context("cannot return to the host's root")?;
        Ok(result)
    }

    /// Does `work` with a folder of the host as `/`.
    pub fn within<T>(&self, folder: &Path, work: impl FnOnce() -> T) -> anyhow::Result<T> {
        let entered = File::open(folder).and_then(|folder| change_root(&folder));
        entered.with_context(|| format!("cannot make {} the root", folder.display()))?;
        let result = work();
        change_root(&self.root).context("cannot return to the host's root")?;
        Ok(result)
    }
}

fn change_root(folder: &File) -> io::Result<()> {
    rustix::process::fchdir(folder)?;
    std::os::unix::fs::chroot(".")
}

/// Whether the runner has been told to stop. The signal is never passed on: a step is not cut short.
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn on_signal() -> anyhow::Result<Self> {
        let flag = Arc::default();
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&flag)).context("cannot handle signals")?;
        }
        Ok(Self(flag))
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn wait(&self) {
        while !self.is_requested() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
