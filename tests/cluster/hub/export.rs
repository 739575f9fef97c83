//! From a monitor to a CloudEvents server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::http::StatusCode;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests::{fault, package, recovery};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{HOME, Stage};
use crate::harness::with;

#[derive(Default)]
struct Log {
    is_down: bool,
    /// The ids of the events that came while it was down.
    refused: BTreeSet<String>,
    taken: BTreeMap<String, Value>,
    /// With their repeats.
    rollouts: Vec<Value>,
}

pub struct Sink {
    pub url: String,
    log: Arc<Mutex<Log>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Sink {
    pub async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (url, log) = (format!("http://{}/", listener.local_addr()?), Arc::<Mutex<Log>>::default());
        let shared = log.clone();
        let take = move |body: String| async move {
            let (mut log, event) = (shared.lock().unwrap(), serde_json::from_str::<Value>(&body).unwrap());
            if event["type"] == "dev.haulout.rollout.ended.v1" && !log.is_down {
                log.rollouts.push(event.clone());
            }
            let (id, event) = (event["id"].as_str().unwrap().to_owned(), event["data"]["healthEvent"].clone());
            if log.is_down {
                log.refused.extend(is_ours(&event).then_some(id));
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            log.taken.insert(id, event);
            StatusCode::OK
        };
        let routes = axum::Router::new().route("/", axum::routing::post(take));
        let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { url, log, _server })
    }

    pub fn set_down(&self, is_down: bool) {
        self.log.lock().unwrap().is_down = is_down;
    }

    /// Health events by their CloudEvent's id.
    pub fn taken(&self, is_wanted: impl Fn(&Value) -> bool) -> BTreeMap<String, Value> {
        self.log.lock().unwrap().taken.clone().into_iter().filter(|(_, event)| is_wanted(event)).collect()
    }
}

fn is_ours(event: &Value) -> bool {
    event["checkName"] == "Exported"
}

fn event(event: Value, message: &str) -> Value {
    with(event, json!({"checkName": "Exported", "message": message}))
}

pub async fn a_rollout_that_takes_no_node_out_is_exported(stage: &Stage) -> Result<()> {
    stage.cluster.roll_out("tuning", &["gpu-3"], json!({"packages": {"tuning": package("tuning")}})).await?;
    let events = until_rollouts(stage, 1).await?;
    let data = &events[0]["data"];
    assert_eq!(json!([data["nodeName"], data["packages"], data["cordoned"]]), json!(["gpu-3", "tuning:1.0.0", false]));
    assert_eq!(data["nodeUID"], stage.cluster.get(Kind::NODE, "gpu-3").await?["metadata"]["uid"]);
    Ok(())
}

pub async fn a_new_leader_has_sent_that_rollout_again(stage: &Stage) -> Result<()> {
    let events = until_rollouts(stage, 2).await?;
    assert!(events.iter().all(|event| *event == events[0]), "{events:?}");
    Ok(())
}

async fn until_rollouts(stage: &Stage, count: usize) -> Result<Vec<Value>> {
    let events = || stage.sink.log.lock().unwrap().rollouts.clone();
    stage.cluster.until("the sink has the rollout", async || Ok(events().len() >= count)).await?;
    Ok(events())
}

pub async fn an_outage_of_the_sink_loses_nothing_and_keeps_ids(stage: &mut Stage) -> Result<()> {
    // What came before must be out of the way, or ours would never be offered during the outage.
    stage.sink.set_down(false);
    stage.report(vec![event(recovery("gpu-2"), "before")]).await?;
    stage.cluster.until("the sink has caught up", async || Ok(!stage.sink.taken(is_ours).is_empty())).await?;
    stage.sink.set_down(true);

    let stored = with(event(fault(HOME), "stored"), json!({"processingStrategy": "STORE_ONLY"}));
    let local =
        [event(fault(HOME), "override me"), event(fault(HOME), "repeat"), stored, event(recovery(HOME), "healthy")];
    assert!(stage.attempt(&[], local.into()).await?.is_none());
    stage.report(vec![event(fault("gpu-2"), "forwarded")]).await?;
    let has_refused = async || Ok(!stage.sink.log.lock().unwrap().refused.is_empty());
    stage.cluster.until("the sink has refused one", has_refused).await?;

    stage.cluster.node(HOME).kill_agent();
    stage.cluster.node(HOME).start_agent()?;
    stage.restart_operator().await?;
    stage.sink.set_down(false);
    stage.cluster.until("the sink has them all", async || Ok(stage.sink.taken(is_ours).len() >= 6)).await?;
    stage.cluster.until_gone(Kind::MAINTENANCE_REQUEST, "second").await?;

    let taken = stage.sink.taken(is_ours);
    assert!(stage.sink.log.lock().unwrap().refused.iter().all(|id| taken.contains_key(id)));
    let summary = |it: &Value| {
        let (host, via) = (&it["metadata"]["kubernetes.io/hostname"], &it["metadata"]["haulout.dev/via"]);
        json!([it["message"], it["processingStrategy"], it["isFatal"], host, via]).to_string()
    };
    let mut found: Vec<_> = taken.values().map(summary).collect();
    found.sort();
    let expected = [
        json!(["before", "EXECUTE_REMEDIATION", false, "gpu-2", HOME]),
        json!(["forwarded", "EXECUTE_REMEDIATION", true, "gpu-2", HOME]),
        json!(["healthy", "EXECUTE_REMEDIATION", false, HOME, null]),
        json!(["override me", "EXECUTE_REMEDIATION", false, HOME, null]),
        json!(["repeat", "STORE_AND_ANALYSE", true, HOME, null]),
        json!(["stored", "STORE_ONLY", true, HOME, null]),
    ];
    assert_eq!(found, expected.map(|row| row.to_string()));
    Ok(())
}
