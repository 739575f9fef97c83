//! The outages of a period.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use haulout_api::NodeHistory;
use haulout_api::node_history::ENDED;
use haulout_k8s::history::decode;
use haulout_planner::Cause;
use haulout_planner::history::Tally;
use jiff::Timestamp;
use kube::Client;
use kube::api::ListParams;

use super::{each, list, whole_since};

#[derive(Clone, Debug)]
pub struct Outages {
    /// No earlier than `whole_since`, and no later than now.
    pub since: Timestamp,
    pub until: Timestamp,
    pub whole_since: Option<Timestamp>,
    pub(crate) tally: Tally,
}

impl Outages {
    /// The mean number of nodes that were out in each of so many equal steps, by cause.
    pub fn over_time(&self, points: usize) -> BTreeMap<Cause, Vec<f64>> {
        self.tally.over_time(points)
    }

    /// With `nodes`, only theirs.
    pub(crate) async fn of(
        client: &Client,
        namespace: &str,
        (since, until): (Timestamp, Timestamp),
        nodes: Option<&BTreeSet<String>>,
    ) -> Result<Self> {
        let (whole_since, until) = (whole_since(client, namespace).await, until.min(Timestamp::now()));
        let since = whole_since.map_or(since, |whole| whole.max(since)).min(until);
        let mut tally = Tally::new(since, until);
        let mut add = |history: NodeHistory| {
            if nodes.is_none_or(|nodes| nodes.contains(&history.spec.subject.node_name)) {
                tally.add_history(&decode(history));
            }
        };
        // In this order, one that ends between the two lists is in both, and is not missed.
        let open = list::<NodeHistory>(client, ListParams::default().labels(&format!("!{ENDED}"))).await?;
        let mut open: BTreeMap<_, _> = open.into_iter().map(|it| (it.metadata.name.clone(), it)).collect();
        let ended = ListParams::default().labels(&format!("{ENDED}>{}", since.as_second().max(0)));
        each(client, ended, |history: NodeHistory| {
            open.remove(&history.metadata.name);
            add(history);
        })
        .await?;
        open.into_values().for_each(add);
        Ok(Self { since, until, whole_since, tally })
    }
}

/// `namespace` is the operator's.
pub async fn outages(client: &Client, namespace: &str, since: Timestamp, until: Timestamp) -> Result<Outages> {
    Outages::of(client, namespace, (since, until), None).await
}
