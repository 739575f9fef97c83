//! What a batch makes of one node's report.

use haulout_api::maintenance_request::{ENTITY, NAME_KEY};
use haulout_api::node_health::NodeHealthSpec;
use haulout_api::node_report::NodeReportSpec;
use haulout_health::{Dedup, Entity, HealthEvent, Ledger, Refusal};
use jiff::Timestamp;

#[derive(Default)]
pub(super) struct Subject {
    pub name: String,
    pub uid: String,
    pub boot_id: String,
    pub dedup: Dedup,
    /// The faults of the node's incident.
    pub held: Vec<String>,
}

/// `own` is the node's `NodeHealth`, which only a healthy event has a use for.
pub(super) fn fold(
    node: &Subject,
    stored: Option<&NodeReportSpec>,
    remembered: Option<Ledger>,
    own: Option<&NodeHealthSpec>,
    events: &[HealthEvent],
    now: Timestamp,
) -> Result<(NodeReportSpec, Ledger), Refusal> {
    let stored = stored.filter(|stored| stored.node_uid == node.uid).cloned().unwrap_or_default();
    let mut ledger = remembered.filter(|ledger| *ledger.health() == stored.health).unwrap_or_default();
    // Nobody would report a request's fault again, were it dropped for room.
    let requested = stored.health.faults.iter().filter(|fault| fault.event.metadata.contains_key(NAME_KEY));
    ledger.hold(requested.map(|fault| &fault.id).chain(&node.held).cloned());
    ledger.adopt(stored.health, now);
    ledger.set_dedup(node.dedup.clone());
    ledger.learn_boot(&node.boot_id);
    ledger.record(events.to_vec(), &node.boot_id, now)?;

    let mut cleared = stored.cleared;
    if let Some(own) = own.filter(|own| own.node_uid == node.uid) {
        let is_cleared = |id: &String, fault| cleared.contains(id) || events.iter().any(|event| ends(event, fault));
        let ended = own.health.faults.iter().filter(|fault| is_cleared(&fault.id, &fault.event));
        cleared = ended.map(|fault| fault.id.clone()).collect();
    }
    Ok((
        NodeReportSpec {
            node_uid: node.uid.clone(),
            health: ledger.health().clone(),
            cleared,
            clearance: stored.clearance,
        },
        ledger,
    ))
}

/// The fault of a request that NVSentinel published lacks our entity, and is known by its metadata.
fn ends(event: &HealthEvent, fault: &HealthEvent) -> bool {
    let is_named = |request| event.entities_impacted.contains(&Entity::new(ENTITY, request));
    event.clears(fault) || event.is_healthy && fault.metadata.get(NAME_KEY).is_some_and(is_named)
}

#[cfg(test)]
mod tests {
    use haulout_api::MaintenanceRequest;
    use jiff::SignedDuration;

    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn node(uid: &str) -> Subject {
        Subject { uid: uid.into(), boot_id: "boot".into(), ..Subject::default() }
    }

    fn fault(check: &str) -> HealthEvent {
        HealthEvent { check_name: check.into(), ..HealthEvent::default() }
    }

    #[test]
    fn a_repeat_is_new_only_after_a_silence_that_this_leader_saw_or_on_another_node() {
        let events = [fault("Cloud")];
        let (report, ledger) = fold(&node("a"), None, None, None, &events, START).unwrap();
        let again = |uid, remembered, minutes| {
            let now = START + SignedDuration::from_mins(minutes);
            fold(&node(uid), Some(&report), remembered, None, &events, now).unwrap().0.health
        };
        assert_eq!(again("a", Some(ledger.clone()), 1), report.health);
        assert_eq!(again("a", None, 60), report.health);
        assert_ne!(again("a", Some(ledger.clone()), 60), report.health);
        assert_ne!(again("b", Some(ledger), 1), report.health);
    }

    #[test]
    fn a_requests_fault_outlasts_a_flood_and_is_cleared_even_if_nvsentinel_published_it() {
        let mut request = MaintenanceRequest::new("work", Default::default());
        request.spec.health_event = fault("Maintenance");
        let (report, ledger) = fold(&node("a"), None, None, None, &[request.opening()], START).unwrap();
        let flood: Vec<_> = (0..100).map(|n| fault(&format!("Noise{n}"))).collect();
        let (flooded, _) = fold(&node("a"), Some(&report), Some(ledger), None, &flood, START).unwrap();
        assert_eq!(flooded.health.faults[0], report.health.faults[0]);

        let mut own =
            NodeHealthSpec { node_uid: "a".into(), health: report.health.into(), ..NodeHealthSpec::default() };
        own.health.faults[0].event.entities_impacted.clear();
        let (ended, _) = fold(&node("a"), None, None, Some(&own), &[request.clearing()], START).unwrap();
        assert_eq!(ended.cleared, [own.health.faults[0].id.clone()]);
    }
}
