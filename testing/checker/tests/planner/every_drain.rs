//! One drain serves every kind of claim, so each shape of pod is tried under each of them, in each mode.

use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Claim {
    Rollout,
    Fault,
    Reset,
    Request,
    Hold,
    Validation,
}

const CLAIMS: [Claim; 6] = [Claim::Rollout, Claim::Fault, Claim::Reset, Claim::Request, Claim::Hold, Claim::Validation];
const HOUR: SignedDuration = SignedDuration::from_hours(1);
const MODES: [DrainMode; 3] = [DrainMode::AllowCompletion, DrainMode::Immediate, DrainMode::DeleteAfter(HOUR)];
const AUTOSCALER: &str = "karpenter.sh/do-not-disrupt";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Awaited,
    Removed,
    /// The work went ahead with the pod still there.
    Left,
}

impl Claim {
    fn make(self, world: &mut World) {
        match self {
            Self::Rollout => world.roll(),
            Self::Fault => world.raise_fault("n0"),
            Self::Reset => _ = world.raise("n0", gpu_fault("GPU-0")),
            Self::Request => world.ask("n0", RequestKind::Reboot, "mine"),
            Self::Hold => _ = world.hold("n0", "look", HoldSpec { drain: DrainOverride::ByPolicy, ..hold() }),
            Self::Validation => _ = world.validate("n0", "check", Vec::new()),
        }
    }

    fn is_repair(self) -> bool {
        matches!(self, Self::Fault | Self::Reset)
    }
}

fn governed(mode: DrainMode) -> World {
    World::repairing(1, |policy| {
        (policy.drain.mode, policy.drain.partial, policy.validation) = (mode, true, validation([]));
    })
}

fn has_gone_ahead(world: &World) -> bool {
    let is_held = world.plan("n0").reasons.values().any(|reason| matches!(reason, Reason::Person(Person::Held { .. })));
    is_held || ["driver apply", "repair", "reset", "validate diag"].iter().any(|work| world.count(work) > 0)
}

/// What has become of the node's pods after a week.
fn fate(world: &mut World) -> Fate {
    for _ in 0..3 {
        world.settle();
        world.wait(HOUR * 56);
    }
    match (world.workloads("n0").is_empty(), has_gone_ahead(world)) {
        (false, false) => Fate::Awaited,
        (true, true) => Fate::Removed,
        (false, true) => Fate::Left,
        (true, false) => panic!("the node is empty, and nothing follows: {:?}", world.log),
    }
}

/// Tries `pod` under every claim and mode. One that is awaited must let the work begin once it ends.
#[track_caller]
fn assert_fates(pod: &Workload, expected: impl Fn(Claim, DrainMode) -> Fate) {
    for (claim, mode) in CLAIMS.into_iter().flat_map(|claim| MODES.map(|mode| (claim, mode))) {
        let mut world = governed(mode);
        world.add_workload("n0", Workload { unready_since: pod.unready_since.map(|_| world.now), ..pod.clone() });
        claim.make(&mut world);
        assert_eq!(fate(&mut world), expected(claim, mode), "{claim:?} under {mode:?}: {:?}", world.log);
        world.vacate("n0");
        assert!(has_gone_ahead(&world), "{claim:?} under {mode:?}: {:?}", world.log);
    }
}

fn of_replica(claim: Claim, mode: DrainMode) -> Fate {
    if claim != Claim::Rollout && mode == DrainMode::AllowCompletion { Fate::Awaited } else { Fate::Removed }
}

fn of_job(claim: Claim, mode: DrainMode) -> Fate {
    if claim == Claim::Rollout { Fate::Awaited } else { of_replica(claim, mode) }
}

fn of_protected(claim: Claim, mode: DrainMode) -> Fate {
    if claim.is_repair() { of_replica(claim, mode) } else { Fate::Awaited }
}

fn with_gpu(pod: Workload) -> Workload {
    Workload { gpus: Gpus::Held(["GPU-0".to_owned()].into()), ..pod }
}

#[test]
fn job_01_a_rollout_waits_for_a_job_and_evicts_a_replica_whatever_the_mode_of_faults() {
    assert_fates(&job("a"), of_job);
    assert_fates(&Workload { slurm: Some(SlurmState::Unknown), ..job("slurmd-0") }, of_job);
    assert_fates(&holding(&["GPU-0"]), of_replica);
}

#[test]
fn job_02_only_a_repair_removes_a_protected_pod() {
    assert_fates(&with_gpu(protected()), of_protected);
    assert_fates(&with_gpu(marked(AUTOSCALER)), of_protected);
}

