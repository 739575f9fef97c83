//! A host, as a container for runc.

use serde_json::{Value, json};

use super::FIRST_ID;
use super::network::{GATEWAY, Link};

/// The namespaces that a host has to itself: runc's name for each, and the kernel's.
pub const NAMESPACES: [(&str, &str); 7] = [
    ("user", "user"),
    ("mount", "mnt"),
    ("pid", "pid"),
    ("uts", "uts"),
    ("ipc", "ipc"),
    ("network", "net"),
    ("cgroup", "cgroup"),
];

/// All of them, as on a real host. They count only within the host's user namespace.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN \
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE \
    MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN \
    SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG \
    WAKE_ALARM";

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The `config.json` of a bundle whose root is `disk/`. `container` also names the host's cgroups.
pub fn config(name: &str, container: &str, link: &Link) -> Value {
    let capabilities: Vec<_> = CAPABILITIES.split_whitespace().map(|name| format!("CAP_{name}")).collect();
    let ids = json!([{"containerID": 0, "hostID": FIRST_ID, "size": 65536}]);
    let Link { address, pod_range } = link;
    let plug = include_str!("scripts/plug.sh");
    let plug = json!(["sh", "-c", plug, "plug.sh", container, FIRST_ID.to_string(), name, address, pod_range]);
    json!({
        "ociVersion": "1.0.2",
        "hostname": name,
        "root": {"path": "disk"},
        "process": {
            "args": ["/bin/sh", "-c", include_str!("scripts/init.sh"), "init.sh", name, address, GATEWAY],
            "cwd": "/",
            "env": [PATH, "container=other"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,nodev,noexec"),
            mount("/sys", "sysfs", "nosuid,nodev,noexec"),
            mount("/sys/fs/cgroup", "cgroup", "nosuid,nodev,noexec"),
            mount("/dev", "tmpfs", "nosuid,mode=755"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
            mount("/dev/shm", "tmpfs", "nosuid,nodev,mode=1777"),
            mount("/run", "tmpfs", "nosuid,nodev,mode=755"),
        ],
        "hooks": {"createRuntime": [{"path": "/bin/sh", "args": plug, "env": [PATH]}]},
        "linux": {
            "namespaces": NAMESPACES.map(|(kind, _)| json!({"type": kind})),
            "uidMappings": ids,
            "gidMappings": ids,
            // Relative, so that the host stays within the caller's limits.
            "cgroupsPath": container,
        },
    })
}

fn mount(destination: &str, kind: &str, options: &str) -> Value {
    json!({"destination": destination, "type": kind, "source": kind, "options": Vec::from_iter(options.split(','))})
}
