//! What a node's turn depends on beyond its pool's budget: the other control-plane nodes, and the rest of its rack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::Usage;

/// What one node must know about the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Peers {
    /// Another control-plane node that we have taken out, and that goes first.
    pub control_plane_ahead: Option<String>,
    /// Another that is cordoned only until its jobs end.
    pub control_plane_waiting: Option<String>,
    /// Another that is NotReady.
    pub control_plane_down: Option<String>,
    /// The node's domain leaves as one, and a rollout would wait for jobs somewhere in it.
    pub is_domain_busy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ControlPlaneNode {
    pub ready: bool,
    pub taken_since: Option<Timestamp>,
}

/// Of the control-plane nodes that are taken out, the lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Rank {
    only_waits: bool,
    is_untouched: bool,
    since: Timestamp,
}

#[derive(Clone, Debug, Default, Hash)]
struct Domain {
    members: BTreeSet<String>,
    busy: usize,
}

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct PeerIndex {
    /// Whether each is Ready, and its rank if it is taken out. It spans pools, as etcd's quorum does.
    control_plane: BTreeMap<String, (bool, Option<Rank>)>,
    /// The domains that leave as one, by pool and name.
    domains: BTreeMap<(String, Arc<str>), Domain>,
}

fn domain_of(usage: &Usage) -> Option<(String, Arc<str>)> {
    let domain = usage.sort_key.domain.clone().filter(|_| usage.sort_key.whole)?;
    Some((usage.pool_state.as_ref()?.0.clone(), domain))
}

impl PeerIndex {
    /// Returns the nodes whose [`Peers`] may have changed.
    pub fn replace(&mut self, node: &str, old: &Usage, new: &Usage) -> Vec<String> {
        let mut affected = Vec::new();
        if old.control_plane.is_some() || new.control_plane.is_some() {
            self.control_plane.remove(node);
            if let Some(ControlPlaneNode { ready, taken_since }) = new.control_plane {
                let rank = |since| Rank { only_waits: new.yields_to.is_some(), is_untouched: !new.has_begun, since };
                self.control_plane.insert(node.to_owned(), (ready, taken_since.map(rank)));
            }
            affected.extend(self.control_plane.keys().cloned());
        }
        let (left, joined) = (domain_of(old), domain_of(new));
        if (&left, old.runs_jobs) == (&joined, new.runs_jobs) {
            return affected;
        }
        if let Some(key) = left
            && let Some(domain) = self.domains.get_mut(&key)
        {
            domain.members.remove(node);
            domain.busy -= usize::from(old.runs_jobs);
            affected.extend(domain.members.iter().filter(|_| old.runs_jobs && domain.busy == 0).cloned());
            if domain.members.is_empty() {
                self.domains.remove(&key);
            }
        }
        if let Some(key) = joined {
            let domain = self.domains.entry(key).or_default();
            affected.extend(domain.members.iter().filter(|_| new.runs_jobs && domain.busy == 0).cloned());
            domain.members.insert(node.to_owned());
            domain.busy += usize::from(new.runs_jobs);
        }
        affected.push(node.to_owned());
        affected
    }

    pub fn of(&self, node: &str, usage: &Usage) -> Peers {
        let is_domain_busy = domain_of(usage).and_then(|key| self.domains.get(&key)).is_some_and(|it| it.busy > 0);
        let Some((_, own)) = self.control_plane.get(node) else { return Peers { is_domain_busy, ..Peers::default() } };
        let others = || self.control_plane.iter().filter(|(other, _)| *other != node);
        let ahead = |only_waits: bool| {
            let taken = others().filter_map(|(other, (_, rank))| Some(((*rank)?, other.as_str())));
            let first = taken.filter(|(rank, _)| rank.only_waits == only_waits).min();
            first.filter(|first| own.is_none_or(|own| *first < (own, node))).map(|(_, other)| other.to_owned())
        };
        Peers {
            control_plane_ahead: ahead(false),
            control_plane_waiting: ahead(true),
            control_plane_down: others().find(|(_, (ready, _))| !ready).map(|(other, _)| other.clone()),
            is_domain_busy,
        }
    }
}
