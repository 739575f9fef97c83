//! OAuth2's client-credentials grant, with one token shared by all requests.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::{Options, transport};

const MAX_ANSWER_BYTES: usize = 64 * 1024;
/// Also stands in where the server names no lifetime.
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const EARLY: Duration = Duration::from_secs(60);

pub struct Tokens {
    client: Client,
    url: Url,
    id: String,
    secret_file: PathBuf,
    scope: Option<String>,
    cached: Mutex<Option<Token>>,
}

struct Token {
    value: String,
    renew_at: Instant,
}

impl Tokens {
    pub fn new(options: &Options, client: Client) -> Result<Option<Self>> {
        let Some(url) = options.cloudevents_token_url.clone() else { return Ok(None) };
        let id = options.cloudevents_client_id.clone().context("give --cloudevents-client-id")?;
        let secret_file =
            options.cloudevents_client_secret_file.clone().context("give --cloudevents-client-secret-file")?;
        transport::secret(&secret_file)?;
        Ok(Some(Self { client, url, id, secret_file, scope: options.cloudevents_scope.clone(), cached: None.into() }))
    }

    /// Naming the `rejected` token lets ten requests that all met a 401 share one renewal.
    pub async fn get(&self, rejected: Option<&str>) -> Result<String> {
        let mut cached = self.cached.lock().await;
        let usable = cached.take().filter(|token| Instant::now() < token.renew_at && Some(&*token.value) != rejected);
        let token = match usable {
            Some(token) => token,
            None => self.fetch().await.with_context(|| format!("cannot get a token from {}", self.url))?,
        };
        Ok(cached.insert(token).value.clone())
    }

    async fn fetch(&self) -> Result<Token> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let secret = transport::secret(&self.secret_file)?;
        let post =
            |[id, secret]: [&str; 2]| self.client.post(self.url.clone()).basic_auth(id, Some(secret)).form(&form);
        // RFC 6749, section 2.3.1.
        let plain = [self.id.as_str(), &secret];
        let encoded = plain.map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
        let mut response = post([&encoded[0], &encoded[1]]).send().await?;
        // Some servers do not decode them.
        if encoded != plain && matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED) {
            response = post(plain).send().await?;
        }
        let status = response.status();
        let answer = transport::read_up_to(response, MAX_ANSWER_BYTES).await?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        // The rest of the answer could echo the secret.
        let code: String = answer["error"].as_str().unwrap_or_default().chars().take(64).collect();
        ensure!(status.is_success(), "it answered {status} {code:?}; check the client's ID, secret and scope");
        let value = answer["access_token"].as_str().filter(|token| !token.is_empty());
        let value = value.context("its answer has no access_token; check --cloudevents-token-url")?.to_owned();
        Ok(Token { value, renew_at: Instant::now() + usable_for(&answer["expires_in"]) })
    }
}

/// Some servers quote the number.
fn usable_for(expires_in: &Value) -> Duration {
    let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let lifetime = lifetime.unwrap_or(MAX_LIFETIME).min(MAX_LIFETIME);
    lifetime - EARLY.min(lifetime / 2)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires() {
        let lifetimes = [json!(3600), json!("3600"), json!(30), json!(0), json!(null), json!(-1), json!(1e300)];
        let seconds = lifetimes.map(|expires_in| usable_for(&expires_in).as_secs());
        assert_eq!(seconds, [3540, 3540, 15, 0, 86_340, 86_340, 86_340]);
    }
}
