//! Cordon, wait and drain, under each of a rollout's drain settings.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

const WORK: [&str; 5] = ["driver apply", "driver Reboot", "down", "driver post-interrupt", "uncordon"];

fn draining(drain: RolloutDrain) -> Rollout {
    Rollout { drain, ..base([rebooting("driver")]) }
}

fn owned_by(owner: Owner) -> Workload {
    Workload { owner, ..Workload::default() }
}

fn training() -> Workload {
    Workload { labels: [("app".into(), "training".into())].into(), ..Workload::default() }
}

fn protecting() -> RolloutDrain {
    let protected = Some(PodSelector::anywhere(Selector::equals("app", "training")));
    RolloutDrain { protected, ..RolloutDrain::default() }
}

/// Places a pod that the invariant checker does not expect to be drained.
fn add_bystander(world: &mut World, name: &str, pod: Workload) {
    let id = PodId { namespace: "kube-system".into(), name: name.into(), uid: name.into() };
    let pod = Workload { id: id.clone(), ..pod };
    world.change("n0", |facts| _ = facts.workloads.get_or_insert_default().insert(id, pod));
}

fn explanation(world: &World) -> String {
    world.reason("base", "n0").to_string()
}

#[test]
fn even_a_noop_interrupt_is_drained_for() {
    let mut world = World::new(1);
    world.add_workload("n0", Workload::default());
    let story = world.run(base([Package { interrupt: Some(interrupt(InterruptKind::Noop)), ..package("a") }]));
    assert_eq!(story[..3], ["cordon", "evict", "a apply"]);
}

#[test]
fn by_default_bare_pods_pods_with_an_empty_dir_and_system_pods_are_evicted() {
    let mut world = World::new(1);
    world.add_workload("n0", owned_by(Owner::Nobody));
    world.add_workload("n0", Workload { has_empty_dir: true, ..Workload::default() });
    add_bystander(&mut world, "dns", Workload::default());
    assert_eq!(world.run(draining(RolloutDrain::default()))[..5], ["cordon", "evict", "evict", "evict", WORK[0]]);
}

#[test]
fn daemons_and_mirrors_stay() {
    let mut world = World::new(1);
    add_bystander(&mut world, "daemon", owned_by(Owner::DaemonSet));
    add_bystander(&mut world, "mirror", owned_by(Owner::Kubelet));

    assert_eq!(world.run(draining(RolloutDrain::default()))[1..], WORK);
}

#[test]
fn daemons_are_evicted_when_they_are_not_to_be_ignored() {
    let mut world = World::new(1);
    world.add_workload("n0", owned_by(Owner::DaemonSet));
    let story = world.run(draining(RolloutDrain { ignore_daemon_sets: false, ..RolloutDrain::default() }));
    assert_eq!(story[..3], ["cordon", "evict", WORK[0]]);
}

#[test]
fn drain_01_an_evicted_pod_is_waited_for_and_a_terminating_daemon_is_not() {
    let mut world = World::new(1);
    let job = world.add_workload("n0", Workload::default());
    add_bystander(&mut world, "daemon", Workload { gone_by: Some(jiff::Timestamp::MAX), ..owned_by(Owner::DaemonSet) });
    world.apply(draining(RolloutDrain::default()));
    world.operate();
    world.wait(SignedDuration::from_hours(2000));
    assert_eq!(world.story("n0"), ["cordon", "evict"]);
    assert_eq!(
        world.reason("base", "n0"),
        Reason::Working(Working::Draining(vec![Blocker { obstacle: Obstacle::Terminating, pod: job }]))
    );
}

#[test]
fn drain_02_nothing_is_evicted_from_a_node_whose_cordon_failed_to_be_stored() {
    let mut world = World::new(3);
    world.names().iter().for_each(|node| _ = world.add_workload(node, Workload::default()));
    world.apply(unlimited(draining(RolloutDrain::default())));
    world.cluster.fleet_mut().set_has_pod_index(true);
    for _ in 0..3 {
        let decision = world.next_decision(Urgency::Planned).expect("a cordon");
        assert!(decision.plan.state.unschedulable && decision.plan.effects.is_empty());
        world.cluster.fleet_mut().failed(&decision, "no answer", world.now + SignedDuration::from_secs(5));
    }
    world.operate();
    assert_eq!(world.log, []);
    world.settle();
    assert!(world.names().iter().all(|node| world.story(node)[..3] == ["cordon", "evict", WORK[0]]));
}

#[test]
fn drain_03_a_pod_that_a_rule_shields_is_named_with_the_rule_and_never_forced() {
    let strict = RolloutDrain { force: false, delete_empty_dir_data: false, ..protecting() };
    let cases = [
        (owned_by(Owner::Nobody), "force"),
        (Workload { has_empty_dir: true, ..Workload::default() }, "deleteEmptyDirData"),
        (training(), "podNonInterruptLabels"),
    ];
    for (pod, rule) in cases {
        let mut world = World::new(1);
        let pod = world.add_workload("n0", pod);
        assert_eq!(world.run(draining(strict.clone())), ["cordon"]);
        assert!(explanation(&world).contains(&pod.name) && explanation(&world).contains(rule), "{rule}");
        world.end_workloads("n0", true);
        assert_eq!(world.sequel(), WORK);
    }
}

