//! `haulout release`: deletes every hold on a node.

use anyhow::Result;
use haulout_api::NodeHold;
use haulout_planner::{ClaimId, Person, Reason, UserRequest, UserRequestSpec};

use super::{Step, Subject, Target, Write};
use crate::view::Cordon;

pub fn step(subject: &Subject) -> Result<Step> {
    let holds: Vec<_> = subject.facts.user_requests.iter().filter(|(id, _)| matches!(id, ClaimId::Hold(_))).collect();
    let others: Vec<_> = subject.view.claims.iter().filter(|it| !matches!(it.claim, ClaimId::Hold(_))).collect();
    let is_paused =
        |claim| subject.reasons().any(|(id, it)| id == claim && matches!(it, Reason::Person(Person::PausedBy(_))));

    let mut remains = Vec::new();
    for claim in &others {
        let now = if is_paused(&claim.claim) { "its work goes on, and may reboot the node" } else { &claim.message };
        let verb = if claim.holds_node { "keeps it out" } else { "wants it" };
        remains.push(format!("{} {verb}: {now}", claim.claim));
    }
    if subject.view.cordon == Some(Cordon::SomebodyElses) {
        remains.push("somebody else cordoned it, and that stays until `kubectl uncordon`".to_owned());
    } else if others.iter().any(|claim| claim.holds_node) && subject.facts.parked_by().is_none() {
        remains.push(format!("to return it to service in spite of that, use `haulout cancel {}`", subject.name()));
    }
    if holds.is_empty() {
        return Ok(subject.step().saying(["it has no hold"]).saying(remains));
    }

    // With no other claim, nothing is waiting to pounce on the node.
    let mut step = subject.step().harmless_if(others.is_empty());
    for (id, UserRequest { uid, spec, .. }) in &holds {
        if let (ClaimId::Hold(name), UserRequestSpec::Hold(spec)) = (id, spec) {
            step = step.saying([format!("loses {id} ({})", spec.reason)]);
            let release = Write::Release { uid: uid.clone(), user: subject.scene.user.clone() };
            step = step.doing(Target::of::<NodeHold>(name), release, "deleted");
        }
    }
    let returns = (remains.is_empty() && subject.view.cordon.is_some()).then_some("returns to service");
    Ok(step.saying(returns).saying(remains))
}
