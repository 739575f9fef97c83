//! Package directories: one for each generation of each package, side by side in their rollout's folder.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::{files, say};

/// Marks a package directory as in use until the result is dropped.
pub fn hold(dir: &Path) -> io::Result<File> {
    let file = fs_err::File::open(dir)?.into_parts().0;
    file.lock_shared()?;
    Ok(file)
}

/// Removes the directories of `package` that `current` has replaced, and with `including_current` that one too.
/// Failing to is no failure of the package.
pub fn prune(current: &Path, package: &str, including_current: bool) {
    let Some(own) = current.file_name().and_then(|name| Name::parse(name.to_str()?, package)) else { return };
    for entry in std::fs::read_dir(files::folder_of(current)).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        let is_unneeded = match name.to_str().and_then(|name| Name::parse(name, package)) {
            Some(other) if other == own => including_current,
            Some(other) => other.uid != own.uid || other.generation <= own.generation,
            None => false,
        };
        if is_unneeded && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            discard(&path);
        }
    }
}

pub fn discard(dir: &Path) {
    match remove(dir) {
        Ok(()) => say(format_args!("removed {}", dir.display())),
        Err(error) => say(format_args!("warning: keeping {}: {error}", dir.display())),
    }
}

fn remove(dir: &Path) -> io::Result<()> {
    let file = File::open(dir)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("a step is running in it"),
        TryLockError::Error(error) => error,
    })?;
    // Removal would go on into whatever a step has mounted there, such as the host's /dev in a build root.
    let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    if has_mount(&String::from_utf8_lossy(&mounts), &dir.canonicalize()?) {
        return Err(io::Error::other("something is mounted in it"));
    }
    std::fs::remove_dir_all(dir)
}

fn has_mount(mountinfo: &str, dir: &Path) -> bool {
    let mut points = mountinfo.lines().filter_map(|line| line.split(' ').nth(4));
    points.any(|point| Path::new(&point.replace("\\040", " ")).starts_with(dir))
}

/// `<package>-<version>-<uid>-<generation>`, in which the first three may all have dashes.
#[derive(Debug, PartialEq)]
struct Name<'a> {
    version: &'a str,
    uid: &'a str,
    generation: u64,
}

impl<'a> Name<'a> {
    const UID_LENGTH: usize = 36;

    /// `None` unless the name is certainly `package`'s.
    fn parse(name: &'a str, package: &str) -> Option<Self> {
        let (rest, generation) = name.strip_prefix(package)?.strip_prefix('-')?.rsplit_once('-')?;
        let (version, uid) = rest.split_at_checked(rest.len().checked_sub(Self::UID_LENGTH)?)?;
        let version = version.strip_suffix('-')?;
        // What precedes a dash could be the rest of a longer package name, unless it has a dot, which no name has.
        let is_version = version.split_once('-').is_none_or(|(core, _)| core.contains('.'));
        let is_uid = uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        (is_version && is_uid).then_some(Self { version, uid, generation: generation.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0b5c1f1e-7a52-4c0e-9d0a-3f6f1f0c2b11";

    #[test]
    fn a_package_whose_name_starts_with_ours_is_not_ours() {
        let is_ours = |start: &str| Name::parse(&format!("{start}-{UID}-3"), "gpu").is_some();
        for ours in ["gpu-1.2.3", "gpu-v1.2.3", "gpu-1", "gpu-1.2", "gpu-1.0.0-rc-1+build"] {
            assert!(is_ours(ours), "{ours}");
        }
        for theirs in ["gpu-mode-1.2.3", "gpus-1.2.3", "gpu-2-x-1.0.0", "gpu-v2-x-1", "gpu-v-1", "gpu"] {
            assert!(!is_ours(theirs), "{theirs}");
        }
        assert_eq!(Name::parse("flags", "flags"), None);
    }

    #[test]
    fn a_mount_inside_a_directory_is_noticed() {
        let mounts = "36 35 98:0 / /var/lib/a-10/build/dev rw - devtmpfs udev rw\n";
        assert!(has_mount(mounts, Path::new("/var/lib/a-10")));
        assert!(!has_mount(mounts, Path::new("/var/lib/a-1")));
    }
}
