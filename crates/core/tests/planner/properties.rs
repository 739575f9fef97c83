//! Random histories. The world checks every plan for a fixed point, and every write against the promises.

use haulout_core::*;
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::specs::*;
use crate::world::World;

const NODES: usize = 4;
const ROLLOUTS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
enum Move {
    Decide(usize),
    Crash,
    Kubelet(usize),
    Step,
    Wait(i64),
    Apply { rollout: usize, shape: u8, version: u8, config: u8, count: usize, barrier: bool },
    Pause(usize, bool),
    Disable(usize, bool),
    Remove(usize),
    Break(bool),
    Fault(usize),
    Recover(usize),
    AskReboot(usize),
    Cordon(usize, bool),
    Resume(usize),
    Reset(usize),
    Taint(usize, bool),
    Ignore(usize, bool),
    Job(usize),
    EndJobs(usize),
}

fn any_move() -> impl Strategy<Value = Move> {
    let (node, rollout, flag) = (|| 0..NODES, || 0..ROLLOUTS.len(), any::<bool>);
    prop_oneof![
        10 => (1..8_usize).prop_map(Move::Decide),
        2 => Just(Move::Crash),
        8 => node().prop_map(Move::Kubelet),
        6 => Just(Move::Step),
        2 => (1..30_i64).prop_map(Move::Wait),
        4 => (rollout(), 0..6_u8, 1..3_u8, 0..2_u8, 1..4_usize, flag()).prop_map(
            |(rollout, shape, version, config, count, barrier)| Move::Apply { rollout, shape, version, config, count, barrier }
        ),
        1 => (rollout(), flag()).prop_map(|(r, on)| Move::Pause(r, on)),
        1 => (rollout(), flag()).prop_map(|(r, on)| Move::Disable(r, on)),
        1 => rollout().prop_map(Move::Remove),
        1 => flag().prop_map(Move::Break),
        3 => node().prop_map(Move::Fault),
        2 => node().prop_map(Move::Recover),
        1 => node().prop_map(Move::AskReboot),
        4 => (node(), proptest::bool::weighted(0.2)).prop_map(|(n, on)| Move::Cordon(n, on)),
        1 => node().prop_map(Move::Resume),
        1 => node().prop_map(Move::Reset),
        1 => (node(), flag()).prop_map(|(n, on)| Move::Taint(n, on)),
        1 => (node(), flag()).prop_map(|(n, on)| Move::Ignore(n, on)),
        3 => node().prop_map(Move::Job),
        2 => node().prop_map(Move::EndJobs),
    ]
}

fn packages(shape: u8, version: u8, config: u8) -> Vec<Package> {
    let service = Package { interrupt: Some(interrupt(InterruptKind::Service)), ..package("unit") };
    let mut packages = match shape {
        0 => vec![package("sysctl")],
        1 => vec![rebooting("driver")],
        2 => vec![rebooting("driver"), service, package("sysctl")],
        3 => vec![Package { depends_on: ["sysctl".to_owned()].into(), ..rebooting("driver") }, package("sysctl")],
        4 => vec![Package { uninstall: Uninstall::Requested, ..rebooting("driver") }],
        _ => vec![Package {
            config_interrupts: [("*".into(), interrupt(InterruptKind::Reboot))].into(),
            ..package("sysctl")
        }],
    };
    for package in &mut packages {
        package.version = format!("{version}.0.0");
        package.config = [("key".to_owned(), config.to_string())].into();
    }
    packages
}

