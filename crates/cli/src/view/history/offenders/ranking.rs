//! Which machine each piece of evidence belongs to today, and what that adds up to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use haulout_health::text::one_line;
use haulout_planner::{MachineId, PastIncident};
use jiff::{SignedDuration, Timestamp};

use super::jobs::Jobs;
use super::{FailedJobs, Offender};
use crate::screen::{counted, some_of};

const RELAPSE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub struct Evidence {
    pub hosts: Vec<Host>,
    pub cases: Vec<Case>,
    pub tests: Vec<FailedTest>,
    pub jobs: Jobs,
}

pub struct Host {
    pub name: String,
    pub machine: MachineId,
    /// `None` for a machine that only its incidents tell of.
    pub created: Option<Timestamp>,
    /// Empty if they are not known.
    pub gpus: Vec<String>,
}

pub struct Case {
    pub past: PastIncident,
    pub is_shared: bool,
    pub failed_tests: usize,
}

pub struct FailedTest {
    pub node: String,
    /// A history has no system UUID beside it.
    pub machine: String,
    pub time: Timestamp,
    pub message: String,
}

impl Case {
    /// Under Observe and DryRun nothing is quarantined, so nothing is marked as an offence.
    fn counts(&self) -> bool {
        !self.past.cancelled && (self.past.is_offence || self.past.quarantined.is_none() && !self.is_shared)
    }
}

/// Hosts, by what they are known by.
#[derive(Default)]
struct Machines {
    by_name: BTreeMap<String, Host>,
    /// Provider IDs, system UUIDs and the UUIDs of GPUs, each with the names of the hosts that have it.
    by_part: BTreeMap<String, Vec<String>>,
}

impl Machines {
    fn add(&mut self, host: Host) {
        for part in host.machine.names().iter().chain(&host.gpus) {
            self.by_part.entry(part.to_lowercase()).or_default().push(host.name.clone());
        }
        self.by_name.insert(host.name.clone(), host);
    }

    /// Cloned VMs share a UUID, and then only the name tells them apart.
    fn having(&self, part: &str, name: &str) -> Option<&Host> {
        match &self.by_part.get(&part.to_lowercase())?[..] {
            [only] => self.by_name.get(only),
            several => self.by_name.get(several.iter().find(|it| *it == name)?),
        }
    }

    /// The host that `name` has become, even with a new board.
    fn successor(&self, machine: &MachineId, name: &str) -> Option<&Host> {
        let by_part = || [&machine.system_uuid, &machine.id].into_iter().filter_map(|it| self.having(it, name));
        let same = by_part().find(|host| host.machine.id == machine.id && !host.machine.has_other_board_than(machine));
        same.or_else(|| by_part().next()).or_else(|| self.by_name.get(name).filter(|_| !machine.is_known()))
    }

    /// An incident that names GPUs goes where they go. Any other stays with the board.
    fn heir(&self, past: &PastIncident) -> Option<&Host> {
        let machine = self.successor(&past.machine, &past.node);
        let name = machine.map_or(&past.node, |host| &host.name);
        let board = machine.filter(|host| !host.machine.has_other_board_than(&past.machine));
        let fitted = past.gpus.iter().find_map(|gpu| self.having(gpu, name));
        fitted.or(board.filter(|host| past.gpus.is_empty() || host.gpus.is_empty()))
    }
}

