//! Google Compute Engine.

mod identity;
mod logging;

use haulout_api::fleet_policy::GcpProvider;
use reqwest::{Method, Request, StatusCode, Url};

pub use self::logging::Logging;
use crate::http::{ErrorBody, Http, Reply, below, finish, parse_url, text};
use crate::retry::Retry;
use crate::token::TokenCache;
use crate::{Error, Machine, Provider, Signal, excerpt, intent_uuid, unconfirmed};

const WHO: &str = "Compute Engine";
/// These come as 403.
const THROTTLING: [&str; 2] = ["rateLimitExceeded", "userRateLimitExceeded"];
/// The instance is busy with another operation.
const TRY_LATER: [&str; 1] = ["resourceNotReady"];

pub struct Gcp {
    settings: GcpProvider,
    endpoint: Url,
    tokens: TokenCache,
    http: Http,
}

impl Gcp {
    pub fn new(settings: GcpProvider, http: Http) -> Result<Self, Error> {
        let endpoint = parse_url(settings.endpoint.as_deref().unwrap_or("https://compute.googleapis.com"))?;
        Ok(Self { settings, endpoint, tokens: TokenCache::default(), http })
    }

    /// The URLs of the machine's zone and of its instance.
    fn locate(&self, machine: &Machine) -> Result<(Url, Url), Error> {
        let malformed = || machine.bad_provider_id("gce://PROJECT/ZONE/INSTANCE");
        let path = machine.provider_id.strip_prefix("gce://").ok_or_else(malformed)?;
        let [project, zone, name] = path.splitn(4, '/').collect::<Vec<_>>()[..] else { return Err(malformed()) };
        // Old projects are named like example.com:training.
        if !(is_name(project, "-.:") && is_name(zone, "-") && is_name(name, "-")) {
            return Err(malformed());
        }
        machine.check_pin("project", self.settings.project.as_deref(), project)?;
        machine.check_pin("region", self.settings.region.as_deref(), zone.rsplit_once('-').ok_or_else(malformed)?.0)?;
        let zone = below(&self.endpoint, ["compute", "v1", "projects", project, "zones", zone]);
        let instance = below(&zone, ["instances", name]);
        Ok((zone, instance))
    }

    async fn request(&self, method: Method, url: Url) -> Result<Request, Error> {
        let token = self.tokens.get("Google Cloud", identity::token(&self.http)).await?;
        // Google's front end answers 411 to a POST without a length.
        finish(self.http.request(method, url).bearer_auth(token).header("content-length", 0))
    }

    /// None if there is no such thing.
    async fn get(&self, url: Url) -> Result<Option<Reply>, Error> {
        let reply = self.http.read(self.request(Method::GET, url).await?).await?;
        self.tokens.forget_if_rejected(&reply);
        match reply.status {
            StatusCode::OK => Ok(Some(reply)),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(reply.failed_read(WHO, &error_body(&reply))),
        }
    }
}

#[tonic::async_trait]
impl Provider for Gcp {
    async fn send(&self, signal: Signal, machine: &Machine, intent: &str) -> Result<String, Error> {
        let (_, instance) = self.locate(machine)?;
        let (method, mut url) = match signal {
            Signal::Reboot => (Method::POST, below(&instance, ["reset"])),
            Signal::Terminate => (Method::DELETE, instance),
        };
        url.query_pairs_mut().append_pair("requestId", &intent_uuid(intent));
        let request = self.http.environment.reading("getting Google Cloud credentials", self.request(method, url));
        let reply = self.http.write(request.await?).await?;
        self.tokens.forget_if_rejected(&reply);
        reply.verdict(WHO, error_body)?;
        Ok(excerpt(text(&reply.json(), "/name")))
    }

    async fn is_done(&self, signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error> {
        let (zone, instance) = self.locate(machine)?;
        let ask = async {
            if is_name(request_id, "-")
                && let Some(operation) = self.get(below(&zone, ["operations", request_id])).await?
            {
                return has_ended(&operation.json());
            }
            // The operation has expired, or its name never reached us.
            match signal {
                Signal::Reboot => Err(unconfirmed(WHO)),
                Signal::Terminate => Ok(self.get(instance).await?.is_none()),
            }
        };
        self.http.environment.reading("asking Compute Engine", ask).await
    }

    /// A reset does not wait for the guest.
    fn confirms_restart(&self) -> bool {
        true
    }
}

fn is_name(text: &str, punctuation: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 128 && text.starts_with(is_word) && text.chars().all(|c| is_word(c) || punctuation.contains(c))
}

/// DONE alone is not success.
fn has_ended(operation: &serde_json::Value) -> Result<bool, Error> {
    let is_done = text(operation, "/status") == "DONE";
    if is_done && !operation["error"].is_null() {
        let [code, message] =
            ["/error/errors/0/code", "/error/errors/0/message"].map(|at| excerpt(text(operation, at)));
        return Err(Error::Refused(format!("Compute Engine's operation failed: {code} {message}")));
    }
    Ok(is_done)
}

fn error_body(reply: &Reply) -> ErrorBody {
    let body = reply.json();
    let [code, message] = ["/error/errors/0/reason", "/error/message"].map(|at| text(&body, at).to_owned());
    let retry = if reply.status.is_client_error() { Retry::of(&code, &THROTTLING, &TRY_LATER) } else { Retry::Unsaid };
    ErrorBody { code, message, retry }
}
