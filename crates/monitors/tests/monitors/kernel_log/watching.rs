//! The watcher, with the real ledger.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use haulout_health::{Action, Health, HealthEvent, Ledger, MonitorState};
use haulout_monitors::context::{FakeAgent, Host, State};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::kernel_log::{GPU, UUID, parts, xid};

const FELL: &str = "pid='<unknown>', name=<unknown>, GPU has fallen off the bus.";

struct Node {
    root: TempDir,
    agent: FakeAgent,
    watcher: Option<JoinHandle<()>>,
    markers: u32,
}

/// Not the usual place, as with `--metadata-file`.
const METADATA: &str = "run/gpus.json";

impl Node {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let agent =
            FakeAgent::new(Host { metadata_file: root.path().join(METADATA), ..Host::new("gpu-1", root.path()) });
        let node = Self { root, agent, watcher: None, markers: 0 };
        node.write("dev/kmsg", "");
        node
    }

    async fn started(settings: Value) -> Self {
        let mut node = Self::new();
        node.start(settings).await;
        node
    }

    async fn start(&mut self, settings: Value) {
        self.stop().await;
        let settings = serde_json::from_value(settings).unwrap();
        self.watcher = Some(tokio::spawn(haulout_monitors::kernel_log::watch(self.agent.clone(), settings)));
    }

    async fn stop(&mut self) {
        if let Some(watcher) = self.watcher.take() {
            watcher.abort();
            assert!(watcher.await.unwrap_err().is_cancelled());
        }
    }

    fn kmsg(&self) -> PathBuf {
        self.root.path().join("dev/kmsg")
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn append(&self, text: &str) {
        File::options().append(true).open(self.kmsg()).unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn log(&self, line: &str) {
        self.append(&format!("{line}\n"));
    }

    fn set_boot(&self, id: &str) {
        self.agent.state.send_modify(|state| state.boot_id = id.to_owned());
    }

    fn describe_gpus(&self) {
        let links = json!([{"link_id": 1, "remote_pci_address": "0000:c3:00.0", "remote_link_id": 28}]);
        let gpu = json!({"gpu_id": 4, "uuid": UUID, "pci_address": "0000:3b:00.0", "nvlinks": links});
        self.write(METADATA, &json!({"chassis_serial": "C1", "gpus": [gpu]}).to_string());
    }

    /// Logs a harmless Xid of its own, and returns once that, and so everything before it, has been reported.
    async fn catch_up(&mut self) -> State {
        self.markers += 1;
        let marker = format!("NVRM: Xid (PCI:ffff:{:02x}:00): 14, marker", self.markers);
        self.log(&marker);
        self.agent.until(|state| state.reports.iter().flatten().any(|event| event.message == marker)).await
    }
}

fn fatal(state: &State) -> Vec<&str> {
    state.ledger.health().fatal().map(|fault| &*fault.event.error_code[0]).collect()
}

fn reported<'a>(state: &'a State, code: &str) -> Vec<&'a HealthEvent> {
    state.reports.iter().flatten().filter(|event| !event.is_healthy && event.error_code == [code]).collect()
}

#[tokio::test]
async fn detect_01_job_teardown_is_not_a_hardware_fault_and_a_storm_of_it_is_cheap() {
    let mut node = Node::started(json!({})).await;
    node.append(&String::from_iter((0..5000).map(|n| format!("4,{n},{n},-;{}\n", xid(45, "pid=7, name=job, Ch 08")))));
    node.log(&xid(31, "pid=7, name=job, MMU Fault"));
    let state = node.catch_up().await;
    assert_eq!(fatal(&state), [""; 0]);
    assert!((10..100).contains(&reported(&state, "45").len()), "the first pass, and then one a second");
    assert_eq!(reported(&state, "31").len(), 1);
}

#[tokio::test]
async fn detect_02_the_same_kind_of_xid_is_recorded_or_fatal_by_its_line() {
    let mut node = Node::started(json!({})).await;
    node.log(&xid(145, "RLW_SRC_TRACK Nonfatal XC1 i0 Link 17 (0x04084507 0x00000008 0x0 0x0 0x0 0x0)"));
    let state = node.catch_up().await;
    assert_eq!((fatal(&state), reported(&state, "145.RLW_SRC_TRACK").len()), (vec![], 1));

    node.log(&xid(149, "NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x004001c6 0x00000000 0x0 0x0 0x0 0x0)"));
    assert_eq!(fatal(&node.catch_up().await), ["149.NETIR_LINK_EVT"]);
}

