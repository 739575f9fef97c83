//! The Unix socket's file.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::Stream;
use tokio::net::{UnixListener, UnixStream};

/// A listening socket whose file exists just as long as it does. Stock monitors hold their events while it is absent.
pub(crate) struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

impl Socket {
    pub async fn bind(path: &Path) -> anyhow::Result<Self> {
        let bind = async {
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent)?;
            }
            remove_stale(path).await?;
            let socket = Self { path: path.to_owned(), listener: UnixListener::bind(path)? };
            // Monitors run as any user. Each caller is checked when it connects.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            anyhow::Ok(socket)
        };
        bind.await.with_context(|| format!("cannot serve on {}", path.display()))
    }

    pub fn incoming(&self) -> impl Stream<Item = io::Result<UnixStream>> {
        futures::stream::unfold(&self.listener, |listener| async move {
            let accepted = accept(listener).await;
            if let Err(error) = &accepted {
                // Most likely we are out of descriptors, and trying again at once would spin.
                tracing::warn!(%error, "cannot accept a monitor's connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Some((accepted, listener))
        })
    }
}

async fn accept(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let (stream, _) = listener.accept().await?;
        let caller = stream.peer_cred()?;
        if crate::callers::is_allowed(&caller) {
            return Ok(stream);
        }
        tracing::debug!(uid = caller.uid(), "refused a caller that is neither root nor in a container");
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The next agent replaces a file that is left behind.
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes a socket that nothing listens on, and only that.
async fn remove_stale(path: &Path) -> anyhow::Result<()> {
    let file = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    ensure!(file.file_type().is_socket(), "it exists and is not a socket; remove it, or choose another --socket");
    match UnixStream::connect(path).await {
        Ok(_) => bail!("another agent, or NVSentinel's platform connector, serves it; stop that first"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) => Err(error).context("cannot tell whether another process serves it"),
    }
}
