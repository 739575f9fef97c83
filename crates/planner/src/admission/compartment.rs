use std::collections::BTreeSet;

use super::batch::{BatchState, Tally};
use super::rollout::Member;
use super::{RolloutState, SortKey};
use crate::{Allowance, BatchStrategy, Compartment, CompartmentProgress, DEFAULT_BUDGET, Growth};

type Nodes = BTreeSet<(SortKey, String)>;

/// What a compartment has decided in one round of admission.
#[derive(Default)]
pub(super) struct Round {
    pub joins: Vec<String>,
    /// The reserved nodes that must give up their place, each with the node that has a better claim to it.
    pub yields: Vec<(String, Option<String>)>,
    pub waits: Vec<String>,
    pub displaced: Vec<String>,
}

/// Up to `room` of `nodes`, less a unit that this would cut in two.
fn uncut(nodes: &Nodes, room: usize, go_together: fn(&SortKey, &SortKey) -> bool) -> usize {
    match nodes.iter().nth(room) {
        Some((next, _)) => nodes.iter().take(room).take_while(|(sort_key, _)| !go_together(sort_key, next)).count(),
        None => nodes.len(),
    }
}

/// One unhealthy node is enough, unless a strategy says how many failures are.
fn stops_at_first(compartment: &Compartment) -> bool {
    compartment.strategy.is_none_or(|strategy| strategy.failure_threshold.is_none())
}

fn names<'n>(nodes: impl Iterator<Item = &'n (SortKey, String)>) -> Vec<String> {
    nodes.map(|(_, node)| node.clone()).collect()
}

/// The nodes of one compartment, which go in batches. A batch opens when the one before has no node left at work.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct CompartmentLedger {
    members: usize,
    done: usize,
    working: usize,
    failed: usize,
    /// Nodes that cannot go on and stay cordoned. They use up budget without holding up a batch.
    stuck: usize,
    failed_in_service: usize,
    unhealthy: usize,
    /// Unhealthy nodes that have gone since, as when a cloud replaces them. That says nothing for the rollout.
    pub lost: usize,
    /// Nodes that will be interrupted with no budget stated anywhere.
    unbudgeted: usize,
    queue: Nodes,
    /// They count as working.
    reserved: Nodes,
    busy: Nodes,
    waiting: Nodes,
    /// Places left in the open batch, for nodes that an earlier rollout lets go late.
    vacancies: usize,
    results: Tally,
    state: BatchState,
    /// The state came from a status, which may predate the latest failures.
    restored: bool,
    /// This leader has taken up the batch that it found open.
    resumed: bool,
}

impl CompartmentLedger {
    fn count(&mut self, &Member { place, is_unbudgeted, .. }: &Member, change: isize) {
        let (failed, out) = if let RolloutState::Aside { failed, out } = place {
            (failed, out)
        } else {
            (place == RolloutState::Unhealthy, false)
        };
        let counters = [
            (&mut self.members, true),
            (&mut self.unbudgeted, is_unbudgeted),
            (&mut self.done, place == RolloutState::Done),
            (&mut self.working, matches!(place, RolloutState::Working | RolloutState::Reserved)),
            (&mut self.unhealthy, place == RolloutState::Unhealthy),
            (&mut self.failed, failed),
            (&mut self.stuck, out),
            (&mut self.failed_in_service, failed && !out),
        ];
        for (counter, _) in counters.into_iter().filter(|(_, applies)| *applies) {
            *counter = counter.saturating_add_signed(change);
        }
    }

    fn list(&mut self, place: RolloutState) -> Option<&mut Nodes> {
        match place {
            RolloutState::Queued => Some(&mut self.queue),
            RolloutState::Reserved => Some(&mut self.reserved),
            RolloutState::Busy => Some(&mut self.busy),
            RolloutState::Waiting => Some(&mut self.waiting),
            _ => None,
        }
    }

    pub fn insert(&mut self, node: &str, member: &Member) {
        self.count(member, 1);
        self.list(member.place).map(|list| list.insert((member.sort_key.clone(), node.to_owned())));
    }

    pub fn remove(&mut self, node: &str, member: &Member) {
        self.count(member, -1);
        self.list(member.place).map(|list| list.remove(&(member.sort_key.clone(), node.to_owned())));
    }

