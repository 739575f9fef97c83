//! Options, entries and a web server that tests share.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use clap::Parser;
use haulout_export::{Entry, Options, RolloutEntry, Sinks};
use haulout_health::HealthEvent;
use prometheus_client::registry::Registry;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;
use tokio::net::TcpListener;

pub const AWKWARD: &str = "a \"b\" 'c'); DROP TABLE x; --\n{{ .d }} \\u0000 $1 \0 é🛥";

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    history: Options,
}

/// Flags are separated by spaces.
pub fn options(flags: &str) -> Result<Options, clap::Error> {
    Cli::try_parse_from(["haulout"].into_iter().chain(flags.split_whitespace())).map(|cli| cli.history)
}

pub fn sinks(flags: &str) -> Sinks {
    Sinks::new(&options(flags).unwrap()).unwrap()
}

/// Writes a file, and gives its path.
pub fn file(folder: &Path, name: &str, content: &str) -> String {
    std::fs::write(folder.join(name), content).unwrap();
    folder.join(name).display().to_string()
}

pub fn id(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

pub fn entry(number: usize, event: HealthEvent) -> Entry {
    Entry::Health { id: id(number), received: "2026-08-20T12:00:05Z".parse().unwrap(), event }
}

pub fn saying(number: usize, message: &str) -> Entry {
    entry(number, HealthEvent { node_name: "gpu-1".into(), message: message.into(), ..HealthEvent::default() })
}

pub fn rollout(name: &str) -> RolloutEntry {
    RolloutEntry {
        node_name: "gpu-1".into(),
        node_uid: "node-uid".into(),
        rollout: name.into(),
        revision: "1111111111".into(),
        packages: "sysctl:1.0.0".into(),
        began: "2026-12-01T10:00:00Z".parse().unwrap(),
        ended: "2026-12-01T10:01:00Z".parse().unwrap(),
        cordoned: false,
        failure: None,
    }
}

/// The entries published and refused, and the failed tries.
pub fn counts(sinks: &Sinks, sink: &str) -> [u64; 3] {
    let (mut registry, mut text) = (Registry::default(), String::new());
    sinks.register_metrics(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    [("events_published", r#",status="success""#), ("events_published", r#",status="failure""#), ("publish_errors", "")]
        .map(|(name, status)| {
            let series = format!("health_events_exporter_{name}_total{{sink=\"{sink}\"{status}}} ");
            text.lines().find_map(|line| line.strip_prefix(&series)).expect(&text).parse().unwrap()
        })
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// In PEM: an authority, and a certificate for `localhost` that it signed.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

pub fn certificates() -> Certificates {
    #[allow(deprecated, reason = "it is the provider that the product uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    Certificates { authority: authority.pem(), certificate: certificate.pem(), key: key.serialize_pem() }
}

#[derive(Clone)]
pub struct Request {
    pub path: String,
    headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Every answer has a `Location`, which leads to `/elsewhere`.
    pub async fn start(answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        let handle = move |uri: Uri, headers, body| async move {
            let request = Request { path: uri.path().to_owned(), headers, body };
            let (status, body) = answer(&request);
            requests.lock().unwrap().push(request);
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], body)
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        server
    }

    pub async fn accepting() -> Self {
        Self::start(|_| (202, String::new())).await
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
