//! Reading holds before a disruption, and keeping the status of holds and validation requests.

use haulout_api::ask::AskObject;
use haulout_api::{NodeHold, ValidationRequest};
use haulout_core::{AskPhase, ClaimId};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ListParams, PostParams};
use serde::Serialize;
use tokio::sync::Mutex;

use super::Execution;
use crate::client::Error;
use crate::watch::Watched;

/// The nodes of one request all write its status, and would conflict for ever if they did so at once.
static VALIDATION_STATUS: Mutex<()> = Mutex::const_new(());

impl Execution {
    /// A hold that was made a moment ago must stop a reboot, though no watch has shown it yet.
    pub(super) async fn reread_holds(&mut self) -> Result<(), Error> {
        let params = ListParams::default().fields(&format!("spec.nodeName={}", self.decision.node));
        let holds = self.cluster.read("list the node's holds", self.cluster.all::<NodeHold>().list(&params)).await?;
        self.decision.facts.asks.retain(|claim, _| !matches!(claim, ClaimId::Hold(_)));
        for hold in holds {
            let asks = hold.to_asks().into_iter().map(|(_, ask)| (NodeHold::claim(hold.name_any()), ask));
            self.decision.facts.asks.extend(asks);
            self.learn(Some(hold));
        }
        Ok(())
    }

    pub(super) async fn report_ask(&mut self, claim: &ClaimId, phase: AskPhase, message: &str) -> Result<(), Error> {
        match claim {
            ClaimId::Hold(name) => self.show::<NodeHold>(name, phase, message).await,
            ClaimId::Validation(name) => {
                let _turn = VALIDATION_STATUS.lock().await;
                self.show::<ValidationRequest>(name, phase, message).await
            }
            _ => Ok(()),
        }
    }

    /// Writes only over what the plan knew, so that a hold which was extended just now does not expire.
    async fn show<A: AskObject + Watched + Serialize>(
        &mut self,
        name: &str,
        phase: AskPhase,
        message: &str,
    ) -> Result<(), Error> {
        let (cluster, node) = (self.cluster.clone(), &self.decision.node);
        let (api, known) = (cluster.all::<A>(), self.decision.facts.asks.get(&A::claim(name.to_owned())));
        let mut object = cluster.read("read a request", api.get_opt(name)).await?;
        let is_known = |stored: &&mut A| stored.to_asks().iter().any(|(name, ask)| name == node && Some(ask) == known);
        if let Some(stored) = object.as_mut().filter(is_known) {
            stored.record(node, phase, message.to_owned(), Timestamp::now());
            *stored =
                cluster.write("update a request", api.replace_status(name, &PostParams::default(), stored)).await?;
        }
        self.learn(object);
        Ok(())
    }
}
