//! Random histories. The world checks every plan for a fixed point, and every write against the promises.

use haulout_controller::ErrorKind;
use haulout_planner::*;
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::specs::*;
use crate::world::{World, error};

const NODES: usize = 4;
const ACTIONS: [&str; 7] = [REBOOT, REBOOT, RESET_ACTION, REPLACE, HAND_OVER, REFLASH, NO_ACTION];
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
    Fault { node: usize, action: usize, marks: u8, gpu: u8, alone: bool },
    Recover(usize),
    UserRequest(usize, usize),
    DeleteRequests(usize),
    Provider(u8),
    OthersAct(usize),
    FailRepairs(bool),
    Untaint(usize),
    ResetBreaker,
    OtherOperator(bool),
    Govern(Mode),
    WaitLong,
    Cordon(usize, bool),
    Resume(usize),
    Reset(usize),
    Taint(usize, bool),
    Ignore(usize, bool),
    Job(usize),
    EndJobs(usize),
    Hold { node: usize, seconds: Option<i64>, drains: bool, pauses_work: bool },
    Validate(usize),
    DeleteUserRequests(usize),
    FailTests(bool),
    Symptom(usize),
    Freeze { seconds: i64, binds_repairs: bool },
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
        6 => (node(), 0..ACTIONS.len(), 0..5_u8, 0..2_u8, flag()).prop_map(
            |(node, action, marks, gpu, alone)| Move::Fault { node, action, marks, gpu, alone }
        ),
        2 => node().prop_map(Move::Recover),
        3 => (node(), 0..RequestKind::ALL.len()).prop_map(|(node, kind)| Move::UserRequest(node, kind)),
        1 => node().prop_map(Move::DeleteRequests),
        2 => (0..3_u8).prop_map(Move::Provider),
        4 => node().prop_map(Move::OthersAct),
        1 => flag().prop_map(Move::FailRepairs),
        2 => node().prop_map(Move::Untaint),
        1 => Just(Move::ResetBreaker),
        1 => proptest::bool::weighted(0.2).prop_map(Move::OtherOperator),
        1 => proptest::sample::select(&[Mode::DryRun, Mode::Quarantine, Mode::Repair, Mode::Repair]).prop_map(Move::Govern),
        1 => Just(Move::WaitLong),
        4 => (node(), proptest::bool::weighted(0.2)).prop_map(|(n, on)| Move::Cordon(n, on)),
        1 => node().prop_map(Move::Resume),
        1 => node().prop_map(Move::Reset),
        1 => (node(), flag()).prop_map(|(n, on)| Move::Taint(n, on)),
        1 => (node(), flag()).prop_map(|(n, on)| Move::Ignore(n, on)),
        3 => node().prop_map(Move::Job),
        2 => node().prop_map(Move::EndJobs),
        2 => (node(), proptest::option::of(1..50_i64), flag(), flag()).prop_map(
            |(node, seconds, drains, pauses_work)| Move::Hold { node, seconds, drains, pauses_work }
        ),
        2 => node().prop_map(Move::Validate),
        2 => node().prop_map(Move::DeleteUserRequests),
        1 => flag().prop_map(Move::FailTests),
        2 => node().prop_map(Move::Symptom),
        1 => (1..50_i64, flag()).prop_map(|(seconds, binds_repairs)| Move::Freeze { seconds, binds_repairs }),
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
            let cures = if index == 2 { patterns(REBOOT) } else { Vec::new() };
            world.apply(Rollout { budget: Some(Allowance::Count(count)), barrier, serial: count == 2, cures, ..spec });
        }
        Move::Pause(index, on) => annotate(world, index, &|rollout| rollout.paused = on),
        Move::Disable(index, on) => annotate(world, index, &|rollout| rollout.disabled = on),
        Move::Remove(index) => world.remove_rollout(ROLLOUTS[index]),
        Move::Break(on) => world.broken = on.then(|| "driver".to_owned()).into_iter().collect(),
        Move::Fault { node, action, marks, gpu, alone } => {
            if alone {
                world.clear_faults(&name(node));
            }
            let quarantine = Some(match marks {
                0 => tainting("PreferNoSchedule", 0),
                1 => tainting("NoSchedule", 1),
                2 => Quarantine { cordon: true, ..tainting("NoSchedule", 1) },
                3 => Quarantine { cordon: true, ..labelling("bad", 0) },
                _ => Quarantine::cordon(),
            });
            let (check, gpu) = (ACTIONS[action].to_owned(), Some(format!("GPU-{gpu}")));
            world.raise(&name(node), Fault { quarantine, check, gpu, ..fault(ACTIONS[action]) });
        }
        Move::Recover(node) => world.clear_faults(&name(node)),
        Move::UserRequest(node, kind) => {
            world.ask(&name(node), RequestKind::ALL[kind], &format!("asked-{node}-{}", world.now))
        }
        Move::DeleteRequests(node) => world.change(&name(node), |facts| facts.requests.clear()),
        Move::Provider(0) => world.provider.push_back(error(ErrorKind::Unanswered, "lost")),
        Move::Provider(1) => world.provider.push_back(error(ErrorKind::Refused, "busy")),
        Move::Provider(_) => world.provider.push_back(error(ErrorKind::Invalid, "no")),
        Move::OthersAct(node) => _ = world.others_act(&name(node)),
        Move::FailRepairs(on) => {
            world.broken = ["reset", "logs"].map(String::from).into_iter().filter(|_| on).collect()
        }
        Move::Untaint(node) => world.untaint(&name(node)),
        Move::ResetBreaker => world.reset_breaker(),
        Move::OtherOperator(on) => world.cluster.set_nvsentinel(on.then(|| "janitor".to_owned())),
        Move::Govern(mode) => world.amend(|policy| policy.mode = mode),
        Move::WaitLong => {
            // Hosts do not stand still for so long.
            world.step();
            world.now += SignedDuration::from_mins(13);
        }
        Move::Cordon(node, on) => world.set_cordon(&name(node), on),
        Move::Resume(node) => world.edit(&name(node), |node| node.state.resume = true),
        Move::Reset(node) => world.edit(&name(node), |node| node.state.entries.clear()),
        Move::Taint(node, on) => world.edit(&name(node), |node| {
            node.state.taints.retain(|taint| taint.key != "reserved");
            node.state.taints.extend(on.then(|| Taint::no_schedule("reserved")));
        }),
        Move::Ignore(node, on) => world.edit(&name(node), |node| node.ignored = on),
        Move::Job(node) if !world.is_cordoned(&name(node)) => {
            // A replica, a job, a job that tolerates the cordon, and a protected pod.
            let pod = [Workload::default(), job("a"), Workload { tolerates_cordon: true, ..job("a") }, protected()];
            world.add_workload(&name(node), Workload { gpus: holding(&["GPU-0", "GPU-1"]).gpus, ..pod[node].clone() });
            let job = (node > 0).then(|| "training".into());
            world.change(&name(node), |facts| {
                facts.occupancy = Occupancy { is_busy: true, group: job, ..Occupancy::default() }
            });
        }
        Move::Job(_) => {}
        Move::EndJobs(node) => {
            world.end_workloads(&name(node), true);
            world.change(&name(node), |facts| facts.occupancy = Occupancy::default());
        }
        Move::Hold { node, seconds, drains, pauses_work } => {
            let until = seconds.map(|seconds| world.now + SignedDuration::from_secs(seconds));
            let drain = if drains { DrainOverride::ByPolicy } else { DrainOverride::Skip };
            world.hold(&name(node), &format!("held-{node}"), HoldSpec { until, drain, pauses_work, ..hold() });
        }
        Move::Validate(node) => _ = world.validate(&name(node), &format!("check-{node}"), Vec::new()),
        Move::DeleteUserRequests(node) => world.change(&name(node), |facts| facts.user_requests.clear()),
        Move::FailTests(on) => world.broken = on.then(|| "diag".to_owned()).into_iter().collect(),
        Move::Symptom(node) => _ = world.raise(&name(node), Fault { key: String::new(), ..failing(DCGM) }),
        Move::Freeze { seconds, binds_repairs } => {
            let until = world.now + SignedDuration::from_secs(seconds);
            let calendar = Calendar { binds_repairs, ..frozen(world.now, until, "") };
            world.amend(|policy| policy.calendar = Some(calendar));
        }
    }
    replace_terminated(world);
}

