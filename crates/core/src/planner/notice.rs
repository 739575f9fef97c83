//! Telling pods when a drain will remove them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Pass};
use crate::drain::after;
use crate::{ClaimId, Cordon, Record, Workload, whole_seconds};

impl Pass<'_> {
    /// When pods that were given notice at `began` may be removed, if the policy gives any.
    pub(super) fn notice_ends(&self, claim: &ClaimId, began: Timestamp) -> Option<Timestamp> {
        let (jobs, is_faulty) = (self.rules().jobs, self.record().episode.is_some());
        let is_repair = is_faulty && matches!(claim, ClaimId::Incident(_) | ClaimId::Request(_));
        let notice = Some(if is_repair { jobs.fault_notice } else { jobs.notice }).filter(|it| it.is_positive())?;
        Some(whole_seconds(after(after(began, notice), SignedDuration::from_secs(1))))
    }

    /// A time that a pod has been told stands unless ours is sooner, or two claims would overwrite each other's.
    pub(super) fn give_notice(&mut self, pod: &Workload, at: Timestamp, cordon: Cordon) {
        let is_told = |effect: &Effect| matches!(effect, Effect::Notify { pod: id, .. } if *id == pod.id);
        if pod.notice.is_none_or(|told| told > at || told < cordon.since) && !self.plan.effects.iter().any(is_told) {
            self.plan.effects.push(Effect::Notify { pod: pod.id.clone(), at: Some(at) });
        }
    }

    /// Once no drain goes on, the pods that are left have nothing to prepare for.
    pub(super) fn withdraw_notices(&mut self) {
        let is_draining = |record: &Record| record.holds.values().any(|hold| hold.draining_since.is_some());
        if is_draining(&self.node.state.record) && !is_draining(self.record()) {
            let jobs = self.rules().jobs;
            // A new leader has yet to list the pods that the last one told.
            if jobs.notice.is_positive() || jobs.fault_notice.is_positive() {
                _ = self.workloads();
            }
            let pods = self.facts.workloads.iter().flat_map(BTreeMap::values);
            let told = pods.filter(|pod| pod.notice.is_some() && pod.gone_by.is_none());
            self.plan.effects.extend(told.map(|pod| Effect::Notify { pod: pod.id.clone(), at: None }));
        }
    }
}
