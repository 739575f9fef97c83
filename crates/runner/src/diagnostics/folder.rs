//! One folder on the host for each collection, and a bound on the earlier ones.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::civil::DateTime;

use crate::say;

pub const TIME: &str = "%Y%m%d-%H%M%S";
const EARLIER_KEPT: usize = 4;
const EARLIER_BYTES: u64 = 1 << 30;

pub fn make(parent: &Path, time: &str) -> anyhow::Result<PathBuf> {
    fs_err::create_dir_all(parent).context("cannot keep logs on the host")?;
    if let Err(error) = prune(parent, time) {
        say(format_args!("warning: cannot remove earlier diagnostics: {error}"));
    }
    // Reports hold the host's configuration, which is not for its other users.
    let folder = parent.join(time);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.with_context(|| format!("cannot make {} on the host", folder.display()))?;
    Ok(folder)
}

fn prune(parent: &Path, current: &str) -> io::Result<()> {
    let names = fs_err::read_dir(parent)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let earlier = names.filter(|name| name != current && DateTime::strptime(TIME, name).is_ok());
    let sized = earlier.map(|name| (parent.join(&name), size(&parent.join(name)))).collect();
    surplus(sized).into_iter().try_for_each(fs_err::remove_dir_all)
}

fn size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(folder) if folder.is_dir() => path.read_dir().into_iter().flatten().flatten().map(|e| size(&e.path())).sum(),
        other => other.map_or(0, |file| file.len()),
    }
}

fn surplus(mut earlier: Vec<(PathBuf, u64)>) -> Vec<PathBuf> {
    earlier.sort();
    let mut bytes = 0;
    for _ in 0..EARLIER_KEPT {
        bytes += earlier.pop_if(|(_, size)| bytes + *size <= EARLIER_BYTES).map_or(0, |(_, size)| size);
    }
    earlier.into_iter().map(|(folder, _)| folder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_beyond_the_count_or_the_size() {
        let gone = |sizes: &[u64]| surplus(('a'..).map(|name| name.to_string().into()).zip(sizes.to_vec()).collect());
        assert_eq!(gone(&[1; 6]), ["a", "b"].map(PathBuf::from));
        assert_eq!(gone(&[1, 600 << 20, 600 << 20]), ["a", "b"].map(PathBuf::from));
        assert!(gone(&[1, 600 << 20]).is_empty());
    }
}
