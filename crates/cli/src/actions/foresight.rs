//! What would follow from a new claim on a node: the planner's answer, and the policy's settings in words.

use haulout_planner::{ClaimId, DrainMode, DrainOverride, Effect, Facts, Person, Plan, Policy, Queued, Reason, Status};
use jiff::Timestamp;

use super::scene::Subject;
use crate::screen::duration;

/// Enough to open an incident, cordon, drain and begin a repair.
const PASSES: usize = 8;

/// The node's plan after `change`, as far as it would get with room in the budget and no pods to wait for.
pub fn rehearse(subject: &Subject, change: impl FnOnce(&mut Facts)) -> Plan {
    let (mut facts, now) = (subject.facts.clone(), Timestamp::now());
    (facts.grants.outage, facts.workloads) = (Some(haulout_planner::Urgency::Planned), Some(Default::default()));
    change(&mut facts);
    let mut plan = haulout_planner::plan(&facts, now);
    for _ in 0..PASSES {
        match &mut facts.node {
            Some(node) if node.state != plan.state && !plan.effects.iter().any(Effect::is_disruptive) => {
                node.state = plan.state
            }
            _ => break,
        }
        plan = haulout_planner::plan(&facts, now);
    }
    plan
}

/// A rollout that waits for its turn needs no more room once the node is out, and keeps to its own way of draining.
pub fn riders(subject: &Subject) -> Vec<String> {
    let waits = |reason: &Reason| reason.awaits_pool() || *reason == Reason::Queued(Queued::AwaitingBatch);
    let rollouts = subject.reasons().filter(|(claim, reason)| matches!(claim, ClaimId::Rollout(_)) && waits(reason));
    rollouts
        .map(|(claim, _)| format!("{claim} may start once it is cordoned, and evicts pods other than jobs"))
        .collect()
}

/// The creation time of an object that is about to be made, whatever this machine's clock says.
pub fn creation_time(subject: &Subject) -> Timestamp {
    Timestamp::now().max(subject.node.created)
}

/// What keeps `claim` from going ahead, other than the budget and the drain.
pub fn obstacle(plan: &Plan, claim: &ClaimId) -> Option<String> {
    let reason = plan.reasons.get(claim).filter(|reason| reason.status() != Status::InProgress)?;
    (!matches!(reason, Reason::Person(Person::Held { .. } | Person::Parked(_))))
        .then(|| format!("but for now: {reason}"))
}

pub fn cordon(subject: &Subject, drains: bool) -> String {
    let pool = subject.scene.view.pools.iter().find(|pool| Some(&pool.name) == subject.view.pool.as_ref());
    match pool {
        _ if subject.node.state.unschedulable => "stays cordoned".to_owned(),
        None if !drains => "is cordoned at once: it is under no FleetPolicy".to_owned(),
        None => "is cordoned in its turn: of the nodes under no FleetPolicy, a tenth go at a time".to_owned(),
        Some(pool) => {
            let (name, out, allowed) = (&pool.name, pool.out.len(), pool.allowed_out);
            format!("is cordoned when FleetPolicy {name} has room; that has {out} out, and allows {allowed}")
        }
    }
}

/// How the node's pods are drained, for a fault or for what a person asks.
pub fn drain(subject: &Subject, spec: DrainOverride, is_for_fault: bool) -> Vec<String> {
    let ungoverned = Policy::default();
    let Policy { drain, jobs, .. } = subject.policy().unwrap_or(&ungoverned);
    let custom = drain.custom.as_ref().filter(|custom| custom.nodes.matches(&subject.node.labels));
    if spec == DrainOverride::Skip {
        return vec!["keeps its pods".to_owned()];
    } else if let Some(custom) = custom {
        return vec![format!("is drained by the controller of {}", custom.resource.kind)];
    }
    let fate = |mode| match (mode, spec) {
        (DrainMode::Ignore, _) => "are left running, through any reboot".to_owned(),
        (DrainMode::Immediate, _) | (_, DrainOverride::Immediate) => {
            format!("are evicted, with {} to stop", duration(drain.grace))
        }
        (DrainMode::AllowCompletion, _) => "are waited for, without limit".to_owned(),
        (DrainMode::DeleteAfter(limit), _) => format!("are waited for, and deleted after {}", duration(limit)),
    };
    let pods = if drain.gpu_pods_only { "pods with GPUs" } else { "pods" };
    let by_rules = drain.rules.iter().map(|rule| {
        let namespace = if rule.pods.namespace == "*" { "any namespace" } else { &rule.pods.namespace };
        let labelled = if rule.pods.labels.0.is_empty() { "" } else { " that a rule's podSelector picks" };
        format!("{pods} in {namespace}{labelled} {}", fate(rule.mode))
    });
    let rest = format!("{}{pods} {}", if drain.rules.is_empty() { "" } else { "other " }, fate(drain.mode));
    let notice = Some(if is_for_fault { jobs.fault_notice } else { jobs.notice }).filter(|notice| notice.is_positive());
    let notice = notice.map(|notice| format!("a pod gets {} of notice before it is removed", duration(notice)));
    let protected = (!is_for_fault && drain.may_remove(spec)).then(|| "protected pods are waited for".to_owned());
    by_rules.chain([rest]).chain(protected).map(|fate| format!("is drained: {fate}")).chain(notice).collect()
}
