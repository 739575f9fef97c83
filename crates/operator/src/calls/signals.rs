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
        ProviderError::Throttled { cause, wait } => (ErrorKind::Overloaded(wait.try_into().unwrap_or_default()), cause),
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

    /// A kubelet says itself which machine it is, and could name one that has not been drained.
    fn check_twin(&self) -> Result<(), ProviderError> {
        let snapshot = &self.call.snapshot;
        let refusal =
            |twin| format!("the Node {twin} has the same provider ID or system UUID; delete whichever Node is stale");
        snapshot.twin.as_ref().map_or(Ok(()), |twin| Err(ProviderError::Refused(refusal(twin))))
    }

    pub(super) async fn read_power(&self) -> Result<Response, Error> {
        let (provider, machine) = self.check_twin().and_then(|()| self.provider()).map_err(failure)?;
        let is_off =
            provider.is_off(&machine).await.inspect_err(|error| warn!(%error, "cannot tell whether it is off"));
        Ok(if is_off.map_err(failure)? { Response::Stopped } else { Response::Unfinished })
    }

    pub(super) async fn send_signal(&self, run: &str, terminate: bool) -> Result<Response, Error> {
        let snapshot = &self.call.snapshot;
        let sent = match self.check_twin().and_then(|()| self.provider()) {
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
        let response = match self.provider() {
            Ok((provider, machine)) => {
                let done = if !terminate && provider.confirms_restart() { Response::Stopped } else { Response::Done };
                let is_done = provider.is_done(signal(terminate), &machine, request_id).await;
                is_done.map(|is_done| if is_done { done } else { Response::Unfinished })
            }
            // The policy has lost its provider, which says nothing about the request.
            Err(error) => Err(ProviderError::Busy(error.to_string())),
        };
        if let Err(ProviderError::Busy(cause) | ProviderError::Unknown(cause)) = &response {
            warn!(cause, "cannot ask the provider, and will try again");
        }
        response.map_err(failure)
    }
}
