//! One look at what others captured on real hosts, laid out again as the kernel shows it.

use std::collections::BTreeMap;
use std::process::Command;

use haulout_api::fleet_policy::NicMonitor;
use haulout_monitors::check::Expected;
use serde_json::Value;

use crate::gpu::machine::{Machine, NONE};
use crate::host::check;
use crate::{corpus, corpus_path};

async fn faults(machine: &Machine) -> Vec<String> {
    check(machine, &Expected::default()).await
}

fn at_rate(rate: u16) -> Expected {
    let nics = NicMonitor { expected_ports: Some(8), expected_rate: Some(rate), ..NicMonitor::default() };
    Expected { nics, ..Expected::default() }
}

#[tokio::test]
async fn an_h100_hosts_ports_are_well_until_one_slows_down_and_an_xid_is_fatal() {
    let Some(archive) = corpus_path("hardware/infiniband/sys-class-infiniband-h100.tar.gz") else { return };
    let machine = Machine::empty();
    let class = machine.path("sys/class/infiniband");
    std::fs::create_dir_all(&class).unwrap();
    let unpacked =
        Command::new("tar").arg("xzf").arg(archive).args(["--strip-components=1", "-C"]).arg(&class).status();
    assert!(unpacked.unwrap().success());
    let others = |faults: Vec<String>| Vec::from_iter(faults.into_iter().filter(|it| !it.starts_with("counter_stuck")));
    let found = faults(&machine).await;
    assert_eq!((found.len(), others(found)), (9, vec![]));
    assert_eq!(others(check(&machine, &at_rate(400)).await), NONE, "its Ethernet device is no part of the fabric");

    machine.write("sys/class/infiniband/mlx5_5/ports/1/rate", "200 Gb/sec (2X NDR)\n");
    assert_eq!(others(faults(&machine).await), ["rate_low mlx5_5 1"]);
    machine.write("dev/kmsg", "4,1,1,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n");
    assert_eq!(faults(&machine).await[0], "79 0000:3b:00!");
}

#[tokio::test]
async fn each_of_gcms_hosts_has_its_own_fault() {
    for (host, expected, count) in [
        ("good", "", 0),
        ("ib_intf_bad_rate", "rate_below_expected mlx5_0 1!", 8),
        ("stuck_ib_intf", "mlx5_6 1!", 2),
        ("ib_intf_operstate_down", "interface_down mlx5_", 1),
    ] {
        let Some(files) = corpus(&format!("hardware/infiniband/gcm/learn_{host}.json")) else { return };
        let machine = Machine::empty();
        for (path, content) in serde_json::from_str::<BTreeMap<String, String>>(&files).unwrap() {
            machine.write(&path[1..], content);
            if let Some((card, name)) = path[1..].strip_suffix("/fw_ver").and_then(|it| it.split_once("/infiniband/")) {
                machine.write(&format!("{card}/vendor"), "0x15b3");
                machine.link(&format!("{card}/infiniband/{name}/device"), machine.path(card));
                machine
                    .link(&format!("sys/class/infiniband/{name}"), machine.path(&format!("{card}/infiniband/{name}")));
            }
        }
        let found = check(&machine, &at_rate(200)).await;
        assert!(found.len() == count && found.join("\n").contains(expected), "{host}: {found:?}");
    }
}

#[tokio::test]
async fn each_drives_health_log_gets_its_verdict() {
    for (file, expected) in [
        ("learn_good/nvme0", ""),
        ("learn_good/nvme2", ""),
        ("learn_bad_nvme9/nvme9", "NVME_FAILING nvme0"),
        ("cache_slot2_bad_smartdata/nvme3", "NVME_LOG_INVALID nvme0"),
    ] {
        let Some(text) = corpus(&format!("hardware/host/smart/{file}.json")) else { return };
        let values = &serde_json::from_str::<Value>(&text).unwrap()["nvme_smart_health_information_log"];
        let bytes = [("critical_warning", 0), ("available_spare", 3), ("available_spare_threshold", 4)];
        let counts =
            [("data_units_read", 32), ("data_units_written", 48), ("power_cycles", 112), ("power_on_hours", 128)];
        let mut log = [0; 512];
        for (name, at) in bytes.into_iter().chain([("percentage_used", 5)]).chain(counts) {
            log[at..at + 8].copy_from_slice(&values[name].as_u64().unwrap().to_le_bytes());
        }
        let machine = Machine::empty();
        machine.write("sys/class/nvme/nvme0/state", "live\n");
        machine.write("dev/nvme0", log);
        assert_eq!(faults(&machine).await.join(" "), expected, "{file}");
    }
    // `smartctl` says only "NVMe Status 0x06" of the last.
    let refused = haulout_monitors::host::nvme::judge(Err(0x06));
    assert_eq!(Vec::from_iter(refused.iter().map(|(code, _)| code.name)), ["NVME_LOG_INVALID"]);
}

#[tokio::test]
async fn a_real_pci_bus_has_no_narrow_link_and_lacks_no_gpu() {
    let Some(listing) = corpus("hardware/host/pci/lspci-vvv") else { return };
    let (machine, mut gpus) = (Machine::empty(), Vec::new());
    for device in listing.split("\n\n").filter(|device| device.contains(' ')) {
        let (address, title) = device.lines().next().unwrap().split_once(' ').unwrap();
        let (vendor, class) = match title {
            _ if title.starts_with("3D controller: NVIDIA") => ("0x10de", "0x030200"),
            _ if title.starts_with("Bridge: NVIDIA") => ("0x10de", "0x068000"),
            _ if title.contains("Mellanox") => ("0x15b3", "0x020000"),
            _ if title.starts_with("Non-Volatile") => ("0x144d", "0x010802"),
            _ => ("0x8086", "0x060400"),
        };
        let lanes = |line: &str| {
            let digits = device.split_once(line)?.1.lines().next()?.split_once("Width x")?.1;
            digits.split([',', ' ']).next()
        };
        let folder = format!("sys/bus/pci/devices/0000:{address}");
        let files = [("vendor", Some(vendor)), ("class", Some(class)), ("device", Some("0x2330"))];
        for (name, value) in
            files.into_iter().chain([("max_link_width", lanes("LnkCap:")), ("current_link_width", lanes("LnkSta:"))])
        {
            value.inspect(|value| machine.write(&format!("{folder}/{name}"), value));
        }
        gpus.extend((class == "0x030200").then_some(folder));
    }
    assert_eq!((gpus.len(), faults(&machine).await), (8, vec![]));
    machine.write(&format!("{}/current_link_width", gpus[0]), "8");
    std::fs::remove_dir_all(machine.path(&gpus[1])).unwrap();
    assert_eq!(faults(&machine).await, ["GPU_MISSING!", "LINK_NARROW 0000:19:00.0"]);
}

#[tokio::test]
async fn of_the_kernels_samples_only_the_hardwares_are_faults() {
    let Some(folder) = corpus_path("hardware/host/kernel") else { return };
    for file in folder.read_dir().unwrap().map(Result::unwrap) {
        let machine = Machine::empty();
        machine.write("dev/kmsg", std::fs::read(file.path()).unwrap());
        let found = faults(&machine).await;
        match file.file_name().to_str().unwrap() {
            "readonly_filesystem" => assert_eq!(found, ["FILESYSTEM_ERROR sda1"]),
            "dmesg-with-xid-119.log" => assert!(found[0].starts_with("119 ") && found[0].ends_with('!'), "{found:?}"),
            name => assert_eq!(found, NONE, "{name}"),
        }
    }
}
