//! Haulout's providers, which reboot and terminate machines from outside, and read the clouds' [`Notices`].
//!
//! One intent causes at most one reboot. So a provider prepares, which may fail freely, then makes one write, and says
//! by its [`Error`] whether that write can have landed.

mod aws;
mod azure;
mod environment;
mod gcp;
mod http;
mod notices;
mod plugin;
mod redfish;
mod registry;
mod secrets;
mod token;

use std::sync::Arc;

pub use self::environment::Environment;
pub use self::notices::{Notice, Notices};
pub use self::registry::Providers;

/// NVSentinel's plug-in protocol, both client and server.
pub mod proto {
    include!("../generated/nvidia.nvsentinel.janitor.v1alpha1.rs");
}

/// What a Node says of itself. Its kubelet chose all of this.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub node: String,
    pub provider_id: String,
    pub system_uuid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Reboot,
    Terminate,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Final, and nothing was done.
    #[error("{0}")]
    Refused(String),
    /// Certainly nothing was done. It may be sent again.
    #[error("{0}")]
    Busy(String),
    /// It may have acted, and is never sent again.
    #[error("{0}")]
    Unknown(String),
}

#[tonic::async_trait]
pub trait Provider: Send + Sync {
    /// Sends once, never retrying what may have landed. Returns the provider's request id, which may be empty. `intent`
    /// is unique to the attempt.
    async fn send(&self, signal: Signal, machine: &Machine, intent: &str) -> Result<String, Error>;

    /// Whether the provider has finished with the request. True at once where it has nothing to say. `Refused` means
    /// that it reports failure, and `Busy` that it could not be asked. This is no proof of a reboot: only a new boot ID
    /// is.
    async fn is_done(&self, signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error>;
}

/// Called for each write to a provider, with its method, its URL and the HTTP status, if one came.
pub type Audit = Arc<dyn Fn(&str, &str, Option<u16>) + Send + Sync>;

/// Request ids are stored. Azure's are the longest: signed URLs of about 4 KB.
const MAX_REQUEST_ID: usize = 8 << 10;

fn install_crypto() {
    // An error only says that there is one already.
    #[expect(deprecated, reason = "ring needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Makes somebody else's text fit for a condition or a log line.
fn excerpt(text: &str) -> String {
    text.trim().chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// An error with all its causes.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(|e| e.to_string()).collect();
    causes.dedup();
    excerpt(&causes.join(": "))
}

/// The same intent always gives the same UUID.
fn intent_uuid(intent: &str) -> String {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&ring::digest::digest(&ring::digest::SHA256, intent.as_bytes()).as_ref()[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

impl Machine {
    fn bad_provider_id(&self, form: &str) -> Error {
        let (node, id) = (&self.node, excerpt(&self.provider_id));
        Error::Refused(format!("node {node} has the providerID {id:?}, not {form}; is this the pool's provider?"))
    }

    /// Refuses a machine that is not where the policy pins it.
    fn check_pin(&self, field: &str, pinned: Option<&str>, actual: &str) -> Result<(), Error> {
        match pinned {
            Some(pinned) if pinned.to_lowercase() != actual.to_lowercase() => Err(Error::Refused(format!(
                "the providerID of node {} is in {field} {actual}, but the policy allows only {pinned}",
                self.node
            ))),
            _ => Ok(()),
        }
    }
}
