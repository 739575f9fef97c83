//! The results of one request, worst first.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use haulout_api::user_request::TestGroup;
use haulout_health::text::one_line;
use haulout_planner::{ClaimId, Test, TestResult, Validation, median, shortfall};
use jiff::Timestamp;
use serde::Serialize;

use crate::actions::Scene;
use crate::output::Output;
use crate::screen::{BAD, GOOD, Screen, WARNING, counted, some_of, span};
use crate::view::{TestView, test_view};

const AT_FAULT: u8 = 3;

pub struct Request {
    pub name: String,
    pub created: Timestamp,
    pub tests: Vec<String>,
    pub groups: Vec<TestGroup>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    node: String,
    #[serde(flatten)]
    result: TestView,
    /// The figure that is furthest below the median of like nodes in this request, and by how many percent.
    worst_figure: Option<String>,
    percent_below_median: Option<f64>,
    outlier: bool,
    kept_out: bool,
}

impl Row {
    fn is_at_fault(&self) -> bool {
        self.outlier || ["failed", "slow"].contains(&self.result.result)
    }

    fn has_passed(&self) -> bool {
        self.result.result == "passed"
    }
}

pub fn show(scene: &Scene, request: &Request, output: Output) -> Result<ExitCode> {
    let mut rows = rows(scene, request);
    let rank = |row: &Row| (row.is_at_fault(), !row.has_passed(), row.percent_below_median.unwrap_or_default());
    rows.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    output.show(&rows, |screen| draw(screen, &rows, scene, &request.name, output.is_wide()))?;
    Ok(match rows.first() {
        Some(worst) if worst.is_at_fault() => AT_FAULT.into(),
        Some(worst) if !worst.has_passed() => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    })
}

fn rows(scene: &Scene, request: &Request) -> Vec<Row> {
    let (none, mut rows) = (Validation::default(), Vec::new());
    let mut alike = BTreeMap::<_, Vec<(usize, Test, TestResult)>>::new();
    for group in &request.groups {
        let row = |result, kept_out| {
            let node = group.name.clone();
            Row { node, result, worst_figure: None, percent_below_median: None, outlier: false, kept_out }
        };
        let (first, subject) = (rows.len(), scene.subject(&group.name).ok());
        if let Some(subject) = &subject {
            let (validation, record) =
                (subject.policy().map_or(&none, |it| &it.validation), &subject.node.state.record);
            let hold = record.holds.get(&ClaimId::Validation(request.name.clone()));
            let kept_out =
                hold.and_then(|hold| hold.validation.failure.as_ref()).is_some_and(|failure| failure.started);
            for test in validation.requested(&request.tests).unwrap_or_default() {
                let Some(result) = record.results.get(&test.name).filter(|it| it.at >= request.created) else {
                    continue;
                };
                let key = (subject.view.pool.clone(), subject.node.model(), test.name.clone());
                alike.entry(key).or_default().push((rows.len(), test.clone(), TestResult::clone(result)));
                rows.push(row(test_view(&test.name, result), kept_out));
            }
        }
        // It was cancelled or stopped, perhaps between two tests.
        if group.phase != haulout_api::user_request::ValidationPhase::Succeeded
            && rows[first..].iter().all(Row::has_passed)
        {
            rows.push(row(
                TestView { result: "not run", cause: one_line(&group.message, 700), ..Default::default() },
                false,
            ));
        }
    }
    for results in alike.values().filter(|results| results.len() > 1) {
        for (row, test, result) in results {
            let peers = || results.iter().map(|(.., other)| other).filter(|other| other.nodes >= result.nodes);
            let below = result.figures.iter().filter_map(|(name, figure)| {
                let usual = median(peers().filter_map(|other| Some(other.figures.get(name)?.value)))?;
                Some((name, shortfall(figure.value, usual)))
            });
            if let Some((name, below)) = below.max_by(|a, b| a.1.total_cmp(&b.1)) {
                let row = &mut rows[*row];
                (row.worst_figure, row.percent_below_median) =
                    (Some(one_line(name, 64)), Some((below * 10.0).round() / 10.0));
                row.outlier = below > f64::from(test.tolerance);
            }
        }
    }
    rows
}

fn draw(screen: &mut Screen, rows: &[Row], scene: &Scene, request: &str, is_wide: bool) {
    let cells = rows.iter().map(|row| {
        let TestView { test, result, figures, .. } = &row.result;
        let shown =
            figures.iter().filter(|it| is_wide || row.worst_figure.as_ref().is_none_or(|worst| *worst == it.name));
        let style = if row.is_at_fault() {
            BAD
        } else if row.has_passed() {
            GOOD
        } else {
            WARNING
        };
        let difference = row.percent_below_median.map(|below| format!("{:+.1}%", 0.0 - below)).unwrap_or_default();
        vec![
            row.node.clone().into(),
            test.clone().into(),
            span(style, *result),
            Vec::from_iter(shown.map(|figure| figure.words())).join(", ").into(),
            span(style, if row.outlier { format!("{difference}  outlier") } else { difference }),
        ]
    });
    screen.table(&["NODE", "TEST", "RESULT", "FIGURE", "VS MEDIAN"], cells);
    screen.gap();
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .filter(|row| !row.has_passed())
        .for_each(|row| causes.entry(&row.result.cause).or_default().push(&row.node));
    causes.iter().for_each(|(cause, nodes)| screen.line(format!("{}: {cause}", some_of(nodes.iter(), 5))));
    let out: Vec<_> = rows.iter().filter(|row| row.kept_out && row.is_at_fault()).map(|row| &row.node).collect();
    let mut advice = match out.first() {
        Some(first) => format!(
            "Kept out of service: {}. `haulout why {first}` says what holds it beside validationrequest/{request}, and how to return it.",
            some_of(out.iter(), 5)
        ),
        None if rows.iter().any(Row::is_at_fault) => {
            "No node is kept out. To take one out, use `haulout hold NODE`.".to_owned()
        }
        None if causes.is_empty() => format!("{} passed.", counted(scene.names.len(), "node")),
        None => "No node is kept out.".to_owned(),
    };
    scene.flags.add_to(&mut advice);
    screen.line(advice);
}
