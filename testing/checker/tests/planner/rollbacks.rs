//! A return to earlier packages.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

const BAD: &str = "2.0.0";

/// Three nodes that have `good`, and then get `bad` one at a time.
fn upgraded(good: &[Package], bad: &[Package], amend: impl FnOnce(&mut World)) -> World {
    let mut world = World::repairing(3, |policy| policy.max_unavailable = Allowance::Count(3));
    world.apply(limited(1, base(good.to_vec())));
    world.settle();
    amend(&mut world);
    world.apply(limited(1, base(bad.to_vec())));
    world.live(20);
    world
}

/// Returns what each node had done to it.
fn roll_back(world: &mut World, good: &[Package]) -> Vec<String> {
    let (mut rollout, from) = (limited(1, base(good.to_vec())), world.log.len());
    rollout.roll_back_from(world.rollout("base").unwrap().packages);
    world.apply(rollout);
    world.settle_with_restarts();
    let steps = world.log[from..].iter().filter(|(_, what)| what != "down");
    steps.map(|(node, what)| format!("{node} {what}")).collect()
}

#[track_caller]
fn assert_back(world: &World) {
    let listed = world.names().into_iter().flat_map(|node| world.node(&node).state.entries.values());
    let versions: Vec<_> = listed.flat_map(|all| all.keys().map(|id| id.version.clone()).collect::<Vec<_>>()).collect();
    assert_eq!((world.status("base"), world.cordoned(), versions), (Status::Complete, 0, vec!["1.0.0".to_owned(); 3]));
}

fn breaks(world: &mut World) {
    world.broken.insert(BAD.to_owned());
}

#[test]
fn a_version_that_fails_on_its_first_node_is_undone_there_and_nowhere_else() {
    let good = [rebooting("driver")];
    let mut world = upgraded(&good, &[at(BAD, rebooting("driver"))], breaks);
    assert_eq!(world.status("base"), Status::Erroring);
    let steps = roll_back(&mut world, &good);
    assert_eq!(steps, ["n0 driver apply", "n0 driver Reboot", "n0 driver post-interrupt", "n0 uncordon"]);
    assert_back(&world);
}

#[test]
fn a_package_that_has_an_uninstall_is_uninstalled_first_and_a_new_one_is_removed() {
    let good = [removable(package("driver"))];
    let bad = [at(BAD, good[0].clone()), at("3.0.0", removable(package("extra"))), at("3.0.0", package("plain"))];
    let mut world = upgraded(&good, &bad, |_| {});
    let steps = roll_back(&mut world, &good);
    assert_eq!(steps[..3], ["n0 driver uninstall", "n0 extra uninstall", "n0 driver apply"]);
    assert_back(&world);
}

#[test]
fn an_earlier_config_comes_back_only_where_the_new_one_went() {
    let [good, bad] = ["1", "2"].map(|value| [configured(&[("key", value)], package("tuning"))]);
    let mut world = upgraded(&good, &bad, |world| _ = world.broken.insert("n0".to_owned()));
    world.broken.clear();
    assert_eq!(roll_back(&mut world, &good), ["n0 tuning config"]);
    assert_back(&world);
}

#[test]
fn the_failed_node_goes_first_and_only_it_passes_a_freeze() {
    let good = [rebooting("driver")];
    let mut world = upgraded(&good, &[at(BAD, rebooting("driver"))], |world| _ = world.broken.insert("n2".to_owned()));
    let freeze = frozen(world.now, world.now + hours(1), "sale");
    world.amend(|policy| policy.calendar = Some(freeze));
    world.broken.clear();
    assert!(roll_back(&mut world, &good).iter().all(|step| step.starts_with("n2")));
    assert_eq!(world.reason("base", "n2"), Reason::COMPLETE);
    world.live(61);
    assert_back(&world);
}

#[test]
fn a_node_that_the_bad_version_has_got_quarantined_is_rolled_back() {
    let good = [rebooting("driver")];
    let soak = |world: &mut World| world.amend(|it| (it.soak, it.mode) = (Some(minutes(30)), Mode::Quarantine));
    let mut world = upgraded(&good, &[at(BAD, rebooting("driver"))], soak);
    world.suffer(failing("Xid"));
    assert_eq!(roll_back(&mut world, &good)[..2], ["n0 driver apply", "n0 driver Reboot"]);
    world.recover("n0");
    world.live(40);
    assert_back(&world);
}

#[test]
fn a_version_whose_pod_never_started_is_only_forgotten() {
    let good = [rebooting("driver")];
    let mut world = upgraded(&good, &good, |_| {});
    world.apply(limited(1, base([at(BAD, rebooting("driver"))])));
    world.operate();
    assert_eq!(world.story("n0").last(), Some(&"driver upgrade"));
    assert_eq!(roll_back(&mut world, &good), ["n0 uncordon"]);
    assert_back(&world);
}
