//! Runs the built-in monitors as the node's policy sets them.

mod context;
#[cfg(test)]
mod tests;
mod watchdog;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::{MonitorMode, Monitors};
use haulout_health::{Ledger, Monitor, MonitorStatus};
use haulout_monitors::context::{Host, MonitorContext};
use tokio::time::{Instant, sleep, timeout};

use self::context::AgentContext;
use crate::boot::Boot;
use crate::store::Store;
use crate::surroundings::{SETTINGS, Surroundings};

/// The policy usually comes sooner than this, and the wait is then not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(3);
const FIRST_RESPAWN: Duration = Duration::from_secs(1);
const LAST_RESPAWN: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(crate) struct Supervisor {
    pub host: Arc<Host>,
    pub gpu: Arc<haulout_monitors::gpu::Setup>,
    pub boot: Arc<Boot>,
    pub store: Store,
    pub surroundings: Surroundings,
}

impl Supervisor {
    /// Ends only with the store.
    pub async fn run(self) {
        self.await_settings().await;
        let watch_gpus = |context, settings| haulout_monitors::gpu::watch(context, settings, (*self.gpu).clone());
        tokio::select! {
            () = self.keep(Monitor::KernelLog, |it| it.kernel_log, haulout_monitors::kernel_log::watch) => {}
            () = self.keep(Monitor::Gpu, |it| it.gpu, watch_gpus) => {}
            () = self.keep(Monitor::Nic, |it| it.nic, haulout_monitors::nic::watch) => {}
        }
    }

    /// The kernel log's backlog is judged only once, so the defaults must not get to it before the policy does.
    async fn await_settings(&self) {
        let (mut commits, mut refusal) = (self.store.subscribe(), self.surroundings.are_policies_refused.subscribe());
        let stored = async { commits.wait_for(|it| it.ledger.notes::<Monitors>(SETTINGS).is_some()).await.is_ok() };
        let refused = async { refusal.wait_for(|is_refused| *is_refused).await.is_ok() };
        let mut settled = pin!(async {
            tokio::select! { _ = stored => {}, _ = refused => {} }
        });
        if timeout(QUIET_WAIT, &mut settled).await.is_err() {
            for monitor in [Monitor::KernelLog, Monitor::Gpu, Monitor::Nic] {
                let context = AgentContext::new(monitor, self);
                context
                    .see_nothing("it waits to learn its FleetPolicy; see that the agent can read those and its Node");
            }
            settled.await;
        }
    }

    /// Runs one monitor, and starts it again whenever its settings change or it panics.
    async fn keep<S: Clone + PartialEq, F: Future<Output = ()> + Send + 'static>(
        &self,
        monitor: Monitor,
        pick: fn(Monitors) -> S,
        watch: impl Fn(AgentContext, S) -> F,
    ) {
        let context = AgentContext::new(monitor, self);
        let read = |ledger: &Ledger| {
            let all: Monitors = ledger.notes(SETTINGS).unwrap_or_default();
            (all.mode(monitor) != MonitorMode::Off).then(|| pick(all))
        };
        let mut commits = self.store.subscribe();
        let mut delay = FIRST_RESPAWN;
        loop {
            let began = Instant::now();
            let settings = read(&commits.borrow().ledger);
            let all = commits.borrow().ledger.notes(SETTINGS).unwrap_or_default();
            let longest_silence = watchdog::longest_silence(&all, monitor);
            // A task of its own, so that neither a busy monitor nor its panic takes the others along.
            let mut task = tokio::task::JoinSet::new();
            match settings.clone() {
                Some(settings) => drop(task.spawn(watch(context.clone(), settings))),
                None => {
                    self.retire(&context).await;
                    if monitor == Monitor::Gpu {
                        task.spawn(haulout_monitors::gpu::describe(context.clone(), (*self.gpu).clone()));
                    }
                }
            }
            let changed = async { commits.wait_for(|it| read(&it.ledger) != settings).await.is_ok() };
            let respawn_is_due = async {
                let ended = tokio::select! {
                    ended = task.join_next() => ended,
                    () = watchdog::watch(&context, longest_silence), if settings.is_some() => None,
                };
                let Some(Err(error)) = ended else { return std::future::pending::<()>().await };
                if settings.is_some() {
                    context.see_nothing(&format!("it failed ({error}) and will be started again; report this"));
                }
                if began.elapsed() > LAST_RESPAWN {
                    delay = FIRST_RESPAWN;
                }
                sleep(delay).await;
                delay = LAST_RESPAWN.min(delay * 2);
            };
            let goes_on = tokio::select! { open = changed => open, () = respawn_is_due => true };
            task.shutdown().await;
            self.surroundings.hung.send_if_modified(|hung| hung.remove(&monitor));
            // Its last report may still be queued, and the next run must read the notes that come with it.
            if !goes_on || matches!(self.store.edit(|_, _, _| ()).await, Err(crate::store::Error::Closed)) {
                return;
            }
        }
    }

    /// Turning a monitor off says nothing about its faults. Those that a reboot can cure still end with one.
    async fn retire(&self, context: &AgentContext) {
        context.see(MonitorStatus::OFF);
        let monitor = context.monitor;
        let close = move |ledger: &mut Ledger, boot_id: &str, _| close_earlier_boots(ledger, monitor, boot_id);
        // The store reports a failing disk, and the next start tries again.
        let _ = self.store.edit(close).await;
    }
}

pub(crate) fn close_earlier_boots(ledger: &mut Ledger, monitor: Monitor, boot_id: &str) {
    let faults = ledger.health().faults.iter().filter(|fault| Monitor::of(&fault.event) == Some(monitor));
    let faults = faults.filter(|fault| fault.event.may_end_with_a_reboot());
    let earlier = faults.filter(|it| !boot_id.is_empty() && !it.boot_id.is_empty() && it.boot_id != boot_id);
    ledger.close(&earlier.map(|fault| fault.id.clone()).collect::<Vec<_>>());
}
