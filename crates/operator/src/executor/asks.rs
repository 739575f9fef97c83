//! Reading holds before a disruption, and keeping the status of holds and validation requests.

use haulout_api::{NodeHold, ValidationRequest};
use haulout_k8s::ask::AskObject;
use haulout_planner::{AskPhase, ClaimId, Node};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Serialize;
use tokio::sync::Mutex;

use super::Execution;
use crate::client::Error;
use crate::watch::Watched;

/// The nodes of one request all write its status, and would conflict for ever if they did so at once.
static VALIDATION_STATUS: Mutex<()> = Mutex::const_new(());

impl Execution {
    /// A hold that was made a moment ago must stop a reboot, though no watch has shown it yet.
    ///
    /// False if one has gone, which its watch is about to say. A plan without it would forget that it was cancelled,
    /// and the next, from the cache, would take the node for it again.
    pub(super) async fn reread_holds(&mut self) -> Result<bool, Error> {
        let params = ListParams::default().fields(&format!("spec.nodeName={}", self.decision.node));
        let holds = self.cluster.read("list the node's holds", self.cluster.all::<NodeHold>().list(&params)).await?;
        let is_listed = |name: &String| holds.items.iter().any(|hold| hold.name_any() == *name);
        if self.decision.facts.asks.keys().any(|claim| matches!(claim, ClaimId::Hold(name) if !is_listed(name))) {
            return Ok(false);
        }
        for hold in holds {
            let asks = hold.to_asks().into_iter().map(|(_, ask)| (NodeHold::claim(hold.name_any()), ask));
            self.decision.facts.asks.extend(asks);
            self.learn(Some(hold));
        }
        Ok(true)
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

    async fn show<A: AskObject + Watched + Serialize>(
        &mut self,
        name: &str,
        phase: AskPhase,
        message: &str,
    ) -> Result<(), Error> {
        let (node, known) =
            (self.decision.node.clone(), self.decision.facts.asks.get(&A::claim(name.to_owned())).cloned());
        let is_known =
            |stored: &A| stored.to_asks().iter().any(|(name, ask)| *name == node && Some(ask) == known.as_ref());
        let machine = self.decision.facts.node.as_ref().map(Node::identities);
        let record = |stored: &mut A| {
            stored.record(&node, phase, message.to_owned(), Timestamp::now());
            machine.iter().for_each(|machine| stored.bind(machine.clone()));
        };
        self.update_status(name, is_known, record).await
    }
}
