//! Running a package's checks again.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn installed(nodes: usize, amend: impl FnOnce(&mut Rollout)) -> World {
    let (mut world, mut rollout) = (World::repairing(nodes, |_| {}), base([rebooting("tuning")]));
    world.apply(rollout.clone());
    world.settle();
    amend(&mut rollout);
    world.annotate(rollout);
    world.log.clear();
    world
}

fn ask(world: &mut World, request: fn(&mut NodeState) -> &mut std::collections::BTreeSet<String>) {
    world.edit("n0", |node| _ = request(&mut node.state).insert("base".to_owned()));
    world.settle_with_restarts();
}

fn finding(world: &World) -> Option<String> {
    world.plan("n0").reasons.get(&ClaimId::Verification("base".to_owned())).map(Reason::to_string)
}

#[test]
fn drift_is_shown_beside_a_job_and_is_put_right_only_when_asked_and_as_planned_work() {
    let mut world = installed(1, |_| {});
    world.add_workload("n0", job("train"));
    world.broken.insert("checks".to_owned());
    ask(&mut world, |state| &mut state.to_verify);
    world.live(60);
    assert_eq!(finding(&world).unwrap(), "drifted: tuning 1.0.0: it broke");
    assert_eq!((world.story("n0"), world.status("base")), (vec!["tuning verify"], Status::Complete));

    ask(&mut world, |state| &mut state.to_reapply);
    assert_eq!(world.count("tuning apply"), 0);
    world.vacate("n0");
    assert_eq!((world.count("down"), world.status("base"), finding(&world)), (1, Status::Complete, None));
}

#[test]
fn a_schedule_spreads_the_checks_over_its_period() {
    let mut world = installed(20, |rollout| rollout.verify_every = Some(hours(1)));
    world.live(31);
    assert!((4..=16).contains(&world.count("tuning verify")), "{:?}", world.log);
    world.restart();
    world.live(31);
    assert!(world.names().iter().all(|node| !world.story(node).is_empty()));
    assert!(world.log.len() < 25 && world.log.len() == world.count("tuning verify"));
}

#[test]
fn a_rollout_may_ask_for_drift_to_be_put_right() {
    let mut world = installed(1, |rollout| rollout.reapplies = true);
    world.broken.insert("checks".to_owned());
    ask(&mut world, |state| &mut state.to_verify);
    world.live(600);
    assert_eq!((world.count("tuning apply"), world.count("down"), finding(&world)), (1, 1, None));
}

#[test]
fn a_check_gives_way_to_a_repair() {
    let mut world = installed(1, |_| {});
    world.edit("n0", |node| node.state.to_verify = ["base".to_owned()].into());
    world.operate();
    world.broken.insert("checks".to_owned());
    world.suffer(fault(REBOOT));
    world.broken.clear();
    world.recover("n0");
    assert_eq!((world.count("repair"), world.count("tuning verify"), finding(&world)), (1, 2, None));
}
