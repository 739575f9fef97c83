//! Export, retention and the audit log, against a real API server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use futures::StreamExt;
use haulout_export::{Audit, Sinks};
use haulout_sandbox::manifests::{object, schemaless};
use haulout_sandbox::{ControlPlane, Kind};
use jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{AWKWARD, Server, counts, options, until};
use crate::postgres_server::Postgres;

const EXPORTED: &str = "haulout.dev/exported";
const TIME: &str = "2026-01-01T00:00:00Z";
const HISTORY: Kind = Kind::new("haulout.dev/v1alpha1", "NodeHistory");
const EXTENT: Kind = Kind::new("v1", "ConfigMap").within("kube-system");
const GPU_RESET: Kind = Kind::new("janitor.dgxc.nvidia.com/v1alpha1", "GPUReset");
const HOLD: Kind = Kind::new("haulout.dev/v1alpha1", "NodeHold");
const VALIDATION: Kind = Kind::new("nvsentinel.nvidia.com/v1alpha1", "ValidationRequest");
const REQUEST: Kind = Kind::new("nvsentinel.dgxc.nvidia.com/v1", "ExternalRemediationRequest");

/// One control plane serves every check, since starting it is most of the cost.
#[tokio::test]
async fn history_is_exported_expired_and_audited() -> Result<()> {
    // Retention reads only annotations and `status.completionTime`, so no schema is needed.
    // TerminateNode is left out: a missing kind must not stop the sweep.
    let mut crds = Vec::from_iter([Kind::REBOOT_NODE, GPU_RESET, HOLD, VALIDATION, REQUEST].map(schemaless));
    let kinds = [Kind::INCIDENT.name, HISTORY.name];
    crds.extend(haulout_api::crds().iter().filter(|crd| kinds.contains(&&*crd.spec.names.kind)).map(|crd| json!(crd)));
    let plane = ControlPlane::start(&crds).await?;
    writes_are_audited_without_their_secrets(&plane).await?;
    only_what_has_expired_is_deleted(&plane).await?;
    no_history_is_deleted_while_the_config_map_claims_it(&plane).await?;
    if let Some(database) = Postgres::start().await {
        work_reaches_each_sink_through_an_outage_and_restarts(&plane, &database).await?;
        a_historys_entries_are_exported_as_they_come(&plane, &database).await?;
    }
    Ok(())
}

