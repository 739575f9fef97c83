//! HTTP that sends each request once, and knows whether it can have arrived.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, ClientBuilder, Method, Request, RequestBuilder, StatusCode, Url};
use serde_json::Value;

use crate::retry::{Retry, USUAL_WAIT, retry_after, throttled};
use crate::{Audit, Environment, Error, MAX_REQUEST_ID, describe, excerpt};

const MAX_BODY: usize = 1 << 20;

pub enum Trust {
    System,
    Only(Vec<Certificate>),
    Anyone,
}

#[derive(Clone)]
pub struct Http {
    https: Client,
    /// Never through a proxy: plain HTTP is for metadata services, which answer whoever connects.
    plain: Client,
    audit: Audit,
    pub environment: Arc<Environment>,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// What a provider's error body says.
#[derive(Default)]
pub struct ErrorBody {
    pub code: String,
    pub message: String,
    pub retry: Retry,
}

enum Failure {
    NotSent(String),
    Lost(String),
}

impl Http {
    /// Obeys HTTPS_PROXY.
    pub fn for_cloud(environment: &Arc<Environment>, audit: &Audit) -> Result<Self, Error> {
        let direct = Self::direct(environment, audit, Trust::Only(Vec::new()))?;
        if environment.loopback_only {
            return Ok(direct);
        }
        Ok(Self { https: build(builder(environment))?, ..direct })
    }

    pub fn direct(environment: &Arc<Environment>, audit: &Audit, trust: Trust) -> Result<Self, Error> {
        let builder = builder(environment).no_proxy();
        let client = build(match trust {
            Trust::System => builder,
            Trust::Only(authorities) => builder.tls_certs_only(authorities),
            Trust::Anyone => builder.tls_danger_accept_invalid_certs(true),
        })?;
        Ok(Self { https: client.clone(), plain: client, audit: audit.clone(), environment: environment.clone() })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.plain.request(method, url)
    }

    /// Sends a request that changes no machine. Callers bound its time, with [`Environment::reading`].
    pub async fn read(&self, request: Request) -> Result<Reply, Error> {
        let place = place(request.url());
        let reply = self.exchange(request).await;
        reply.map_err(|(Failure::NotSent(why) | Failure::Lost(why))| Error::Busy(format!("cannot ask {place}: {why}")))
    }

    pub async fn write(&self, request: Request) -> Result<Reply, Error> {
        let place = place(request.url());
        let mut entry = AuditEntry::new(&self.audit, request.method().clone(), request.url().to_string());
        let limit = self.environment.time_limit;
        let reply = tokio::time::timeout(limit, self.exchange(request)).await;
        let reply = reply.unwrap_or_else(|_| Err(Failure::Lost(format!("no answer in {limit:?}"))));
        entry.status = reply.as_ref().ok().map(|reply| reply.status.as_u16());
        reply.map_err(|failure| match failure {
            Failure::NotSent(why) => Error::Busy(format!("cannot reach {place}: {why}")),
            Failure::Lost(why) => Error::Unknown(format!("{place} may have acted: {why}")),
        })
    }

