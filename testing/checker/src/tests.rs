use crate::simulate::simulate;
use crate::worlds;

#[test]
fn every_short_world_keeps_every_promise_and_settles() {
    for world in worlds::short() {
        let counts = world.explore(world.most).unwrap_or_else(|story| panic!("{} fails:\n{story}", world.name));
        println!("{}: {counts}", world.name);
        let calm = world.explore(0).expect("it is part of what has just held");
        assert!(calm.endings > 0 && counts.states > calm.states, "nothing has disturbed {}", world.name);
    }
}

#[test]
fn a_few_seeds_keep_every_promise_and_settle() {
    let tallies = (11..16).map(|seed| simulate(seed, |_, _| {}).unwrap_or_else(|failure| panic!("{failure}")));
    assert!(tallies.map(|tally| tally.nodes).max() >= Some(200), "no seed had a large fleet");
}

#[test]
fn a_seed_replays_exactly() {
    let replay = || {
        let mut story = Vec::new();
        let tally = simulate(1, |world, step| story.push((world.now(), world.describe(step))));
        (story, tally.unwrap_or_else(|failure| panic!("{failure}")))
    };
    assert_eq!(replay(), replay());
}
