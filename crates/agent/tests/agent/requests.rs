use haulout_agent::client::{Error, report_as};
use haulout_health::{Action, HealthEvent};
use haulout_proto::proto;
use haulout_proto::proto::platform_connector_client::PlatformConnectorClient;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use crate::host::{Host, NODE, fatal};

async fn connect(host: &Host) -> PlatformConnectorClient<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", host.options.socket.display())).unwrap();
    PlatformConnectorClient::new(endpoint.connect().await.unwrap())
}

fn batch(events: Vec<proto::HealthEvent>) -> proto::HealthEvents {
    proto::HealthEvents { version: 1, events }
}

#[tokio::test]
async fn a_bad_batch_is_refused_whole_with_its_cause_and_the_agent_carries_on() {
    let (host, _agent) = Host::with_agent().await;
    let mut client = connect(&host).await;
    let good = || proto::HealthEvent::from(fatal(0));
    let with = |bad| vec![good(), bad];

    for (events, code, cause) in [
        (with(proto::HealthEvent { node_name: "gpu-node-2".into(), ..good() }), Code::PermissionDenied, "gpu-node-2"),
        (with(proto::HealthEvent { recommended_action: 27, ..good() }), Code::InvalidArgument, "CUSTOM"),
        (with(proto::HealthEvent { processing_strategy: 7, ..good() }), Code::InvalidArgument, "processingStrategy 7"),
        (with(proto::HealthEvent { check_name: "Ready".into(), ..good() }), Code::InvalidArgument, "Kubernetes owns"),
        (with(proto::HealthEvent { check_name: "\n".repeat(99_999), ..good() }), Code::InvalidArgument, "checkName"),
        (with(proto::HealthEvent { message: "x".repeat(2 << 20), ..good() }), Code::OutOfRange, "too large"),
        (vec![good(); 5000], Code::OutOfRange, "split it"),
        ((0..200).map(|gpu| fatal(gpu).into()).collect(), Code::ResourceExhausted, "no room"),
    ] {
        let status = client.health_event_occurred_v1(batch(events)).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "expected {cause:?}, got {status}");
    }
    assert_eq!(host.on_disk().faults, []);
    client.health_event_occurred_v1(batch(vec![good()])).await.unwrap();
    assert_eq!(host.on_disk().faults.len(), 1);
}

#[tokio::test]
async fn a_fault_counts_even_with_no_node_name_an_unknown_action_and_an_impossible_time() {
    let (host, _agent) = Host::with_agent().await;
    let odd = |(gpu, (seconds, nanos))| proto::HealthEvent {
        recommended_action: -5,
        generated_timestamp: Some(prost_types::Timestamp { seconds, nanos }),
        ..fatal(gpu).into()
    };
    let times = [(i64::MAX, 0), (i64::MIN, -1), (-100_000_000_000, 0), (1, i32::MAX)];
    let events = times.into_iter().enumerate().map(odd).collect();
    connect(&host).await.health_event_occurred_v1(batch(events)).await.unwrap();

    let faults = host.on_disk().faults;
    assert_eq!(faults.len(), times.len());
    for event in faults.into_iter().map(|fault| fault.event) {
        assert_eq!((&*event.node_name, event.recommended_action), (NODE, Action::Unknown));
        assert_eq!(event.generated_timestamp, None);
    }
}

#[tokio::test]
async fn metrics_count_events_and_faults() {
    let (host, agent) = Host::with_agent().await;
    host.report([fatal(0), fatal(0), fatal(1)]).await.unwrap();
    let metrics = agent.get("/metrics").await;
    for line in [
        "platform_connector_health_events_received_total 3",
        "haulout_agent_fatal_faults 2",
        "haulout_agent_node_health_current 0",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line:?} in {metrics}");
    }
}

#[tokio::test]
async fn a_metric_tells_whether_each_monitor_can_see() {
    let host = Host::new();
    // The monitors wait for settings, which this API server never gives.
    host.store_settings(serde_json::json!({})).await;
    let agent = host.start().await;
    let line =
        |state: &str, value: u8| format!("haulout_agent_monitor_state{{monitor=\"gpu\",state=\"{state}\"}} {value}\n");
    let starts = async {
        while !agent.get("/metrics").await.contains(&line("Absent", 1)) {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), starts).await.unwrap();
    assert!(agent.get("/metrics").await.contains(&line("Blind", 0)));
}

#[tokio::test]
async fn while_no_token_can_be_checked_only_this_nodes_events_are_taken() {
    let (host, agent) = Host::with_agent().await;
    let send = |event| report_as(&host.options.socket, &["Bearer unverifiable"], vec![event]);
    let (own, other) = tokio::join!(send(fatal(0)), send(HealthEvent { node_name: "gpu-node-2".into(), ..fatal(1) }));
    own.unwrap();
    assert!(matches!(&other, Err(Error::Refused(status)) if status.code() == Code::Unavailable), "{other:?}");
    assert_eq!(host.on_disk().faults.len(), 1);
    let line = r#"platform_connector_auth_violations_total{reason="validator_unavailable"} 2"#;
    assert!(agent.get("/metrics").await.contains(line));
}
