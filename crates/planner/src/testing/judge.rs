//! How a run has come out: by all of its pods, the test's floors, and the figures of like nodes.

use std::collections::BTreeMap;

use super::status::Current;
use super::{Judgement, Memory, Scope, TestStage};
use crate::{ClaimId, Figure, Figures, TestOutcome, median, shortfall};

/// The fewest runs, with the one that is judged, of which one slow one cannot move the median.
const BASELINE: usize = 3;

type Members<'a> = Vec<(&'a String, &'a Current)>;

pub(super) fn runs(scope: &Scope, memory: &mut Memory) {
    let mut runs = BTreeMap::<&str, Members>::new();
    for (name, current) in scope.testing() {
        let id = current.member().map(|member| &*member.group).or(current.finished().map(|attempt| attempt.id()));
        id.into_iter().for_each(|id| runs.entry(id).or_default().push((name, current)));
    }
    for (id, members) in runs {
        let mut figures = Figures::new();
        for (name, figure) in members.iter().filter_map(|(_, it)| it.finished()).flat_map(|attempt| &attempt.figures) {
            figures.entry(name.clone()).or_insert_with(|| figure.clone()).value =
                figures.get(name).map_or(figure.value, |lowest| lowest.value.min(figure.value));
        }
        let outcome = by_pods(&members).and_then(|outcome| match outcome {
            TestOutcome::Passed => by_figures(scope, id, &members, &figures, memory),
            outcome => Some(outcome),
        });
        let Some(mut outcome) = outcome else { continue };
        if let [(name, _)] = members[..]
            && scope.test.spans_nodes()
        {
            outcome = alone(scope, name, outcome);
        }
        if members.iter().all(|(_, it)| it.claim == ClaimId::Partner) && outcome != TestOutcome::Interrupted {
            let failed = memory.failed_controls.entry(scope.key.clone()).or_default();
            *failed = if outcome == TestOutcome::Passed { 0 } else { *failed + 1 };
        }
        for (name, _) in members {
            let grants = memory.grant(name);
            // A run that is not stored yet is simply not begun.
            if grants.member.take_if(|(.., member)| member.group == id).is_none() {
                let (outcome, figures) = (outcome.clone(), figures.clone());
                grants.judgements.insert(id.to_owned(), Judgement { outcome, figures });
            }
        }
    }
}

/// A run without other nodes does not use the network. So it blames no node, and clears none that has failed before.
fn alone(scope: &Scope, name: &String, outcome: TestOutcome) -> TestOutcome {
    let mut results = scope.nodes.iter().filter(|(other, _)| *other == name).flat_map(|(_, node)| &node.results);
    let has_failed = results.any(|(test, result)| *test == scope.test.name && result.outcome.is_failure());
    let cause = match outcome {
        TestOutcome::Passed if has_failed => "a pass alone does not undo its last failure".to_owned(),
        _ if outcome.is_failure() => format!("alone it gave: {}", outcome.cause()),
        _ => return outcome,
    };
    TestOutcome::Inconclusive(format!("no other node was free, and {cause}"))
}

/// `None` while that depends on a pod that has not ended.
fn by_pods(members: &Members) -> Option<TestOutcome> {
    let outcomes = || members.iter().filter_map(|(_, current)| Some(&current.finished()?.outcome));
    let size = members.iter().filter_map(|(_, current)| current.member()).map(|member| member.size).max().unwrap_or(1);
    if members.len() < size || outcomes().any(|outcome| *outcome == TestOutcome::Interrupted) {
        return Some(TestOutcome::Interrupted);
    }
    if let Some(not_run) = outcomes().find(|outcome| matches!(outcome, TestOutcome::NotRun(_))) {
        return Some(not_run.clone());
    }
    // The others would only wait for the one that has failed. But it may have failed because one of them never came.
    let have_started = members.iter().all(|(_, it)| !matches!(it.stage, TestStage::Running { has_started: false, .. }));
    match outcomes().find(|outcome| outcome.is_failure()) {
        Some(failure) => have_started.then(|| failure.clone()),
        None if outcomes().count() < size => None,
        // Often only the first rank prints the result.
        None => outcomes().find(|outcome| **outcome == TestOutcome::Passed).or(outcomes().next()).cloned(),
    }
}

/// `None` while there is too little to compare with, and more is on its way.
fn by_figures(
    scope: &Scope,
    id: &str,
    members: &Members,
    figures: &Figures,
    memory: &mut Memory,
) -> Option<TestOutcome> {
    let test = scope.test;
    for (name, floor) in &test.floors {
        let Some(Figure { value, unit }) = figures.get(name) else {
            let known = Vec::from_iter(figures.keys().map(String::as_str)).join(", ");
            return Some(TestOutcome::NotRun(format!("it has a floor for {name}, but its figures are: {known}")));
        };
        if value < floor {
            return Some(TestOutcome::Slow(format!("{name} is {value} {unit}, below the floor of {floor}")));
        }
    }
    let mut runs = like_runs(scope, members.len());
    runs.insert(id, figures);
    let mut missing = 0;
    for (name, Figure { value, unit }) in figures {
        let values = Vec::from_iter(runs.values().filter_map(|figures| Some(figures.get(name)?.value)));
        let (count, usual) = (values.len(), median(values)?);
        let below = shortfall(*value, usual);
        missing = missing.max(BASELINE.saturating_sub(count));
        if count >= BASELINE && below > f64::from(test.tolerance) {
            let cause = format!("{name} is {value} {unit}, {below:.0}% below the median of {usual} on like nodes");
            return Some(TestOutcome::Slow(cause));
        }
    }
    let others = || scope.alike.iter().filter(|(other, _)| members.iter().all(|(name, _)| name != other));
    let is_running = |current: &Current| matches!(current.stage, TestStage::Running { .. });
    let is_alone = !test.spans_nodes();
    let is_near = others().any(|(_, node)| node.at(test).is_some_and(is_running) || is_alone && node.is_coming(test));
    // Under a small budget, the first nodes of a request would otherwise never be compared with any.
    let coming = others().filter(|(_, node)| node.queued.contains_key(&test.name) || node.is_coming(test)).count();
    let is_far = is_near || coming >= if is_alone { 1 } else { missing * test.nodes };
    let may_give_way = |(_, current): &(&String, &Current)| {
        let is_first = is_alone || current.failures.is_empty();
        matches!(current.claim, ClaimId::Validation(_)) && is_first && !(current.has_given_way && current.has_waited)
    };
    if missing == 0 || test.tolerance >= 100 {
        return Some(TestOutcome::Passed);
    }
    if is_near && members.iter().all(|(_, current)| !current.has_waited) {
        return None;
    }
    if !is_far || !members.iter().all(may_give_way) {
        return Some(TestOutcome::Passed);
    }
    for (name, current) in members.iter().filter(|(_, current)| !current.has_given_way) {
        memory.grant(name).gives_way.insert(current.claim.clone());
    }
    None
}

/// The latest figures of like nodes, by run. A larger group is no faster than a small one, so it may stand for it.
fn like_runs<'a>(scope: &Scope<'a>, size: usize) -> BTreeMap<&'a str, &'a Figures> {
    let latest = scope.alike.iter().filter_map(|(_, node)| {
        let ended = node.at(scope.test).and_then(Current::finished).map(|it| (it.id(), it.nodes(), &it.figures));
        ended.or(node.result(scope.test).map(|result| (&*result.run, result.nodes, &result.figures)))
    });
    latest
        .filter(|(_, nodes, figures)| *nodes >= size && !figures.is_empty())
        .map(|(id, _, figures)| (id, figures))
        .collect()
}
