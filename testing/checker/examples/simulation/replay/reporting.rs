//! What a machine's kubelet, monitors and people tell Haulout about it.

use haulout_planner::*;
use jiff::Timestamp;

use super::assumptions::Sign;
use super::host::{Host, OpenFault};

pub fn show_host(facts: &mut Facts, host: &Host) {
    let (Some(node), Some(health)) = (&mut facts.node, &mut facts.health) else { return };
    (node.ready, node.is_unreachable, node.not_ready_since) = (host.is_up(), !host.is_up(), host.down_since);
    node.boot_id = host.boots.to_string();
    // Its agent is down with it.
    if !host.is_up() {
        return;
    }
    let gpu = format!("GPU-{}-{}", node.name, host.gpu_swaps);
    health.gpus = [gpu.as_str()].into_iter().collect();
    let faults = host.faults.iter().filter_map(|open| report(open, &gpu, &node.boot_id));
    health.faults = faults.map(|fault| (fault.id.clone(), fault)).collect();
}

fn report(open: &OpenFault, gpu: &str, boot: &str) -> Option<Fault> {
    let (check, action, gpu) = match open.fault.sign {
        Sign::GpuError => ("SysLogsXIDError", RESET_ACTION, Some(gpu)),
        Sign::Degraded => ("GpuPcieWatch", "CONTACT_SUPPORT", Some(gpu)),
        Sign::LinkDown => ("InfiniBandStateCheck", "REPLACE_VM", None),
        Sign::Dead | Sign::Unseen => return None,
    };
    Some(Fault {
        id: format!("{}-{boot}", open.fault.id),
        key: open.fault.id.to_string(),
        check: check.to_owned(),
        summary: check.to_owned(),
        is_fatal: true,
        first_seen: open.shows?,
        boot_id: boot.to_owned(),
        action: action.to_owned(),
        gpu: gpu.map(str::to_owned),
        quarantine: Some(Quarantine::cordon()),
        ..Fault::default()
    })
}

/// People run `haulout rma` when they send the machine for repair, and add `--done` once it has booted again.
pub fn show_rma(facts: &mut Facts, host: &Host, now: Timestamp) {
    let Some(node) = &facts.node else { return };
    facts.user_requests.retain(|_, request| !request.is_finished());
    if facts.user_requests.is_empty() && host.is_away() {
        let name = format!("{}-{}", node.name, now.as_second());
        let spec = UserRequestSpec::HardwareRepair(HardwareRepair { machine: node.machine_id(), ..Default::default() });
        facts.user_requests.insert(ClaimId::HardwareRepair(name.clone()), UserRequest::new(name, now, spec));
    }
    for request in facts.user_requests.values_mut() {
        if let UserRequestSpec::HardwareRepair(repair) = &mut request.spec {
            repair.is_done = !host.is_away();
        }
    }
}
