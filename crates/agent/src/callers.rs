//! Who may use the socket: root, and containers that have it mounted.
//!
//! Monitors run as any user, so the file's mode cannot tell them from the host's own users. Their processes can.

use std::os::unix::fs::MetadataExt;

use tokio::net::unix::UCred;

pub(crate) fn is_allowed(caller: &UCred) -> bool {
    if caller.uid() == 0 || caller.uid() == rustix::process::geteuid().as_raw() {
        return true;
    }
    // An agent outside the host's PID namespace sees no caller's process, and can only trust the folder's mounts.
    caller.pid().filter(|pid| *pid != 0).is_none_or(is_in_container)
}

/// Only root can give a process another root folder, unless it also makes a user namespace, which anybody can.
fn is_in_container(pid: i32) -> bool {
    let find = |pid: i32, part: &str| std::fs::metadata(format!("/proc/{pid}/{part}")).map(|it| (it.dev(), it.ino()));
    let is_hosts = |part| Some(find(pid, part).ok()? == find(1, part).ok()?);
    (is_hosts("root"), is_hosts("ns/user")) == (Some(false), Some(true))
}

#[cfg(test)]
#[test]
fn priv_07_a_process_of_the_host_is_no_container_and_neither_is_one_that_has_gone() {
    assert!(!is_in_container(1) && !is_in_container(i32::MAX));
}
