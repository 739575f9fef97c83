//! Telling pods when a drain will remove them.

use jiff::{SignedDuration, Timestamp};

use super::builder::Builder;
use crate::{ClaimId, Cordon, Effect, Workload, after, whole_seconds};

impl Builder<'_> {
    /// When pods that were given notice at `began` may be removed, if the policy gives any.
    pub(super) fn notice_ends(&self, began: Timestamp) -> Option<Timestamp> {
        let (jobs, is_faulty) = (self.view.rules().jobs, self.view.record().incident.is_some());
        let is_repair = is_faulty && matches!(self.claim, ClaimId::Incident(_) | ClaimId::Request(_));
        let notice = Some(if is_repair { jobs.fault_notice } else { jobs.notice }).filter(|it| it.is_positive())?;
        Some(whole_seconds(after(after(began, notice), SignedDuration::from_secs(1))))
    }

    /// A time that a pod has been told stands unless ours is sooner, or two claims would overwrite each other's.
    pub(super) fn give_notice(&mut self, pod: &Workload, at: Timestamp, cordon: Cordon) {
        let is_told = self.has_effect(|effect| matches!(effect, Effect::Notify { pod: id, .. } if *id == pod.id));
        if pod.notice.is_none_or(|told| told > at || told < cordon.since) && !is_told {
            self.needs.effects.push(Effect::Notify { pod: pod.id.clone(), at: Some(at) });
        }
    }
}
