//! The host monitor, on a folder that stands for a host.

use haulout_health::MonitorState;
use haulout_monitors::check::{Expected, run};
use haulout_monitors::context::State;

use crate::gpu::machine::{Machine, NONE, PROBE};

/// Each as `CODE PART`, with a `!` if it is fatal.
fn describe(event: &haulout_health::HealthEvent) -> String {
    let parts = event.error_code.iter().chain(event.entities_impacted.iter().map(|it| &it.entity_value));
    Vec::from_iter(parts.cloned()).join(" ") + if event.is_fatal { "!" } else { "" }
}

pub async fn check(machine: &Machine, expected: &Expected) -> Vec<String> {
    run(machine.root(), expected, PROBE.into()).await.faults.iter().map(describe).collect()
}

async fn round(machine: &Machine) -> (Vec<String>, State) {
    machine.agent.state.send_modify(|state| state.status = None);
    let monitor = tokio::spawn(haulout_monitors::host::watch(machine.agent.clone()));
    let state = machine.agent.until(|state| state.status.is_some()).await;
    monitor.abort();
    (state.ledger.health().faults.iter().map(|fault| describe(&fault.event)).collect(), state)
}

const NIC: &str = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0";
const DRIVE: &str = "sys/devices/pci0000:00/0000:00:02.0/0000:02:00.0";

fn aer(count: u32) -> String {
    format!("Undefined 0\nDLP {count}\nTOTAL_ERR_FATAL {count}\n")
}

fn log(changes: &[(usize, u8)]) -> Vec<u8> {
    let mut log = vec![0; 512];
    [(3, 100), (4, 10), (32, 1), (112, 1), (128, 99)].iter().chain(changes).for_each(|(at, byte)| log[*at] = *byte);
    log
}

/// Its files, all of which show a healthy machine.
fn healthy() -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for (device, vendor, class) in [(NIC, "0x15b3", "0x020700"), (DRIVE, "0x144d", "0x010802")] {
        let port = device.rsplit_once('/').unwrap().0;
        for (folder, vendor, class, lanes) in [(device, vendor, class, "16"), (port, "0x8086", "0x060400", "8")] {
            let own = [("vendor", vendor), ("class", class), ("max_link_width", lanes), ("current_link_width", "8")];
            files.extend(own.map(|(name, value)| (format!("{folder}/{name}"), value.into())));
            let errors =
                ["fatal", "nonfatal", "correctable"].map(|it| (format!("{folder}/aer_dev_{it}"), aer(0).into()));
            files.extend(errors);
        }
    }
    let others = [
        ("sys/devices/system/edac/mc/mc0/ue_count", "0"),
        ("sys/devices/system/edac/mc/mc0/ce_count", "1000"),
        ("sys/class/nvme/nvme0/state", "live"),
        ("sys/class/nvme/nvme1/state", "dead"),
        ("sys/class/nvme/nvme1/transport", "tcp"),
        ("sys/class/hwmon/hwmon0/fan1_alarm", "0"),
        ("sys/class/hwmon/hwmon0/power1_alarm", "0"),
        ("sys/class/hwmon/hwmon0/in0_alarm", "1"),
        ("sys/class/hwmon/hwmon0/in0_max", "0"),
        ("sys/class/nvme/nvme2/state", "dead"),
        ("sys/class/nvme/nvme2/model", "Amazon Elastic Block Store              "),
        ("sys/fs/ext4/sda1/errors_count", "0"),
        ("sys/fs/ext4/sdc/errors_count", "2"),
        ("var/lib/kubelet/pods/a", ""),
        ("proc/1/mountinfo", "20 1 8:1 / / rw shared:1 - ext4 /dev/root rw,errors=remount-ro"),
    ];
    files.extend(others.map(|(path, text)| (path.to_owned(), format!("{text}\n").into())));
    files.push(("dev/nvme0".to_owned(), log(&[])));
    files
}

fn machine() -> Machine {
    let machine = Machine::empty();
    healthy().iter().for_each(|(path, content)| machine.write(path, content));
    for device in [NIC, DRIVE].into_iter().flat_map(|device| [device, device.rsplit_once('/').unwrap().0]) {
        machine.link(&format!("sys/bus/pci/devices/{}", device.rsplit_once('/').unwrap().1), machine.path(device));
    }
    for (number, device) in [("8:1", "sda1"), ("8:32", "sdc")] {
        machine.link(&format!("sys/dev/block/{number}"), machine.path(device));
    }
    machine
}