pub fn rank(Evidence { hosts, mut cases, tests, jobs }: Evidence, since: Timestamp) -> Vec<Offender> {
    let mut machines = Machines::default();
    hosts.into_iter().for_each(|host| machines.add(host));
    cases.sort_by_key(|case| case.past.opened);
    for PastIncident { node, machine, .. } in cases.iter().rev().map(|case| &case.past) {
        if machines.successor(machine, node).is_none() && !machines.by_name.contains_key(node) {
            machines.add(Host { name: node.clone(), machine: machine.clone(), created: None, gpus: Vec::new() });
        }
    }

    let mut records = BTreeMap::<&str, Offender>::new();
    // When each host's latest offence ended, and when it was last seen with another board.
    let (mut ends, mut old_boards) = (BTreeMap::new(), BTreeMap::new());
    for case @ Case { past, .. } in &cases {
        let successor = machines.successor(&past.machine, &past.node);
        if let Some(host) = successor.filter(|host| host.machine.has_other_board_than(&past.machine)) {
            old_boards.insert(&*host.name, past.closed.unwrap_or(past.opened));
        }
        let Some(host) = machines.heir(past) else { continue };
        let earlier = case.counts().then(|| ends.insert(&host.name, past.closed)).flatten().flatten();
        if past.opened >= since {
            let record = records.entry(&host.name).or_default();
            record.incidents += 1;
            record.cancelled += usize::from(past.cancelled);
            record.repairs += past.repairs.len();
            record.offences += usize::from(case.counts());
            record.relapses += usize::from(earlier.is_some_and(|end| past.opened.duration_since(end) <= RELAPSE));
            record.failed_tests += case.failed_tests;
            record.other_nodes.extend((past.node != host.name).then(|| past.node.clone()));
            (record.latest, record.latest_fault) = (past.opened, past.summary.clone());
        }
    }

    let has_this_board = |name: &str, time| old_boards.get(name).is_none_or(|old| time > *old);
    for FailedTest { node, machine, time, message } in tests.iter().filter(|test| test.time >= since) {
        if let Some(host) = machines.having(machine, node).filter(|host| has_this_board(&host.name, *time)) {
            let record = records.entry(&host.name).or_default();
            record.failed_tests += 1;
            record.note(*time, message);
        }
    }
    let was_there = |name: &str, time| {
        machines.by_name.get(name).and_then(|host| host.created).is_some_and(|created| time >= created)
            && has_this_board(name, time)
    };
    for (name, failed, time) in jobs.outliers(was_there) {
        let record = records.entry(name).or_default();
        record.jobs = Some(failed);
        record.note(time, "a job failed");
    }

    let is_gone = |name: &str| machines.by_name.get(name).is_none_or(|host| host.created.is_none());
    let mut ranked: Vec<_> = records.into_iter().map(|(name, record)| record.summed(name, is_gone(name))).collect();
    ranked.sort_by_key(|it| Reverse((it.score, it.offences, it.incidents, it.latest)));
    ranked
}

impl Offender {
    /// For a machine that has no incident to show.
    fn note(&mut self, time: Timestamp, what: &str) {
        if self.incidents == 0 && time >= self.latest {
            (self.latest, self.latest_fault) = (time, one_line(what, 300));
        }
    }

