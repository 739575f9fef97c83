use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use haulout_health::{Action, Entity, HealthEvent, Overrides, Strategy};
use jiff::Timestamp;
use serde_json::json;

use crate::harness::{AWKWARD, Server, counts, entry, file, id, saying, sinks};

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
