//! Why a node is not fit to return to service when there is no operator left to finish its work.

use std::collections::BTreeSet;

use haulout_planner::{ClaimId, Entry, FINISHING_TAINT, Group, Node, RolloutKey, UNVALIDATED_TAINT};

use super::{Circumstances, NodeMetadata, quarantine, rollouts};

/// A node's agent can report hundreds of checks.
const NAMED_CHECKS: usize = 5;

/// The checks that have a fatal fault open, whatever the policy's mode. The conditions outlast the CRDs, and the
/// reports may be newer than the operator's last write.
pub(super) fn faulty_checks(node: &Node, meta: &NodeMetadata, circumstances: &Circumstances) -> BTreeSet<String> {
    let shown = quarantine::checks(meta).filter(|(_, it)| it.status == "True").map(|(check, _)| check.clone());
    let health = circumstances.reports.assess(node, meta, None).map(|found| found.events).unwrap_or_default();
    let checks: BTreeSet<_> = shown.chain(health.fatal().map(|fault| fault.event.check_name.clone())).collect();
    checks.into_iter().take(NAMED_CHECKS).collect()
}

/// Each is a sentence about the node. There is none if it only waited for a rollout that had yet to touch it.
pub(super) fn all(node: &Node, meta: &NodeMetadata, circumstances: &Circumstances) -> Vec<String> {
    let record = &node.state.record;
    let faults = faulty_checks(node, meta, circumstances).into_iter();
    let mut found: Vec<_> = faults.map(|check| format!("{check} has a fatal fault")).collect();
    found.extend(circumstances.has_unreadable_report.then(|| "its health report cannot be read".to_owned()));

    let incident = record.incident.as_ref().map(|incident| incident.claim());
    let claims = record.holds.keys().chain(record.runs.values().map(|run| &run.claim));
    let claims = claims.chain(&incident).chain(&circumstances.holds);
    found.extend(claims.filter_map(|claim| of_claim(node, claim, circumstances)));

    let names = node.state.entries.keys().chain(node.unreadable_entries.keys()).map(|rollout| &rollout.name);
    found.extend(names.filter(|name| !are_packages_settled(node, name)).map(|name| half_done(name)));

    found.extend(node.state.taints.iter().filter_map(|taint| match taint.key.as_str() {
        UNVALIDATED_TAINT => of_claim(node, &ClaimId::NewNode, circumstances),
        FINISHING_TAINT => Some("a step or a reboot was under way on it".to_owned()),
        _ => rollouts::is_auto_taint(taint, meta).then(|| "its required rollouts are not complete".to_owned()),
    }));
    found
}

fn half_done(rollout: &str) -> String {
    format!("rollout/{rollout} is half done or has failed")
}

fn of_claim(node: &Node, claim: &ClaimId, circumstances: &Circumstances) -> Option<String> {
    let record = &node.state.record;
    Some(match claim {
        ClaimId::Incident(_) => format!("{claim} is open"),
        ClaimId::Hold(_) => format!("a person holds it with {claim}"),
        ClaimId::HardwareRepair(_) => format!("it is out for {claim}"),
        ClaimId::Request(_) => format!("{claim} has not finished"),
        ClaimId::Validation(_) | ClaimId::NewNode => "it has not passed its validation".to_owned(),
        ClaimId::IdleTest | ClaimId::Partner | ClaimId::Verification(_) => return None,
        ClaimId::Maintenance(_) | ClaimId::DriverUpgrade => {
            record.open_maintenance().map(|it| format!("{} may be at work on it", it.requestor))?
        }
        ClaimId::Return | ClaimId::HealthGate => "it has not been seen to be well since it was worked on".to_owned(),
        ClaimId::Rollout(_) if circumstances.others.nodewright.is_some() => {
            format!("NodeWright may be working under the cordon of {claim}")
        }
        ClaimId::Rollout(name) => {
            let has_begun = record.drained
                || record.runs.values().any(|run| run.claim == *claim)
                || record.updates.get(name).is_some_and(|update| update.is_unproven())
                || record.holds.get(claim).is_some_and(|hold| hold.inherited || hold.validation != Default::default());
            has_begun.then(|| half_done(name))?
        }
    })
}

/// Whether every package that the rollout has begun on the node has had its last step.
fn are_packages_settled(node: &Node, name: &str) -> bool {
    let rollout = RolloutKey { group: Group::NodeWright, name: name.to_owned() };
    let mut installed = node.state.record.installed.get(name).into_iter().flat_map(|packages| packages.values());
    rollout.lineage().all(|key| !node.unreadable_entries.contains_key(&key))
        && node.state.entries_of(&rollout).is_none_or(|entries| entries.values().all(Entry::is_settled))
        && installed.all(|package| package.changed.is_empty() && !package.post_interrupt_owed)
}
