//! The real agent under the caps, with monitors that say too much.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use futures::future::try_join_all;
use haulout_health::{Entity, HealthEvent, Strategy};
use haulout_proto::proto::platform_connector_client::PlatformConnectorClient;
use haulout_proto::proto::{self, HealthEvents};
use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::capped::cap;
use crate::limits::limit;

const JOURNAL_MIB: u64 = 8;

struct Agent {
    process: Child,
    root: TempDir,
    _silent_api_server: TcpListener,
}

impl Agent {
    fn start() -> Self {
        let (root, api) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let config = json!({
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", api.local_addr().unwrap())}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        });
        fs::write(root.path().join("kubeconfig"), config.to_string()).unwrap();
        let mut command =
            Command::new(std::env::var_os("HAULOUT_BINARY").unwrap_or(env!("CARGO_BIN_EXE_haulout").into()));
        command.args(["agent", "--node=gpu-1", "--listen=127.0.0.1:0", &format!("--journal-mib={JOURNAL_MIB}")]);
        for (flag, path) in [("--socket", "socket"), ("--state-dir", "state"), ("--host-root", "host")] {
            command.arg(flag).arg(root.path().join(path));
        }
        command.env_clear().env("KUBECONFIG", root.path().join("kubeconfig")).env("TOKIO_WORKER_THREADS", "2");
        let process = command.env("RUST_LOG", "error").stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        cap(Some(Pid::from_raw(process.id().unwrap() as i32).unwrap()));
        Self { process, root, _silent_api_server: api }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    async fn connect(&mut self) -> Channel {
        let endpoint = Endpoint::from_shared(format!("unix://{}", self.path("socket").display())).unwrap();
        loop {
            assert_eq!(self.process.try_wait().unwrap(), None, "the agent has ended");
            match endpoint.connect().await {
                Ok(channel) => return channel,
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    fn faults(&self) -> Vec<Value> {
        let state: Value = serde_json::from_slice(&fs::read(self.path("state/state.json")).unwrap()).unwrap();
        state["ledger"]["health"]["faults"].as_array().unwrap().clone()
    }
}

async fn send(channel: &Channel, events: impl IntoIterator<Item = HealthEvent>) -> Result<(), Status> {
    let batch = HealthEvents { version: 0, events: events.into_iter().map(proto::HealthEvent::from).collect() };
    PlatformConnectorClient::new(channel.clone()).health_event_occurred_v1(batch).await.map(drop)
}

/// On a busy machine a call may outlast its turn.
async fn insist(channel: &Channel, events: Vec<HealthEvent>) -> Result<(), Status> {
    loop {
        match send(channel, events.clone()).await {
            Err(status) if status.code() == Code::Cancelled && status.message() == "Timeout expired" => {}
            answer => return answer,
        }
    }
}

fn fault(part: impl ToString, is_fatal: bool) -> HealthEvent {
    let entities_impacted = vec![Entity::new("GPU", part.to_string())];
    HealthEvent { check_name: "Xid".into(), is_fatal, entities_impacted, ..HealthEvent::default() }
}

fn chatter(bytes: usize) -> HealthEvent {
    HealthEvent { processing_strategy: Strategy::StoreOnly, message: "x".repeat(bytes), ..HealthEvent::default() }
}

#[track_caller]
fn assert_refused(answer: Result<(), Status>, code: Code, words: &str) {
    assert!(answer.as_ref().is_err_and(|it| it.code() == code && it.message().contains(words)), "{answer:?}");
}

#[tokio::test]
async fn a_batch_is_taken_at_each_limit_and_refused_past_it() {
    let mut agent = Agent::start();
    let channel = &agent.connect().await;
    let (bytes, events, fatal) = (limit("A request"), limit("Events in a request"), limit("Open fatal"));

    // The rest of that request takes 11 bytes.
    send(channel, [chatter(bytes - 11)]).await.unwrap();
    for bytes in [bytes - 10, 64 << 20] {
        assert_refused(send(channel, [chatter(bytes)]).await, Code::OutOfRange, "too large");
    }
    send(channel, vec![chatter(0); events]).await.unwrap();
    for count in [events + 1, bytes / 2] {
        let empty = std::iter::repeat_n(HealthEvent::default(), count);
        assert_refused(send(channel, empty).await, Code::OutOfRange, "split it");
    }
    let crowded = HealthEvent { entities_impacted: vec![Entity::default(); bytes / 2 - 100], ..fault(0, true) };
    for event in [fault("x".repeat(limit("An event's names")), true), crowded] {
        assert_refused(send(channel, [event]).await, Code::InvalidArgument, "one event for each entity");
    }

    for count in [fatal + 1, events] {
        assert_refused(send(channel, (0..count).map(|n| fault(n, true))).await, Code::ResourceExhausted, "no room");
    }
    assert_eq!(agent.faults().len(), 0);
    send(channel, (0..10 * limit("Open non-fatal")).map(|n| fault(fatal + n, false))).await.unwrap();
    send(channel, (0..fatal).map(|n| fault(n, true))).await.unwrap();
    assert_eq!(agent.faults().len(), fatal + limit("Open non-fatal"));
}

/// More is in flight at once than the agent has memory for, both on many connections and on one.
#[tokio::test]
async fn a_flood_is_slowed_and_fills_neither_the_memory_nor_the_disk() {
    let mut agent = Agent::start();
    let mut channels = vec![agent.connect().await; 2 * limit("Calls read at once")];
    for _ in 0..300 {
        channels.push(agent.connect().await);
    }
    let quiet = agent.connect().await;
    let flood = try_join_all(channels.iter().map(|channel| insist(channel, vec![chatter(250_000); 4])));
    tokio::try_join!(flood, insist(&quiet, vec![fault(0, true)])).unwrap();

    assert_eq!(agent.faults().len(), 1);
    let segments = fs::read_dir(agent.path("state/journal")).unwrap();
    let on_disk: u64 = segments.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((JOURNAL_MIB << 19..=JOURNAL_MIB << 20).contains(&on_disk), "{on_disk}");
}
