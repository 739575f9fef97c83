use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Admissions, Grant, Origin, PoolState, Priority, RolloutState, SortKey, Urgency, Usage};
use crate::Policy;

type Entry = (Priority, SortKey, String);
/// How many nodes of each domain are out for rollouts.
type Touched = BTreeMap<Arc<str>, usize>;

/// The nodes of one `FleetPolicy`, or those that have none, and the limits on how many are out.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Pool {
    pub members: usize,
    gpu_members: usize,
    unavailable: usize,
    finishing: usize,
    parked: usize,
    taken: BTreeSet<Slot>,
    /// Those that we took when they were down already, and that still are.
    taken_down: BTreeSet<Slot>,
    /// Of those taken: how many would be out without us, how many are out for a fault, and how many for a rollout that
    /// will give them back by itself.
    out_anyway: usize,
    repairing: usize,
    updating: usize,
    waiters: BTreeSet<Waiter>,
    touched: Touched,
    queue: BTreeSet<Entry>,
    /// Nodes that wait for a slot, and are NotReady or cordoned already.
    out_queue: BTreeSet<Entry>,
}

/// Where the budget is overdrawn, the highest are the ones too many. A late cordon bears the time of its decision, so
/// time alone would let it pass a node that is losing its pods already.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Slot {
    only_waits: bool,
    is_untouched: bool,
    is_inherited: bool,
    since: Timestamp,
    node: String,
}

/// A node that is cordoned only until its jobs end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Waiter {
    since: Timestamp,
    node: String,
    priority: Priority,
    origin: Origin,
    /// Its domain, if it counts as touched.
    domain: Option<Arc<str>>,
}

/// How a pool stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolReport {
    pub nodes: usize,
    pub gpu_nodes: usize,
    pub allowed_out: usize,
    /// The part of `allowed_out` that only repairs may use.
    pub reserved: usize,
    pub out: usize,
    pub parked: usize,
    /// The domains with nodes out for rollouts.
    pub domains_touched: usize,
    /// Nodes whose fault waits for the budget.
    pub repairs_waiting: usize,
    /// The quarantines that the breaker counts now, and the most nodes that it counts against one check.
    pub recent_quarantines: usize,
    pub widest_check: usize,
    /// How many of either it allows.
    pub breaker_threshold: usize,
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, is_present: bool) {
    _ = if is_present { set.insert(item) } else { set.remove(&item) };
}

fn count_domain(touched: &mut Touched, domain: &Arc<str>, change: isize) {
    match touched.get(domain).copied().unwrap_or_default().saturating_add_signed(change) {
        0 => touched.remove(domain),
        count => touched.insert(Arc::clone(domain), count),
    };
}

impl Pool {
    /// All but what concerns the breaker.
    pub fn report(&self, policy: &Policy) -> PoolReport {
        let (queues, limit) = ([&self.queue, &self.out_queue].into_iter(), self.limit(policy));
        let is_repair = |(priority, ..): &&Entry| priority.urgency == Urgency::Repair;
        PoolReport {
            nodes: self.members,
            gpu_nodes: self.gpu_members,
            allowed_out: limit,
            reserved: policy.reserved(limit),
            out: self.used(policy, Urgency::Planned, false),
            parked: self.parked,
            domains_touched: self.touched.len(),
            repairs_waiting: queues.flat_map(|queue| queue.iter().take_while(is_repair)).count(),
            ..PoolReport::default()
        }
    }

    /// The nodes of which a breaker allows a share.
    pub fn breaker_base(&self) -> usize {
        if self.gpu_members > 0 { self.gpu_members } else { self.members }
    }

    pub fn is_empty(&self) -> bool {
        self.members == 0
    }

    /// Files a node's usage, or takes it out again.
    pub fn set(&mut self, node: &str, usage: &Usage, pool_state: PoolState, is_present: bool) {
        let (is_planned, change) = (usage.purpose == Some(Urgency::Planned), if is_present { 1 } else { -1 });
        let is_out_anyway = matches!(pool_state, PoolState::Taken { origin: Origin::Cordoned | Origin::Down, .. });
        let counters = [
            (&mut self.members, true),
            (&mut self.gpu_members, usage.has_gpus),
            (&mut self.unavailable, pool_state == PoolState::Unavailable),
            (&mut self.finishing, pool_state == PoolState::Finishing),
            (&mut self.parked, pool_state == PoolState::Parked),
            (&mut self.out_anyway, is_out_anyway),
            (&mut self.repairing, usage.purpose == Some(Urgency::Repair)),
            (&mut self.updating, is_planned && usage.rollouts.values().any(|place| *place == RolloutState::Working)),
        ];
        for (counter, _) in counters.into_iter().filter(|(_, applies)| *applies) {
            *counter = counter.saturating_add_signed(change);
        }
        let domain = usage.sort_key.domain.clone().filter(|_| is_planned);
        domain.iter().for_each(|domain| count_domain(&mut self.touched, domain, change));

        match pool_state {
            PoolState::InService | PoolState::Unavailable | PoolState::Finishing | PoolState::Parked => {}
            PoolState::Queued { priority, is_out } => {
                let queue = if is_out { &mut self.out_queue } else { &mut self.queue };
                toggle(queue, (priority, usage.sort_key.clone(), node.to_owned()), is_present);
            }
            PoolState::Taken { since, origin } => {
                let (only_waits, is_untouched) = (usage.yields_to.is_some(), !usage.has_begun);
                let slot =
                    Slot { only_waits, is_untouched, is_inherited: usage.is_inherited, since, node: node.to_owned() };
                let slots = if origin == Origin::Down { &mut self.taken_down } else { &mut self.taken };
                toggle(slots, slot, is_present);
                if let Some(urgency) = usage.yields_to {
                    let (node, priority) = (node.to_owned(), Priority { urgency, waits: true });
                    toggle(&mut self.waiters, Waiter { since, node, priority, origin, domain }, is_present);
                }
            }
        }
    }

