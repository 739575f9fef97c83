//! Which GPUs the agent's inventory lists.

use haulout_monitors::context::{MonitorContext, State};
use haulout_monitors::gpu::Stock;
use tokio::task::JoinSet;

use crate::gpu::machine::{A, B, Machine, PROBE};

/// Each as `ADDRESS UUID`.
fn fitted(state: &State) -> Vec<String> {
    let stock: Stock = serde_json::from_value(state.notes.clone()).unwrap_or_default();
    stock.fitted().map(|(pci, gpu)| format!("{pci} {}", gpu.uuid)).collect()
}

#[tokio::test]
async fn a_gpu_that_fell_off_the_bus_is_listed_until_it_is_replaced() {
    let machine = Machine::new();
    let first = machine.round().await;
    assert_eq!(fitted(&first), [format!("{A} GPU-0"), format!("{B} GPU-1")]);
    assert_eq!(machine.round().await.notes, first.notes, "a restart changes nothing");

    machine.unplug(A);
    assert_eq!(fitted(&machine.round().await), fitted(&first));
    // The driver numbers the GPUs that are left from zero.
    machine.reboot();
    machine.set(B, "index", "0");
    for _ in 0..2 {
        assert_eq!(fitted(&machine.round().await), fitted(&first));
    }

    machine.reboot();
    machine.plug(A, 0);
    machine.set(A, "uuid", "7");
    assert_eq!(fitted(&machine.round().await), [format!("{A} GPU-7"), format!("{B} GPU-1")]);
}

#[tokio::test]
async fn a_gpu_that_has_moved_is_listed_once() {
    let machine = Machine::new();
    machine.round().await;
    machine.reboot();
    machine.set(A, "uuid", "1");
    machine.set(B, "handle", "!15");
    assert_eq!(fitted(&machine.round().await), [format!("{A} GPU-1")]);
}

#[tokio::test]
async fn a_gpu_keeps_the_serial_that_it_stops_giving_and_passes_it_to_no_other() {
    let machine = Machine::new();
    let serial = async || {
        machine.round().await;
        machine.agent.notes::<Stock>().unwrap().fitted().next().unwrap().1.serial.clone()
    };
    assert_eq!(serial().await, "165");
    machine.set(A, "serial", "!999");
    assert_eq!(serial().await, "165");
    machine.set(A, "uuid", "7");
    assert_eq!(serial().await, "");
}

#[tokio::test]
async fn a_new_gpu_is_listed_even_while_the_monitor_is_off() {
    let machine = Machine::new();
    machine.round().await;
    machine.reboot();
    machine.set(B, "uuid", "7");
    let _monitor = JoinSet::from_iter([haulout_monitors::gpu::describe(machine.agent.clone(), PROBE.into())]);
    machine.agent.until(|state| fitted(state) == [format!("{A} GPU-0"), format!("{B} GPU-7")]).await;
}
