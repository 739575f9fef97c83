//! Following repairs until their machines are parked, and have had their logs collected.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use haulout_api::HardwareRepair;
use haulout_k8s::client::REQUEST_TIMEOUT;
use haulout_k8s::node::NodeObject;
use haulout_planner::{ClaimId, Node, UserRequestPhase};
use jiff::SignedDuration;
use kube::{Api, ResourceExt};
use tokio::time::timeout;

use super::steps::has_ended;
use crate::actions::Scene;
use crate::actions::step::tell;
use crate::screen::{DIM, duration, span};

const POLL: Duration = Duration::from_secs(1);

/// Whether the operator has done all that it will about the node's logs.
pub fn has_logs(repair: &HardwareRepair, node: &Node) -> bool {
    node.state.record.holds.get(&ClaimId::HardwareRepair(repair.name_any())).is_some_and(|hold| hold.has_logs)
}

/// Keeps `repairs` up to date meanwhile.
pub async fn until_parked(scene: &Scene, repairs: &mut [HardwareRepair], limit: Option<SignedDuration>) -> Result<()> {
    let all = async {
        for repair in repairs {
            follow(scene, repair).await?;
        }
        Ok(())
    };
    let limit = limit.unwrap_or(SignedDuration::MAX);
    match timeout(limit.unsigned_abs(), all).await {
        Ok(followed) => followed,
        Err(_) => bail!("after {}, the parking goes on; follow it with `haulout status`", duration(limit)),
    }
}

/// It outlasts an API server that goes away.
async fn follow(scene: &Scene, repair: &mut HardwareRepair) -> Result<()> {
    let (name, mut told) = (repair.name_any(), String::new());
    loop {
        let look = async {
            let stored = Api::<HardwareRepair>::all(scene.client.clone()).get_opt(&name).await?;
            let node = stored.as_ref().unwrap_or(repair).node_name();
            let node = Api::<NodeObject>::all(scene.client.clone()).get_opt(node).await?;
            Ok::<_, kube::Error>((stored, node.map(|node| haulout_k8s::node::decode(node).0)))
        };
        let mut news = match timeout(REQUEST_TIMEOUT, look).await {
            Ok(Ok((stored, node))) => {
                *repair = stored.with_context(|| format!("hardwarerepair/{name} was deleted"))?;
                let is_over = has_ended(repair) || repair.spec.done;
                ensure!(!is_over, "hardwarerepair/{name} was ended; see `haulout why {}`", repair.node_name());
                let held = node.filter(|it| it.state.record.holds.contains_key(&ClaimId::HardwareRepair(name.clone())));
                match &repair.status {
                    Some(it) if it.phase == UserRequestPhase::Parked && held.is_none_or(|it| has_logs(repair, &it)) => {
                        return Ok(());
                    }
                    Some(status) => status.message.clone(),
                    None => "waiting for the operator".to_owned(),
                }
            }
            Ok(Err(error)) => format!("still waiting, though blind: {error}"),
            Err(_) => "still waiting, though the API server does not answer".to_owned(),
        };
        scene.flags.add_to(&mut news);
        if news != told {
            tell(|screen| screen.line(span(DIM, format!("node/{}: {news}", repair.node_name()))));
            told = news;
        }
        tokio::time::sleep(POLL).await;
    }
}