async fn writes_are_audited_without_their_secrets(plane: &ControlPlane) -> Result<()> {
    let path = plane.folder().join("ours/audit.log");
    let audit = Audit::open(&options(&format!("--audit-log={} --audit-log-bodies", path.display()))?)?;
    let config = config(plane).await?;
    let server = config.cluster_url.to_string();
    let client = audit.client(config, haulout_k8s::connection::builder)?;
    let api = |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let object = |json: Value| serde_json::from_value::<DynamicObject>(json).unwrap();
    let post = PostParams::default();

    let maps = Api::namespaced_with(client.clone(), "kube-system", &api("", "ConfigMap"));
    maps.create(&post, &object(json!({"metadata": {"name": "a"}, "data": {"k": AWKWARD}}))).await?;
    maps.get("a").await?;
    maps.delete("absent", &Default::default()).await.unwrap_err();
    let secret = object(json!({"metadata": {"name": "a"}, "stringData": {"k": "hunter2"}}));
    Api::namespaced_with(client.clone(), "kube-system", &api("", "Secret")).create(&post, &secret).await?;
    let review = object(json!({"metadata": {}, "spec": {"token": "hunter2"}}));
    Api::all_with(client, &api("authentication.k8s.io", "TokenReview")).create(&post, &review).await?;
    audit.record("POST", "https://me:hunter2@bmc/redfish?a=b@c", None);

    let read = || std::fs::read_to_string(&path).unwrap();
    until("the last line is written", async || read().contains("redfish") && read().ends_with('\n')).await;
    assert!(!read().contains("hunter2"));
    let lines = Vec::from_iter(read().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let summary = lines.iter().map(|line| json!([line["method"], line["url"], line["response_code"]]));
    let expected = [
        json!(["POST", format!("{server}api/v1/namespaces/kube-system/configmaps"), 201]),
        json!(["DELETE", format!("{server}api/v1/namespaces/kube-system/configmaps/absent"), 404]),
        json!(["POST", format!("{server}api/v1/namespaces/kube-system/secrets"), 201]),
        json!(["POST", format!("{server}apis/authentication.k8s.io/v1/tokenreviews"), 201]),
        json!(["POST", "https://bmc/redfish?a=b@c", null]),
    ];
    assert_eq!(Vec::from_iter(summary), expected);
    assert_eq!(serde_json::from_str::<Value>(lines[0]["requestBody"].as_str().unwrap())?["data"]["k"], AWKWARD);
    assert!(lines[0]["component"] == "haulout" && lines[0]["timestamp"].as_str().unwrap().parse::<Timestamp>().is_ok());
    Ok(())
}

async fn only_what_has_expired_is_deleted(plane: &ControlPlane) -> Result<()> {
    for (name, closed) in [("ancient", 1700), ("surplus", 100), ("kept", 50), ("recent", 1)] {
        plane.apply(&incident(name, json!({"phase": "Recovered", "completionTime": hours_ago(closed)}))).await?;
    }
    plane.apply(&incident("open", json!({"quarantineTime": hours_ago(900)}))).await?;
    let annotated = |key: &str, value: &str| json!({format!("nvsentinel.nvidia.com/{key}"): value});
    for (kind, name, finished, annotations) in [
        (Kind::REBOOT_NODE, "old", Some(337), json!({})),
        (Kind::REBOOT_NODE, "young", Some(335), json!({})),
        (Kind::REBOOT_NODE, "running", None, annotated("expiry", &hours_ago(1))),
        (GPU_RESET, "brief", Some(2), annotated("ttl", "1h")),
        (GPU_RESET, "preserved", Some(900), annotated("preserve", "true")),
        (GPU_RESET, "unreadable", Some(900), annotated("ttl", "14d")),
        (HOLD, "ended", Some(337), json!({})),
        (HOLD, "from-git", Some(900), json!({"argocd.argoproj.io/tracking-id": "holds"})),
        (VALIDATION, "not-passed", Some(900), json!({})),
        (REQUEST, "due", Some(2), annotated("expiry", &hours_ago(1))),
    ] {
        let status = finished.map_or(json!({}), |hours| json!({"completionTime": hours_ago(hours)}));
        let metadata = json!({"name": name, "annotations": annotations});
        plane
            .apply(&json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "status": status}))
            .await?;
    }

    let start = hours_ago(0);
    let (_leader, _) = lead(plane.client(), "--max-incidents=2")?;
    until("the history has a start", async || plane.find(EXTENT, "haulout-history").await.unwrap().is_some()).await;
    assert!((start..=hours_ago(0)).contains(&whole_since(plane).await));
    let names = async |kind| Vec::from_iter(plane.list(kind).await.unwrap().iter().map(|o| o.name().to_owned()));
    until("the last kind is swept", async || names(REQUEST).await.is_empty()).await;
    assert_eq!(names(Kind::INCIDENT).await, ["kept", "open", "recent"]);
    assert_eq!(names(Kind::REBOOT_NODE).await, ["running", "young"]);
    assert_eq!([names(HOLD).await, names(VALIDATION).await], [["from-git"], ["not-passed"]]);
    assert_eq!(names(GPU_RESET).await, ["preserved", "unreadable"]);
    assert_eq!(plane.get(Kind::INCIDENT, "recent").await?.annotation(EXPORTED), None);
    plane.kubectl("delete incidents.haulout.dev --all --wait=false").await.map(drop)
}

