//! Whether the kernel has stopped writing to the host's own file systems.

use std::path::Path;

use haulout_health::Entity;
use haulout_health::catalog::host::READ_ONLY;

use super::Reading;
use crate::sysfs::lines;

/// Even where the root is read-only by design, this must not be.
const KUBELET: &str = "/var/lib/kubelet";

/// Those of process 1, since the agent's own are its pod's.
pub fn read(root: &Path) -> Reading {
    // A later mount hides an earlier one at the same place or below it.
    let (mut of_root, mut of_kubelet) = (None, None);
    for line in lines(&root.join("proc/1/mounts")).into_iter().flatten() {
        let [_, place, kind, options, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        let has = |option| options.split(',').any(|it| it == option);
        // Newer ext4 stops writing without saying `ro`. An image's file system never took writes.
        let is_read_only = has("emergency_ro") || has("ro") && ["ext4", "xfs", "btrfs"].contains(&kind);
        let was_writable = has("emergency_ro") || has("errors=remount-ro");
        if place == "/" {
            of_root = Some((place.to_owned(), is_read_only && was_writable));
        }
        let is_deeper = of_kubelet.as_ref().is_none_or(|(earlier, _): &(String, _)| place != "/" || earlier == "/");
        if Path::new(KUBELET).starts_with(place) && is_deeper {
            of_kubelet = Some((place.to_owned(), is_read_only));
        }
    }
    let mut mounts = Vec::from_iter(of_kubelet.into_iter().chain(of_root));
    mounts.dedup_by(|(one, _), (other, _)| one == other);
    let mut reading = Reading { count: mounts.len(), ..Reading::default() };
    for (place, _) in mounts.into_iter().filter(|(_, has_stopped)| *has_stopped) {
        reading.add(READ_ONLY, Entity::new("MOUNT", &place), format!("the file system at {place} is read-only"));
    }
    reading
}
