//! What the mode `Repair` would do about faults that the policy only observes.

use super::ladder;
use crate::view::View;
use crate::{DrainOverride, Fault, IncidentRecord, Person, Reason, Repairer, RequestKind};

/// For a node that has no incident.
pub(crate) fn rehearse_observed(view: &View) -> String {
    let faults = view.grave_faults().filter(|fault| !view.record().dismissed.contains(&fault.id)).cloned();
    rehearse(view, &IncidentRecord { since: view.now, ..IncidentRecord::default() }, &Vec::from_iter(faults))
}

pub(super) fn rehearse(view: &View, incident: &IncidentRecord, faults: &[Fault]) -> String {
    let repair = ladder::choose(view, incident, faults);
    let is_cordoned = faults.is_empty()
        || repair.is_ok()
        || faults.iter().flat_map(|fault| &fault.quarantine).any(|marks| marks.cordon)
        || view.rules().drain.may_remove(DrainOverride::of(faults));
    let first = if is_cordoned { "cordoned and drained" } else { "marked as the rules say" };
    let then = match repair {
        Ok(step) => {
            let verb = match step.remedy.by {
                Repairer::Us(RequestKind::Reset) => "reset its GPU",
                Repairer::Us(RequestKind::Reboot) => "reboot it",
                Repairer::Us(RequestKind::Terminate) => "terminate it",
                Repairer::Us(RequestKind::External) | Repairer::Other { .. } => "hand it over",
            };
            format!("{verb} ({}, for {})", step.remedy.kind(), step.action)
        }
        Err(Reason::Person(Person::ManualRemedy(action))) => format!("leave {action} to a person"),
        Err(Reason::Person(Person::Quarantined)) | Err(Reason::External(_)) => {
            "wait for its faults to clear".to_owned()
        }
        Err(stall) => format!("ask for a person, because {stall}"),
    };
    format!("the node would be {first}, and the mode Repair would then {then}")
}
