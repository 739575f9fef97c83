//! The entries about other people's pods: those that a drain waits for or removes, and those that were there when
//! something went wrong.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Entry, EntryType, Writer, entry};
use crate::{ClaimId, Effect, Facts, Obstacle, Owner, Plan, PodId, Reason, Toleration, Workload, after};

/// A history follows so many of a drain's pods at a time, and names so many after one list. A kubelet runs 110.
const PODS: usize = 256;
/// How many faults one entry ties a pod to.
const HAZARDS: usize = 32;
/// A monitor that polls may see a fault this long after it has killed a pod.
const DETECTION: SignedDuration = SignedDuration::from_mins(5);

/// Somebody else's pod on the node, whether or not it has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resident {
    pub id: PodId,
    pub job: Option<Arc<str>>,
    pub controller: String,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    pub has_failed: bool,
    pub is_terminating: bool,
    pub is_daemon: bool,
    pub tolerations: Vec<Toleration>,
}

impl From<&Workload> for Resident {
    fn from(pod: &Workload) -> Self {
        Self {
            id: pod.id.clone(),
            job: pod.job.clone(),
            controller: pod.controller.clone(),
            created: pod.created,
            is_terminating: pod.gone_by.is_some(),
            is_daemon: matches!(pod.owner, Owner::DaemonSet | Owner::Kubelet),
            ..Self::default()
        }
    }
}

impl Resident {
    /// Every node has the same daemons, so they are named only if they run jobs, as Slurm's do.
    pub fn is_recorded(&self) -> bool {
        !self.is_daemon || self.job.is_some()
    }

    /// `entry`, as being about this pod.
    pub fn name_in(&self, entry: Entry) -> Entry {
        let (id, job) = (self.id.uid.clone(), self.job.as_deref().unwrap_or_default().to_owned());
        Entry { id, pod: self.id.to_string(), job, controller: self.controller.clone(), ..entry }
    }
}

/// The API server's answer to a request to remove a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    Evicted,
    Deleted,
    Refused(String),
    /// It had gone already.
    Needless,
    Unanswered,
}

/// The claim for which a plan removes `pod`.
pub fn remover(facts: &Facts, plan: &Plan, pod: &PodId) -> Option<ClaimId> {
    let removing = plan.reasons.iter().filter(|(_, reason)| {
        let mut blockers = reason.blockers().iter();
        blockers.any(|it| it.pod == *pod && matches!(it.obstacle, Obstacle::Terminating | Obstacle::Refused(_)))
    });
    let draining = plan.state.record.holds.iter().filter(|(_, hold)| hold.draining_since.is_some());
    let first = |claims: Vec<&ClaimId>| claims.into_iter().map(|claim| facts.owner(claim)).min_by_key(ClaimId::cause);
    first(removing.map(|it| it.0).collect()).or_else(|| first(draining.map(|it| it.0).collect()))
}

fn about(facts: &Facts, pod: &PodId, claim: Option<ClaimId>, entry: Entry) -> Entry {
    let workload = facts.workloads.as_ref().and_then(|all| all.get(pod));
    Entry {
        claim: claim.map(String::from).unwrap_or_default(),
        id: pod.uid.clone(),
        pod: pod.to_string(),
        job: workload.and_then(|it| it.job.as_deref()).unwrap_or_default().to_owned(),
        controller: workload.map(|it| it.controller.clone()).unwrap_or_default(),
        ..entry
    }
}

pub fn removal(facts: &Facts, plan: &Plan, pod: &PodId, answer: &Removal, now: Timestamp) -> Option<Entry> {
    let (kind, message) = match answer {
        Removal::Evicted => (EntryType::PodEvicted, format!("evicted pod {pod}")),
        Removal::Deleted => (EntryType::PodDeleted, format!("deleted pod {pod}, without an eviction")),
        Removal::Refused(cause) => (EntryType::EvictionRefused, format!("could not remove pod {pod}: {cause}")),
        Removal::Needless | Removal::Unanswered => return None,
    };
    Some(about(facts, pod, remover(facts, plan, pod), entry(kind, now, &message)))
}

pub(super) fn drain(w: &mut Writer) {
    let (facts, plan) = (w.of.facts, w.of.plan);
    let begin = |w: &mut Writer, kind, pod: &PodId, claim, message: String| {
        if w.ongoing.pods().count() < PODS || w.ongoing.pods().any(|it| it.id == pod.uid) {
            w.add(about(facts, pod, claim, w.entry(kind, &message)));
        }
    };
    if !w.of.is_stored {
        for effect in &plan.effects {
            if let Effect::RemoveWorkload { pod, .. } = effect {
                begin(w, EntryType::EvictionPlanned, pod, remover(facts, plan, pod), format!("is to remove pod {pod}"));
            }
        }
        return;
    }
    for (claim, reason) in &plan.reasons {
        let awaited = reason.blockers().iter();
        for it in awaited.filter(|it| !matches!(it.obstacle, Obstacle::Terminating | Obstacle::Refused(_))) {
            begin(w, EntryType::PodAwaited, &it.pod, Some(facts.owner(claim)), format!("waiting for pod {it}"));
        }
    }
    for effect in &plan.effects {
        let Effect::RequestDrain { pods, .. } = effect else { continue };
        let claim = plan.reasons.iter().find(|(_, reason)| reason.is_draining()).map(|(claim, _)| facts.owner(claim));
        for pod in pods {
            let message = format!("asked the policy's custom drain to remove pod {pod}");
            begin(w, EntryType::PodHandedOver, pod, claim.clone(), message);
        }
    }
    evictions_by_taint(w);
    departures(w);
    if w.state.record.drained {
        w.add(w.entry(EntryType::Drained, "the node is drained"));
    }
}

