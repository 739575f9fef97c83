//! The model's nodes, jobs and rollout, as the controller is shown them.

use haulout_controller::memory::Cluster;
use haulout_planner::*;

use crate::jobs::Gang;

pub const ROLLOUT: &str = "driver";

pub fn name(node: usize) -> String {
    format!("{node:04}")
}

pub fn number(name: &str) -> usize {
    name.parse().expect("nodes are named by number")
}

pub fn healthy_cluster(nodes: usize, policy: Policy) -> Cluster {
    let mut cluster = Cluster::new(Settings::default());
    cluster.set_policy(&policy.name.clone(), Some(policy));
    for name in (0..nodes).map(name) {
        let (uid, machine, boot_id) = (name.clone(), name.clone(), "0".to_owned());
        let health = Health { node_uid: uid.clone(), ..Health::default() };
        let node = Node { name: name.clone(), uid, machine, boot_id, ready: true, ..Node::default() };
        cluster.edit(&name, |it| (it.facts.node, it.facts.health) = (Some(node), Some(health)));
    }
    cluster
}

/// It reboots every node, and states no budget of its own.
pub fn rollout(release: usize) -> Rollout {
    let version = format!("{release}.0.0");
    let interrupt = Some(Interrupt { kind: InterruptKind::Reboot, ..Interrupt::default() });
    let package = Package { name: ROLLOUT.to_owned(), version: version.clone(), interrupt, ..Package::default() };
    let key = RolloutKey { name: ROLLOUT.to_owned(), ..RolloutKey::default() };
    Rollout { key, revision: version, packages: vec![package], ..Rollout::default() }
}

/// Gives the node one pod of the gang with this number, or none.
pub fn show_gang(facts: &mut Facts, gang: Option<(usize, &Gang)>) {
    let job = gang.map(|(_, gang)| format!("job-{}", gang.job).into());
    facts.occupancy.group = job.clone().filter(|_| gang.is_some_and(|(_, gang)| gang.nodes.len() > 1));
    let pod = gang.map(|(number, gang)| {
        let id = PodId { uid: number.to_string(), ..PodId::default() };
        (id.clone(), Workload { id, job, gone_by: gang.gone_by, ..Workload::default() })
    });
    facts.workloads = Some(pod.into_iter().collect());
}

pub fn killed() -> PodPhase {
    PodPhase::Failed { stage: None, cause: String::new(), killed: true }
}
