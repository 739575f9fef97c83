//! Reboots and terminations from outside the node. Field case reboot-04 runs through them all.

use haulout_controller::{Error, ErrorKind, Response};
use haulout_planner::*;
use jiff::SignedDuration;

use crate::specs::*;
use crate::world::{World, error};

fn answering(answers: impl IntoIterator<Item = Result<Response, Error>>) -> World {
    let mut world = World::repairing(1, |policy| {
        policy.repair = RepairPolicy { means: PROVIDER, ..RepairPolicy::default() };
    });
    world.provider.extend(answers);
    world
}

fn lost() -> Result<Response, Error> {
    error(ErrorKind::Unanswered, "the reply was lost")
}

fn busy() -> Result<Response, Error> {
    error(ErrorKind::Refused, "busy")
}

#[test]
fn a_busy_provider_is_asked_again() {
    let mut world = answering([busy(), busy()]);
    world.suffer(fault(REBOOT));
    assert_eq!(world.story("n0"), ["cordon", "signal", "signal", "signal", "down"]);
    assert_eq!(world.requested("n0").len(), 1);
}

#[test]
fn a_provider_that_is_always_busy_or_refuses_leads_to_a_person() {
    for (answer, signals, words) in [(busy(), 6, "busy"), (error(ErrorKind::Invalid, "denied"), 2, "denied")] {
        let mut world = answering(vec![answer; 20]);
        world.suffer(fault(REBOOT));
        assert_eq!(world.count("signal"), signals);
        world.assert_incident("n0", Phase::NeedsPerson, words);
    }
}

#[test]
fn a_lost_reply_is_made_up_for_by_the_new_boot() {
    let mut world = answering([lost()]);
    world.suffer(fault(REBOOT));
    assert_eq!(world.story("n0"), ["cordon", "signal", "down"]);
    world.assert_incident("n0", Phase::AwaitingRecovery, "");
}

fn doubting() -> World {
    let mut world = answering([]);
    world.provider_verdict = error(ErrorKind::Invalid, "preempted");
    world
}

#[test]
fn a_reboot_that_is_accepted_and_then_called_failed_may_still_land() {
    let mut world = doubting();
    world.raise_fault("n0");
    world.operate();
    world.restart();
    world.wait(minutes(10));
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "signal", "down"]);
    world.assert_incident("n0", Phase::AwaitingRecovery, "");
}

#[test]
fn a_reboot_that_is_called_failed_and_never_lands_fails_in_the_providers_words() {
    let mut world = doubting();
    world.ask("n0", RequestKind::Reboot, "please");
    world.operate();
    assert!(matches!(world.progress("n0", "please"), Some(RequestProgress::Issued(_))));
    world.wait(minutes(26));
    assert_eq!(
        world.progress("n0", "please"),
        Some(&RequestProgress::Failed(FailureKind::Work, "preempted".to_owned()))
    );
}

#[test]
fn a_crash_or_restart_at_any_moment_never_sends_two_signals_that_may_land() {
    for (crashes, first) in [(true, busy()), (false, busy()), (true, lost()), (false, lost())] {
        for moment in 0..25 {
            let mut world = answering([first.clone()]);
            world.raise_fault("n0");
            for _ in 0..moment {
                if !world.tick() {
                    world.now += SignedDuration::from_secs(5);
                }
            }
            if !(crashes && world.decide(true)) {
                world.restart();
            }
            for _ in 0..3 {
                world.settle();
                world.now += minutes(30);
            }
            assert!(world.count("signal") <= 1 + usize::from(first != lost()), "{:?}", world.log);
            let phase = if world.count("down") == 1 { Phase::AwaitingRecovery } else { Phase::NeedsPerson };
            world.assert_incident("n0", phase, "");
        }
    }
}

#[test]
fn a_signal_that_was_not_taken_is_dropped_if_the_node_reboots_anyway() {
    let mut world = answering([busy()]);
    world.raise_fault("n0");
    world.operate();
    world.edit("n0", |node| node.boot_id = "by-itself".to_owned());
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "signal"]);
    world.assert_incident("n0", Phase::AwaitingRecovery, "");
}

fn preferring_a_pod() -> World {
    let mut world = answering([]);
    world.amend(|policy| policy.repair.prefer_pod = true);
    world
}

#[test]
fn a_pod_is_preferred_only_on_a_node_that_is_ready() {
    for (ready, deed) in [(true, "repair"), (false, "signal")] {
        let mut world = preferring_a_pod();
        world.edit("n0", |node| node.ready = ready);
        world.suffer(fault(REBOOT));
        assert_eq!(world.story("n0"), ["cordon", deed, "down"]);
    }
}

#[test]
fn the_provider_takes_over_from_a_pod_whose_reboot_hung() {
    let mut world = preferring_a_pod();
    world.raise_fault("n0");
    world.until(|world| world.count("down") == 1);
    world.wait(minutes(26));
    assert_eq!(world.story("n0"), ["cordon", "repair", "down", "signal"]);
}

#[test]
fn the_provider_does_not_take_over_from_itself() {
    let mut world = preferring_a_pod();
    world.edit("n0", |node| node.ready = false);
    world.raise_fault("n0");
    world.operate();
    world.wait(minutes(26));
    assert_eq!(world.story("n0"), ["cordon", "signal"]);
    world.assert_incident("n0", Phase::NeedsPerson, "timed out");
}