fn replace_terminated(world: &mut World) {
    for node in world.names() {
        if world.facts(&node).node.is_none() {
            world.now += SignedDuration::from_millis(1);
            world.register(&node);
        }
    }
}

/// A budget, a means of repair, and switches for the rest of the policy.
type Setup = (usize, Means, [bool; 6], Sharing);

/// Switches for how the pool is shared, and for what is asked of a node before it returns.
type Sharing = [bool; 11];

fn any_world() -> impl Strategy<Value = (Setup, Vec<Move>)> {
    let means = proptest::sample::select(&[Means::Pod, Means::Manual, PROVIDER]);
    let sharing = proptest::array::uniform(proptest::bool::weighted(0.35));
    ((1..4_usize, means, any::<[bool; 6]>(), sharing), proptest::collection::vec(any_move(), 0..120))
}

/// Every wait is short enough for [`World::settle`] to see it out.
fn share(policy: &mut Policy, sharing: Sharing) {
    let [reserve, one_rack, whole, prefer_idle, together, notice, soak, offenders, triggers @ ..] = sharing;
    let seconds = SignedDuration::from_secs;
    let notice = seconds(if notice { 20 } else { 0 });
    policy.reserve = reserve.then_some(Allowance::Count(1));
    policy.topology = racks(one_rack.then_some(1), whole).filter(|_| one_rack || whole);
    policy.jobs = JobRules { prefer_idle, together, notice, fault_notice: notice / 2, ..JobRules::default() };
    policy.jobs.deadline = (reserve == soak).then_some(seconds(25));
    (policy.soak, policy.symptoms.settle) = (soak.then_some(seconds(30)), seconds(40));
    policy.offenders = offenders.then_some(OffenderRule { incidents: 2, window: minutes(60) });
    let after = [Trigger::Repair, Trigger::Rollout, Trigger::NewNode].into_iter().zip(triggers);
    policy.validation = validation(after.filter_map(|(trigger, on)| on.then_some(trigger)));
}

