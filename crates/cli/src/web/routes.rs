//! What is served below the token.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response, Sse};
use axum::routing::get;
use axum::{Router, middleware};
use jiff::Timestamp;
use serde::Serialize;

use crate::view::{Offender, Workload};
use crate::web::periods::{Cache, Period};
use crate::web::{NodesOut, Source, guard, updates};

/// A month's records of a large fleet take a while to list.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const ASSETS: [(&str, &str, &str); 19] = [
    ("", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("page.css", STYLE, include_str!("assets/page.css")),
    ("map.css", STYLE, include_str!("assets/map.css")),
    ("past.css", STYLE, include_str!("assets/past.css")),
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("feed.js", SCRIPT, include_str!("assets/feed.js")),
    ("fit.js", SCRIPT, include_str!("assets/fit.js")),
    ("map.js", SCRIPT, include_str!("assets/map.js")),
    ("names.js", SCRIPT, include_str!("assets/names.js")),
    ("node.js", SCRIPT, include_str!("assets/node.js")),
    ("overview.js", SCRIPT, include_str!("assets/overview.js")),
    ("parts.js", SCRIPT, include_str!("assets/parts.js")),
    ("past.js", SCRIPT, include_str!("assets/past.js")),
    ("plot.js", SCRIPT, include_str!("assets/plot.js")),
    ("remote.js", SCRIPT, include_str!("assets/remote.js")),
    ("search.js", SCRIPT, include_str!("assets/search.js")),
    ("workload.js", SCRIPT, include_str!("assets/workload.js")),
];

struct Site {
    source: Source,
    offenders: Cache<Vec<Offender>>,
    nodes_out: Cache<NodesOut>,
}

pub fn all(token: &str, source: Source) -> Router {
    let mut routes = Router::new()
        // The page's own links are relative, so they need the slash.
        .route(&format!("/{token}"), get(Redirect::temporary(&format!("/{token}/"))))
        .route(&format!("/{token}/updates"), get(follow))
        .route(&format!("/{token}/timeline/{{node}}"), get(timeline))
        .route(&format!("/{token}/workload/{{workload}}"), get(workload))
        .route(&format!("/{token}/offenders/{{period}}"), get(offenders))
        .route(&format!("/{token}/nodes-out/{{period}}"), get(nodes_out));
    for (name, kind, text) in ASSETS {
        routes = routes.route(&format!("/{token}/{name}"), get(([(header::CONTENT_TYPE, kind)], text)));
    }
    let site = Arc::new(Site { source, offenders: Cache::default(), nodes_out: Cache::default() });
    routes.with_state(site).layer(middleware::from_fn_with_state(Arc::<str>::from(token), guard::admit))
}

async fn follow(State(site): State<Arc<Site>>) -> Response {
    Sse::new(updates::stream(site.source.cluster.clone(), site.source.views.clone())).into_response()
}

async fn timeline(State(site): State<Arc<Site>>, Path(node): Path<String>) -> Response {
    let read = async {
        let mut moments = site.source.records.timeline(node).await?;
        moments.iter_mut().for_each(|moment| site.source.flags.add_to(&mut moment.text));
        Ok(moments)
    };
    site.answer(read).await
}

async fn workload(State(site): State<Arc<Site>>, Path(workload): Path<String>) -> Response {
    let workload = match workload.parse::<Workload>() {
        Ok(workload) => workload,
        Err(error) => return (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
    };
    let read = async {
        let mut history = site.source.records.workload(workload).await?;
        let texts = history.moments.iter_mut().map(|moment| &mut moment.text).chain([&mut history.verdict]);
        texts.for_each(|text| site.source.flags.add_to(text));
        Ok(history)
    };
    site.answer(read).await
}

async fn offenders(State(site): State<Arc<Site>>, Path(period): Path<Period>) -> Response {
    let now = Timestamp::now();
    let read = async { site.source.records.offenders(period.start(now)).await };
    site.answer(site.offenders.get(period, now, read)).await
}

async fn nodes_out(State(site): State<Arc<Site>>, Path(period): Path<Period>) -> Response {
    let now = Timestamp::now();
    let read = async { site.source.records.nodes_out(period.start(now), now, period.steps()).await };
    site.answer(site.nodes_out.get(period, now, read)).await
}

impl Site {
    async fn answer<T: Serialize>(&self, read: impl Future<Output = Result<T>>) -> Response {
        let Ok(value) = tokio::time::timeout(READ_TIMEOUT, read).await else {
            return (StatusCode::GATEWAY_TIMEOUT, "the API server did not answer").into_response();
        };
        match value.and_then(|value| Ok(serde_json::to_string(&value)?)) {
            Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
            Err(error) => (StatusCode::BAD_GATEWAY, self.source.flags.on_error(&error)).into_response(),
        }
    }
}
