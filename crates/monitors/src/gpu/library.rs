//! Finding the libraries of the host's GPU driver.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use crate::sysfs::value;

pub const NVML: &str = "libnvidia-ml.so";

/// The library of the loaded driver, since one of another version refuses to work. An error gives the cause.
pub fn find(root: &Path, name: &str) -> Result<PathBuf, String> {
    let root = root.canonicalize().map_err(|error| format!("cannot use {}: {error}", root.display()))?;
    let version = value(&root.join("sys/module/nvidia/version")).ok();
    let names = version.iter().map(|version| format!("{name}.{version}")).chain([format!("{name}.1")]);
    let paths = names.flat_map(|name| folders().map(|folder| root.join(folder).join(&name)).collect::<Vec<_>>());
    // An absolute link leads out of the host's root.
    let found = paths.flat_map(|path| path.canonicalize()).find(|path| path.starts_with(&root) && path.is_file());
    found
        .ok_or_else(|| format!("found no {name} on the host or in run/nvidia/driver; finish installing the GPU driver"))
}

/// A driver container comes first: where one runs, the host's copy is a leftover.
fn folders() -> impl Iterator<Item = String> {
    let usual = |root| {
        let debian = format!("{root}usr/lib/{ARCH}-linux-gnu");
        [format!("{debian}/nvidia/current"), debian, format!("{root}usr/lib64"), format!("{root}usr/lib")]
    };
    // GKE's and Talos's.
    let others = ["home/kubernetes/bin/nvidia/lib64", "usr/local/glibc/usr/lib", "usr/local/lib"];
    ["run/nvidia/driver/", ""].into_iter().flat_map(usual).chain(others.map(str::to_owned))
}
