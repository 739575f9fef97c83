//! Whether a node is to blame for a test that it has failed twice by itself.

use super::{Memory, Scope, TestStage};
use crate::{ClaimId, TestOutcome};

pub(crate) const RUNS_TO_CONFIRM: usize = 2;
/// So many nodes in a row do not fail by chance.
const TOO_MANY: usize = 3;

pub(super) fn singles(scope: &Scope, memory: &mut Memory) {
    let (test, testing) = (scope.test, || scope.testing());
    let mut doubtful = Vec::new();
    for (name, current) in testing().filter(|(_, current)| current.stage == TestStage::Ready) {
        let Some(last) = current.failures.last() else { continue };
        if scope.has_passed_since(current.suspect_since()) {
            memory.conclude(name, current, last.outcome.clone());
        } else {
            doubtful.push((name, current));
        }
    }
    let is_more_coming = testing().any(|(_, current)| matches!(current.stage, TestStage::Running { .. }))
        || scope.nodes.iter().any(|(_, node)| node.is_coming(test) || node.due.is_some());
    if doubtful.is_empty() || is_more_coming && doubtful.iter().all(|(_, current)| !current.has_waited) {
        return;
    }
    let last_pass = scope.nodes.iter().filter_map(|(_, node)| Some(node.passed(test)?.at)).max();
    let others =
        scope.nodes.iter().filter(|(_, node)| node.at(test).is_none()).filter_map(|(_, node)| node.result(test));
    let failed_since =
        others.filter(|it| Some(it.at) > last_pass && !matches!(it.outcome, TestOutcome::NotRun(_))).count();
    // Nobody watches an idle-time test, so one that has never worked, or may have ceased to, must not take nodes out.
    let is_unwatched = doubtful.iter().any(|(_, current)| current.claim == ClaimId::IdleTest);
    let is_unproven = is_unwatched && (last_pass.is_none() || doubtful.len() + failed_since > 1);
    if is_unproven || doubtful.len() + failed_since >= TOO_MANY {
        return scope.give_up(&doubtful, "no like node passes, so the test or its floor may be at fault", true, memory);
    }
    for (name, current) in doubtful {
        current.failures.last().into_iter().for_each(|last| memory.conclude(name, current, last.outcome.clone()));
    }
}