#[tokio::test]
async fn lift_03_a_reboot_does_not_clear_a_fault_that_asks_for_a_person() {
    let mut node = Node::started(json!({})).await;
    node.log("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 28 LTSSM Fault Up");
    node.log(&xid(48, "DBE"));
    assert_eq!(fatal(&node.catch_up().await), ["20034", "48"]);
    node.stop().await;
    node.set_boot("second");
    node.write("dev/kmsg", "");
    node.start(json!({})).await;
    assert_eq!(fatal(&node.catch_up().await), ["20034"]);
}

#[tokio::test]
async fn lift_07_an_old_xid_that_a_driver_load_has_answered_is_only_shown() {
    let mut node = Node::new();
    node.log(&xid(119, "pid=7, name=job, Timeout after 6s of waiting for RPC response from GPU0 GSP!"));
    node.log("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.124.06  Release Build");
    node.start(json!({})).await;
    let state = node.catch_up().await;
    assert_eq!((fatal(&state).len(), reported(&state, "119").len()), (0, 1));
    node.log(&xid(119, "pid=7, name=job, Timeout after 6s of waiting for RPC response from GPU0 GSP!"));
    assert_eq!(fatal(&node.catch_up().await), ["119"]);
}

#[tokio::test]
async fn detect_04_a_fault_from_before_the_agent_started_keeps_the_node_out() {
    let mut node = Node::started(json!({})).await;
    node.log(&format!("4,1,5000000,-;{}\n4,2,6000000,-;{}", xid(79, FELL), xid(48, "DBE")));
    node.log("mlx5_core 0000:0d:00.0: poll_health:801:(pid 0): device's health compromised - reached miss count");
    let before = node.catch_up().await;
    assert_eq!(fatal(&before), ["79", "48", "health_poll_failed"]);

    node.stop().await;
    node.set_boot("second");
    node.write("dev/kmsg", &format!("4,1,5000000,-;{}\n", xid(79, FELL)));
    node.write("proc/uptime", "22.00 80.00\n");
    node.start(json!({})).await;
    let state = node.agent.until(|state| state.reports.len() > before.reports.len()).await;
    let report = &state.reports[before.reports.len()];
    assert_eq!(Vec::from_iter(report.iter().map(|event| event.is_healthy)), [true, true, true, true, true, false]);
    assert_eq!(fatal(&state), ["health_poll_failed", "79"], "a reboot does not fix a NIC that is to be replaced");
    assert_eq!(state.ledger.health().faults[1].boot_id, "second");
    let age = jiff::Timestamp::now().duration_since(report[3].generated_timestamp.unwrap());
    assert!(age.as_secs() >= 17, "it is dated by the kernel's clock, but is only {age} old");
}

#[tokio::test]
async fn a_new_boot_under_a_running_agent_never_inherits_the_old_log() {
    let mut node = Node::started(json!({})).await;
    node.log(&format!("4,900,1,-;{}", xid(79, FELL)));
    node.catch_up().await;

    node.set_boot("second");
    node.agent.until(|state| fatal(state).is_empty()).await;
    node.write("dev/kmsg", &format!("4,1,1,-;{}\n", xid(48, "DBE")));
    assert_eq!(fatal(&node.catch_up().await), ["48"]);
}

#[tokio::test]
async fn lost_notes_end_the_faults_of_an_earlier_boot_and_no_others() {
    for (boot, remaining) in [("first", vec!["79"]), ("second", vec![])] {
        let mut node = Node::started(json!({})).await;
        node.log(&xid(79, FELL));
        let published: Health = node.catch_up().await.ledger.health().clone();
        node.stop().await;
        node.write("dev/kmsg", "");
        node.set_boot(boot);
        node.agent.state.send_modify(|state| {
            (state.ledger, state.notes) = (Ledger::default(), Value::Null);
            state.ledger.adopt(published, jiff::Timestamp::now());
        });
        node.start(json!({})).await;
        assert_eq!(fatal(&node.catch_up().await), remaining);
    }
}

