//! A temporary folder that stands for a node, and the agents on it.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use haulout_agent::client::{self, report};
use haulout_agent::{Agent, Options};
use haulout_health::{Action, Entity, Health, HealthEvent, Ledger};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub const NODE: &str = "gpu-node-1";

pub fn fatal(gpu: usize) -> HealthEvent {
    HealthEvent {
        check_name: "SysLogsXIDError".into(),
        is_fatal: true,
        recommended_action: Action::RestartBm,
        entities_impacted: vec![Entity::new("GPU", gpu.to_string())],
        ..HealthEvent::default()
    }
}

pub fn options(root: &Path) -> Options {
    Options {
        node: NODE.into(),
        socket: root.join("run/agent.sock"),
        state_dir: root.join("state"),
        host_root: root.into(),
        listen: ([127, 0, 0, 1], 0).into(),
        namespace: "haulout".into(),
        hub_token_file: root.join("token"),
        journal_mib: 1,
        metadata_file: None,
        pod_resources_socket: String::new(),
    }
}

pub struct Host {
    pub root: TempDir,
    pub options: Options,
}

impl Host {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        let host = Self { options: options(root.path()), root };
        host.boot("boot-1");
        host
    }

    pub async fn with_agent() -> (Self, Running) {
        let host = Self::new();
        let agent = host.start().await;
        (host, agent)
    }

    pub fn boot(&self, id: &str) {
        let random = self.root.path().join("proc/sys/kernel/random");
        fs::create_dir_all(&random).unwrap();
        fs::write(random.join("boot_id"), format!("{id}\n")).unwrap();
    }

    pub async fn start(&self) -> Running {
        Running::start(self.options.clone()).await
    }

    pub async fn report(&self, events: impl IntoIterator<Item = HealthEvent>) -> Result<(), client::Error> {
        report(&self.options.socket, events.into_iter().collect()).await
    }

    pub fn state_file(&self) -> PathBuf {
        self.options.state_dir.join("state.json")
    }

    /// The journal's whole entries, oldest first.
    pub fn journal(&self) -> Vec<serde_json::Value> {
        let files = fs::read_dir(self.options.state_dir.join("journal")).unwrap();
        let mut segments: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        segments.sort();
        let texts: Vec<_> = segments.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        texts.iter().flat_map(|text| text.lines().skip(1)).filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn state(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.state_file()).unwrap()).unwrap()
    }

    /// Stores the monitors' settings, as an agent that has seen its policy leaves them.
    pub async fn store_settings(&self, settings: serde_json::Value) {
        self.start().await.stop().await;
        let mut state = self.state();
        state["ledger"]["notes"]["settings"] = settings;
        fs::write(self.state_file(), state.to_string()).unwrap();
    }

    pub fn on_disk(&self) -> Health {
        serde_json::from_value::<Ledger>(self.state()["ledger"].take()).unwrap().health().clone()
    }
}

/// Why an agent with these options does not start.
pub async fn start_error(options: Options) -> String {
    format!("{:#}", Agent::bind(options).await.err().expect("the agent must not start"))
}

pub struct Running {
    http: SocketAddr,
    shutdown: CancellationToken,
    task: JoinHandle<anyhow::Result<()>>,
    _silent_api_server: TcpListener,
}

impl Running {
    pub async fn start(options: Options) -> Self {
        let api = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", api.local_addr().unwrap());
        let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
        let agent = Agent::bind(options).await.unwrap();
        let (http, shutdown) = (agent.http_addr().unwrap(), CancellationToken::new());
        Self { http, task: tokio::spawn(agent.serve(client, shutdown.clone())), shutdown, _silent_api_server: api }
    }

    /// The whole HTTP response.
    pub async fn get(&self, path: &str) -> String {
        let mut stream = tokio::net::TcpStream::connect(self.http).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    pub async fn stop(self) {
        self.shutdown.cancel();
        self.task.await.unwrap().unwrap();
    }
}
