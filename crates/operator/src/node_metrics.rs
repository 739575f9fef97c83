//! Each node's state, and the totals from which availability follows.

use std::collections::BTreeMap;
use std::time::Instant;

use haulout_api::keys::label_value;
use haulout_controller::Fleet;
use haulout_planner::{Cause, Node, NodeStatus, ServiceState, TestOutcome};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::series::{Series, Store};

const STATE: &str = "haulout_node_state";
const FAULT_IN_SERVICE: &str = "haulout_node_fault_in_service";
const NODES_OUT: &str = "haulout_nodes_out";
const GPUS_OUT: &str = "haulout_gpus_out";
const NODE_SECONDS: &str = "haulout_node_seconds_total";
const OUT_SECONDS: &str = "haulout_node_out_seconds_total";
const GPU_SECONDS: &str = "haulout_gpu_lost_seconds_total";
const TEST_PASSED: &str = "haulout_node_test_passed";
const TEST_TIME: &str = "haulout_node_test_timestamp_seconds";
const TEST_FIGURE: &str = "haulout_node_test_figure";

const OF_TESTS: [(&str, &str); 3] = [
    (TEST_PASSED, "1 if the node's last result of a test is a pass, and 0 if not"),
    (TEST_TIME, "When the node last had a result of a test"),
    (TEST_FIGURE, "What the node's last run of a test measured"),
];
/// As many as a policy and an output can have. Whoever controls a node can write more into its record.
const MAX_SERIES: usize = 17;
const OF_NODES: [(&str, &str); 2] = [
    (STATE, "1 for the state of each node that is not simply in service"),
    (FAULT_IN_SERVICE, "1 while a node that has a fatal fault takes new pods"),
];
const OF_POOLS: [(&str, &str); 5] = [
    (NODES_OUT, "Nodes that are out of service"),
    (GPUS_OUT, "The GPUs of the nodes that are out of service"),
    (NODE_SECONDS, "The time that nodes have spent in the fleet"),
    (OUT_SECONDS, "The time that nodes have spent out of service"),
    (GPU_SECONDS, "The time that GPUs have spent on nodes that were out of service"),
];

pub struct NodeMetrics {
    states: Store<u64>,
    tests: Store<f64>,
    pools: Store<f64>,
    totals: Mutex<Totals>,
}

/// A pool, which is empty for the nodes that have no policy, and why its nodes are out if they are.
type Group = (String, Option<Cause>);

#[derive(Default)]
struct Totals {
    /// Each node's group and GPUs.
    nodes: BTreeMap<String, (Group, u32)>,
    groups: BTreeMap<Group, Tally>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    nodes: f64,
    gpus: f64,
    node_seconds: f64,
    gpu_seconds: f64,
    counted_until: Option<Instant>,
}

impl Tally {
    fn advance(&mut self, now: Instant) -> &mut Self {
        let since = self.counted_until.unwrap_or(now);
        let seconds = now.saturating_duration_since(since).as_secs_f64();
        self.node_seconds += self.nodes * seconds;
        self.gpu_seconds += self.gpus * seconds;
        self.counted_until = Some(now.max(since));
        self
    }
}

impl Totals {
    fn set(&mut self, node: &str, new: Option<(Group, u32)>, now: Instant) {
        if self.nodes.get(node) == new.as_ref() {
            return;
        }
        for (entry, sign) in [(self.nodes.remove(node), -1.0), (new.clone(), 1.0)] {
            let Some((group, gpus)) = entry else { continue };
            // Prometheus sees no increase up to a series' first sample, so every cause begins at zero.
            Cause::VARIANTS
                .iter()
                .for_each(|cause| _ = self.groups.entry((group.0.clone(), Some(*cause))).or_default());
            let tally = self.groups.entry(group).or_default().advance(now);
            tally.nodes += sign;
            tally.gpus += sign * f64::from(gpus);
        }
        self.nodes.extend(new.map(|new| (node.to_owned(), new)));
    }