    pub fn limit(&self, policy: &Policy) -> usize {
        policy.max_unavailable.of(self.members)
    }

    /// How many nodes stand in the way of taking one more for such work.
    fn used(&self, policy: &Policy, urgency: Urgency, is_out: bool) -> usize {
        let taken = self.taken.len() + self.taken_down.len();
        match urgency {
            // It takes nothing more out of service. But it is emptied, and its cordon outlasts a network blip.
            _ if is_out => taken,
            // A faulty node would go on taking jobs, so only what we ourselves took out of service holds it back.
            Urgency::Repair => taken + self.finishing - self.out_anyway,
            // Nobody has said that a node which is cordoned for good should stop all work.
            _ if policy.is_implicit() => taken + self.finishing,
            _ => taken + self.finishing + self.unavailable + self.out_queue.len(),
        }
    }

    /// Whether a node that is about to be taken is one too many.
    pub fn is_over(&self, policy: &Policy, urgency: Urgency, is_out: bool) -> bool {
        self.used(policy, urgency, is_out) > self.limit(policy)
    }

    /// Grants the most urgent kind of work that can go. The caller asks again once those grants have been filed.
    pub fn admit(&self, policy: &Policy, admissions: &mut Admissions) {
        let queues = [(&self.out_queue, true), (&self.queue, false)].into_iter();
        let mut heads: Vec<_> = queues.filter_map(|(queue, is_out)| Some((queue.first()?.0, is_out))).collect();
        heads.sort_by_key(|(priority, _)| *priority);
        for (priority, is_out) in heads {
            let (granted, displaced) = self.serve(policy, priority, is_out);
            admissions.displaced.extend(displaced.iter().map(|waiter| waiter.node.clone()));
            admissions.grants.extend(granted.iter().map(|(.., node)| (node.clone(), Grant::Outage(priority.urgency))));
            if !(granted.is_empty() && displaced.is_empty()) {
                break;
            }
        }

        // The budget was lowered, a deposed leader's cordon landed late, or a faulty node could not wait.
        for slots in [&self.taken, &self.taken_down] {
            for slot in slots.iter().rev().take(slots.len().saturating_sub(self.limit(policy))) {
                let excess = if slot.only_waits { &mut admissions.displaced } else { &mut admissions.overdrawn };
                excess.insert(slot.node.clone());
            }
        }
    }

    /// The nodes at the head of a queue that may go now, and the waiters that must make room for more.
    fn serve(&self, policy: &Policy, priority: Priority, is_out: bool) -> (Vec<&Entry>, Vec<&Waiter>) {
        let limit = self.limit(policy);
        let kept = match priority.urgency {
            Urgency::Repair => 0,
            _ => policy.reserved(limit).saturating_sub(self.repairing),
        };
        // The latest go first, since they have drained least. One that stays out when it is let go makes no room.
        let makes_room =
            |waiter: &&Waiter| priority < waiter.priority && (is_out || waiter.origin == Origin::InService);
        let mut yielding: Vec<_> = self.waiters.iter().rev().filter(makes_room).collect();
        let used = self.used(policy, priority.urgency, is_out) + kept;
        let (room, most_room) = (limit.saturating_sub(used), (limit + yielding.len()).saturating_sub(used));

        let queue = if is_out { &self.out_queue } else { &self.queue };
        if priority.urgency == Urgency::Planned && (!is_out || priority.waits) {
            let mut touched = self.touched.clone();
            yielding.iter().flat_map(|it| &it.domain).for_each(|domain| count_domain(&mut touched, domain, -1));
            let candidates = candidates(queue, priority, policy, &touched);
            let unit = match priority.waits {
                true => self.next_to_wait(candidates, room, limit),
                false => self.next_unit(candidates, most_room, limit - kept),
            };
            return self.make_room(policy, unit, room, yielding, &touched);
        }
        let mut wanted: Vec<_> = queue.iter().take_while(|it| it.0 == priority).take(most_room).collect();
        yielding.truncate(wanted.len().saturating_sub(room));
        wanted.truncate(room);
        (wanted, yielding)
    }

