//! Slinky's worker pods, which hold their GPUs whether or not Slurm has a job for them.

use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

fn set_state(world: &mut World, node: &str, state: SlurmState) {
    let job = Some("slurm/worker".into()).filter(|_| state != SlurmState::Drained);
    if world.workloads(node).is_empty() {
        world.add_bystander(node, "slurm", holding(&["GPU-0"]));
    }
    world.change(node, |facts| {
        let mut pods = facts.workloads.iter_mut().flat_map(|all| all.values_mut());
        pods.next().into_iter().for_each(|pod| (pod.slurm, pod.job) = (Some(state), job.clone()));
    });
}

#[test]
fn an_idle_node_goes_first_and_its_pod_only_once_slurm_has_drained_it() {
    let mut world = World::repairing(2, |policy| policy.jobs.prefer_idle = true);
    set_state(&mut world, "n0", SlurmState::Busy);
    set_state(&mut world, "n1", SlurmState::Idle);
    world.roll();
    world.live(10);
    assert_eq!(world.out(), "n1");
    assert!(world.reason("base", "n1").to_string().contains("Slurm has yet to drain it"));
    set_state(&mut world, "n1", SlurmState::Drained);
    world.live(600);
    assert_eq!((world.count("evict"), world.story("n0")), (1, vec!["cordon"]));
    set_state(&mut world, "n0", SlurmState::Drained);
    world.settle();
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn a_repair_that_lets_jobs_finish_goes_on_once_slurm_has_drained_the_node() {
    let mut world = World::repairing(1, |policy| policy.drain.mode = DrainMode::AllowCompletion);
    for state in [SlurmState::Unknown, SlurmState::Busy, SlurmState::Idle] {
        set_state(&mut world, "n0", state);
        world.suffer(fault(REBOOT));
        assert_eq!(world.story("n0"), ["cordon"]);
    }
    set_state(&mut world, "n0", SlurmState::Drained);
    world.settle();
    assert_eq!(world.story("n0")[1..3], ["evict", "repair"]);
}
