//! Resources that we create for other controllers: a custom drain, or a repair of a kind that is not ours.

use jiff::SignedDuration;

use super::Builder;
use crate::{
    Answer, CustomDrain, Delegate, DelegatedDrain, Delegation, Effect, External, Person, PodId, Reason, Resource,
    after, digest,
};

const CREATION_RETRY: SignedDuration = SignedDuration::from_secs(30);

impl<'a> Builder<'a> {
    /// Keeps `id` recorded and watched. `None` until the watch has something to say.
    pub fn delegate(&mut self, id: &str, resource: &Resource, keep: bool) -> Option<&'a Delegate> {
        self.needs.delegations.insert(id.to_owned(), Delegation { resource: resource.clone(), keep });
        self.view.facts.delegates.get(id)
    }

    /// Succeeds once the other controller has said that the node is drained. It is told of `fault` and `pods`.
    pub(super) fn delegate_drain(
        &mut self,
        custom: &CustomDrain,
        fault: Option<&str>,
        pods: Vec<PodId>,
    ) -> Result<(), Reason> {
        let view = self.view;
        // Once it is stored, its time runs, and a new leader takes it to have begun within the budget.
        if self.needs.drain.delegated.is_none() {
            view.check_overdraft()?;
        }
        let fresh =
            DelegatedDrain { id: digest([&view.node.uid, &view.now.to_string()]), since: view.now, done: false };
        let drain = self.needs.drain.delegated.get_or_insert(fresh);
        if let Some(Delegate::Present { status, .. }) = view.facts.delegates.get(&drain.id)
            && status.eq_ignore_ascii_case(&custom.status)
        {
            (drain.done, self.needs.drain.drained) = (true, true);
            return Ok(());
        }
        let (id, since, kind) = (drain.id.clone(), drain.since, custom.resource.kind.clone());
        let failed = |cause: &String| Person::CustomDrainFailed { kind: kind.clone(), cause: cause.clone() }.into();
        match self.delegate(&id, &custom.resource, false) {
            Some(Delegate::Unwatchable(cause)) => return Err(failed(cause)),
            None | Some(Delegate::Present { .. }) if view.reached(after(since, custom.timeout)) => {
                // As below, because a new leader does not yet know whether the resource exists.
                view.check_overdraft()?;
                return Err(failed(&format!("it has not finished within {:#}", custom.timeout)));
            }
            None | Some(Delegate::Present { .. }) => {}
            Some(Delegate::Absent) => {
                view.check_overdraft()?;
                let refusal = match view.facts.answers.get(&id) {
                    Some((at, Answer::Refused(cause))) => Some((*at, cause)),
                    _ => None,
                };
                let is_asked = self.has_effect(|effect| matches!(effect, Effect::RequestDrain { .. }));
                if !is_asked && refusal.is_none_or(|(at, _)| view.reached(after(at, CREATION_RETRY))) {
                    self.needs.effects.push(Effect::RequestDrain { id, fault: fault.map(str::to_owned), pods });
                }
                refusal.map_or(Ok(()), |(_, cause)| Err(failed(cause)))?;
            }
        }
        Err(External::CustomDrain(kind).into())
    }
}