    async fn exchange(&self, request: Request) -> Result<Reply, Failure> {
        self.environment.admit(request.url()).map_err(Failure::NotSent)?;
        let client = if request.url().scheme() == "https" { &self.https } else { &self.plain };
        let failure = |error: reqwest::Error| {
            let kind = if error.is_connect() { Failure::NotSent } else { Failure::Lost };
            kind(describe(&error.without_url()))
        };
        let mut response = client.execute(request).await.map_err(failure)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if body.len() + chunk.len() > MAX_BODY {
                return Err(Failure::Lost(format!("the answer is over {MAX_BODY} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status: response.status(), headers: response.headers().clone(), body })
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Http")
    }
}

fn builder(environment: &Environment) -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("haulout/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(environment.connect_limit())
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        // A write on a kept connection that has died could not be told from one that landed.
        .pool_max_idle_per_host(0)
}

fn build(builder: ClientBuilder) -> Result<Client, Error> {
    builder.build().map_err(|error| {
        Error::Busy(format!("cannot set up TLS: {}; check the certificate authorities", describe(&error)))
    })
}

pub fn finish(request: RequestBuilder) -> Result<Request, Error> {
    request.build().map_err(|error| Error::Busy(format!("cannot make the request: {}", describe(&error.without_url()))))
}

pub fn parse_url(text: &str) -> Result<Url, Error> {
    Url::parse(text).map_err(|error| Error::Refused(format!("the endpoint {:?} is no URL: {error}", excerpt(text))))
}

/// Appends segments, escaped, so that none can reach past its place.
pub fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// Resolves a link that a server gave. One to another server is not followed, since our credentials would go with it.
pub fn follow(base: &Url, link: &str) -> Option<Url> {
    let url = base.join(link).ok()?;
    (link.len() <= MAX_REQUEST_ID && url.origin() == base.origin() && url.username().is_empty()).then_some(url)
}

pub fn path_and_query(url: &Url) -> String {
    url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path()))
}

fn place(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// A string in a JSON document, or nothing.
pub fn text<'a>(document: &'a Value, pointer: &str) -> &'a str {
    document.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

impl Reply {
    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn explain(&self, who: &str, error_body: &ErrorBody) -> String {
        let detail = excerpt(&format!("{} {}", error_body.code, error_body.message));
        format!("{who} answered {}{}{detail}", self.status, if detail.is_empty() { "" } else { ": " })
    }

    /// What the answer to a write means. A 5xx may come after the work was done, or from a proxy that gave up waiting.
    pub fn verdict(&self, who: &str, error_body: impl FnOnce(&Self) -> ErrorBody) -> Result<(), Error> {
        if self.status.is_success() {
            return Ok(());
        }
        let error_body = error_body(self);
        let cause = self.explain(who, &error_body);
        let is_turned_away = error_body.retry != Retry::Unsaid || self.status == StatusCode::TOO_MANY_REQUESTS;
        if is_turned_away {
            return Err(self.later(cause, error_body.retry));
        }
        let kind = match self.status.as_u16() {
            401 => Error::Busy,
            // Proxies answer so for a request that they passed on and then gave up.
            408 | 499 => Error::Unknown,
            400..500 => Error::Refused,
            _ => Error::Unknown,
        };
        Err(kind(cause))
    }

    /// What a failed answer to a read means. A read has no effect, so even a 5xx may say when to ask again.
    pub fn failed_read(&self, who: &str, error_body: &ErrorBody) -> Error {
        self.later(self.explain(who, error_body), error_body.retry)
    }

    /// The answer for an operation that is still running, which may say when to ask about it next.
    pub fn unfinished(&self, what: &str) -> Result<bool, Error> {
        self.retry_after().map_or(Ok(false), |wait| Err(throttled(format!("{what} has not finished"), wait)))
    }

    /// The error for a request that is known to have done nothing.
    fn later(&self, cause: String, retry: Retry) -> Error {
        let known = match retry {
            Retry::After(wait) => Some(wait),
            _ => (self.status == StatusCode::TOO_MANY_REQUESTS).then_some(USUAL_WAIT),
        };
        match self.retry_after().or(known) {
            Some(wait) => throttled(cause, wait),
            None => Error::Busy(cause),
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        retry_after(self.header("retry-after")?, self.header("date"), Timestamp::now())
    }
}

/// Reports a write when dropped, so that one whose future is cancelled is reported too.
pub struct AuditEntry<'a> {
    audit: &'a Audit,
    method: Method,
    url: String,
    pub status: Option<u16>,
}

impl<'a> AuditEntry<'a> {
    pub fn new(audit: &'a Audit, method: Method, url: String) -> Self {
        Self { audit, method, url, status: None }
    }
}

impl Drop for AuditEntry<'_> {
    fn drop(&mut self) {
        (self.audit)(self.method.as_str(), &self.url, self.status);
    }
}
