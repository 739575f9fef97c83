//! Laying a package's `root_dir/` over the host.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::Path;

use anyhow::Context;

use crate::files;

/// Copies what is in `from` into `onto`. The host's own folders keep their modes, and its links are followed.
pub fn lay(from: &Path, onto: &Path) -> anyhow::Result<()> {
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        let (source, target, metadata) = (entry.path(), onto.join(entry.file_name()), entry.metadata()?);
        let copied = match metadata.file_type() {
            kind if kind.is_dir() => make_folder(&target, &metadata),
            kind if kind.is_symlink() => copy_link(&source, &target),
            kind if kind.is_file() => copy_file(&source, &target, &metadata),
            _ => Err(io::Error::other("it is not a file, a folder or a link")),
        };
        copied.with_context(|| format!("cannot copy root_dir{} onto the host", target.display()))?;
        if metadata.is_dir() {
            lay(&source, &target)?;
        }
    }
    Ok(())
}

fn make_folder(target: &Path, source: &Metadata) -> io::Result<()> {
    match std::fs::create_dir(target) {
        Ok(()) => std::fs::set_permissions(target, source.permissions()),
        Err(_) if target.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}

fn copy_link(source: &Path, target: &Path) -> io::Result<()> {
    let destination = source.read_link()?;
    let draft = tempfile::Builder::new().make_in(files::folder_of(target), |draft| symlink(&destination, draft))?;
    Ok(draft.persist(target)?)
}

/// Replaces the file instead of writing into it, since it may be a program that is running.
fn copy_file(source: &Path, target: &Path, metadata: &Metadata) -> io::Result<()> {
    // A link to anything but a file is itself replaced: a masked unit leads to /dev/null.
    let target = if target.is_file() { target.canonicalize()? } else { target.to_owned() };
    let existing = target.symlink_metadata().ok().filter(|existing| !existing.is_symlink());
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("the host has a folder or a device there"));
    }
    let replaced = files::replace(&target, |draft| {
        io::copy(&mut File::open(source)?, draft)?;
        if let Some(existing) = &existing {
            fchown(&*draft, Some(existing.uid()), Some(existing.gid()))?;
        }
        draft.set_permissions(metadata.permissions())
    });
    match replaced {
        // A file that is a mount point can only be written in place.
        Err(error) if error.kind() == ErrorKind::ResourceBusy => std::fs::copy(source, &target).map(drop),
        result => result,
    }
}
