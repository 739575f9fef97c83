//! `haulout history`: what has happened to a node, a pod or a job, or the machines with the worst records.

use std::process::ExitCode;

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp};

use crate::connection::{Connection, Selection, node_name};
use crate::output::Output;
use crate::screen::{BOLD, DIM, Screen, WARNING, age, span};
use crate::view::{Flags, Moment, Offender, Workload, WorkloadHistory};

const OFFENDERS: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// A node, pod/NAMESPACE/NAME or job/NAMESPACE/NAME. Without one, the machines are ranked by their records
    #[arg(value_name = "NODE|POD|JOB", value_parser = target, conflicts_with = "selector")]
    target: Option<Target>,
    /// Only what is newer than this, such as 12h, 7d, 2027-01-01 or 2027-01-15T17:00Z
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<Timestamp>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone)]
enum Target {
    Node(String),
    Workload(Workload),
}

fn target(text: &str) -> Result<Target, String> {
    match node_name(text) {
        Err(_) if text.contains('/') => text.parse().map(Target::Workload),
        name => name.map(Target::Node),
    }
}

/// A length of time, in which a day has 24 hours.
pub fn period(text: &str) -> Result<SignedDuration, &'static str> {
    let span = text.parse::<jiff::Span>().or_else(|_| text.to_ascii_lowercase().parse());
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration.ok().filter(SignedDuration::is_positive).ok_or("write it like 90m, 12h or 7d")
}

/// A time with its zone, a date in UTC, or a length of time ago.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    // A time without its zone would pass for a date.
    let date = || Some(text).filter(|it| !it.contains(':'))?.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok();
    let ago = || Timestamp::now().checked_sub(period(text).ok()?).ok();
    let time = text.parse().ok().or_else(|| date().map(|it| it.timestamp())).or_else(ago);
    time.ok_or("write it like 2027-01-01, 2027-01-15T17:00Z or 7d")
}

pub async fn run(Options { target, since, selection, output }: Options, connection: &Connection) -> Result<ExitCode> {
    let (client, now) = (connection.client().await?, Timestamp::now());
    // Its errors say more than those of a list.
    let operator = crate::view::locate(&client, connection.namespace.as_deref()).await?;
    let since = since.unwrap_or(Timestamp::MIN);
    let flags = connection.flags();
    match target {
        Some(Target::Workload(workload)) => {
            let history = crate::view::workload_history(&client, &operator.namespace, &workload, since).await?;
            output.show(&history, |screen| draw_workload(screen, &history, &flags, now))?;
        }
        Some(Target::Node(node)) => {
            let mut moments = crate::view::timeline(&client, &node).await?;
            moments.retain(|moment| moment.time >= since);
            moments.iter_mut().for_each(|moment| flags.add_to(&mut moment.text));
            output.show(&moments, |screen| draw_timeline(screen, &moments, now))?;
        }
        None => {
            let (shown, mut offenders) =
                tokio::try_join!(selection.nodes(&client), crate::view::offenders(&client, since))?;
            offenders.retain(|offender| shown.as_ref().is_none_or(|shown| shown.contains(&offender.node)));
            let limit = if output.is_wide() { usize::MAX } else { OFFENDERS };
            output.show(&offenders, |screen| draw_offenders(screen, &offenders, limit, &flags, now))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn draw_timeline(screen: &mut Screen, moments: &[Moment], now: Timestamp) {
    if moments.is_empty() {
        return screen.line("Nothing has happened to it in that time.");
    }
    let row = |Moment { time, claim, text, .. }: &Moment| {
        vec![format!("{time:.0}").into(), age(*time, now).into(), claim.into(), text.into()]
    };
    screen.table(&["TIME", "AGO", "CLAIM", "WHAT HAPPENED"], moments.iter().map(row));
}

fn draw_workload(screen: &mut Screen, history: &WorkloadHistory, flags: &Flags, now: Timestamp) {
    screen.line(span(BOLD, &history.verdict));
    let row = |Moment { time, node, claim, text, .. }: &Moment| {
        vec![format!("{time:.0}").into(), age(*time, now).into(), node.into(), claim.into(), text.into()]
    };
    if !history.moments.is_empty() {
        screen.gap();
        screen.table(&["TIME", "AGO", "NODE", "CLAIM", "WHAT HAPPENED"], history.moments.iter().map(row));
    }
    screen.gap();
    screen.line(match history.whole_since {
        Some(since) => span(DIM, format!("The record is whole since {since:.0} ({} ago).", age(since, now))),
        None => span(
            WARNING,
            format!("Nothing says since when the record is whole. Run `{}`.", flags.on_command("haulout doctor")),
        ),
    });
}

fn draw_offenders(screen: &mut Screen, offenders: &[Offender], limit: usize, flags: &Flags, now: Timestamp) {
    let Some(worst) = offenders.first() else { return screen.line("No incident is on record.") };
    let row = |it: &Offender| {
        let (score, repairs) = (it.score.to_string(), it.repairs.to_string());
        [&it.node, &score, &it.evidence, &repairs, &age(it.latest, now), &it.latest_fault].map(Into::into).into()
    };
    let headings = ["NODE", "SCORE", "EVIDENCE", "REPAIRS", "LATEST", "FAULT"];
    screen.table(&headings, offenders.iter().take(limit).map(row));
    screen.more("", offenders.len(), limit);
    screen.gap();
    let command = flags.on_command(&format!("haulout history {}", worst.node));
    screen.line(span(DIM, format!("For a node's timeline: {command}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_date_in_utc_or_has_its_zone_or_is_a_while_ago() {
        assert_eq!(time(" 2027-01-01\r"), time("2027-01-01t01:00+01:00"));
        assert!(time("2027-01-01").is_ok() && time("7D").is_ok_and(|it| it < Timestamp::now()));
        assert!(["2027-01-15T17:00", "", "-7d", "99999999d", "last month"].iter().all(|text| time(text).is_err()));
    }
}
