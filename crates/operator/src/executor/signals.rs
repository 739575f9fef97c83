//! Calls to a policy's provider. Each ends in an answer for the planner, or in none if its effect is unknown.

use std::sync::Arc;

use haulout_health::text::one_line;
use haulout_planner::{Answer, Effect};
use haulout_providers::{Error as ProviderError, Machine, Provider, Signal};
use k8s_openapi::api::core::v1::Node;
use tracing::{info, warn};

use super::{Execution, only};
use crate::client::{CONFLICT, Error, NOT_FOUND, Outcome};

const CAUSE_LIMIT: usize = 400;

fn signal(terminate: bool) -> Signal {
    if terminate { Signal::Terminate } else { Signal::Reboot }
}

impl Execution {
    async fn provider(&self) -> Result<(Arc<dyn Provider>, Machine), ProviderError> {
        let settings =
            self.policy.as_ref().and_then(|policy| policy.spec.faults.repair.provider.clone()).unwrap_or_default();
        let (provider_id, system_uuid) = (self.surface.provider_id.clone(), self.surface.system_uuid.clone());
        Ok((
            self.providers.get(&settings).await?,
            Machine { node: self.decision.node.clone(), provider_id, system_uuid },
        ))
    }

    /// The write that records a signal may have landed though it failed. This says that the signal was never sent.
    pub(super) fn disown_signals(&mut self) {
        for effect in &self.decision.plan.effects {
            if let Effect::SendSignal { run, .. } = effect {
                self.findings
                    .answers
                    .push((run.clone(), Answer::NotTaken("its intent could not be stored".to_owned())));
            }
        }
    }

    pub(super) async fn send_signal(&mut self, run: String, terminate: bool) {
        let sent = match self.provider().await {
            // A kubelet sets its own provider ID, and could name a machine that has not been drained.
            _ if let Some(twin) = &self.twin => Err(ProviderError::Refused(format!(
                "the Node {twin} has the same provider ID; delete whichever Node is stale"
            ))),
            Ok(_) if !self.cluster.tenure.holds() => {
                Err(ProviderError::Busy("the Lease was not renewed in time".to_owned()))
            }
            Ok((provider, machine)) => provider.send(signal(terminate), &machine, &run).await,
            Err(error) => Err(error),
        };
        let is_plugin = self
            .policy
            .as_ref()
            .and_then(|policy| policy.spec.faults.repair.provider.as_ref()?.plugin.as_ref())
            .is_some();
        let answer = match sent {
            Ok(request_id) => Answer::Accepted(request_id),
            Err(ProviderError::Busy(cause)) => Answer::NotTaken(one_line(&cause, CAUSE_LIMIT)),
            Err(ProviderError::Refused(cause)) => Answer::Refused(one_line(&cause, CAUSE_LIMIT)),
            Err(ProviderError::Unknown(cause)) => {
                warn!(cause, terminate, "the provider may have acted, so it is not asked again");
                // A cloud can say whether the instance is gone without a request id.
                if !terminate || is_plugin {
                    return;
                }
                Answer::Accepted(String::new())
            }
        };
        info!(terminate, accepted = matches!(answer, Answer::Accepted(_)), "signalled the provider");
        self.findings.answers.push((run, answer));
    }

    pub(super) async fn ask_provider(&mut self, run: String, terminate: bool, request_id: &str) {
        let answer = match self.provider().await {
            Ok((provider, machine)) => provider.is_done(signal(terminate), &machine, request_id).await,
            // The policy has lost its provider, which says nothing about the request.
            Err(error) => Err(ProviderError::Busy(error.to_string())),
        };
        let answer = match answer {
            Ok(true) => Answer::Finished,
            Ok(false) => Answer::Unfinished,
            Err(ProviderError::Refused(cause)) => Answer::Refused(one_line(&cause, CAUSE_LIMIT)),
            Err(ProviderError::Busy(cause) | ProviderError::Unknown(cause)) => {
                warn!(cause, "cannot ask the provider, and will try again");
                Answer::Unfinished
            }
        };
        self.findings.answers.push((run, answer));
    }

    pub(super) async fn delete_node(&mut self) -> Result<(), Error> {
        let Some(node) = &self.decision.facts.node else { return Ok(()) };
        let api = self.cluster.all::<Node>();
        self.cluster
            .write("delete the node", api.delete(&node.name, &only(&node.uid)))
            .await
            .unless(&[NOT_FOUND, CONFLICT])?;
        info!("deleted the Node of a terminated machine");
        Ok(())
    }
}
