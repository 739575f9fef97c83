//! Reading and writing on a host that may lose power, beside the runners of other packages.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

/// The most that is read of any file.
pub const SIZE_LIMIT: u64 = 1 << 20;

/// `None` if there is no such file. One that is too large fails with [`ErrorKind::FileTooLarge`].
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs_err::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
        // Opening a FIFO would block.
        Ok(metadata) if !metadata.is_file() => {
            return Err(io::Error::other(format!("{} is not a regular file", path.display())));
        }
        Ok(_) => {}
    }
    let mut bytes = Vec::new();
    if fs_err::File::open(path)?.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > SIZE_LIMIT {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("{} is larger than 1 MiB", path.display())));
    }
    Ok(Some(bytes))
}

/// Writes a file of our own, making its folders.
pub fn write(path: &Path, content: &str) -> anyhow::Result<()> {
    fs_err::create_dir_all(folder_of(path))?;
    let fill = |file: &mut File| {
        file.write_all(content.as_bytes())?;
        file.set_permissions(Permissions::from_mode(0o644))
    };
    replace(path, fill).with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces `path` whole and durably: the next thing to happen to the host may be a reboot.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder_of(path))?.sync_all()
}

pub fn remove(path: &Path) -> io::Result<()> {
    match fs_err::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Keeps other runners from changing what is in `folder` until the result is dropped.
pub fn lock(folder: &Path) -> anyhow::Result<File> {
    fs_err::create_dir_all(folder)?;
    let file = fs_err::File::open(folder)?.into_parts().0;
    file.lock().with_context(|| format!("cannot lock {}", folder.display()))?;
    Ok(file)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
