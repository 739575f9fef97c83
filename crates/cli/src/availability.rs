//! `haulout availability`: the hours that nodes were out of service, by pool, cause and node.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use haulout_planner::Cause;
use haulout_planner::history::{Availability, Durations, Loss, subject};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::connection::{Connection, Selection};
use crate::history::time;
use crate::output::{self, Output, print};
use crate::screen::{BOLD, Screen, Span, clean, counted, duration, some_of, span};
use crate::view::Outages;

const ROWS: usize = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Csv,
}

#[derive(clap::Args)]
pub struct Options {
    /// The start: a date in UTC such as 2027-01-01, a time with its zone, or a length of time ago such as 7d
    #[arg(long, value_parser = time, value_name = "TIME", default_value = "30d")]
    since: Timestamp,
    /// The end, written in the same way. A date means its first moment. The default is now
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<Timestamp>,
    #[command(flatten)]
    selection: Selection,
    /// How to print. wide leaves nothing out, and json, yaml and csv round nothing
    #[arg(short = 'o', long = "output", value_enum, ignore_case = true, default_value = "table")]
    format: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    figures: Availability,
    whole_since: Option<Timestamp>,
    warnings: Vec<String>,
}

pub async fn run(Options { since, until, selection, format }: Options, connection: &Connection) -> Result<ExitCode> {
    let end = until.unwrap_or(Timestamp::MAX).min(Timestamp::now());
    ensure!(since < end, "--since must be before --until, and before now");
    let client = connection.client().await?;
    let (viewer, shown) =
        tokio::try_join!(connection.viewer(&client, Some(BTreeSet::new())), selection.nodes(&client))?;
    let (view, fleet) = (viewer.view(), viewer.observer().fleet());
    let mut outages = Outages::of(&client, &view.namespace, (since, end), shown.as_ref()).await?;
    let Outages { whole_since, until, .. } = outages;
    if let Some(whole) = whole_since {
        ensure!(whole < until, "the record is whole only since {whole:.0}, which is after the period");
    }
    let nodes = fleet.names().filter(|name| shown.as_ref().is_none_or(|shown| shown.contains(*name)));
    for node in nodes.filter_map(|name| fleet.facts(name)?.node.as_ref()) {
        outages.tally.add_node(&subject(node, fleet.config()));
    }

    let extent = match whole_since {
        Some(whole) => (since < whole).then(|| {
            format!(
                "The period is longer than the record, which is whole only since {whole:.0}, so it counts from then"
            )
        }),
        None => Some("Nothing says since when the record is whole, so outages may be missing".to_owned()),
    };
    let gaps = Some(&outages.tally.gaps).filter(|nodes| !nodes.is_empty());
    let history = connection.flags().on_command("haulout history");
    let gaps = gaps.map(|nodes| format!("Some entries are missing for {}; see `{history}`", some_of(nodes.iter(), 3)));
    let stalled = view.leader.is_none().then(|| "No operator leads, so the record may be behind".to_owned());
    let report = Report {
        figures: outages.tally.report(),
        whole_since,
        warnings: extent.into_iter().chain(gaps).chain(stalled).collect(),
    };
    let format = match format {
        Format::Table => output::Format::Table,
        Format::Wide => output::Format::Wide,
        Format::Json => output::Format::Json,
        Format::Yaml => output::Format::Yaml,
        Format::Csv => {
            report.warnings.iter().for_each(|warning| eprintln!("Warning: {warning}."));
            return print(&csv(&report.figures)?).map(|_| ExitCode::SUCCESS);
        }
    };
    let limit = if (Output { format }).is_wide() { usize::MAX } else { ROWS };
    Output { format }.show(&report, |screen| draw(screen, &report, limit))?;
    Ok(ExitCode::SUCCESS)
}

fn percent(share: f64) -> String {
    // Rounded down, so that only no loss at all reads 100%.
    format!("{:.3}%", (share * 100_000.0).floor() / 1000.0)
}

fn hours(hours: f64) -> String {
    if hours > 0.0 && hours < 0.005 { "<0.01".to_owned() } else { format!("{hours:.2}") }
}

fn durations(Durations { count, median_seconds, longest_seconds }: &Durations) -> String {
    let text = |seconds: f64| match seconds {
        ..10.0 => format!("{seconds:.1}s"),
        _ => duration(SignedDuration::try_from_secs_f64(seconds).unwrap_or(SignedDuration::MAX)),
    };
    median_seconds.zip(*longest_seconds).map_or("no incident".to_owned(), |(median, longest)| {
        format!("median {}, longest {}, over {}", text(median), text(longest), counted(*count, "incident"))
    })
}