#[tokio::test]
async fn each_fault_opens_once_and_ends_when_its_part_reads_well() {
    let machine = machine();
    let (faults, state) = round(&machine).await;
    assert_eq!((faults.len(), state.status.unwrap().state, state.reports.len()), (0, MonitorState::Watching, 0));
    let mounts = |mounts: &[(&str, &str, &str)]| {
        let line = |(number, place, options): &(_, _, _)| format!("20 1 {number} / {place} rw - ext4 none {options}\n");
        ("proc/1/mountinfo".to_owned(), String::from_iter(mounts.iter().map(line)).into())
    };
    let var = ("8:16", "/var", "rw");
    let file = |path: &str, text: &str| (path.to_owned(), Vec::from(text));
    let drive = |changes| ("dev/nvme0".to_owned(), log(changes));
    for ((path, content), expected) in [
        (file(&format!("{NIC}/aer_dev_fatal"), &aer(1)), "AER_FATAL 0000:01:00.0!"),
        (file(&format!("{NIC}/../aer_dev_fatal"), &aer(1)), "AER_FATAL 0000:00:01.0!"),
        (file(&format!("{DRIVE}/../aer_dev_fatal"), &aer(1)), "AER_UNCORRECTED 0000:00:02.0"),
        (file(&format!("{NIC}/aer_dev_nonfatal"), &aer(1)), "AER_UNCORRECTED 0000:01:00.0"),
        (file(&format!("{NIC}/aer_dev_correctable"), &aer(1001)), "AER_CORRECTED 0000:01:00.0"),
        (file(&format!("{NIC}/current_link_width"), "4"), "LINK_NARROW 0000:01:00.0"),
        (file(&format!("{NIC}/../current_link_width"), "4"), ""),
        (file(&format!("{DRIVE}/current_link_width"), "0"), ""),
        (file("sys/devices/system/edac/mc/mc0/ue_count", "1"), "EDAC_UNCORRECTED mc0!"),
        (file("sys/devices/system/edac/mc/mc0/ce_count", "1001"), "EDAC_CORRECTED mc0"),
        (file("sys/class/nvme/nvme0/state", "dead"), "NVME_DEAD nvme0!"),
        (drive(&[(0, 8)]), "NVME_READ_ONLY nvme0!"),
        (drive(&[(0, 4)]), "NVME_FAILING nvme0"),
        (drive(&[(5, 100)]), "NVME_FAILING nvme0"),
        (("dev/nvme0".to_owned(), vec![0; 512]), ""),
        (file("sys/class/hwmon/hwmon0/fan1_alarm", "1"), "FAN_ALARM hwmon0/fan1"),
        (file("sys/class/hwmon/hwmon0/power1_alarm", "1"), "POWER_ALARM hwmon0/power1"),
        (mounts(&[("8:1", "/", "ro")]), "ROOT_READ_ONLY /!"),
        (mounts(&[("8:32", "/", "ro"), var]), "ROOT_READ_ONLY /!"),
        (mounts(&[("8:1", "/", "rw,emergency_ro"), var]), "ROOT_READ_ONLY /!"),
        (mounts(&[("8:1", "/", "ro"), ("8:16", "/var", "ro")]), "ROOT_READ_ONLY /var!"),
        (mounts(&[("8:1", "/", "ro,errors=remount-ro"), var, ("8:32", "/var/lib/kubelet/pods/a", "ro")]), ""),
    ] {
        machine.write(&path, content);
        let (faults, state) = round(&machine).await;
        assert_eq!(faults.join(" "), expected, "{path}");
        assert_eq!(round(&machine).await.1.reports, state.reports, "{path}");
        healthy().iter().for_each(|(path, content)| machine.write(path, content));
        assert_eq!(round(&machine).await.0, NONE, "after {path}");
    }
}

