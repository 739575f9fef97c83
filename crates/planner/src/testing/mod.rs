//! What tests need of other nodes: a group to run in, figures to be compared with, and a turn while idle.
//!
//! Each run and its outcome is in its node's record, and the scheduler only reads those. So a new leader goes on where
//! the last one stopped, and at worst repeats a run whose outcome not all of its nodes had stored.

mod confirm;
mod groups;
mod judge;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub(crate) use self::confirm::RUNS_TO_CONFIRM;
pub(crate) use self::status::TestStage;
pub use self::status::TestStatus;
use self::status::{Current, PATIENCE};
use crate::{
    ClaimId, Config, Facts, FailedTest, Figures, GroupMember, IdleTests, Plan, Policy, Record, Test, TestOutcome, after,
};

/// What the scheduler has told a node. Each part lasts until the node's record shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TestGrants {
    /// Its place in a group, for a claim and a test.
    pub(crate) member: Option<(ClaimId, String, GroupMember)>,
    /// By the id of the run. Several claims may each have one that is not stored yet.
    pub(crate) judgements: BTreeMap<String, Judgement>,
    /// What its failed runs come to, by the pod of the last.
    pub(crate) verdicts: BTreeMap<String, TestOutcome>,
    /// A request that has not tested it yet is not to.
    pub(crate) stop: Option<(ClaimId, FailedTest)>,
    /// It is to be a partner in this test.
    pub(crate) lent: Option<String>,
    /// These requests' figures wait for nodes that need its slot.
    pub(crate) gives_way: BTreeSet<ClaimId>,
    pub(crate) has_idle_turn: bool,
    pub(crate) yields_to_jobs: bool,
}

/// How a whole run has come out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Judgement {
    pub outcome: TestOutcome,
    pub figures: Figures,
}

impl TestGrants {
    pub(crate) const NONE: Self = Self {
        member: None,
        judgements: BTreeMap::new(),
        verdicts: BTreeMap::new(),
        stop: None,
        lent: None,
        gives_way: BTreeSet::new(),
        has_idle_turn: false,
        yields_to_jobs: false,
    };

    /// Drops what has been stored, and what the plan has no use for.
    fn lapse(&mut self, facts: &Facts, stored: &Record, planned: &Record) {
        let is_in = |record: &Record, id: &str| {
            let mut runs = record.runs.iter().filter(|(_, run)| run.failure.is_none());
            runs.any(|(pod, run)| pod == id || run.member.as_ref().is_some_and(|member| member.group == id))
        };
        let validations = || stored.holds.values().map(|hold| &hold.validation);
        self.member.take_if(|(.., member)| is_in(stored, &member.group) || !is_in(planned, &member.group));
        self.judgements.retain(|run, _| {
            is_in(stored, run) || validations().filter_map(|it| it.unjudged()).any(|attempt| attempt.id() == run)
        });
        self.verdicts.retain(|pod, _| {
            stored.runs.get(pod).is_some_and(|run| run.failure.is_none())
                || validations().any(|it| it.unconcluded().is_some_and(|last| last.pod == *pod))
        });
        self.stop.take_if(|(claim, _)| facts.user_requests.get(claim).is_none_or(|request| request.is_finished()));
        self.gives_way.retain(|claim| stored.keeps_out(claim) && !planned.keeps_out(claim));
        let has_idle_test = |record: &Record| record.holds.contains_key(&ClaimId::IdleTest);
        self.has_idle_turn &= has_idle_test(planned) && !has_idle_test(stored);
        self.yields_to_jobs &= has_idle_test(stored);
    }
}

#[derive(Clone, Debug, Default, Hash)]
pub struct TestScheduler {
    nodes: BTreeMap<String, Box<TestStatus>>,
    memory: Memory,
    has_news: bool,
    /// A job waits that could not preempt a test.
    are_jobs_waiting: bool,
}

/// What a new leader can do without.
#[derive(Clone, Debug, Default, Hash)]
struct Memory {
    grants: BTreeMap<String, TestGrants>,
    /// The nodes that were lent and turned out not to be free, and until when they are left alone.
    declined: BTreeMap<String, Timestamp>,
    /// How often two good nodes have failed together, by [`Scope::key`].
    failed_controls: BTreeMap<String, usize>,
    groups_formed: u64,
}

