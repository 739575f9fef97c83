//! The commands that would move a node's claims on, or cancel them.

use haulout_api::{keys, rollout};
use haulout_core::{ClaimId, Facts, Node, Reason};

use crate::Command;

/// How many of a drain's pods get a command.
const PODS: usize = 3;

/// A name in a record or a status could be anything, and a person will paste the line into a shell.
fn command(words: &[&str], effect: &str) -> Command {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:".contains(c));
    let quote =
        |word: &&str| if is_plain(word) { (*word).to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    Command { line: words.iter().map(quote).collect::<Vec<_>>().join(" "), effect: effect.to_owned() }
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
    let has_fault =
        state.record.episode.as_ref().is_some_and(|it| !it.faults.is_empty()) || !state.record.dismissed.is_empty();
    let clear = has_fault
        .then(|| command(&["haulout", "report", name, "--clear"], "clears its faults, if they are false alarms"));
    let mut commands = Vec::new();
    for command in moves.chain(clear).chain(uncordon).chain(cancel) {
        if !commands.contains(&command) {
            commands.push(command);
        }
    }
    commands
}

fn moves(facts: &Facts, node: &str, claim: &ClaimId, reason: &Reason) -> Vec<Command> {
    use Reason::*;
    let namespace = facts.config.settings.namespace.as_str();
    let one = |words: &[&str], effect| vec![command(words, effect)];
    let rollout = if let ClaimId::Rollout(name) = claim { facts.config.rollouts.get(name) } else { None };
    let object = rollout.map(|it| format!("{}/{}", rollout::resource(it.key.group).kind.to_lowercase(), it.name()));
    let (object, id) = (object.unwrap_or_default(), claim.to_string());
    match reason {
        Draining(blockers) | DrainTimedOut(blockers) => {
            let is_leaving =
                |id| facts.workloads.as_ref().and_then(|all| all.get(id)).is_some_and(|it| it.gone_by.is_some());
            let pods = blockers.iter().map(|blocker| &blocker.pod).filter(|pod| !is_leaving(*pod)).take(PODS);
            let effect = "ends the pod's work, whatever protects it, so that the drain goes on";
            pods.map(|pod| command(&["kubectl", "-n", &pod.namespace, "delete", "pod", &pod.name], effect)).collect()
        }
        // A kubelet can edit its own node's record, and kubectl would take this for a flag.
        Failed { pod, .. } | CannotStart { pod, .. } if pod.starts_with('-') => Vec::new(),
        Failed { pod, .. } => vec![
            command(
                &["kubectl", "-n", namespace, "logs", "--all-containers", "--ignore-errors", pod],
                "shows what the step printed",
            ),
            command(&["kubectl", "-n", namespace, "delete", "pod", pod], "tries the stage again"),
        ],
        CannotStart { pod, .. } => {
            one(&["kubectl", "-n", namespace, "describe", "pod", pod], "shows the kubelet's reason")
        }
        Cancelled if rollout.is_some() => one(&["haulout", "resume", node], "lets the rollout have the node again"),
        Unhealthy(_) => one(&["haulout", "resume", node], "clears the failure, so that the rollout goes on"),
        ValidationFailed(_) if matches!(claim, ClaimId::Validation(_)) => {
            one(&["kubectl", "delete", &id], "returns the node")
        }
        RepairsSpent(_) | ValidationFailed(_) | RepeatOffender(_) => one(&["haulout", "resume", node], "tries again"),
        Quarantined | ManualRemedy(_) => one(&["haulout", "reboot", node], "reboots the node"),
        Held { .. } | PausedBy(_) => one(&["haulout", "release", node], "ends the hold"),
        Paused => one(&["haulout", "resume", &id], "lets the rollout go on, on all its nodes"),
        Disabled => {
            let mark = rollout.map(|it| keys::prefixed(it.key.group, "disable-")).unwrap_or_default();
            one(&["kubectl", "annotate", &object, &mark], "enables the rollout, on all its nodes")
        }
        Ignored => one(&["haulout", "nodewright", "node", "unignore", node], "lets rollouts have the node"),
        Untolerated(taint) => {
            one(&["kubectl", "taint", "node", node, &format!("{}:{}-", taint.key, taint.effect)], "removes the taint")
        }
        Invalid(_) | PolicyMissing(_) | StillInstalled(_) | DependencyUninstalled { .. } if rollout.is_some() => {
            one(&["kubectl", "edit", &object], "mends the rollout")
        }
        BreakerTripped { policy, .. } => {
            one(&["haulout", "breaker", "reset", policy], "lets quarantines and repairs go on, in the whole pool")
        }
        AwaitingBudget(policy) | AwaitingTurn { policy, .. } => {
            one(&["kubectl", "edit", "fleetpolicy", policy], "to raise maxUnavailable")
        }
        OutsideWindow { policy, .. } => one(&["kubectl", "edit", "fleetpolicy", policy], "to change its windows"),
        HealthUnknown | RivalOperator(_) | RivalRepairer(_) => {
            one(&["haulout", "doctor"], "checks the agents and the operator")
        }
        _ => Vec::new(),
    }
}