#[tokio::test]
async fn a_part_that_cannot_be_read_keeps_its_fault_and_a_reboot_renews_one() {
    let machine = machine();
    machine.write("dev/nvme0", log(&[(0, 8)]));
    let first = round(&machine).await.1.ledger.health().faults.clone();
    machine.write("sys/class/nvme/nvme0/state", "resetting");
    let (_, state) = round(&machine).await;
    assert_eq!((&state.ledger.health().faults, state.status.unwrap().reason.as_str()), (&first, "nvme0 is resetting"));

    std::fs::rename(machine.path("sys/class/nvme"), machine.path("aside")).unwrap();
    machine.write("sys/class/nvme", "no folder");
    assert_eq!(round(&machine).await.1.ledger.health().faults, first);
    std::fs::remove_file(machine.path("sys/class/nvme")).unwrap();

    machine.write("sys/class/nvme/nvme0/state", "live");
    machine.reboot();
    let (faults, state) = round(&machine).await;
    assert_eq!(
        (faults, &state.ledger.health().faults[0].boot_id[..]),
        (vec!["NVME_READ_ONLY nvme0!".into()], "first+")
    );
    assert_eq!(round(&Machine::empty()).await.1.status.unwrap().state, MonitorState::Absent);
}

#[tokio::test]
async fn one_look_writes_nothing_and_holds_a_driver_to_what_was_expected() {
    let machine = Machine::new();
    let expected = |gpus| Expected { gpus: Some(gpus), ..Expected::default() };
    machine.write("dev/kmsg", "4,1,1,-;NVRM: GPU 0000:9a:00.0: RmInitAdapter failed! (0x24:0x72:1568)");
    assert_eq!(check(&machine, &expected(2)).await, NONE, "it has started since");
    assert_eq!(check(&machine, &expected(4)).await, ["GPU_MISSING!"]);
    assert!(!machine.path("var").exists());

    machine.set("", "init", "!9");
    assert_eq!(check(&machine, &Expected::default()).await, ["GPU_INIT_FAILED 0000:9a:00!"]);
    machine.write("dev/kmsg", "");
    assert_eq!(check(&machine, &Expected::default()).await, NONE);
    assert_eq!(check(&machine, &expected(2)).await, ["GPU_MISSING!"]);
}

#[tokio::test]
async fn a_message_of_the_kernel_counts_by_what_its_part_is_to_the_host() {
    let machine = machine();
    machine.write("sys/bus/pci/devices/0000:01:00.2/physfn", "");
    for (line, expected) in [
        ("pcieport 0000:00:01.0: DPC: containment event, status:0x1f01", "PCIE_FATAL_ERROR 0000:00:01.0!"),
        ("pcieport 0000:00:02.0: DPC: containment event, status:0x1f01", "PCIE_UNCORRECTED_ERROR 0000:00:02.0"),
        ("nvme nvme0: Removing after probe failure status: -19", "NVME_LOST nvme0!"),
        ("nvme nvme2: Removing after probe failure status: -19", "NVME_RESET nvme2"),
        ("nvme nvme7: Removing after probe failure status: -19", "NVME_RESET nvme7"),
        ("EXT4-fs (sda1): Remounting filesystem read-only", "ROOT_FILESYSTEM_ERROR sda1!"),
        ("EXT4-fs (sdc): Remounting filesystem read-only", "FILESYSTEM_ERROR sdc"),
        ("mlx5_core 0000:01:00.2: probe with driver mlx5_core failed with error -16", "probe_failed"),
    ] {
        machine.write("dev/kmsg", format!("3,1,1,-;{line}\n"));
        assert_eq!(check(&machine, &Expected::default()).await, [expected], "{line}");
    }
}

#[tokio::test]
async fn a_host_that_is_read_only_by_design_and_a_card_for_the_console_are_no_faults() {
    let machine = Machine::new();
    machine.write("proc/1/mountinfo", "20 1 8:1 / / ro - ext4 /dev/root ro,errors=remount-ro\n");
    for (file, value) in [("vendor", "0x10de"), ("class", "0x030000"), ("device", "0x128b")] {
        machine.write(&format!("sys/bus/pci/devices/0000:07:00.0/{file}"), value);
    }
    let refusal = "The NVIDIA GPU 0000:07:00.0 (PCI ID: 10de:128b) installed in this system is not supported by the";
    machine.write("dev/kmsg", format!("3,1,1,-;NVRM: {refusal}\n"));
    assert_eq!(check(&machine, &Expected::default()).await, ["GPU_CONSOLE_UNSUPPORTED 0000:07:00"]);
}
