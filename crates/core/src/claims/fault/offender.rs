//! A machine that keeps failing stays out for a person, however often a repair seems to work.

use super::mode;
use crate::planner::Pass;
use crate::{Mode, Offence};

/// How many earlier incidents the reason names.
const NAMED: usize = 5;

pub(super) fn update(pass: &mut Pass) {
    let (facts, now, resume) = (pass.facts, pass.now, pass.node.state.resume);
    let rule = pass.rules().offenders.filter(|_| mode(pass) >= Mode::Quarantine);
    let Some(episode) = &mut pass.record_mut().episode else { return };
    if resume && !episode.offences.is_empty() {
        episode.forgiven = Some(now);
    }
    let Some(rule) = rule.filter(|_| episode.forgiven.is_none()) else { return episode.offences.clear() };

    let mut open = facts.faults().into_iter().flatten().filter(|(id, _)| episode.faults.contains_key(*id));
    if !episode.offences.is_empty() || episode.is_exempt() || open.all(|(_, fault)| fault.is_planned) {
        return;
    }
    let counts =
        |it: &&Offence| it.incident != episode.incident && episode.since.duration_since(it.opened) < rule.window;
    let mut earlier: Vec<_> = facts.offences.iter().filter(counts).collect();
    if earlier.len() + 1 >= rule.incidents {
        earlier.sort_by_key(|offence| std::cmp::Reverse(offence.opened));
        let evidence = earlier.iter().take(NAMED).map(|it| format!("incident/{} ({:.120})", it.incident, it.summary));
        episode.offences = evidence.collect();
    }
}

pub(super) fn keeps_node(pass: &Pass) -> bool {
    pass.record().episode.as_ref().is_some_and(|episode| !episode.offences.is_empty() && episode.quarantine.is_some())
}
