//! What the controller must never do, however the year goes.

use haulout_controller::Fleet;
use haulout_planner::{ClaimId, Run, Status};
use jiff::{SignedDuration, Timestamp};

use super::host::{Care, Host};
use super::site::Site;
use crate::objects::{ROLLOUT, name};

const EVERY: SignedDuration = SignedDuration::from_mins(30);
/// Longer than any repair and rollout that follow each other, with their timeouts.
const LONGEST_UNATTENDED: SignedDuration = SignedDuration::from_hours(2);

#[derive(Clone, Default)]
struct Watched {
    /// Since when it has done no work, with no person to blame.
    unattended_since: Option<Timestamp>,
    is_reported: bool,
    /// The rollout that last rebooted it, unless a fault has come since.
    rebooted_for: Option<usize>,
    /// The latest rollout that had begun while it was in repair.
    missed: usize,
}

pub struct Audit {
    pub due: Timestamp,
    nodes: Vec<Watched>,
    /// The latest rollout that was found not to say that it is complete.
    reported_release: usize,
}

fn report(site: &mut Site, what: String) {
    site.ledger.violations.push(format!("day {:.3}: {what}", site.now.as_second() as f64 / 86400.0));
}

fn is_in_repair(host: &Host) -> bool {
    matches!(host.care, Care::InRepair { .. })
}

impl Audit {
    pub fn new(nodes: usize, now: Timestamp) -> Self {
        Self { due: now, nodes: vec![Watched::default(); nodes], reported_release: 0 }
    }

    pub fn job_is_ended(site: &mut Site, node: usize) {
        report(site, format!("a job's pod was removed from node {node}"));
    }

    pub fn work_begins(&mut self, site: &mut Site, node: usize, run: &Run) {
        let (host, watched) = (&site.hosts[node], &mut self.nodes[node]);
        let is_working = host.gang.is_some_and(|gang| site.scheduler.gangs[&gang].gone_by.is_none());
        let wrong = match run.claim {
            _ if run.outage && (is_working || !host.is_cordoned) => "is not drained",
            _ if run.reboot.is_none() => return,
            _ if is_in_repair(host) => "is in repair",
            ClaimId::Rollout(_) if watched.rebooted_for.replace(site.release) == Some(site.release) => {
                "has had its reboot"
            }
            ClaimId::Rollout(_) => return,
            _ if !host.is_faulty() => "has no fault",
            _ => return,
        };
        report(site, format!("{} began work on node {node}, which {wrong}", run.claim));
    }

    pub fn inspect(&mut self, site: &mut Site, fleet: &Fleet) {
        if site.now < self.due {
            return;
        }
        self.due = site.now + EVERY;
        (0..self.nodes.len()).for_each(|node| self.inspect_node(site, fleet, node));

        let is_settled = |host: &Host| is_in_repair(host) || host.release == site.release && !host.is_away();
        if site.release > self.reported_release
            && site.hosts.iter().any(is_in_repair)
            && site.hosts.iter().all(is_settled)
        {
            // It is asked once for each rollout, when only parked machines lack it.
            self.reported_release = site.release;
            let status = fleet.summary(ROLLOUT).map(|summary| summary.status());
            if status != Some(Status::Complete) {
                report(site, format!("the rollout is {status:?}, though only parked machines lack it"));
            }
        }
    }

    fn inspect_node(&mut self, site: &mut Site, fleet: &Fleet, node: usize) {
        let (host, watched) = (&site.hosts[node], &mut self.nodes[node]);
        watched.rebooted_for.take_if(|_| host.is_faulty());
        if is_in_repair(host) {
            watched.missed = site.release;
        }
        let is_early = host.gang.is_some() && host.release < watched.missed;
        let is_unattended =
            matches!(host.care, Care::None | Care::Sending) && (host.is_faulty() || host.loss(site.release).is_some());
        watched.unattended_since = is_unattended.then(|| watched.unattended_since.unwrap_or(site.now));
        let is_stuck = watched.unattended_since.is_some_and(|it| site.now.duration_since(it) > LONGEST_UNATTENDED);
        if !std::mem::replace(&mut watched.is_reported, is_stuck || is_early) && watched.is_reported {
            let what = if is_stuck { "is left idle or faulty" } else { "took a job before the rollout that it missed" };
            let signs: Vec<_> = host.signs().collect();
            let reasons: Vec<_> = fleet.reasons(&name(node)).map(|(claim, why)| format!("{claim}: {why}")).collect();
            report(site, format!("node {node} {what} ({:?}, {signs:?}): {}", host.care, reasons.join("; ")));
        }
    }
}
