//! Patterns over time, fed through the socket.

use std::fs;
use std::time::Duration;

use haulout_health::limits::MAX_FATAL_FAULTS;
use haulout_health::{Entity, HealthEvent, Monitor};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::host::{Host, fatal};

const RULE: &str = "RepeatedXIDErrorOnSameGPU";

fn xid(code: &str, hours_ago: i64) -> HealthEvent {
    HealthEvent {
        check_name: "SysLogsXIDError".into(),
        error_code: vec![code.into()],
        entities_impacted: vec![Entity::new("PCI", "0000:3b:00")],
        generated_timestamp: Some(Timestamp::now() - SignedDuration::from_hours(hours_ago)),
        ..HealthEvent::default()
    }
}

fn patterns(host: &Host) -> Vec<String> {
    let events = host.on_disk().faults.into_iter().map(|fault| fault.event);
    events.filter(|event| Monitor::of(event) == Some(Monitor::Patterns)).map(|event| event.check_name).collect()
}

#[tokio::test]
async fn detect_01_job_teardown_is_not_a_hardware_fault() {
    let host = Host::new();
    host.store_settings(json!({"patterns": {"mode": "Act"}})).await;
    let _agent = host.start().await;
    for hours_ago in (0..10).rev() {
        host.report((0..100).map(|_| xid("45", hours_ago))).await.unwrap();
    }
    assert_eq!((host.on_disk().fatal().count(), patterns(&host)), (0, vec![]));

    // The same rhythm with a memory error does count.
    host.report((0..10).map(|hours_ago| xid("94", hours_ago))).await.unwrap();
    assert_eq!(patterns(&host), [RULE]);
}

#[tokio::test]
async fn counts_outlive_restarts_reboots_and_a_failed_write_and_turning_off_ends_no_fault() {
    let host = Host::new();
    for hours_ago in (1..5).rev() {
        host.boot(&format!("boot-{hours_ago}"));
        let (agent, batch) = (host.start().await, [xid("94", hours_ago)]);
        host.report(batch.clone()).await.unwrap();
        host.report(batch).await.unwrap();
        agent.stop().await;
    }
    assert!(patterns(&host).is_empty());

    let (agent, fifth) = (host.start().await, [xid("94", 0)]);
    let obstacle = host.options.state_dir.join("state.json.new");
    host.report([xid("45", 0)]).await.unwrap();
    fs::create_dir(&obstacle).unwrap();
    host.report(fifth.clone()).await.unwrap_err();
    fs::remove_dir(obstacle).unwrap();
    host.report(fifth).await.unwrap();
    agent.stop().await;
    assert_eq!(patterns(&host), [RULE]);
    assert_eq!(host.journal().iter().filter(|entry| entry["event"]["checkName"] == RULE).count(), 1);

    host.store_settings(json!({"patterns": {"mode": "Off"}})).await;
    for boot in ["boot-1", "boot-0"] {
        host.boot(boot);
        let agent = host.start().await;
        host.report((0..10).map(|hours_ago| xid("63", hours_ago))).await.unwrap();
        agent.stop().await;
        assert_eq!(patterns(&host), [RULE]);
    }
}

#[tokio::test]
async fn a_new_gpu_in_this_boots_metadata_file_ends_the_old_ones_pattern() {
    let host = Host::new();
    let file = host.root.path().join(haulout_monitors::context::METADATA_FILE);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let run = async |uuid: &str, booted: Timestamp, events: Vec<HealthEvent>| {
        fs::write(&file, json!({"gpus": [{"pci_address": "0000:3b:00.0", "uuid": uuid}]}).to_string()).unwrap();
        fs::write(host.root.path().join("proc/stat"), format!("btime {}\n", booted.as_second())).unwrap();
        let agent = host.start().await;
        // The sight follows the first review.
        let reviewed = async { while !agent.get("/metrics").await.contains(r#"monitor="patterns""#) {} };
        tokio::time::timeout(Duration::from_secs(60), reviewed).await.unwrap();
        host.report(events).await.unwrap();
        agent.stop().await;
        patterns(&host)
    };
    assert_eq!(run("GPU-old", Timestamp::UNIX_EPOCH, (0..5).map(|ago| xid("94", ago)).collect()).await, [RULE]);
    assert_eq!(run("GPU-new", Timestamp::MAX, vec![xid("45", 0)]).await, [RULE]);
    assert!(run("GPU-new", Timestamp::UNIX_EPOCH, vec![xid("45", 0)]).await.is_empty());
}

#[tokio::test]
async fn a_pattern_that_has_no_room_does_not_refuse_the_batch() {
    let (host, _agent) = Host::with_agent().await;
    host.report((0..MAX_FATAL_FAULTS).map(fatal)).await.unwrap();
    host.report((0..5).map(|hours_ago| xid("94", hours_ago))).await.unwrap();
    assert_eq!((host.on_disk().faults.len(), patterns(&host)), (MAX_FATAL_FAULTS + 1, vec![]));
}
