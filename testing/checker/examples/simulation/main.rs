//! One rollout that reboots 2,000 busy nodes, under the real controller, with and without a deadline for jobs.
//!
//! `cargo run --release -p haulout-checker --example simulation -- [SEEDS [PERCENT...]]` prints a table for each budget.
//! With `replay` as its first argument, it replays a real year of faults instead.

mod agenda;
mod assumptions;
mod jobs;
mod objects;
mod operating;
mod random;
mod replay;
mod world;

use std::process::ExitCode;

use haulout_planner::{Allowance, DrainMode, FaultDrain, JobRules, Mode, Policy};
use jiff::SignedDuration;

use self::assumptions::{NODES, NOTICE, days};
use self::world::{Figures, World};

const SEEDS: usize = 3;
const BUDGETS: [usize; 2] = [10, 2];

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if words.first().is_some_and(|word| word == "replay") {
        return replay::main(&words[1..]);
    }
    let number = |word: &String| word.parse().ok().filter(|number| (1..=100).contains(number));
    let Some(numbers) = words.iter().map(number).collect::<Option<Vec<usize>>>() else {
        eprintln!("usage: simulation [SEEDS [PERCENT...]], each a number from 1 to 100\n{}", replay::USAGE);
        return ExitCode::FAILURE;
    };
    let seeds = numbers.first().copied().unwrap_or(SEEDS);
    let budgets = numbers.get(1..).filter(|budgets| !budgets.is_empty()).unwrap_or(&BUDGETS);
    budgets.iter().for_each(|percent| compare(seeds, Allowance::Percent(*percent), &format!("{percent}%")));
    ExitCode::SUCCESS
}

fn compare(seeds: usize, max_unavailable: Allowance, title: &str) {
    let default = JobRules { prefer_idle: true, together: true, ..JobRules::default() };
    let deadline = |deadline, notice| JobRules { deadline: Some(deadline), notice, ..default };
    let none = SignedDuration::ZERO;
    let rows = [
        ("The default", default),
        ("`deadline: 24h`, `notice: 10m`", deadline(days(1), NOTICE)),
        ("`deadline: 1h`, `notice: 10m`", deadline(SignedDuration::from_hours(1), NOTICE)),
        ("`deadline: 0s`", deadline(none, none)),
        ("The same, in name order", JobRules { prefer_idle: false, together: false, ..deadline(none, none) }),
    ];
    println!("### `maxUnavailable: {title}` ({} nodes)\n", max_unavailable.of(NODES));
    println!(
        "| `jobs` | Jobs interrupted | GPU-hours lost | Idle GPU-hours | Hours to 50% | Hours to 99% | Hours to all (range) \
         | Peak nodes out | Load |"
    );
    println!("|---|{}", "--:|".repeat(8));
    let unsteered = ("The default, with a scheduler that ignores soft taints", default, false);
    for (label, jobs, heeds_taints) in rows.map(|(label, jobs)| (label, jobs, true)).into_iter().chain([unsteered]) {
        let drain = FaultDrain { mode: DrainMode::Immediate, ..FaultDrain::default() };
        let name = "default".to_owned();
        let policy = Policy { name, max_unavailable, jobs, drain, mode: Mode::Repair, ..Policy::default() };
        let runs = simulate(seeds, &policy, heeds_taints);
        assert!(jobs.deadline.is_some() || runs.iter().all(|run| run.planned.interruptions == 0), "a job was ended");
        println!("| {label} | {} |", cells(&runs).join(" | "));
    }
    println!();
}

fn simulate(seeds: usize, policy: &Policy, heeds_taints: bool) -> Vec<Figures> {
    std::thread::scope(|scope| {
        let start = |seed| scope.spawn(move || World::new(seed, policy.clone(), heeds_taints).run());
        let threads: Vec<_> = (1..=seeds as u64).map(start).collect();
        threads.into_iter().map(|thread| thread.join().expect("the simulation held")).collect()
    })
}

fn cells(runs: &[Figures]) -> [String; 8] {
    let mean = |figure: &dyn Fn(&Figures) -> f64| runs.iter().map(figure).sum::<f64>() / runs.len() as f64;
    let hours = |run: &Figures, mark: usize| run.times[mark].as_secs_f64() / 3600.0;
    let totals = runs.iter().map(|run| hours(run, 2));
    let (least, most) = (totals.clone().fold(f64::MAX, f64::min), totals.fold(0.0, f64::max));
    [
        format!("{:.0}", mean(&|run| run.planned.interruptions as f64)),
        format!("{:.0}", mean(&|run| run.planned.gpu_hours)),
        format!("{:.0}", mean(&|run| run.idle_gpu_hours)),
        format!("{:.1}", mean(&|run| hours(run, 0))),
        format!("{:.1}", mean(&|run| hours(run, 1))),
        format!("{:.0} ({least:.0}–{most:.0})", mean(&|run| hours(run, 2))),
        runs.iter().map(|run| run.peak_out).max().unwrap_or_default().to_string(),
        format!("{:.0}%", 100.0 * mean(&|run| run.load)),
    ]
}
