//! The tables of `docs/dev/simulation.md`. Defaults are chosen on the first half of the year, and judged on the second.

use std::ops::Range;

use haulout_planner::OffenderRule;
use jiff::{SignedDuration, Timestamp};

use super::assumptions::{Assumptions, CENTRAL, HALF_YEAR, NODES, VARIATIONS, hours};
use super::haulout::HauloutSettings;
use super::host::Loss;
use super::ledger::Ledger;
use super::peers::PeerSettings;
use super::trace::{Outage, bursts};
use super::{Replay, Side};
use crate::assumptions::days;
use crate::jobs::Cause;

type Print = fn(&mut Tables);
pub const TABLES: [(&str, Print); 4] =
    [("results", results), ("sensitivity", sensitivity), ("offenders", offenders), ("trace", trace)];

pub const PEER_DEFAULTS: PeerSettings =
    PeerSettings { budget_percent: 100, waits_for_jobs: false, has_provider: false };
const BUDGETED: PeerSettings = PeerSettings { budget_percent: 10, ..PEER_DEFAULTS };
pub const PATIENT: PeerSettings = PeerSettings { waits_for_jobs: true, ..BUDGETED };

/// The rules differ by less than the seeds do, and a run without rollouts is quick.
const MORE_SEEDS: u64 = 4;
/// Incidents, and the window in days.
const RULES: [(usize, i64); 8] = [(2, 1), (2, 7), (2, 30), (3, 1), (3, 7), (3, 30), (4, 7), (5, 7)];

#[derive(Clone, Copy, PartialEq)]
enum Half {
    First,
    Second,
}

impl Half {
    fn period(self) -> Range<Timestamp> {
        let start = Timestamp::UNIX_EPOCH + HALF_YEAR * self as i32;
        start..start + HALF_YEAR
    }
}

pub struct Tables<'a> {
    outages: &'a [Outage],
    seeds: u64,
    /// The tables have rows in common.
    known: Vec<((Half, Side, Assumptions), Vec<Ledger>)>,
    pub violations: usize,
}

impl<'a> Tables<'a> {
    pub fn new(outages: &'a [Outage], seeds: u64) -> Self {
        Self { outages, seeds, known: Vec::new(), violations: 0 }
    }

    fn runs(&mut self, half: Half, side: Side, assumed: Assumptions) -> Vec<Ledger> {
        if let Some((_, runs)) = self.known.iter().find(|(key, _)| *key == (half, side, assumed)) {
            return runs.clone();
        }
        let replay = Replay { outages: self.outages, nodes: NODES, period: half.period(), assumed };
        let seeds = if assumed.has_rollouts { self.seeds } else { self.seeds * MORE_SEEDS };
        let runs: Vec<_> = (1..=seeds).map(|seed| replay.run(side, seed)).collect();
        for (run, seed) in runs.iter().zip(1..) {
            run.violations.iter().for_each(|it| eprintln!("the next row, seed {seed}, {it}"));
            self.violations += run.violations.len();
        }
        self.known.push(((half, side, assumed), runs.clone()));
        runs
    }
}

fn mean(runs: &[Ledger], figure: impl Fn(&Ledger) -> f64) -> f64 {
    runs.iter().map(figure).sum::<f64>() / runs.len() as f64
}

fn range(figures: impl Iterator<Item = f64>) -> (f64, f64) {
    figures.fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(it), most.max(it)))
}

fn thousands(runs: &[Ledger], figure: impl Fn(&Ledger) -> f64) -> String {
    format!("{:.1}", mean(runs, figure) / 1000.0)
}

fn thousands_with_range(runs: &[Ledger], figure: fn(&Ledger) -> f64) -> String {
    let (least, most) = range(runs.iter().map(|run| figure(run) / 1000.0));
    format!("{} ({least:.1}–{most:.1})", thousands(runs, figure))
}

/// With the standard error of the mean.
fn thousands_with_error(runs: &[Ledger], figure: fn(&Ledger) -> f64) -> String {
    let centre = mean(runs, figure);
    let error = (mean(runs, |run| (figure(run) - centre).powi(2)) / (runs.len() - 1) as f64).sqrt();
    format!("{} ± {:.1}", thousands(runs, figure), error / 1000.0)
}

fn header(titles: &[&str]) {
    println!("\n| {} |\n|---|{}", titles.join(" | "), "--:|".repeat(titles.len() - 1));
}

fn row(label: &str, cells: &[String]) {
    println!("| {label} | {} |", cells.join(" | "));
}

