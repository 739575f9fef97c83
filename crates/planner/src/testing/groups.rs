//! Who runs a test with whom, and who is to blame when a group fails.
//!
//! A group that fails is halved until single suspects are left. Each then runs with a borrowed node. One pass clears a
//! node, and only repeated failures with good partners, while the test works for others, blame it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::status::Current;
use super::{Entry, Memory, Scope, TestStage};
use crate::{ClaimId, GroupMember, TestOutcome, digest};

/// A test that fails one run in twenty by chance does so this often in a row once in 160,000 times.
const RUNS_TO_BLAME: usize = 4;
/// After so many, two other nodes must show that the test works.
const RUNS_BEFORE_CONTROL: usize = 2;
const MAX_FAILED_CONTROLS: usize = 2;
/// So many suspects, with no pass beside them, are not all bad.
const TOO_MANY: usize = 8;
/// How many other suspects one is tried with, where no good node can be had.
const MAX_PAIRINGS: usize = 3;

const ALL_FAIL: &str = "no run passes, so the test or the network is at fault";
const NO_PARTNER: &str = "no good node was free to tell which is at fault; that takes two idle ones, and room for them in \
    maxUnavailable";

type Candidate<'a> = (&'a String, &'a Current);

/// `lent` are the nodes that were lent until now. Those that are still needed are lent again.
pub(super) fn form(scope: &Scope, lent: &BTreeSet<String>, memory: &mut Memory) {
    let candidates =
        scope.testing().filter(|(_, current)| current.claim != ClaimId::Partner && !current.is_under_way());
    let (fresh, suspects): (Vec<_>, Vec<_>) = candidates.partition(|(_, current)| current.failures.is_empty());
    let groups = first_groups(scope, fresh).into_iter().chain(halves(suspects));
    let (lone, groups): (Vec<_>, Vec<_>) = groups.partition(|group| group.len() == 1);

    let is_running = !groups.is_empty() || scope.testing().any(|(_, current)| current.is_moving());
    groups.iter().for_each(|group| start(scope, group, None, memory));
    for (name, _) in scope.testing().filter(|(_, current)| current.claim == ClaimId::Partner && current.is_under_way())
    {
        memory.grant(name).lent = Some(scope.test.name.clone());
    }
    Search { scope, spares: spares(scope, lent, memory), is_running, memory }.run(lone.concat());
}

fn is_ready((_, current): &Candidate) -> bool {
    current.stage == TestStage::Ready
}

/// Full groups while more nodes are on their way, and otherwise groups of even size.
fn first_groups<'a>(scope: &Scope, mut fresh: Vec<Candidate<'a>>) -> Vec<Vec<Candidate<'a>>> {
    fresh.retain(is_ready);
    let test = scope.test;
    let is_coming =
        |(_, node): &Entry| node.is_coming(test) || scope.is_room_coming && node.queued.contains_key(&test.name);
    if scope.nodes.iter().any(is_coming) && fresh.iter().all(|(_, current)| !current.has_waited) {
        return fresh.chunks_exact(test.nodes).map(<[_]>::to_vec).collect();
    }
    let count = fresh.len().div_ceil(test.nodes);
    (0..count).map(|group| fresh[group * fresh.len() / count..(group + 1) * fresh.len() / count].to_vec()).collect()
}

/// The halves of the groups that have failed, each once it is ready.
fn halves(suspects: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    let mut halves = BTreeMap::<_, Vec<Candidate>>::new();
    for suspect @ (_, current) in suspects {
        let member = current.failures.last().and_then(|last| last.member.as_ref());
        halves.entry(member.map(|it| (&it.group, it.rank < it.size / 2))).or_default().push(suspect);
    }
    let ready = |mut half: Vec<_>| {
        if half.len() > 1 && half.iter().any(|(_, current): &Candidate| current.has_waited) {
            half.retain(is_ready);
        }
        (half.len() == 1 || half.iter().all(is_ready)).then_some(half)
    };
    halves.into_values().filter_map(ready).collect()
}

