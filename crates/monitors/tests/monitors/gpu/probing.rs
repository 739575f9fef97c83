//! A driver that does not answer, and one that is being worked on.

use std::path::Path;
use std::time::Duration;

use haulout_api::fleet_policy::Monitors;
use haulout_health::{MonitorState, MonitorStatus};
use haulout_monitors::context::State;
use haulout_runner::gpu_lock;
use serde_json::json;

use crate::gpu::machine::{A, B, DRIVER, LIBRARIES, Machine, NONE, faults, status, until};

const HANG: &str = "DCGM_PROBE_HANG node RESTART_BM";

#[track_caller]
fn assert_blind(state: &State, reason: &str) {
    let status = status(state);
    assert!(status.state == MonitorState::Blind && status.reason.contains(reason), "{status:?}");
    assert!(status.checks.contains("GpuMemWatch") && status.checks.contains("GpuAllWatch"), "{status:?}");
    assert_eq!(faults(state), NONE);
}

fn is_running(pid: &str) -> bool {
    std::fs::read_link(Path::new("/proc").join(pid).join("exe")).is_ok()
}

#[tokio::test]
async fn detect_03_blind_is_not_broken() {
    let machine = Machine::new();
    [A, B].iter().for_each(|gpu| machine.bind(gpu, None));
    assert_blind(&machine.round().await, "no GPU is bound");
    assert_eq!(machine.noted(DRIVER, "starts"), NONE, "NVML would have loaded the driver");
    [A, B].iter().for_each(|gpu| machine.bind(gpu, Some("nvidia")));

    for (value, reason) in [("!9", "Driver Not Loaded"), ("crash", "the probe died while starting NVML")] {
        machine.set(DRIVER, "init", value);
        assert_blind(&machine.round().await, reason);
    }
    machine.unset(DRIVER, "init");
    [A, B].iter().for_each(|gpu| machine.set(gpu, "handle", "!4"));
    assert_blind(&machine.round().await, "may not open");
    [A, B].iter().for_each(|gpu| machine.unset(gpu, "handle"));
    assert_eq!(status(&machine.round().await), &MonitorStatus::WATCHING);

    let outside = Machine::new();
    let library = format!("{LIBRARIES}/libnvidia-ml.so.570.86.15");
    std::fs::remove_file(machine.path(&library)).unwrap();
    machine.link(&library, outside.path(&library));
    assert_blind(&machine.round().await, "cannot load it");
    std::fs::remove_file(machine.path("usr/lib64/libnvidia-ml.so.1")).unwrap();
    assert_blind(&machine.round().await, "found no libnvidia-ml");
}

#[tokio::test]
async fn detect_06_a_sick_gpu_hangs_the_probe() {
    let mut machine = Machine::new();
    machine.settings["timeout"] = json!("2s");
    machine.set(A, "ecc", "1");
    machine.set(B, "ecc", "hang");
    // The runtime has one thread, so nothing here would go on if the hang stalled it.
    let _monitor = machine.start();
    let state = machine.agent.until(|state| state.status.is_some()).await;
    assert_eq!(faults(&state), [HANG.to_owned(), format!("VOLATILE_DBE_DETECTED {A} COMPONENT_RESET")]);
    let hang = &state.ledger.health().faults[0].event;
    assert!(hang.message.contains(B), "{hang:?}");
    assert_eq!(status(&state).state, MonitorState::Blind);
    assert!(!Monitors::default().may_act_on(hang));
    let acting = json!({"gpu": {"checks": [{"name": "GpuDcgmUnresponsive", "mode": "Act"}]}});
    assert!(serde_json::from_value::<Monitors>(acting).unwrap().may_act_on(hang));

    until(|| machine.noted(B, "hung").len() == 2).await;
    assert!(!is_running(&machine.noted(B, "hung")[0]));
    [A, B].iter().for_each(|gpu| machine.unset(gpu, "ecc"));
    machine.agent.until(|state| faults(state).is_empty() && state.status == Some(MonitorStatus::WATCHING)).await;
}

