//! The small worlds. Each is explored in full: every order of steps, with any of its disturbances at any moment.

use haulout_checker::specs::{self, limited, package, rebooting, rollout};
use haulout_controller::memory::Watch;
use haulout_planner::{Allowance, Means, Mode, Policy, RequestKind, Rollout, Trigger, UPGRADE_STATE_LABEL};

use crate::explore::{Counterexample, Counts, explore};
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

fn scenario(name: &'static str, setup: Setup) -> Scenario {
    Scenario { name, setup, prologue: Vec::new(), disturbances: Vec::new(), most: 0 }
}

impl Scenario {
    fn after(self, prologue: &[Disturbance]) -> Self {
        Self { prologue: prologue.to_vec(), ..self }
    }

    /// Adds all that can go wrong between the operator and the API server, for every node and for these watches.
    fn with_protocol(mut self, watches: &[Watch]) -> Self {
        let troubles = [Trouble::Refused, Trouble::ReplyLost, Trouble::Delayed, Trouble::Deposed];
        let mishaps = (0..self.setup.nodes.len()).flat_map(|node| troubles.map(|trouble| Mishap(node, trouble)));
        self.disturbances.extend(mishaps.chain(watches.iter().copied().map(Lag)).chain([Crash]));
        self
    }

    /// Adds these disturbances, and says how many of all that it has one history may have.
    fn at_most(mut self, most: usize, disturbances: &[Disturbance]) -> Self {
        self.disturbances.extend(disturbances);
        Self { most, ..self }
    }

    pub fn explore(&self, disturbances: usize) -> Result<Counts, Box<Counterexample>> {
        let mut world = World::new(self.setup.clone()).expect("registering breaks no promise");
        self.prologue.iter().for_each(|it| world.take(Step::Disturb(*it)).expect("there is no operator yet"));
        explore(&world, &self.disturbances, disturbances)
    }
}

/// Nodes in one pool that lets one out.
fn setup(nodes: usize, rollouts: Vec<Rollout>, amend: impl FnOnce(&mut Policy)) -> Setup {
    let mut policy = specs::evicting("default", Allowance::Count(1));
    amend(&mut policy);
    Setup { policies: vec![policy], rollouts, nodes: vec![NodeSetup::default(); nodes], ..Setup::default() }
}

fn idle() -> Setup {
    setup(1, Vec::new(), |_| {})
}

fn updating() -> Setup {
    setup(1, vec![driver()], |_| {})
}

/// A rollout that reboots, on one node for each of these workloads.
fn crowded(pods: &[Shape], amend: impl FnOnce(&mut Policy)) -> Setup {
    let nodes = pods.iter().map(|pod| NodeSetup { pod: *pod, ..NodeSetup::default() }).collect();
    Setup { nodes, ..setup(0, vec![driver()], amend) }
}

fn beside_driver_pod(admission: Admission) -> Setup {
    let nodes = vec![NodeSetup { uncordons_at_boot: Some(admission), ..NodeSetup::default() }];
    Setup { nodes, ..idle() }
}

fn under_gpu_operator() -> Setup {
    let labels = [(UPGRADE_STATE_LABEL.to_owned(), "upgrade-done".to_owned())].into();
    let nodes = vec![NodeSetup { labels, ..NodeSetup::default() }; 2];
    Setup { nodes, ..setup(0, Vec::new(), |policy| policy.neighbours.paces_driver_upgrades = true) }
}

fn driver() -> Rollout {
    rollout("driver", [rebooting("driver")])
}

fn tuning() -> Rollout {
    limited(1, rollout("tuning", [package("sysctl")]))
}

fn sick(node: usize) -> Disturbance {
    Fault(node, Ailment::Reboot)
}

/// A fault is cordoned and drained for, and no more.
fn only_quarantine(policy: &mut Policy) {
    policy.mode = Mode::Quarantine;
}

fn by_provider(policy: &mut Policy) {
    policy.repair.means = specs::PROVIDER;
}

/// A node whose BMC can restart it, and say whether it is off.
fn with_bmc(pod: Shape) -> Setup {
    let setup = crowded(&[pod], |policy| (policy.repair.means, policy.repair.reads_power) = (specs::PROVIDER, true));
    Setup { rollouts: Vec::new(), ..setup }
}

/// Those that `cargo test` explores.
pub fn short() -> Vec<Scenario> {
    let reboot = Request(0, RequestKind::Reboot);
    vec![
        scenario("update", updating())
            .with_protocol(&[Watch::Node, Watch::Pod])
            .at_most(1, &[Cordon(0), Uncordon(0), Straggler(0)]),
        scenario("repair", idle()).after(&[sick(0)]).at_most(1, &[Crash, Uncordon(0), Recover(0)]),
        scenario("cleared-fault", idle()).after(&[sick(0)]).at_most(2, &[Lag(Watch::Report), Clear(0)]),
        scenario("two-crashes", idle()).after(&[reboot]).at_most(2, &[Crash]),
        scenario("signal", setup(1, Vec::new(), by_provider))
            .after(&[reboot])
            .with_protocol(&[])
            .at_most(1, &[Uncordon(0)]),
        scenario("two-rollouts", setup(2, vec![driver(), tuning()], |_| {})).at_most(1, &[Crash]),
        scenario("late-cordon", setup(2, Vec::new(), only_quarantine))
            .after(&[Hold { node: 0, drains: true, pauses_work: false }])
            .at_most(2, &[Mishap(0, Trouble::Deposed), sick(1)]),
        scenario("jobs", crowded(&[Shape::Job, Shape::Protected], only_quarantine))
            .at_most(1, &[Crash, JobEnds(0), JobEnds(1), sick(1), Uncordon(0)]),
        scenario("blind-monitor", updating()).at_most(2, &[Blind(0, true), Lag(Watch::Health)]),
        scenario("driver-pod", beside_driver_pod(Admission::Enforced))
            .after(&[Lasting(0), sick(0)])
            .at_most(1, &[Crash]),
        scenario("dead-node", with_bmc(Shape::Job)).after(&[Die(0, true)]).at_most(1, &[Crash, Uncordon(0)]),
        scenario("parked", updating()).after(&[Rma(0)]).at_most(1, &[Crash, Uncordon(0)]),
        scenario("maintenance", setup(2, Vec::new(), only_quarantine))
            .after(&[Maintain(0), Maintain(1)])
            .at_most(1, &[Crash, Uncordon(0), Withdraw(0), Lag(Watch::UserRequest)]),
        scenario("rollback", updating()).after(&[Upgrade("driver")]).at_most(1, &[Rollback("driver")]),
        scenario("pinned-pod", crowded(&[Shape::Pinned], |_| {})).at_most(1, &[Crash]),
    ]
}