    /// A node of the open batch has stopped working. One that is only blocked is not scored.
    pub fn note_result(&mut self, place: RolloutState) {
        self.results.ok += usize::from(place == RolloutState::Done);
        self.results.bad +=
            usize::from(matches!(place, RolloutState::Aside { failed: true, .. } | RolloutState::Unhealthy));
    }

    /// A node has left the batch with no result. A new leader would see room for another, so this one does.
    pub fn vacate(&mut self) {
        self.vacancies += 1;
    }

    pub fn set_state(&mut self, state: BatchState, restored: bool) {
        (self.state, self.restored) = (state, restored);
        if !restored {
            // The failures that a person has waved through are not news to the next leader.
            (self.state.failed_nodes, self.lost) = (self.failed, 0);
        }
    }

    pub fn reset(&mut self) {
        (self.state, self.results, self.vacancies, self.lost) = Default::default();
    }

    pub fn is_done(&self) -> bool {
        self.done == self.members
    }

    pub fn is_overdrawn(&self, compartment: &Compartment) -> bool {
        self.working - self.reserved.len() + self.stuck > self.ceiling(compartment)
    }

    /// Unless a `DeploymentPolicy` paces it, a failed node keeps its slot: nobody has said how many may fail.
    pub fn admit(&mut self, compartment: &Compartment, is_paced: bool) -> Round {
        self.turn_batch(compartment);
        let ceiling = if self.is_halted(compartment, is_paced) { 0 } else { self.ceiling(compartment) };
        let used = self.working + self.kept_slots(is_paced);
        let free = ceiling.saturating_sub(used);

        // A node that is out already need not wait for a plain budget's next batch.
        let out = self.queue.iter().take(free).take_while(|(sort_key, _)| !sort_key.is_in_service).count();
        let room = free.min(self.vacancies.max(if compartment.strategy.is_none() { out } else { 0 }));
        // A unit that the batch would cut in two is left for the next, unless it is all there is.
        let mut joins = match uncut(&self.queue, room, SortKey::goes_with) {
            0 if self.working == 0 => room.min(self.queue.len()),
            whole => whole,
        };

        // Waiting nodes have only the room that is left, and the newcomers wait until those too many have gone.
        let excess = (joins.max(out) + self.waiting.len()).saturating_sub(free);
        if excess > 0 && joins > out {
            joins = uncut(&self.queue, joins.saturating_sub(excess).max(out), SortKey::goes_with);
        }
        self.vacancies = self.vacancies.saturating_sub(joins);
        Round {
            joins: names(self.queue.iter().take(joins)),
            yields: if joins == 0 { self.yields(used.saturating_sub(ceiling)) } else { Vec::new() },
            waits: self.next_to_wait(compartment, free.saturating_sub(self.waiting.len())),
            displaced: names(self.waiting.iter().rev().take(excess)),
        }
    }

    /// The slots of the nodes that cannot go on.
    fn kept_slots(&self, is_paced: bool) -> usize {
        self.stuck + if is_paced { 0 } else { self.failed_in_service }
    }

    /// Scores the open batch and opens the next, if no node is at work.
    fn turn_batch(&mut self, compartment: &Compartment) {
        let (size, strategy) = (self.batch_size(compartment), compartment.strategy.as_ref());
        // The last leader's reservations were never stored, and it may have left no status to restore.
        if !std::mem::replace(&mut self.resumed, true) {
            self.vacancies = size.saturating_sub(self.working + (self.done + self.failed) % size.max(1));
        }
        if std::mem::take(&mut self.restored) {
            self.lost = self.state.unhealthy_nodes.saturating_sub(self.unhealthy);
            self.state.should_stop &= !self.has_lost_canary(compartment);
            let bad = self.failed.saturating_sub(self.state.failed_nodes);
            if bad + self.working > 0 {
                // Nodes that were complete before the batch opened must not pass for its members.
                let ok =
                    self.done.saturating_sub(self.state.completed_nodes).min(size.saturating_sub(bad + self.working));
                self.results = Tally { ok, bad };
                self.vacancies = size.saturating_sub(ok + bad + self.working);
            }
        }
        if self.working == 0 {
            if self.results.total() > 0 {
                let totals = Tally { ok: self.done, bad: self.failed };
                self.state.score(strategy, std::mem::take(&mut self.results), totals, self.members);
            }
            self.vacancies = self.batch_size(compartment);
        }
    }

