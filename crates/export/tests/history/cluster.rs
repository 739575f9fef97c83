//! Export, retention and the audit log, against a real API server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use haulout_export::{Audit, Sinks};
use haulout_k8s::watch::Retrying;
use haulout_sandbox::manifests::schemaless;
use haulout_sandbox::{ControlPlane, Kind};
use jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{AWKWARD, Server, counts, options, until};
use crate::postgres_server::Postgres;

const EXPORTED: &str = "haulout.dev/exported";
const GPU_RESET: Kind = Kind::new("janitor.dgxc.nvidia.com/v1alpha1", "GPUReset");
const REQUEST: Kind = Kind::new("nvsentinel.dgxc.nvidia.com/v1", "ExternalRemediationRequest");

/// One control plane serves every check, since starting it is most of the cost.
#[tokio::test]
async fn history_is_exported_expired_and_audited() -> Result<()> {
    // Retention reads only annotations and `status.completionTime`, so no schema is needed.
    // TerminateNode is left out: a missing kind must not stop the sweep.
    let mut crds = Vec::from_iter([Kind::REBOOT_NODE, GPU_RESET, REQUEST].map(schemaless));
    crds.extend(haulout_api::crds().iter().filter(|crd| crd.spec.names.kind == "Incident").map(|crd| json!(crd)));
    let plane = ControlPlane::start(&crds).await?;
    writes_are_audited_without_their_secrets(&plane).await?;
    only_what_has_expired_is_deleted(&plane).await?;
    if let Some(database) = Postgres::start().await {
        work_reaches_each_sink_through_an_outage_and_restarts(&plane, &database).await?;
    }
    Ok(())
}

async fn writes_are_audited_without_their_secrets(plane: &ControlPlane) -> Result<()> {
    let path = plane.folder().join("ours/audit.log");
    let audit = Audit::open(&options(&format!("--audit-log={} --audit-log-bodies", path.display()))?)?;
    let kubeconfig = Kubeconfig::read_from(plane.kubeconfig())?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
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
    for (name, closed) in [("ancient", 800), ("surplus", 100), ("kept", 50), ("recent", 1)] {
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
        (REQUEST, "due", Some(2), annotated("expiry", &hours_ago(1))),
    ] {
        let status = finished.map_or(json!({}), |hours| json!({"completionTime": hours_ago(hours)}));
        let metadata = json!({"name": name, "annotations": annotations});
        plane
            .apply(&json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "status": status}))
            .await?;
    }

    let (_leader, _) = lead(plane.client(), "--max-incidents=2")?;
    let names = async |kind| Vec::from_iter(plane.list(kind).await.unwrap().iter().map(|o| o.name().to_owned()));
    until("the last kind is swept", async || names(REQUEST).await.is_empty()).await;
    assert_eq!(names(Kind::INCIDENT).await, ["kept", "open", "recent"]);
    assert_eq!(names(Kind::REBOOT_NODE).await, ["running", "young"]);
    assert_eq!(names(GPU_RESET).await, ["preserved", "unreadable"]);
    assert_eq!(plane.get(Kind::INCIDENT, "recent").await?.annotation(EXPORTED), None);
    plane.kubectl("delete incidents.haulout.dev --all --wait=false").await.map(drop)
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
    let watch = |api, config| kube::runtime::watcher(api, config).retrying("incidents".into());
    Ok((AbortOnDropHandle::new(tokio::spawn(haulout_export::run(client, options, sinks.clone(), watch))), sinks))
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