/// Kubernetes removes these pods, but for a taint that a rule of the policy had us set.
fn evictions_by_taint(w: &mut Writer) {
    let (record, residents) = (&w.state.record, w.of.residents.unwrap_or_default());
    let claim = record.incident.as_ref().map(|incident| incident.claim().to_string()).unwrap_or_default();
    let ours = record.taints.iter().filter(|applied| !applied.pre_existing && applied.taint.effect == "NoExecute");
    for taint in ours.map(|applied| &applied.taint) {
        let is_evicted = |pod: &&Resident| pod.ended.is_none() && !pod.tolerations.iter().any(|it| it.tolerates(taint));
        for pod in residents.iter().filter(|pod| pod.is_recorded()).filter(is_evicted).take(PODS) {
            let evicted = w.entry(EntryType::PodEvicted, &format!("evicted pod {} by the taint {taint}", pod.id));
            w.add(pod.name_in(Entry { claim: claim.clone(), ..evicted }));
        }
    }
}

/// A watch may lag, so only a consistent list says that a pod has gone.
fn departures(w: &mut Writer) {
    let (record, watched) = (&w.state.record, w.of.facts.workloads.as_ref());
    // Until a new leader has heard of a repair's resource, its plan says nothing of the drain before it.
    if record.delegated.keys().any(|id| !w.of.facts.delegates.contains_key(id)) && !w.of.plan.watches_workloads {
        return;
    }
    // A drain that other work has put off watches no pods, and would not see them go.
    let is_at_work = w.of.plan.watches_workloads || record.delegated_drain.is_some();
    let is_draining = is_at_work && record.holds.values().any(|hold| hold.outage) && !record.drained;
    let is_blocker = |uid: &str| w.of.plan.reasons.values().flat_map(Reason::blockers).any(|it| it.pod.uid == uid);
    let seems_there =
        |uid: &str| watched.is_none_or(|all| all.values().any(|it| it.id.uid == uid && it.gone_by.is_none()));
    let is_pending = |uid: &str| (is_draining || is_blocker(uid)) && seems_there(uid);
    let doubtful = w.ongoing.pods().filter(|it| !is_pending(&it.id));
    let doubtful: Vec<_> = doubtful.map(|it| (it.clone(), is_draining || is_blocker(&it.id))).collect();
    w.news.needs_residents |= !doubtful.is_empty();
    let Some(residents) = w.of.residents else { return };
    for (begun, is_wanted_gone) in doubtful {
        let (pod, found) = (&begun.pod, residents.iter().find(|it| it.id.uid == begun.id));
        let is_deleted = found.is_none_or(|it| it.is_terminating);
        let (kind, message) = match begun.kind {
            _ if !is_deleted && found.is_some_and(|it| it.ended.is_some()) => {
                let how = if found.is_some_and(|it| it.has_failed) { "failed" } else { "finished" };
                (EntryType::PodEnded, format!("pod {pod} {how}, and was not removed"))
            }
            _ if !is_deleted && is_wanted_gone => continue,
            _ if !is_deleted => (EntryType::PodSpared, format!("left pod {pod} running")),
            EntryType::PodHandedOver => (EntryType::PodEvicted, format!("pod {pod} went during the custom drain")),
            EntryType::EvictionPlanned | EntryType::EvictionRefused if !w.of.untouched.contains(&begun.id) => (
                EntryType::PodPresumedEvicted,
                format!("probably evicted pod {pod}: it has gone, and the answer was lost"),
            ),
            _ => (EntryType::PodEnded, format!("pod {pod} has gone, and Haulout did not remove it")),
        };
        w.end(begun, kind, &message, "");
    }
}

pub(super) fn present(w: &mut Writer) {
    // A pod may come and go between two lists.
    let watched = w.of.facts.workloads.iter().filter(|_| w.of.residents.is_none() && w.ongoing.exposes_pods());
    let watched: Vec<_> = watched.flat_map(|all| all.values()).map(Resident::from).collect();
    let residents = w.of.residents.unwrap_or(&watched).iter().filter(|pod| pod.is_recorded());
    let was_there = |pod: &Resident, hazard: &Entry| {
        // What a full history had of an older pod is not said again.
        let began = hazard.since.filter(|_| !hazard.continued).unwrap_or(hazard.time);
        // A fault may be noticed only after it has killed the pod. A step of ours is known to the second.
        let may_be_cause = pod.has_failed && hazard.kind != EntryType::StepStarted;
        pod.ended.is_none_or(|ended| began <= if may_be_cause { after(ended, DETECTION) } else { ended })
    };
    let entries = residents.filter_map(|pod| {
        let hazards = w.hazards.iter().filter(|it| was_there(pod, it) && !w.ongoing.was_present(&pod.id.uid, &it.id));
        let during: Vec<_> = hazards.take(HAZARDS).map(|hazard| hazard.id.clone()).collect();
        let message = match pod.ended {
            Some(at) if pod.has_failed => format!("pod {} was on the node, and failed at {at:.0}", pod.id),
            Some(at) => format!("pod {} was on the node, and finished at {at:.0}", pod.id),
            None => format!("pod {} was on the node", pod.id),
        };
        (!during.is_empty()).then(|| Entry {
            during,
            since: Some(pod.created),
            ..pod.name_in(w.entry(EntryType::PodPresent, &message))
        })
    });
    entries.take(PODS).collect::<Vec<_>>().into_iter().for_each(|entry| _ = w.add_unbidden(entry));
}
