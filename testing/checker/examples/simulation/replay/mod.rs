//! A real fleet's year of faults, under the real controller and under a model of NodeWright and NVSentinel.

mod assumptions;
mod audit;
mod haulout;
mod host;
mod ledger;
mod peers;
mod reporting;
mod site;
mod tables;
#[cfg(test)]
mod tests;
mod trace;

use std::ops::Range;
use std::process::ExitCode;

use jiff::Timestamp;

use self::assumptions::Assumptions;
use self::haulout::{Haulout, HauloutSettings};
use self::ledger::Ledger;
use self::peers::{PeerSettings, Peers};
use self::site::Site;
use self::tables::{TABLES, Tables};
use self::trace::Outage;

pub const USAGE: &str = "usage: simulation replay [all|results|sensitivity|offenders|trace [SEEDS [TRACE]]]";
const SEEDS: u64 = 5;
const TRACE: &str = "../shared/corpus/hardware/traces/fault_trace.json";

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Haulout(HauloutSettings),
    Peers(PeerSettings),
}

struct Replay<'a> {
    outages: &'a [Outage],
    nodes: usize,
    period: Range<Timestamp>,
    assumed: Assumptions,
}

impl Replay<'_> {
    fn run(&self, side: Side, seed: u64) -> Ledger {
        let faults = trace::faults(self.outages, &self.period, self.nodes, &self.assumed, seed);
        let site = Site::new(self.nodes, &self.period, &faults, self.assumed, seed);
        let now = site.now;
        match side {
            Side::Haulout(settings) => site.run(&mut Haulout::new(self.nodes, settings, now)),
            Side::Peers(settings) => site.run(&mut Peers::new(self.nodes, settings)),
        }
    }
}

pub fn main(words: &[String]) -> ExitCode {
    print(words).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print(words: &[String]) -> Result<(), String> {
    let word = |index: usize| words.get(index).map(String::as_str);
    let wanted = word(0).unwrap_or("all");
    let wanted: Vec<_> = TABLES.iter().filter(|(name, _)| [*name, "all"].contains(&wanted)).collect();
    let seeds = word(1).map_or(Some(SEEDS), |word| word.parse().ok()).filter(|seeds| (1..=100).contains(seeds));
    let seeds = seeds.filter(|_| !wanted.is_empty() && words.len() <= 3).ok_or(USAGE)?;
    let path = word(2).unwrap_or(TRACE);
    let json = std::fs::read_to_string(path).map_err(|error| {
        format!("cannot read {path}: {error}; give the path of fault_trace.json from stepfun-ai/InfiniteHBD-Trace")
    })?;
    let outages = trace::parse(&json).map_err(|error| format!("cannot replay {path}: {error}"))?;
    let mut tables = Tables::new(&outages, seeds);
    wanted.iter().for_each(|(_, print)| print(&mut tables));
    match tables.violations {
        0 => Ok(()),
        count => Err(format!("the controller did {count} things that it must not; each is printed above")),
    }
}
