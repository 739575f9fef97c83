//! The order in which nodes are acted on.

use std::collections::BTreeMap;

use haulout_planner::{Facts, Plan, Urgency};

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rank {
    /// A person has taken the node back.
    Cancel,
    /// A faulty node still takes work, and may be taken out.
    Quarantine,
    /// What else a fault calls for.
    Repair,
    Planned,
}

impl Rank {
    fn of(facts: &Facts, plan: &Plan) -> Self {
        let is_faulty = facts.faults().is_some_and(|faults| faults.values().any(|fault| fault.quarantine.is_some()));
        match facts.node.as_ref().map(|node| &node.state) {
            Some(state) if state.released_by_hand() => Self::Cancel,
            Some(state) if is_faulty && plan.state.record.has_node_out() && !state.record.has_node_out() => {
                Self::Quarantine
            }
            _ if is_faulty || !facts.incidents.is_empty() => Self::Repair,
            _ => Self::Planned,
        }
    }

    fn urgency(self) -> Urgency {
        if self == Self::Planned { Urgency::Planned } else { Urgency::Repair }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket(Rank, u64);

/// Nodes whose plan may call for a write: by rank, and then first come, first served.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Queue {
    due: BTreeMap<Ticket, String>,
    issued: u64,
}

impl Queue {
    /// A node that holds a ticket already keeps it, unless it now deserves a better one.
    pub fn join(&mut self, node: &str, facts: &Facts, plan: &Plan, held: &mut Option<Ticket>) {
        let rank = Rank::of(facts, plan);
        if held.is_none_or(|Ticket(earlier, _)| rank < earlier) {
            // Counting afresh keeps two fleets alike that have come to the same point by different ways.
            self.issued = if self.due.is_empty() { 0 } else { self.issued + 1 };
            let ticket = Ticket(rank, self.issued);
            held.replace(ticket).map(|old| self.due.remove(&old));
            self.due.insert(ticket, node.to_owned());
        }
    }

    pub fn pop(&mut self, floor: Urgency) -> Option<String> {
        Some(self.due.first_entry().filter(|entry| entry.key().0.urgency() <= floor)?.remove())
    }

    pub fn has_pressing(&self) -> bool {
        self.due.first_key_value().is_some_and(|(ticket, _)| ticket.0 < Rank::Repair)
    }
}
