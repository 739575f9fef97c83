//! What the page asks about the past.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;
use haulout_planner::Cause;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use tokio::sync::watch;

use crate::view::{self, FleetView, Moment, Offender, Workload, WorkloadHistory};

pub trait Records: Send + Sync {
    fn timeline(&self, node: String) -> BoxFuture<'_, Result<Vec<Moment>>>;
    fn workload(&self, workload: Workload) -> BoxFuture<'_, Result<WorkloadHistory>>;
    fn offenders(&self, since: Timestamp) -> BoxFuture<'_, Result<Vec<Offender>>>;
    fn nodes_out(&self, since: Timestamp, until: Timestamp, steps: usize) -> BoxFuture<'_, Result<NodesOut>>;
}

/// The mean number of nodes that were out of service, for each cause that occurs.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodesOut {
    pub since: Timestamp,
    pub until: Timestamp,
    pub whole_since: Option<Timestamp>,
    /// In each of the period's equal steps.
    pub steps: BTreeMap<Cause, Vec<f64>>,
    /// Over the whole period.
    pub means: BTreeMap<Cause, f64>,
}

/// Those of a real cluster.
pub struct ClusterRecords {
    pub client: Client,
    pub views: watch::Receiver<Arc<FleetView>>,
    /// The only nodes to rank.
    pub nodes: Option<BTreeSet<String>>,
}

impl ClusterRecords {
    /// The operator's. It may have been found only since the page began.
    fn namespace(&self) -> String {
        self.views.borrow().namespace.clone()
    }
}

impl Records for ClusterRecords {
    fn timeline(&self, node: String) -> BoxFuture<'_, Result<Vec<Moment>>> {
        Box::pin(async move { view::timeline(&self.client, &node).await })
    }

    fn workload(&self, workload: Workload) -> BoxFuture<'_, Result<WorkloadHistory>> {
        Box::pin(
            async move { view::workload_history(&self.client, &self.namespace(), &workload, Timestamp::MIN).await },
        )
    }

    fn offenders(&self, since: Timestamp) -> BoxFuture<'_, Result<Vec<Offender>>> {
        Box::pin(async move {
            let mut offenders = view::offenders(&self.client, since).await?;
            offenders.retain(|it| self.nodes.as_ref().is_none_or(|shown| shown.contains(&it.node)));
            Ok(offenders)
        })
    }

    fn nodes_out(&self, since: Timestamp, until: Timestamp, steps: usize) -> BoxFuture<'_, Result<NodesOut>> {
        Box::pin(async move {
            let outages = view::outages(&self.client, &self.namespace(), since, until).await?;
            Ok(NodesOut {
                since: outages.since,
                until: outages.until,
                whole_since: outages.whole_since,
                steps: outages.over_time(steps),
                means: outages.over_time(1).into_iter().map(|(cause, mean)| (cause, mean.iter().sum())).collect(),
            })
        })
    }
}