#[test]
fn job_03_to_job_05_neither_a_toleration_nor_unreadiness_exempts_a_pod() {
    let awkward =
        |pod| Workload { tolerates_cordon: true, ready: false, unready_since: Some(Default::default()), ..pod };
    assert_fates(&awkward(holding(&["GPU-0"])), of_replica);
    assert_fates(&awkward(job("a")), of_job);
    assert_fates(&awkward(with_gpu(protected())), of_protected);
}

#[test]
fn job_07_a_pod_whose_gpu_is_not_known_is_taken_to_hold_the_one_at_fault() {
    assert_fates(&Workload { gpus: Gpus::Unknown, ..Workload::default() }, of_replica);
}

#[test]
fn jobs_and_protected_pods_are_waited_for_with_no_policy() {
    for (pod, claim) in [job("a"), protected()].iter().flat_map(|pod| [(pod, Claim::Rollout), (pod, Claim::Request)]) {
        let mut world = World::new(1);
        world.add_workload("n0", pod.clone());
        claim.make(&mut world);
        assert_eq!(fate(&mut world), Fate::Awaited);
    }
}

#[test]
fn a_hold_that_evicts_spares_a_protected_pod_and_so_does_announced_maintenance() {
    let starts: [fn(&mut World); 2] = [
        |world| _ = world.hold("n0", "now", HoldSpec { drain: DrainOverride::Immediate, ..hold() }),
        |world| _ = world.raise("n0", Fault { is_planned: true, ..fault(REBOOT) }),
    ];
    for (start, (pod, expected)) in
        starts.iter().flat_map(|it| [(it, (job("a"), Fate::Removed)), (it, (protected(), Fate::Awaited))])
    {
        let mut world = governed(DrainMode::Immediate);
        world.add_workload("n0", pod);
        start(&mut world);
        assert_eq!(fate(&mut world), expected);
    }
}

#[test]
fn an_autoscalers_mark_can_run_out_or_be_ignored_and_means_nothing_on_a_daemon() {
    let lapsing = Some(Protection { key: AUTOSCALER, until: Some(jiff::Timestamp::UNIX_EPOCH + HOUR) });
    let cases = [
        (marked(AUTOSCALER), true, Fate::Removed),
        (protected(), true, Fate::Awaited),
        (Workload { protection: lapsing, ..Workload::default() }, false, Fate::Removed),
        (Workload { owner: Owner::DaemonSet, ..marked(AUTOSCALER) }, false, Fate::Left),
        (Workload { owner: Owner::DaemonSet, ..protected() }, false, Fate::Awaited),
    ];
    for (pod, ignores, expected) in cases {
        let mut world = World::repairing(1, |policy| policy.jobs.ignore_autoscaler_marks = ignores);
        world.add_bystander("n0", "default", pod.clone());
        world.roll();
        assert_eq!(fate(&mut world), expected, "{pod:?}");
    }
}

#[test]
fn a_rule_that_singles_pods_out_to_finish_binds_rollouts_too() {
    for (namespace, expected) in [("def*", Fate::Awaited), ("*", Fate::Removed), ("other", Fate::Removed)] {
        let pods = PodSelector { namespace: namespace.to_owned(), labels: Selector::default() };
        let mut world = governed(DrainMode::Immediate);
        world.amend(|policy| policy.drain.rules = vec![DrainRule { pods, mode: DrainMode::AllowCompletion }]);
        world.add_workload("n0", Workload::default());
        world.roll();
        assert_eq!(fate(&mut world), expected, "{namespace}");
    }
}

#[test]
fn job_09_every_claim_uses_the_custom_drain() {
    for claim in CLAIMS {
        let mut world = governed(DrainMode::Immediate);
        world.amend(|policy| policy.drain.custom = Some(custom_drain()));
        world.add_workload("n0", holding(&["GPU-0"]));
        world.add_workload("n0", Workload { slurm: Some(SlurmState::Unknown), ..job("slurmd-0") });
        claim.make(&mut world);
        world.settle();
        assert_eq!(world.story("n0"), ["cordon", "create DrainRequest"], "{claim:?}");
        world.others_act("n0");
        assert_eq!((fate(&mut world), world.count("evict")), (Fate::Removed, 0), "{claim:?}");
    }
}

#[test]
fn a_custom_drain_is_not_asked_while_a_pod_is_protected_from_the_work() {
    for (claim, pod) in [(Claim::Rollout, job("a")), (Claim::Rollout, protected()), (Claim::Request, protected())] {
        let mut world = World::repairing(1, |policy| policy.drain.custom = Some(custom_drain()));
        world.add_workload("n0", pod);
        claim.make(&mut world);
        assert_eq!((fate(&mut world), world.story("n0")), (Fate::Awaited, vec!["cordon"]));
    }
}

