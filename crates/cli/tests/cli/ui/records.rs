//! Made-up records, which agree with the view that a test edits.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use haulout_cli::view::{FleetView, Moment, Offender, Workload, WorkloadHistory};
use haulout_cli::web::{NodesOut, Records};
use haulout_planner::Cause;
use jiff::{SignedDuration, Timestamp};
use strum::VariantArray;
use tokio::sync::watch;

use crate::ui::fleets::{self, XID};

/// The node whose timeline cannot be read.
pub const UNREADABLE: &str = "gpu-12";
/// How far back the record is whole.
const WHOLE: SignedDuration = SignedDuration::from_hours(24 * 20);

pub struct MadeUp(pub watch::Receiver<Arc<FleetView>>);

impl Records for MadeUp {
    fn timeline(&self, node: String) -> BoxFuture<'_, Result<Vec<Moment>>> {
        Box::pin(async move {
            ensure!(node != UNREADABLE, "you may not list incidents");
            Ok(self.0.borrow().node(&node).map(fleets::timeline).unwrap_or_default())
        })
    }

    /// Every workload has run on the nodes whose drains wait for a pod.
    fn workload(&self, workload: Workload) -> BoxFuture<'_, Result<WorkloadHistory>> {
        let view = self.0.borrow();
        let claims = view.nodes.iter().flat_map(|node| node.claims.iter().map(move |claim| (node, claim)));
        let moments = claims.flat_map(|(node, claim)| {
            claim.pods.iter().map(|pod| Moment {
                time: claim.since.unwrap_or_default(),
                claim: claim.claim.to_string(),
                text: claim.message.clone(),
                node: node.name.clone(),
                pod: pod.clone(),
                ..Moment::default()
            })
        });
        let moments: Vec<_> = moments.collect();
        let pods: Vec<_> = moments.iter().map(|it| it.pod.as_str()).collect();
        let history = WorkloadHistory {
            workload: workload.to_string(),
            verdict: format!("Haulout has removed none of its pods. It waits for {}.", pods.join(", ")),
            whole_since: Some(Timestamp::now() - WHOLE),
            nodes: moments.iter().map(|it| it.node.clone()).collect(),
            moments,
        };
        Box::pin(async { Ok(history) })
    }

    /// The nodes with a fault now, and then others. Each day of the period adds to their incidents.
    fn offenders(&self, since: Timestamp) -> BoxFuture<'_, Result<Vec<Offender>>> {
        let (view, now) = (self.0.borrow(), Timestamp::now());
        let mut nodes: Vec<_> = view.nodes.iter().collect();
        nodes.sort_by_key(|node| node.faults.is_empty());
        let days = now.duration_since(since).as_hours() as usize / 24;
        let offenders = nodes.into_iter().take(7).zip(1..).map(|(node, rank)| Offender {
            node: node.name.clone(),
            incidents: days.div_ceil(rank),
            score: days.div_ceil(rank),
            evidence: format!("{} incidents", days.div_ceil(rank)),
            repairs: days / rank,
            latest: now - SignedDuration::from_mins(95 * rank as i64),
            latest_fault: node.faults.first().map_or(XID, |fault| &fault.summary).to_owned(),
            ..Offender::default()
        });
        let offenders = offenders.collect();
        Box::pin(async { Ok(offenders) })
    }

    /// Each cause comes and goes at its own pace. In the last step, three nodes are out for a rollout and one for a fault.
    fn nodes_out(&self, since: Timestamp, until: Timestamp, count: usize) -> BoxFuture<'_, Result<NodesOut>> {
        let out = |cause, pace: usize, ago: usize| match (cause, ago) {
            (Cause::Rollout, ..4 | 41..52) => 3.0,
            (Cause::Fault, _) if ago % 23 < 9 => 1.0 + f64::from(ago % 37 > 26),
            (Cause::Fault | Cause::Rollout, _) => 0.0,
            _ => f64::from((ago + 10 * pace) % 67 > 62),
        };
        let series =
            |(pace, cause): (usize, &Cause)| (*cause, (0..count).rev().map(|ago| out(*cause, pace, ago)).collect());
        let steps: BTreeMap<_, Vec<_>> = Cause::VARIANTS.iter().enumerate().map(series).collect();
        let means = steps.iter().map(|(cause, all)| (*cause, all.iter().sum::<f64>() / count as f64)).collect();
        let out = NodesOut { since: since.max(until - WHOLE), until, whole_since: Some(until - WHOLE), steps, means };
        Box::pin(async { Ok(out) })
    }
}
