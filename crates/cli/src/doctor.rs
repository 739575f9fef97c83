//! `haulout doctor`: what is wrong with the installation, and how to fix it.

mod agents;
mod crds;
mod fleet;
mod neighbours;
mod operator;
mod rights;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use haulout_health::text::one_line;
use serde::Serialize;

use crate::connection::{Connection, refusal};
use crate::output::Output;
use crate::screen::{BAD, DIM, GOOD, Screen, WARNING, counted, some_of, span};

/// How many findings a check shows, and how many subjects a finding names, unless it is wide.
const FINDINGS: usize = 8;
const NAMED: usize = 5;

/// The JSON of these types is what `-o json` prints, so fields are only ever added.
#[derive(Serialize)]
struct Diagnosis {
    healthy: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    /// That of its worst finding.
    result: Severity,
    findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Severity {
    Ok,
    /// It may be as it was meant.
    Note,
    Skipped,
    Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Finding {
    severity: Severity,
    cause: String,
    /// The nodes, kinds or rights concerned.
    subjects: Vec<String>,
    remedy: String,
}

impl Finding {
    fn new(severity: Severity, cause: impl AsRef<str>, remedy: impl Into<String>) -> Self {
        Self { severity, cause: one_line(cause.as_ref(), 1000), subjects: Vec::new(), remedy: remedy.into() }
    }

    fn problem(cause: impl AsRef<str>, remedy: impl Into<String>) -> Self {
        Self::new(Severity::Problem, cause, remedy)
    }

    fn note(cause: impl AsRef<str>, remedy: impl Into<String>) -> Self {
        Self::new(Severity::Note, cause, remedy)
    }

    /// A check that the person may not make says nothing against the installation. Any other failure does.
    fn unanswered(what: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_forbidden() => {
                Self::new(Severity::Skipped, format!("you may not {what}"), "Have a cluster administrator run this")
            }
            error => {
                Self::problem(format!("cannot {what}: {:#}", refusal(error)), "Check the API server, and try again")
            }
        }
    }

    fn about(mut self, subject: impl AsRef<str>) -> Self {
        self.subjects.push(one_line(subject.as_ref(), 253));
        self
    }
}

impl Check {
    /// Findings of one cause become one, worst and widest first. Causes that differ only in their numbers, such as a
    /// PCI address or a column, are one cause.
    fn of(name: &'static str, found: impl IntoIterator<Item = Finding>) -> Self {
        let mut groups = BTreeMap::<_, Finding>::new();
        for mut finding in found {
            let key =
                (finding.severity, finding.cause.replace(|c: char| c.is_ascii_digit(), ""), finding.remedy.clone());
            let mut subjects = std::mem::take(&mut finding.subjects);
            groups.entry(key).or_insert(finding).subjects.append(&mut subjects);
        }
        let mut findings: Vec<_> = groups.into_values().collect();
        findings.sort_by_key(|finding| std::cmp::Reverse((finding.severity, finding.subjects.len())));
        Self { name, result: findings.first().map_or(Severity::Ok, |worst| worst.severity), findings }
    }
}

pub async fn run(output: Output, connection: &Connection) -> Result<ExitCode> {
    let mut checks = examine(connection).await.unwrap_or_else(|error| {
        vec![Check::of("connection", [Finding::problem(format!("{error:#}"), "Check that `kubectl get nodes` works")])]
    });
    let flags = connection.flags();
    checks.iter_mut().flat_map(|check| &mut check.findings).for_each(|finding| flags.add_to(&mut finding.remedy));
    let diagnosis = Diagnosis { healthy: checks.iter().all(|check| check.result != Severity::Problem), checks };
    output.show(&diagnosis, |screen| draw(screen, &diagnosis.checks, output.is_wide()))?;
    Ok(if diagnosis.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(connection: &Connection) -> Result<Vec<Check>> {
    let client = connection.client().await?;
    let leadership = crate::view::locate(&client, connection.namespace.as_deref()).await?;
    let deployments = operator::deployments(&client).await;
    // An operator that has never led has left no Lease to be found by.
    let installed =
        deployments.iter().flatten().map(|it| &it.namespace).find(|_| leadership.published.version.is_empty());
    let namespace = connection.namespace.as_ref().or(installed).unwrap_or(&leadership.namespace).clone();
    let connection = Connection { namespace: Some(namespace.clone()), ..connection.clone() };

    let (crds, yours, its, leaders, viewer, pods) = tokio::join!(
        crds::examine(&client),
        rights::yours(&client, &namespace),
        rights::operators(&client, &namespace, &deployments),
        operator::examine(&client, &namespace, &deployments),
        connection.viewer(&client, Some(Default::default())),
        agents::pods(&client, &namespace),
    );
    let mut checks = vec![
        Check::of("crds", crds),
        Check::of("your-rights", yours),
        Check::of("operator-rights", its),
        Check::of("leader", leaders),
        Check::of("admission", operator::uncordons(&client, deployments.as_ref().is_ok_and(|it| !it.is_empty())).await),
    ];
    let is_explained = checks[..2].iter().any(|check| check.result == Severity::Problem);
    match viewer {
        Ok(viewer) => checks.extend([
            Check::of("agents", agents::examine(viewer.observer(), pods, &namespace)),
            Check::of("monitors", fleet::blind_monitors(viewer.observer())),
            Check::of("rivals", fleet::other_operators(viewer.observer())),
            Check::of("neighbours", neighbours::examine(&client, viewer.observer()).await),
            Check::of("policies", fleet::policies(viewer.observer(), &viewer.view())),
            Check::of("mistakes", fleet::mistakes(viewer.observer())),
            Check::of("placement", operator::placement(&client, &namespace, viewer.observer()).await),
            Check::of("records", fleet::frozen_records(viewer.observer())),
        ]),
        Err(error) => {
            let severity = if is_explained { Severity::Skipped } else { Severity::Problem };
            let remedy = "Fix that, and run this again to check the agents, monitors, rivals, policies and records";
            checks.push(Check::of("fleet", [Finding::new(severity, format!("{error:#}"), remedy)]));
        }
    }
    Ok(checks)
}

fn draw(screen: &mut Screen, checks: &[Check], is_wide: bool) {
    let (findings, named) = if is_wide { (usize::MAX, usize::MAX) } else { (FINDINGS, NAMED) };
    let verdict = |severity| match severity {
        Severity::Ok => span(GOOD, "ok"),
        Severity::Note => span(WARNING, "note"),
        Severity::Skipped => span(WARNING, "skipped"),
        Severity::Problem => span(BAD, "problem"),
    };
    let mut rows = Vec::new();
    let under = |text| vec!["".into(), "".into(), text];
    for check in checks {
        if check.findings.is_empty() {
            rows.push(vec![check.name.into(), verdict(check.result), "".into()]);
        }
        for Finding { severity, cause, subjects, remedy } in check.findings.iter().take(findings) {
            rows.push(vec![check.name.into(), verdict(*severity), cause.into()]);
            rows.extend((!subjects.is_empty()).then(|| under(format!("  {}", some_of(subjects.iter(), named)).into())));
            rows.push(under(span(DIM, format!("  {remedy}."))));
        }
        let more = check.findings.len().saturating_sub(findings);
        rows.extend((more > 0).then(|| under(span(DIM, format!("and {more} more; -o wide shows all")))));
    }
    screen.table(&["CHECK", "RESULT", "FINDING"], rows);
    screen.gap();
    let count = |severity| checks.iter().flat_map(|it| &it.findings).filter(|it| it.severity == severity).count();
    screen.line(match (count(Severity::Problem), count(Severity::Skipped)) {
        (0, 0) => "Nothing is wrong.".to_owned(),
        (0, _) => "Nothing is wrong with what could be checked.".to_owned(),
        (problems, _) => format!("Found {}.", counted(problems, "problem")),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_thousand_nodes_with_two_causes_make_two_findings_and_a_short_screen() {
        let blind = (0..5000).map(|n| {
            let cause = if n < 3 { "no library\x1b[2J".to_owned() } else { format!("GPU {n} does not answer") };
            Finding::problem(cause, "Fix it").about(format!("gpu-{n}"))
        });
        let check = Check::of("monitors", blind);
        assert_eq!(check.findings.iter().map(|it| it.subjects.len()).collect::<Vec<_>>(), [4997, 3]);
        let text = Screen::drawn(|screen| draw(screen, &[check], false));
        assert!(text.contains("gpu-7 and 4992 more") && text.lines().count() < 10, "{text:?}");
        assert!(!text.contains("\x1b[2J"));
    }
}
