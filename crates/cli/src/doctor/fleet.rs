//! What keeps a running operator from seeing or acting.

use haulout_api::fleet_policy::NOTIFICATIONS_FAILING;
use haulout_health::MonitorState;
use haulout_k8s::observer::Observer;
use haulout_planner::{ClaimId, Node, Person, Reason};
use kube::ResourceExt;

use super::{Finding, Severity};
use crate::view::FleetView;

pub fn nodes(observer: &Observer) -> impl Iterator<Item = &Node> {
    observer.fleet().names().filter_map(|name| observer.fleet().facts(name)?.node.as_ref())
}

/// Without the parked ones, on which nothing is expected to work.
pub fn watched_nodes(observer: &Observer) -> impl Iterator<Item = &Node> {
    nodes(observer).filter(|node| observer.fleet().facts(&node.name).is_some_and(|facts| facts.parked_by().is_none()))
}

/// A monitor's reason has the cause and the remedy in it.
pub fn blind_monitors(observer: &Observer) -> Vec<Finding> {
    let blind = |monitor: &str, reason: &str| {
        let remedy = "Fix that, or turn the monitor off under `monitors` in the FleetPolicy";
        Finding::problem(format!("{monitor} is blind: {reason}"), remedy)
    };
    let mut findings = Vec::new();
    for node in watched_nodes(observer) {
        let report = observer.reports(&node.name).and_then(|it| it.agent.as_ref()).filter(|it| it.node_uid == node.uid);
        let statuses =
            report.into_iter().flat_map(|it| &it.monitors).filter(|(_, status)| status.state == MonitorState::Blind);
        findings.extend(statuses.map(|(name, status)| blind(name, &status.reason).about(&node.name)));
    }
    for (policy, _) in observer.policies() {
        let statuses =
            policy.status.iter().flat_map(|it| &it.monitors).filter(|status| status.state == MonitorState::Blind);
        findings
            .extend(statuses.map(|it| blind(&it.name, &it.reason).about(format!("fleetpolicy/{}", policy.name_any()))));
    }
    findings
}

pub fn other_operators(observer: &Observer) -> Vec<Finding> {
    let nodewright = observer.other_operator().map(|namespace| {
        let remedy = format!("Find its Deployment with `kubectl -n {namespace} get deployments`");
        Finding::problem(Reason::Person(Person::NodeWrightRunning(namespace.to_owned())).to_string(), remedy)
    });
    let nvsentinel = observer.fleet().config().nvsentinel.as_ref().map(|other_operator| {
        let (namespace, name) = other_operator.split_once('/').unwrap_or(("default", other_operator));
        let remedy = format!("To let Haulout act, run `kubectl -n {namespace} scale deployment/{name} --replicas=0`");
        let reason = Reason::Person(Person::NvSentinelRunning(other_operator.clone()));
        Finding::problem(format!("faults are {reason}"), remedy)
    });
    let gaps = observer.gaps().map(|gap| {
        Finding::new(Severity::Skipped, gap, "Until then, another operator or a tripped breaker may go unseen")
    });
    nodewright.into_iter().chain(nvsentinel).chain(gaps).collect()
}

pub fn policies(observer: &Observer, view: &FleetView) -> Vec<Finding> {
    let refused = observer.policies().filter_map(|(policy, problem)| {
        let name = policy.name_any();
        let cause = format!("FleetPolicy {name} is refused: {}", problem?);
        Some(Finding::problem(cause, format!("Fix it with `kubectl edit fleetpolicy {name}`")))
    });
    let tripped = view.pools.iter().filter(|pool| pool.breaker_tripped).map(|pool| {
        let cause = format!("the breaker of FleetPolicy {} has tripped, so no node is newly quarantined", pool.name);
        let remedy = format!("Find out why so many failed, and then run `haulout breaker reset {}`", pool.name);
        Finding::problem(cause, remedy)
    });
    let undelivered = observer.policies().filter_map(|(policy, _)| {
        let conditions = &policy.status.as_ref()?.conditions;
        let failing = conditions.iter().find(|it| it.type_ == NOTIFICATIONS_FAILING && it.status == "True")?;
        let cause = format!("FleetPolicy {} cannot notify {}", policy.name_any(), failing.message);
        Some(Finding::problem(cause, "Fix the receiver or its Secret. The operator keeps trying"))
    });
    let none = observer.policies().next().is_none().then(|| {
        let cause = "there is no FleetPolicy, so faults are only reported";
        Finding::note(cause, "Preview one with `haulout plan -f FILE`, and apply it")
    });
    refused.chain(tripped).chain(undelivered).chain(none).collect()
}

pub fn mistakes(observer: &Observer) -> Vec<Finding> {
    let each = observer.fleet().mistakes().into_iter().map(|mistake| {
        let (cause, remedy) = mistake.message.rsplit_once("; ").unwrap_or((&mistake.message, ""));
        Finding::problem(cause, format!("To fix it, {remedy}")).about(&mistake.object)
    });
    each.collect()
}

pub fn frozen_records(observer: &Observer) -> Vec<Finding> {
    let frozen = nodes(observer).flat_map(|node| {
        let record = node.unreadable_record.iter().cloned().map(Person::UnreadableRecord);
        let entries = node.unreadable_entries.values().cloned().map(Person::UnreadableEntries);
        record.chain(entries).map(Reason::from).map(move |reason| {
            let remedy = reason.advice(&ClaimId::NewNode, &node.name).words.unwrap_or_default();
            Finding::problem(reason.to_string(), remedy).about(&node.name)
        })
    });
    frozen.collect()
}
