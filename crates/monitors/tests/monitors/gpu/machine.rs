//! A host with two GPUs, each behind a PCIe switch of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use haulout_health::{Action, MonitorStatus};
use haulout_monitors::context::{FakeAgent, Host, State};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

pub const A: &str = "0000:3b:00.0";
pub const B: &str = "0000:9a:00.0";
/// For the values of the driver as a whole.
pub const DRIVER: &str = "";
pub const LIBRARIES: &str = "run/nvidia/driver/usr/lib64";
pub const PROBE: &str = env!("CARGO_BIN_EXE_haulout-gpu-probe");
pub const NONE: [&str; 0] = [];

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let (source, output) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/monitors/gpu/nvml.c"), folder.path().join("nvml.so"));
    let status = Command::new("cc").args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&output).status();
    assert!(status.expect("these tests need a C compiler").success());
    fs::read(output).unwrap()
});

pub struct Machine {
    root: TempDir,
    pub agent: FakeAgent,
    pub settings: Value,
}

impl Machine {
    pub fn empty() -> Self {
        let root = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let agent = FakeAgent::new(Host::new("gpu-1", root.path()));
        agent.state.send_modify(|state| state.labels = Some(Default::default()));
        Self { root, agent, settings: json!({"interval": "1s", "confirmAfter": "0"}) }
    }

    pub fn new() -> Self {
        let machine = Self::empty();
        machine.write("sys/module/nvidia/version", "570.86.15\n");
        machine.write(&format!("{LIBRARIES}/libnvidia-ml.so.570.86.15"), &*LIBRARY);
        machine.write("usr/lib64/libnvidia-ml.so.1", "a leftover");
        fs::create_dir_all(machine.path(haulout_runner::gpu_lock::FOLDER)).unwrap();
        machine.plug(A, 0);
        machine.plug(B, 1);
        machine
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(path), self.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    /// GPU `index` has that NUMA node, and the UUID `GPU-index`.
    pub fn plug(&self, pci: &str, index: u32) {
        let folder = format!("devices/pci0000:0{index}/root-port/switch/gpu-port/{pci}");
        let attributes =
            [("vendor", "0x10de"), ("class", "0x030200"), ("device", "0x2330"), ("../max_link_width", "16")];
        for (name, value) in attributes.into_iter().chain([("numa_node", &*index.to_string())]) {
            self.write(&format!("sys/{folder}/{name}"), format!("{value}\n"));
        }
        self.link(&format!("sys/bus/pci/devices/{pci}"), format!("../../../{folder}"));
        self.bind(pci, Some("nvidia"));
        self.set(pci, "index", &index.to_string());
        self.set(pci, "uuid", &index.to_string());
    }

    pub fn unplug(&self, pci: &str) {
        fs::remove_file(self.path(&format!("sys/bus/pci/devices/{pci}"))).unwrap();
    }

    pub fn bind(&self, pci: &str, driver: Option<&str>) {
        let link = format!("sys/bus/pci/devices/{pci}/driver");
        let _ = fs::remove_file(self.path(&link));
        driver.inspect(|driver| self.link(&link, format!("../drivers/{driver}")));
    }

    pub fn set(&self, pci: &str, key: &str, value: &str) {
        self.write(&format!("{LIBRARIES}/state/{pci}.{key}"), value);
    }

    pub fn unset(&self, pci: &str, key: &str) {
        fs::remove_file(self.path(&format!("{LIBRARIES}/state/{pci}.{key}"))).unwrap();
    }

    /// The processes that the stand-in has noted under `key`.
    pub fn noted(&self, pci: &str, key: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(&format!("{LIBRARIES}/state/{pci}.{key}"))).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    /// The GPU Operator begins or ends its work.
    pub fn pause(&self, is_paused: bool) {
        let label = is_paused.then(|| ("nvidia.com/gpu.deploy.dcgm".to_owned(), "paused-for-mig-change".to_owned()));
        self.agent.state.send_modify(|state| state.labels = Some(label.into_iter().collect()));
    }

    pub fn reboot(&self) {
        self.agent.state.send_modify(|state| state.boot_id.push('+'));
    }

    /// Runs the monitor until the result is dropped.
    pub fn start(&self) -> JoinSet<()> {
        self.agent.state.send_modify(|state| state.status = None);
        let settings = serde_json::from_value(self.settings.clone()).unwrap();
        JoinSet::from_iter([haulout_monitors::gpu::watch(self.agent.clone(), settings, PROBE.into())])
    }

    /// One round of a new monitor, so that every test also shows what holds across restarts.
    pub async fn round(&self) -> State {
        let mut monitor = self.start();
        let state = self.agent.until(|state| state.status.is_some()).await;
        monitor.shutdown().await;
        state
    }

    /// The faults after a round.
    pub async fn faults(&self) -> Vec<String> {
        faults(&self.round().await)
    }
}

/// Each as `CODE ADDRESS ACTION`, without the code's prefix. An action that is only reported has a `?`.
pub fn faults(state: &State) -> Vec<String> {
    let events = state.ledger.health().faults.iter().map(|fault| &fault.event);
    let lines = events.map(|event| {
        let doubt = if event.is_fatal == (event.recommended_action != Action::None) { "" } else { "?" };
        let pci = event.entities_impacted.iter().find(|it| it.entity_type == "PCI");
        let code = event.error_code[0].trim_start_matches("DCGM_FR_");
        format!("{code} {} {}{doubt}", pci.map_or("node", |it| &it.entity_value), event.recommended_action)
    });
    lines.collect()
}

pub fn status(state: &State) -> &MonitorStatus {
    state.status.as_ref().unwrap()
}

/// For what the fake agent does not announce.
pub async fn until(mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), wait).await.expect("gave up waiting");
}
