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
mod retry;
mod secrets;
mod token;

use std::sync::Arc;
use std::time::Duration;

pub use self::environment::Environment;
pub use self::notices::{Notice, Notices, Remedy};
pub use self::redfish::sensors::{Alarm, Sensors};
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
    /// Certainly nothing was done, and it is worth asking again after `wait`, which is from 1 second to 15 minutes.
    #[error("{cause}")]
    Throttled { cause: String, wait: Duration },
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
    /// that it reports failure, or can never confirm a restart that it should. `Busy` means that it could not be asked,
    /// and `Throttled` says when to ask next. Only a new boot ID proves that the machine is back.
    async fn is_done(&self, signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error>;

    /// True only if the machine is certainly powered off now. It changes nothing. `Refused` is final, and asking again
    /// could lock the account.
    async fn is_off(&self, _machine: &Machine) -> Result<bool, Error> {
        Ok(false)
    }

    /// Whether a reboot that [`Self::is_done`] has certainly ended all that ran on the machine. This holds only for a
    /// reboot that was sent with the same settings.
    fn confirms_restart(&self) -> bool {
        false
    }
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

/// For a provider that confirms restarts, no word is not the same as done.
fn unconfirmed(who: &str) -> Error {
    Error::Refused(format!("{who} does not say whether it has reset the machine; look at the machine"))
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
