//! A stand-in for an API server that has only Nodes. Its watches never deliver anything, like those of a dead connection.

use std::io;

use anyhow::Result;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use haulout_cli::Connection;
use haulout_cli::web::ANY_PORT;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy)]
pub enum Mode {
    /// With so many nodes, all cordoned.
    Answering(usize),
    Hanging,
    Unauthorized,
}

pub struct ApiServer {
    /// Its kubeconfig's current context is `admin@lab`, and it has another called `prod's`.
    pub connection: Connection,
    mode: watch::Sender<Mode>,
    _folder: TempDir,
    _server: JoinSet<io::Result<()>>,
}

impl ApiServer {
    pub async fn start() -> Result<Self> {
        #[expect(deprecated, reason = "ring needs only a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (listener, folder) = (TcpListener::bind(ANY_PORT).await?, tempfile::tempdir()?);
        let config = json!({
            "current-context": "admin@lab",
            "contexts": (["admin@lab", "prod's"].map(|name| json!({"name": name, "context": {"cluster": "only"}}))),
            "clusters": [{"name": "only", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        let path = folder.path().join("my config");
        std::fs::write(&path, config.to_string())?;
        let ((mode, receiver), mut server) = (watch::channel(Mode::Answering(1)), JoinSet::new());
        server.spawn(axum::serve(listener, axum::Router::new().fallback(answer).with_state(receiver)).into_future());
        let connection = Connection { kubeconfig: Some(path), ..Connection::default() };
        Ok(Self { connection, mode, _folder: folder, _server: server })
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn answer(State(mut mode): State<watch::Receiver<Mode>>, uri: Uri) -> Response {
    let refusal = |code: StatusCode| {
        let status = json!({"status": "Failure", "code": code.as_u16(), "message": code.canonical_reason()});
        (code, status.to_string()).into_response()
    };
    let Ok(Mode::Answering(count)) = mode.wait_for(|mode| !matches!(mode, Mode::Hanging)).await.map(|it| *it) else {
        return refusal(StatusCode::UNAUTHORIZED);
    };
    let items: Vec<_> = match uri.path() {
        _ if uri.query().is_some_and(|query| query.contains("watch=true")) => {
            return Body::from_stream(futures::stream::pending::<io::Result<String>>()).into_response();
        }
        "/api/v1/nodes" => (1..=count).map(node).collect(),
        path if path.contains("nodehistories") => return refusal(StatusCode::FORBIDDEN),
        path if path.ends_with('s') => Vec::new(),
        _ => return refusal(StatusCode::NOT_FOUND),
    };
    json!({"metadata": {"resourceVersion": "9"}, "items": items}).to_string().into_response()
}

fn node(number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": format!("gpu-{number}"), "uid": number.to_string(), "resourceVersion": "1"},
        "spec": {"unschedulable": true},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}
