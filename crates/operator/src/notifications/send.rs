//! One POST. The address is a credential, so no part of it is in any error.

#[cfg(test)]
mod tests;

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use haulout_health::text::one_line;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Client, Response, Url, redirect};
use serde::Serialize;

pub const POST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// Slack answers with one word, such as `channel_is_archived`.
const MAX_WORD: usize = 64;

/// It has no `Debug`, so that it cannot be logged.
pub struct Address {
    url: Url,
    token: Option<String>,
    authorities: Option<Vec<Certificate>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, retry_after: None }
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// In seconds, or as a date.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now).try_into().ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(MAX_RETRY_AFTER))
}

impl Address {
    pub fn of(secret: &Secret, allows_http: bool) -> Result<Self, String> {
        let get = |key| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).trim().to_owned());
        let url = get("url").ok_or("the Secret has no key url; add it")?;
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("the Secret's url is no web address; write one that starts with https://")?;
        if url.scheme() == "http" && !is_loopback(&url) && !allows_http {
            return Err("the Secret's url would go in the clear; use https://, or give the operator \
                        --allow-insecure-credentials"
                .to_owned());
        }
        let authorities = get("ca.crt").map(|pem| Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default());
        if authorities.as_ref().is_some_and(Vec::is_empty) {
            return Err("the Secret's ca.crt holds no PEM certificate; fix it, or remove it".to_owned());
        }
        Ok(Self { url, token: get("token").filter(|token| !token.is_empty()), authorities })
    }

    /// Messages are rare, and the Secret may change between two, so each has a client of its own.
    fn client(&self, time_limit: Duration) -> reqwest::Result<Client> {
        let is_plain = self.url.scheme() == "http";
        let mut client = Client::builder()
            .user_agent(concat!("haulout/", env!("CARGO_PKG_VERSION")))
            .timeout(time_limit)
            .retry(reqwest::retry::never())
            .redirect(redirect::Policy::none());
        // A proxy would see the whole of a plain address.
        if is_plain || is_loopback(&self.url) {
            client = client.no_proxy();
        }
        match self.authorities.clone().or(is_plain.then(Vec::new)) {
            Some(authorities) => client.tls_certs_only(authorities).build(),
            None => client.build(),
        }
    }

    pub async fn post(&self, body: &impl Serialize, time_limit: Duration) -> Result<(), Failure> {
        let unanswered = |error: reqwest::Error| match error.is_timeout() {
            true => format!("it did not answer in {time_limit:?}"),
            false => format!("cannot reach it: {}", self.describe(&error.without_url())),
        };
        let mut request = self.client(time_limit).map_err(unanswered)?.post(self.url.clone()).json(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(unanswered)?;
        let (status, retry_after) = (response.status(), retry_after(response.headers(), Timestamp::now()));
        let detail = match status {
            _ if status.is_success() => return Ok(()),
            _ if status.is_redirection() => ", and no redirect is followed; use the final address".to_owned(),
            _ => self.word(response).await.map(|word| format!(": {word}")).unwrap_or_default(),
        };
        Err(Failure { cause: format!("it answered {status}{detail}"), retry_after })
    }

    /// An error page may quote the request, so only an answer like Slack's is shown.
    async fn word(&self, mut response: Response) -> Option<String> {
        let word = response.chunk().await.ok()?.filter(|chunk| (1..=MAX_WORD).contains(&chunk.len()))?;
        let word = str::from_utf8(&word).ok().filter(|it| it.bytes().all(|c| c.is_ascii_lowercase() || c == b'_'))?;
        let is_quoted = self.url.as_str().contains(word) || self.token.iter().any(|token| token.contains(word));
        (!is_quoted).then(|| word.to_owned())
    }

    /// The innermost cause. That of a wrong certificate goes on to name the host, which some services keep secret.
    fn describe(&self, error: &reqwest::Error) -> String {
        let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        // Its details also hold the time, which would make each attempt a change to store.
        let cause = cause.split(": verification time").next().unwrap_or_default();
        one_line(&cause.split(';').next().unwrap_or_default().replace(host, "HOST"), 200)
    }
}
