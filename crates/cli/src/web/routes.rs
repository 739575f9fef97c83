//! What is served below the token.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response, Sse};
use axum::routing::get;
use axum::{Router, middleware};

use crate::web::{Source, guard, updates};

const TIMELINE_TIMEOUT: Duration = Duration::from_secs(20);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const ASSETS: [(&str, &str, &str); 12] = [
    ("", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("page.css", STYLE, include_str!("assets/page.css")),
    ("map.css", STYLE, include_str!("assets/map.css")),
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("feed.js", SCRIPT, include_str!("assets/feed.js")),
    ("fit.js", SCRIPT, include_str!("assets/fit.js")),
    ("map.js", SCRIPT, include_str!("assets/map.js")),
    ("node.js", SCRIPT, include_str!("assets/node.js")),
    ("overview.js", SCRIPT, include_str!("assets/overview.js")),
    ("parts.js", SCRIPT, include_str!("assets/parts.js")),
];

pub fn all(token: &str, source: Source) -> Router {
    let mut routes = Router::new()
        // The page's own links are relative, so they need the slash.
        .route(&format!("/{token}"), get(Redirect::temporary(&format!("/{token}/"))))
        .route(&format!("/{token}/updates"), get(follow))
        .route(&format!("/{token}/timeline/{{node}}"), get(timeline));
    for (name, kind, text) in ASSETS {
        routes = routes.route(&format!("/{token}/{name}"), get(([(header::CONTENT_TYPE, kind)], text)));
    }
    routes.with_state(source).layer(middleware::from_fn_with_state(Arc::<str>::from(token), guard::admit))
}

async fn follow(State(source): State<Source>) -> Response {
    Sse::new(updates::stream(source.views)).into_response()
}

async fn timeline(State(source): State<Source>, Path(node): Path<String>) -> Response {
    let Ok(moments) = tokio::time::timeout(TIMELINE_TIMEOUT, (source.timelines)(node)).await else {
        return (StatusCode::GATEWAY_TIMEOUT, "the API server did not answer").into_response();
    };
    match moments.and_then(|moments| Ok(serde_json::to_string(&moments)?)) {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
    }
}
