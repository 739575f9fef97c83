//! The real operator behind a proxy that adds made-up nodes to its lists and watches.
//!
//! Each is a copy of a node that has finished a rollout, with its `NodeHealth` and its three work pods. No API server
//! holds them, so this shows the cost of the indexes and the planner, and nothing about a control plane of that size.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use haulout_sandbox::manifests::fault;
use haulout_sandbox::{Kind, OPERATORS, Object, Operator, Sandbox};
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{self, HEALTHS, NODES, WORK_PODS};
use crate::rig::{self, CORDONED, Monitor, Pattern, REAL_NODE, ROLLOUT};
use crate::usage::Usage;

/// Marks the pages of a list that are made up.
const TOKEN: &str = "synthetic-";
const VERSION: &str = "VERSION";

struct Mirage {
    upstream: Client,
    count: usize,
    /// The name and the UID of the node that is copied.
    original: (String, String),
    /// By collection, its objects about that node, as JSON.
    objects: HashMap<&'static str, Vec<String>>,
    /// Lines for the watch on Nodes.
    injected: Arc<Mutex<mpsc::Receiver<String>>>,
    /// How many lists of Nodes have been read to their end.
    lists: AtomicUsize,
}

pub async fn run(count: usize) -> Result<()> {
    let mut sandbox = rig::start(1).await?;
    let (inject, injected) = mpsc::channel(16);
    let identity = sandbox.identity("operator-synthetic", OPERATORS)?;
    let mirage = Arc::new(Mirage::prepare(&mut sandbox, identity.client, count, injected).await?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut config: Value = serde_json::from_slice(&fs::read(&identity.kubeconfig)?)?;
    config["clusters"][0]["cluster"]["server"] = format!("http://{}", listener.local_addr()?).into();
    fs::write(&identity.kubeconfig, config.to_string())?;
    let server = axum::serve(listener, axum::Router::new().fallback(answer).with_state(Arc::clone(&mirage)));
    let _server = AbortOnDropHandle::new(tokio::spawn(server.into_future()));

    let (start, earlier) = (Instant::now(), sandbox.writes()?.len());
    let environment = [("KUBECONFIG", identity.kubeconfig)];
    let operator = sandbox.spawn_operator(&rig::binary(), "operator-synthetic".into(), &[], &environment)?;
    let started = mirage.listed(&operator, 1).await?;
    let all = format!("{0}/{0}", count + 1);
    sandbox
        .until_object(Kind::NODE_WRIGHT, ROLLOUT, "counts all", |it| it.text("/status/completeNodes") == all)
        .await?;
    println!("listed and planned: after {:.0?}; {started}", start.elapsed());

    for number in 0..count {
        let node = mirage.copy(&mirage.objects[NODES][0], number, 2);
        inject.send(format!(r#"{{"type":"MODIFIED","object":{node}}}"#)).await?;
    }
    let beaten = Usage::at_rest(&operator).await?;
    println!("a heartbeat from every node: {}", beaten.since(&started));

    let expired =
        json!({"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": "made up"});
    inject.send(json!({"type": "ERROR", "object": expired}).to_string()).await?;
    println!("Nodes relisted: {}", mirage.listed(&operator, 2).await?.since(&beaten));

    let (mut monitor, mut changes) =
        (Monitor::on(&sandbox, REAL_NODE).await?, api::watch(&sandbox.client(), NODES).await?);
    let start = Instant::now();
    monitor.send(rig::batch(vec![fault(REAL_NODE)])?).await?;
    println!("a real node's fault: cordoned after {:.1?}", api::next_with(&mut changes, &[CORDONED]).await? - start);
    let writes = sandbox.writes()?.split_off(earlier);
    ensure!(writes.len() < 100, "the made-up nodes were written to: {}", rig::tally(&writes));
    Ok(())
}

async fn answer(State(mirage): State<Arc<Mirage>>, request: Request) -> Response {
    mirage.answer(request).await.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

impl Mirage {
    /// Has a real operator roll out to one bare node.
    async fn prepare(
        sandbox: &mut Sandbox,
        upstream: Client,
        count: usize,
        injected: mpsc::Receiver<String>,
    ) -> Result<Self> {
        let (client, pattern) = (sandbox.client(), Pattern::take(sandbox).await?);
        let name = pattern.multiply(&client, 1).await?.pop().context("no node was made")?.name;
        let (operator, _kubelet) = (rig::operate(sandbox).await?, rig::finish_work_pods(client));
        sandbox.apply(&rig::rollout()).await?;
        sandbox.until_rollout(Kind::NODE_WRIGHT, ROLLOUT, "complete").await?;
        sandbox.settle().await?;
        operator.stop().await?;

        let (node, health) = (sandbox.get(Kind::NODE, &name).await?, sandbox.get(Kind::NODE_HEALTH, &name).await?);
        let original = (name.clone(), node.text("/metadata/uid").to_owned());
        let text = |object: Object| {
            let mut object = Value::clone(&object);
            object["metadata"]["resourceVersion"] = VERSION.into();
            if object["spec"]["containers"].is_array() {
                object["metadata"]["name"] =
                    format!("{}-{name}", object["metadata"]["name"].as_str().unwrap_or_default()).into();
            }
            // On real nodes this holds times, and so differs. The name makes each copy's its own.
            if let Some(stints) = object["metadata"]["annotations"]["haulout.dev/rollouts"].as_str() {
                object["metadata"]["annotations"]["example.com/own"] = format!("{name}{stints}").into();
            }
            object.to_string()
        };
        let pods = sandbox.about(Kind::WORK_POD, &name).await?.into_iter().map(text).collect();
        let objects = [(NODES, vec![text(node)]), (HEALTHS, vec![text(health)]), (WORK_PODS, pods)].into();
        Ok(Self { upstream, count, original, objects, injected: Arc::new(injected.into()), lists: 0.into() })
    }

    fn copy(&self, object: &str, number: usize, version: usize) -> String {
        let (name, uid) = &self.original;
        let object = object.replace(name, &format!("fake-{number:06}"));
        object.replace(uid, &format!("{}{number:012}", &uid[..24])).replacen(VERSION, &version.to_string(), 1)
    }

    async fn listed(&self, operator: &Operator, times: usize) -> Result<Usage> {
        while self.lists.load(Ordering::Relaxed) < times {
            ensure!(operator.exit_status()?.is_none(), "the operator has exited");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Usage::at_rest(operator).await
    }

    async fn answer(&self, request: Request) -> Result<Response> {
        let (head, body) = request.into_parts();
        let (uri, path) = (head.uri.to_string(), head.uri.path());
        let query: HashMap<_, _> =
            head.uri.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('=')).collect();
        let is_whole = head.method == Method::GET && !query.contains_key("fieldSelector");
        let body = match self.objects.get(path).filter(|_| is_whole) {
            Some(_) if path == NODES && query.contains_key("watch") => self.watch(&uri).await?,
            Some(objects) if query.contains_key("limit") => self.page(&uri, path, objects, &query).await?.into(),
            _ => {
                let mut request = Request::builder().method(&head.method).uri(&head.uri);
                for (name, value) in head.headers.iter().filter(|(name, _)| [ACCEPT, CONTENT_TYPE].contains(name)) {
                    request = request.header(name, value);
                }
                let request = request.body(to_bytes(body, usize::MAX).await?.into())?;
                let (reply, body) = self.upstream.send(request).await?.into_parts();
                return Ok((reply.status, [(CONTENT_TYPE, "application/json")], Body::new(body)).into_response());
            }
        };
        Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
    }

    /// The real objects are the first page.
    async fn page(&self, uri: &str, path: &str, objects: &[String], query: &HashMap<&str, &str>) -> Result<String> {
        let Some((first, version)) = query.get("continue").and_then(|it| it.strip_prefix(TOKEN)?.split_once('-'))
        else {
            let mut list = Value::clone(&*api::get(&self.upstream, uri).await?);
            let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
            list["metadata"]["continue"] = format!("{TOKEN}0-{version}").into();
            return Ok(list.to_string());
        };
        let (first, total) = (first.parse::<usize>()?, self.count * objects.len());
        let end = total.min(first + query["limit"].parse::<usize>()?);
        let generation = 1 + 2 * self.lists.load(Ordering::Relaxed);
        let copy = |index: usize| self.copy(&objects[index % objects.len()], index / objects.len(), generation);
        let items = (first..end).map(copy).collect::<Vec<_>>().join(",");
        self.lists.fetch_add(usize::from(end == total && path == NODES), Ordering::Relaxed);
        let next = if end < total { format!("{TOKEN}{end}-{version}") } else { String::new() };
        Ok(format!(r#"{{"metadata":{{"resourceVersion":"{version}","continue":"{next}"}},"items":[{items}]}}"#))
    }

    async fn watch(&self, uri: &str) -> Result<Body> {
        let injected = stream::unfold(Arc::clone(&self.injected), |lines| async move {
            let line = lines.lock().await.recv().await?;
            Some((Ok(line), lines))
        });
        let lines = stream::select(api::lines(&self.upstream, uri).await?, injected.boxed());
        Ok(Body::from_stream(lines.map_ok(|line| line + "\n")))
    }
}