#[test]
fn a_pod_that_comes_after_a_custom_drain_is_not_rebooted_under() {
    let mut world = World::repairing(1, |policy| policy.drain.custom = Some(custom_drain()));
    world.roll();
    world.settle();
    world.others_act("n0");
    world.until_running("driver apply");
    world.add_workload("n0", Workload { created: world.now + HOUR, ..Workload::default() });
    assert_eq!(world.sequel()[..2], ["evict", "driver Reboot"]);
}

/// Puts `pod` back on the node whenever it has gone, and says how often that was.
fn keep_returning(world: &mut World, pod: &Workload) -> usize {
    let mut returns = 0;
    for _ in 0..20 {
        world.operate();
        world.end_workloads("n0", false);
        if world.workloads("n0").is_empty() {
            world.now += SignedDuration::from_secs(1);
            world.add_bystander("n0", "default", Workload { created: world.now, ..pod.clone() });
            returns += 1;
            world.restart();
        }
    }
    returns
}

#[test]
fn a_pod_that_keeps_coming_back_is_left_and_shown_unless_it_has_something_to_lose() {
    let pinned = Workload { controller: "ReplicaSet/agent".to_owned(), tolerates_cordon: true, ..Workload::default() };
    for claim in [Claim::Rollout, Claim::Fault, Claim::Request, Claim::Hold, Claim::Validation] {
        for (pod, is_left) in [(pinned.clone(), true), (with_gpu(pinned.clone()), false)] {
            let mut world = governed(DrainMode::Immediate);
            world.add_bystander("n0", "default", pod.clone());
            claim.make(&mut world);
            assert_eq!((keep_returning(&mut world, &pod), has_gone_ahead(&world)), (2, is_left), "{claim:?}");
            let name = world.workloads("n0")[0].to_string();
            let shown = world.node("n0").state.record.left_pods().any(|left| *left == name);
            let is_named = |reason: &Reason| reason.to_string().contains(&format!("{name} (keeps coming back"));
            assert_eq!((shown, world.plan("n0").reasons.values().any(is_named)), (is_left, !is_left), "{claim:?}");
        }
    }
}

#[test]
fn a_returning_pod_is_not_given_its_time_again_before_every_step() {
    let mut world = governed(DrainMode::DeleteAfter(HOUR));
    world.amend(|policy| policy.repair.logs_timeout = Some(minutes(10)));
    world.add_bystander("n0", "default", Workload::default());
    world.raise_fault("n0");
    for _ in 0..2 {
        world.operate();
        world.wait(HOUR);
        keep_returning(&mut world, &Workload::default());
    }
    world.settle();
    assert_eq!((world.count("delete"), world.count("logs"), world.count("down")), (2, 1, 1));
}

fn cut_off(world: &mut World, is_unreachable: bool) {
    let down = (false, is_unreachable, Some(world.now));
    world.edit("n0", |node| (node.ready, node.is_unreachable, node.not_ready_since) = down);
}

#[test]
fn job_06_a_pod_that_no_kubelet_can_end_holds_up_nothing() {
    for (claim, mode) in [Claim::Fault, Claim::Request].into_iter().flat_map(|claim| MODES.map(|mode| (claim, mode))) {
        let mut world = governed(mode);
        world.amend(|policy| policy.repair.means = PROVIDER);
        world.add_bystander("n0", "default", Workload { gone_by: Some(world.now + HOUR * 168), ..job("a") });
        cut_off(&mut world, true);
        claim.make(&mut world);
        world.operate();
        assert_eq!(world.story("n0"), ["cordon", "signal"], "{claim:?} under {mode:?}");
    }
}

#[test]
fn a_job_on_a_node_that_is_down_is_waited_for_until_the_timeout_or_for_as_long_as_it_is_ready() {
    for (is_unreachable, ready, signals) in [(true, true, 1), (false, false, 1), (false, true, 0)] {
        let mut world = governed(DrainMode::AllowCompletion);
        world.amend(|policy| (policy.repair.means, policy.drain.not_ready_timeout) = (PROVIDER, Some(minutes(5))));
        world.add_bystander("n0", "default", Workload { ready, ..job("a") });
        world.now += HOUR;
        cut_off(&mut world, is_unreachable);
        world.raise_fault("n0");
        world.wait(minutes(4));
        assert_eq!(world.story("n0"), ["cordon"]);
        world.wait(minutes(2));
        assert_eq!(world.count("signal"), signals);
    }
}

#[test]
fn a_pod_that_only_a_finalizer_keeps_holds_up_nothing() {
    for claim in CLAIMS {
        let mut world = governed(DrainMode::AllowCompletion);
        world.add_bystander("n0", "default", Workload { gone_by: Some(world.now), forced: true, ..job("a") });
        claim.make(&mut world);
        world.operate();
        world.wait(minutes(2));
        assert!(has_gone_ahead(&world), "{claim:?}");
    }
}