pub fn long() -> Vec<Scenario> {
    let rolling = [Watch::Node, Watch::Pod, Watch::Workload];
    let repairing = [Watch::Node, Watch::Pod, Watch::Health, Watch::Request, Watch::Incident];
    let repair = |name, ailment, amend: fn(&mut Policy), watches: &[Watch]| {
        scenario(name, setup(1, Vec::new(), amend))
            .after(&[Fault(0, ailment)])
            .with_protocol(watches)
            .at_most(1, &[Uncordon(0), Recover(0), Fault(0, ailment), Deadline])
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
        scenario("hung-node", with_bmc(Shape::Replica))
            .after(&[Die(0, false)])
            .with_protocol(&[Watch::Node, Watch::Workload, Watch::Request])
            .at_most(1, &[Cordon(0), Uncordon(0), Rma(0)]),
        scenario("maintenance-beside", updating())
            .after(&[Maintain(0)])
            .with_protocol(&[Watch::Node, Watch::Workload, Watch::UserRequest])
            .at_most(1, &[Uncordon(0), Withdraw(0), Straggler(0), sick(0)]),
        scenario("driver-upgrade", under_gpu_operator()).at_most(3, &[Driver(0), Driver(1), Crash]),
        scenario(
            "troubled-rollback",
            setup(1, vec![rollout("driver", [specs::removable(rebooting("driver"))])], |_| {}),
        )
        .after(&[Upgrade("driver")])
        .at_most(2, &[Rollback("driver"), Crash, Break(0), Uncordon(0)]),
        scenario("drift", setup(1, vec![tuning()], |_| {}))
            .at_most(3, &[Verify(0, false), Verify(0, true), Break(0), Crash]),
        scenario("hung-job", crowded(&[Shape::Protected], by_provider)).at_most(2, &[Die(0, false), Crash, JobEnds(0)]),
        scenario("dead-and-faulty", setup(2, Vec::new(), only_quarantine))
            .after(&[sick(0), sick(1)])
            .at_most(2, &[Die(0, false), Die(1, true), Crash]),
        scenario("parked-beside", setup(2, vec![driver()], only_quarantine)).after(&[sick(0), Rma(0)]).at_most(
            1,
            &[Crash, Uncordon(0), Replace(0), Rma(0), Lag(Watch::UserRequest), Mishap(0, Trouble::ReplyLost)],
        ),
        scenario("no-admission", beside_driver_pod(Admission::Absent)).after(&[Lasting(0), sick(0)]),
        scenario("job-deadline", crowded(&[Shape::Job], |policy| policy.jobs.deadline = Some(specs::minutes(60))))
            .with_protocol(&rolling)
            .at_most(1, &[JobEnds(0), Straggler(0), Uncordon(0), Blip(0), Deadline]),
        scenario("displacement", crowded(&[Shape::Job, Shape::Job], only_quarantine)).at_most(
            2,
            &[JobEnds(1), Mishap(0, Trouble::ReplyLost), Mishap(0, Trouble::Deposed), Lag(Watch::Workload)],
        ),
        scenario("lost-cordon", setup(2, Vec::new(), only_quarantine))
            .after(&[sick(0), sick(1)])
            .at_most(3, &[Lag(Watch::Node), Mishap(0, Trouble::ReplyLost), Recover(0)]),
        scenario("lost-pod", idle())
            .after(&[Request(0, RequestKind::Reboot)])
            .at_most(3, &[Lag(Watch::Pod), Mishap(0, Trouble::ReplyLost), Withdraw(0)]),
        scenario("troubled-update", updating())
            .with_protocol(&rolling)
            .at_most(2, &[Cordon(0), Uncordon(0), Blip(0), Deadline]),
        scenario("second-fault", idle()).after(&[sick(0)]).at_most(2, &[Uncordon(0), sick(0)]),
        scenario("budget", setup(2, Vec::new(), only_quarantine))
            .after(&[sick(0), sick(1)])
            .with_protocol(&[Watch::Node, Watch::Health])
            .at_most(2, &[Recover(0), Cordon(1), Uncordon(0), Blip(1)]),
        scenario("two-nodes", setup(2, vec![driver(), tuning()], |_| {}))
            .at_most(1, &[Cordon(1), Uncordon(0), Mishap(0, Trouble::Deposed), Mishap(1, Trouble::ReplyLost)]),
        scenario("three-nodes", setup(3, vec![driver()], only_quarantine))
            .after(&[sick(2)])
            .at_most(1, &[Crash, Uncordon(0), Uncordon(2)]),
    ]
}