fn play(world: &mut World, step: Move) {
    let name = |node: usize| format!("n{node}");
    let annotate = |world: &mut World, index: usize, change: &dyn Fn(&mut Rollout)| {
        if let Some(mut rollout) = world.rollout(ROLLOUTS[index]) {
            change(&mut rollout);
            world.annotate(rollout);
        }
    };
    world.now += SignedDuration::from_millis(1);
    match step {
        Move::Decide(times) => (0..times).for_each(|_| _ = world.decide(false)),
        Move::Crash => _ = world.decide(true),
        Move::Kubelet(node) => _ = world.kubelet(&name(node)),
        Move::Step => _ = world.step(),
        Move::Wait(seconds) => world.now += SignedDuration::from_secs(seconds),
        Move::Apply { rollout: index, shape, version, config, count, barrier } => {
            let spec = rollout(ROLLOUTS[index], packages(shape, version, config));
            world.apply(Rollout { budget: Allowance::Count(count), barrier, serial: count == 2, ..spec });
        }
        Move::Pause(index, on) => annotate(world, index, &|rollout| rollout.paused = on),
        Move::Disable(index, on) => annotate(world, index, &|rollout| rollout.disabled = on),
        Move::Remove(index) => world.remove_rollout(ROLLOUTS[index]),
        Move::Break(on) => world.broken = on.then(|| "driver".to_owned()).into_iter().collect(),
        Move::Fault(node) => world.raise_fault(&name(node)),
        Move::Recover(node) => world.clear_faults(&name(node)),
        Move::AskReboot(node) => {
            world.request(&name(node), RequestKind::Reboot, &format!("asked-{}", world.now), Request::default())
        }
        Move::Cordon(node, on) => world.set_cordon(&name(node), on),
        Move::Resume(node) => world.edit(&name(node), |node| node.state.resume = true),
        Move::Reset(node) => world.edit(&name(node), |node| node.state.entries.clear()),
        Move::Taint(node, on) => world.edit(&name(node), |node| {
            node.state.taints.retain(|taint| taint.key != "reserved");
            node.state.taints.extend(on.then(|| Taint::no_schedule("reserved")));
        }),
        Move::Ignore(node, on) => world.edit(&name(node), |node| node.ignored = on),
        Move::Job(node) if !world.is_cordoned(&name(node)) => _ = world.add_workload(&name(node), Workload::default()),
        Move::Job(_) => {}
        Move::EndJobs(node) => world.end_workloads(&name(node), true),
    }
}

fn any_world() -> impl Strategy<Value = (usize, bool, Vec<Move>)> {
    (1..4_usize, any::<bool>(), proptest::collection::vec(any_move(), 0..120))
}

fn replay((budget, immediate, moves): (usize, bool, Vec<Move>)) -> World {
    let mut world = World::new(NODES);
    let drain = if immediate { DrainMode::Immediate } else { DrainMode::AllowCompletion };
    world.set_policy(policy(Mode::Repair, budget, drain));
    moves.into_iter().for_each(|step| play(&mut world, step));
    world
}

/// `PROPTEST_CASES` asks for a longer run.
pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(0x4841_554c), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn planning_again_changes_nothing_and_a_settled_fleet_gets_no_writes(history in any_world()) {
        let mut world = replay(history);
        world.settle();
        let writes = world.writes;
        world.restart();
        world.operate();
        prop_assert_eq!(world.writes, writes);
    }

    #[test]
    fn plans_do_not_depend_on_the_order_of_their_inputs(history in any_world(), keys in any::<[u64; 8]>()) {
        let mut worlds = [replay(history.clone()), replay(history)];
        worlds[0].restart();
        worlds[1].restart_by(|index| keys[index]);
        let [in_order, shuffled] = worlds.map(|mut world| {
            let decisions = std::iter::from_fn(|| world.fleet.next_decision(world.now, Urgency::Planned));
            decisions.map(|decision| (decision.node, decision.plan)).collect::<Vec<_>>()
        });
        prop_assert_eq!(in_order.len(), NODES);
        prop_assert_eq!(in_order, shuffled);
    }

    #[test]
    fn once_disturbances_stop_every_claim_ends(history in any_world()) {
        let mut world = replay(history);
        world.broken.clear();
        world.operate();
        for node in 0..NODES {
            for step in [Move::Recover(node), Move::EndJobs(node), Move::Taint(node, false), Move::Ignore(node, false)] {
                play(&mut world, step);
            }
            if world.node(&format!("n{node}")).state.record.cordon.is_none_or(|cordon| !cordon.ours) {
                play(&mut world, Move::Cordon(node, false));
            }
        }
        world.operate();
        let rollouts: Vec<_> = ROLLOUTS.iter().filter_map(|name| world.rollout(name)).collect();
        for rollout in &rollouts {
            world.apply(Rollout { paused: false, disabled: false, ..rollout.clone() });
        }
        world.settle();
        for rollout in &rollouts {
            if world.names().iter().any(|node| matches!(world.reason(rollout.name(), node), Reason::StillInstalled(_))) {
                world.apply(Rollout { paused: false, disabled: false, packages: packages(4, 2, 0), ..rollout.clone() });
            }
        }
        world.settle();
        for rollout in &rollouts {
            prop_assert_eq!(world.status(rollout.name()), Status::Complete, "{:#?}", world.fleet.summary(rollout.name()));
        }
        for node in world.names() {
            let NodeState { record, unschedulable, taints, .. } = world.node(&node).state.clone();
            prop_assert!(!unschedulable && taints.is_empty() && world.phase(&node).is_none());
            prop_assert_eq!(Record { installed: Default::default(), ..record }, Record::default());
        }
    }
}