#[test]
fn a_refused_eviction_is_named_and_tried_again_but_never_turned_into_a_deletion() {
    let mut world = World::new(1);
    let job = world.add_guarded("n0");
    world.apply(draining(RolloutDrain::default()));
    world.operate();
    world.wait(SignedDuration::from_secs(30));
    assert_eq!(world.story("n0"), ["cordon", "refused", "refused"]);
    assert!(explanation(&world).contains(&job.name) && explanation(&world).contains("quorum"));
    world.guarded.clear();
    assert_eq!(world.sequel()[..2], ["evict", WORK[0]]);
}

#[test]
fn disable_eviction_deletes_past_a_disruption_budget() {
    let mut world = World::new(1);
    world.add_guarded("n0");
    let story = world.run(draining(RolloutDrain { disable_eviction: true, ..RolloutDrain::default() }));
    assert_eq!(story[..3], ["cordon", "delete", WORK[0]]);
}

#[test]
fn the_grace_period_is_the_pods_own_unless_one_is_set() {
    for grace in [None, Some(SignedDuration::ZERO), Some(SignedDuration::from_mins(10))] {
        let mut world = World::new(1);
        world.add_workload("n0", training());
        world.run(draining(protecting()));
        world.apply(draining(RolloutDrain { grace, ..RolloutDrain::default() }));
        let effects = world.next_decision(Urgency::Planned).expect("an eviction").plan.effects;
        assert!(
            matches!(effects[..], [Effect::RemoveWorkload { grace: given, .. }] if given == grace.map(|grace| grace.max(SignedDuration::from_secs(1)))),
            "{effects:?}"
        );
    }
}

#[test]
fn at_the_timeout_evictions_stop_and_the_node_errs_cordoned_until_the_blocker_leaves() {
    let mut world = World::new(1);
    world.add_guarded("n0");
    world.apply(draining(RolloutDrain { timeout: Some(SignedDuration::from_mins(10)), ..RolloutDrain::default() }));
    world.operate();
    world.wait(SignedDuration::from_mins(9));
    assert_eq!(world.status("base"), Status::InProgress);
    world.restart();
    world.wait(SignedDuration::from_mins(1));
    world.guarded.clear();
    assert_eq!(world.sequel(), NOTHING);
    assert_eq!((world.status("base"), world.is_cordoned("n0")), (Status::Erroring, true));
    world.end_workloads("n0", true);
    assert_eq!(world.sequel(), WORK);
}

#[test]
fn a_protected_pod_holds_back_every_eviction_without_limit() {
    let mut world = World::new(2);
    world.add_workload("n0", training());
    world.add_workload("n0", Workload::default());
    let drain = RolloutDrain { timeout: Some(SignedDuration::from_mins(10)), ..protecting() };
    world.run(limited(1, draining(drain)));
    world.wait(SignedDuration::from_hours(24 * 7));
    assert_eq!((world.story("n0"), world.status("base")), (vec!["cordon"], Status::InProgress));
    assert_eq!(world.reason("base", "n1"), Reason::COMPLETE);
}

#[test]
fn a_protected_pod_that_arrives_after_the_drain_holds_back_the_reboot() {
    let mut world = World::applying(1, draining(protecting()));
    world.until_running("driver apply");
    world.add_workload("n0", Workload { tolerates_cordon: true, ..training() });
    assert_eq!(world.sequel(), NOTHING);
    world.end_workloads("n0", true);
    assert_eq!(world.sequel(), WORK[1..]);
}

#[test]
fn cordon_01_a_node_that_was_cordoned_beforehand_stays_so_even_with_nothing_to_change() {
    let mut world = World::new(1);
    world.set_cordon("n0", true);
    assert_eq!(world.run(base([])), NOTHING);
    assert_eq!(world.run(draining(RolloutDrain::default())), WORK[..4]);
    world.mark(|rollout| rollout.deleting = true);
    assert_eq!(world.sequel(), NOTHING);
}

#[test]
fn cordon_02_a_node_is_never_schedulable_between_two_holders() {
    let mut world = World::applying(1, draining(RolloutDrain::default()));
    world.until_running("driver apply");
    world.request("n0", RequestKind::Reboot, "by-hand", Request::default());
    world.apply(rollout("kernel", [rebooting("kernel")]));
    world.settle();
    assert_eq!((world.count("cordon"), world.count("uncordon"), world.status("kernel")), (1, 1, Status::Complete));
    assert_eq!(world.story("n0").last(), Some(&"uncordon"));
}

#[test]
fn cordon_04_somebody_elses_later_cordon_is_left_alone_across_a_restart() {
    let mut world = World::having(1, draining(RolloutDrain::default()));
    world.set_cordon("n0", true);
    assert_eq!(world.sequel(), NOTHING);
    world.restart();
    assert_eq!(world.sequel(), NOTHING);
}

#[test]
fn state_03_a_node_deleted_in_mid_reboot_frees_its_slot() {
    let mut world = World::applying(2, limited(1, draining(RolloutDrain::default())));
    world.until(|world| world.count("down") == 1);
    world.change("n0", |facts| facts.node = None);
    world.settle();
    assert_eq!(world.story("n1")[1..], WORK);
    assert_eq!(world.status("base"), Status::Complete);
}