impl Memory {
    fn grant(&mut self, node: &str) -> &mut TestGrants {
        self.grants.entry(node.to_owned()).or_default()
    }

    fn conclude(&mut self, node: &str, current: &Current, verdict: TestOutcome) {
        self.grant(node).verdicts.insert(current.last_pod.clone(), verdict);
    }
}

type Entry<'a> = (&'a String, &'a TestStatus);

/// One test, and the nodes that may run it together or stand for each other in it.
struct Scope<'a> {
    test: &'a Test,
    key: String,
    nodes: Vec<Entry<'a>>,
    /// The nodes of their model in the whole pool.
    alike: &'a [Entry<'a>],
    /// A test or a return in the pool is about to free a slot of its budget.
    is_room_coming: bool,
    has_pod_index: bool,
    now: Timestamp,
}

impl<'a> Scope<'a> {
    /// The nodes that have come to the test.
    fn testing(&self) -> impl Iterator<Item = (&'a String, &'a Current)> + Clone {
        self.nodes.iter().filter_map(|(name, node)| Some((*name, node.at(self.test)?)))
    }

    /// Whether a run has passed that shows the test, and any network that it needs, to have worked after `time`.
    fn has_passed_since(&self, time: Option<Timestamp>) -> bool {
        let mut passes = self.nodes.iter().filter_map(|(_, node)| node.passed(self.test));
        passes.any(|pass| Some(pass.at) >= time && (pass.nodes > 1 || !self.test.spans_nodes()))
    }

    /// Ends the test for `suspects`, with no blame. With `stops_all`, the requests that wait take no node for it.
    fn give_up(&self, suspects: &[(&String, &Current)], why: &str, stops_all: bool, memory: &mut Memory) {
        for (name, current) in suspects {
            let cause = format!("{why}. The last run: {}", current.failures.last().map_or("", |it| it.outcome.cause()));
            let failure = FailedTest { test: self.test.name.clone(), cause, started: false, is_inconclusive: true };
            let verdict = TestOutcome::Inconclusive(failure.cause.clone());
            memory.conclude(name, current, verdict);
            for (other, node) in self.nodes.iter().filter(|_| stops_all) {
                if let Some(request) = node.queued.get(&self.test.name) {
                    memory.grant(other).stop.get_or_insert_with(|| (request.clone(), failure.clone()));
                }
            }
        }
    }
}

impl TestScheduler {
    pub fn grants(&self, node: &str) -> Option<Box<TestGrants>> {
        self.memory.grants.get(node).cloned().map(Box::new)
    }

    pub fn set_jobs_waiting(&mut self, are_waiting: bool) {
        self.has_news |= std::mem::replace(&mut self.are_jobs_waiting, are_waiting) != are_waiting;
    }

    /// Takes in a node's latest plan, and says whether there is anything to schedule.
    pub fn note(&mut self, node: &str, facts: &Facts, plan: &Plan, now: Timestamp) -> bool {
        let Memory { grants, declined, .. } = &mut self.memory;
        let mut own = grants.remove(node).unwrap_or_default();
        if let Some(stored) = facts.node.as_ref().map(|it| &it.state.record) {
            own.lapse(facts, stored, &plan.state.record);
            let is_spare = plan.tests.as_ref().is_some_and(|status| status.is_spare);
            let is_taken_back = facts.node.iter().any(|it| it.state.released_by_hand());
            if own.lent.take_if(|_| !is_spare).is_some() || is_taken_back {
                declined.insert(node.to_owned(), after(now, PATIENCE));
            }
            grants.extend((own != TestGrants::NONE).then(|| (node.to_owned(), own)));
        }
        if self.nodes.get(node) != plan.tests.as_ref() {
            self.nodes.remove(node);
            self.nodes.extend(plan.tests.clone().map(|status| (node.to_owned(), status)));
            self.has_news = true;
        }
        self.has_news
    }

