//! A large world and its disturbances, drawn at random. Each feature is on in some seeds, in every mixture.

use fastrand::Rng;
use haulout_checker::specs::{self, interrupt, minutes, package};
use haulout_controller::memory::Watch;
use haulout_planner::*;
use jiff::civil::{Weekday, time};

use crate::world::{Admission, Ailment, Disturbance, Mishap, NodeSetup, Setup, Shape};

const ROLLOUTS: [&str; 3] = ["a", "b", "c"];
const POOLS: [&str; 2] = ["p0", "p1"];
const RACK_SIZE: usize = 4;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn sometimes(rng: &mut Rng) -> bool {
    rng.usize(..3) == 0
}

pub fn setup(rng: &mut Rng) -> Setup {
    // A large fleet costs as much as ten small ones, and most races need only a few nodes.
    let is_large = rng.usize(..20) == 0;
    let count = if is_large { rng.usize(200..=300) } else { rng.usize(6..=10) };
    let selected = if is_large { rng.usize(8..=24) } else { rng.usize(2..=6) };
    let (control_plane, is_governed) = (if sometimes(rng) { 3 } else { 0 }, rng.usize(..6) > 0);
    let uncordons_at_boot =
        pick(rng, &[None, Some(Admission::Enforced), Some(Admission::Enforced), Some(Admission::Absent)]);
    let has_gpu_operator = !is_large && sometimes(rng);
    let nodes = (0..count).map(|node| {
        let rack = node / RACK_SIZE;
        let labels = [
            Some(("rack", format!("r{rack}"))),
            has_gpu_operator.then(|| (UPGRADE_STATE_LABEL, "upgrade-done".to_owned())),
            Some(("pool", POOLS[usize::from(rack % 3 == 1)].to_owned())),
            (node % 2 == 0 && node < 2 * control_plane)
                .then(|| ("node-role.kubernetes.io/control-plane", String::new())),
            (node < selected).then(|| ("ring", if node % 5 == 0 { "canary" } else { "rest" }.to_owned())),
        ];
        let labels = labels.into_iter().flatten().map(|(key, value)| (key.to_owned(), value)).collect();
        let pod = pick(rng, &[Shape::Replica, Shape::Replica, Shape::Job, Shape::Job, Shape::Protected, Shape::Pinned]);
        NodeSetup { labels, pod, group: rng.bool().then(|| format!("job-{}", node / 3)), uncordons_at_boot }
    });
    let nodes = nodes.collect();
    let settings = Settings {
        own_node: Some("n1".to_owned()),
        retries: rng.u32(..2),
        reapply_on_reboot: rng.usize(..8) == 0,
        ..Settings::default()
    };
    let policies = POOLS[usize::from(!is_governed)..].iter().map(|name| policy(rng, name)).collect();
    let rollouts = ROLLOUTS[..rng.usize(1..=3)].iter().map(|name| rollout(rng, name)).collect();
    Setup { settings, policies, rollouts, nodes }
}

fn policy(rng: &mut Rng, name: &str) -> Policy {
    let budget = pick(rng, &[Allowance::Count(1), Allowance::Count(2), Allowance::Count(5), Allowance::Percent(5)]);
    let mut policy = Policy { selector: Selector::equals("pool", name), ..specs::evicting(name, budget) };
    policy.reserve = sometimes(rng).then_some(Allowance::Count(1));
    let (max_domains, whole) = (rng.bool().then_some(1), rng.bool());
    policy.topology = specs::racks(max_domains, whole).filter(|_| sometimes(rng));
    let notice = minutes(if sometimes(rng) { 2 } else { 0 });
    policy.jobs = JobRules {
        prefer_idle: sometimes(rng),
        together: sometimes(rng),
        notice,
        fault_notice: notice / 2,
        deadline: deadline(rng),
        ignore_autoscaler_marks: false,
    };
    let nightly = Window {
        days: Weekday::Monday.cycle_forward().take(7).collect(),
        start: time(7, 0, 0, 0),
        end: time(9, 0, 0, 0),
    };
    let calendar = Calendar { windows: vec![nightly], binds_repairs: rng.bool(), ..specs::any_time() };
    policy.calendar = (rng.usize(..8) == 0).then_some(calendar);
    let triggers = [Trigger::Repair, Trigger::Rollout, Trigger::NewNode];
    policy.validation = specs::validation(triggers.into_iter().filter(|_| sometimes(rng)));
    let test = &mut policy.validation.tests[0];
    (test.nodes, test.output) = (pick(rng, &[1, 1, 2, 3]), rng.bool().then_some(Format::Figures));
    let idle = IdleTests { every: minutes(240), at_once: 2, tests: Vec::new() };
    policy.validation.idle = sometimes(rng).then_some(idle);
    policy.soak = sometimes(rng).then_some(minutes(5));
    policy.neighbours.paces_driver_upgrades = true;
    policy.offenders = sometimes(rng).then_some(OffenderRule { incidents: 2, window: minutes(600) });
    policy.breaker = sometimes(rng).then_some(BreakerRule { percent: 2, window: minutes(5), min_nodes: 2 });
    let modes =
        [DrainMode::Immediate, DrainMode::Immediate, DrainMode::AllowCompletion, DrainMode::DeleteAfter(minutes(3))];
    (policy.drain.mode, policy.drain.partial) = (pick(rng, &modes), rng.bool());
    policy.drain.custom = (rng.usize(..6) == 0).then(specs::custom_drain);
    policy.repair.means = pick(rng, &[Means::Pod, Means::Manual, Means::Provider { terminates: true }]);
    policy.repair.reads_power = policy.repair.means != Means::Pod && rng.bool();
    policy.drain.not_ready_timeout = sometimes(rng).then_some(minutes(5));
    (policy.repair.prefer_pod, policy.repair.logs_timeout) = (rng.bool(), sometimes(rng).then_some(minutes(10)));
    policy
}

