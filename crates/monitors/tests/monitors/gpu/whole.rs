//! What is wrong with the node's GPUs as a whole.

use haulout_health::catalog::kernel_log::INIT_FAILED;
use haulout_health::{Entity, MonitorStatus};
use haulout_monitors::context::MonitorContext;
use serde_json::json;

use crate::gpu::machine::{A, B, Machine, NONE, faults, status};

const MISSING: [&str; 1] = ["GPU_MISSING node CONTACT_SUPPORT"];

fn add_switches(machine: &Machine, count: u8) {
    for switch in 0..count {
        machine.write(&format!("sys/bus/pci/devices/0000:c{switch}:00.0/vendor"), "0x10de");
        machine.write(&format!("sys/bus/pci/devices/0000:c{switch}:00.0/class"), "0x068000");
    }
}

#[tokio::test]
async fn a_gpu_that_the_first_boot_lacks_is_missed_by_the_board_or_by_the_policy() {
    let mut machine = Machine::new();
    machine.plug("0000:02:00.0", 2);
    assert_eq!(machine.faults().await, MISSING, "no part of an NVSwitch board has three");
    [A, B, "0000:02:00.0"].iter().for_each(|gpu| machine.set(gpu, "remote-type", "0"));
    assert_eq!(machine.faults().await, NONE, "any number of cards may be fitted");
    add_switches(&machine, 3);
    machine.plug("0000:03:00.0", 3);
    assert_eq!(machine.faults().await, NONE, "a virtual machine has half of the board");
    add_switches(&machine, 4);
    assert_eq!(machine.faults().await, MISSING);
    machine.settings["expectedGpus"] = json!(4);
    assert_eq!(machine.faults().await, NONE);
    machine.unplug(B);
    assert_eq!(machine.faults().await, [format!("FALLEN_OFF_BUS {B} RESTART_BM")], "one fault is enough");

    let mut bare = Machine::empty();
    bare.write("sys/bus/pci/devices/0000:00:00.0/vendor", "0x8086");
    bare.settings["expectedGpus"] = json!(8);
    assert_eq!(bare.faults().await, MISSING);
}

#[tokio::test]
async fn a_fabric_manager_is_missed_only_where_one_belongs() {
    let down = ["FABRIC_MANAGER_DOWN node RESTART_BM?"];
    let mut machine = Machine::new();
    machine.settings["expectedGpus"] = json!(2);
    machine.write("proc/1/comm", "systemd\n");
    assert_eq!(machine.faults().await, NONE, "a tray's switches are in the rack");

    machine.write("proc/70/comm", "nv-fabricmanage\n");
    let mut monitor = machine.start();
    machine.agent.until(|state| state.status.is_some()).await;
    machine.write("proc/70/comm", "bash\n");
    let state = machine.agent.until(|state| faults(state) == down).await;
    assert_eq!(status(&state), &MonitorStatus::WATCHING);
    monitor.shutdown().await;

    add_switches(&machine, 1);
    machine.reboot();
    assert_eq!(machine.faults().await, down);
    machine.write("proc/71/comm", "nv-fabricmanage\n");
    assert_eq!(machine.faults().await, NONE);
}

#[tokio::test]
async fn a_failed_start_in_the_kernel_log_ends_once_every_gpu_answers() {
    let machine = Machine::new();
    let line = INIT_FAILED.event(vec![Entity::new("PCI", "0000:9a:00")], "RmInitAdapter failed!".to_owned());
    machine.agent.report(vec![line], &()).await;
    [A, B].iter().for_each(|gpu| machine.set(gpu, "handle", "!999"));
    assert_eq!(machine.faults().await.len(), 3, "neither GPU starts");
    machine.unset(A, "handle");
    assert_eq!(machine.faults().await.len(), 2);
    machine.unset(B, "handle");
    assert_eq!(machine.faults().await, NONE);
}