    fn measure(&mut self, now: Instant) -> Series<f64> {
        let mut series = Series::default();
        for ((policy, cause), tally) in &mut self.groups {
            let (pool, tally) = (("policy", policy.as_str()), tally.advance(now));
            series.add(NODE_SECONDS, &[pool], tally.node_seconds);
            let Some(cause) = cause else { continue };
            let labels = [pool, ("cause", cause.as_str())];
            series.add(NODES_OUT, &labels, tally.nodes);
            series.add(GPUS_OUT, &labels, tally.gpus);
            series.add(OUT_SECONDS, &labels, tally.node_seconds);
            series.add(GPU_SECONDS, &labels, tally.gpu_seconds);
        }
        series
    }
}

impl NodeMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let owned = |(name, help): (&str, &'static str)| (name.to_owned(), help);
        let (states, pools) = (Store::new(registry, OF_NODES.map(owned)), Store::new(registry, OF_POOLS.map(owned)));
        Self { states, tests: Store::new(registry, OF_TESTS.map(owned)), pools, totals: Mutex::default() }
    }

    /// Takes note of a node as it is stored, so that a write which keeps failing hides nothing.
    pub fn record(&self, fleet: &Fleet, name: &str, now: Instant) {
        let found = fleet.facts(name).and_then(|it| it.node.as_ref().zip(NodeStatus::of(it, fleet.reasons(name))));
        let Some((node, status)) = found else {
            self.states.forget(name);
            self.tests.forget(name);
            return self.totals.lock().set(name, None, now);
        };
        let policy = fleet.config().policy_for(&node.labels).map_or("", |policy| &policy.name);
        self.states.replace(name, of_node(name, policy, &status));
        self.tests.replace(name, of_tests(node));
        self.totals.lock().set(name, Some(((policy.to_owned(), status.cause), node.gpus)), now);
    }

    /// Brings the totals up to `now`, for a scrape.
    pub fn advance(&self, now: Instant) {
        let mut totals = self.totals.lock();
        self.pools.replace("", totals.measure(now));
    }
}

fn of_node(name: &str, policy: &str, status: &NodeStatus) -> Series<u64> {
    let (mut series, node, pool) = (Series::default(), ("node", name), ("policy", policy));
    if status.state != ServiceState::InService {
        let claim = status.deciding_claim().map(|claim| claim.id.to_string()).unwrap_or_default();
        // Whoever controls a node can write any name for a check, and any claim into its record.
        let claim = Vec::from_iter(claim.splitn(2, '/').map(label_value)).join("/");
        let check = status.fault.map(|fault| label_value(&fault.check)).unwrap_or_default();
        let (state, cause) = (("state", status.state.as_str()), ("cause", status.cause.map_or("", Cause::as_str)));
        series.add(STATE, &[node, pool, state, cause, ("claim", &claim), ("check", &check)], 1);
    }
    if let Some((fault, why)) = status.fault_in_service {
        series.add(FAULT_IN_SERVICE, &[node, pool, ("check", &label_value(&fault.check)), ("reason", why.as_str())], 1);
    }
    series
}

