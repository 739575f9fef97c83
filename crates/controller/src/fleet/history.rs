//! What earlier incidents mean for later ones: the repairs that each machine has had, and recent quarantines.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::{Facts, LONGEST_BREAKER_WINDOW, Offence, PastIncident, PastRepair};
use jiff::Timestamp;

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct History {
    /// Only those that bear on later ones, by machine and then by name.
    incidents: BTreeMap<String, BTreeMap<String, PastIncident>>,
    machines: BTreeMap<String, String>,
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
            incidents.remove(name);
            if incidents.is_empty() {
                self.incidents.remove(&machine);
            }
        }
        let Some(incident) = incident else { return };
        if let Some(quarantined) = incident.quarantined {
            self.note_quarantine(&incident.node, Stamp { at: quarantined, opened: incident.opened, pool: None });
        }
        if incident.cancelled || incident.quarantined.is_some() || !incident.repairs.is_empty() {
            self.machines.insert(name.to_owned(), incident.machine.clone());
            self.incidents.entry(incident.machine.clone()).or_default().insert(name.to_owned(), incident);
        }
    }

    /// A machine's incidents, each with whether a person has since wiped its slate by releasing the node.
    fn of(&self, machine: &str) -> impl Iterator<Item = (&String, &PastIncident, bool)> {
        let incidents = self.incidents.get(machine).into_iter().flatten();
        let wiped = incidents.clone().filter(|(_, it)| it.cancelled).map(|(_, it)| it.opened).max();
        incidents.map(move |(name, it)| (name, it, it.cancelled || wiped.is_some_and(|wiped| it.opened < wiped)))
    }

    pub fn repairs_of(&self, machine: &str) -> Vec<PastRepair> {
        let repairs = self.of(machine).flat_map(|(name, it, is_wiped)| {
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

    pub fn offences_of(&self, machine: &str) -> Vec<Offence> {
        let quarantined = self.of(machine).filter(|(_, it, is_wiped)| it.quarantined.is_some() && !is_wiped);
        let offences = quarantined.map(|(name, it, _)| Offence {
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
