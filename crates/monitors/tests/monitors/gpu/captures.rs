//! What `nvidia-smi` printed on real machines, played back through the stand-in.

use haulout_health::MonitorStatus;

use crate::corpus;
use crate::gpu::machine::{A, B, Machine, faults};

/// The text of the first element at the end of `path`, unless the GPU does not have it.
fn find<'a>(xml: &'a str, path: &[&str]) -> Option<&'a str> {
    let rest = path.iter().try_fold(xml, |rest, tag| Some(rest.split_once(&format!("<{tag}>"))?.1))?;
    Some(rest.split_once('<')?.0).filter(|text| *text != "N/A")
}

#[tokio::test]
async fn no_healthy_gpu_has_a_fatal_fault() {
    let values: [(&str, &[&str]); 20] = [
        ("persistent", &["persistence_mode"]),
        ("pstate", &["performance_state"]),
        ("field-230", &["gpu_recovery_action"]),
        ("width", &["current_link_width"]),
        ("max-width", &["max_link_width"]),
        ("generation", &["max_link_gen"]),
        ("replays", &["replay_counter"]),
        ("ecc", &["volatile", "dram_uncorrectable"]),
        ("lifetime-ecc", &["aggregate", "dram_uncorrectable"]),
        ("corrected", &["aggregate", "dram_correctable"]),
        ("sram-corrected", &["aggregate", "sram_correctable"]),
        ("sram", &["sram_threshold_exceeded"]),
        ("repair", &["tpc_repair_pending"]),
        ("unrepairable", &["unrepairable_memory"]),
        ("rows", &["remapped_row_unc"]),
        ("remap-pending", &["remapped_row_pending"]),
        ("remap-failed", &["remapped_row_failure"]),
        ("margin", &["gpu_temp_tlimit"]),
        ("temperature", &["gpu_temp"]),
        ("slowdown-temperature", &["gpu_temp_slow_threshold"]),
    ];
    for (model, gpus, notes) in [("a100", 1, 0), ("t4", 1, 1), ("h100", 8, 0), ("gb200", 4, 0), ("gb300", 4, 0)] {
        let Some(xml) = corpus(&format!("hardware/nvidia-smi/qx-{model}.xml")) else { return };
        let machine = Machine::new();
        [A, B].iter().for_each(|gpu| machine.unplug(gpu));
        for (index, gpu) in (0..).zip(xml.split("<gpu id=").skip(1)) {
            let pci = format!("0000:{index:02x}:00.0");
            machine.plug(&pci, index);
            for (key, path) in values {
                let value = match find(gpu, path) {
                    None => "!3",
                    Some("No" | "None" | "Disabled") => "0",
                    Some("Yes" | "Enabled") => "1",
                    Some(text) => text.trim_start_matches('P').trim_end_matches(['x', ' ', 'C']),
                };
                assert!(value == "!3" || value.parse::<i64>().is_ok(), "{model} {key} {value}");
                machine.set(&pci, key, value);
            }
        }
        let state = machine.round().await;
        assert_eq!(state.notes["slotsV1"].as_object().unwrap().len(), gpus, "{model}");
        assert_eq!((state.ledger.health().fatal().count(), faults(&state).len()), (0, notes), "{model}");
    }
}

/// What an H100 that was passed through to a virtual machine gave: an SRAM error from long ago, and no link or fabric.
#[tokio::test]
async fn a_lone_gpu_in_a_virtual_machine_is_well() {
    let machine = Machine::new();
    machine.unplug(B);
    let values = [("lifetime-ecc", "1"), ("corrected", "0"), ("replays", "1"), ("links", "!3"), ("fabric-state", "0")];
    values.into_iter().for_each(|(key, value)| machine.set(A, key, value));
    let state = machine.round().await;
    assert_eq!((faults(&state).len(), state.status), (0, Some(MonitorStatus::WATCHING)));
}

#[tokio::test]
async fn a_gpu_without_an_active_link_is_found_beside_a_healthy_one() {
    let Some(good) = corpus("hardware/host/fabric-manager/nvidia-smi.nvlink.status.a100") else { return };
    let Some(bad) = corpus("hardware/host/fabric-manager/bad_nvlink_status.txt") else { return };
    let machine = Machine::new();
    for (pci, status) in [(A, good), (B, bad)] {
        machine.set(pci, "links", &status.split("GPU ").nth(1).unwrap().matches("GB/s").count().to_string());
    }
    assert_eq!(machine.faults().await, [format!("NVLINK_DOWN {B} RESTART_VM")]);
}
