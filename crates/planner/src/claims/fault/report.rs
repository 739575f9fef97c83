//! Keeping `Incident` objects up to date.

use crate::view::View;
use crate::{ClaimId, Done, Effect, Facts, IncidentRecord, NOT_READY_CHECK, OpenIncident, Person, Reason, Working};

/// What is known beyond the reason. What is not known stays as it was stored.
#[derive(Default)]
struct News<'a> {
    incident: Option<&'a IncidentRecord>,
    faults: Option<Vec<String>>,
}

fn update(facts: &Facts, name: &str, node_uid: &str, reason: &Reason, news: News) -> Option<Effect> {
    let stored = facts.incidents.get(name);
    let node = facts.node.as_ref().map_or("", |node| &node.name);
    let actions = news.incident.map(IncidentRecord::actions).or_else(|| stored.map(|stored| stored.actions.clone()));
    let incident = OpenIncident {
        node_uid: node_uid.to_owned(),
        phase: reason.phase(),
        message: reason.explain(&ClaimId::Incident(name.to_owned()), node),
        faults: news.faults.or_else(|| stored.map(|stored| stored.faults.clone())).unwrap_or_default(),
        actions: actions.unwrap_or_default(),
    };
    (stored != Some(&incident)).then(|| Effect::ReportIncident { name: name.to_owned(), incident })
}

/// Brings the incident's `Incident` up to date, and closes every other.
pub(super) fn changes(view: &View) -> Vec<Effect> {
    let (facts, uid) = (view.facts, &view.node.uid);
    let current = view.record().incident.as_ref();
    let clearance = facts.health.as_ref().and_then(|health| health.clearance.as_deref());
    let mut effects = Vec::new();
    for (name, incident) in &facts.incidents {
        let reason = match current {
            Some(incident) if incident.name == *name => continue,
            _ if incident.node_uid != *uid => Reason::Done(Done::NodeGone),
            _ if view.is_cancelled(&ClaimId::Incident(name.clone())) => Reason::Person(Person::Cancelled),
            _ if let Some(repair) = facts.parked_by() => Reason::Done(Done::Parked(repair.clone())),
            _ if let Some(clearance) = clearance.filter(|it| it.incident == *name) => {
                Reason::Done(Done::Cleared(clearance.user.clone()))
            }
            _ if view.node.ready && matches!(&incident.faults[..], [only] if only.starts_with(NOT_READY_CHECK)) => {
                Reason::Done(Done::Ready)
            }
            _ => Reason::Done(Done::Recovered),
        };
        let ended = view.ended.as_ref().filter(|ended| ended.name == *name);
        effects.extend(update(facts, name, &incident.node_uid, &reason, News { incident: ended, faults: None }));
    }
    let is_blind = facts.awaits_delegates();
    if let Some(incident) = current.filter(|incident| !(is_blind && facts.incidents.contains_key(&incident.name)))
        && let Some(reason) =
            view.reasons.get(&incident.claim()).filter(|reason| **reason != Reason::Working(Working::Concluding))
    {
        let faults = view.incident_faults().filter(|faults| !faults.is_empty());
        let faults = faults.map(|faults| faults.into_iter().map(|fault| fault.summary).collect());
        effects.extend(update(facts, &incident.name, uid, reason, News { incident: Some(incident), faults }));
    }
    effects
}

/// Has every `Incident` of the node show `reason`.
pub(super) fn all(facts: &Facts, reason: &Reason) -> Vec<Effect> {
    facts.incidents.iter().filter_map(|(name, it)| update(facts, name, &it.node_uid, reason, News::default())).collect()
}
