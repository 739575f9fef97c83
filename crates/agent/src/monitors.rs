//! Runs the built-in monitors as the node's policy sets them.

mod built_in;
mod context;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use haulout_api::fleet_policy::{MonitorMode, Monitors};
use haulout_health::{Ledger, Monitor, MonitorStatus, is_another_boot};
use haulout_monitors::context::MonitorContext;
use strum::VariantArray;
use tokio::time::{Instant, sleep, timeout};

use self::context::AgentContext;
use crate::Handles;
use crate::surroundings::{SETTINGS, stored_settings};

/// The policy usually comes sooner than this, and the wait is then not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(3);
const FIRST_RESPAWN: Duration = Duration::from_secs(1);
const LAST_RESPAWN: Duration = Duration::from_mins(5);

/// Ends only with the store.
pub(crate) async fn run(agent: Handles) {
    let with_task = |monitor| Some((monitor, built_in::task(&agent, monitor)?));
    let (monitors, tasks): (Vec<_>, Vec<_>) = Monitor::VARIANTS.iter().copied().filter_map(with_task).unzip();
    await_settings(&agent, monitors).await;
    futures::future::select_all(tasks).await;
}

/// The kernel log's backlog is judged only once, so the defaults must not get to it before the policy does.
async fn await_settings(agent: &Handles, monitors: Vec<Monitor>) {
    let (mut commits, mut refusal) = (agent.store.subscribe(), agent.surroundings.are_policies_refused.subscribe());
    let stored = async { commits.wait_for(|it| it.ledger.notes::<Monitors>(SETTINGS).is_some()).await.is_ok() };
    let refused = async { refusal.wait_for(|is_refused| *is_refused).await.is_ok() };
    let mut settled = pin!(async {
        tokio::select! { _ = stored => {}, _ = refused => {} }
    });
    if timeout(QUIET_WAIT, &mut settled).await.is_err() {
        let reason = "it waits to learn its FleetPolicy; see that the agent can read those and its Node";
        monitors.into_iter().for_each(|monitor| AgentContext::new(monitor, agent).see_nothing(reason));
        settled.await;
    }
}

/// Runs one monitor, and starts it again whenever its settings change or it panics.
async fn keep<S: Clone + PartialEq, F: Future<Output = ()> + Send + 'static>(
    agent: &Handles,
    monitor: Monitor,
    pick: fn(Monitors) -> S,
    watch: impl Fn(AgentContext, S) -> F,
) {
    let context = AgentContext::new(monitor, agent);
    let read = |all: Monitors| (all.mode(monitor) != MonitorMode::Off).then(|| pick(all));
    let mut commits = agent.store.subscribe();
    let mut delay = FIRST_RESPAWN;
    loop {
        let began = Instant::now();
        let all = stored_settings(&commits.borrow().ledger);
        let longest_silence = built_in::longest_silence(&all, monitor);
        let settings = read(all);
        // A task of its own, so that neither a busy monitor nor its panic takes the others along.
        let mut task = tokio::task::JoinSet::new();
        match settings.clone() {
            Some(settings) => drop(task.spawn(watch(context.clone(), settings))),
            None => {
                retire(agent, &context).await;
                if monitor == Monitor::Gpu {
                    task.spawn(haulout_monitors::gpu::describe(context.clone(), built_in::GPU_PROBE.into()));
                }
            }
        }
        let changed = async { commits.wait_for(|it| read(stored_settings(&it.ledger)) != settings).await.is_ok() };
        let respawn_is_due = async {
            let ended = tokio::select! {
                ended = task.join_next() => ended,
                () = context.watchdog(longest_silence), if settings.is_some() => None,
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
        agent.surroundings.hung.send_if_modified(|hung| hung.remove(&monitor));
        agent.surroundings.unstored.send_if_modified(|unstored| unstored.remove(&monitor).is_some());
        // Its last report may still be queued, and the next run must read the notes that come with it.
        if !goes_on || !agent.store.flush().await {
            return;
        }
    }
}

/// Turning a monitor off says nothing about its faults. Those that a reboot can cure still end with one.
async fn retire(agent: &Handles, context: &AgentContext) {
    context.see(MonitorStatus::OFF);
    let monitor = context.monitor;
    let close = move |ledger: &mut Ledger, boot_id: &str, _| close_earlier_boots(ledger, monitor, boot_id);
    // The store reports a failing disk, and the next start tries again.
    let _ = agent.store.edit(close).await;
}

pub(crate) fn close_earlier_boots(ledger: &mut Ledger, monitor: Monitor, boot_id: &str) {
    let faults = ledger.health().faults.iter().filter(|fault| Monitor::of(&fault.event) == Some(monitor));
    let faults = faults.filter(|fault| fault.event.may_end_with_a_reboot());
    let earlier = faults.filter(|it| is_another_boot(&it.boot_id, boot_id));
    ledger.close(&earlier.map(|fault| fault.id.clone()).collect::<Vec<_>>());
}
