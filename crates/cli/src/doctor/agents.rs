//! The nodes whose health is unknown, because their agent is silent.

use std::collections::BTreeMap;

use haulout_api::node_health::NodeHealthSpec;
use haulout_k8s::listing::list_each;
use haulout_k8s::observer::Observer;
use haulout_planner::Node;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};

use super::{Finding, fleet};

const LABELS: &str = "app.kubernetes.io/name=haulout,app.kubernetes.io/component=agent";

/// By node: why its agent's pod is not Ready, if it is not.
pub type Pods = BTreeMap<String, Option<String>>;

pub async fn pods(client: &Client, namespace: &str) -> Result<Pods, Finding> {
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let mut pods = Pods::new();
    let take = |pod: Pod| {
        let Some(node) = node_of(&pod) else { return };
        // While one pod takes another's place, either may be the Ready one.
        let trouble = trouble(&pod).filter(|_| pods.get(node) != Some(&None));
        pods.insert(node.clone(), trouble);
    };
    let listed = list_each(&api, ListParams::default().labels(LABELS), take).await;
    listed.map(|()| pods).map_err(|error| Finding::unanswered("list the agents' pods", error))
}

/// Until it is scheduled, a DaemonSet's pod names its node only in its affinity.
fn node_of(pod: &Pod) -> Option<&String> {
    let spec = pod.spec.as_ref()?;
    spec.node_name.as_ref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let term =
            affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms.first()?;
        term.match_fields.as_ref()?.first()?.values.as_ref()?.first()
    })
}

fn trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.clone().unwrap_or_default();
    let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    let waiting = status.container_statuses.into_iter().flatten().find_map(|it| it.state?.waiting?.reason);
    (!is_ready).then(|| waiting.or(status.reason).or(status.phase).unwrap_or_else(|| "Pending".to_owned()))
}

pub fn examine(observer: &Observer, pods: Result<Pods, Finding>, namespace: &str) -> Vec<Finding> {
    let silent = fleet::watched_nodes(observer).filter_map(|node| {
        let report = observer.reports(&node.name).and_then(|reports| reports.agent.as_ref());
        let pod = pods.as_ref().ok().and_then(|pods| pods.get(&node.name));
        let is_governed = observer.fleet().config().policy_for(&node.labels).is_some();
        Some(silence(node, report, pod, is_governed, namespace)?.about(&node.name))
    });
    silent.chain(pods.as_ref().err().cloned()).collect()
}

fn silence(
    node: &Node,
    report: Option<&NodeHealthSpec>,
    pod: Option<&Option<String>>,
    is_governed: bool,
    namespace: &str,
) -> Option<Finding> {
    let find = format!("`kubectl -n {namespace} get pods -o wide -l {LABELS}`");
    let remedy = match pod {
        Some(_) => format!("Read the agent's log; {find} finds its pod"),
        None => {
            "Start an agent there: see the chart's agent.enabled, agent.nodeSelector and agent.tolerations".to_owned()
        }
    };
    let is_another_boot =
        |it: &NodeHealthSpec| it.boot_id != node.boot_id && !it.boot_id.is_empty() && !node.boot_id.is_empty();
    let cause = match (report, pod) {
        _ if !node.ready => {
            return Some(Finding::note("nodes are NotReady, so their agents may be silent", "See `haulout why NODE`"));
        }
        (_, Some(Some(trouble))) => {
            let remedy = format!("Describe the pod; {find} finds it");
            return Some(Finding::problem(format!("the agent's pod is not Ready: {trouble}"), remedy));
        }
        // Rollouts need no agent.
        (None, None) if !is_governed => {
            return Some(Finding::note("nodes have no agent and no FleetPolicy, so their faults go unseen", remedy));
        }
        (None, _) => "the agent has written no NodeHealth, so the node's health is unknown",
        (Some(report), _) if report.node_uid != node.uid => {
            "the NodeHealth is of an earlier Node of that name, so the node's health is unknown"
        }
        (Some(report), _) if is_another_boot(report) => "the agent has not reported since the node rebooted",
        (Some(_), _) => return None,
    };
    Some(Finding::problem(cause, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Severity;

    #[test]
    fn a_report_counts_only_if_it_is_of_this_node_and_this_boot() {
        let node = Node { uid: "uid".into(), boot_id: "boot".into(), ready: true, ..Node::default() };
        let cause = |uid: &str, boot: &str| {
            let report = NodeHealthSpec { node_uid: uid.into(), boot_id: boot.into(), ..NodeHealthSpec::default() };
            silence(&node, Some(&report), Some(&None), false, "haulout").map(|finding| finding.cause)
        };
        assert_eq!(cause("uid", "boot"), None);
        assert!(cause("other", "boot").unwrap().contains("an earlier Node"));
        assert!(cause("uid", "earlier").unwrap().contains("since the node rebooted"));
        let unreported = |is_governed| silence(&node, None, None, is_governed, "haulout").unwrap().severity;
        assert_eq!([true, false].map(unreported), [Severity::Problem, Severity::Note]);
    }
}
