//! Between a node's recovery and its return: the symptoms of its repair clear, and it passes its validation.

use super::{drain_for, mode};
use crate::digest::digest;
use crate::planner::Pass;
use crate::{ClaimId, Fault, Mode, Outcome, Quarantine, Reason, Relapse, Test, Trial, Trigger};

/// Where the ladder starts if no repair of the whole node has been tried.
const FIRST_ACTION: &str = "RESTART_BM";

pub(super) fn as_fault(Relapse { id, action, failure }: &Relapse) -> Fault {
    let (id, action, summary) = (id.clone(), action.clone(), failure.to_string());
    Fault { id, action, summary, quarantine: Some(Quarantine::cordon()), ..Fault::default() }
}

/// A node that kept some of its pods cannot be tested.
fn tests<'a>(pass: &Pass<'a>) -> Vec<&'a Test> {
    if pass.record().drained { pass.rules().validation.tests_after(Trigger::Repair) } else { Vec::new() }
}

/// Turns a failed test into a relapse, and ends the relapse once a repair or a person has answered it.
pub(super) fn update(pass: &mut Pass) {
    let (now, resume, actions) = (pass.now, pass.node.state.resume, &pass.rules().repair.actions);
    let is_validated = !tests(pass).is_empty();
    let record = pass.record_mut();
    let Some(episode) = &mut record.episode else { return };
    let claim = episode.claim();

    let failure = record.holds.get(&claim).and_then(|hold| hold.proof.failure.clone());
    if let Some(failure) = failure.filter(|failure| failure.started) {
        let last = episode.trials.last().map(|trial| &trial.attempt.action);
        let action = last.filter(|action| actions.get(*action).is_some_and(|remedy| !remedy.per_gpu));
        let id = digest([&episode.incident, &now.to_string()]);
        episode.relapse = Some(Relapse { id, action: action.map_or(FIRST_ACTION, String::as_str).to_owned(), failure });
    }
    if let Some(Relapse { id, .. }) = &episode.relapse {
        let answers = |it: &Trial| it.covers.contains(id) && matches!(it.attempt.ended, Some((_, Outcome::Succeeded)));
        if episode.trials.iter().any(answers) || !is_validated {
            episode.relapse = None;
        } else if resume && episode.open_trial().is_none() {
            (episode.relapse, episode.forgiven) = (None, Some(now));
        }
    }
    if !episode.faults.is_empty() || episode.relapse.is_some() || episode.open_trial().is_some() {
        pass.forget_proof(&claim);
    }
}

pub(super) fn keeps_node(pass: &Pass) -> bool {
    pass.record().episode.as_ref().is_some_and(|episode| {
        let is_unproven = !pass.excused.is_empty()
            || pass.await_monitors().is_err()
            || !pass.is_proven(&episode.claim(), &tests(pass));
        mode(pass) >= Mode::Quarantine && pass.record().keeps_out(&episode.claim()) && is_unproven
    })
}

pub(super) fn advance(pass: &mut Pass, claim: &ClaimId) -> Result<(), Reason> {
    if let Some(symptom) = pass.excused.first() {
        return Err(Reason::Settling(symptom.summary.clone()));
    }
    pass.await_monitors()?;
    pass.validate(claim, &tests(pass), |pass| {
        crate::claims::ask::await_release(pass)?;
        pass.drain(claim, &drain_for(pass, &[], None))
    })
}
