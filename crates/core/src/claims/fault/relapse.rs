//! A first recovery releases the node at once. A fault that soon returns must then stay clear for a while.

use jiff::{SignedDuration, Timestamp};

use crate::Offence;
use crate::drain::after;
use crate::planner::Pass;

/// An incident that opens within this long of the end of one for the same check is a relapse.
const SOON: SignedDuration = SignedDuration::from_mins(30);
/// It doubles with each further relapse.
const FIRST_PROBATION: SignedDuration = SignedDuration::from_secs(30);
const MOST_DOUBLINGS: usize = 5;

pub(super) fn update(pass: &mut Pass) {
    let (facts, now, resume) = (pass.facts, pass.now, pass.node.state.resume);
    let soon = SOON.min(pass.rules().repair.window);
    let Some(episode) = &mut pass.record_mut().episode else { return };
    let open =
        facts.faults().into_iter().flatten().filter(|(id, it)| episode.faults.contains_key(*id) && !it.is_planned);
    let precedes = |earlier: &&Offence| {
        earlier.incident != episode.incident
            && earlier.closed.is_none_or(|closed| episode.since.duration_since(closed) < soon)
            && open.clone().any(|(_, fault)| earlier.checks.contains(&fault.check))
    };
    episode.recurrences = episode.recurrences.max(facts.offences.iter().filter(precedes).count());
    if resume && episode.faults.is_empty() {
        episode.recurrences = 0;
    }
    let is_on_probation = episode.faults.is_empty() && episode.recurrences > 0 && episode.quarantine.is_some();
    episode.clear_since = is_on_probation.then(|| episode.clear_since.unwrap_or(now));
}

/// Until when the node stays out, though its faults have cleared.
pub(super) fn probation(pass: &mut Pass) -> Option<Timestamp> {
    let episode = pass.record().episode.as_ref()?;
    let doublings = episode.recurrences.saturating_sub(1).min(MOST_DOUBLINGS);
    let until = after(episode.clear_since?, FIRST_PROBATION * (1 << doublings));
    (!pass.reached(until)).then_some(until)
}
