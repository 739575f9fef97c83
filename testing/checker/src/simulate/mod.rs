//! One history of a large world, which its seed decides to the last step.

mod cast;

use std::collections::BTreeSet;

use fastrand::Rng;
use haulout_checker::invariants::Violation;
use jiff::SignedDuration;

use crate::world::{Step, World};

/// No history that settles is this long.
const LONGEST_HISTORY: usize = 50_000;
/// A claim that waits for a person under a calendar changes its reason whenever a window opens or closes, for ever.
const LONGEST_LULL: SignedDuration = SignedDuration::from_hours(50);
const IDLE_TESTS_LAST: SignedDuration = SignedDuration::from_hours(6);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub nodes: usize,
    pub steps: usize,
    pub disturbances: usize,
    /// Of the last state.
    pub fingerprint: u64,
}

#[derive(Debug, derive_more::Display)]
#[display("seed {seed}: {violation}\n  to see every step: haulout-checker replay {seed}")]
pub struct Failure {
    seed: u64,
    violation: Violation,
}

/// Runs until everything has ended. `narrate` is shown each step before it is taken.
pub fn simulate(seed: u64, mut narrate: impl FnMut(&World, Step)) -> Result<Tally, Box<Failure>> {
    let mut rng = Rng::with_seed(seed);
    let fail = |violation| Box::new(Failure { seed, violation });
    let mut world = World::new(cast::setup(&mut rng)).map_err(fail)?;
    world.record_in_steps();
    let mut tally = Tally { nodes: world.nodes(), ..Tally::default() };
    let (disturbances, calm) = (rng.usize(10..60), rng.usize(1..8));
    // The nodes that may have a step to take, and those that have lately been worked on.
    let (mut busy, mut recent) = (BTreeSet::new(), vec![0]);
    let (mut last_change, mut idle_until) = (world.now(), Some(world.now() + IDLE_TESTS_LAST));
    while !world.is_over() {
        if idle_until.take_if(|until| world.now() > *until).is_some() {
            world.end_idle_tests().map_err(fail)?;
        }
        busy.extend(world.take_stirred());
        let step = match next_step(&mut rng, &world, &mut busy) {
            Some(step) => step,
            None if world.now().duration_since(last_change) > LONGEST_LULL => Step::Attend,
            None => world.idle_step().unwrap_or(Step::Attend),
        };
        let is_disturbed = tally.disturbances < disturbances && (step == Step::Attend || rng.usize(..calm) == 0);
        let disturbance = is_disturbed.then(|| cast::disturbance(&mut rng, world.nodes(), &recent));
        let step = disturbance.filter(|it| world.allows(*it)).map_or(step, Step::Disturb);
        match step {
            Step::Execute(node) => {
                recent.truncate(7);
                recent.insert(0, node);
            }
            Step::Tick => {}
            _ => last_change = world.now(),
        }
        tally.disturbances += usize::from(matches!(step, Step::Disturb(_)));
        narrate(&world, step);
        if step != Step::Attend {
            world.wait(SignedDuration::from_millis(rng.i64(1..20)));
        }
        world.take(step).map_err(fail)?;
        tally.steps += 1;
        if tally.steps > LONGEST_HISTORY {
            return Err(fail(Violation::NeverSettles));
        }
    }
    Ok(Tally { fingerprint: world.fingerprint(), ..tally })
}

/// Shared steps are put off, so that a watch lags, a write is late and the leader is away for long enough to matter.
fn next_step(rng: &mut Rng, world: &World, busy: &mut BTreeSet<usize>) -> Option<Step> {
    if rng.usize(..16) == 0
        && let Some(step) = rng.choice(world.shared_steps())
    {
        return Some(step);
    }
    while let Some(node) = rng.choice(busy.iter().copied()) {
        match rng.choice(world.steps_on(node)) {
            Some(step) => return Some(step),
            None => busy.remove(&node),
        };
    }
    rng.choice(world.shared_steps())
}
