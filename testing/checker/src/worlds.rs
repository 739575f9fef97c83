//! The small worlds. Each is explored in full: every order of steps, with any of its disturbances at any moment.

use haulout_controller::memory::Watch;
use haulout_planner::{Allowance, InterruptKind, Means, Mode, Policy, RequestKind, Rollout, Trigger};

use crate::explore::{Counterexample, Counts, explore};
use crate::specs::{self, package, rollout};
use crate::world::Disturbance::{self, *};
use crate::world::{Admission, Ailment, Mishap as Trouble, NodeSetup, Setup, Shape, Step, World};

pub struct Scenario {
    pub name: &'static str,
    setup: Setup,
    /// What has happened before there is a leader.
    prologue: Vec<Disturbance>,
    disturbances: Vec<Disturbance>,
    /// How many of them one history may have. The same one may come more than once.
    pub most: usize,
}

impl Scenario {
    pub fn explore(&self, disturbances: usize) -> Result<Counts, Box<Counterexample>> {
        let mut world = World::new(self.setup.clone()).expect("registering breaks no promise");
        self.prologue.iter().for_each(|it| world.take(Step::Disturb(*it)).expect("there is no operator yet"));
        explore(&world, &self.disturbances, disturbances)
    }
}

/// Nodes in one pool that lets one out.
fn setup(nodes: usize, rollouts: Vec<Rollout>, amend: impl FnOnce(&mut Policy)) -> Setup {
    let mut policy = specs::policy("default", Allowance::Count(1));
    amend(&mut policy);
    Setup { policies: vec![policy], rollouts, nodes: vec![NodeSetup::default(); nodes], ..Setup::default() }
}

/// A rollout that reboots, on one node for each of these workloads.
fn crowded(pods: &[Shape], amend: impl FnOnce(&mut Policy)) -> Setup {
    let nodes = pods.iter().map(|pod| NodeSetup { pod: *pod, ..NodeSetup::default() }).collect();
    Setup { nodes, ..setup(0, vec![driver()], amend) }
}

fn beside_driver_pod(admission: Admission) -> Setup {
    let nodes = vec![NodeSetup { uncordons_at_boot: Some(admission), ..NodeSetup::default() }];
    Setup { nodes, ..setup(0, Vec::new(), |_| {}) }
}

fn driver() -> Rollout {
    rollout("driver", vec![package("driver", Some(InterruptKind::Reboot))])
}

fn tuning() -> Rollout {
    Rollout { budget: Some(Allowance::Count(1)), ..rollout("tuning", vec![package("sysctl", None)]) }
}

/// All that can go wrong between the operator and the API server, for these nodes and these watches.
fn protocol(nodes: usize, kinds: &[Watch]) -> Vec<Disturbance> {
    let troubles = [Trouble::Refused, Trouble::ReplyLost, Trouble::Delayed, Trouble::Deposed];
    let mishaps = (0..nodes).flat_map(|node| troubles.map(|trouble| Mishap(node, trouble)));
    mishaps.chain(kinds.iter().copied().map(Lag)).chain([Crash]).collect()
}

fn with(mut disturbances: Vec<Disturbance>, more: impl IntoIterator<Item = Disturbance>) -> Vec<Disturbance> {
    disturbances.extend(more);
    disturbances
}

fn sick(node: usize) -> Disturbance {
    Fault(node, Ailment::Reboot)
}

/// A fault is cordoned and drained for, and no more.
fn quarantining(nodes: usize) -> Setup {
    setup(nodes, Vec::new(), |policy| policy.mode = Mode::Quarantine)
}

fn by_provider(policy: &mut Policy) {
    policy.repair.means = Means::Provider { terminates: true };
}

/// Those that `cargo test` explores.
pub fn short() -> Vec<Scenario> {
    vec![
        Scenario {
            name: "update",
            setup: setup(1, vec![driver()], |_| {}),
            prologue: Vec::new(),
            disturbances: with(protocol(1, &[Watch::Node, Watch::Pod]), [Cordon(0), Uncordon(0), Straggler(0)]),
            most: 1,
        },
        Scenario {
            name: "repair",
            setup: setup(1, Vec::new(), |_| {}),
            prologue: vec![sick(0)],
            disturbances: vec![Crash, Uncordon(0), Recover(0)],
            most: 1,
        },
        Scenario {
            name: "cleared-fault",
            setup: setup(1, Vec::new(), |_| {}),
            prologue: vec![sick(0)],
            disturbances: vec![Lag(Watch::Report), Clear(0)],
            most: 2,
        },
        Scenario {
            name: "two-crashes",
            setup: setup(1, Vec::new(), |_| {}),
            prologue: vec![Request(0, RequestKind::Reboot)],
            disturbances: vec![Crash],
            most: 2,
        },
        Scenario {
            name: "signal",
            setup: setup(1, Vec::new(), by_provider),
            prologue: vec![Request(0, RequestKind::Reboot)],
            disturbances: with(protocol(1, &[]), [Uncordon(0)]),
            most: 1,
        },
        Scenario {
            name: "two-rollouts",
            setup: setup(2, vec![driver(), tuning()], |_| {}),
            prologue: Vec::new(),
            disturbances: vec![Crash],
            most: 1,
        },
        Scenario {
            name: "late-cordon",
            setup: quarantining(2),
            prologue: vec![Hold { node: 0, drains: true, pauses_work: false }],
            disturbances: vec![Mishap(0, Trouble::Deposed), sick(1)],
            most: 2,
        },
        Scenario {
            name: "jobs",
            setup: crowded(&[Shape::Job, Shape::Protected], |policy| policy.mode = Mode::Quarantine),
            prologue: Vec::new(),
            disturbances: vec![Crash, JobEnds(0), JobEnds(1), sick(1), Uncordon(0)],
            most: 1,
        },
        Scenario {
            name: "blind-monitor",
            setup: setup(1, vec![driver()], |_| {}),
            prologue: Vec::new(),
            disturbances: vec![Blind(0, true), Lag(Watch::Health)],
            most: 2,
        },
        Scenario {
            name: "driver-pod",
            setup: beside_driver_pod(Admission::Enforced),
            prologue: vec![Lasting(0), sick(0)],
            disturbances: vec![Crash],
            most: 1,
        },
        Scenario {
            name: "pinned-pod",
            setup: crowded(&[Shape::Pinned], |_| {}),
            prologue: Vec::new(),
            disturbances: vec![Crash],
            most: 1,
        },
    ]
}