fn of_tests(node: &Node) -> Series<f64> {
    let mut series = Series::default();
    for (test, result) in node.state.record.results.iter().take(MAX_SERIES) {
        let test = label_value(test);
        let (node, test) = (("node", &*node.name), ("test", &*test));
        let passed = f64::from(result.outcome == TestOutcome::Passed);
        series.add(TEST_PASSED, &[node, test, ("result", result.outcome.as_str())], passed);
        series.add(TEST_TIME, &[node, test], result.at.as_second() as f64);
        for (name, figure) in result.figures.iter().take(MAX_SERIES) {
            series.add(TEST_FIGURE, &[node, test, ("figure", &label_value(name))], figure.value.as_f64());
        }
    }
    series
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use haulout_planner::{Fault, Health, Node, Policy, Settings};
    use jiff::Timestamp;

    use super::*;

    struct Rig {
        registry: Registry,
        metrics: NodeMetrics,
        fleet: Fleet,
        now: Instant,
    }

    impl Rig {
        /// `a` and `b` have eight GPUs each, in the pool `h100`.
        fn new() -> Self {
            let (mut registry, mut fleet) = (Registry::default(), Fleet::new(Settings::default()));
            fleet.set_policy("h100", Some(Policy { name: "h100".to_owned(), ..Policy::default() }));
            let mut rig = Self { metrics: NodeMetrics::new(&mut registry), registry, fleet, now: Instant::now() };
            for name in ["a", "b"] {
                let node = Node { name: name.to_owned(), ready: true, gpus: 8, ..Node::default() };
                rig.change(name, |facts| facts.node = Some(node));
            }
            rig
        }

        fn change(&mut self, node: &str, change: impl FnOnce(&mut haulout_planner::Facts)) {
            self.fleet.observe(node, change);
            self.fleet.reflect(Timestamp::UNIX_EPOCH);
            self.metrics.record(&self.fleet, node, self.now);
        }

        fn scrape_after(&mut self, seconds: u64) -> String {
            self.now += Duration::from_secs(seconds);
            self.metrics.advance(self.now);
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
            text
        }
    }

    #[test]
    fn time_out_counts_once_up_to_the_scrape_and_outlives_its_node() {
        let mut rig = Rig::new();
        let healthy = rig.scrape_after(100);
        assert!(!healthy.contains("node=\""), "{healthy}");
        assert!(healthy.contains(r#"haulout_node_out_seconds_total{policy="h100",cause="fault"} 0"#), "{healthy}");

        rig.change("a", |facts| facts.node.as_mut().unwrap().ready = false);
        rig.now += Duration::from_secs(10);
        rig.change("a", |facts| facts.node.as_mut().unwrap().state.unschedulable = true);
        let during = rig.scrape_after(20);
        for line in [
            r#"haulout_node_state{node="a",policy="h100",state="unavailable",cause="cordon",claim="",check=""} 1"#,
            r#"haulout_nodes_out{policy="h100",cause="cordon"} 1.0"#,
            r#"haulout_nodes_out{policy="h100",cause="notReady"} 0.0"#,
            r#"haulout_gpus_out{policy="h100",cause="cordon"} 8.0"#,
            r#"haulout_node_out_seconds_total{policy="h100",cause="cordon"} 20.0"#,
        ] {
            assert!(during.contains(line), "{line}\n{during}");
        }

        rig.change("a", |facts| facts.node = None);
        let after = rig.scrape_after(1000);
        assert!(!after.contains("node=\""), "{after}");
        for line in [
            r#"haulout_node_seconds_total{policy="h100"} 1260.0"#,
            r#"haulout_node_out_seconds_total{policy="h100",cause="notReady"} 10.0"#,
            r#"haulout_gpu_lost_seconds_total{policy="h100",cause="cordon"} 160.0"#,
            r#"haulout_gpus_out{policy="h100",cause="cordon"} 0.0"#,
        ] {
            assert!(after.contains(line), "{line}\n{after}");
        }
    }

    #[test]
    fn any_number_of_faults_with_any_names_make_two_short_series() {
        let mut rig = Rig::new();
        let check = format!("Xid\"}} 1\n<!channel>{}", "x".repeat(4000));
        let fault = |id: usize| (id.to_string(), Fault { check: check.clone(), is_fatal: true, ..Fault::default() });
        let health = Health { faults: (0..100).map(fault).collect(), ..Health::default() };
        rig.change("a", |facts| facts.health = Some(health));
        let scrape = rig.scrape_after(1);
        let lines: Vec<_> = scrape.lines().filter(|line| line.contains("node=\"a\"")).collect();
        assert!(lines.len() == 2 && lines.iter().all(|line| line.len() < 200 && !line.contains('<')), "{lines:#?}");
    }
}
