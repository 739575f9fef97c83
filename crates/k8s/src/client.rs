//! Requests to the API server, each with a time limit, and what their failures mean.

use std::sync::Arc;
use std::time::Duration;

use easy_ext::ext;
use haulout_controller::ErrorKind;
use jiff::SignedDuration;
use k8s_openapi::NamespaceResourceScope;
use kube::core::Status;
use kube::{Api, Client, Resource};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// How much of a server's words goes into a status, in characters.
pub const CAUSE_LIMIT: usize = 500;
const NOT_LEADING: &str = "the Lease has not been renewed in time";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {}", .status.message)]
    Refused { action: &'static str, status: Box<Status> },
    #[error("cannot {action}: {cause}")]
    Unanswered { action: &'static str, cause: String },
    #[error("cannot {action}: {NOT_LEADING}")]
    NotLeading { action: &'static str },
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.code),
            _ => None,
        }
    }
}

impl From<Error> for haulout_controller::Error {
    fn from(error: Error) -> Self {
        let (kind, action, cause) = match error {
            Error::Refused { action, status } => (kind_of(&status), action, status.message),
            Error::Unanswered { action, cause } => (ErrorKind::Unanswered, action, cause),
            Error::NotLeading { action } => (ErrorKind::Unanswered, action, NOT_LEADING.to_owned()),
        };
        Self { kind, action, cause: haulout_health::text::one_line(&cause, CAUSE_LIMIT) }
    }
}

fn kind_of(refusal: &Status) -> ErrorKind {
    match refusal.code {
        CONFLICT => ErrorKind::Conflict,
        TOO_MANY_REQUESTS if concerns_one_object(refusal) => ErrorKind::Refused,
        TOO_MANY_REQUESTS => {
            let seconds = refusal.details.as_ref().map_or(0, |details| details.retry_after_seconds);
            ErrorKind::Overloaded(SignedDuration::from_secs(seconds.clamp(1, 30).into()))
        }
        // An API server that has just started refuses every right until it has read the roles. Only the words of that
        // 403 differ from a webhook's.
        FORBIDDEN if refusal.message.contains("cannot create resource") => ErrorKind::Refused,
        BAD_REQUEST | FORBIDDEN | NOT_FOUND | TOO_LARGE | INVALID => ErrorKind::Invalid,
        // A proxy or the API server has stopped waiting, and the write may yet be stored.
        BAD_GATEWAY | GATEWAY_TIMEOUT => ErrorKind::Unanswered,
        INTERNAL if ["etcdserver:", "rpc error:"].iter().any(|it| refusal.message.contains(it)) => {
            ErrorKind::Unanswered
        }
        _ => ErrorKind::Refused,
    }
}

/// A PodDisruptionBudget refuses an eviction with 429, and so do webhooks such as KubeVirt's.
fn concerns_one_object(refusal: &Status) -> bool {
    refusal.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "DisruptionBudget")
        || refusal.message.starts_with("admission webhook ")
}

#[ext(Outcome)]
impl<T> Result<T, Error> {
    /// Turns a refusal with one of `codes` into `None`.
    pub fn unless(self, codes: &[u16]) -> Result<Option<T>, Error> {
        match self {
            Err(error) if error.code().is_some_and(|code| codes.contains(&code)) => Ok(None),
            other => other.map(Some),
        }
    }
}

const BAD_REQUEST: u16 = 400;
pub const FORBIDDEN: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const CONFLICT: u16 = 409;
const TOO_LARGE: u16 = 413;
pub const INVALID: u16 = 422;
const TOO_MANY_REQUESTS: u16 = 429;
const INTERNAL: u16 = 500;
const BAD_GATEWAY: u16 = 502;
const GATEWAY_TIMEOUT: u16 = 504;

/// A connection that cannot write.
#[derive(Clone)]
pub struct Reader {
    pub client: Client,
    /// The operator's.
    pub namespace: Arc<str>,
    pub time_limit: Duration,
}

impl Reader {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), time_limit: REQUEST_TIMEOUT }
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// In the operator's namespace.
    pub fn own<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn read<T>(
        &self,
        action: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout(self.time_limit, request).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(kube::Error::Api(status))) => Err(Error::Refused { action, status }),
            Ok(Err(error)) => Err(Error::Unanswered { action, cause: error.to_string() }),
            Err(_) => Err(Error::Unanswered { action, cause: "the API server did not answer".to_owned() }),
        }
    }
}

#[cfg(test)]
#[test]
fn a_timeout_is_no_proof_that_a_write_had_no_effect() {
    let kind = |code, message: &str| kind_of(&Status { code, message: message.into(), ..Status::default() });
    assert_eq!([kind(504, ""), kind(500, "etcdserver: request timed out")], [ErrorKind::Unanswered; 2]);
    assert_eq!(kind(500, "This pod has more than one PodDisruptionBudget"), ErrorKind::Refused);
}

#[cfg(test)]
#[test]
fn only_a_429_that_is_about_no_one_pod_is_an_overload() {
    let kind = |message: &str, details| {
        let status = serde_json::json!({"code": 429, "message": message, "details": details});
        kind_of(&serde_json::from_value(status).unwrap())
    };
    let budget = serde_json::json!({"causes": [{"reason": "DisruptionBudget", "message": "it needs 1 healthy pod"}]});
    let wait = || serde_json::json!({"retryAfterSeconds": 4});
    assert_eq!(kind("Cannot evict pod", budget), ErrorKind::Refused);
    assert_eq!(kind("admission webhook \"example.com\" denied the request", wait()), ErrorKind::Refused);
    assert_eq!(kind("Too many requests", wait()), ErrorKind::Overloaded(SignedDuration::from_secs(4)));
}
