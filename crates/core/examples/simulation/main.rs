//! A month of faults and rollouts on 2,000 nodes, under the real planner, with and without regard for jobs.
//!
//! `cargo run --release -p haulout-core --example simulation -- [SEEDS [PERCENT...]]` prints a table for each budget.

mod assumptions;
mod jobs;
mod random;
mod shell;
mod world;

use std::process::ExitCode;

use haulout_core::{Allowance, DrainMode, FaultDrain, JobRules, Mode, Policy};
use jiff::SignedDuration;

use self::assumptions::{NODES, NOTICE, ROLLOUT_DAYS};
use self::jobs::Cause::{Fault, Planned};
use self::world::{Figures, World};

const SEEDS: usize = 3;
const BUDGETS: [usize; 2] = [10, 2];

fn main() -> ExitCode {
    let number = |word: String| word.parse().ok().filter(|number| (1..=100).contains(number));
    let Some(numbers) = std::env::args().skip(1).map(number).collect::<Option<Vec<usize>>>() else {
        eprintln!("usage: simulation [SEEDS [PERCENT...]], each a number from 1 to 100");
        return ExitCode::FAILURE;
    };
    let seeds = numbers.first().copied().unwrap_or(SEEDS);
    let budgets = numbers.get(1..).filter(|budgets| !budgets.is_empty()).unwrap_or(&BUDGETS);
    budgets.iter().for_each(|percent| compare(seeds, Allowance::Percent(*percent), &format!("{percent}%")));
    ExitCode::SUCCESS
}

fn compare(seeds: usize, max_unavailable: Allowance, title: &str) {
    let rules = |on, notice| JobRules { prefer_idle: on, together: on, notice, ..JobRules::default() };
    let none = SignedDuration::ZERO;
    let rows = [("Off", rules(false, none)), ("On", rules(true, none)), ("On, with notice", rules(true, NOTICE))];
    println!("### `maxUnavailable: {title}` ({} nodes)\n", max_unavailable.of(NODES));
    println!(
        "| Coordination | Planned interruptions | Against off (range) | Of multi-node jobs | Fault interruptions \
         | GPU-hours lost, planned | GPU-hours lost, faults | Peak nodes out | Rollout hours, 99% / all |"
    );
    println!("|---|{}", "--:|".repeat(8));

    let mut off: Option<Vec<Figures>> = None;
    for (label, jobs) in rows {
        let drain = FaultDrain { mode: DrainMode::Immediate, ..FaultDrain::default() };
        let policy = Policy { max_unavailable, jobs, drain, mode: Mode::Repair, ..Policy::default() };
        let runs = simulate(seeds, &policy);
        println!("| {label} | {} |", cells(&runs, off.as_deref().unwrap_or(&runs)).join(" | "));
        off.get_or_insert(runs);
    }
    let off = off.unwrap_or_default();
    println!(
        "\nWith coordination off, jobs had {:.1}% of node time, and the rollouts found {:.0} running in all.\n",
        100.0 * mean(&off, |run| run.utilisation),
        mean(&off, |run| run.jobs_exposed as f64),
    );
}

fn simulate(seeds: usize, policy: &Policy) -> Vec<Figures> {
    std::thread::scope(|scope| {
        let start = |seed| scope.spawn(move || World::new(seed, policy.clone()).run());
        let threads: Vec<_> = (1..=seeds as u64).map(start).collect();
        threads.into_iter().map(|thread| thread.join().expect("the simulation held")).collect()
    })
}

fn mean(runs: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
    runs.iter().map(figure).sum::<f64>() / runs.len() as f64
}

fn cells(runs: &[Figures], off: &[Figures]) -> [String; 8] {
    let planned = |run: &Figures| run.costs[Planned as usize].interruptions as f64;
    let shares = runs.iter().zip(off).map(|(run, off)| 100.0 * planned(run) / planned(off));
    let (least, most) = shares.fold((f64::MAX, 0.0), |(least, most), share| (share.min(least), share.max(most)));
    let hours = |mark: usize| {
        let total = |run: &Figures| run.rollout_times[mark].iter().map(SignedDuration::as_secs_f64).sum();
        mean(runs, total) / 3600.0 / ROLLOUT_DAYS.len() as f64
    };
    [
        format!("{:.0}", mean(runs, planned)),
        format!("{:.0}% ({least:.0}–{most:.0})", 100.0 * mean(runs, planned) / mean(off, planned)),
        format!("{:.0}", mean(runs, |run| run.costs[Planned as usize].of_multi_node_jobs as f64)),
        format!("{:.0}", mean(runs, |run| run.costs[Fault as usize].interruptions as f64)),
        format!("{:.0}", mean(runs, |run| run.costs[Planned as usize].gpu_hours)),
        format!("{:.0}", mean(runs, |run| run.costs[Fault as usize].gpu_hours)),
        runs.iter().map(|run| run.peak_out).max().unwrap_or_default().to_string(),
        format!("{:.1} / {:.1}", hours(0), hours(1)),
    ]
}
