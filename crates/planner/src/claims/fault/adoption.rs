//! Taking over a quarantine that NVSentinel left.

use crate::view::View;
use crate::{
    AppliedLabel, Attempt, AttemptSummary, Cordon, Hold, IncidentRecord, Mode, ObservedFault, Outcome, Quarantined,
    digest, object_name,
};

/// Records NVSentinel's quarantine as ours, and says whether it did.
///
/// It waits for the agent to have taken over the faults: until then, a healthy report would only be an empty one.
pub(crate) fn adopt_quarantine(view: &mut View) -> bool {
    let (node, facts, now) = (view.node, view.facts, view.now);
    let (Some(found), Some(health), Some(faults)) = (&node.inherited_quarantine, &facts.health, facts.faults()) else {
        return false;
    };
    if health.inherited != found.digest || view.mode() < Mode::Quarantine || view.record().incident.is_some() {
        return false;
    }

    let faults = faults.values().filter(|fault| fault.quarantine.is_some() || found.faults.contains(&fault.summary));
    let faults: Vec<_> = faults.collect();
    let attempts = found.repairs.iter().map(|repair| {
        let request = facts.requests.keys().find(|id| id.name == repair.name);
        let remedy = view.rules().repair.actions.get(&repair.action);
        let kind = request.map(|id| id.kind.as_str()).or(remedy.map(|remedy| remedy.kind()));
        let summary = AttemptSummary {
            id: repair.name.clone(),
            kind: kind.unwrap_or_default().to_owned(),
            name: repair.name.clone(),
            action: repair.action.clone(),
            group: repair.group.clone(),
            since: repair.since,
            // What cannot be looked up may have worked, and is not done twice on a guess.
            ended: (request.is_none() || Some(repair) != found.repairs.last()).then_some((now, Outcome::Succeeded)),
        };
        let covers = faults.iter().map(|fault| fault.id.clone()).collect();
        Attempt { summary, boot: node.boot_id.clone(), covers, seen: true, ..Attempt::default() }
    });
    let incident = IncidentRecord {
        name: object_name(&node.name, &digest([&node.uid, &found.digest])),
        since: now,
        faults: faults.iter().map(|fault| (fault.id.clone(), ObservedFault::of(fault, &node.boot_id))).collect(),
        quarantine: Some(Quarantined { since: now, marks: found.marks.clone() }),
        attempts: attempts.collect(),
        adopted: true,
        ..IncidentRecord::default()
    };

    let record = &mut view.state.record;
    record.holds.insert(incident.claim(), Hold { since: now, outage: found.marks.cordon, ..Hold::default() }.into());
    if found.marks.cordon {
        record.cordon.get_or_insert(Cordon::new(false, now)).ours |= found.cordon_was_its_own;
    }
    record.taints.extend(found.taints.iter().cloned());
    for (key, label) in &found.marks.labels {
        record.labels.insert(key.clone(), AppliedLabel { value: label.value.clone(), previous: None });
    }
    record.incident = Some(incident);
    true
}
