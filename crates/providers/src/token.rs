//! OAuth access tokens, kept until shortly before they expire.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use crate::Error;
use crate::http::{ErrorBody, Http, Reply, finish, text};

const MARGIN: Duration = Duration::from_secs(120);
const MAX_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Token {
    pub secret: String,
    pub lifetime: Duration,
}

/// Why there is no token. A token service that says no may yet be put right, so nothing here is final.
pub struct NoToken(Error);

impl From<String> for NoToken {
    fn from(why: String) -> Self {
        Self(Error::Busy(why))
    }
}

impl From<&str> for NoToken {
    fn from(why: &str) -> Self {
        why.to_owned().into()
    }
}

#[derive(Default)]
pub struct TokenCache {
    kept: Mutex<Option<(String, Instant)>>,
    /// A wave of repairs makes one request.
    fetching: tokio::sync::Mutex<()>,
}

impl TokenCache {
    pub async fn get(&self, cloud: &str, fetch: impl Future<Output = Result<Token, NoToken>>) -> Result<String, Error> {
        let _turn = self.fetching.lock().await;
        let now = Instant::now();
        if let Some((secret, _)) = self.kept.lock().as_ref().filter(|(_, until)| now < *until) {
            return Ok(secret.clone());
        }
        let token = fetch.await.map_err(|NoToken(why)| {
            let cause = format!("cannot get {cloud} credentials: {why}");
            match why {
                Error::Throttled { wait, .. } => Error::Throttled { cause, wait },
                _ => Error::Busy(cause),
            }
        })?;
        *self.kept.lock() = Some((token.secret.clone(), now + token.lifetime.min(MAX_LIFETIME).saturating_sub(MARGIN)));
        Ok(token.secret)
    }

    pub fn forget_if_rejected(&self, reply: &Reply) {
        if reply.status == StatusCode::UNAUTHORIZED {
            *self.kept.lock() = None;
        }
    }
}

/// Asks a token service, and returns its JSON.
pub async fn ask(http: &Http, request: RequestBuilder) -> Result<Value, NoToken> {
    let request = finish(request).map_err(NoToken)?;
    let who = request.url().origin().ascii_serialization();
    let reply = http.read(request).await.map_err(NoToken)?;
    let body = reply.json();
    if reply.status.is_success() {
        return Ok(body);
    }
    // Only the fields that are meant for people, since the rest might echo a credential.
    let message = [text(&body, "/error_description"), text(&body, "/error/message")].concat();
    let error_body = ErrorBody { code: text(&body, "/error").to_owned(), message, ..ErrorBody::default() };
    Err(NoToken(reply.failed_read(&who, &error_body)))
}

/// Asks for a token in the form of RFC 6749.
pub async fn fetch(http: &Http, request: RequestBuilder) -> Result<Token, NoToken> {
    let body = ask(http, request).await?;
    // Azure's metadata service gives the number as a string.
    let seconds = body["expires_in"].as_u64().or_else(|| text(&body, "/expires_in").parse().ok());
    Token::new(text(&body, "/access_token"), Duration::from_secs(seconds.unwrap_or(0)))
}

impl Token {
    pub fn new(secret: &str, lifetime: Duration) -> Result<Self, NoToken> {
        if secret.is_empty() {
            return Err("the answer holds no access token".into());
        }
        Ok(Self { secret: secret.to_owned(), lifetime })
    }
}
