//! The way from each operator and agent to the sandbox's API server, and what can go wrong on it.
//!
//! Each process has its own proxy on loopback, which holds its credentials. So the audit log still tells them apart.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use anyhow::Result;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use fastrand::Rng;
use futures::{StreamExt, stream};
use haulout_sandbox::{AGENTS, OPERATORS, Sandbox};
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// The share of requests that a trouble strikes. Some must pass, or a step's later requests would never be reached.
const SHARE: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Watches deliver nothing. When the trouble ends they get 410 Gone, so what they missed is never replayed.
    ExpiredWatches,
    /// The same, but only of `NodeReport`s.
    LateReports,
    /// Somebody else edits an object just before an update of it, so the 409 is the API server's own.
    Conflicts,
    /// Every eviction gets 409, as when others keep updating the pod's PodDisruptionBudget.
    BusyDisruptionBudgets,
    /// Any request may get 429, and go no further.
    Throttling,
    /// A write lands, and its sender gets 504, or silence and then a broken connection.
    LostReplies,
}

#[derive(Clone, Copy)]
pub enum Party {
    Operator,
    Agent,
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    trouble: watch::Sender<Option<Trouble>>,
    /// By party, since the trouble began. Leases and Events are struck too, but show little, so they are not counted.
    strikes: Mutex<[usize; 2]>,
    /// Told of each write that an operator has made of the others, before the operator is.
    operator_writes: watch::Sender<()>,
    rng: Mutex<Rng>,
    longest_silence: f64,
    admin: Client,
}

/// Serves until it is dropped.
pub struct Proxy {
    pub kubeconfig: PathBuf,
    _server: AbortOnDropHandle<io::Result<()>>,
}

#[derive(Clone)]
struct Link {
    network: Arc<Shared>,
    party: Party,
    upstream: Client,
}

impl Network {
    pub fn new(admin: Client, seed: u64, longest_silence: f64) -> Self {
        let (trouble, strikes, operator_writes) = Default::default();
        let rng = Mutex::new(Rng::with_seed(seed));
        Self(Arc::new(Shared { trouble, strikes, operator_writes, rng, longest_silence, admin }))
    }

    pub async fn connect(&self, sandbox: &Sandbox, user: &str, party: Party) -> Result<Proxy> {
        let identity = sandbox.identity(user, [OPERATORS, AGENTS][party as usize])?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut config: Value = serde_json::from_slice(&fs::read(&identity.kubeconfig)?)?;
        config["clusters"][0]["cluster"]["server"] = format!("http://{}", listener.local_addr()?).into();
        let kubeconfig = identity.kubeconfig.with_extension("proxied");
        fs::write(&kubeconfig, config.to_string())?;

        let link = Link { network: self.0.clone(), party, upstream: identity.client };
        let server = axum::serve(listener, axum::Router::new().fallback(relay).with_state(link));
        Ok(Proxy { kubeconfig, _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())) })
    }

    pub fn begin(&self, trouble: Trouble) {
        *self.0.strikes.lock().unwrap() = [0; 2];
        self.0.trouble.send_replace(Some(trouble));
    }

    pub fn end(&self) {
        self.0.trouble.send_replace(None);
    }

    /// How often the trouble has struck operators, and agents.
    pub fn strikes(&self) -> [usize; 2] {
        *self.0.strikes.lock().unwrap()
    }

    /// Returns as an operator's write lands, which is the worst moment for it to stop.
    pub async fn next_operator_write(&self) {
        self.0.operator_writes.subscribe().changed().await.expect("the sender lives in self");
    }
}

/// An API server that cannot be reached is, to the client, a broken connection.
async fn relay(State(link): State<Link>, request: Request) -> Response {
    link.relay(request).await.unwrap_or_else(|_| broken())
}

