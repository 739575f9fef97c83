//! `haulout cancel`: a person's uncordon, or where only taints keep a node out, their removal.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use haulout_api::keys;
use haulout_k8s::node::NodeObject;
use haulout_planner::{ClaimId, Node, Person, Reason, Taint};
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};

use super::{Step, Subject, Target, Write};
use crate::screen::listed;

/// The kubelet and the operator write to the Node too.
const TRIES: usize = 5;

/// What the person was shown, and so all that may be cancelled.
#[derive(Clone, Debug)]
pub struct Cancellation {
    uid: String,
    user: String,
    claims: BTreeSet<ClaimId>,
    faults: BTreeSet<String>,
}

/// The mark of ours whose removal tells the operator to let go.
#[derive(Debug, PartialEq, Eq)]
enum CancelMethod {
    Cordon,
    Taints(Vec<Taint>),
}

impl CancelMethod {
    fn of(node: &Node) -> Option<Self> {
        let record = &node.state.record;
        let taints: Vec<_> = record.taints.iter().filter(|it| !it.pre_existing).map(|it| it.taint.clone()).collect();
        match record.cordon {
            _ if node.state.released_by_hand() => None,
            Some(cordon) if cordon.ours => Some(Self::Cordon),
            _ => (!taints.is_empty()).then_some(Self::Taints(taints)),
        }
    }
}

pub fn step(subject: &Subject) -> Result<Step> {
    let (node, name, record) = (subject.node, subject.name(), &subject.node.state.record);
    if let Some(error) = node.unreadable_record.clone() {
        bail!("node/{name} is {}", Reason::Person(Person::UnreadableRecord(error)).explain(&ClaimId::NewNode, name));
    }
    let Some(method) = CancelMethod::of(node) else { return nothing_to_lift(subject) };

    let mut effects = vec![match &method {
        CancelMethod::Cordon => "is uncordoned, and takes new pods".to_owned(),
        CancelMethod::Taints(taints) => format!("loses {}", listed(taints)),
    }];
    if method != CancelMethod::Cordon && node.state.unschedulable {
        effects.push("stays cordoned, because that cordon is somebody else's".to_owned());
    }
    for claim in &subject.view.claims {
        let after = if matches!(claim.claim, ClaimId::Rollout(_)) { " on it, until `haulout resume`" } else { "" };
        effects.push(format!("cancels {}{after} (now: {})", claim.claim, claim.message));
    }
    if subject.facts.parked_by().is_some() {
        effects.push(format!("skips the rollouts and tests that `haulout rma {name} --done` would give it first"));
    }
    let faults: BTreeSet<_> = record.incident.iter().flat_map(|incident| incident.faults.keys().cloned()).collect();
    let dismissed = subject.view.faults.iter().filter(|fault| faults.contains(&fault.id));
    effects.extend(dismissed.map(|fault| format!("dismisses the fault {}", fault.summary)));
    if let Some(maintenance) = record.open_maintenance() {
        effects.push(format!("does not stop {}, which may be at work on it", maintenance.requestor));
    }
    if !faults.is_empty() {
        effects
            .push("a dismissed fault stays on show, until it recovers or you use `haulout report --clear`".to_owned());
    }
    if record.runs.values().any(|run| run.failure.is_none()) {
        effects.push("a step or reboot that has begun is let end, behind the taint haulout.dev/finishing".to_owned());
    }
    let claims = subject.reasons().map(|(claim, _)| claim).chain(record.holds.keys()).cloned().collect();
    let cancellation = Cancellation { uid: node.uid.clone(), user: subject.scene.user.clone(), claims, faults };
    let result = if method == CancelMethod::Cordon { "uncordoned" } else { "untainted" };
    Ok(subject.step().saying(effects).doing(Target::of::<NodeObject>(name), Write::Cancel(cancellation), result))
}

fn nothing_to_lift(subject: &Subject) -> Result<Step> {
    let (state, name) = (&subject.node.state, subject.name());
    if state.released_by_hand() {
        return Ok(subject.step().saying(["it is cancelled already, and the operator has yet to see that"]));
    }
    ensure!(
        state.record.cordon.is_none(),
        "node/{name}: the cordon is somebody else's; `kubectl uncordon {name}` lifts it, and cancels Haulout's claims too"
    );
    // Whoever cancels a reboot must not be left thinking that it is off.
    if let Some((id, _)) = subject.facts.requests.iter().find(|(_, it)| it.attempt.is_none() && !it.is_finished()) {
        bail!("node/{name} has not been taken out yet, and {id} still stands; `kubectl delete {id}` withdraws it");
    }
    let foreign = format!("the cordon is somebody else's, and `kubectl uncordon {name}` lifts it");
    let waiting = subject.view.claims.iter().map(|claim| {
        let remedy = match claim.claim {
            ClaimId::Incident(_) => format!("haulout report {name} --clear"),
            ClaimId::Hold(_) => format!("haulout release {name}"),
            ClaimId::HardwareRepair(_) => format!("haulout rma {name} --done"),
            ClaimId::Request(_) | ClaimId::Validation(_) => format!("kubectl delete {}", claim.claim),
            _ => format!("haulout why {name}"),
        };
        format!("{} still wants it (see `{remedy}`)", claim.claim)
    });
    let step = subject.step().saying(["there is nothing to cancel, because Haulout has not taken it out of service"]);
    Ok(step.saying(state.unschedulable.then_some(foreign)).saying(waiting))
}

impl Cancellation {
    pub async fn send(&self, api: &Api<DynamicObject>, name: &str, params: &PatchParams) -> Result<DynamicObject> {
        let mut tries = 1..TRIES;
        loop {
            let stored = api.get(name).await?;
            let Some(patch) = self.patch(stored.clone().try_parse()?)? else { return Ok(stored) };
            match api.patch(name, params, &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() && tries.next().is_some() => {}
                patched => return Ok(patched?),
            }
        }
    }

    /// `None` if the node has returned by itself. A fault that came while the person was being asked is not waved
    /// through unseen.
    fn patch(&self, stored: NodeObject) -> Result<Option<Value>> {
        let (node, mut meta) = haulout_k8s::node::decode(stored);
        let (record, method) = (&node.state.record, CancelMethod::of(&node));
        let is_as_shown = node.uid == self.uid
            && (method.is_some() || !node.state.unschedulable)
            && record.holds.keys().all(|claim| self.claims.contains(claim))
            && record.incident.iter().flat_map(|incident| incident.faults.keys()).all(|id| self.faults.contains(id));
        ensure!(is_as_shown, "something new has happened to it; run this again to see what");
        let spec = match method {
            None => return Ok(None),
            Some(CancelMethod::Cordon) => json!({"unschedulable": null}),
            Some(CancelMethod::Taints(ours)) => {
                meta.taints.retain(|it| !ours.iter().any(|our| our.key == it.key && our.effect == it.effect));
                json!({"taints": meta.taints})
            }
        };
        let metadata =
            json!({"resourceVersion": meta.resource_version, "annotations": {keys::CANCELLED_BY: self.user}});
        Ok(Some(json!({"metadata": metadata, "spec": spec})))
    }
}
