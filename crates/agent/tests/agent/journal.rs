use std::collections::BTreeSet;
use std::fs;

use haulout_agent::client;
use haulout_health::{HealthEvent, Strategy};

use crate::host::{Host, NODE, fatal};

#[tokio::test]
async fn every_acknowledged_event_is_journaled_under_its_own_id_and_no_refused_one() {
    let (host, _agent) = Host::with_agent().await;
    let stored = |processing_strategy| HealthEvent { processing_strategy, ..fatal(1) };
    let healthy = HealthEvent { is_healthy: true, message: "x".repeat(100_000), ..fatal(0) };
    host.report([fatal(0), fatal(0), stored(Strategy::StoreOnly), stored(Strategy::StoreAndAnalyse)]).await.unwrap();
    host.report((0..200).map(fatal)).await.unwrap_err();
    host.report([healthy]).await.unwrap();

    let journal = host.journal();
    assert_eq!(journal.len(), 5);
    assert_eq!(journal.iter().map(|entry| entry["id"].to_string()).collect::<BTreeSet<_>>().len(), 5);
    assert!(journal.iter().all(|entry| entry["event"]["nodeName"] == NODE));
    assert_eq!(journal[4]["event"]["message"].as_str().unwrap().len(), 16 * 1024);
    assert_eq!(host.on_disk().faults, []);
}

#[tokio::test]
async fn a_flood_overflows_the_journal_and_leaves_the_open_fault() {
    let (host, agent) = Host::with_agent().await;
    host.report([fatal(0)]).await.unwrap();
    let noise = HealthEvent { processing_strategy: Strategy::StoreOnly, message: "x".repeat(10_000), ..fatal(1) };
    for _ in 0..10 {
        host.report(vec![noise.clone(); 20]).await.unwrap();
    }
    let kept = host.journal().len();
    assert!((1..=105).contains(&kept), "{kept} entries of 10 kB in 1 MiB");
    let line = format!("haulout_agent_journal_events_dropped_total {}\n", 201 - kept);
    assert!(agent.get("/metrics").await.contains(&line));
    assert_eq!(host.on_disk().faults.len(), 1);
}

#[tokio::test]
async fn a_broken_journal_holds_back_the_acknowledgement_and_not_the_fault() {
    let host = Host::new();
    let obstacle = host.options.state_dir.join("journal");
    fs::create_dir_all(&host.options.state_dir).unwrap();
    fs::write(&obstacle, "").unwrap();
    let agent = host.start().await;
    let Err(client::Error::Refused(status)) = host.report([fatal(0)]).await else { panic!("acknowledged") };
    assert_eq!(status.code(), tonic::Code::Unavailable);
    assert_eq!(host.on_disk().faults.len(), 1);
    assert!(agent.get("/readyz").await.starts_with("HTTP/1.0 503"));

    fs::remove_file(&obstacle).unwrap();
    host.report([fatal(0)]).await.unwrap();
    assert_eq!(host.journal().len(), 1);
    assert!(agent.get("/readyz").await.starts_with("HTTP/1.0 200"));
}