async fn no_history_is_deleted_while_the_config_map_claims_it(plane: &ControlPlane) -> Result<()> {
    const FLAG: &str = "--max-node-history-size=1";
    let now = Timestamp::now().as_second();
    for (name, hours) in [("ancient", 1700), ("surplus", 100), ("kept", 50), ("recent", 1)] {
        plane.apply(&history(name, &["Cordoned"], Some(now - hours * 3600))).await?;
    }
    plane.apply(&history("open", &["Cordoned"], None)).await?;
    let names = async || Vec::from_iter(plane.list(HISTORY).await.unwrap().iter().map(|it| it.name().to_owned()));

    // An immutable ConfigMap cannot be raised.
    let mut extent = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"wholeSince": hours_ago(5000)}});
    extent["metadata"] = json!({"name": "haulout-history", "namespace": "kube-system"});
    let replace = async |extent: &Value| {
        plane.kubectl("-n kube-system delete configmap haulout-history").await?;
        plane.apply(extent).await
    };
    extent["immutable"] = json!(true);
    replace(&extent).await?;
    let log = plane.folder().join("ours/retention.log");
    let audit = Audit::open(&options(&format!("--audit-log={}", log.display()))?)?;
    let (leader, _) = lead(audit.client(config(plane).await?, haulout_k8s::connection::builder)?, FLAG)?;
    let tries = || std::fs::read_to_string(&log).unwrap().matches("haulout-history").count();
    until("it has tried twice", async || tries() >= 2).await;
    drop(leader);
    assert_eq!(names().await.len(), 5);

    extent["immutable"] = json!(false);
    replace(&extent).await?;
    let (_leader, _) = lead(plane.client(), FLAG)?;
    until("two have expired", async || names().await == ["kept", "open", "recent"]).await;
    assert_eq!(whole_since(plane).await, Timestamp::from_second(now - 100 * 3600)?.to_string());
    plane.kubectl("delete nodehistories --all --wait=false").await.map(drop)
}

async fn a_historys_entries_are_exported_as_they_come(plane: &ControlPlane, database: &Postgres) -> Result<()> {
    let server = Server::accepting().await;
    let flags = format!("--cloudevents-url={} --cluster-name=prod {}", server.url, database.flag("postgres"));
    let published = |sinks: &Sinks| ["cloudevents", "postgres"].map(|sink| counts(sinks, sink)[0]);
    let is_marked = async |name| plane.get(HISTORY, name).await.unwrap().label(EXPORTED).is_some();
    let version = async |kind, name| plane.get(kind, name).await.unwrap()["metadata"]["resourceVersion"].clone();
    let (extent, now) = (version(EXTENT, "haulout-history").await, Some(Timestamp::now().as_second()));

    let (leader, sinks) = lead(plane.client(), &flags)?;
    plane.apply(&history("a", &["Cordoned"], None)).await?;
    until("the cordon is exported", async || published(&sinks) == [1, 1]).await;
    server.take();
    plane.apply(&history("a", &["Cordoned", "Recabled"], None)).await?;
    until("only the new entry is added", async || published(&sinks) == [2, 2]).await;
    let (event, stored) = (server.take()[0].json(), plane.get(HISTORY, "a").await?);
    let node = json!({"nodeName": "gpu-1", "nodeUID": "node-uid", "nodeCreationTime": TIME, "pool": "h100", "gpus": 8});
    let expected = json!({
        "specversion": "1.0", "type": "dev.haulout.history.Recabled.v1", "source": "haulout://prod/nodehistories",
        "id": event["id"], "time": TIME, "subject": "gpu-1",
        "data": {
            "metadata": {"cluster": "prod"}, "history": "a", "historyUID": stored["metadata"]["uid"], "seq": 1,
            "node": node, "entry": {"time": TIME, "type": "Recabled", "message": AWKWARD},
        },
    });
    assert_eq!((&event, stored.label(EXPORTED)), (&expected, None));

    // It ends while there is no leader.
    drop(leader);
    plane.apply(&history("a", &["Cordoned", "Recabled", "Uncordoned"], now)).await?;
    let (leader, sinks) = lead(plane.client(), &flags)?;
    until("it is marked", async || is_marked("a").await).await;
    assert!(published(&sinks) == [3, 3] && server.take().iter().any(|request| request.json() == event));
    let rows = "SELECT concat_ws(' ', history, seq, type, node->>'pool') FROM haulout_node_history ORDER BY seq";
    assert_eq!(database.sql("postgres", rows).await, ["a 0 Cordoned h100", "a 1 Recabled h100", "a 2 Uncordoned h100"]);

    // The next leader is not told of "a", and "b" is created already ended.
    drop(leader);
    plane.apply(&history("b", &["FaultOpened", "FaultClosed"], now)).await?;
    let sinks = Sinks::new(&options(&flags)?)?;
    let watch: haulout_export::Watch = |api, config, plural| {
        let is_history = plural == "nodehistories";
        let events = haulout_k8s::watch::untyped(api, config, plural);
        Box::pin(events.inspect(move |event| {
            assert!(!matches!(event, Ok(Event::InitApply(it)) if is_history && it.name_any() == "a"));
        }))
    };
    tokio::select! {
        () = haulout_export::run(plane.client(), "kube-system".into(), options(&flags)?, sinks.clone(), watch) => {}
        () = until("the next is marked", async || is_marked("b").await) => {}
    }
    assert_eq!((published(&sinks), version(EXTENT, "haulout-history").await), ([2, 2], extent));
    Ok(())
}

