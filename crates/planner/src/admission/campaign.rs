use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use super::lane::Lane;
use super::{Admissions, BatchState, Grant, Place, Turn};
use crate::{Compartment, CompartmentProgress, DEFAULT_COMPARTMENT, Growth, Rollout};

/// The nodes of one rollout, each in the lane of its compartment.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Campaign {
    members: BTreeMap<String, Member>,
    /// How many members each compartment's selector matches.
    matches: BTreeMap<String, usize>,
    /// A node that several compartments select goes to the first of these.
    ranking: Vec<String>,
    lanes: BTreeMap<String, Lane>,
    pub admitted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Member {
    pub turn: Turn,
    pub place: Place,
    pub compartments: BTreeSet<String>,
    pub is_unbudgeted: bool,
}

/// A plain budget is one compartment with no strategy.
fn compartments(rollout: &Rollout) -> Vec<Compartment> {
    match &rollout.deployment {
        Some(deployment) => deployment.compartments.iter().chain([&deployment.default]).cloned().collect(),
        None => {
            let budget = rollout.budget.unwrap_or_default();
            vec![Compartment { name: DEFAULT_COMPARTMENT.to_owned(), budget, ..Default::default() }]
        }
    }
}

fn lane<'a>(lanes: &'a mut BTreeMap<String, Lane>, ranking: &[String], member: &Member) -> &'a mut Lane {
    let name = ranking.iter().find(|name| member.compartments.contains(*name));
    lanes.entry(name.map_or(DEFAULT_COMPARTMENT, String::as_str).to_owned()).or_default()
}

impl Campaign {
    pub fn update(&mut self, node: &str, member: Option<Member>) {
        let earlier = self.members.remove(node);
        if let Some(earlier) = &earlier {
            let lane = lane(&mut self.lanes, &self.ranking, earlier);
            lane.remove(node, earlier);
            let has_gone = member.as_ref().is_none_or(|member| member.turn.created != earlier.turn.created);
            lane.lost += usize::from(earlier.place == Place::Unhealthy && has_gone);
            earlier.compartments.iter().for_each(|name| *self.matches.entry(name.clone()).or_default() -= 1);
        }
        let Some(member) = member else { return };
        member.compartments.iter().for_each(|name| *self.matches.entry(name.clone()).or_default() += 1);
        let lane = lane(&mut self.lanes, &self.ranking, &member);
        lane.insert(node, &member);
        match (earlier.map(|earlier| earlier.place), member.place) {
            (
                Some(Place::Working | Place::Reserved),
                Place::Aside { failed: false, .. } | Place::Busy | Place::Waiting,
            ) => lane.vacate(),
            (Some(Place::Working), place) => lane.note_result(place),
            _ => {}
        }
        self.members.insert(node.to_owned(), member);
    }

    /// The safest strategy first, then the smaller ceiling, then the first name.
    fn rank(&mut self, rollout: &Rollout) {
        let mut named: Vec<_> = rollout.deployment.iter().flat_map(|deployment| &deployment.compartments).collect();
        named.sort_by_key(|compartment| {
            let by_safety = [Growth::Fixed, Growth::Linear(0), Growth::Exponential(0)].map(|g| discriminant(&g));
            let growth = compartment.strategy.map(|strategy| discriminant(&strategy.growth));
            let risk = by_safety.iter().position(|kind| Some(*kind) == growth).unwrap_or(by_safety.len());
            let matched = self.matches.get(&compartment.name).copied().unwrap_or_default();
            (risk, compartment.budget.of(matched), &compartment.name)
        });
        let ranking: Vec<_> = named.into_iter().map(|compartment| compartment.name.clone()).collect();
        if ranking != self.ranking {
            for (node, member) in &self.members {
                lane(&mut self.lanes, &self.ranking, member).remove(node, member);
                lane(&mut self.lanes, &ranking, member).insert(node, member);
            }
            self.ranking = ranking;
        }
    }

    /// Decides which nodes join a batch, which lose their place in one, and which are cordoned to wait for jobs.
    pub fn admit(&mut self, rollout: &Rollout, admissions: &mut Admissions) {
        // Nothing is scored or reset by a spec that cannot be acted on.
        if rollout.halted.is_some() {
            return;
        }
        self.rank(rollout);
        let (name, mut orders) = (|| rollout.name().to_owned(), self.admitted..);
        for compartment in compartments(rollout) {
            let lane = self.lanes.entry(compartment.name.clone()).or_default();
            let round = lane.admit(&compartment, rollout.deployment.is_some());
            let joins = round.joins.into_iter().zip(&mut orders);
            let grants = &mut admissions.grants;
            grants.extend(joins.map(|(node, order)| (node, Grant::Batch { rollout: name(), order })));
            grants.extend(round.yields.into_iter().map(|(node, heir)| (node, Grant::Yield { rollout: name(), heir })));
            let waits =
                round.waits.iter().map(|node| (node, true)).chain(round.displaced.iter().map(|node| (node, false)));
            grants.extend(waits.map(|(node, is_granted)| (node.clone(), Grant::Wait { rollout: name(), is_granted })));
            admissions.displaced.extend(round.displaced);
        }
        if self.is_done() && rollout.resets_batches() {
            self.reset();
        }
    }

    pub fn is_done(&self) -> bool {
        self.lanes.values().all(Lane::is_done)
    }

    pub fn reset(&mut self) {
        self.lanes.values_mut().for_each(Lane::reset);
    }

    /// The batches start again, and the unhealthy nodes that have gone still count.
    pub fn merge_compartments(&mut self) {
        let lost = self.lanes.values().map(|lane| lane.lost).sum();
        self.reset();
        self.lanes.entry(DEFAULT_COMPARTMENT.to_owned()).or_default().lost = lost;
    }

    pub fn forget_lost_nodes(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.lost = 0);
    }

    pub fn set_state(&mut self, compartment: &str, state: BatchState, restored: bool) {
        self.lanes.entry(compartment.to_owned()).or_default().set_state(state, restored);
    }

    pub fn progress(&self, rollout: &Rollout) -> Vec<CompartmentProgress> {
        let empty = Lane::default();
        let progress =
            |it: &Compartment| self.lanes.get(&it.name).unwrap_or(&empty).progress(it, rollout.deployment.is_some());
        compartments(rollout).iter().map(progress).collect()
    }
}