/// The nodes that may be borrowed, best last: those that are at hand, and then those that have passed.
fn spares<'a>(scope: &Scope<'a>, lent: &BTreeSet<String>, memory: &Memory) -> Vec<Entry<'a>> {
    let is_free = |(name, node): &&Entry| {
        let is_unused = |it: &Current| it.claim == ClaimId::Partner && it.test == scope.test.name && !it.is_under_way();
        node.is_spare
            && node.current.as_ref().is_none_or(is_unused)
            && node.results.values().all(|result| !result.outcome.is_failure())
            && !memory.declined.contains_key(*name)
            && memory.grants.get(*name).is_none_or(|grants| grants.lent.is_none())
    };
    let mut spares: Vec<_> = scope.nodes.iter().filter(is_free).copied().collect();
    spares.sort_by_key(|(name, node)| {
        (node.is_out, lent.contains(*name), node.passed(scope.test).map(|pass| pass.at), Reverse(*name))
    });
    spares
}

fn start(scope: &Scope, members: &[Candidate], partner: Option<&String>, memory: &mut Memory) {
    memory.groups_formed += 1;
    let salt = format!("{} {}", scope.now, memory.groups_formed);
    let names = members.iter().flat_map(|(name, current)| [*name, &current.last_pod]);
    let group = format!("g{}", digest(names.chain([&scope.test.name, &salt])));
    let first = scope.nodes.iter().find(|(name, _)| *name == members[0].0);
    let address = first.map(|(_, node)| node.address.to_string()).unwrap_or_default();
    for (rank, (name, current)) in members.iter().enumerate() {
        let (group, address, partner) = (group.clone(), address.clone(), partner.cloned());
        let member = GroupMember { group, rank, size: members.len(), address, since: scope.now, partner };
        memory.grant(name).member = Some((current.claim.clone(), current.test.clone(), member));
    }
}

/// The nodes that are on their own.
struct Search<'s, 'a> {
    scope: &'s Scope<'a>,
    spares: Vec<Entry<'a>>,
    /// A run is under way, which may yet pass and leave good nodes.
    is_running: bool,
    memory: &'s mut Memory,
}

enum Loan<'a> {
    Ready(Candidate<'a>),
    Coming,
    Unavailable,
}

