//! A scripted HTTP server, and providers whose Secrets and environment the test sets.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Path;
use haulout_providers::{Environment, Error, Machine, Provider, Providers};
use http::{HeaderMap, Method, Response, StatusCode, Uri};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket};

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A port that is ours while the socket lives, and refuses connections.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

pub async fn serve(router: Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

#[derive(Debug)]
pub struct Seen {
    /// The method and the target, as in `GET /path?query`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Seen {
    pub fn form(&self) -> BTreeMap<String, String> {
        reqwest::Url::parse(&format!("form:?{}", self.body)).unwrap().query_pairs().into_owned().collect()
    }
}

/// Gives its answers in order, and when it has none left never answers.
#[derive(Clone, Default)]
pub struct Server {
    pub url: String,
    answers: Arc<Mutex<VecDeque<Response<String>>>>,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    pub async fn start() -> Self {
        let server = Self::default();
        let shared = server.clone();
        let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let body = String::from_utf8_lossy(&body).into_owned();
            shared.seen.lock().unwrap().push(Seen { line: format!("{method} {uri}"), headers, body });
            let answer = shared.answers.lock().unwrap().pop_front();
            match answer {
                Some(answer) => answer,
                None => std::future::pending().await,
            }
        };
        Self { url: serve(Router::new().fallback(handle)).await, ..server }
    }

    pub fn answer(&self, status: u16, body: impl ToString) -> &Self {
        self.answers.lock().unwrap().push_back(Response::builder().status(status).body(body.to_string()).unwrap());
        self
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> &Self {
        self.answers.lock().unwrap().back_mut().unwrap().headers_mut().insert(name, value.parse().unwrap());
        self
    }

    /// The requests since the last look, which must be that many.
    #[track_caller]
    pub fn took<const N: usize>(&self) -> [Seen; N] {
        let seen = std::mem::take(&mut *self.seen.lock().unwrap());
        seen.try_into().unwrap()
    }
}

type Audited = (String, Option<u16>);

pub struct Fixture {
    files: TempDir,
    secrets: Arc<Mutex<BTreeMap<String, Secret>>>,
    pub api: kube::Api<Secret>,
    audited: Arc<Mutex<Vec<Audited>>>,
}

impl Fixture {
    pub async fn new() -> Self {
        #[expect(deprecated, reason = "ring needs only a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let secrets = Arc::<Mutex<BTreeMap<String, Secret>>>::default();
        let shared = secrets.clone();
        let get = move |Path(name): Path<String>| async move {
            match shared.lock().unwrap().get(&name) {
                Some(secret) => (StatusCode::OK, json!(secret).to_string()),
                None => {
                    (StatusCode::NOT_FOUND, json!({"status": "Failure", "reason": "NotFound", "code": 404}).to_string())
                }
            }
        };
        let url =
            serve(Router::new().route("/api/v1/namespaces/haulout/secrets/{name}", axum::routing::get(get))).await;
        let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
        let api = kube::Api::namespaced(client, "haulout");
        Self { files: TempDir::new().unwrap(), secrets, api, audited: Arc::default() }
    }

    pub fn path(&self, name: &str) -> String {
        self.files.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn file(&self, name: &str, content: impl ToString) -> String {
        std::fs::write(self.path(name), content.to_string()).unwrap();
        self.path(name)
    }

    pub fn secret(&self, name: &str, keys: &[(&str, &str)]) {
        let data = keys.iter().map(|&(key, value)| (key.to_owned(), ByteString(value.into()))).collect();
        let mut secret = Secret { data: Some(data), ..Secret::default() };
        secret.metadata.resource_version = Some(format!("{keys:?}"));
        self.secrets.lock().unwrap().insert(name.to_owned(), secret);
    }

    pub fn providers(&self, environment: Environment) -> Providers {
        let audited = self.audited.clone();
        let audit =
            move |method: &str, url: &str, status| audited.lock().unwrap().push((format!("{method} {url}"), status));
        Providers::new(self.api.clone(), Arc::new(audit), environment)
    }

    pub fn provider(&self, settings: Value, vars: &[(&str, &str)]) -> Arc<dyn Provider> {
        self.provider_in(Environment::loopback(vars), settings)
    }

    pub fn provider_in(&self, environment: Environment, settings: Value) -> Arc<dyn Provider> {
        self.providers(environment).get(&serde_json::from_value(settings).unwrap()).unwrap()
    }

    /// The writes since the last look.
    pub fn audited(&self) -> Vec<Audited> {
        std::mem::take(&mut self.audited.lock().unwrap())
    }
}

pub fn machine(provider_id: &str) -> Machine {
    Machine { node: "gpu-1".to_owned(), provider_id: provider_id.to_owned(), system_uuid: String::new() }
}

/// A self-signed certificate for 127.0.0.1, and its key.
pub fn certificate() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

pub type Kind = fn(String) -> Error;

/// The [`Kind`] that asks for a wait of so many seconds.
pub fn throttled<const SECONDS: u64>(cause: String) -> Error {
    Error::Throttled { cause, wait: Duration::from_secs(SECONDS) }
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Error>, kind: Kind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error, kind(error.to_string()));
    assert!(error.to_string().contains(words), "{error:?} lacks {words:?}");
}
