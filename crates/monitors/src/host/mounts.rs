//! Whether the kernel has stopped writing to the host's own file systems.

use std::io;
use std::path::Path;

use haulout_health::Entity;
use haulout_health::catalog::host::READ_ONLY;

use super::Reading;
use crate::sysfs::{lines, number};

const KUBELET: &str = "/var/lib/kubelet";

#[derive(Clone, PartialEq)]
pub(crate) struct Mount {
    place: String,
    /// As the kernel's messages name it, such as `dm-1`.
    pub device: Option<String>,
    /// Those of the file system, and not of this one view of it.
    options: String,
}

/// The one that holds the kubelet's folder, and the root if that is another.
pub(crate) fn own(root: &Path) -> io::Result<Vec<Mount>> {
    // A later mount hides an earlier one at the same place or below it.
    let (mut of_root, mut of_kubelet) = (None, None::<Mount>);
    // Those of process 1, since the agent's own are its pod's.
    for line in lines(&root.join("proc/1/mountinfo"))? {
        let [_, _, number, _, place, .., options] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        if !Path::new(KUBELET).starts_with(place) {
            continue;
        }
        let link = root.join("sys/dev/block").join(number).read_link().ok();
        let device = link.and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
        let mount = Mount { place: place.to_owned(), device, options: options.to_owned() };
        of_root = (place == "/").then(|| mount.clone()).or(of_root);
        of_kubelet = of_kubelet.filter(|earlier| place == "/" && earlier.place != "/").or(Some(mount));
    }
    let mut mounts = Vec::from_iter(of_kubelet.into_iter().chain(of_root));
    mounts.dedup();
    Ok(mounts)
}

pub fn read(root: &Path) -> Reading {
    let mut reading = Reading::default();
    for (rank, Mount { place, device, options }) in reading.found(own(root)).iter().flatten().enumerate() {
        let has = |option| options.split(',').any(|it| it == option);
        // Some hosts are read-only by design. A kubelet's folder never is, and ext4 counts the errors that stop it.
        let has_kubelet = || rank == 0 && root.join("var/lib/kubelet/pods").exists();
        let errors = |device| number::<u64>(&root.join("sys/fs/ext4").join(device).join("errors_count"));
        reading.count += 1;
        if has("emergency_ro") || has("ro") && (has_kubelet() || device.as_ref().and_then(errors) > Some(0)) {
            reading.add(READ_ONLY, Entity::new("MOUNT", place), format!("the file system at {place} is read-only"));
        }
    }
    reading
}