fn results(tables: &mut Tables) {
    let haulout = HauloutSettings::default();
    header(&[
        "Operator",
        "Total (range)",
        "In repair",
        "Outside repair (range)",
        "Idle: faults",
        "Idle: rollouts",
        "Interrupted: faults",
        "Interrupted: rollouts",
        "Calls to a person",
        "Days to update",
    ]);
    for (label, side) in [
        ("Haulout, defaults", Side::Haulout(haulout)),
        ("Haulout, with a provider", Side::Haulout(HauloutSettings { has_provider: true, ..haulout })),
        ("Peers, defaults", Side::Peers(PEER_DEFAULTS)),
        ("Peers, budget of 10%", Side::Peers(BUDGETED)),
        ("Peers, configured", Side::Peers(PATIENT)),
        ("Peers, configured, with a provider", Side::Peers(PeerSettings { has_provider: true, ..PATIENT })),
    ] {
        let runs = &tables.runs(Half::Second, side, CENTRAL);
        let cells = [
            thousands_with_range(runs, Ledger::total),
            thousands(runs, Ledger::repair),
            thousands_with_range(runs, Ledger::outside_repair),
            thousands(runs, |run| run.out[Loss::IdleForFault as usize]),
            thousands(runs, |run| run.out[Loss::IdleForRollout as usize]),
            thousands(runs, |run| run.interrupted[Cause::Fault as usize].held_gpu_hours),
            thousands(runs, |run| run.interrupted[Cause::Planned as usize].held_gpu_hours),
            format!("{:.0}", mean(runs, |run| run.calls as f64)),
            format!("{:.1}", mean(runs, Ledger::days_to_update)),
        ];
        row(label, &cells);
    }
}

fn sensitivity(tables: &mut Tables) {
    header(&[
        "Assumption",
        "Haulout's total",
        "Of the peers' defaults",
        "Of the configured peers",
        "Haulout outside repair",
        "Of the peers' defaults",
        "Of the configured peers (range)",
    ]);
    for (label, assumed) in [("As stated", CENTRAL)].into_iter().chain(VARIATIONS) {
        // The peers' rule means nothing to Haulout, so its runs are those that are known already.
        let own = Assumptions { peers_offender_at: CENTRAL.peers_offender_at, ..assumed };
        let ours = &tables.runs(Half::Second, Side::Haulout(HauloutSettings::default()), own);
        let [defaults, configured] =
            &[PEER_DEFAULTS, PATIENT].map(|it| tables.runs(Half::Second, Side::Peers(it), assumed));
        let share =
            |theirs, figure: fn(&Ledger) -> f64| format!("{:.0}%", 100.0 * mean(ours, figure) / mean(theirs, figure));
        let (least, most) = range(
            ours.iter().zip(configured).map(|(ours, theirs)| 100.0 * ours.outside_repair() / theirs.outside_repair()),
        );
        let cells = [
            thousands(ours, Ledger::total),
            share(defaults, Ledger::total),
            share(configured, Ledger::total),
            thousands(ours, Ledger::outside_repair),
            share(defaults, Ledger::outside_repair),
            format!("{} ({least:.0}–{most:.0})", share(configured, Ledger::outside_repair)),
        ];
        row(label, &cells);
    }
}

fn offenders(tables: &mut Tables) {
    header(&[
        "`repeatOffenders`",
        "Outside repair",
        "Jobs interrupted",
        "Calls to a person",
        "With relapses after 24 hours",
        "With slow people and more cures",
    ]);
    let stated = Assumptions { has_rollouts: false, ..CENTRAL };
    let costly_calls = Assumptions { response: hours(12), examination: days(1), reboot_cures_under: days(7), ..stated };
    let rules = RULES.map(|(incidents, window)| {
        (format!("{incidents} in {}h", window * 24), Some(OffenderRule { incidents, window: days(window) }))
    });
    for (label, offenders) in [("Off".to_owned(), None)].into_iter().chain(rules) {
        let side = Side::Haulout(HauloutSettings { offenders, has_provider: false });
        let [central, slow, costly] = &[stated, Assumptions { relapse: days(1), ..stated }, costly_calls]
            .map(|assumed| tables.runs(Half::First, side, assumed));
        let cells = [
            thousands_with_error(central, Ledger::outside_repair),
            format!("{:.0}", mean(central, |run| run.interrupted[Cause::Fault as usize].interruptions as f64)),
            format!("{:.0}", mean(central, |run| run.calls as f64)),
            thousands_with_error(slow, Ledger::outside_repair),
            thousands_with_error(costly, Ledger::outside_repair),
        ];
        row(&label, &cells);
    }
}

/// What the trace itself says about the waits for a dead node, and about shared causes.
fn trace(tables: &mut Tables) {
    let minutes = SignedDuration::from_mins;
    header(&["Half", "Outages", "Under 5 minutes", "5 to 10 minutes", "Nodes in each burst of five in five minutes"]);
    for (label, half) in [("First", Half::First), ("Second", Half::Second)] {
        let [start, end] =
            [half.period().start, half.period().end].map(|at| tables.outages.partition_point(|it| it.start < at));
        let outages = &tables.outages[start..end];
        let lasting = |lengths: Range<_>| outages.iter().filter(|it| lengths.contains(&it.length)).count().to_string();
        let sizes: Vec<_> = bursts(outages, 5, minutes(5)).iter().map(|burst| burst.len()).collect();
        let cells = [
            outages.len().to_string(),
            lasting(minutes(0)..minutes(5)),
            lasting(minutes(5)..minutes(10)),
            format!("{sizes:?}"),
        ];
        row(label, &cells);
    }
}
