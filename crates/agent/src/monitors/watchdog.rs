//! Notices a monitor that has hung. The agent's probe then fails, so the kubelet starts it again.

use std::time::Duration;

use haulout_api::fleet_policy::Monitors;
use haulout_health::Monitor;
use tokio::time::timeout;

use super::context::AgentContext;

/// Beyond the waits that a monitor's settings allow it.
const MARGIN: Duration = Duration::from_mins(2);

/// The longest that a working monitor goes without saying whether it can see.
pub(super) fn longest_silence(settings: &Monitors, monitor: Monitor) -> Duration {
    let waits = match monitor {
        Monitor::Gpu => {
            settings.gpu.times().map(|it| 2 * (it.interval + it.timeout) + haulout_monitors::gpu::LONGEST_COLD_REST)
        }
        Monitor::Nic => settings.nic.settings().map(|it| (it.interval + it.read_timeout).unsigned_abs()),
        _ => Ok(Duration::ZERO),
    };
    waits.unwrap_or_default() + MARGIN
}

/// Never returns.
pub(super) async fn watch(context: &AgentContext, longest_silence: Duration) {
    let hung = &context.agent.surroundings.hung;
    loop {
        if timeout(longest_silence, context.has_spoken.notified()).await.is_ok() {
            hung.send_if_modified(|hung| hung.remove(&context.monitor));
        } else if hung.send_if_modified(|hung| hung.insert(context.monitor)) {
            context
                .agent
                .surroundings
                .see(context.monitor, context.blindness("it has hung, so the agent will be started again"));
        }
    }
}
