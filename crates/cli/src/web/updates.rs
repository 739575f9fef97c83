//! What a page is sent: the whole view once, and then only what has changed.

use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::Event;
use futures::Stream;
use serde::Serialize;
use strum::VariantArray;
use tokio::sync::watch;

use crate::connection::Cluster;
use crate::view::{
    FleetView, IncidentView, NodeView, ParkedView, PoolView, RolloutView, SharedCauseView, Stale, State,
};

/// An empty update goes out this often, so that a page can tell a quiet fleet from a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// A part that is absent has not changed.
#[serde_with::skip_serializing_none]
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Serialize)]
struct Update<'a> {
    /// Each state with its word, from the least troubled on. Only a connection's first update has them.
    states: Option<Vec<(State, &'static str)>>,
    /// The same goes for this.
    cluster: Option<&'a Cluster>,
    stale: Option<&'a Option<Stale>>,
    namespace: Option<&'a String>,
    leader: Option<&'a Option<String>>,
    /// Without the one that repeats `stale`.
    warnings: Option<Vec<&'a String>>,
    pools: Option<&'a Vec<PoolView>>,
    rollouts: Option<&'a Vec<RolloutView>>,
    incidents: Option<&'a Vec<IncidentView>>,
    parked: Option<&'a Vec<ParkedView>>,
    #[serde(rename = "sharedCauses")]
    shared_causes: Option<&'a Vec<SharedCauseView>>,
    /// Those that are new or have changed.
    nodes: Vec<&'a NodeView>,
    gone: Vec<&'a str>,
}

/// A parked node is no more trouble than a held one, though its state wins over every other.
fn states() -> Vec<(State, &'static str)> {
    let mut states = State::VARIANTS.to_vec();
    states.sort_by_key(|state| if *state == State::Parked { State::Held } else { *state });
    states.into_iter().map(|state| (state, state.as_str())).collect()
}

impl<'a> Update<'a> {
    fn between(cluster: &'a Cluster, old: Option<&'a FleetView>, new: &'a FleetView) -> Self {
        fn changed<'a, T: PartialEq>(old: Option<&T>, new: &'a T) -> Option<&'a T> {
            (old != Some(new)).then_some(new)
        }
        let old_names = old.into_iter().flat_map(|old| &old.nodes).map(|node| node.name.as_str());
        let stale = new.stale.as_ref().map(Stale::to_string);
        let warnings = changed(old.map(|old| &old.warnings), &new.warnings);
        Self {
            states: old.is_none().then(states),
            cluster: old.is_none().then_some(cluster),
            stale: changed(old.map(|old| &old.stale), &new.stale),
            namespace: changed(old.map(|old| &old.namespace), &new.namespace),
            leader: changed(old.map(|old| &old.leader), &new.leader),
            warnings: warnings.map(|all| all.iter().filter(|it| Some(*it) != stale.as_ref()).collect()),
            pools: changed(old.map(|old| &old.pools), &new.pools),
            rollouts: changed(old.map(|old| &old.rollouts), &new.rollouts),
            incidents: changed(old.map(|old| &old.incidents), &new.incidents),
            parked: changed(old.map(|old| &old.parked), &new.parked),
            shared_causes: changed(old.map(|old| &old.shared_causes), &new.shared_causes),
            nodes: new.nodes.iter().filter(|node| old.and_then(|old| old.node(&node.name)) != Some(node)).collect(),
            gone: old_names.filter(|name| new.node(name).is_none()).collect(),
        }
    }
}

/// Each update is made against what this reader was last sent, so a slow one skips views and nothing queues up.
pub fn stream(
    cluster: Cluster,
    views: watch::Receiver<Arc<FleetView>>,
) -> impl Stream<Item = serde_json::Result<Event>> {
    futures::stream::unfold((cluster, views, None::<Arc<FleetView>>), |(cluster, mut views, sent)| async move {
        if sent.is_some()
            && let Ok(Err(_ended)) = tokio::time::timeout(HEARTBEAT, views.changed()).await
        {
            return None;
        }
        let view = views.borrow_and_update().clone();
        let json = serde_json::to_string(&Update::between(&cluster, sent.as_deref(), &view));
        Some((json.map(|json| Event::default().data(json)), (cluster, views, Some(view))))
    })
}
