//! The driver's and the kernel's other errors, each written from its format in their source.

use haulout_monitors::check::Expected;

use crate::gpu::machine::Machine;
use crate::host::check;
use crate::kernel_log::findings;

const GPU: &str = "NVRM: The NVIDIA GPU 0000:0a:00.0 (PCI ID: 10de:2901)";
const NO_PROBE: &str = "NVRM: The NVIDIA probe routine failed for 1 device(s).";
const NO_START: &str = "NVRM: GPU 0000:0a:00.0: rm_init_adapter failed, device minor number 5";
const PORT: &str = "pcieport 0000:00:03.0:";

/// A log, and its one fault with a `!` if that is fatal.
fn cases() -> Vec<(String, &'static str)> {
    let start = |numbers| format!("NVRM: GPU 0000:0a:00.0: RmInitAdapter failed! ({numbers})\n{NO_START}");
    let refused = |rest| format!("{GPU}\nNVRM: installed in this system {rest}\n{NO_PROBE}");
    let joined = [
        (start("0x24:0x72:1568"), "GPU_INIT_FAILED!"),
        (start("0x22:0x56:884"), "GPU_DRIVER_UNSUITABLE!"),
        (start("0x61:0x0:1610"), "GPU_DRIVER_UNSUITABLE!"),
        (refused("is not supported by the\nNVRM: NVIDIA 535.1 driver release."), "GPU_DRIVER_UNSUITABLE!"),
        (refused("is not supported by open\nNVRM: nvidia.ko because it does not"), "GPU_DRIVER_UNSUITABLE!"),
        (
            format!("{GPU}\nNVRM: installed in this system requires use of the NVIDIA open kernel modules."),
            "GPU_DRIVER_UNSUITABLE!",
        ),
        (
            format!("NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\n{NO_PROBE}"),
            "GPU_PROBE_FAILED!",
        ),
        (NO_START.to_owned(), "GPU_INIT_FAILED!"),
        (format!("{PORT} AER: Uncorrectable (Fatal) error message received from 0000:03:00.0"), "PCIE_FATAL_ERROR!"),
        (
            format!("{PORT} AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer"),
            "PCIE_FATAL_ERROR!",
        ),
        (
            format!("{PORT} DPC: containment event, status:0x1f01: unmasked uncorrectable error detected"),
            "PCIE_FATAL_ERROR!",
        ),
        (
            format!("{PORT} AER: Multiple Uncorrected (Non-Fatal) error received: 0000:03:00.0"),
            "PCIE_UNCORRECTED_ERROR",
        ),
        (format!("{PORT} PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)"), ""),
        (format!("{PORT} DPC: enabled with IRQ 26\n{PORT} AER: enabled with IRQ 26"), ""),
    ];
    let single = [
        (
            "NVRM: GPU3 nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)",
            "GPU_RESET_REQUIRED!",
        ),
        ("NVRM: nvAssertOkFailedNoLog: Assertion failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)", ""),
        (
            "NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!",
            "NVLINK_DISCOVERY_FAILED!",
        ),
        (
            "NVRM: GPU1 knvlinkDiscoverPostRxDetLinks_GH100: Getting peer1's postRxDetLinkMask failed!",
            "NVLINK_DISCOVERY_FAILED!",
        ),
        (
            "NVRM: API mismatch: the client has the version x: Check failed: [NV_ERR_RESET_REQUIRED], but",
            "GPU_DRIVER_MISMATCH",
        ),
        ("NVRM: The NVIDIA probe routine was not called for 8 device(s).", ""),
        (
            "mlx5_core 0000:5e:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible",
            "PCIE_FATAL_ERROR!",
        ),
        ("nvidia-nvswitch 0000:83:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=x", "PCIE_FATAL_ERROR!"),
        (
            "EDAC MC0: 2 UE memory scrubbing error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1)",
            "MEMORY_UNCORRECTED_ERROR!",
        ),
        ("EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1)", ""),
        ("EDAC MC0: Giving out device to module i10nm_edac controller", ""),
        ("mce: Uncorrected hardware memory error in user-access at 3f2a1c400", "MEMORY_UNCORRECTED_ERROR!"),
        ("Memory failure: 0x3f2a1c: recovery action for dirty LRU page: Recovered", "MEMORY_UNCORRECTED_ERROR!"),
        ("mce: [Hardware Error]: CPU 12: Machine Check Exception: 5 Bank 4: b200000000070f0f", "MACHINE_CHECK!"),
        ("mce: [Hardware Error]: CPU 12: Machine Check: 0 Bank 13: 8c00004000010090", ""),
        ("mce: [Hardware Error]: Machine check events logged", ""),
        ("[Hardware Error]: Uncorrected, software containable error.", "MACHINE_CHECK!"),
        ("[Hardware Error]: Corrected error, no action required.", ""),
        ("{12}[Hardware Error]: event severity: fatal", "MACHINE_CHECK!"),
        ("{1}[Hardware Error]: event severity: recoverable", "HARDWARE_ERROR"),
        ("{1}[Hardware Error]: event severity: corrected", ""),
        ("[Hardware Error]: event severity: fatal", "HARDWARE_ERROR"),
        ("nvme nvme3: Disabling device after reset failure: -19", "NVME_LOST!"),
        ("nvme nvme3: I/O tag 12 (a00c) opcode 0x2 (I/O Cmd) QID 4 timeout, reset controller", "NVME_RESET"),
        ("nvme nvme3: controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10", "NVME_RESET"),
        ("nvme nvme3: I/O tag 4 (1004) QID 0 timeout, disable controller", "NVME_LOST!"),
        ("nvme 0000:41:00.0: probe with driver nvme failed with error -4", "NVME_LOST!"),
        ("nvme: probe of 0000:41:00.0 failed with error -5", "NVME_LOST!"),
        ("pcieport 0000:00:03.0: AER: device recovery failed", "PCIE_FATAL_ERROR!"),
        ("XFS (sdb): Filesystem has been shut down due to log error (0x2).", "FILESYSTEM_ERROR"),
        ("nvme nvme3: 64/0/0 default/read/poll queues", ""),
        (
            "XFS (dm-1): Corruption of in-memory data (0x8) detected at f (a.c:1).  Shutting down filesystem.",
            "FILESYSTEM_ERROR",
        ),
        ("mlx5_core: probe of 0000:5e:00.0 failed with error -110", "probe_failed!"),
        ("mlx5_core 0000:5e:00.0: probe with driver mlx5_core failed with error -16", "probe_failed!"),
        ("efa 0000:4f:00.0: probe with driver efa failed with error -62", "probe_failed!"),
        ("i801_smbus 0000:00:1f.4: probe with driver i801_smbus failed with error -16", ""),
    ];
    joined.into_iter().chain(single.map(|(log, fault)| (log.to_owned(), fault))).collect()
}

