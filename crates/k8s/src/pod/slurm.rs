//! The state of a Slurm node, which Slinky copies into its worker pod's conditions.

use haulout_planner::SlurmState;
use k8s_openapi::api::core::v1::Pod;

pub fn state(pod: &Pod) -> SlurmState {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let states = conditions.filter(|it| it.status == "True").filter_map(|it| it.type_.strip_prefix("SlurmNodeState"));
    let is = |state| states.clone().any(|it| it == state);
    if is("Allocated") || is("Mixed") || is("Completing") {
        SlurmState::Busy
    } else if is("Down") || is("Idle") && is("Drain") && !is("Undrain") {
        SlurmState::Drained
    } else if is("Idle") {
        SlurmState::Idle
    } else {
        SlurmState::Unknown
    }
}

#[cfg(test)]
#[test]
fn a_node_is_drained_only_once_its_jobs_have_ended_and_it_gets_no_more() {
    let of = |states: &str| {
        let condition = |state| serde_json::json!({"type": format!("SlurmNodeState{state}"), "status": "True"});
        let conditions: Vec<_> = states.split('+').map(condition).collect();
        state(&serde_json::from_value(serde_json::json!({"status": {"conditions": conditions}})).unwrap())
    };
    assert_eq!(["Allocated+Drain", "Mixed", "Idle+Completing+Drain"].map(of), [SlurmState::Busy; 3]);
    assert_eq!(["Idle", "Idle+Drain+Undrain"].map(of), [SlurmState::Idle; 2]);
    assert_eq!(["Idle+Drain", "Down+NotResponding"].map(of), [SlurmState::Drained; 2]);
    assert_eq!(["", "Drain", "Unknown+Drain"].map(of), [SlurmState::Unknown; 3]);
}