#[tokio::test]
async fn detect_05_a_broken_log_is_reopened_and_old_lines_do_not_count_again() {
    let mut node = Node::started(json!({})).await;
    let old = format!("4,7,1,-;{}\n", xid(31, "MMU Fault"));
    node.append(&format!("6,6,1,-;usb 1-1: reset\n{old}"));
    node.catch_up().await;

    fs::remove_file(node.kmsg()).unwrap();
    let state = node.agent.until(|state| state.status.as_ref().is_some_and(|it| it.state == MonitorState::Blind)).await;
    assert_eq!(state.status.unwrap().checks.len(), 6);

    node.write("dev/kmsg", &format!("{old}4,8,2,-;{}\n", xid(79, FELL)));
    node.catch_up().await;
    node.start(json!({})).await;
    let state = node.catch_up().await;
    assert_eq!((reported(&state, "31").len(), reported(&state, "79").len()), (1, 1));
    assert_eq!(state.status.unwrap().state, MonitorState::Watching);
}

#[tokio::test]
async fn a_line_counts_once_it_is_whole_and_the_rest_of_an_enormous_one_never() {
    let mut node = Node::new();
    node.append(&format!("{}{}\n", " ".repeat(16 * 1024), xid(48, "DBE")));
    node.append(&format!("{}\nNVRM: Xid (PCI:{GPU}): 7", xid(43, "stopped")));
    node.start(json!({})).await;
    node.agent.until(|state| !reported(state, "43").is_empty()).await;
    node.log("9, GPU has fallen off the bus.");
    assert_eq!(fatal(&node.catch_up().await), ["79"]);
}

#[tokio::test]
async fn what_is_not_the_kernels_log_is_absent_or_blind() {
    let mut node = Node::new();
    fs::remove_file(node.kmsg()).unwrap();
    node.start(json!({})).await;
    node.agent.until(|state| state.status.as_ref().is_some_and(|it| it.state == MonitorState::Absent)).await;
    std::os::unix::fs::symlink("/dev/null", node.kmsg()).unwrap();
    node.agent.until(|state| state.status.as_ref().is_some_and(|it| it.reason.contains("neither"))).await;
}

#[tokio::test]
async fn events_name_what_nvsentinel_names() {
    let mut node = Node::started(json!({})).await;
    node.log(&format!("NVRM: GPU at PCI:{GPU}: {UUID}\n{}", xid(119, "Timeout")));
    node.catch_up().await;
    node.describe_gpus();
    node.write("sys/bus/pci/devices/0000:0d:00.1/infiniband/mlx5_3/node_type", "1: CA\n");
    node.log(&xid(120, "GSP task exception"));
    node.log("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 24007, Fatal, Link 28 sourcetrack timeout error");
    node.log("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 5 LTSSM Fault Up");
    node.log("mlx5_core 0000:0d:00.1 eth0: TX timeout detected");
    node.log("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.");
    let state = node.catch_up().await;

    let (gpu, switch) = (format!("PCI:{GPU} GPU_UUID:{UUID}"), "NVSWITCH:0 PCI:0000:c3:00.0");
    let expected = [
        ("119", "SysLogsXIDError", Action::RestartVm, gpu.clone()),
        ("120", "SysLogsXIDError", Action::ComponentReset, gpu),
        ("24007", "SysLogsSXIDError", Action::ContactSupport, format!("{switch} NVLINK:28 GPU:4 GPU_UUID:{UUID}")),
        ("20034", "SysLogsSXIDError", Action::ContactSupport, format!("{switch} NVLINK:5")),
        ("mlx5_tx_timeout_detected", "SysLogsNICDriverError", Action::None, "NIC:mlx5_3".to_owned()),
        ("GPU_FALLEN_OFF_BUS", "SysLogsGPUFallenOff", Action::RestartBm, "PCI:0000:3b:00.0".to_owned()),
    ];
    for (code, check, action, entities) in expected {
        let event = reported(&state, code)[0];
        let found = (&*event.check_name, event.recommended_action, parts(&event.entities_impacted));
        assert_eq!(found, (check, action, entities));
    }
    assert_eq!(reported(&state, "120")[0].metadata["chassis_serial"], "C1");
}

