//! The nodes on which jobs fail more often than chance explains.
//!
//! One failed pod takes its whole gang down, and a job with a bug fails wherever it is tried. So a job counts against
//! one node at most: the one on which it failed before it did on any other.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::FailedJobs;

const FEWEST_FAILED: usize = 3;
const FEWEST_ON_PEERS: usize = 10;
/// How often a fleet of equal nodes may have one of them named.
const FALSE_ALARMS: f64 = 0.05;

/// By job, and then by node.
#[derive(Default)]
pub struct Jobs(BTreeMap<String, BTreeMap<String, Stay>>);

#[derive(Clone, Copy)]
struct Stay {
    ended: Timestamp,
    first_failure: Option<Timestamp>,
}

#[derive(Default)]
struct Tally {
    ran: usize,
    failed: usize,
    latest: Timestamp,
}

impl Jobs {
    /// Takes in one pod that has ended.
    pub fn add(&mut self, job: &str, node: &str, ended: Timestamp, has_failed: bool) {
        let stays = self.0.entry(job.to_owned()).or_default();
        let stay = stays.entry(node.to_owned()).or_insert(Stay { ended, first_failure: None });
        stay.ended = stay.ended.max(ended);
        stay.first_failure = stay.first_failure.into_iter().chain(has_failed.then_some(ended)).min();
    }

    /// Each with the time of its latest failure. `counts` says whether a node was today's machine at some time.
    pub fn outliers(&self, counts: impl Fn(&str, Timestamp) -> bool) -> Vec<(&str, FailedJobs, Timestamp)> {
        let mut tallies = BTreeMap::<&str, Tally>::new();
        for stays in self.0.values() {
            let failures = || stays.values().filter_map(|stay| stay.first_failure);
            let first = failures().min().filter(|first| failures().filter(|it| it == first).count() == 1);
            for (node, stay) in stays.iter().filter(|(node, it)| counts(node, it.first_failure.unwrap_or(it.ended))) {
                let tally = tallies.entry(node).or_default();
                tally.ran += 1;
                if let Some(time) = first.filter(|_| stay.first_failure == first) {
                    (tally.failed, tally.latest) = (tally.failed + 1, tally.latest.max(time));
                }
            }
        }
        let (all_ran, all_failed) = tallies.values().fold((0, 0), |sum, it| (sum.0 + it.ran, sum.1 + it.failed));
        let outliers = tallies.iter().filter_map(|(node, &Tally { ran, failed, latest })| {
            let (peers_ran, peers_failed) = (all_ran - ran, all_failed - failed);
            // The rate if all nodes were equal. That of its peers alone would make chance look like a pattern.
            let rate = all_failed as f64 / (all_ran + 1) as f64;
            let is_outlier = failed >= FEWEST_FAILED
                && peers_ran >= FEWEST_ON_PEERS
                && chance_of_at_least(failed, ran, rate) < FALSE_ALARMS / tallies.len() as f64;
            let peer_rate = peers_failed as f64 / peers_ran.max(1) as f64;
            is_outlier.then_some((*node, FailedJobs { failed, ran, peer_rate }, latest))
        });
        outliers.collect()
    }
}

/// The binomial tail, by logarithms, since its first terms are too small for a float.
fn chance_of_at_least(failed: usize, ran: usize, rate: f64) -> f64 {
    let (mut term, mut sum) = (ran as f64 * (1.0 - rate).ln(), 0.0);
    for count in 0..=ran {
        sum += if count >= failed { term.exp() } else { 0.0 };
        term += ((ran - count) as f64 / (count + 1) as f64 * rate / (1.0 - rate)).ln();
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Forty jobs on four nodes each. `failure` gives the second at which a job's pod on a node fails.
    fn named(failure: impl Fn(i64, i64) -> Option<i64>) -> Vec<(String, usize)> {
        let mut jobs = Jobs::default();
        for (job, node) in (0..40).flat_map(|job| (0..4).map(move |node| (job, node))) {
            let ended = Timestamp::constant(job * 100 + failure(job, node).unwrap_or(99), 0);
            jobs.add(&job.to_string(), &format!("n{node}"), ended, failure(job, node).is_some());
        }
        jobs.outliers(|_, _| true).into_iter().map(|(node, it, _)| (node.to_owned(), it.failed)).collect()
    }

    #[test]
    fn a_gang_counts_against_the_node_that_failed_first_and_only_beyond_chance() {
        assert_eq!(named(|job, node| (job < 8).then_some(i64::from(node != 2))), [("n2".to_owned(), 8)]);
        assert_eq!(named(|job, node| (job < 2).then_some(i64::from(node != 2))), [], "two are too few");
        assert_eq!(named(|_, _| Some(0)), [], "they failed together");
        assert_eq!(named(|job, node| Some(i64::from(node != job % 5 % 4))), [], "16 to 8 is within chance");
    }

    #[test]
    fn retries_of_one_job_count_once_and_a_node_needs_peers() {
        let (mut retried, mut alone) = (Jobs::default(), Jobs::default());
        for second in 0..30 {
            let time = Timestamp::constant(second, 0);
            retried.add("bug", "a", time, true);
            retried.add(&second.to_string(), "b", time, false);
            alone.add(&second.to_string(), "a", time, true);
        }
        assert!(retried.outliers(|_, _| true).is_empty() && alone.outliers(|_, _| true).is_empty());
    }

    #[test]
    fn the_tail_holds_for_many_jobs() {
        assert!((chance_of_at_least(2, 3, 0.5) - 0.5).abs() < 1e-9);
        assert!((chance_of_at_least(5000, 10_000, 0.5) - 0.504).abs() < 1e-3);
    }
}
