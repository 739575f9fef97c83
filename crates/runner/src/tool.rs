//! The programs that repairs use, which belong to the host or to its GPU driver.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use crate::host::{Host, PATH};
use crate::say;

/// The GPU Operator's driver container shows its root here. Its programs need its libraries, so they run inside it.
pub const DRIVER_ROOT: &str = "/run/nvidia/driver";
/// Where GKE installs the driver, unknown to the shell and the linker.
const GKE_DRIVER: &str = "/home/kubernetes/bin/nvidia";

pub struct Tool<'a> {
    host: &'a Host,
    pub name: &'static str,
    place: Location,
}

#[derive(Clone, Copy, PartialEq)]
enum Location {
    DriverContainer,
    Host,
    Gke,
}

impl<'a> Tool<'a> {
    pub fn of_host(host: &'a Host, name: &'static str) -> Option<Self> {
        Some(Self { host, name, place: Location::Host }).filter(Self::exists)
    }

    /// A driver container comes first: where one runs, the host's copy is a leftover of another version.
    pub fn of_driver(host: &'a Host, name: &'static str) -> Option<Self> {
        let places = [Location::DriverContainer, Location::Host, Location::Gke];
        let tool = places.into_iter().map(|place| Self { host, name, place }).find(Self::exists)?;
        if tool.place == Location::DriverContainer {
            share_sysfs();
        }
        Some(tool)
    }

    /// The folder of the host that the program sees as `/`.
    pub fn root(&self) -> &'static Path {
        Path::new(if self.place == Location::DriverContainer { DRIVER_ROOT } else { "/" })
    }

    /// Hands `start` the command, while the process's root is the program's.
    pub fn run<T>(&self, arguments: &[&str], start: impl FnOnce(Command) -> io::Result<T>) -> anyhow::Result<T> {
        say(format_args!("running `{} {}`", self.name, arguments.join(" ")));
        let mut command = Command::new(self.name);
        command.args(arguments).env("PATH", self.search_path()).env("SYSTEMD_IGNORE_CHROOT", "1");
        if self.place == Location::Gke {
            command.env("LD_LIBRARY_PATH", format!("{GKE_DRIVER}/lib64"));
        }
        self.host.within(self.root(), || start(command))?.with_context(|| format!("cannot run `{}`", self.name))
    }

    fn search_path(&self) -> String {
        if self.place == Location::Gke { format!("{GKE_DRIVER}/bin:{PATH}") } else { PATH.to_owned() }
    }

    /// Looked for from inside its root, where its absolute links lead to the right place.
    fn exists(&self) -> bool {
        let is_on_path = || self.search_path().split(':').any(|folder| Path::new(folder).join(self.name).is_file());
        self.host.within(self.root(), is_on_path).unwrap_or(false)
    }
}

/// The driver container's root comes without `/sys`, which a reset needs. The mount ends with the pod's namespace.
fn share_sysfs() {
    let target = PathBuf::from(DRIVER_ROOT).join("sys");
    if target.join("bus").exists() {
        return;
    }
    let mounted = Command::new("mount").args(["--bind", "/sys"]).arg(&target).env("PATH", PATH).status();
    if !mounted.is_ok_and(|status| status.success()) {
        say(format_args!("warning: cannot mount /sys on {}, so the driver's tools may fail", target.display()));
    }
}