fn deadline(rng: &mut Rng) -> Option<jiff::SignedDuration> {
    sometimes(rng).then(|| minutes(pick(rng, &[0, 30])))
}

fn rollout(rng: &mut Rng, name: &str) -> Rollout {
    let (driver, sysctl) = (specs::rebooting("driver"), package("sysctl"));
    let packages = match rng.usize(..6) {
        0 => vec![sysctl],
        1 => vec![driver],
        2 => vec![driver, Package { interrupt: Some(interrupt(InterruptKind::Service)), ..package("unit") }],
        3 => vec![specs::needing("sysctl", driver), sysctl],
        4 => vec![specs::removable(driver)],
        _ => vec![Package { config_interrupts: [("*".to_owned(), interrupt(InterruptKind::Reboot))].into(), ..sysctl }],
    };
    let runtime = RuntimeRequired { taints_new_nodes: true, cordons_after: sometimes(rng) };
    Rollout {
        selector: Selector([Requirement::Exists("ring".to_owned())].into()),
        priority: rng.i64(..),
        barrier: sometimes(rng),
        serial: sometimes(rng),
        budget: (!sometimes(rng)).then(|| Allowance::Count(rng.usize(1..8))),
        deployment: sometimes(rng).then(|| deployment(rng)),
        runtime: (rng.usize(..8) == 0).then_some(runtime),
        drain: RolloutDrain {
            timeout: sometimes(rng).then_some(minutes(15)),
            job_deadline: deadline(rng),
            ..RolloutDrain::default()
        },
        cures: FaultPattern::parse(specs::REBOOT).into_iter().filter(|_| sometimes(rng)).collect(),
        reapplies: sometimes(rng),
        ..specs::rollout(name, packages)
    }
}

fn deployment(rng: &mut Rng) -> Deployment {
    let mut compartment = |name: &str, selector| {
        let growth = pick(rng, &[Growth::Fixed, Growth::Linear(1), Growth::Exponential(2)]);
        let strategy = BatchStrategy { failure_threshold: rng.bool().then_some(1), ..BatchStrategy::new(growth) };
        Compartment { name: name.to_owned(), selector, budget: Allowance::Percent(50), strategy: Some(strategy) }
    };
    Deployment {
        policy: "rings".to_owned(),
        default: compartment(DEFAULT_COMPARTMENT, Selector::default()),
        compartments: vec![compartment("canary", Selector::equals("ring", "canary"))],
        reset_on_completion: rng.bool(),
    }
}

/// Most are aimed at a node that has lately been worked on, since that is where races are.
pub fn disturbance(rng: &mut Rng, nodes: usize, recent: &[usize]) -> Disturbance {
    use Ailment as A;
    use Disturbance::*;
    let node = if rng.usize(..6) == 0 { rng.usize(..nodes) } else { pick(rng, recent) };
    let rollout = pick(rng, &ROLLOUTS);
    let ailments = [A::Reboot, A::Reboot, A::Reset, A::Replace, A::HandOver, A::Reflash, A::Marks, A::Symptom];
    let mishaps = [self::Mishap::Refused, self::Mishap::ReplyLost, self::Mishap::Delayed];
    let watches = {
        use Watch::*;
        [Node, Health, Report, Pod, Workload, Incident, History, Request, UserRequest, Delegate, Rollout, Policy]
    };
    let weighted = [
        (2, Crash),
        (2, Mishap(node, self::Mishap::Deposed)),
        (50, Mishap(node, pick(rng, &mishaps))),
        (12, Lag(pick(rng, &watches))),
        (8, Lag(pick(rng, &[Watch::Node, Watch::Pod]))),
        (4, Deadline),
        (3, Publish),
        (16, Fault(node, pick(rng, &ailments))),
        (12, pick(rng, &[Recover(node), Recover(node), Clear(node)])),
        (16, Uncordon(node)),
        (4, Cordon(node)),
        (8, Untaint(node)),
        (10, pick(rng, &[Blip(node), Straggler(node), JobEnds(node), Resume(node), Withdraw(node)])),
        (6, pick(rng, &[Break(node), Replace(node), Taint(node), Ignore(node), Forget(node)])),
        (4, Validate(node, rng.usize(..4))),
        (4, pick(rng, &[Blind(node, true), Blind(node, true), Blind(node, false), Lasting(node)])),
        (4, pick(rng, &[Die(node, false), Die(node, true), Die(node, true), Blackout(node)])),
        (4, Rma(node)),
        (6, Maintain(node)),
        (12, Driver(node)),
        (4, Verify(node, sometimes(rng))),
        (4, pick(rng, &[Upgrade(rollout), Rollback(rollout), Rollback(rollout)])),
        (4, Request(node, pick(rng, &RequestKind::ALL))),
        (2, Hold { node, drains: rng.bool(), pauses_work: rng.bool() }),
        (3, pick(rng, &[Upgrade(rollout), Reconfigure(rollout), Pause(rollout), Delete(rollout)])),
        (1, pick(rng, &[Budget(1), Budget(3), Freeze, Freeze, OtherOperator])),
        (1, Govern(pick(rng, &[Mode::DryRun, Mode::Quarantine, Mode::Repair, Mode::Repair]))),
    ];
    let mut left = rng.i32(..).rem_euclid(weighted.iter().map(|(weight, _)| weight).sum());
    let drawn = weighted.into_iter().find(|(weight, _)| {
        left -= weight;
        left < 0
    });
    drawn.map_or(Crash, |(_, disturbance)| disturbance)
}
