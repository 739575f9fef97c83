use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use base64::prelude::{BASE64_STANDARD, Engine};
use haulout_export::RolloutQueue;
use haulout_health::{Action, Entity, HealthEvent, Overrides, Strategy};
use jiff::Timestamp;
use serde_json::json;

use crate::harness::{AWKWARD, Server, counts, entry, file, id, rollout, saying, sinks, until};

fn flags(server: &Server) -> String {
    format!("--cloudevents-url={}/events --cluster-name=prod --cloudevents-metadata=region=a=b", server.url)
}

#[tokio::test]
async fn a_health_event_has_nvsentinels_format() {
    let server = Server::accepting().await;
    let sinks = sinks(&flags(&server));
    let full = HealthEvent {
        version: 1,
        agent: "syslog-health-monitor".into(),
        component_class: "GPU".into(),
        check_name: "SysLogsXIDError".into(),
        is_fatal: true,
        is_healthy: false,
        message: AWKWARD.into(),
        recommended_action: Action::Custom,
        error_code: vec!["79".into()],
        entities_impacted: vec![Entity::new("PCI", "")],
        metadata: [("rack".into(), "7".into())].into(),
        generated_timestamp: "2026-08-20T12:00:00.120Z".parse().ok(),
        node_name: "gpu-1".into(),
        quarantine_overrides: Some(Overrides { force: true, skip: false }),
        drain_overrides: Some(Overrides::default()),
        processing_strategy: Strategy::StoreOnly,
        id: "the sender's".into(),
        custom_recommended_action: "SWAP".into(),
    };
    sinks.send("cloudevents", &[entry(1, full)]).await.unwrap();
    let [request] = &server.take()[..] else { panic!("one entry is one request") };
    assert_eq!(request.header("content-type"), "application/cloudevents+json");
    let event = json!({
        "version": 1, "agent": "syslog-health-monitor", "componentClass": "GPU", "checkName": "SysLogsXIDError",
        "isFatal": true, "isHealthy": false, "message": AWKWARD, "recommendedAction": "CUSTOM",
        "processingStrategy": "STORE_ONLY", "errorCode": ["79"],
        "entitiesImpacted": [{"entityType": "PCI", "entityValue": ""}],
        "generatedTimestamp": "2026-08-20T12:00:00.12Z", "nodeName": "gpu-1", "metadata": {"rack": "7"},
        "customRecommendedAction": "SWAP", "quarantineOverrides": {"force": true, "skip": false},
        "drainOverrides": {"force": false, "skip": false},
    });
    let expected = json!({
        "specversion": "1.0", "type": "com.nvidia.nvsentinel.health.v1", "source": "nvsentinel://prod/healthevents",
        "id": id(1), "time": "2026-08-20T12:00:00.12Z",
        "data": {"metadata": {"cluster": "prod", "region": "a=b"}, "healthEvent": event},
    });
    assert_eq!(request.json(), expected);

    // With no time that can be printed, a resend is still the same in every byte.
    for generated_timestamp in [None, Some(Timestamp::MIN)] {
        let bare = HealthEvent { generated_timestamp, ..HealthEvent::default() };
        sinks.send("cloudevents", &[entry(2, bare)]).await.unwrap();
    }
    let [first, second] = &server.take()[..] else { panic!("one entry is one request") };
    assert_eq!(first.body, second.body);
    let expected = json!({
        "version": 0, "agent": "", "componentClass": "", "checkName": "", "isFatal": false, "isHealthy": false,
        "message": "", "recommendedAction": "NONE", "processingStrategy": "EXECUTE_REMEDIATION", "errorCode": [],
        "entitiesImpacted": [], "generatedTimestamp": "2026-08-20T12:00:05Z", "nodeName": "",
    });
    assert_eq!(first.json()["data"]["healthEvent"], expected);
}

#[tokio::test]
async fn only_an_entry_that_is_refused_for_good_is_passed_over() {
    // Each event's message is the answer that it gets. A followed redirect would succeed.
    let server = Server::start(|request| match &*request.path {
        "/events" => (request.json()["data"]["healthEvent"]["message"].as_str().unwrap().parse().unwrap(), "no".into()),
        _ => (200, String::new()),
    })
    .await;
    let sinks = sinks(&flags(&server));
    sinks.send("cloudevents", &["400", "200", "413", "422", "204"].map(|code| saying(1, code))).await.unwrap();
    assert_eq!(counts(&sinks, "cloudevents"), [2, 3, 0]);
    for code in ["302", "401", "403", "404", "429", "500", "503"] {
        let error = format!("{:#}", sinks.send("cloudevents", &[saying(1, code)]).await.unwrap_err());
        assert!(error.contains(code), "{error}");
    }
    assert_eq!(counts(&sinks, "cloudevents"), [2, 3, 7]);
}

