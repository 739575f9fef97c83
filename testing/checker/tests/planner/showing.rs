//! The one state that the commands, the page and the metrics show for a node.

use haulout_planner::ServiceState::{Draining, Faulty, Held, InService, NeedsPerson, Repairing, Updating, Waiting};
use haulout_planner::*;

use crate::specs::*;
use crate::world::World;

impl World {
    /// The node's state, why it is out, and the words for it. The leader and an observer must agree on the first two.
    #[track_caller]
    fn shown(&self, node: &str) -> (ServiceState, Option<Cause>, String) {
        let (observer, leader) = (self.observer(), self.cluster.fleet());
        let [theirs, status] =
            [&observer, leader].map(|it| NodeStatus::of(it.facts(node).unwrap(), it.reasons(node)).unwrap());
        assert_eq!((theirs.state, theirs.cause), (status.state, status.cause), "{theirs:#?}\n{status:#?}");
        let explain = |it: &Circumstance| it.explain(leader.facts(node).unwrap(), self.node(node), self.now);
        let words = status.deciding_claim().map(|claim| claim.explain(node));
        (status.state, status.cause, words.or(status.deciding_circumstance().map(explain)).unwrap_or_default())
    }

    #[track_caller]
    fn assert_shown(&self, node: &str, state: ServiceState, cause: Option<Cause>, words: &str) {
        let shown = self.shown(node);
        assert!((shown.0, shown.1) == (state, cause) && shown.2.contains(words), "{shown:?}\n{:?}", self.log);
    }

    fn why_in_service(&self, node: &str) -> Option<Inaction> {
        let fleet = self.cluster.fleet();
        NodeStatus::of(fleet.facts(node)?, fleet.reasons(node))?.fault_in_service.map(|(_, why)| why)
    }
}

#[test]
fn show_01_the_cordoned_nodes_of_a_paused_or_disabled_rollout_are_out_and_say_why() {
    for (paused, words) in [(true, "the rollout is paused"), (false, "the rollout is disabled")] {
        let mut world = World::new(3);
        world.names().iter().for_each(|node| _ = world.add_guarded(node));
        world.apply(limited(2, base([rebooting("driver")])));
        world.operate();
        world.assert_shown("n0", Draining, Some(Cause::Rollout), "waiting for pod");
        world.mark(|rollout| (rollout.paused, rollout.disabled) = (paused, !paused));
        world.operate();
        assert_eq!(world.out(), "n0 n1");
        world.assert_shown("n0", Held, Some(Cause::Rollout), words);
        world.assert_shown("n1", Held, Some(Cause::Rollout), words);
        world.assert_shown("n2", Waiting, None, words);
    }
}

#[test]
fn show_02_a_node_that_is_uncordoned_in_mid_reboot_is_still_rebooting() {
    type Start = fn(&mut World);
    let starts: [(Start, _, _, _); 3] = [
        (World::roll, Updating, Cause::Rollout, NeedsPerson),
        (|world| world.ask("n0", RequestKind::Reboot, "once"), Repairing, Cause::Request, InService),
        (|world| world.raise_fault("n0"), Repairing, Cause::Request, Faulty),
    ];
    for (start, state, cause, afterwards) in starts {
        let mut world = World::repairing(1, |_| {});
        start(&mut world);
        world.until(|world| world.count("down") == 1);
        world.set_cordon("n0", false);
        world.operate();
        assert!(!world.node("n0").ready);
        world.assert_shown("n0", state, Some(cause), "rebooting");
        world.settle();
        world.assert_shown("n0", afterwards, None, "");
    }
}

#[test]
fn show_06_after_a_downgrade_one_version_is_installed() {
    let newer = || base([at("2.0.0", rebooting("driver"))]);
    let mut world = World::having(1, newer());
    let old_entries = world.entries();
    world.run(base([rebooting("driver")]));
    assert_eq!(world.state(), ["driver|1.0.0 post-interrupt complete"]);

    // As an earlier release left it.
    world.edit("n0", |node| {
        node.state
            .entries
            .get_mut(&newer().key)
            .unwrap()
            .extend(old_entries.iter().map(|(id, it)| (id.clone(), it.clone())));
        node.state.record.installed.get_mut("base").unwrap().get_mut("driver").unwrap().replaced.insert("2.0.0".into());
    });
    assert_eq!(world.sequel(), NOTHING);
    assert_eq!(world.state(), ["driver|1.0.0 post-interrupt complete"]);
}

