//! Expected answers are model-labelled, from the CEL specification and Go's documentation; neither was run.

mod cel;
mod template;

use haulout_health::{Action, Entity, HealthEvent, Overrides};

fn event() -> HealthEvent {
    HealthEvent {
        version: 1,
        agent: "syslog-health-monitor".into(),
        component_class: "GPU".into(),
        check_name: "SysLogsXIDError".into(),
        is_fatal: true,
        message: "GPU has fallen off the bus".into(),
        recommended_action: Action::RestartVm,
        error_code: vec!["79".into(), "45".into()],
        entities_impacted: vec![Entity::new("PCI", "0000:3b:00")],
        metadata: [("rack".into(), "r7".into())].into(),
        generated_timestamp: Some("2026-08-20T12:00:00.5Z".parse().unwrap()),
        node_name: "gpu-1".into(),
        drain_overrides: Some(Overrides { force: true, skip: false }),
        ..HealthEvent::default()
    }
}

/// Runs on three quarters of the stack that a Tokio worker has, which leaves the rest to the caller.
fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(1536 << 10).spawn(test).unwrap().join().unwrap();
}