#[tokio::test]
async fn one_token_serves_until_it_is_rejected_and_a_new_secret_needs_no_restart() {
    let valid = Arc::new(AtomicUsize::new(1));
    let current = valid.clone();
    let server = Server::start(move |request| match (&*request.path, request.header("authorization")) {
        // me:old and me:new
        ("/token", "Basic bWU6b2xk") if current.load(SeqCst) == 1 => (200, r#"{"access_token": "1"}"#.into()),
        ("/token", "Basic bWU6bmV3") => (200, r#"{"access_token": "2", "expires_in": 3600}"#.into()),
        ("/token", _) => (400, r#"{"error": "invalid_client", "error_description": "old"}"#.into()),
        (_, token) => (if token == format!("Bearer {}", current.load(SeqCst)) { 200 } else { 401 }, String::new()),
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let sinks = sinks(&format!(
        "{} --cloudevents-token-url={}/token --cloudevents-client-id=me --cloudevents-scope=a&b \
         --cloudevents-client-secret-file={}",
        flags(&server),
        server.url,
        file(folder.path(), "secret", "old\n"),
    ));
    let entries = Vec::from_iter((0..25).map(|number| saying(number, "")));
    let grants = || Vec::from_iter(server.take().into_iter().filter(|r| r.path == "/token").map(|r| r.body));
    sinks.send("cloudevents", &entries).await.unwrap();
    assert_eq!(grants(), ["grant_type=client_credentials&scope=a%26b"]);

    valid.store(2, SeqCst);
    file(folder.path(), "secret", "new");
    sinks.send("cloudevents", &entries).await.unwrap();
    assert_eq!((grants().len(), counts(&sinks, "cloudevents")), (1, [50, 0, 0]));

    // The token endpoint's 400 says nothing about the entry.
    valid.store(3, SeqCst);
    file(folder.path(), "secret", "old");
    let error = format!("{:#}", sinks.send("cloudevents", &entries).await.unwrap_err());
    assert!(error.contains("invalid_client") && !error.contains("old"), "{error}");
    assert_eq!(counts(&sinks, "cloudevents"), [50, 0, 1]);
}

#[tokio::test]
async fn link_06_a_clients_id_and_secret_are_encoded() {
    let folder = tempfile::tempdir().unwrap();
    // The second server does not follow the RFC.
    for (wanted, grants) in [("urn%3Ame:a%2Bb%2541+%C3%A9", 1), ("urn:me:a+b%41 é", 2)] {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(wanted));
        let server = Server::start(move |request| match (&*request.path, request.header("authorization")) {
            ("/token", given) if given == basic => (200, r#"{"access_token": "1"}"#.into()),
            ("/events", "Bearer 1") => (200, String::new()),
            _ => (401, String::new()),
        })
        .await;
        let sinks = sinks(&format!(
            "{} --cloudevents-token-url={}/token --cloudevents-client-id=urn:me --cloudevents-client-secret-file={}",
            flags(&server),
            server.url,
            file(folder.path(), "secret", "a+b%41 é"),
        ));
        sinks.send("cloudevents", &[saying(1, "")]).await.unwrap();
        assert_eq!(server.take().len(), grants + 1);
    }
}

#[tokio::test]
async fn a_rollouts_entry_waits_for_a_sink_that_is_down() {
    let tries = AtomicUsize::new(0);
    let server = Server::start(move |_| (if tries.fetch_add(1, SeqCst) == 0 { 503 } else { 200 }, String::new())).await;
    let sinks = sinks(&flags(&server));
    let mut queue = RolloutQueue::start(&sinks).unwrap();
    queue.push(vec![rollout("tuning")], Timestamp::now());
    until("it is taken", async || counts(&sinks, "cloudevents") == [1, 0, 1]).await;
    let [first, second] = &server.take()[..] else { panic!("it is tried twice") };
    let expected = json!({
        "specversion": "1.0", "type": "dev.haulout.rollout.ended.v1", "source": "haulout://prod/rollouts",
        "id": first.json()["id"], "time": "2026-12-01T10:01:00Z", "subject": "gpu-1",
        "data": {
            "metadata": {"cluster": "prod", "region": "a=b"}, "nodeName": "gpu-1", "nodeUID": "node-uid",
            "rollout": "tuning", "revision": "1111111111", "packages": "sysctl:1.0.0",
            "began": "2026-12-01T10:00:00Z", "ended": "2026-12-01T10:01:00Z", "cordoned": false,
        },
    });
    assert_eq!(second.json(), expected);
}