async fn whole_since(plane: &ControlPlane) -> String {
    plane.get(EXTENT, "haulout-history").await.unwrap().text("/data/wholeSince").to_owned()
}

async fn config(plane: &ControlPlane) -> Result<Config> {
    let kubeconfig = Kubeconfig::read_from(plane.kubeconfig())?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
}

/// Two that have ended fit in 1 MiB.
fn history(name: &str, types: &[&str], ended: Option<i64>) -> Value {
    let entries = Vec::from_iter(types.iter().map(|kind| json!({"time": TIME, "type": kind, "message": AWKWARD})));
    let spec = json!({
        "nodeName": "gpu-1", "nodeUID": "node-uid", "nodeCreationTime": TIME, "pool": "h100", "gpus": 8,
        "entries": entries,
    });
    let mut history = object(HISTORY, name, spec);
    if let Some(ended) = ended {
        history["metadata"]["labels"] = json!({"haulout.dev/ended": ended.to_string()});
        history["metadata"]["annotations"] = json!({"haulout.dev/size": "500000"});
    }
    history
}

async fn work_reaches_each_sink_through_an_outage_and_restarts(
    plane: &ControlPlane,
    database: &Postgres,
) -> Result<()> {
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let server = Server::start(move |_| (if switch.load(SeqCst) { 503 } else { 200 }, String::new())).await;
    let flags = format!("--cloudevents-url={} --cluster-name=prod {}", server.url, database.flag("postgres"));
    let published = |sinks: &Sinks| ["cloudevents", "postgres"].map(|sink| counts(sinks, sink)[0]);
    let ids =
        |events: &[Value]| BTreeSet::from_iter(events.iter().map(|event| event["id"].as_str().unwrap().to_owned()));
    let received = || Vec::from_iter(server.take().iter().map(|request| request.json()));
    let mark = async |name| plane.get(Kind::INCIDENT, name).await.unwrap().annotation(EXPORTED).map(str::to_owned);

    let time = hours_ago(1);
    let first = json!({"seq": 0, "time": time, "phase": "Draining", "message": AWKWARD});
    let mut status = json!({"timeline": [first], "quarantineTime": time, "faults": ["Xid 79"]});
    plane.apply(&incident("a", status.clone())).await?;
    let (leader, sinks) = lead(plane.client(), &flags)?;
    until("the cordon is exported", async || published(&sinks) == [2, 2]).await;
    status["drainTime"] = json!(time);
    plane.apply(&incident("a", status.clone())).await?;
    until("only the drain is added", async || published(&sinks) == [3, 3]).await;
    let early = ids(&received());

    // A new leader resends what is open.
    drop(leader);
    let (leader, sinks) = lead(plane.client(), &flags)?;
    until("all is resent", async || published(&sinks) == [3, 3]).await;
    assert_eq!(ids(&received()), early);

    is_down.store(true, SeqCst);
    status["phase"] = json!("Recovered");
    status["completionTime"] = json!(time);
    status["repairs"] = json!([{
        "id": "r1", "kind": "RebootNode", "name": "a-1", "action": "RESTART_BM", "group": "restart",
        "startTime": time, "outcome": "Succeeded", "completionTime": time,
    }]);
    plane.apply(&incident("a", status)).await?;
    let is_split = async || published(&sinks) == [3, 6] && counts(&sinks, "cloudevents")[2] > 0;
    until("the live sink has all, and the dead one has failed", is_split).await;
    assert_eq!(mark("a").await, None);
    is_down.store(false, SeqCst);
    until("it is marked", async || mark("a").await.is_some()).await;
    assert_eq!(published(&sinks), [6, 6]);

    let late = received();
    let finished = late.iter().find(|event| event["type"] == "dev.haulout.repair.finished.v1").unwrap();
    let uid = plane.get(Kind::INCIDENT, "a").await?.text("/metadata/uid").to_owned();
    let details = json!({
        "id": "r1", "kind": "RebootNode", "name": "a-1", "action": "RESTART_BM", "group": "restart",
        "outcome": "Succeeded", "message": "",
    });
    let expected = json!({
        "specversion": "1.0", "type": "dev.haulout.repair.finished.v1", "source": "haulout://prod/incidents",
        "id": finished["id"], "time": time, "subject": "gpu-1",
        "data": {
            "metadata": {"cluster": "prod"}, "incident": "a", "incidentUID": uid, "nodeName": "gpu-1",
            "nodeUID": "node-uid", "details": details,
        },
    });
    assert_eq!(*finished, expected);
    assert_eq!(
        BTreeSet::from_iter(database.sql("postgres", "SELECT id FROM haulout_work").await),
        &early | &ids(&late)
    );
    let kinds = database.sql("postgres", "SELECT string_agg(kind, ' ' ORDER BY kind) FROM haulout_work").await;
    assert_eq!(kinds, ["incident.closed incident.phase node.drained node.quarantined repair.finished repair.started"]);

    // Incidents are listed by name, so "a" has had its turn once "b" is marked.
    drop(leader);
    let version = plane.get(Kind::INCIDENT, "a").await?["metadata"]["resourceVersion"].clone();
    plane.apply(&incident("b", json!({"phase": "Cancelled", "completionTime": time}))).await?;
    let (_leader, sinks) = lead(plane.client(), &flags)?;
    until("the next is marked", async || mark("b").await.is_some()).await;
    assert_eq!(published(&sinks), [1, 1]);
    assert_eq!(plane.get(Kind::INCIDENT, "a").await?["metadata"]["resourceVersion"], version);
    Ok(())
}

fn lead(client: Client, flags: &str) -> Result<(AbortOnDropHandle<()>, Sinks)> {
    let options = options(flags)?;
    let sinks = Sinks::new(&options)?;
    let run = haulout_export::run(client, "kube-system".into(), options, sinks.clone(), haulout_k8s::watch::untyped);
    Ok((AbortOnDropHandle::new(tokio::spawn(run)), sinks))
}

fn hours_ago(hours: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(hours))
}

fn incident(name: &str, mut status: Value) -> Value {
    status["message"] = json!("");
    status.as_object_mut().unwrap().entry("phase").or_insert(json!("Draining"));
    json!({
        "apiVersion": "haulout.dev/v1alpha1", "kind": "Incident", "metadata": {"name": name},
        "spec": {"nodeName": "gpu-1", "nodeUID": "node-uid"}, "status": status,
    })
}
