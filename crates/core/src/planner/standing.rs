//! What a finished plan tells admission about its node.

use std::sync::Arc;

use super::{Pass, Plan};
use crate::{ClaimId, ControlPlaneNode, NodeState, Origin, Place, Seat, Turn, Urgency};

const GPU_NODE: &str = "nvidia.com/gpu.present";

impl Pass<'_> {
    /// A slot counts from the moment it is planned until its release has been stored, so both states matter.
    pub(super) fn finish(mut self) -> Plan {
        self.count_leaving();
        let (stored, planned) = (&self.node.state, &self.plan.state);
        let taken = [planned, stored].into_iter().find_map(|state| Some((self.slot_since(&state.record)?, state)));
        let origins = [planned, stored].into_iter().filter(|state| state.record.slot_since().is_some());
        let seat = match taken.zip(origins.map(|state| self.origin(state)).min()) {
            Some(((since, _), origin)) => Seat::Taken { since, origin },
            None => self.seat_without_slot(),
        };
        let purpose = taken.map(|(_, state)| purpose(state));
        let takes_slot = taken.is_some() && self.slot_since(&stored.record).is_none();
        let (turn, yields_to, control_plane) = (self.turn(), self.yields_to(), self.control_plane_node());
        let has_begun = stored.record.has_begun_drain() && !self.facts.grants.overdrawn;

        let orders = planned.record.holds.iter().filter_map(|(claim, hold)| match claim {
            ClaimId::Rollout(name) if planned.record.has_admitted(claim) => Some((name.clone(), hold.order)),
            _ => None,
        });
        let reserved = self.facts.grants.batches.clone().into_iter();
        let reserved = reserved.filter(|(name, _)| self.plan.standing.places.get(name) == Some(&Place::Reserved));
        let orders = orders.chain(reserved).collect();
        let rollouts = self.plan.standing.places.keys().filter_map(|name| self.facts.config.rollouts.get(name));
        let compartments = rollouts.filter_map(|rollout| {
            let all = rollout.deployment.as_ref()?.compartments.iter();
            let selecting = all.filter(|compartment| compartment.selector.matches(&self.node.labels));
            Some((rollout.name().to_owned(), selecting.map(|compartment| compartment.name.clone()).collect()))
        });

        self.plan.standing = crate::Standing {
            seat: Some((self.rules().name.clone(), seat)),
            has_gpus: self.node.labels.get(GPU_NODE).is_some_and(|value| value == "true"),
            compartments: compartments.collect(),
            purpose,
            has_begun,
            is_inherited: taken.is_some() && planned.record.holds.values().all(|hold| hold.inherited),
            yields_to,
            control_plane,
            orders,
            turn,
            ..self.plan.standing
        };
        Plan { takes_slot, ..self.plan }
    }

    /// A node keeps its place in a rollout until the write that gives it up has been stored.
    fn count_leaving(&mut self) {
        let (stored, planned) = (&self.node.state.record, &self.plan.state.record);
        for (rollout, place) in &mut self.plan.standing.places {
            let claim = ClaimId::Rollout(rollout.clone());
            let is_leaving = stored.holds.contains_key(&claim) && !planned.holds.contains_key(&claim);
            if is_leaving && stored.is_waiting(&claim) {
                *place = Place::Waiting;
            } else if (is_leaving || stored.has_admitted(&claim) && planned.is_waiting(&claim))
                && *place != Place::Unhealthy
            {
                *place = Place::Working;
            }
        }
    }

    fn origin(&self, state: &NodeState) -> Origin {
        match state.record.cordon {
            Some(cordon) if cordon.was_down && !self.node.ready => Origin::Down,
            Some(cordon) if !cordon.ours && state.unschedulable => Origin::Cordoned,
            _ => Origin::InService,
        }
    }

    fn seat_without_slot(&self) -> Seat {
        let (stored, planned) = (&self.node.state, &self.plan.state);
        let is_frozen = self.node.unreadable_record.is_some() && self.policy.is_some();
        let is_finishing = stored.is_finishing() || planned.is_finishing() || stored.released_by_hand();
        let is_out = self.node.is_out();
        match self.queued {
            _ if is_frozen || is_finishing => Seat::Finishing,
            Some(priority) => Seat::Queued { priority, is_out },
            None if is_out => Seat::Unavailable,
            None => Seat::InService,
        }
    }

    fn control_plane_node(&self) -> Option<ControlPlaneNode> {
        let (stored, planned) = (&self.node.state, &self.plan.state);
        // While it is down anyway, that alone holds up the others.
        let taken = [planned, stored].into_iter().filter(|state| self.origin(state) != Origin::Down);
        let taken_since = taken.filter_map(|state| state.record.slot_since()).min();
        let at_work = self.has_work_to_shield().then_some(jiff::Timestamp::MIN);
        let node = ControlPlaneNode { ready: self.node.ready, taken_since: at_work.or(taken_since) };
        self.node.is_control_plane().then_some(node)
    }

    pub(super) fn turn(&self) -> Turn {
        let (stored, policy, tenancy) = (&self.node.state, self.rules(), &self.facts.tenancy);
        let is_cordoned = stored.record.cordon.is_some() && !stored.released_by_hand();
        let whole = policy.topology.as_ref().is_some_and(|topology| topology.whole);
        let domain = policy.topology.as_ref().map(|it| self.node.labels.get(&it.key).unwrap_or(&self.node.name));
        Turn {
            is_in_service: !is_cordoned && !self.record().holds.values().any(|hold| hold.inherited),
            hosts_operator: self.settings().own_node.as_ref() == Some(&self.node.name),
            domain: domain.map(|domain| Arc::from(domain.as_str())),
            is_busy: !whole && policy.jobs.prefer_idle && tenancy.is_busy,
            group: tenancy.group.clone().filter(|_| !whole && policy.jobs.together),
            created: self.node.created,
            whole,
        }
    }
}

/// What a node that we have taken is out for.
fn purpose(state: &NodeState) -> Urgency {
    let record = &state.record;
    if record.episode.as_ref().is_some_and(|episode| episode.quarantine.is_some()) {
        Urgency::Repair
    } else if record.holds.iter().any(|(claim, hold)| hold.outage && matches!(claim, ClaimId::Rollout(_))) {
        Urgency::Planned
    } else {
        Urgency::Requested
    }
}
