use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use haulout_health::{HealthEvent, MonitorState};
use haulout_monitors::context::Host;
use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::*;
use crate::boot::Boot;
use crate::journal::{self, Journal};
use crate::metrics::Metrics;
use crate::state_dir::StateDir;
use crate::store::Store;
use crate::surroundings::Surroundings;

const NODE: &str = "gpu-1";
const CHECK: &str = "SysLogsXIDError";
const PATIENCE: Duration = Duration::from_secs(60);

/// `root` is both the host and the state folder.
fn handles(root: &TempDir) -> Handles {
    let root = root.path();
    let (dir, ledger) = StateDir::open(root, NODE).unwrap();
    let boot = Arc::new(Boot::new(root));
    Handles {
        host: Arc::new(Host::new(NODE, root)),
        metrics: Metrics::default(),
        store: Store::spawn(dir, ledger, Journal::open(root, 1 << 20, Metrics::default()), boot.clone()).0,
        boot,
        surroundings: Surroundings::default(),
    }
}

/// The kernel log's, once it is in `state`.
async fn until_state(agent: &Handles, state: MonitorState) -> MonitorStatus {
    let mut statuses = agent.surroundings.statuses.subscribe();
    let seen = statuses.wait_for(|it| it.get("kernelLog").is_some_and(|status| status.state == state));
    let seen = timeout(PATIENCE, seen).await.expect("gave up waiting").unwrap();
    seen["kernelLog"].clone()
}

fn fatal(check: &str) -> Vec<HealthEvent> {
    vec![HealthEvent { check_name: check.to_owned(), is_fatal: true, ..HealthEvent::default() }]
}

/// Runs the monitors of an agent whose API server answers everything with `status`.
async fn run_against(agent: &Handles, status: StatusCode) -> JoinSet<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
    let body = json!({"kind": "Status", "status": "Failure", "code": status.as_u16()}).to_string();
    let server = axum::Router::new().fallback(move || std::future::ready((status, body.clone())));
    let Handles { surroundings, store, .. } = agent.clone();
    let mut tasks = JoinSet::new();
    tasks.spawn(async move { axum::serve(listener, server).await.unwrap() });
    tasks.spawn(async move { surroundings.follow(client, "haulout", NODE, &store).await });
    tasks.spawn(run(agent.clone()));
    tasks
}

#[tokio::test]
async fn monitors_wait_for_their_policy_while_it_may_yet_come() {
    let root = TempDir::new().unwrap();
    let agent = handles(&root);
    let _tasks = run_against(&agent, StatusCode::INTERNAL_SERVER_ERROR).await;
    assert!(until_state(&agent, MonitorState::Blind).await.reason.contains("FleetPolicy"));
    agent.store.edit(|ledger, _, _| ledger.set_notes(SETTINGS, Arc::new(json!({})))).await.unwrap();
    until_state(&agent, MonitorState::Absent).await;
}

#[tokio::test]
async fn an_agent_that_is_refused_the_policies_runs_the_defaults() {
    for status in [StatusCode::FORBIDDEN, StatusCode::NOT_FOUND] {
        let root = TempDir::new().unwrap();
        let agent = handles(&root);
        let _tasks = run_against(&agent, status).await;
        assert!(until_state(&agent, MonitorState::Absent).await.reason.contains("dev/kmsg"));
    }
}

#[tokio::test]
async fn lift_19_a_monitor_that_hangs_shows_as_blind_and_fails_the_probe() {
    let root = TempDir::new().unwrap();
    let agent = handles(&root);
    let context = AgentContext::new(Monitor::KernelLog, &agent);
    context.see(MonitorStatus::WATCHING);
    let mut hung = agent.surroundings.hung.subscribe();
    tokio::select! {
        () = context.watchdog( Duration::from_millis(1)) => panic!("the watchdog has ended"),
        noticed = hung.wait_for(|hung| hung.contains(&Monitor::KernelLog)) => drop(noticed.unwrap()),
    }
    assert!(until_state(&agent, MonitorState::Blind).await.reason.contains("hung"));
}

#[tokio::test]
async fn a_monitor_goes_on_past_a_broken_journal_and_is_blind_while_it_waits_for_the_ledger() {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join(journal::FOLDER), "").unwrap();
    let agent = handles(&root);
    let context = AgentContext::new(Monitor::KernelLog, &agent);
    context.see(MonitorStatus::WATCHING);
    timeout(PATIENCE, context.report(fatal(CHECK), &1)).await.unwrap();
    assert!(agent.store.committed().journal_failure.is_some());
    assert_eq!(context.open_faults().len(), 1);

    let obstacle = root.path().join("state.json.new");
    fs::create_dir(&obstacle).unwrap();
    let fix = async {
        assert_eq!(Vec::from_iter(until_state(&agent, MonitorState::Blind).await.checks), [CHECK]);
        fs::remove_dir(&obstacle).unwrap();
    };
    tokio::join!(context.report(Vec::new(), &2), fix);
    assert_eq!(context.notes::<u8>(), Some(2));
    until_state(&agent, MonitorState::Watching).await;
}

#[tokio::test]
async fn a_monitor_that_panics_is_blind_for_its_own_checks_until_it_runs_again() {
    let root = TempDir::new().unwrap();
    let agent = handles(&root);
    agent.store.record([fatal(CHECK), fatal("GpuMemWatch")].concat()).await.unwrap();
    let is_fixed = AtomicBool::new(false);
    let watch = |context: AgentContext, ()| {
        let is_fixed = is_fixed.load(Ordering::Relaxed);
        async move {
            assert!(is_fixed, "a bug");
            context.see(MonitorStatus::WATCHING);
        }
    };
    let story = async {
        assert_eq!(Vec::from_iter(until_state(&agent, MonitorState::Blind).await.checks), [CHECK]);
        is_fixed.store(true, Ordering::Relaxed);
        until_state(&agent, MonitorState::Watching).await;
    };
    tokio::select! { () = keep(&agent,Monitor::KernelLog, |_| (), watch) => panic!("it gave up"), () = story => {} }
}
