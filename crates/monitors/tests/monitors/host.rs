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
        ("proc/1/mounts", "/dev/sda1 / ext4 rw,errors=remount-ro 0 0\n/dev/sdb /mnt ext4 ro 0 0"),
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
    machine
}

#[tokio::test]
async fn each_fault_opens_once_and_ends_when_its_part_reads_well() {
    let machine = machine();
    let (faults, state) = round(&machine).await;
    assert_eq!((faults.len(), state.status.unwrap().state, state.reports.len()), (0, MonitorState::Watching, 0));
    let mounts = |text: &str| ("proc/1/mounts".to_owned(), text.into());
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
        (mounts("/dev/sda1 / ext4 ro,errors=remount-ro 0 0"), "ROOT_READ_ONLY /!"),
        (mounts("/dev/sda1 / xfs ro 0 0"), "ROOT_READ_ONLY /!"),
        (mounts("/dev/sda1 / ext4 rw,emergency_ro 0 0\n/dev/sdb /var xfs rw 0 0"), "ROOT_READ_ONLY /!"),
        (mounts("/dev/root / ext4 ro 0 0\n/dev/sdb /var ext4 ro 0 0"), "ROOT_READ_ONLY /var!"),
        (mounts("/dev/root / ext4 ro 0 0\n/dev/sdb /var ext4 rw 0 0\n/dev/sdc /var/lib/kubelet/pods/a xfs ro 0 0"), ""),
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
