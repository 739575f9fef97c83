use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use haulout_agent::{Options, client};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::host::{self, Host, Running, fatal, start_error};

const VICTIM_ROOT: &str = "HAULOUT_TEST_VICTIM_ROOT";

#[tokio::test]
async fn acknowledged_faults_survive_kill_9_with_their_ids() {
    // The test runs itself again, to have an agent in a process that it can kill.
    if let Some(root) = std::env::var_os(VICTIM_ROOT) {
        let _agent = Running::start(host::options(Path::new(&root))).await;
        eprintln!("serving");
        // Ends with the parent, should that die first.
        tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await.unwrap().unwrap();
        return;
    }
    let host = Host::new();
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "durability::acknowledged_faults_survive_kill_9_with_their_ids", "--nocapture"])
        .env(VICTIM_ROOT, host.root.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let said = BufReader::new(victim.stderr.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(said.as_deref(), Some("serving"));

    let report = async |gpu| host.report([fatal(gpu)]).await.ok().map(|()| gpu);
    let mut calls: FuturesUnordered<_> = (0..100).map(report).collect();
    let mut acknowledged = Vec::new();
    while let Some(outcome) = calls.next().await {
        acknowledged.extend(outcome);
        if outcome.is_some() && acknowledged.len() == 10 {
            victim.kill().await.unwrap();
        }
    }
    assert!(acknowledged.len() >= 10);
    let survived = host.on_disk();
    let journal = host.journal();
    for gpu in acknowledged.iter().map(usize::to_string) {
        assert!(journal.iter().any(|entry| entry["event"]["entitiesImpacted"][0]["entityValue"] == gpu));
    }
    assert!(host.options.socket.exists(), "a killed agent leaves its socket behind");

    // Had any been lost, reporting it again would add it.
    let _agent = host.start().await;
    host.report(acknowledged.into_iter().map(fatal)).await.unwrap();
    assert_eq!(host.on_disk(), survived);
    assert_eq!(host.journal()[..journal.len()], journal);
}

#[tokio::test]
async fn nothing_is_acknowledged_while_the_disk_fails() {
    let (host, agent) = Host::with_agent().await;
    let obstacle = host.options.state_dir.join("state.json.new");
    fs::create_dir(&obstacle).unwrap();
    for _ in 0..2 {
        let Err(client::Error::Refused(status)) = host.report([fatal(0)]).await else { panic!("acknowledged") };
        assert_eq!(status.code(), tonic::Code::Unavailable);
    }
    assert!(agent.get("/readyz").await.starts_with("HTTP/1.0 503"));
    assert!(agent.get("/healthz").await.starts_with("HTTP/1.0 200"));

    fs::remove_dir(&obstacle).unwrap();
    host.report([fatal(0)]).await.unwrap();
    assert_eq!(host.on_disk().faults.len(), 1);
    assert!(agent.get("/readyz").await.starts_with("HTTP/1.0 200"));
}

#[tokio::test]
async fn each_commit_reads_the_boot_id() {
    let (host, _agent) = Host::with_agent().await;
    host.report([fatal(0)]).await.unwrap();
    host.boot("boot-2");
    host.report([fatal(1)]).await.unwrap();
    assert_eq!(host.on_disk().faults.iter().map(|fault| &fault.boot_id).collect::<Vec<_>>(), ["boot-1", "boot-2"]);
}

#[tokio::test]
async fn a_state_file_of_format_1_is_read_and_written_back_whole() {
    const STATE: &str = r#"{"format": 1, "node": "gpu-node-1", "ledger": {
        "health": {
            "faults": [{"id": "a", "bootID": "earlier", "firstSeen": "2026-01-01T00:00:00Z", "event": {"checkName": "Xid"}}],
            "checks": []
        },
        "lastSeen": {"a": "2026-01-01T00:00:00Z"}, "opened": 0, "adopted": true, "earlyRecoveries": [],
        "dedup": {"window": "PT1H", "checks": ["Xid"]}, "held": ["a"], "inherited": {"a": "annotation", "b": "monitor"}
    }}"#;
    let host = Host::new();
    fs::create_dir_all(&host.options.state_dir).unwrap();
    fs::write(host.state_file(), STATE).unwrap();
    let _agent = host.start().await;
    host.report([haulout_health::HealthEvent { is_healthy: true, ..fatal(0) }]).await.unwrap();

    let mut expected: serde_json::Value = serde_json::from_str(STATE).unwrap();
    expected["ledger"]["health"]["checks"] = ["SysLogsXIDError"].into();
    assert_eq!(host.state(), expected);
}

#[tokio::test]
async fn a_corrupt_newer_or_foreign_state_file_stops_the_agent_and_is_left_alone() {
    let host = Host::new();
    host.start().await.stop().await;
    let good = fs::read_to_string(host.state_file()).unwrap();
    for (state, cause) in [
        ("", "corrupt"),
        (&good[..good.len() / 2], "corrupt"),
        (r#"{"format": 1, "node": "gpu-node-1", "ledger": {}}"#, "corrupt"),
        (r#"{"format": 2}"#, "format 2"),
        (&good.replace(host::NODE, "gpu-node-2"), "node gpu-node-2"),
    ] {
        fs::write(host.state_file(), state).unwrap();
        let error = start_error(host.options.clone()).await;
        assert!(error.contains(cause) && error.contains("state.json"), "{error}");
        assert_eq!(fs::read_to_string(host.state_file()).unwrap(), state);
    }
}

#[tokio::test]
async fn a_second_agent_takes_neither_the_state_folder_nor_the_socket() {
    let (host, _agent) = Host::with_agent().await;
    assert!(start_error(host.options.clone()).await.contains("another agent is using"));
    let elsewhere = Options { state_dir: host.root.path().join("other"), ..host.options.clone() };
    assert!(start_error(elsewhere).await.contains("serves it"));
    host.report([fatal(0)]).await.unwrap();
}

#[tokio::test]
async fn a_file_in_the_sockets_place_is_not_removed() {
    let host = Host::new();
    let socket = host.root.path().join("notes");
    fs::write(&socket, "precious").unwrap();
    assert!(start_error(Options { socket: socket.clone(), ..host.options.clone() }).await.contains("not a socket"));
    assert_eq!(fs::read_to_string(socket).unwrap(), "precious");
}

#[tokio::test]
async fn the_socket_is_open_to_all_and_gone_after_shutdown() {
    let (host, agent) = Host::with_agent().await;
    assert_eq!(fs::metadata(&host.options.socket).unwrap().permissions().mode() & 0o777, 0o666);
    agent.stop().await;
    assert!(!host.options.socket.exists());
}