#[test]
fn show_07_a_dismissed_fault_shows_until_it_clears() {
    let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
    world.suffer(failing("Xid"));
    world.assert_shown("n0", Held, Some(Cause::Fault), "");
    assert_eq!(world.why_in_service("n0"), None);
    world.take_back("n0");
    world.assert_shown("n0", Faulty, None, "Xid is bad (dismissed");
    assert_eq!(world.why_in_service("n0"), Some(Inaction::Dismissed));
    world.recover("n0");
    world.assert_shown("n0", InService, None, "");
    assert_eq!(world.why_in_service("n0"), None);
}

#[test]
fn show_10_a_wait_for_a_protected_pod_has_no_known_end_even_to_one_who_has_not_listed_the_pods() {
    let mut world = World::new(2);
    world.add_workload("n1", protected());
    world.apply(unlimited(base([rebooting("driver")])));
    world.settle();
    let mut observer = world.observer();
    assert!(observer.summary("base").unwrap().has_open_ended_wait());
    observer.observe("n1", |facts| (facts.workloads, facts.occupancy) = Default::default());
    observer.reflect(world.now);
    assert!(observer.summary("base").unwrap().has_open_ended_wait());
    assert_eq!(NodeStatus::of(observer.facts("n1").unwrap(), observer.reasons("n1")).unwrap().state, Draining);

    world.end_workloads("n1", true);
    world.until(|world| world.count("driver apply") == 2);
    assert!(!world.observer().summary("base").unwrap().has_open_ended_wait());
}

#[test]
fn show_14_observe_and_dry_run_say_what_repair_would_have_done() {
    let modes = [
        (Mode::Observe, Inaction::Observe, "FleetPolicy default is in the mode Observe"),
        (Mode::DryRun, Inaction::DryRun, "dry run"),
    ];
    let repairs = [
        (fault(REBOOT), "reboot it (RebootNode, for RESTART_BM)"),
        (gpu_fault("GPU-0"), "reset its GPU (GPUReset, for COMPONENT_RESET)"),
        (fault(REFLASH), "hand it over (Reflash, for REFLASH)"),
        (fault("CONTACT_SUPPORT"), "leave CONTACT_SUPPORT to a person"),
        (fault(NO_ACTION), "wait for its faults to clear"),
    ];
    for (mode, why, words) in modes {
        for (fault, repair) in repairs.clone() {
            let mut world = World::repairing(1, |policy| policy.mode = mode);
            world.suffer(fault);
            world.assert_shown("n0", Faulty, None, words);
            world.assert_shown("n0", Faulty, None, &format!("drained, and the mode Repair would then {repair}"));
            assert_eq!(world.why_in_service("n0"), Some(why));
        }
    }
}

#[test]
fn a_fatal_fault_in_service_says_what_keeps_it_there() {
    let mut world = World::new(1);
    world.suffer(failing("Xid"));
    world.assert_shown("n0", Faulty, None, "no FleetPolicy selects the node");
    assert_eq!(world.why_in_service("n0"), Some(Inaction::NoPolicy));

    let cases =
        [(0, failing("Xid"), Inaction::Budget), (1, Fault { quarantine: None, ..failing("Xid") }, Inaction::NoRule)];
    for (budget, fault, why) in cases {
        let mut world = World::governed(1, Mode::Repair, budget, DrainMode::Immediate);
        world.suffer(fault);
        world.assert_shown("n0", Faulty, None, "");
        assert_eq!(world.why_in_service("n0"), Some(why));
    }
}

#[test]
fn a_quarantine_is_out_by_a_taint_and_not_by_a_label() {
    let cases = [(tainting("NoSchedule", 0), Held, Some(Cause::Fault)), (labelling("bad", 0), Faulty, None)];
    for (marks, state, cause) in cases {
        let mut world = World::governed(1, Mode::Quarantine, 1, DrainMode::Immediate);
        world.suffer(Fault { drain: DrainOverride::Skip, ..marking(marks) });
        world.assert_shown("n0", state, cause, "marked as the rules say");
    }
}

#[test]
fn a_node_is_out_for_as_long_as_it_is_cordoned_though_its_claim_has_gone() {
    let mut world = World::repairing(1, |_| {});
    let claim = world.hold("n0", "cables", hold());
    world.operate();
    world.delete_user_request("n0", &claim);
    let observer = world.observer();
    let status = NodeStatus::of(observer.facts("n0").unwrap(), observer.reasons("n0")).unwrap();
    assert_eq!((status.state, status.cause), (Held, Some(Cause::Hold)));
    assert!(status.deciding_claim().unwrap().explain("n0").contains("has yet to return the node"));
}
