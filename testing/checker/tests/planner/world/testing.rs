//! How the nodes do in their tests.

use std::collections::{BTreeMap, BTreeSet};

use haulout_planner::*;

#[derive(Clone, Default)]
pub struct Bench {
    /// Every test that one of these joins fails.
    pub bad: BTreeSet<String>,
    /// The others reach 100, and a group is as fast as its slowest.
    pub speeds: BTreeMap<String, f64>,
    /// With this seed, one run in twenty fails by chance.
    pub flakes: Option<u64>,
    pub is_garbled: bool,
    /// Each run's nodes, by its group or its pod.
    pub runs: BTreeMap<String, BTreeSet<String>>,
}

fn id<'a>(pod: &'a str, run: &'a Run) -> &'a str {
    run.member.as_ref().map_or(pod, |member| &member.group)
}

impl Bench {
    pub(super) fn note(&mut self, node: &str, pod: &str, run: &Run) {
        if matches!(run.task, Task::Validate(_)) {
            self.runs.entry(id(pod, run).to_owned()).or_default().insert(node.to_owned());
        }
    }

    pub(super) fn fails(&self, node: &str, pod: &str, run: &Run) -> bool {
        let chance = |seed: u64| u64::from_str_radix(&digest([&seed.to_string(), id(pod, run)]), 16).unwrap() % 20 == 0;
        self.bad.contains(node) || !self.bad.is_disjoint(&self.runs[id(pod, run)]) || self.flakes.is_some_and(chance)
    }

    /// Only the first rank prints it.
    pub(super) fn output(&self, pod: &str, run: &Run) -> Result<Output, String> {
        if self.is_garbled || run.member.as_ref().is_some_and(|member| member.rank > 0) {
            return Err("the log has no result".to_owned());
        }
        let speeds = self.runs[id(pod, run)].iter().filter_map(|node| self.speeds.get(node).copied());
        let figure = Figure { value: Value::new(speeds.fold(100.0, f64::min)).unwrap(), unit: "GB/s".to_owned() };
        Ok(Output { figures: [("busbw".to_owned(), figure)].into(), failure: None })
    }
}