fn draw(screen: &mut Screen, Report { figures, warnings, .. }: &Report, limit: usize) {
    let Availability { since, until, total, pools, causes, nodes, .. } = figures;
    screen.warnings(warnings);
    let waiting = format!(", of which {} waiting for pods to end", hours(total.node_hours_draining));
    let out = format!("{} of {}", hours(total.node_hours_out), hours(total.node_hours));
    let totals = [
        ("Period:", format!("{since:.0} to {until:.0}").into()),
        ("Availability:", span(BOLD, percent(total.availability))),
        ("GPU-hours lost:", span(BOLD, hours(total.gpu_hours_lost))),
        ("Node-hours out:", (out + if total.node_hours_draining > 0.0 { &waiting } else { "" }).into()),
        ("Time to cordon:", durations(&figures.time_to_cordon).into()),
        ("Time to repair:", durations(&figures.time_to_repair).into()),
    ];
    screen.table(&[], totals.map(|(name, value)| vec![name.into(), value]));

    let name = |name: &Option<String>| Span::from(name.clone().filter(|it| !it.is_empty()).unwrap_or("<none>".into()));
    let mut table = |headings: [&str; 3], rows: &[Loss], cells: &dyn Fn(&Loss) -> [Span; 3]| {
        let row = |loss: &Loss| {
            let ([first, second, last], figures) = (cells(loss), [loss.node_hours_out, loss.gpu_hours_lost].map(hours));
            [first, second].into_iter().chain(figures.map(Span::from)).chain([last]).collect()
        };
        if !rows.is_empty() {
            screen.gap();
            let [first, second, last] = headings;
            screen.table(&[first, second, "NODE-HOURS OUT", "GPU-HOURS LOST", last], rows.iter().take(limit).map(row));
            screen.more("", rows.len(), limit);
        }
    };
    let share = |loss: &Loss| Span::from(percent(loss.availability));
    table(["POOL", "AVAILABILITY", ""], pools, &|it| [name(&it.pool), share(it), "".into()]);
    table(["CAUSE", "DETAIL", ""], causes, &|it| {
        [it.cause.map_or("", Cause::as_str).into(), name(&it.detail), "".into()]
    });
    table(["NODE", "AVAILABILITY", "MOSTLY"], nodes, &|it| [name(&it.node), share(it), name(&it.reason)]);
}

/// A spreadsheet runs a cell that begins like a formula, and in some locales a semicolon begins a cell.
fn inert(text: &str) -> String {
    let text = clean(&text.replace(['\n', '\t'], " "));
    let is_formula =
        |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let parts = text.split(';').map(|part| if is_formula(part) { format!("'{part}") } else { part.to_owned() });
    parts.collect::<Vec<_>>().join(";")
}

/// One table, in which `scope` says what each row sums.
fn csv(figures: &Availability) -> Result<String> {
    const HEADINGS: &str = "scope since until node pool cause detail availability nodeHours nodeHoursOut \
        nodeHoursDraining gpuHoursLost medianSecondsToCordon medianSecondsToRepair reason";
    let Availability { since, until, total, pools, causes, nodes, .. } = figures;
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(HEADINGS.split(' '))?;
    for (scope, rows) in [("total", std::slice::from_ref(total)), ("pool", pools), ("cause", causes), ("node", nodes)] {
        let median = |durations: &Durations| durations.median_seconds.filter(|_| scope == "total");
        let medians = (median(&figures.time_to_cordon), median(&figures.time_to_repair));
        for it in rows {
            let [node, pool, detail, reason] =
                [&it.node, &it.pool, &it.detail, &it.reason].map(|it| it.as_deref().map(inert));
            let hours = (it.node_hours, it.node_hours_out, it.node_hours_draining, it.gpu_hours_lost);
            table.serialize((
                scope,
                since,
                until,
                node,
                pool,
                it.cause,
                detail,
                it.availability,
                hours,
                medians,
                reason,
            ))?;
        }
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faults_message_stays_text_in_a_spreadsheet_and_no_figure_is_rounded() {
        let messages =
            ["=HYPERLINK(\"a\",\"b\")", " +1,2", "-1\r\n@SUM(A1)", "\t=1", "a;=1+1", "\"=1", "Xid 79, \"off\""];
        let loss = |text: &str| Loss {
            detail: Some(text.into()),
            reason: Some(text.into()),
            gpu_hours_lost: 1.0 / 3.0,
            ..Loss::default()
        };
        let text = csv(&Availability { nodes: messages.map(loss).into(), ..Availability::default() }).unwrap();
        for delimiter in [b',', b';', b'\t'] {
            let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(text.as_bytes());
            let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
            assert!(rows.iter().flatten().all(|cell| !cell.trim().starts_with(['=', '+', '-', '@'])), "{text}");
            if delimiter == b',' {
                assert_eq!((rows.len(), &rows[7][14]), (messages.len() + 1, messages[6]));
                assert_eq!(rows[1][11].parse(), Ok(1.0 / 3.0));
            }
        }
    }
}