fn wrapped(log: &str, wrapper: &str) -> String {
    log.lines().map(|line| format!("{wrapper}{line}\n")).collect()
}

#[tokio::test]
async fn a_scan_and_the_monitor_give_each_message_the_same_verdict_in_any_wrapper() {
    let machine = Machine::empty();
    for (log, expected) in cases() {
        for wrapper in ["", "[  12.5] ", "Dec  2 11:49:53 node-a kernel: [  12.5] ", "3,7,1200,-;"] {
            let found = findings(wrapped(&log, wrapper));
            let found = found.iter().map(|it| format!("{}{}", it.code, if it.is_fatal() { "!" } else { "" }));
            assert_eq!(Vec::from_iter(found).join(" "), expected, "{wrapper}{log}");
        }
        machine.write("dev/kmsg", wrapped(&log, "3,7,1200,-;"));
        let found = check(&machine, &Expected::default()).await.join(" ");
        let is_same = found.starts_with(expected.trim_end_matches('!')) && found.is_empty() == expected.is_empty();
        assert!(is_same && found.ends_with('!') == expected.ends_with('!'), "{log}: {found}");
    }
}

#[test]
fn no_program_can_say_any_of_them_for_the_kernel() {
    for (log, _) in cases() {
        for wrapper in ["6,7,1200,-;job[91]: segfault at 0 ip 0 sp 0 error 4 in ", "Dec  2 11:49:53 node-a job[91]: "] {
            assert_eq!(findings(wrapped(&log, wrapper)), [], "{wrapper}{log}");
        }
        for (name, file) in log.lines().flat_map(|line| (1..=15).map(|length| line.split_at(length))) {
            for rest in [format!("[91]: segfault at 0 in {file}"), " invoked oom-killer: gfp_mask=0xcc0".to_owned()] {
                assert_eq!(findings(format!("6,7,1200,-;{name}{rest}")), [], "{name}{rest}");
            }
        }
    }
}

#[tokio::test]
async fn a_wrong_driver_asks_for_no_reboot_and_is_forgotten_when_another_loads() {
    let log = format!("{GPU}\nNVRM: installed in this system is not supported by the\n{NO_PROBE}\n");
    assert_eq!(findings(&log)[0].action, haulout_health::Action::ContactSupport);
    let (loading, loaded) = (
        "nvidia-nvlink: Nvlink Core is being initialized, major device number 510\n",
        "NVRM: loading NVIDIA UNIX x86_64\n",
    );
    let machine = Machine::empty();
    let again = |rest: &[&str]| [&[loading, &log], rest].concat().concat();
    let logs = [(&[loaded][..], 1), (&[loading], 1), (&[loading, &log, loaded], 1), (&[loading, loaded], 0)];
    for (log, faults) in logs.map(|(rest, faults)| (again(rest), faults)) {
        machine.write("dev/kmsg", &log);
        assert_eq!(check(&machine, &Expected::default()).await.len(), faults, "{log}");
    }
}

#[tokio::test]
async fn a_reset_ends_the_drivers_refusals_whether_they_came_before_its_xid_or_after() {
    let uuid = "GPU-0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0";
    let xid = format!("NVRM: GPU at PCI:0000:3b:00: {uuid}\nNVRM: Xid (PCI:0000:3b:00): 95, pid=1, Uncontained\n");
    let refusal = "NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED] (0x62)\n";
    let (machine, reset) = (Machine::empty(), format!("GPU reset executed: {uuid}, success: true\n"));
    for (log, faults) in [([&xid, refusal, ""], 1), ([&xid, refusal, &reset], 0), ([refusal, &xid, &reset], 0)] {
        machine.write("dev/kmsg", log.concat());
        assert_eq!(check(&machine, &Expected::default()).await.len(), faults, "{log:?}");
    }
}