    fn summed(self, name: &str, gone: bool) -> Self {
        let Self { incidents, offences, relapses, failed_tests, jobs, .. } = self;
        let excess = jobs.map_or(0, |it| it.failed.saturating_sub((it.peer_rate * it.ran as f64).round() as usize));
        let other_nodes = Vec::from_iter(BTreeSet::from_iter(self.other_nodes));
        let some = |count, noun| (count > 0).then(|| counted(count, noun));
        let evidence = [
            some(offences, "incident"),
            some(relapses, "quick relapse"),
            some(failed_tests, "failed test"),
            jobs.map(|FailedJobs { failed, ran, peer_rate }| {
                format!("{failed} of {ran} jobs failed here first, against {:.0}% on its peers", peer_rate * 100.0)
            }),
            some(incidents - offences, "incident").map(|words| format!("{words} not counted")),
            (!other_nodes.is_empty()).then(|| format!("with incidents from {}", some_of(other_nodes.iter(), 3))),
            gone.then(|| "no Node now".to_owned()),
        ];
        let evidence = Vec::from_iter(evidence.into_iter().flatten()).join("; ");
        let score = offences + relapses + failed_tests + excess;
        Self { node: name.to_owned(), score, other_nodes, gone, evidence, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hour: i64) -> Timestamp {
        Timestamp::constant(hour * 3600, 0)
    }

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    fn host(name: &str, machine: &str, gpus: &str) -> Host {
        let machine = MachineId::from_names(&words(machine));
        Host { name: name.to_owned(), machine, created: Some(hour(0)), gpus: words(gpus) }
    }

    /// An offence that lasts an hour.
    fn case(node: &str, machine: &str, gpus: &str, opened: i64) -> Case {
        let past = PastIncident {
            node: node.to_owned(),
            machine: MachineId::from_names(&words(machine)),
            gpus: words(gpus).into_iter().collect(),
            opened: hour(opened),
            quarantined: Some(hour(opened)),
            closed: Some(hour(opened + 1)),
            is_offence: true,
            ..PastIncident::default()
        };
        Case { past, is_shared: false, failed_tests: 0 }
    }

    fn ranked(evidence: Evidence, since: i64) -> Vec<String> {
        rank(evidence, hour(since)).iter().map(|it| format!("{} {}: {}", it.node, it.score, it.evidence)).collect()
    }

    #[test]
    fn relapses_and_failed_tests_outweigh_more_incidents() {
        let evidence = || {
            let mut cases = Vec::from([0, 100, 200].map(|opened| case("steady", "s", "", opened)));
            cases.extend([case("lemon", "l", "", 125), Case { failed_tests: 1, ..case("lemon", "l", "", 100) }]);
            Evidence { hosts: vec![host("steady", "s", ""), host("lemon", "l", "")], cases, ..Evidence::default() }
        };
        let all = ["lemon 4: 2 incidents; 1 quick relapse; 1 failed test", "steady 3: 3 incidents"];
        assert_eq!(ranked(evidence(), 0), all);
        assert_eq!(ranked(evidence(), 110)[0], "lemon 2: 1 incident; 1 quick relapse");
    }

    #[test]
    fn what_is_not_the_machines_doing_is_shown_and_not_counted() {
        let mut cases = Vec::from(["cancelled", "forced", "observed", "shared"].map(|name| case(name, name, "", 0)));
        cases[0].past.cancelled = true;
        cases[1..].iter_mut().for_each(|case| case.past.is_offence = false);
        cases[2..].iter_mut().for_each(|case| case.past.quarantined = None);
        cases[3].is_shared = true;
        let ranked = rank(Evidence { cases, ..Evidence::default() }, hour(0));
        let scores: Vec<_> = ranked.iter().map(|it| (&*it.node, it.score, it.incidents)).collect();
        assert_eq!(scores, [("observed", 1, 1), ("cancelled", 0, 1), ("forced", 0, 1), ("shared", 0, 1)]);
    }

    #[test]
    fn a_record_follows_the_machine_and_not_its_name_or_a_new_board() {
        let hosts = vec![
            host("renamed", "k3s://renamed u1", ""),
            host("board", "metal3://b new", ""),
            host("reused", "fresh", ""),
            host("clone-1", "aws:///i-1 same", ""),
            host("clone-2", "aws:///i-2 same", ""),
        ];
        let cases = vec![
            case("first", "k3s://first u1", "", 0),
            case("board", "metal3://b old", "", 10),
            case("reused", "worn", "", 0),
            case("clone-2", "aws:///i-2 same", "", 1),
            case("left-1", "u9", "", 0),
            case("left-2", "u9", "", 100),
        ];
        let test = |time| FailedTest { node: "board".into(), machine: "metal3://b".into(), time, message: "x".into() };
        let expected = [
            "left-2 2: 2 incidents; with incidents from left-1; no Node now",
            "clone-2 1: 1 incident",
            "renamed 1: 1 incident; with incidents from first",
            "board 1: 1 failed test",
        ];
        let tests = vec![test(hour(5)), test(hour(50))];
        assert_eq!(ranked(Evidence { hosts, cases, tests, ..Evidence::default() }, 0), expected);
    }

    #[test]
    fn a_gpu_takes_its_incidents_along() {
        let hosts = vec![host("a", "a", "GPU-3"), host("b", "b", "gpu-1"), host("unknown", "u", "")];
        let cases = vec![case("a", "a", "GPU-1", 9), case("a", "a", "GPU-2", 0), case("unknown", "u", "GPU-4", 0)];
        let expected = ["b 1: 1 incident; with incidents from a", "unknown 1: 1 incident"];
        assert_eq!(ranked(Evidence { hosts, cases, ..Evidence::default() }, 0), expected);
    }

    #[test]
    fn failed_jobs_alone_name_a_node_unless_they_ran_before_it_registered() {
        let evidence = |created| {
            let mut jobs = Jobs::default();
            (0..30).for_each(|job| jobs.add(&job.to_string(), if job < 5 { "a" } else { "b" }, hour(1), job < 4));
            let hosts = vec![Host { created: Some(hour(created)), ..host("a", "a", "") }, host("b", "b", "")];
            Evidence { hosts, jobs, ..Evidence::default() }
        };
        assert_eq!(ranked(evidence(0), 0), ["a 4: 4 of 5 jobs failed here first, against 0% on its peers"]);
        assert!(ranked(evidence(2), 0).is_empty());
    }
}
