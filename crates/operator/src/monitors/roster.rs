//! Keeps the board's list of nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::runtime::watcher::Config;
use tokio::sync::watch;

use crate::ingest::{Prepared, Reports};
use crate::monitors::board::{Board, Member, Roster};
use crate::monitors::follow::{Follower, Seen};
use crate::monitors::{cloud, labels};

pub async fn run(reports: Reports, board: watch::Sender<Board>, labelled: Arc<labels::Pools>) {
    let (mut nodes, policies) =
        (Follower::<Node>::new(reports.cluster.all(), (), Config::default()), reports.policies.subscribe());
    let mut listing = None;
    loop {
        let (name, member) = match nodes.next().await {
            Seen::Present(node) => {
                let pool = policies.borrow().governing(node.labels()).cloned();
                (node.name_any(), Some(member(&node, pool.as_deref(), &labelled)))
            }
            Seen::Gone(node) => (node.name_any(), None),
            Seen::ListBegins => {
                listing = Some(BTreeMap::new());
                continue;
            }
            Seen::ListEnds => {
                board.send_modify(|board| board.roster = listing.take().map_or(Roster::Pending, Roster::Listed));
                continue;
            }
            Seen::Trouble(why) => {
                tracing::warn!(why, "the cluster monitors wait");
                board.send_modify(|board| board.roster = Roster::Pending);
                continue;
            }
        };
        let put = |members: &mut BTreeMap<String, Member>| match member {
            Some(member) => members.insert(name, member.clone()) != Some(member),
            None => members.remove(&name).is_some(),
        };
        if let Some(listing) = &mut listing {
            put(listing);
        } else {
            board.send_if_modified(
                |board| if let Roster::Listed(members) = &mut board.roster { put(members) } else { false },
            );
        }
    }
}

fn member(node: &Node, pool: Option<&Prepared>, labelled: &labels::Pools) -> Member {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    Member {
        uid: node.uid().unwrap_or_default(),
        pool: pool.map(|pool| pool.name.clone()),
        is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        instance: pool.and_then(|pool| cloud::instance(node, &pool.monitors.cloud_notices)),
        system_uuid: info
            .filter(|_| pool.is_some_and(|it| it.redfish.is_some()))
            .map(|it| it.system_uuid.clone())
            .unwrap_or_default(),
        labels: pool.and_then(|pool| labelled.get(&pool.name)).map(|rules| rules.facts(node)),
    }
}
