//! Which pods leave a faulty node, and how.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn draining(amend: impl FnOnce(&mut FaultDrain)) -> World {
    World::repairing(1, |policy| amend(&mut policy.drain))
}

#[test]
fn the_first_rule_that_matches_gives_a_pod_its_mode() {
    let rule =
        |namespace: &str, labels, mode| DrainRule { pods: PodSelector { namespace: namespace.into(), labels }, mode };
    let mut world = draining(|drain| {
        drain.rules = vec![
            rule("*", Selector::equals("keep", "yes"), DrainMode::Ignore),
            rule("train-*", Selector::default(), DrainMode::AllowCompletion),
        ];
    });
    let labels = [("keep".to_owned(), "yes".to_owned())].into();
    let kept = world.add_bystander("n0", "train-a", Workload { labels, ..Workload::default() });
    let awaited = world.add_bystander("n0", "train-b", Workload::default());
    world.add_workload("n0", Workload::default());
    world.suffer(fault(REBOOT));
    world.assert_incident("n0", Phase::Draining, &format!("pod train-b/{} (allowed to finish)", awaited.name));
    assert_eq!(world.workloads("n0"), [kept, awaited]);
}

#[test]
fn system_pods_stay_even_when_a_monitor_forces_the_drain() {
    let mut world = draining(|drain| drain.mode = DrainMode::AllowCompletion);
    world.add_bystander("n0", "kube-system", Workload::default());
    world.add_bystander("n0", "haulout", Workload::default());
    world.add_bystander("n0", "default", Workload { owner: Owner::DaemonSet, ..Workload::default() });
    world.add_bystander("n0", "default", Workload { owner: Owner::Kubelet, ..Workload::default() });
    world.add_bystander("n0", "kube-system-2", Workload::default());
    world.suffer(Fault { drain: DrainOverride::Immediate, ..fault(REBOOT) });
    assert_eq!(world.story("n0"), ["cordon", "evict", "repair", "down"]);
}

#[test]
fn a_monitor_may_skip_the_drain_for_its_own_fault_only() {
    for (other, story) in [(DrainOverride::Skip, "repair"), (DrainOverride::ByPolicy, "evict")] {
        let mut world = draining(|_| {});
        world.add_bystander("n0", "default", Workload::default());
        world.raise("n0", Fault { drain: other, ..fault(NO_ACTION) });
        world.suffer(Fault { drain: DrainOverride::Skip, ..fault(REBOOT) });
        assert_eq!(world.story("n0")[..2], ["cordon", story]);
    }
}

#[test]
fn only_the_stuck_pod_is_deleted_by_force() {
    let mut world = draining(|_| {});
    world.add_workload("n0", Workload { gone_by: Some(world.now), ..Workload::default() });
    let guarded = world.add_guarded("n0");
    world.raise_fault("n0");
    world.operate();
    assert_eq!(world.count("force"), 0);
    world.wait(minutes(2));
    assert_eq!((world.count("force"), world.workloads("n0")), (1, vec![guarded]));
    world.assert_incident("n0", Phase::Draining, "eviction refused");
}

#[test]
fn gpu_pods_only_leaves_the_others() {
    let mut world = draining(|drain| drain.gpu_pods_only = true);
    let other = world.add_bystander("n0", "default", Workload::default());
    world.add_workload("n0", holding(&["GPU-0"]));
    world.add_workload("n0", Workload { gpus: Gpus::Unknown, ..Workload::default() });
    world.suffer(fault(REBOOT));
    assert_eq!((world.workloads("n0"), world.count("down")), (vec![other], 1));
}

#[test]
fn a_reset_drains_only_its_gpu_and_the_reboot_after_it_drains_the_rest() {
    let mut world = draining(|drain| drain.partial = true);
    world.add_workload("n0", holding(&["GPU-0"]));
    world.add_bystander("n0", "default", holding(&["GPU-1"]));
    world.add_bystander("n0", "default", Workload::default());
    (0..3).for_each(|_| _ = world.suffer(gpu_fault("GPU-0")));
    assert_eq!(world.story("n0"), ["cordon", "evict", "reset", "reset", "evict", "evict", "repair", "down"]);
}

#[test]
fn a_reboot_is_drained_for_in_full_even_if_it_is_counted_by_gpu() {
    let mut world = draining(|drain| drain.partial = true);
    world.amend(|policy| policy.repair.actions.values_mut().for_each(|remedy| remedy.per_gpu = true));
    world.add_workload("n0", holding(&["GPU-1"]));
    world.suffer(Fault { gpu: Some("GPU-0".to_owned()), ..fault(REBOOT) });
    assert_eq!(world.story("n0"), ["cordon", "evict", "repair", "down"]);
}

#[test]
fn a_partial_drain_stops_if_the_fault_names_no_gpu() {
    let mut world = draining(|drain| drain.partial = true);
    world.add_workload("n0", holding(&["GPU-0"]));
    world.suffer(fault(RESET_ACTION));
    assert_eq!(world.story("n0"), ["cordon"]);
    world.assert_incident("n0", Phase::NeedsPerson, "no GPU_UUID");
}

#[test]
fn a_custom_drain_that_is_late_asks_for_a_person_and_may_still_finish_once_for_all() {
    let mut world = draining(|drain| drain.custom = Some(custom_drain()));
    world.add_workload("n0", Workload::default());
    world.suffer(fault(REBOOT));
    world.restart();
    world.wait(minutes(61));
    world.assert_incident("n0", Phase::NeedsPerson, "has not finished within");
    world.assert_restart_writes_nothing();
    world.others_act("n0");
    world.settle();
    world.suffer(fault(REBOOT));
    let story = ["cordon", "create DrainRequest", "delete DrainRequest", "repair", "down", "repair", "down"];
    assert_eq!(world.story("n0"), story);
}

// drain-04
#[test]
fn a_recovery_deletes_the_custom_drain() {
    let mut world = draining(|drain| drain.custom = Some(custom_drain()));
    world.suffer(fault(REBOOT));
    world.recover("n0");
    assert_eq!((world.count("delete DrainRequest"), &world.node("n0").state), (1, &NodeState::default()));
}

#[test]
fn a_node_that_the_custom_drain_does_not_select_is_drained_by_us() {
    let custom = CustomDrain { nodes: Selector::equals("slurm", "true"), ..custom_drain() };
    let mut world = draining(|drain| drain.custom = Some(custom));
    world.add_workload("n0", Workload::default());
    world.suffer(fault(REBOOT));
    assert_eq!(world.story("n0"), ["cordon", "evict", "repair", "down"]);
}
