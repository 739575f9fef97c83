//! Short ways to drive the rollout `base`, and to read what it did to `n0`.

use haulout_planner::*;

use crate::specs::base;
use crate::world::World;

impl World {
    /// Nodes to which `rollout` has just been applied.
    pub fn applying(nodes: usize, rollout: Rollout) -> Self {
        let mut world = Self::new(nodes);
        world.apply(rollout);
        world
    }

    /// Nodes on which `rollout` is complete, with an empty log.
    pub fn having(nodes: usize, rollout: Rollout) -> Self {
        let mut world = Self::new(nodes);
        world.run(rollout);
        assert_eq!(world.status("base"), Status::Complete);
        world.log.clear();
        world
    }

    /// Applies `rollout`, lets all settle, and tells what happened to `n0` meanwhile.
    pub fn run(&mut self, rollout: Rollout) -> Vec<String> {
        self.apply(rollout);
        self.sequel()
    }

    /// Lets all settle, and tells what happened to `n0` meanwhile.
    pub fn sequel(&mut self) -> Vec<String> {
        self.log.clear();
        self.settle();
        self.story("n0").into_iter().map(str::to_owned).collect()
    }

    /// Changes `base` as an annotation or a deletion does.
    pub fn mark(&mut self, change: impl FnOnce(&mut Rollout)) {
        let mut rollout = self.rollout("base").expect("it was applied");
        change(&mut rollout);
        self.annotate(rollout);
    }

    pub fn entries(&self) -> Entries {
        self.node("n0").state.entries_of(&base([]).key).cloned().unwrap_or_default()
    }

    /// Each entry, as in `driver|1.0.0 config complete`.
    pub fn state(&self) -> Vec<String> {
        let line = |(id, entry): (&PackageId, &Entry)| {
            format!("{}|{} {} {}", id.name, id.version, entry.stage, entry.state.as_str())
        };
        self.entries().iter().map(line).collect()
    }

    /// Edits the `nodeState` annotation, as a person would.
    pub fn edit_entries(&mut self, edit: impl FnOnce(&mut Entries)) {
        self.edit("n0", |node| edit(node.state.entries.entry(base([]).key).or_default()));
    }

    pub fn until_running(&mut self, what: &str) {
        self.until(|world| world.count(what) > 0);
        if self.live_pods("n0").iter().any(|pod| pod.is_pending()) {
            self.kubelet("n0");
            self.operate();
        }
    }

    pub fn live_pods(&self, node: &str) -> Vec<&WorkPod> {
        self.facts(node).work_pods.values().map(Box::as_ref).filter(|pod| pod.is_live()).collect()
    }

    /// The most nodes that are cordoned or being worked on at one time, from now until all has settled.
    pub fn most_at_work(&mut self) -> usize {
        let mut most = 0;
        self.operate();
        loop {
            let at_work = |node: &&String| self.is_cordoned(node) || !self.live_pods(node).is_empty();
            most = most.max(self.names().iter().filter(at_work).count());
            if !self.step() {
                return most;
            }
        }
    }
}
