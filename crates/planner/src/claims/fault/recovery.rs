//! What keeps a node out after its faults have cleared: it fails again and again, its fault soon came back, or it has
//! yet to pass its validation.

use jiff::{SignedDuration, Timestamp};

use crate::view::View;
use crate::{Episode, Fault, Mode, Offence, Outcome, Relapse, Test, Trial, Trigger, after, digest};

/// How many earlier incidents a repeat offender's reason names.
const NAMED: usize = 5;
/// An incident that opens within this long of the end of one for the same check is a recurrence.
const SOON: SignedDuration = SignedDuration::from_mins(30);
/// It doubles with each further recurrence.
const FIRST_PROBATION: SignedDuration = SignedDuration::from_secs(30);
const MOST_DOUBLINGS: usize = 5;
/// Where the ladder starts after a failed validation, if no repair of the whole node has been tried.
const FIRST_ACTION: &str = "RESTART_BM";

pub(super) fn keeps_node(view: &View, episode: &Episode) -> bool {
    let (record, claim) = (view.record(), episode.claim());
    let is_unproven =
        !view.excused.is_empty() || view.await_monitors().is_err() || !record.is_proven(&claim, &tests(view));
    !episode.offences.is_empty() && episode.quarantine.is_some()
        || view.mode() >= Mode::Quarantine
            && (record.keeps_out(&claim) && is_unproven || probation(view, episode).is_some())
}

/// The episode's open faults, other than announced maintenance.
fn unplanned<'a>(view: &View<'a>, episode: &Episode) -> Vec<&'a Fault> {
    episode.faults.keys().filter_map(|id| view.facts.faults()?.get(id)).filter(|fault| !fault.is_planned).collect()
}

/// A machine that keeps failing stays out for a person, however often a repair seems to work.
pub(super) fn judge_offender(view: &View, episode: &mut Episode) {
    if view.node.state.resume && !episode.offences.is_empty() {
        episode.forgiven = Some(view.now);
    }
    let rule = view.rules().offenders.filter(|_| view.mode() >= Mode::Quarantine && episode.forgiven.is_none());
    let Some(rule) = rule else { return episode.offences.clear() };
    if !episode.offences.is_empty() || episode.is_exempt() || unplanned(view, episode).is_empty() {
        return;
    }
    let counts =
        |it: &&Offence| it.incident != episode.incident && episode.since.duration_since(it.opened) < rule.window;
    let mut earlier: Vec<_> = view.facts.offences.iter().filter(counts).collect();
    if earlier.len() + 1 >= rule.incidents {
        earlier.sort_by_key(|offence| std::cmp::Reverse(offence.opened));
        let evidence = earlier.iter().take(NAMED).map(|it| format!("incident/{} ({:.120})", it.incident, it.summary));
        episode.offences = evidence.collect();
    }
}

/// A first recovery releases the node at once. A fault that soon returns must then stay clear for a while.
pub(super) fn count_recurrences(view: &View, episode: &mut Episode) {
    let (soon, open) = (SOON.min(view.rules().repair.window), unplanned(view, episode));
    let precedes = |earlier: &&Offence| {
        earlier.incident != episode.incident
            && earlier.closed.is_none_or(|closed| episode.since.duration_since(closed) < soon)
            && open.iter().any(|fault| earlier.checks.contains(&fault.check))
    };
    episode.recurrences = episode.recurrences.max(view.facts.offences.iter().filter(precedes).count());
    if view.node.state.resume && episode.faults.is_empty() {
        episode.recurrences = 0;
    }
    let is_on_probation = episode.faults.is_empty() && episode.recurrences > 0 && episode.quarantine.is_some();
    episode.clear_since = is_on_probation.then(|| episode.clear_since.unwrap_or(view.now));
}

/// Until when the node stays out, though its faults have cleared.
pub(super) fn probation(view: &View, episode: &Episode) -> Option<Timestamp> {
    let doublings = episode.recurrences.saturating_sub(1).min(MOST_DOUBLINGS);
    let until = after(episode.clear_since?, FIRST_PROBATION * (1 << doublings));
    (!view.reached(until)).then_some(until)
}

/// A node that kept some of its pods cannot be tested.
pub(super) fn tests<'a>(view: &View<'a>) -> Vec<&'a Test> {
    if view.record().drained { view.rules().validation.tests_after(Trigger::Repair) } else { Vec::new() }
}

/// Turns a failed test into a relapse, and ends the relapse once a repair or a person has answered it.
pub(super) fn absorb_validation(view: &mut View, episode: &mut Episode) {
    let (now, claim, actions) = (view.now, episode.claim(), &view.rules().repair.actions);
    let failure = view.record().holds.get(&claim).and_then(|hold| hold.proof.failure.clone());
    if let Some(failure) = failure.filter(|failure| failure.started) {
        let last = episode.trials.last().map(|trial| &trial.attempt.action);
        let action = last.filter(|action| actions.get(*action).is_some_and(|remedy| !remedy.per_gpu));
        let id = digest([&episode.incident, &now.to_string()]);
        episode.relapse = Some(Relapse { id, action: action.map_or(FIRST_ACTION, String::as_str).to_owned(), failure });
    }
    if let Some(Relapse { id, .. }) = &episode.relapse {
        let answers = |it: &Trial| it.covers.contains(id) && matches!(it.attempt.ended, Some((_, Outcome::Succeeded)));
        if episode.trials.iter().any(answers) || tests(view).is_empty() {
            episode.relapse = None;
        } else if view.node.state.resume && episode.open_trial().is_none() {
            (episode.relapse, episode.forgiven) = (None, Some(now));
        }
    }
    if !episode.faults.is_empty() || episode.relapse.is_some() || episode.open_trial().is_some() {
        view.state.record.forget_proof(&claim);
    }
}