fn replay(((budget, means, switches, sharing), moves): (Setup, Vec<Move>)) -> World {
    let [immediate, prefer_pod, logs, partial, custom, breaker] = switches;
    let mut world = World::new(NODES);
    let mut policy =
        policy(Mode::Repair, budget, if immediate { DrainMode::Immediate } else { DrainMode::AllowCompletion });
    policy.repair = RepairPolicy { means, prefer_pod, logs_timeout: logs.then_some(minutes(10)), ..every_repair() };
    (policy.drain.partial, policy.drain.custom) = (partial, (custom && !immediate).then(custom_drain));
    policy.breaker = breaker.then_some(BreakerRule { percent: 50, window: minutes(5), min_nodes: 1 });
    share(&mut policy, sharing);
    world.deal(2);
    world.set_policy(policy);
    moves.into_iter().for_each(|step| play(&mut world, step));
    world
}

/// A person ends the holds, and answers whatever has failed its proof. False if there was nothing to do.
fn attend(world: &mut World, node: &str) -> bool {
    let is_done_with =
        |request: &UserRequest| request.is_finished() || matches!(request.spec, UserRequestSpec::Hold(_));
    let has_user_requests = world.facts(node).user_requests.values().any(is_done_with);
    if has_user_requests {
        world.change(node, |facts| facts.user_requests.retain(|_, request| !is_done_with(request)));
        return true;
    }
    let needs_resume = world.plan(node).reasons.values().any(|reason| {
        use Person::*;
        matches!(reason, Reason::Person(ValidationFailed(_) | Unhealthy(_) | RepeatOffender(_) | RepairsSpent(_)))
    });
    if needs_resume {
        world.resume(node);
    }
    needs_resume
}

