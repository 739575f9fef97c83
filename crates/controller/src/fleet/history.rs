//! What earlier incidents mean for later ones: the repairs that each machine has had, and recent quarantines.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::{Facts, LONGEST_BREAKER_WINDOW, Node, Offence, PastIncident, PastRepair};
use jiff::{SignedDuration, Timestamp};

/// Moving a GPU takes at least so long. A UUID that two machines report sooner is a placeholder.
const GPU_MOVE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct History {
    /// Only those that bear on later ones, by machine and then by name. Boxed, because most machines have one.
    incidents: BTreeMap<String, BTreeMap<String, Box<PastIncident>>>,
    machines: BTreeMap<String, String>,
    /// Each GPU, with an offence that names it.
    gpus: BTreeSet<(String, String)>,
    /// Each node's latest quarantine.
    latest: BTreeMap<String, Stamp>,
    by_time: BTreeSet<(Timestamp, String)>,
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Stamp {
    pub at: Timestamp,
    /// When its incident opened.
    pub opened: Timestamp,
    /// Known for those that this leader made, so that they still count once their node has been terminated.
    pub pool: Option<String>,
}

impl History {
    pub fn set(&mut self, name: &str, incident: Option<PastIncident>) {
        if let Some(machine) = self.machines.remove(name)
            && let Some(incidents) = self.incidents.get_mut(&machine)
        {
            for gpu in incidents.remove(name).into_iter().flat_map(|incident| incident.gpus) {
                self.gpus.remove(&(gpu, name.to_owned()));
            }
            if incidents.is_empty() {
                self.incidents.remove(&machine);
            }
        }
        let Some(incident) = incident else { return };
        if let Some(quarantined) = incident.quarantined.filter(|_| !incident.is_exempt) {
            self.note_quarantine(&incident.node, Stamp { at: quarantined, opened: incident.opened, pool: None });
        }
        if incident.cancelled || incident.is_offence || !incident.repairs.is_empty() {
            self.gpus.extend(incident.gpus.iter().map(|gpu| (gpu.clone(), name.to_owned())));
            self.machines.insert(name.to_owned(), incident.machine.id.clone());
            self.incidents.entry(incident.machine.id.clone()).or_default().insert(name.to_owned(), incident.into());
        }
    }

    /// A machine's incidents, each with whether a person has since wiped its slate by releasing the node.
    fn of(&self, machine: &str) -> impl Iterator<Item = (&String, &PastIncident, bool)> {
        let incidents = self.incidents.get(machine).into_iter().flatten();
        let wiped = incidents.clone().filter(|(_, it)| it.cancelled).map(|(_, it)| it.opened).max();
        incidents.map(move |(name, it)| (name, &**it, it.cancelled || wiped.is_some_and(|wiped| it.opened < wiped)))
    }

    /// A new VM under an old provider ID, or a new board, starts afresh.
    pub fn repairs_of(&self, node: &Node) -> Vec<PastRepair> {
        let own = self.of(&node.machine).filter(|(_, it, _)| !it.machine.has_other_board_than(&node.machine_id()));
        let repairs = own.flat_map(|(name, it, is_wiped)| {
            it.repairs.iter().map(move |(since, group)| PastRepair {
                incident: name.clone(),
                since: *since,
                group: group.clone(),
                was_cancelled: it.cancelled,
                is_wiped,
            })
        });
        repairs.collect()
    }

    /// An offence that names GPUs goes where they go. Any other stays with the board.
    pub fn offences_of(&self, node: &Node, facts: &Facts, now: Timestamp) -> Vec<Offence> {
        let faulty: BTreeSet<_> =
            facts.faults().into_iter().flat_map(|all| all.values()).flat_map(|it| &it.gpu).collect();
        let fitted = facts.health.as_ref().map(|health| &health.gpus).filter(|gpus| !gpus.is_empty());
        let since = node.state.record.incident.as_ref().map_or(now, |incident| incident.since);
        let is_here = |it: &PastIncident| {
            let is_own = it.machine.id == node.machine && !it.machine.has_other_board_than(&node.machine_id());
            let could_have_moved = it.closed.is_some_and(|closed| since.duration_since(closed) >= GPU_MOVE);
            match fitted.filter(|_| !it.gpus.is_empty()) {
                _ if !is_own && !could_have_moved => false,
                _ if it.gpus.iter().any(|gpu| faulty.contains(gpu)) => true,
                Some(fitted) => it.gpus.iter().any(|gpu| fitted.contains(gpu)),
                None => is_own,
            }
        };
        // Only a GPU that is at fault again is looked for on other machines, since that takes no search.
        let named = faulty.iter().flat_map(|gpu| {
            self.gpus.range(((*gpu).clone(), String::new())..).take_while(move |(other, _)| other == *gpu)
        });
        let machines: BTreeSet<_> = named.filter_map(|(_, it)| self.machines.get(it)).chain([&node.machine]).collect();
        let all = machines.into_iter().flat_map(|machine| self.of(machine));
        let offences =
            all.filter(|(_, it, is_wiped)| it.is_offence && !is_wiped && is_here(it)).map(|(name, it, _)| Offence {
                incident: name.clone(),
                opened: it.opened,
                closed: it.closed,
                summary: it.summary.clone(),
                checks: it.checks.clone(),
            });
        offences.collect()
    }

    /// A cordon is stored before its `Incident`, and counts even if the last leader never wrote that.
    pub fn note_stored_quarantine(&mut self, facts: &Facts) {
        if let Some(node) = &facts.node
            && let Some(incident) = node.state.record.incident.as_ref().filter(|incident| !incident.is_exempt())
            && let Some(quarantine) = &incident.quarantine
        {
            self.note_quarantine(&node.name, Stamp { at: quarantine.since, opened: incident.since, pool: None });
        }
    }

    /// No window holds more quarantines than this.
    pub fn most_quarantines(&self) -> usize {
        self.latest.len()
    }

    pub fn note_quarantine(&mut self, node: &str, stamp: Stamp) {
        if self.latest.get(node).is_some_and(|latest| latest.at >= stamp.at) {
            return;
        }
        self.by_time.insert((stamp.at, node.to_owned()));
        let forgotten = stamp.at.checked_sub(LONGEST_BREAKER_WINDOW).unwrap_or(Timestamp::MIN);
        if let Some(earlier) = self.latest.insert(node.to_owned(), stamp) {
            self.by_time.remove(&(earlier.at, node.to_owned()));
        }
        for (_, node) in self.by_time.extract_if(..(forgotten, String::new()), |_| true) {
            self.latest.remove(&node);
        }
    }

    /// The nodes quarantined from `since` on.
    pub fn quarantined(&self, since: Timestamp) -> impl Iterator<Item = (&String, &Stamp)> {
        self.by_time.range((since, String::new())..).filter_map(|(_, node)| self.latest.get_key_value(node))
    }
}
