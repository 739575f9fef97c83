//! The hours that the record comes to.

use fastrand::Rng;
use haulout_planner::history::Availability;
use haulout_planner::*;
use jiff::Timestamp;

use crate::specs::*;
use crate::world::{World, assert_near};

#[test]
fn overlapping_outages_count_once_under_the_gravest_cause_and_open_ones_up_to_now() {
    let mut world = World::governed(2, Mode::Quarantine, 2, DrainMode::Immediate);
    world.edit("n0", |node| node.gpus = 8);
    world.set_cordon("n1", true);
    world.hold("n0", "cables", hold());
    world.operate();
    world.now += hours(1);
    world.suffer(Fault { first_seen: world.now - minutes(1), ..failing("Xid79") });
    world.now += hours(2);
    world.recover("n0");
    world.now += hours(1);

    let Availability { total, causes, nodes, time_to_cordon, time_to_repair, .. } = world.hours_out();
    let causes = causes.iter().map(|it| (it.cause.unwrap(), it.detail.as_deref().unwrap(), it.node_hours_out.round()));
    let mut causes: Vec<_> = causes.collect();
    causes.sort_by_key(|it| it.0);
    assert_eq!(causes, [(Cause::Fault, "Xid79", 2.0), (Cause::Hold, "", 2.0), (Cause::Cordon, "", 4.0)]);
    assert_eq!((nodes[0].node.as_deref(), total.gpu_hours_lost.round()), (Some("n0"), 32.0));
    assert_near(time_to_cordon.median_seconds.unwrap(), 60.0);
    assert_near(time_to_repair.median_seconds.unwrap(), 7200.0);

    let start = Timestamp::UNIX_EPOCH;
    assert_near(world.tally(start + minutes(30), start + minutes(90)).report().total.node_hours_out, 2.0);
    let faulty = world.tally(start, world.now).over_time(2).remove(&Cause::Fault).unwrap();
    faulty.into_iter().for_each(|mean| assert_near(mean, 0.5));
}

/// Something that happens to a random node.
fn upset(world: &mut World, rng: &mut Rng) {
    let node = &format!("n{}", rng.usize(..world.names().len()));
    let (is_settled, hold_id) = (world.node(node).state.record.runs.is_empty(), ClaimId::Hold("work".into()));
    match rng.usize(..20) {
        0..3 => world.raise_fault(node),
        3..9 => world.clear_faults(node),
        9 => _ = world.hold(node, "work", hold()),
        10..14 => world.delete_user_request(node, &hold_id),
        14 => world.set_cordon(node, true),
        15..17 => world.set_cordon(node, false),
        17 if is_settled && !world.is_cordoned(node) => _ = world.add_workload(node, job("llm")),
        18 if is_settled && rng.usize(..8) == 0 => {
            world.delete_node(node);
            world.change(node, |facts| (facts.health, facts.user_requests) = Default::default());
            world.register(node);
            world.edit(node, |node| node.gpus = 8);
        }
        _ => world.end_workloads(node, true),
    }
}

#[test]
fn over_a_seeded_month_the_hours_agree_with_those_counted_from_the_cordons() {
    let (mut world, mut rng) = (World::repairing(12, |it| it.max_unavailable = Allowance::Count(4)), Rng::with_seed(0));
    world.names().iter().for_each(|node| world.edit(node, |node| node.gpus = 8));
    let (start, mut counted, mut week) = (world.now, 0.0, 0);
    let since = start + hours(3 * 24);
    while world.now < start + hours(33 * 24) {
        if world.now > start + hours(7 * 24 * week) {
            week += 1;
            world.apply(base([at(&format!("{week}.0.0"), rebooting("driver"))]));
        }
        match rng.usize(..40) {
            0 => world.restart(),
            1..16 => upset(&mut world, &mut rng),
            _ => {}
        }
        world.step();
        let (from, to) = (world.now.max(since), world.now + minutes(rng.i64(1..20)));
        counted += world.cordoned() as f64 * to.duration_since(from).as_secs_f64().max(0.0) / 3600.0;
        world.now = to;
    }
    let Availability { total, causes, .. } = world.tally(since, world.now).report();
    println!("{} node-hours out by the record, and {counted} by the cordons", total.node_hours_out);
    assert_near(total.node_hours_out, counted);
    assert_near(total.gpu_hours_lost, 8.0 * counted);
    assert_near(1.0 - total.availability, counted / (12.0 * 30.0 * 24.0));
    let seen = [Cause::Fault, Cause::Hold, Cause::Rollout, Cause::Cordon];
    assert!(seen.iter().all(|cause| causes.iter().any(|it| it.cause == Some(*cause))), "{causes:#?}");
}