/// Settles, with everybody else doing their part and every deadline of a lost signal passing.
fn see_through(world: &mut World) {
    for _ in 0..100 {
        world.settle();
        let writes = world.writes;
        replace_terminated(world);
        world.operate();
        let acted = world.names().iter().filter(|node| attend(world, node) | world.others_act(node)).count();
        let is_signalling =
            |node: &String| world.node(node).state.record.runs.values().any(|run| matches!(run.task, Task::Signal(_)));
        if acted == 0 && world.names().iter().any(is_signalling) {
            world.wait(minutes(26));
        }
        // A machine that was terminated without a word comes back, or its pool would be short for ever.
        for node in world.names() {
            if acted == 0 && world.facts(&node).node.as_ref().is_some_and(|node| !node.ready) {
                world.edit(&node, |node| node.ready = true);
            }
        }
        if !world.step() && acted == 0 && world.writes == writes {
            return;
        }
    }
    panic!("it never ends: {:#?}", world.log);
}

/// `PROPTEST_CASES` asks for a longer run.
pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(0x4841_554c), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..config() })]

    #[test]
    fn plans_do_not_depend_on_the_order_of_their_inputs(history in any_world(), keys in any::<[u64; 32]>()) {
        let world = replay(history);
        let mut worlds = [world.clone(), world];
        worlds[0].restart();
        worlds[1].cluster.elect(|index| keys[index % keys.len()]);
        let [in_order, shuffled] = worlds.map(|mut world| {
            let decisions = std::iter::from_fn(|| world.next_decision(Urgency::Planned));
            decisions.map(|decision| (decision.node, decision.plan)).collect::<Vec<_>>()
        });
        prop_assert_eq!(in_order.len(), NODES);
        prop_assert_eq!(in_order, shuffled);
    }

    #[test]
    fn a_settled_fleet_gets_no_writes_and_once_disturbances_stop_every_claim_ends(history in any_world()) {
        let mut world = replay(history);
        let mut settled = world.clone();
        settled.settle();
        settled.assert_restart_writes_nothing();

        world.broken.clear();
        world.cluster.set_nvsentinel(None);
        world.operate();
        replace_terminated(&mut world);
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
        see_through(&mut world);
        for rollout in &rollouts {
            if world.names().iter().any(|node| matches!(world.reason(rollout.name(), node), Reason::Person(Person::StillInstalled(_)))) {
                world.apply(Rollout { paused: false, disabled: false, packages: packages(4, 2, 0), ..rollout.clone() });
            }
        }
        see_through(&mut world);
        for rollout in &rollouts {
            prop_assert_eq!(world.status(rollout.name()), Status::Complete, "{:#?}", world.cluster.fleet().summary(rollout.name()));
        }
        for node in world.names() {
            let NodeState { record, unschedulable, taints, scale_down_annotations, .. } = world.node(&node).state.clone();
            prop_assert!(!unschedulable && taints.is_empty() && world.phase(&node).is_none(), "{:#?}", world.facts(&node));
            prop_assert!(world.facts(&node).requests.values().all(Request::is_finished) && !world.has_open_delegate(&node));
            prop_assert!(world.facts(&node).user_requests.is_empty() && scale_down_annotations.is_empty());
            prop_assert_eq!(world.plan(&node).lifecycle, Lifecycle::default());
            // What was installed, and how that and the node itself were proven, is all that stays.
            let Record { installed, updates, new_node_validation, results, .. } = record.clone();
            prop_assert!(updates.values().all(|it| it.soak_until.is_some() && it.failure.is_none()));
            prop_assert_ne!(new_node_validation, Some(NewNodeValidation::Pending));
            prop_assert_eq!(record, Record { installed, updates, new_node_validation, results, ..Record::default() });
        }
    }
}