#[tokio::test]
async fn a_reset_ends_what_it_cures_but_only_on_the_word_of_the_reset_itself() {
    let mut node = Node::started(json!({"xidActions": {"13": "COMPONENT_RESET"}})).await;
    node.describe_gpus();
    node.append(&format!("{}\n", xid(119, "Timeout")).repeat(20));
    node.log(&xid(13, "Exception on (GPC 1, TPC 2, SM 0)"));
    node.log(&format!("27,1,1,-;nvsentinel-gpu-reset[77]: GPU reset executed: {UUID}, success: true"));
    assert_eq!(fatal(&node.catch_up().await), ["119", "13"]);

    let reset = |outcome: bool| format!("<27>nvsentinel-gpu-reset: GPU reset executed: {UUID}, success: {outcome}");
    node.log(&reset(true));
    assert_eq!(fatal(&node.catch_up().await), [""; 0]);

    node.append(&format!("{}\n", xid(119, "Timeout")).repeat(20));
    node.log(&[reset(true), xid(119, "Timeout"), reset(false)].join("\n"));
    assert_eq!(fatal(&node.catch_up().await), ["119", "GPU_RESET_FAILURE"]);
}

#[tokio::test]
async fn settings_turn_checks_off_change_actions_and_cancel() {
    let settings = json!({
        "checks": {"SysLogsSXIDError": "Off"},
        "nicPatterns": {"unrecoverable_err": "Off"},
        "xidActions": {"109": "NONE", "163": "CONTACT_SUPPORT"},
    });
    let mut node = Node::started(settings).await;
    node.log("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 20034, Fatal, Link 5 LTSSM Fault Up");
    node.log("mlx5_core 0000:0d:00.1: synd 0x8: unrecoverable hardware error");
    node.log(&[xid(109, "CTX SWITCH TIMEOUT"), xid(79, FELL), xid(163, "PSHC disengaged")].join("\n"));
    node.log("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.");
    assert_eq!(fatal(&node.catch_up().await), ["79", "163"]);

    // The last word counts, even when it is one repeat too many.
    node.append(&format!("{}\n", xid(162, "PSHC reengaged")).repeat(20));
    node.log(&[xid(163, "PSHC disengaged"), xid(162, "PSHC reengaged")].join("\n"));
    assert_eq!(fatal(&node.catch_up().await), ["79"]);
}

#[tokio::test]
async fn a_nic_fault_may_quarantine_only_where_the_policy_says_so() {
    let mut node = Node::started(json!({})).await;
    node.log("mlx5_core 0000:0d:00.1: synd 0x8: unrecoverable hardware error");
    let state = node.catch_up().await;
    let acts = |settings: Value| {
        let monitors: haulout_api::fleet_policy::Monitors =
            serde_json::from_value(json!({"kernelLog": settings})).unwrap();
        monitors.may_act_on(reported(&state, "unrecoverable_err")[0])
    };
    assert!(acts(json!({"checks": {"SysLogsNICDriverError": "Act"}})));
    assert!(acts(json!({"nicPatterns": {"unrecoverable_err": "Act"}})));
    assert!(!acts(json!({})) && !acts(json!({"mode": "Report", "nicPatterns": {"unrecoverable_err": "Act"}})));
}

#[tokio::test]
async fn a_process_named_like_an_xid_raises_nothing() {
    let mut node = Node::started(json!({})).await;
    node.log("NVRM:Xid:79 x[42]: segfault at 0 ip 0000000000401000 sp 00007ffc00000000 error 4");
    assert_eq!(fatal(&node.catch_up().await), [""; 0]);
}

#[tokio::test]
async fn the_drivers_all_clear_ends_its_own_request_and_no_other_fault() {
    let mut node = Node::started(json!({})).await;
    node.log(&xid(48, "DBE"));
    node.log(&xid(154, "GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)"));
    assert_eq!(fatal(&node.catch_up().await), ["48", "154"]);
    node.log(&xid(154, "GPU recovery action changed from 0x3 (Drain P2P) to 0x0 (None)"));
    assert_eq!(fatal(&node.catch_up().await), ["48"]);
}
