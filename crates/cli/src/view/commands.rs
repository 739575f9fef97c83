//! The commands that would move a node's claims on, or cancel them.

use haulout_k8s::{keys, rollout};
use haulout_planner::{ClaimId, External, Facts, Fix, IncidentRecord, Node, Person, Reason};

use crate::view::Command;
use crate::view::flags::quote;

/// How many of a drain's pods get a command.
const PODS: usize = 3;

fn command(words: &[&str], effect: &str) -> Command {
    Command { line: words.iter().copied().map(quote).collect::<Vec<_>>().join(" "), effect: effect.to_owned() }
}

pub fn for_node(facts: &Facts, node: &Node, claims: &[(&ClaimId, &Reason)]) -> Vec<Command> {
    let (name, state) = (node.name.as_str(), &node.state);
    let moves = claims.iter().flat_map(|(claim, reason)| moves(facts, name, claim, reason));
    let is_held = state.record.has_node_out();
    let uncordon = state.unschedulable.then(|| {
        let effect =
            if is_held { "returns the node now, and cancels every claim on it" } else { "returns the node to service" };
        command(&["kubectl", "uncordon", name], effect)
    });
    let cancel = (is_held && !state.unschedulable)
        .then(|| command(&["haulout", "cancel", name], "lifts our taints, and cancels every claim on the node"));
    let is_beyond_us = |reason: &Reason| {
        use Person::*;
        matches!(reason, Reason::Person(Dead | RepairsSpent(_) | RepeatOffender(_) | ValidationFailed(_)))
    };
    let rma = claims.iter().find(|(_, reason)| is_beyond_us(reason)).map(|(claim, _)| {
        command(&["haulout", "rma", name, "--reason", &claim.to_string()], "parks the machine for hardware repair")
    });
    let report = facts.parked_by().map(|_| command(&["haulout", "rma", name], "writes the report for its vendor"));
    // Only a Ready node ends the fault of a dead one.
    let can_clear = |it: &IncidentRecord| it.faults.keys().any(|id| Some(id) != it.not_ready_fault());
    let has_fault = state.record.incident.as_ref().is_some_and(can_clear) || !state.record.dismissed.is_empty();
    let clear = has_fault.then(|| {
        command(&["haulout", "report", name, "--clear"], "clears its faults, if you know that the node is well")
    });
    let mut commands = Vec::new();
    for command in moves.chain(report.or(rma)).chain(clear).chain(uncordon).chain(cancel) {
        if !commands.contains(&command) {
            commands.push(command);
        }
    }
    commands
}

fn moves(facts: &Facts, node: &str, claim: &ClaimId, reason: &Reason) -> Vec<Command> {
    let namespace = facts.config.settings.namespace.as_str();
    let one = |words: &[&str], effect| vec![command(words, effect)];
    let rollout = if let ClaimId::Rollout(name) = claim { facts.config.rollouts.get(name) } else { None };
    let object = rollout.map(|it| format!("{}/{}", rollout::resource(it.key.group).kind.to_lowercase(), it.name()));
    let (object, id) = (object.unwrap_or_default(), claim.to_string());
    let Some(fix) = reason.advice(claim, node).fix else { return Vec::new() };
    match &fix {
        Fix::DeletePods(pods) => {
            let is_leaving =
                |id| facts.workloads.as_ref().and_then(|all| all.get(id)).is_some_and(|it| it.gone_by.is_some());
            let effect = "ends the pod's work, whatever protects it, so that the drain goes on";
            let pods = pods.iter().filter(|pod| !is_leaving(*pod)).take(PODS);
            pods.map(|pod| command(&["kubectl", "-n", &pod.namespace, "delete", "pod", &pod.name], effect)).collect()
        }
        // A kubelet can edit its own node's record, and kubectl would take this for a flag.
        Fix::RetryPod(pod) | Fix::DescribePod(pod) if pod.starts_with('-') => Vec::new(),
        Fix::RetryPod(pod) => vec![
            command(
                &["kubectl", "-n", namespace, "logs", "--all-containers", "--ignore-errors", pod],
                "shows what the step printed",
            ),
            command(&["kubectl", "-n", namespace, "delete", "pod", pod], "tries the stage again"),
        ],
        Fix::DescribePod(pod) => {
            one(&["kubectl", "-n", namespace, "describe", "pod", pod], "shows the kubelet's reason")
        }
        Fix::ResumeNode if rollout.is_some() => {
            one(&["haulout", "resume", node], "lets the rollout go on with the node")
        }
        Fix::ResumeNode
            if matches!(reason, Reason::External(External::SharedCause(_)) | Reason::Person(Person::MayBeOff(_))) =>
        {
            one(&["haulout", "resume", node], "lets it be repaired anyway")
        }
        Fix::ResumeNode => one(&["haulout", "resume", node], "tries again"),
        Fix::DeleteClaim => one(&["kubectl", "delete", &id], "returns the node, unless something else holds it"),
        Fix::Reboot => one(&["haulout", "reboot", node], "reboots the node"),
        Fix::EndHold => one(&["haulout", "release", node], "ends the hold"),
        Fix::EndHardwareRepair => one(&["haulout", "rma", node, "--done"], "brings the machine back from repair"),
        Fix::ResumeRollout => one(&["haulout", "resume", &id], "lets the rollout go on, on all its nodes"),
        Fix::EnableRollout => {
            let mark = rollout.map(|it| keys::prefixed(it.key.group, "disable-")).unwrap_or_default();
            one(&["kubectl", "annotate", &object, &mark], "enables the rollout, on all its nodes")
        }
        Fix::EditRollout => one(&["kubectl", "edit", &object], "fixes the rollout"),
        Fix::Unignore => one(&["haulout", "nodewright", "node", "unignore", node], "lets rollouts have the node"),
        Fix::RemoveTaint(taint) => {
            one(&["kubectl", "taint", "node", node, &format!("{}:{}-", taint.key, taint.effect)], "removes the taint")
        }
        Fix::ResetBreaker(policy) => {
            one(&["haulout", "breaker", "reset", policy], "lets quarantines and repairs go on, in the whole pool")
        }
        Fix::EditPolicy(policy) => {
            one(&["kubectl", "edit", "fleetpolicy", policy], "to relax the limit that it waits for")
        }
        Fix::Doctor => one(&["haulout", "doctor"], "checks the agents and the operator"),
    }
}
