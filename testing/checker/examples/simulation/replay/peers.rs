//! A model of NodeWright and NVSentinel side by side. It has none of their delays or defects, and neither ever lifts
//! the other's cordon.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::assumptions::{PEERS_DEAD_AFTER, PEERS_OFFENDER_WINDOW, PEERS_REBOOT_TIMEOUT, Sign};
use super::host::Care;
use super::site::{Alert, Operator, Site};
use crate::agenda::Agenda;
use crate::assumptions::STEP;
use crate::jobs::Cause;

#[derive(Clone, Copy, PartialEq)]
pub struct PeerSettings {
    /// NodeWright's `interruptionBudget.percent`.
    pub budget_percent: usize,
    /// Its `podNonInterruptLabels` selects every job.
    pub waits_for_jobs: bool,
    /// NVSentinel has a provider, and a policy of the site's own that asks it to reboot a dead node.
    pub has_provider: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Draining,
    Applying { until: Timestamp },
    Rebooting,
    Finishing { until: Timestamp },
}

#[derive(Clone, Default)]
struct Remediations {
    /// Since a person last had the node.
    times: Vec<Timestamp>,
    /// The latest was for a dead node, which is still down.
    is_awaited: bool,
}

pub struct Peers {
    settings: PeerSettings,
    /// No node joins until all of these have left.
    batch: BTreeMap<usize, Stage>,
    remediations: Vec<Remediations>,
    timers: Agenda<usize>,
}

impl Peers {
    pub fn new(nodes: usize, settings: PeerSettings) -> Self {
        let remediations = vec![Remediations::default(); nodes];
        Self { settings, batch: BTreeMap::new(), remediations, timers: Agenda::new() }
    }

    /// NVSentinel's part.
    fn remediate(&mut self, site: &mut Site, node: usize) {
        let (host, past) = (&site.hosts[node], &mut self.remediations[node]);
        past.is_awaited &= !host.is_up();
        if site.handed_back.remove(&node) {
            past.times.clear();
        }
        if host.care == Care::Sending && host.gang.is_none() {
            return site.begin_repair(node);
        }
        if host.care != Care::None || !host.is_faulty() || host.is_booting {
            return;
        }
        let due = match past.times.last().filter(|_| past.is_awaited) {
            Some(rebooted) => Some(*rebooted + PEERS_REBOOT_TIMEOUT),
            None => host.down_since.map(|since| since + PEERS_DEAD_AFTER),
        };
        if let Some(due) = due.filter(|due| *due > site.now) {
            return self.timers.add(due, node);
        }
        let can_reboot = |sign| sign == Sign::GpuError || sign == Sign::Dead && self.settings.has_provider;
        let recent = past.times.iter().filter(|at| site.now.duration_since(**at) < PEERS_OFFENDER_WINDOW).count();
        if past.is_awaited || !host.signs().all(can_reboot) {
            site.call_person(node, Alert::Fault);
        } else if recent + 1 >= site.assumed.peers_offender_at {
            site.call_person(node, Alert::Offender);
        } else if host.gang.is_none() {
            past.times.push(site.now);
            past.is_awaited = !host.is_up();
            site.reboot(node);
        }
    }

    /// NodeWright's part. A node that fails gives up its place, and gets another once it is well.
    fn update(&mut self, site: &mut Site, node: usize) {
        let (Some(stage), host) = (self.batch.remove(&node), &mut site.hosts[node]) else { return };
        let until = site.now + STEP;
        let next = match stage {
            _ if host.is_troubled() => return,
            Stage::Draining if host.gang.is_none() => {
                self.timers.add(until, node);
                Stage::Applying { until }
            }
            Stage::Draining if !self.settings.waits_for_jobs => {
                site.interrupt(node, Cause::Planned);
                stage
            }
            Stage::Applying { until } if until <= site.now => {
                site.reboot(node);
                Stage::Rebooting
            }
            Stage::Rebooting if host.is_up() => {
                self.timers.add(until, node);
                Stage::Finishing { until }
            }
            Stage::Finishing { until } if until <= site.now => return host.release = site.release,
            _ => stage,
        };
        self.batch.insert(node, next);
    }

    fn open_batch(&mut self, site: &mut Site) {
        let size = (site.hosts.len() * self.settings.budget_percent / 100).max(1);
        let due = site.hosts.iter().enumerate().filter(|(_, host)| host.release < site.release && !host.is_troubled());
        self.batch = due.take(size).map(|(node, _)| (node, Stage::Draining)).collect();
        site.changed.extend(self.batch.keys());
    }
}

impl Operator for Peers {
    fn act(&mut self, site: &mut Site) {
        site.changed.extend(std::iter::from_fn(|| self.timers.pop_due(site.now)));
        loop {
            if self.batch.is_empty() {
                self.open_batch(site);
            }
            let Some(node) = site.changed.pop_first() else { return };
            self.remediate(site, node);
            self.update(site, node);
            site.set_cordon(node, site.hosts[node].is_troubled() || self.batch.contains_key(&node));
        }
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.timers.next_moment()
    }
}
