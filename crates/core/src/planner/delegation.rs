//! Resources that we create for other controllers: a custom drain, or a repair of a kind that is not ours.

use jiff::SignedDuration;

use super::{Effect, Pass};
use crate::drain::after;
use crate::{Answer, CustomDrain, Delegate, DelegatedDrain, Delegation, PodId, Reason, Resource, digest};

const CREATION_RETRY: SignedDuration = SignedDuration::from_secs(30);

impl<'a> Pass<'a> {
    /// Keeps `id` recorded and watched. `None` until the watch has something to say.
    pub fn delegate(&mut self, id: &str, resource: &Resource, keep: bool) -> Option<&'a Delegate> {
        self.wanted_delegations.insert(id.to_owned());
        let delegation = Delegation { resource: resource.clone(), keep };
        self.record_mut().delegated.entry(id.to_owned()).or_insert(delegation);
        self.facts.delegates.get(id)
    }

    /// Succeeds once the other controller has said that the node is drained. It is told of `fault` and `pods`.
    pub(super) fn delegate_drain(
        &mut self,
        custom: &CustomDrain,
        fault: Option<&str>,
        pods: Vec<PodId>,
    ) -> Result<(), Reason> {
        let fresh =
            DelegatedDrain { id: digest([&self.node.uid, &self.now.to_string()]), since: self.now, done: false };
        let DelegatedDrain { id, since, .. } = self.record_mut().delegated_drain.get_or_insert(fresh).clone();
        let is_done = matches!(self.facts.delegates.get(&id),
            Some(Delegate::Present { status, .. }) if status.eq_ignore_ascii_case(&custom.status));
        if is_done {
            self.record_mut().delegated_drain = Some(DelegatedDrain { id, since, done: true });
            self.record_mut().drained = true;
            return Ok(());
        }

        let kind = custom.resource.kind.clone();
        let failed = |cause: &String| Reason::CustomDrainFailed { kind: kind.clone(), cause: cause.clone() };
        match self.delegate(&id, &custom.resource, false) {
            Some(Delegate::Unwatchable(cause)) => return Err(failed(cause)),
            None | Some(Delegate::Present { .. }) if self.reached(after(since, custom.timeout)) => {
                return Err(failed(&format!("it has not finished within {:#}", custom.timeout)));
            }
            None | Some(Delegate::Present { .. }) => {}
            Some(Delegate::Absent) => {
                self.check_overdraft()?;
                let refusal = match self.facts.answers.get(&id) {
                    Some((at, Answer::Refused(cause))) => Some((*at, cause)),
                    _ => None,
                };
                let is_asked = self.plan.effects.iter().any(|effect| matches!(effect, Effect::RequestDrain { .. }));
                if !is_asked && refusal.is_none_or(|(at, _)| self.reached(after(at, CREATION_RETRY))) {
                    self.plan.effects.push(Effect::RequestDrain { id, fault: fault.map(str::to_owned), pods });
                }
                refusal.map_or(Ok(()), |(_, cause)| Err(failed(cause)))?;
            }
        }
        Err(Reason::CustomDrain(kind))
    }

    /// Deleting a resource is the only way to withdraw it. It stays recorded until the watch shows it gone.
    pub(super) fn wind_down_delegations(&mut self) {
        let mut delegated = std::mem::take(&mut self.record_mut().delegated);
        delegated.retain(|id, Delegation { resource, keep }| match self.facts.delegates.get(id) {
            _ if self.wanted_delegations.contains(id) => true,
            None | Some(Delegate::Unwatchable(_)) => true,
            Some(Delegate::Absent | Delegate::Present { leaving: true, .. }) => false,
            Some(Delegate::Present { status, .. }) if *keep && ["True", "False"].contains(&status.as_str()) => false,
            Some(Delegate::Present { name, uid, .. }) => {
                let (id, resource, name, uid) = (id.clone(), resource.clone(), name.clone(), uid.clone());
                self.plan.effects.push(Effect::DeleteDelegate { id, resource, name, uid });
                true
            }
        });
        let (record, wanted) = (&mut self.plan.state.record, &self.wanted_delegations);
        record.delegated = delegated;
        record.delegated_drain.take_if(|drain| !drain.done && !wanted.contains(&drain.id));
    }
}