#[tokio::test]
async fn a_gpu_that_hangs_or_kills_the_probe_hides_no_other() {
    for trouble in ["hang", "crash"] {
        let mut machine = Machine::new();
        machine.settings["timeout"] = json!("1s");
        machine.set(A, "ecc", trouble);
        machine.set(B, "ecc", "1");
        let _monitor = machine.start();
        let hidden = format!("VOLATILE_DBE_DETECTED {B} COMPONENT_RESET");
        machine.agent.until(|state| faults(state).contains(&hidden)).await;
    }
}

#[tokio::test]
async fn no_probe_is_piled_on_one_that_cannot_be_killed() {
    let mut machine = Machine::new();
    machine.settings["timeout"] = json!("1s");
    // What an earlier agent's probe holds, while it is stuck in the kernel.
    let turn = gpu_lock::take_turn(machine.root()).unwrap().unwrap();
    let _monitor = machine.start();
    machine.agent.until(|state| faults(state) == [HANG]).await;
    assert_eq!(machine.noted(DRIVER, "starts"), NONE);
    turn.unlock().unwrap();
    machine.agent.until(|state| faults(state).is_empty()).await;
}

#[tokio::test]
async fn work_on_the_host_ends_a_probe_and_causes_no_fault() {
    let machine = Machine::new();
    machine.round().await;
    machine.set(B, "ecc", "hang");
    let mut monitor = machine.start();
    until(|| !machine.noted(B, "hung").is_empty()).await;
    assert!(gpu_lock::take_turn(machine.root()).is_err(), "the probe holds the turn");

    let root = machine.root().to_owned();
    let work = tokio::task::spawn_blocking(move || gpu_lock::announce_work(&root, Duration::from_secs(30)));
    let work = work.await.unwrap().unwrap();
    assert!(!is_running(&machine.noted(B, "hung")[0]));
    monitor.shutdown().await;

    machine.unset(B, "ecc");
    machine.unplug(B);
    assert_blind(&machine.round().await, "a GPU reset");
    assert_eq!(machine.noted(DRIVER, "starts").len(), 2);
    machine.plug(B, 1);
    work.unlock().unwrap();
    assert_eq!(status(&machine.round().await), &MonitorStatus::WATCHING);
}

#[tokio::test]
async fn work_that_begins_between_two_probes_ends_the_last_ones_word_at_once() {
    let machine = Machine::new();
    let _monitor = machine.start();
    machine.agent.until(|state| state.status == Some(MonitorStatus::WATCHING)).await;
    let root = machine.root().to_owned();
    let work = tokio::task::spawn_blocking(move || gpu_lock::announce_work(&root, Duration::from_secs(30)));
    let _work = work.await.unwrap().unwrap();
    machine.agent.until(|state| state.status.as_ref().is_some_and(|status| status.paused)).await;
}

#[tokio::test]
async fn the_gpu_operator_gets_the_gpus_to_itself() {
    let machine = Machine::new();
    let label = |key: &str, value: &str| {
        machine.agent.state.send_modify(|state| state.labels = Some([(key.to_owned(), value.to_owned())].into()));
    };
    for (key, value) in [
        ("nvidia.com/gpu-driver-upgrade-state", "pod-restart-required"),
        ("nvidia.com/gpu.deploy.dcgm", "paused-for-driver-upgrade"),
        ("nvidia.com/gpu.deploy.device-plugin", "paused-for-mig-change"),
    ] {
        label(key, value);
        assert_blind(&machine.round().await, value);
    }
    assert_eq!(machine.noted(DRIVER, "starts"), NONE);
    label("nvidia.com/gpu-driver-upgrade-state", "wait-for-jobs-required");
    assert_eq!(status(&machine.round().await), &MonitorStatus::WATCHING);
}
