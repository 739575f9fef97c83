//! Requests that cost the benchmark as little as they can, since it shares its cores with what it measures.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use haulout_sandbox::Object;
use kube::Client;
use serde_json::{Value, json};

pub const NODES: &str = "/api/v1/nodes";
pub const HEALTHS: &str = "/apis/haulout.dev/v1alpha1/nodehealths";
pub const ROLLOUTS: &str = "/apis/nodewright.nvidia.com/v1alpha1/nodewrights";
pub const WORK_PODS: &str = "/api/v1/namespaces/haulout/pods";

/// More clients than this get no more out of the API server.
pub const CLIENTS: usize = 16;

pub async fn send(client: &Client, method: Method, path: &str, body: &Value) -> Result<String> {
    let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, kind);
    client.request_text(request.body(serde_json::to_vec(body)?)?).await.with_context(|| format!("{method} {path}"))
}

pub async fn get(client: &Client, path: &str) -> Result<Object> {
    Ok(client.request::<Value>(Request::get(path).body(Vec::new())?).await?.into())
}

pub async fn create(client: &Client, path: &str, object: &Value) -> Result<Object> {
    Ok(send(client, Method::POST, path, object).await?.parse::<Value>()?.into())
}

/// The unit in which latencies and ceilings are given.
pub async fn bare_patch(client: &Client, node: &str, turn: usize) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {"example.com/turn": turn.to_string()}}});
    send(client, Method::PATCH, &format!("{NODES}/{node}"), &patch).await.map(drop)
}

pub async fn lines(client: &Client, uri: &str) -> Result<BoxStream<'static, Result<String>>> {
    Ok(client.request_stream(Request::get(uri).body(Vec::new())?).await?.lines().err_into().boxed())
}

/// The changes to a collection from now on, one line of JSON each.
pub async fn watch(client: &Client, path: &str) -> Result<BoxStream<'static, Result<String>>> {
    let list = get(client, &format!("{path}?limit=1")).await?;
    lines(client, &format!("{path}?watch=true&resourceVersion={}", list.text("/metadata/resourceVersion"))).await
}

/// The object of a watch's line.
pub fn object_of(line: &str) -> Result<Object> {
    Ok(line.parse::<Value>()?["object"].take().into())
}

/// Waits for a line that has all of `words`, and says when it came.
pub async fn next_with(watch: &mut BoxStream<'_, Result<String>>, words: &[&str]) -> Result<Instant> {
    loop {
        let line = tokio::time::timeout(Duration::from_mins(10), watch.try_next()).await;
        let line = line.with_context(|| format!("no change had {words:?}"))??.context("the watch ended")?;
        if words.iter().all(|word| line.contains(word)) {
            return Ok(Instant::now());
        }
    }
}

/// Does `job` for each number below `count`, as fast as the API server allows.
pub async fn each<T>(count: usize, job: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    stream::iter(0..count).map(|number| job(number)).buffer_unordered(CLIENTS).try_collect().await
}

/// What one `job` costs, in seconds, when the API server is given nothing else to do.
pub async fn ceiling(job: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
    const JOBS: usize = 2000;
    let start = Instant::now();
    each(JOBS, job).await?;
    Ok(start.elapsed().as_secs_f64() / JOBS as f64)
}
