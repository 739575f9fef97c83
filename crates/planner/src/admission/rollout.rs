use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use super::compartment::CompartmentLedger;
use super::{Admissions, BatchState, Grant, RolloutState, SortKey};
use crate::{Compartment, CompartmentProgress, DEFAULT_COMPARTMENT, Growth, Rollout};

/// The nodes of one rollout, each in the ledger of its compartment.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct RolloutLedger {
    members: BTreeMap<String, Member>,
    /// How many members each compartment's selector matches.
    matches: BTreeMap<String, usize>,
    /// A node that several compartments select goes to the first of these.
    ranking: Vec<String>,
    compartments: BTreeMap<String, CompartmentLedger>,
    pub admitted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Member {
    pub sort_key: SortKey,
    pub place: RolloutState,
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

fn ledger<'a>(
    compartments: &'a mut BTreeMap<String, CompartmentLedger>,
    ranking: &[String],
    member: &Member,
) -> &'a mut CompartmentLedger {
    compartments.entry(member.compartment(ranking).to_owned()).or_default()
}

impl Member {
    fn compartment<'r>(&self, ranking: &'r [String]) -> &'r str {
        ranking.iter().find(|name| self.compartments.contains(*name)).map_or(DEFAULT_COMPARTMENT, String::as_str)
    }
}

impl RolloutLedger {
    pub fn member(&self, node: &str) -> Option<&Member> {
        self.members.get(node)
    }

    pub fn update(&mut self, node: &str, member: Option<Member>) {
        let earlier = self.members.remove(node);
        if let Some(earlier) = &earlier {
            let ledger = ledger(&mut self.compartments, &self.ranking, earlier);
            ledger.remove(node, earlier);
            let has_gone = member.as_ref().is_none_or(|member| member.sort_key.created != earlier.sort_key.created);
            ledger.lost += usize::from(earlier.place == RolloutState::Unhealthy && has_gone);
            earlier.compartments.iter().for_each(|name| *self.matches.entry(name.clone()).or_default() -= 1);
        }
        let Some(member) = member else { return };
        member.compartments.iter().for_each(|name| *self.matches.entry(name.clone()).or_default() += 1);
        let ledger = ledger(&mut self.compartments, &self.ranking, &member);
        ledger.insert(node, &member);
        match (earlier.map(|earlier| earlier.place), member.place) {
            (
                Some(RolloutState::Working | RolloutState::Reserved),
                RolloutState::Aside { failed: false, .. } | RolloutState::Busy | RolloutState::Waiting,
            ) => ledger.vacate(),
            (Some(RolloutState::Working), place) => ledger.note_result(place),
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
                ledger(&mut self.compartments, &self.ranking, member).remove(node, member);
                ledger(&mut self.compartments, &ranking, member).insert(node, member);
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
            let ledger = self.compartments.entry(compartment.name.clone()).or_default();
            let round = ledger.admit(&compartment, rollout.deployment.is_some());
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

    pub fn overdraws(&self, node: &str, rollout: &Rollout) -> bool {
        let Some(member) = self.members.get(node).filter(|it| it.place == RolloutState::Working) else { return false };
        let name = member.compartment(&self.ranking);
        let compartment = compartments(rollout).into_iter().find(|it| it.name == name);
        self.compartments.get(name).zip(compartment).is_some_and(|(ledger, it)| ledger.is_overdrawn(&it))
    }

    pub fn is_done(&self) -> bool {
        self.compartments.values().all(CompartmentLedger::is_done)
    }

    pub fn reset(&mut self) {
        self.compartments.values_mut().for_each(CompartmentLedger::reset);
    }

    /// The batches start again, and the unhealthy nodes that have gone still count.
    pub fn merge_compartments(&mut self) {
        let lost = self.compartments.values().map(|ledger| ledger.lost).sum();
        self.reset();
        self.compartments.entry(DEFAULT_COMPARTMENT.to_owned()).or_default().lost = lost;
    }

    pub fn forget_lost_nodes(&mut self) {
        self.compartments.values_mut().for_each(|ledger| ledger.lost = 0);
    }

    pub fn set_state(&mut self, compartment: &str, state: BatchState, restored: bool) {
        self.compartments.entry(compartment.to_owned()).or_default().set_state(state, restored);
    }

    pub fn progress(&self, rollout: &Rollout) -> Vec<CompartmentProgress> {
        let empty = CompartmentLedger::default();
        let progress = |it: &Compartment| {
            self.compartments.get(&it.name).unwrap_or(&empty).progress(it, rollout.deployment.is_some())
        };
        compartments(rollout).iter().map(progress).collect()
    }
}