    /// Grants `unit` whole, or else names waiters that are in its way. `busy` has the domains touched without them.
    fn make_room<'p>(
        &self,
        policy: &Policy,
        unit: Vec<&'p Entry>,
        room: usize,
        mut yielding: Vec<&'p Waiter>,
        busy: &Touched,
    ) -> (Vec<&'p Entry>, Vec<&'p Waiter>) {
        let Some((_, sort_key, _)) = unit.first() else { return Default::default() };
        let is_touched = sort_key.domain.as_ref().is_none_or(|domain| self.touched.contains_key(domain));
        if !is_touched && !may_touch_more(policy, &self.touched) {
            let domain = yielding.iter().flat_map(|it| &it.domain).find(|it| !busy.contains_key(*it)).cloned();
            yielding.retain(|waiter| waiter.domain == domain);
        } else if unit.len() > room {
            yielding.truncate(unit.len() - room);
        } else {
            return (unit, Vec::new());
        }
        (Vec::new(), yielding)
    }

    /// The nodes that a rollout may take next: one node, or a group's or a domain's. `most` is the most room there can be.
    fn next_unit<'p>(&self, candidates: impl Iterator<Item = &'p Entry>, room: usize, most: usize) -> Vec<&'p Entry> {
        let mut units = units(candidates.take_while(|_| room > 0), SortKey::goes_with);
        let Some(mut first) = units.next() else { return Vec::new() };
        if first.len() > room && first.len() <= most {
            // Room is coming. Letting smaller units by would keep it from ever being enough.
            if self.updating > 0 {
                return Vec::new();
            }
            first = units.find(|unit| unit.len() <= room).unwrap_or(first);
        }
        first.truncate(room);
        first
    }

    /// The busy nodes that a rollout may cordon next. Half of the budget stays free, so that few need be displaced.
    fn next_to_wait<'p>(
        &self,
        candidates: impl Iterator<Item = &'p Entry>,
        room: usize,
        limit: usize,
    ) -> Vec<&'p Entry> {
        let mut unit = units(candidates.take_while(|_| room > 0), SortKey::waits_with).next().unwrap_or_default();
        let is_begun = |(_, sort_key, _): &&Entry| {
            sort_key.whole && sort_key.domain.as_ref().is_some_and(|it| self.touched.contains_key(it))
        };
        let fits =
            unit.iter().any(is_begun) || unit.len() <= room && self.waiters.len() + unit.len() <= limit.div_ceil(2);
        unit.truncate(if fits || self.waiters.is_empty() { room } else { 0 });
        unit
    }
}

fn may_touch_more(policy: &Policy, touched: &Touched) -> bool {
    policy.topology.as_ref().and_then(|it| it.max_domains).is_none_or(|most| touched.len() < most)
}

fn units<'p>(
    entries: impl Iterator<Item = &'p Entry>,
    go_together: fn(&SortKey, &SortKey) -> bool,
) -> impl Iterator<Item = Vec<&'p Entry>> {
    let mut entries = entries.peekable();
    std::iter::from_fn(move || {
        let first = entries.next()?;
        let mates = std::iter::from_fn(|| entries.next_if(|(_, sort_key, _)| go_together(sort_key, &first.1)));
        Some(std::iter::once(first).chain(mates).collect())
    })
}

/// The entries of one priority, with the domains that are touched already first, and no other once the limit on them is
/// reached.
fn candidates<'p>(
    queue: &'p BTreeSet<Entry>,
    priority: Priority,
    policy: &Policy,
    touched: &Touched,
) -> impl Iterator<Item = &'p Entry> {
    let in_touched = touched.keys().flat_map(move |domain| {
        let first = SortKey {
            is_in_service: true,
            domain: Some(Arc::clone(domain)),
            created: Timestamp::MIN,
            ..SortKey::default()
        };
        let from = queue.range((priority, first, String::new())..);
        from.take_while(move |(own, sort_key, _)| {
            *own == priority && !sort_key.hosts_operator && sort_key.domain.as_ref() == Some(domain)
        })
    });
    let may_touch_more = may_touch_more(policy, touched);
    let is_left = |(_, sort_key, _): &&Entry| {
        sort_key.hosts_operator
            || !sort_key.is_in_service
            || sort_key.domain.as_ref().is_none_or(|it| !touched.contains_key(it))
    };
    in_touched.chain(queue.iter().take_while(move |it| may_touch_more && it.0 == priority).filter(is_left))
}
