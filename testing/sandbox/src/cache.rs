//! Folders that are slow to make, kept in the user's cache.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

/// The cached folder `name`. It appears by one rename, so it is whole or absent.
///
/// If it is absent, `make` gets an empty workspace, and returns the folder within it that is to be kept.
pub async fn folder<F>(name: &str, make: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
where
    F: Future<Output = Result<PathBuf>>,
{
    let cache = dirs::cache_dir().context("there is no cache folder; set $XDG_CACHE_HOME")?.join("haulout");
    let folder = cache.join(name);
    if folder.is_dir() {
        return Ok(folder);
    }
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let _lock = lock(&cache.join("fetch.lock")).await?;
    if folder.is_dir() {
        return Ok(folder);
    }

    // The name is fixed so that each attempt clears what an interrupted one left.
    let workspace = cache.join("partial");
    if workspace.exists() {
        fs::remove_dir_all(&workspace).with_context(|| format!("cannot clear {}", workspace.display()))?;
    }
    fs::create_dir(&workspace)?;
    fs::rename(make(workspace.clone()).await?, &folder)?;
    fs::remove_dir_all(&workspace)?;
    Ok(folder)
}

/// Takes an exclusive lock, held until the file is closed. It polls, because a blocking wait could not be cancelled.
async fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(200)).await,
            Err(TryLockError::Error(error)) => return Err(error).context(format!("cannot lock {}", path.display())),
        }
    }
}
