//! Findings as the health events that NVSentinel's syslog monitor sends, so that users' rules and alerts match.

use haulout_api::fleet_policy::KernelLogMonitor;
use haulout_health::{Action, Entity, HealthEvent, Monitor, Strategy};

use super::hardware::Hardware;
use crate::kernel_log::{Address, Finding, Kind};

pub(super) const XID: &str = KernelLogMonitor::CHECKS[0];
const SXID: &str = KernelLogMonitor::CHECKS[1];
const FALLEN_OFF: &str = KernelLogMonitor::CHECKS[2];
const NIC: &str = KernelLogMonitor::NIC_CHECK;
pub(super) const GPU_DRIVER: &str = KernelLogMonitor::CHECKS[4];
const HOST: &str = KernelLogMonitor::CHECKS[5];

/// It ends every fault of `check`.
pub(super) fn healthy(check: &str) -> HealthEvent {
    let mut event = HealthEvent {
        version: 1,
        agent: "syslog-health-monitor".to_owned(),
        component_class: match check {
            NIC => "NIC",
            HOST => "Host",
            _ => "GPU",
        }
        .to_owned(),
        check_name: check.to_owned(),
        is_healthy: true,
        message: "No Health Failures".to_owned(),
        processing_strategy: Strategy::ExecuteRemediation,
        ..HealthEvent::default()
    };
    Monitor::KernelLog.sign(&mut event);
    event
}

/// It ends `fault`, and leaves other parts and codes alone.
pub(super) fn recovery(fault: &HealthEvent) -> HealthEvent {
    let (entities_impacted, error_code) = (fault.entities_impacted.clone(), fault.error_code.clone());
    HealthEvent { entities_impacted, error_code, ..healthy(&fault.check_name) }
}

pub(super) fn fault(finding: Finding, settings: &KernelLogMonitor, hardware: &Hardware) -> HealthEvent {
    let row = finding.row();
    let Finding { kind, number, code, address, uuid, mut parts, mut action, message, .. } = finding;
    let pci = |address: Address| Entity::new("PCI", address.to_string());
    let (check, entities) = match kind {
        Kind::Xid => {
            let by_number = || settings.xid_actions.get(&number?.to_string());
            action = settings.xid_actions.get(&code).or_else(by_number).copied().unwrap_or(action);
            // The file outlives a boot, and so the exchange of a GPU. The log is of this boot.
            let listed = address.and_then(|address| hardware.gpu_at(address)).map(|gpu| &gpu.uuid);
            let uuid = uuid.as_ref().or(listed);
            // A reset needs the GPU's pods found, which takes what writes the file.
            if action == Action::ComponentReset && (listed.is_none() || listed != uuid) {
                action = Action::RestartVm;
            }
            (XID, [gpu(address, uuid.map(String::as_str)), parts].concat())
        }
        Kind::Sxid => {
            let link = parts.iter().find(|it| it.entity_type == "NVLINK").and_then(|it| it.entity_value.parse().ok());
            let far_end = address.zip(link).and_then(|(switch, link)| hardware.gpu_behind(switch, link));
            let after_switch = parts.iter().take_while(|it| it.entity_type == "NVSWITCH").count();
            parts.splice(after_switch..after_switch, address.map(pci));
            if let Some(gpu) = far_end {
                parts.extend([Entity::new("GPU", gpu.gpu_id.to_string()), Entity::new("GPU_UUID", &gpu.uuid)]);
            }
            (SXID, parts)
        }
        Kind::FellOffBus => (FALLEN_OFF, address.map(pci).into_iter().chain(parts).collect()),
        Kind::GpuDriver => (GPU_DRIVER, gpu(address, None)),
        Kind::Host => (HOST, address.map(pci).into_iter().chain(parts).collect()),
        Kind::Nic => {
            let name = address.and_then(|address| hardware.nic_at(address));
            (NIC, name.map(|name| Entity::new("NIC", name)).into_iter().collect())
        }
    };
    let serial = hardware.chassis_serial().filter(|_| number.is_some());
    let mut event = unhealthy(check, code, action, entities, message);
    event.is_fatal &= row.is_none_or(|row| row.is_fatal);
    event.metadata.extend(serial.map(|serial| ("chassis_serial".to_owned(), serial.to_owned())));
    event
}

pub(super) fn reset(address: Option<Address>, uuid: &str, succeeded: bool, message: String) -> HealthEvent {
    let entities_impacted = gpu(address, Some(uuid));
    match succeeded {
        true => HealthEvent { entities_impacted, message, ..healthy(XID) },
        false => unhealthy(XID, "GPU_RESET_FAILURE".to_owned(), Action::RestartVm, entities_impacted, message),
    }
}

fn unhealthy(check: &str, code: String, action: Action, entities: Vec<Entity>, message: String) -> HealthEvent {
    HealthEvent {
        is_healthy: false,
        is_fatal: action != Action::None,
        recommended_action: action,
        error_code: vec![code],
        entities_impacted: entities,
        message,
        ..healthy(check)
    }
}

fn gpu(address: Option<Address>, uuid: Option<&str>) -> Vec<Entity> {
    let pci = address.map(|address| Entity::new("PCI", address.slot().to_string()));
    pci.into_iter().chain(uuid.map(|uuid| Entity::new("GPU_UUID", uuid))).collect()
}
