//! Any bytes as one of the files that the NIC and host monitors read. One look must end, with text that fits an event.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use haulout_monitors::check::{Expected, run};
use tokio::runtime::{Builder, Runtime};

/// Each with what a healthy host has in it.
const FILES: [(&str, &str); 18] = [
    ("proc/1/mountinfo", "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw,errors=remount-ro"),
    ("dev/nvme0", ""),
    ("sys/class/nvme/nvme0/state", "live"),
    ("sys/bus/pci/devices/0000:01:00.0/vendor", "0x15b3"),
    ("sys/bus/pci/devices/0000:01:00.0/class", "0x020700"),
    ("sys/bus/pci/devices/0000:01:00.0/aer_dev_fatal", "TOTAL_ERR_FATAL 0"),
    ("sys/bus/pci/devices/0000:01:00.0/max_link_width", "16"),
    ("sys/bus/pci/devices/0000:01:00.0/current_link_width", "16"),
    ("sys/devices/system/edac/mc/mc0/ue_count", "0"),
    ("sys/class/hwmon/hwmon0/fan1_alarm", "1"),
    ("sys/class/hwmon/hwmon0/fan1_label", "CPU"),
    ("sys/class/infiniband/mlx5_0/device/vendor", "0x15b3"),
    ("sys/class/infiniband/mlx5_0/ports/1/link_layer", "Ethernet"),
    ("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE"),
    ("sys/class/infiniband/mlx5_0/ports/1/phys_state", "5: LinkUp"),
    ("sys/class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)"),
    ("sys/class/infiniband/mlx5_0/ports/1/gids/0", "fe80:0000:0000:0000:0a88:c2ff:fe11:2233"),
    ("sys/class/infiniband/mlx5_0/ports/1/counters/link_downed", "255"),
];

static HOST: LazyLock<(tempfile::TempDir, Runtime)> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in FILES.map(|(path, content)| (root.path().join(path), content)) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    (root, Builder::new_current_thread().enable_all().build().unwrap())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first byte chooses the file, and the second how much of its healthy content comes before the rest.
    let ([file, kept, rest @ ..], (root, runtime)) = (input, &*HOST) else { return };
    let (path, healthy) = FILES[usize::from(*file) % FILES.len()];
    let (path, start) = (root.path().join(path), &healthy[..healthy.len().min(usize::from(*kept))]);
    std::fs::write(&path, [start.as_bytes(), rest].concat()).unwrap();
    let outcome = runtime.block_on(run(root.path(), &Expected::default(), PathBuf::new()));
    std::fs::write(path, healthy).unwrap();
    assert!(outcome.faults.iter().all(|fault| fault.message.len() <= 1024));
    // That is how a panic in a reading thread shows.
    assert!(outcome.coverage.iter().all(|part| !part.detail.contains("reading sysfs failed")));
});
