//! Calls to a policy's provider.

use std::sync::Arc;

use haulout_controller::{Error, ErrorKind, Response};
use haulout_health::text::one_line;
use haulout_k8s::client::CAUSE_LIMIT;
use haulout_providers::{Error as ProviderError, Machine, Provider, Signal};
use tracing::{info, warn};

use super::Exchange;

fn signal(terminate: bool) -> Signal {
    if terminate { Signal::Terminate } else { Signal::Reboot }
}

fn failure(error: ProviderError) -> Error {
    let (kind, cause) = match error {
        ProviderError::Busy(cause) => (ErrorKind::Refused, cause),
        ProviderError::Refused(cause) => (ErrorKind::Invalid, cause),
        ProviderError::Unknown(cause) => (ErrorKind::Unanswered, cause),
    };
    Error { kind, action: "call the provider", cause: one_line(&cause, CAUSE_LIMIT) }
}

impl Exchange {
    fn provider(&self) -> Result<(Arc<dyn Provider>, Machine), ProviderError> {
        let snapshot = &self.call.snapshot;
        let settings =
            snapshot.policy.as_ref().and_then(|it| it.spec.faults.repair.provider.clone()).unwrap_or_default();
        let (provider_id, system_uuid) = (snapshot.provider_id.clone(), snapshot.system_uuid.clone());
        let machine = Machine { node: self.call.decision.node.clone(), provider_id, system_uuid };
        Ok((self.providers.get(&settings)?, machine))
    }

    pub(super) async fn send_signal(&self, run: &str, terminate: bool) -> Result<Response, Error> {
        let snapshot = &self.call.snapshot;
        let sent = match self.provider() {
            // A kubelet sets its own provider ID, and could name a machine that has not been drained.
            _ if let Some(twin) = &snapshot.twin => Err(ProviderError::Refused(format!(
                "the Node {twin} has the same provider ID; delete whichever Node is stale"
            ))),
            Ok(_) if !self.cluster.lease_guard.holds() => {
                Err(ProviderError::Busy("the Lease was not renewed in time".to_owned()))
            }
            Ok((provider, machine)) => provider.send(signal(terminate), &machine, run).await,
            Err(error) => Err(error),
        };
        let plugin = snapshot.policy.as_ref().and_then(|it| it.spec.faults.repair.provider.as_ref()?.plugin.as_ref());
        if let Err(ProviderError::Unknown(cause)) = &sent {
            warn!(cause, terminate, "the provider may have acted, so it is not asked again");
            // A cloud can say whether the instance is gone without a request id.
            if terminate && plugin.is_none() {
                return Ok(Response::Accepted(String::new()));
            }
        }
        info!(terminate, accepted = sent.is_ok(), "signalled the provider");
        sent.map(Response::Accepted).map_err(failure)
    }

    pub(super) async fn poll_signal(&self, terminate: bool, request_id: &str) -> Result<Response, Error> {
        let is_done = match self.provider() {
            Ok((provider, machine)) => provider.is_done(signal(terminate), &machine, request_id).await,
            // The policy has lost its provider, which says nothing about the request.
            Err(error) => Err(ProviderError::Busy(error.to_string())),
        };
        if let Err(ProviderError::Busy(cause) | ProviderError::Unknown(cause)) = &is_done {
            warn!(cause, "cannot ask the provider, and will try again");
        }
        Ok(if is_done.map_err(failure)? { Response::Done } else { Response::Unfinished })
    }
}