impl<'a> Search<'_, 'a> {
    fn run(mut self, lone: Vec<Candidate<'a>>) {
        let scope = self.scope;
        let suspects: Vec<_> = lone.iter().filter(|it| is_ready(it) && !it.1.failures.is_empty()).copied().collect();
        let has_passed = scope.has_passed_since(suspects.iter().filter_map(|(_, it)| it.suspect_since()).min());
        let failed_controls = self.memory.failed_controls.get(&scope.key).copied().unwrap_or_default();
        if suspects.len() >= TOO_MANY && !has_passed || failed_controls >= MAX_FAILED_CONTROLS && !suspects.is_empty() {
            if !self.is_running {
                self.memory.failed_controls.remove(&scope.key);
                scope.give_up(&suspects, ALL_FAIL, true, self.memory);
            }
            return;
        }
        let (mut unproven, mut unpaired) = (Vec::new(), Vec::new());
        // A partner is kept between runs, but not for a node that does not come back.
        for candidate @ (name, current) in lone.into_iter().filter(|it| is_ready(it) || !it.1.has_waited) {
            let runs = || current.failures.iter().filter_map(|it| it.member.as_ref()).filter(|it| it.partner.is_some());
            let (count, since) = (runs().count(), runs().next().map(|first| first.since));
            if count >= RUNS_BEFORE_CONTROL && !scope.has_passed_since(since) {
                unproven.push(candidate);
            } else if count >= RUNS_TO_BLAME {
                let verdict = self.verdict(current);
                self.memory.conclude(name, current, verdict);
            } else {
                // The partner may be the bad one, so two share the runs.
                let avoided = runs().next_back().filter(|_| count % 2 == 1).and_then(|last| last.partner.as_ref());
                match self.borrow(avoided, current) {
                    Loan::Ready(partner) if is_ready(&candidate) => {
                        start(scope, &[candidate, partner], Some(partner.0), self.memory);
                        self.is_running = true;
                    }
                    Loan::Unavailable if is_ready(&candidate) => unpaired.push(candidate),
                    _ => {}
                }
            }
        }
        if let Some((_, current)) = unproven.first().filter(|_| !self.is_running) {
            match [(); 2].map(|()| self.borrow(None, current)) {
                [Loan::Ready(one), Loan::Ready(other)] => return start(scope, &[one, other], None, self.memory),
                [Loan::Unavailable, _] | [_, Loan::Unavailable] => {
                    unproven.retain(|(_, current)| current.has_waited);
                    scope.give_up(&unproven, NO_PARTNER, false, self.memory);
                }
                _ => {}
            }
        }
        self.make_do(unpaired, has_passed);
    }

    /// Lends the best spare node, and another than `avoided` if there is one.
    fn borrow(&mut self, avoided: Option<&String>, borrower: &Current) -> Loan<'a> {
        let best =
            self.spares.iter().rposition(|(name, _)| Some(*name) != avoided).or(self.spares.len().checked_sub(1));
        let Some((name, node)) = best.map(|best| self.spares.remove(best)) else {
            return if self.scope.has_pod_index || borrower.has_waited { Loan::Unavailable } else { Loan::Coming };
        };
        self.memory.grant(name).lent = Some(self.scope.test.name.clone());
        match &node.current {
            Some(current @ Current { stage: TestStage::Ready, .. }) => Loan::Ready((name, current)),
            Some(Current { stage: TestStage::Queued, .. }) if !self.scope.is_room_coming => Loan::Unavailable,
            _ => Loan::Coming,
        }
    }

    /// A partner that has had more than half of the runs must itself have passed since the suspicion arose.
    fn verdict(&self, current: &Current) -> TestOutcome {
        let partners = || current.failures.iter().filter_map(|it| it.member.as_ref()?.partner.as_ref());
        let is_proven = |partner: &String| {
            let mut passes = self.scope.nodes.iter().filter(|(name, _)| *name == partner);
            passes.any(|(_, node)| node.passed(self.scope.test).map(|pass| pass.at) >= current.suspect_since())
        };
        let is_fair =
            partners().all(|one| partners().filter(|it| *it == one).count() <= RUNS_TO_BLAME / 2 || is_proven(one));
        match current.failures.last().filter(|_| is_fair) {
            Some(last) => last.outcome.clone(),
            None => TestOutcome::Inconclusive(NO_PARTNER.to_owned()),
        }
    }

    /// With no node to borrow, a first run goes alone, and suspects are tried with each other.
    fn make_do(self, unpaired: Vec<Candidate<'a>>, has_passed: bool) {
        let Self { scope, is_running, memory, .. } = self;
        let is_coming = scope.nodes.iter().any(|(_, node)| node.is_coming(scope.test));
        let has_waited = unpaired.iter().any(|(_, current)| current.has_waited);
        let (fresh, mut suspects): (Vec<_>, Vec<_>) = unpaired.into_iter().partition(|(_, it)| it.failures.is_empty());
        if is_running && (fresh.is_empty() || !has_waited) || is_coming && !has_waited {
            return;
        }
        fresh.iter().for_each(|node| start(scope, &[*node], None, memory));
        let pairs = |(_, current): &Candidate<'a>| {
            BTreeSet::from_iter(current.failures.iter().filter(|it| it.nodes() == 2).map(|it| it.id()))
        };
        let (all, mut has_started) = (suspects.clone(), is_running || !fresh.is_empty());
        suspects.retain(|suspect| pairs(suspect).len() < MAX_PAIRINGS);
        while let Some(one) = suspects.pop() {
            if let Some(other) = suspects.iter().position(|other| pairs(other).is_disjoint(&pairs(&one))) {
                start(scope, &[one, suspects.remove(other)], None, memory);
                has_started = true;
            }
        }
        // One failed pair is no proof against the test.
        let is_total = !has_passed && all.len() > 2;
        let is_whole_scope = !has_passed && scope.nodes.len() == all.len();
        if !has_started && (is_total || is_whole_scope || has_waited) {
            scope.give_up(&all, if is_total || is_whole_scope { ALL_FAIL } else { NO_PARTNER }, is_total, memory);
        }
    }
}