pub fn long() -> Vec<Scenario> {
    let rolling = [Watch::Node, Watch::Pod, Watch::Workload];
    let repairing = [Watch::Node, Watch::Pod, Watch::Health, Watch::Request, Watch::Incident];
    let repair = |name, ailment, amend: fn(&mut Policy), kinds: &[Watch]| Scenario {
        name,
        setup: setup(1, Vec::new(), amend),
        prologue: vec![Fault(0, ailment)],
        disturbances: with(protocol(1, kinds), [Uncordon(0), Recover(0), Fault(0, ailment), Deadline]),
        most: 1,
    };
    let delegating = [Watch::Node, Watch::Health, Watch::Delegate];
    vec![
        repair("reboot", Ailment::Reboot, |_| {}, &repairing),
        repair("provider", Ailment::Reboot, by_provider, &repairing),
        repair("by-hand", Ailment::Reboot, |it| it.repair.means = Means::Manual, &repairing),
        repair("replace", Ailment::Replace, by_provider, &repairing),
        repair("hand-over", Ailment::HandOver, |_| {}, &repairing),
        repair("reset", Ailment::Reset, |it| it.validation = specs::validation([Trigger::Repair]), &repairing),
        repair("delegates", Ailment::Reflash, |it| it.drain.custom = Some(specs::custom_drain()), &delegating),
        Scenario {
            name: "no-admission",
            setup: beside_driver_pod(Admission::Absent),
            prologue: vec![Lasting(0), sick(0)],
            disturbances: Vec::new(),
            most: 0,
        },
        Scenario {
            name: "job-deadline",
            setup: crowded(&[Shape::Job], |policy| policy.jobs.deadline = Some(specs::minutes(60))),
            prologue: Vec::new(),
            disturbances: with(protocol(1, &rolling), [JobEnds(0), Straggler(0), Uncordon(0), Blip(0), Deadline]),
            most: 1,
        },
        Scenario {
            name: "displacement",
            setup: crowded(&[Shape::Job, Shape::Job], |policy| policy.mode = Mode::Quarantine),
            prologue: Vec::new(),
            disturbances: vec![
                JobEnds(1),
                Mishap(0, Trouble::ReplyLost),
                Mishap(0, Trouble::Deposed),
                Lag(Watch::Workload),
            ],
            most: 2,
        },
        Scenario {
            name: "lost-cordon",
            setup: quarantining(2),
            prologue: vec![sick(0), sick(1)],
            disturbances: vec![Lag(Watch::Node), Mishap(0, Trouble::ReplyLost), Recover(0)],
            most: 3,
        },
        Scenario {
            name: "lost-pod",
            setup: setup(1, Vec::new(), |_| {}),
            prologue: vec![Request(0, RequestKind::Reboot)],
            disturbances: vec![Lag(Watch::Pod), Mishap(0, Trouble::ReplyLost), Withdraw(0)],
            most: 3,
        },
        Scenario {
            name: "troubled-update",
            setup: setup(1, vec![driver()], |_| {}),
            prologue: Vec::new(),
            disturbances: with(protocol(1, &rolling), [Cordon(0), Uncordon(0), Blip(0), Deadline]),
            most: 2,
        },
        Scenario {
            name: "second-fault",
            setup: setup(1, Vec::new(), |_| {}),
            prologue: vec![sick(0)],
            disturbances: vec![Uncordon(0), sick(0)],
            most: 2,
        },
        Scenario {
            name: "budget",
            setup: quarantining(2),
            prologue: vec![sick(0), sick(1)],
            disturbances: with(
                protocol(2, &[Watch::Node, Watch::Health]),
                [Recover(0), Cordon(1), Uncordon(0), Blip(1)],
            ),
            most: 2,
        },
        Scenario {
            name: "two-nodes",
            setup: setup(2, vec![driver(), tuning()], |_| {}),
            prologue: Vec::new(),
            disturbances: vec![Cordon(1), Uncordon(0), Mishap(0, Trouble::Deposed), Mishap(1, Trouble::ReplyLost)],
            most: 1,
        },
        Scenario {
            name: "three-nodes",
            setup: setup(3, vec![driver()], |policy| policy.mode = Mode::Quarantine),
            prologue: vec![sick(2)],
            disturbances: vec![Crash, Uncordon(0), Uncordon(2)],
            most: 1,
        },
    ]
}