    fn ceiling(&self, compartment: &Compartment) -> usize {
        if self.unbudgeted > 0 { DEFAULT_BUDGET } else { compartment.budget }.of(self.members)
    }

    /// The budget caps what the strategy asks for.
    fn batch_size(&self, compartment: &Compartment) -> usize {
        let ceiling = self.ceiling(compartment);
        compartment.strategy.map_or(ceiling, |strategy| self.state.next_size(&strategy, self.members).min(ceiling))
    }

    /// Once no idle node is left to do, a few busy ones stop taking work: half of the budget, and at most a tenth.
    fn next_to_wait(&self, compartment: &Compartment, room: usize) -> Vec<String> {
        let Some((first, _)) = self.busy.first().filter(|_| self.queue.is_empty() && self.working == 0) else {
            return Vec::new();
        };
        // The rest of a domain that has been cordoned in part goes first, whatever their number.
        let begun: BTreeSet<_> = self.waiting.iter().filter(|it| it.0.whole).map(|it| &it.0.domain).collect();
        let rest = self.busy.iter().take_while(|_| !begun.is_empty()).filter(|it| begun.contains(&it.0.domain));
        if rest.clone().next().is_some() {
            return names(rest.take(room));
        }
        let few = self.ceiling(compartment).div_ceil(2).min(DEFAULT_BUDGET.of(self.members));
        // Their jobs may all end at once, and small batches would then leave them idle for long.
        let few = match compartment.strategy {
            Some(BatchStrategy { growth: Growth::Fixed, initial_batch, .. }) => few.min(initial_batch),
            _ => few,
        };
        let count = match uncut(&self.busy, room.min(few.saturating_sub(self.waiting.len())), SortKey::waits_with) {
            0 if self.waiting.is_empty() => self.busy.iter().take(room).take_while(|it| it.0.waits_with(first)).count(),
            count => count,
        };
        names(self.busy.iter().take(count))
    }

    /// The `excess` worst of the reserved nodes, or else those that a queued node should go before.
    fn yields(&self, excess: usize) -> Vec<(String, Option<String>)> {
        if excess > 0 {
            return self.reserved.iter().rev().take(excess).map(|(_, node)| (node.clone(), None)).collect();
        }
        let swaps = self.reserved.iter().rev().zip(&self.queue).take_while(|(worst, best)| best < worst);
        swaps.map(|((_, node), (_, heir))| (node.clone(), Some(heir.clone()))).collect()
    }

    fn is_halted(&self, compartment: &Compartment, is_paced: bool) -> bool {
        self.state.should_stop && is_paced || self.unhealthy + self.lost > 0 && stops_at_first(compartment)
    }

    fn has_lost_canary(&self, compartment: &Compartment) -> bool {
        self.lost > 0 && stops_at_first(compartment)
    }

    pub fn progress(&self, compartment: &Compartment, is_paced: bool) -> CompartmentProgress {
        let should_stop = self.state.should_stop && is_paced || self.has_lost_canary(compartment);
        let is_used_up = self.failed > 0 && self.kept_slots(is_paced) >= self.ceiling(compartment);
        let has_more = !(self.queue.is_empty() && self.busy.is_empty() && self.waiting.is_empty());
        CompartmentProgress {
            name: compartment.name.clone(),
            growth: compartment.strategy.map(|strategy| strategy.growth),
            matched: self.members,
            ceiling: match compartment.budget {
                Allowance::Percent(_) if self.members == 0 => 0,
                _ => self.ceiling(compartment),
            },
            in_progress: self.working,
            completed: self.done,
            is_stopped: should_stop && !self.is_done(),
            is_held_up: has_more && (is_used_up || self.is_halted(compartment, is_paced)),
            has_lost_canary: self.has_lost_canary(compartment),
            batches: BatchState { should_stop, unhealthy_nodes: self.unhealthy + self.lost, ..self.state },
        }
    }
}