    /// Returns the nodes whose grants have changed. The caller must plan them again before it asks for more.
    pub fn schedule(&mut self, config: &Config, now: Timestamp) -> Vec<String> {
        if !std::mem::take(&mut self.has_news) {
            return Vec::new();
        }
        let (nodes, memory) = (&self.nodes, &mut self.memory);
        let (before, policy) =
            (memory.grants.clone(), |pool: &str| config.policies.get(pool).unwrap_or(Policy::implicit()));
        memory.declined.retain(|_, until| now < *until);
        let mut models = BTreeMap::<_, Vec<Entry>>::new();
        let active = BTreeSet::from_iter(nodes.values().filter(|it| it.current.is_some()).map(|it| &it.pool));
        for (name, node) in nodes.iter().filter(|(_, node)| active.contains(&node.pool)) {
            models.entry((&node.pool, &node.model)).or_default().push((name, node));
        }
        let frees_slot =
            |it: &&TestStatus| it.is_returning || it.is_out && it.current.as_ref().is_some_and(Current::is_moving);
        let moving = BTreeSet::from_iter(nodes.values().map(Box::as_ref).filter(frees_slot).map(|it| &it.pool));
        let mut scopes = Vec::new();
        for ((pool, model), alike) in &models {
            let key = |node: &TestStatus, test: &Test| node.domain.clone().filter(|_| test.spans_nodes());
            let current = alike.iter().filter_map(|(_, node)| {
                let test = policy(pool).validation.test(&node.current.as_ref()?.test)?;
                Some(((&test.name, key(node, test)), test))
            });
            let mut domains = BTreeMap::<_, Vec<Entry>>::new();
            alike.iter().for_each(|entry| domains.entry(entry.1.domain.as_deref()).or_default().push(*entry));
            scopes.extend(BTreeMap::from_iter(current).into_iter().map(|((_, domain), test)| Scope {
                test,
                key: format!("{pool}/{model}/{}/{domain:?}", test.name),
                nodes: if test.spans_nodes() { domains[&domain.as_deref()].clone() } else { alike.clone() },
                alike,
                is_room_coming: moving.contains(pool),
                has_pod_index: config.has_pod_index,
                now,
            }));
        }

        scopes.iter().for_each(|scope| judge::runs(scope, memory));
        memory.grants.retain(|_, grants| *grants != TestGrants::NONE);
        // An outcome changes how its nodes stand.
        if memory.grants == before {
            memory.failed_controls.retain(|key, _| scopes.iter().any(|scope| scope.key == *key));
            let lent = memory.grants.iter_mut().filter_map(|(node, grants)| grants.lent.take().map(|_| node.clone()));
            let lent: BTreeSet<_> = lent.collect();
            for scope in &scopes {
                if scope.test.spans_nodes() {
                    groups::form(scope, &lent, memory)
                } else {
                    confirm::singles(scope, memory)
                }
            }
            share_idle_turns(nodes, self.are_jobs_waiting, policy, memory);
            memory.grants.retain(|_, grants| *grants != TestGrants::NONE);
        } else {
            self.has_news = true;
        }
        let told = BTreeSet::from_iter(before.keys().chain(memory.grants.keys()));
        told.into_iter().filter(|node| before.get(*node) != memory.grants.get(*node)).cloned().collect()
    }
}

/// A few of each pool's idle nodes are tested at a time, and those first that were tested longest ago.
fn share_idle_turns<'c>(
    nodes: &BTreeMap<String, Box<TestStatus>>,
    are_jobs_waiting: bool,
    policy: impl Fn(&str) -> &'c Policy,
    memory: &mut Memory,
) {
    let mut pools = BTreeMap::<&String, (usize, Vec<_>)>::new();
    for (name, node) in nodes {
        if let Some(current) = node.current.as_ref().filter(|current| current.claim == ClaimId::IdleTest) {
            // One that waits for its verdict needs the next nodes' results.
            pools.entry(&node.pool).or_default().0 += usize::from(current.stage != TestStage::Ready);
            let grants = memory.grant(name);
            (grants.yields_to_jobs, grants.has_idle_turn) =
                (are_jobs_waiting, grants.has_idle_turn && !are_jobs_waiting);
        } else if let Some(place) = node.due.filter(|_| !are_jobs_waiting && !memory.grants.contains_key(name)) {
            pools.entry(&node.pool).or_default().1.push((place, name));
        }
    }
    for (pool, (running, mut due)) in pools {
        let at_once = policy(pool).validation.idle.as_ref().map_or(IdleTests::DEFAULT_AT_ONCE, |idle| idle.at_once);
        due.sort();
        due.into_iter()
            .take(at_once.saturating_sub(running))
            .for_each(|(_, name)| memory.grant(name).has_idle_turn = true);
    }
}
