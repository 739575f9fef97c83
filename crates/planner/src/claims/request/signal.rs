//! A reboot or termination from outside the node, by a provider or by somebody else.
//!
//! A signal is recorded as issued before it is sent. It is sent again only after an answer that rules out its effect,
//! so a crash or a lost reply costs a wait, never a second reboot.

use jiff::{SignedDuration, Timestamp};

use super::turn::{RequestTurn, Shown, failed, succeeded, timed_out};
use crate::needs::{Builder, Job};
use crate::{
    Answer, Effect, External, Failure, FailureKind, Means, Reason, RequestKind, RequestProgress, Run, Signal, Task,
    Working, after,
};

const TRIES: u32 = 3;
const RETRY: SignedDuration = SignedDuration::from_secs(5);
/// For how long a provider may put a signal off.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1);
/// How often the provider is asked whether it has finished: while the node is away, and once only its word is missing.
/// The second slows down from the one to the other, since clouds limit polls by the minute.
const SLOW_POLL: SignedDuration = SignedDuration::from_secs(30);
const QUICK_POLLS: [SignedDuration; 2] = [SignedDuration::from_secs(2), SignedDuration::from_secs(15)];

impl RequestTurn<'_> {
    fn terminates(&self) -> bool {
        self.id.kind == RequestKind::Terminate
    }

    pub(super) fn signal(&self, b: &mut Builder) -> Shown {
        let (mut attempt, mut throttled) = (0, None);
        let recorded = b.needs.runs.clone().into_iter().find_map(|(name, run)| match run.task.clone() {
            Task::Signal(signal) => Some((name, run, signal)),
            _ => None,
        });
        match recorded {
            Some((name, run, signal)) => {
                let (run, signal) = self.absorb_answer(b, &name, run, signal);
                b.stay_out();
                let Some(Failure { at, cause, .. }) = &run.failure else {
                    return self.follow(b, &name, &run, &signal);
                };
                throttled = signal.throttled;
                // A provider that says when to ask again has not been tried.
                let (retry_at, is_spent) = match throttled.filter(|(_, until)| until > at) {
                    Some((since, until)) => (until, until.duration_since(since) > PATIENCE),
                    None => (after(*at, RETRY), run.attempt + 1 >= TRIES),
                };
                if is_spent {
                    return failed(FailureKind::Work, cause);
                }
                if self.withdrawal(b.view).is_none() && !b.view.reached(retry_at) {
                    return self.waiting(b.view, Reason::Working(Working::ProviderBusy(cause.clone())));
                }
                attempt = run.attempt + u32::from(throttled.is_none_or(|(_, until)| until <= *at));
            }
            // Somebody else has sent it, as NVSentinel's janitor may have before it was stopped.
            // The object must go on saying so even if the run cannot be recorded yet.
            None if let Some(issued @ RequestProgress::Issued(_)) = &self.request.progress
                && self.request.created >= b.view.node.created =>
            {
                return self.send(b, true, 0, None).unwrap_or_else(|reason| (issued.clone(), reason));
            }
            None => {}
        }
        if let Some(withdrawn) = self.withdrawal(b.view) {
            return withdrawn;
        }
        let manual = b.view.rules().repair.means == Means::Manual;
        let sent = self
            .prepare(b)
            .and_then(|()| b.await_turn_outside())
            .and_then(|()| self.send(b, manual, attempt, throttled));
        sent.unwrap_or_else(|reason| self.waiting(b.view, reason))
    }

    fn send(
        &self,
        b: &mut Builder,
        manual: bool,
        attempt: u32,
        throttled: Option<(Timestamp, Timestamp)>,
    ) -> Result<Shown, Reason> {
        let system_uuid = if self.terminates() { b.view.node.system_uuid.clone() } else { String::new() };
        let signal = Signal { manual, throttled, system_uuid, ..Signal::default() };
        b.needs.runs.clear();
        let (stem, task) = (format!("signal-{}", b.view.node.name), Task::Signal(signal.clone()));
        let job = Job { stem, task, outage: true, reboots: true, attempt, timeout: SignedDuration::ZERO };
        let (name, run) = b.record_run(job)?;
        if !manual {
            b.needs.effects.push(Effect::SendSignal { run: name.clone(), terminate: self.terminates() });
        }
        let (run, signal) = self.absorb_answer(b, &name, run, signal);
        Ok(self.follow(b, &name, &run, &signal))
    }

    fn absorb_answer(&self, b: &mut Builder, name: &str, mut run: Run, mut signal: Signal) -> (Run, Signal) {
        let is_issued = !signal.manual || self.request.is_issued();
        if let Some(reboot) = run.reboot.as_mut().filter(|reboot| is_issued && !reboot.issued) {
            (reboot.issued, run.deadline) = (true, Some(after(b.view.now, b.view.settings().reboot_timeout)));
        }
        let failure =
            |at, cause: &String| Failure { at, cause: cause.clone(), revision: String::new(), pod_kept: false };
        match b.view.facts.answers.get(name) {
            Some((_, Answer::Accepted(id))) => signal.request_id = Some(id.clone()),
            Some((_, Answer::Finished)) => signal.finished = true,
            Some((at, Answer::Stopped)) => (signal.finished, signal.restarted) = (true, Some(*at)),
            Some((_, Answer::InDoubt(error))) => signal.error = Some(error.clone()),
            Some((at, Answer::Throttled(cause, until))) if signal.request_id.is_none() => {
                signal.throttled = Some((signal.throttled.map_or(*at, |(since, _)| since), *until));
                run.failure = Some(failure(*at, cause));
            }
            Some((at, Answer::NotTaken(cause))) => run.failure = Some(failure(*at, cause)),
            Some((_, Answer::Refused(cause))) if signal.request_id.is_some() && !self.terminates() => {
                (signal.finished, signal.doubt) = (true, Some(cause.clone()));
            }
            Some((at, Answer::Refused(cause))) => (run.failure, run.attempt) = (Some(failure(*at, cause)), TRIES),
            Some((_, Answer::Unfinished | Answer::Throttled(..) | Answer::Output(_))) | None => {}
        }
        run.task = Task::Signal(signal.clone());
        b.put_run(name, run.clone());
        (run, signal)
    }

    /// Somebody else may act at any moment, so the node must stay drained and idle for as long as we say that it is.
    fn await_actor(&self, b: &mut Builder) -> Shown {
        if let Some(withdrawn) = self.withdrawal(b.view) {
            return withdrawn;
        }
        b.needs.lends_node = true;
        match self.prepare(b) {
            Ok(()) => (RequestProgress::AwaitingActor, Reason::External(External::AwaitingActor(self.id.claim()))),
            Err(reason) => self.waiting(b.view, reason),
        }
    }

    fn follow(&self, b: &mut Builder, name: &str, run: &Run, signal: &Signal) -> Shown {
        let node = b.view.node;
        let is_issued = run.reboot.as_ref().is_some_and(|reboot| reboot.issued);
        let has_rebooted =
            run.reboot.as_ref().is_some_and(|reboot| !node.boot_id.is_empty() && reboot.from != node.boot_id);
        let is_back = !self.terminates() && has_rebooted && node.ready;
        let is_overdue = run.deadline.is_some_and(|deadline| b.view.reached(deadline));
        let awaited = signal.request_id.as_ref().filter(|_| !signal.finished);
        let is_replaced = !signal.system_uuid.is_empty() && ![&signal.system_uuid, ""].contains(&&*node.system_uuid);
        if is_back && (awaited.is_none() || is_overdue) || is_issued && is_replaced {
            return succeeded();
        }
        if is_overdue {
            return signal.doubt.as_ref().map_or_else(timed_out, |cause| failed(FailureKind::Work, cause));
        }
        if !is_issued {
            return self.await_actor(b);
        }

        if let Some(request_id) = awaited {
            let pause = |at: &Timestamp| {
                let left = run.deadline.map(|deadline| deadline.duration_since(*at)).unwrap_or_default();
                let quick =
                    (b.view.settings().reboot_timeout.saturating_sub(left) / 10).clamp(QUICK_POLLS[0], QUICK_POLLS[1]);
                if is_back || self.terminates() { quick } else { SLOW_POLL }
            };
            let is_due = match b.view.facts.answers.get(name) {
                Some((at, Answer::Unfinished)) => b.view.reached(after(*at, pause(at))),
                Some((_, Answer::Throttled(_, until))) => b.view.reached(*until),
                _ => true,
            };
            if is_due {
                let (run, request_id) = (name.to_owned(), request_id.clone());
                b.needs.effects.push(Effect::PollSignal { run, terminate: self.terminates(), request_id });
            }
        } else if self.terminates() && !node.ready && (signal.finished || signal.manual) {
            b.needs.effects.push(Effect::DeleteNode);
        }
        let reason = Reason::Working(if self.terminates() { Working::Terminating } else { Working::Rebooting });
        match (&signal.request_id, &self.request.progress) {
            (Some(id), _) | (None, Some(RequestProgress::Issued(id))) => (RequestProgress::Issued(id.clone()), reason),
            (None, _) if let Some(error) = &signal.error => {
                self.waiting(b.view, Working::ProviderInDoubt(error.clone()).into())
            }
            (None, _) => {
                (RequestProgress::Waiting("the provider has not answered, and is not asked twice".to_owned()), reason)
            }
        }
    }
}
