//! The [`Cache`] for objects that are in the planner's terms already.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_planner::{
    Fault, Health, Node, Policy, Quarantine, REBOOT_ACTION, Reason, Rollout, Status, TEST_CHECK, TestFault,
};
use jiff::Timestamp;

use crate::{Cache, Decision, Fleet, Key, Kind};

/// The status that a Node shows for each rollout.
pub type Statuses = BTreeMap<String, Status>;

#[derive(Clone, Debug, Hash)]
pub enum Stored {
    Node(Box<Node>, Statuses),
    Health(Health),
    Report(BTreeSet<String>),
    Rollout(Arc<Rollout>),
    Policy(Box<Policy>),
}

#[derive(Clone, Default, Hash)]
pub struct MemoryCache {
    nodes: BTreeMap<String, Arc<Cached>>,
}

#[derive(Clone, Default, Hash)]
struct Cached {
    statuses: Statuses,
    health: Option<Health>,
    cleared: BTreeSet<String>,
    /// Those that tests have raised, which are in the Node.
    tested: Vec<Fault>,
}

#[derive(Clone, Debug, Hash)]
pub struct Snapshot {
    /// As the plan calls for them.
    pub statuses: Statuses,
    needs_patch: bool,
}

fn to_fault((test, fault, cause): (&String, &TestFault, &str)) -> Fault {
    Fault {
        id: fault.id(test),
        key: test.to_owned(),
        check: TEST_CHECK.to_owned(),
        is_fatal: true,
        first_seen: fault.since,
        boot_id: fault.boot.clone(),
        from_elsewhere: true,
        summary: format!("{TEST_CHECK}: {cause}"),
        action: REBOOT_ACTION.to_owned(),
        quarantine: Some(Quarantine::cordon()),
        ..Fault::default()
    }
}

impl Cache for MemoryCache {
    type Object = Stored;
    type Snapshot = Snapshot;

    fn set(&mut self, Key { kind, name }: &Key, object: Option<Stored>, fleet: &mut Fleet) {
        let mut edit = |edit: &mut dyn FnMut(&mut Cached)| {
            let cached = Arc::make_mut(self.nodes.entry(name.clone()).or_default());
            edit(cached);
            let mut health = cached.health.clone();
            if let Some(Health { faults, .. }) = &mut health {
                faults.retain(|id, _| !cached.cleared.contains(id));
                faults.extend(cached.tested.iter().map(|fault| (fault.id.clone(), fault.clone())));
            }
            fleet.observe(name, |facts| facts.health = health);
        };
        match (object, kind) {
            (Some(Stored::Node(node, statuses)), _) => {
                let tested = || node.state.record.test_faults().map(to_fault).collect();
                edit(&mut |cached| (cached.statuses, cached.tested) = (statuses.clone(), tested()));
                fleet.set_node(name, Some(*node));
            }
            (Some(Stored::Health(health)), _) => edit(&mut |cached| cached.health = Some(health.clone())),
            (Some(Stored::Report(cleared)), _) => edit(&mut |cached| cached.cleared.clone_from(&cleared)),
            (Some(Stored::Rollout(rollout)), _) => fleet.set_rollout(name, Some(Arc::unwrap_or_clone(rollout))),
            (Some(Stored::Policy(policy)), _) => fleet.set_policy(name, Some(*policy)),
            (None, Kind::Node) => fleet.set_node(name, None),
            (None, Kind::Health) => edit(&mut |cached| cached.health = None),
            (None, Kind::Report) => edit(&mut |cached| cached.cleared.clear()),
            (None, Kind::Rollout(_)) => fleet.set_rollout(name, None),
            (None, _) => fleet.set_policy(name, None),
        }
    }

    fn flush(&mut self, _: &mut Fleet, _: Timestamp) {}

    fn snapshot(&self, Decision { node, facts, plan, .. }: &Decision) -> Snapshot {
        let stored = self.nodes.get(node).map(|cached| cached.statuses.clone()).unwrap_or_default();
        let mut statuses = stored.clone();
        for (name, rollout) in &facts.config.rollouts {
            match plan.reasons.get(&rollout.claim()) {
                None | Some(&Reason::COMPLETE) if rollout.deleting => _ = statuses.remove(name),
                Some(reason) => _ = statuses.insert(name.clone(), reason.status()),
                None => {}
            }
        }
        let node = facts.node.as_ref().filter(|node| node.unreadable_record.is_none());
        Snapshot { needs_patch: node.is_some_and(|node| node.state != plan.state || statuses != stored), statuses }
    }

    fn needs_patch(snapshot: &Snapshot) -> bool {
        snapshot.needs_patch
    }
}
