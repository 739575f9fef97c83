//! From an agent's report to the faults that take a node out of service.

use haulout_core::{DrainWish, Fault, Health, Remedy};
use haulout_health::{Action, Overrides};

use crate::node_health::NodeHealthSpec;

pub fn to_health(report: &NodeHealthSpec) -> Health {
    let grave = report.health.faults.iter().filter(|fault| match fault.event.quarantine_overrides {
        Some(Overrides { skip: true, .. }) => false,
        Some(Overrides { force: true, .. }) => true,
        _ => fault.event.is_fatal,
    });
    Health {
        node_uid: report.node_uid.clone(),
        faults: grave.map(|f| (f.id.clone(), to_fault(f, &report.boot_id))).collect(),
    }
}

fn to_fault(fault: &haulout_health::Fault, boot_id: &str) -> Fault {
    let event = &fault.event;
    Fault {
        id: fault.id.clone(),
        boot_id: fault.boot_id.clone(),
        from_earlier_boot: fault.boot_id != boot_id && !fault.boot_id.is_empty() && !boot_id.is_empty(),
        summary: event.summary(),
        remedy: match event.recommended_action {
            Action::None => Remedy::None,
            Action::ComponentReset | Action::RestartVm | Action::RestartBm => Remedy::Reboot,
            _ => Remedy::Manual,
        },
        action: match event.recommended_action {
            Action::Custom => crate::one_line(&event.custom_recommended_action, 64),
            action => action.to_string(),
        },
        drain: match event.drain_overrides {
            Some(Overrides { skip: true, .. }) => DrainWish::Skip,
            Some(Overrides { force: true, .. }) => DrainWish::Immediate,
            _ => DrainWish::ByPolicy,
        },
    }
}