impl Link {
    async fn relay(&self, request: Request) -> Result<Response> {
        let (head, body) = request.into_parts();
        let (path, is_write) = (head.uri.path(), head.method != Method::GET);
        let matters = !path.contains("/leases") && !path.contains("/events");
        let mut rng = self.network.rng.lock().unwrap().fork();
        let trouble =
            self.network.trouble.borrow().filter(|it| *it == Trouble::BusyDisruptionBudgets || rng.f64() < SHARE);
        match trouble {
            Some(Trouble::Throttling) => {
                self.strike(matters);
                return Ok(refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"));
            }
            Some(Trouble::Conflicts | Trouble::BusyDisruptionBudgets) if path.ends_with("/eviction") => {
                self.strike(matters);
                return Ok(refusal(StatusCode::CONFLICT, "Conflict"));
            }
            Some(Trouble::Conflicts) if [Method::PUT, Method::PATCH].contains(&head.method) => {
                self.meddle(path.trim_end_matches("/status"), rng.u32(..)).await?;
            }
            _ => {}
        }

        let mut request = Request::builder().method(&head.method).uri(&head.uri);
        for (name, value) in head.headers.iter().filter(|(name, _)| [ACCEPT, CONTENT_TYPE].contains(name)) {
            request = request.header(name, value);
        }
        let request = request.body(to_bytes(body, usize::MAX).await?.into())?;
        let (reply, body) = self.upstream.send(request).await?.into_parts();
        let has_landed = is_write && reply.status.is_success();
        if has_landed && matters && matches!(self.party, Party::Operator) {
            self.network.operator_writes.send_replace(());
        }
        match trouble {
            Some(Trouble::Conflicts) if reply.status == StatusCode::CONFLICT => self.strike(matters),
            Some(Trouble::LostReplies) if has_landed => {
                self.strike(matters);
                if rng.bool() {
                    return Ok(refusal(StatusCode::GATEWAY_TIMEOUT, "Timeout"));
                }
                tokio::time::sleep(Duration::from_secs_f64(rng.f64().powi(3) * self.network.longest_silence)).await;
                return Ok(broken());
            }
            _ => {}
        }
        let is_watch = reply.status.is_success() && head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let is_of_reports = path.ends_with("/nodereports");
        let body = if is_watch { self.clone().expirable(Body::new(body), is_of_reports) } else { Body::new(body) };
        Ok((reply.status, [(CONTENT_TYPE, "application/json")], body).into_response())
    }

    fn strike(&self, matters: bool) {
        self.network.strikes.lock().unwrap()[self.party as usize] += usize::from(matters);
    }

    async fn meddle(&self, path: &str, mark: u32) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"example.com/meddled": mark.to_string()}}});
        let request = Request::patch(path).header(CONTENT_TYPE, "application/merge-patch+json");
        self.network.admin.send(request.body(patch.to_string().into_bytes().into())?).await?;
        Ok(())
    }

    /// Passes a watch on, until an event arrives while watches expire.
    fn expirable(self, watch: Body, is_of_reports: bool) -> Body {
        let silences = move |trouble: &Option<Trouble>| {
            *trouble == Some(Trouble::ExpiredWatches) || is_of_reports && *trouble == Some(Trouble::LateReports)
        };
        let start = Some((self, watch.into_data_stream(), true));
        Body::from_stream(stream::unfold(start, move |state| async move {
            let (link, mut chunks, is_between_events) = state?;
            let chunk = chunks.next().await?;
            let mut trouble = link.network.trouble.subscribe();
            if is_between_events && silences(&trouble.borrow()) {
                link.strike(true);
                drop(trouble.wait_for(|trouble| !silences(trouble)).await);
                let expiry = json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")});
                return Some((Ok(Bytes::from(format!("{expiry}\n"))), None));
            }
            let is_between_events = chunk.as_ref().is_ok_and(|chunk| chunk.ends_with(b"\n"));
            Some((chunk, Some((link, chunks, is_between_events))))
        }))
    }
}

fn status(code: StatusCode, reason: &str) -> Value {
    let message = format!("injected: {reason}");
    json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message})
}

fn refusal(code: StatusCode, reason: &str) -> Response {
    (code, [(CONTENT_TYPE, "application/json"), (RETRY_AFTER, "1")], status(code, reason).to_string()).into_response()
}

/// A body that fails makes the server drop the connection.
fn broken() -> Response {
    Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("injected"))])).into_response()
}