#[test]
fn a_dead_node_with_no_provider_leads_to_a_person() {
    let mut world = World::repairing(1, |policy| policy.repair = RepairPolicy::default());
    world.edit("n0", |node| node.ready = false);
    world.suffer(fault(REBOOT));
    world.wait(minutes(26));
    assert_eq!(world.story("n0"), ["cordon"]);
    world.assert_incident("n0", Phase::NeedsPerson, "timed out");
}

#[test]
fn a_node_is_deleted_only_once_its_termination_is_confirmed() {
    for (answer, progress) in
        [(Ok(Response::Accepted("id".to_owned())), RequestProgress::Succeeded), (lost(), RequestProgress::TimedOut)]
    {
        let mut world = answering([answer.clone()]);
        world.ask("n0", RequestKind::Terminate, "please");
        world.settle();
        world.wait(minutes(26));
        assert_eq!((world.count("signal"), world.progress("n0", "please")), (1, Some(&progress)));
        assert_eq!(world.facts("n0").node.is_none(), answer.is_ok());
    }
}

#[test]
fn no_package_starts_while_somebody_has_been_told_to_reboot_the_node() {
    let mut world = World::repairing(1, |policy| policy.repair.means = Means::Manual);
    world.ask("n0", RequestKind::Reboot, "please");
    world.settle();
    world.apply(base([package("sysctl")]));
    world.settle();
    assert_eq!(world.story("n0"), ["cordon", "go ahead"]);
    world.others_act("n0");
    world.settle();
    assert_eq!(world.status("base"), Status::Complete);
}

#[test]
fn a_reboot_by_hand_that_crosses_an_uncordon_is_shielded_and_needs_no_second_slot() {
    let mut world = World::repairing(1, |policy| policy.repair.means = Means::Manual);
    world.ask("n0", RequestKind::Reboot, "please");
    world.settle();
    world.set_cordon("n0", false);
    world.decide(true);
    world.others_act("n0");
    world.raise("n0", marking(tainting("NoSchedule", 0)));
    world.operate();
    assert!(world.is_cordoned("n0"));
    world.settle();
    assert_eq!(world.progress("n0", "please"), Some(&RequestProgress::Succeeded));
}

#[test]
fn a_signal_that_was_not_taken_is_not_sent_again_to_a_node_that_has_recovered() {
    let mut world = answering([busy()]);
    world.raise_fault("n0");
    while world.count("signal") == 0 {
        assert!(world.decide(false));
    }
    world.clear_faults("n0");
    world.now += minutes(1);
    world.settle();
    assert_eq!((world.count("signal"), world.is_cordoned("n0")), (1, false));
}

#[test]
fn link_03_an_error_that_leaves_doubt_is_shown_at_once_and_the_signal_is_not_sent_again() {
    let mut world = answering([error(ErrorKind::Unanswered, "INTERNAL: instance not found")]);
    world.raise_fault("n0");
    world.operate();
    world.assert_restart_writes_nothing();
    world.assert_incident("n0", Phase::Repairing, "INTERNAL: instance not found");
    world.wait(hours(1));
    assert_eq!((world.count("signal"), world.phase("n0")), (1, Some(Phase::NeedsPerson)));
}

fn throttled() -> Result<Response, Error> {
    error(ErrorKind::Overloaded(minutes(2)), "TooManyRequests")
}

#[test]
fn link_04_a_provider_that_throttles_is_left_alone_as_told_and_costs_no_attempt() {
    let mut world = answering(vec![throttled(); 8]);
    world.raise_fault("n0");
    world.operate();
    for sent in 1..=8 {
        world.restart();
        world.wait(SignedDuration::from_secs(110));
        assert_eq!(world.count("signal"), sent);
        world.assert_incident("n0", Phase::Repairing, "TooManyRequests");
        world.wait(SignedDuration::from_secs(11));
    }
    world.settle();
    assert_eq!((world.count("down"), world.requested("n0").len()), (1, 1));
}

#[test]
fn a_provider_that_throttles_for_ever_leads_to_a_person() {
    let mut world = answering(vec![throttled(); 1000]);
    world.raise_fault("n0");
    world.live(180);
    world.assert_incident("n0", Phase::NeedsPerson, "TooManyRequests");
}

#[test]
fn link_04_polls_slow_down_and_wait_as_told() {
    for (verdict, most) in [(Ok(Response::Unfinished), 65), (throttled(), 5)] {
        let mut world = answering([]);
        world.provider_verdict = verdict;
        world.ask("n0", RequestKind::Terminate, "please");
        world.operate();
        let writes = world.writes;
        (0..600).for_each(|_| world.wait(SignedDuration::from_secs(1)));
        assert!((4..=most).contains(&(world.writes - writes)), "{}", world.writes - writes);
    }
}

#[test]
fn link_02_a_termination_is_done_when_a_new_vm_has_taken_the_node_over() {
    let mut world = answering([]);
    world.provider_verdict = Ok(Response::Unfinished);
    world.edit("n0", |node| node.system_uuid = "one".to_owned());
    world.ask("n0", RequestKind::Terminate, "please");
    world.operate();
    world.edit("n0", |node| (node.ready, node.system_uuid, node.boot_id) = (true, "two".into(), "new".into()));
    assert_eq!(world.sequel(), ["uncordon"]);
    assert_eq!(world.progress("n0", "please"), Some(&RequestProgress::Succeeded));
}
