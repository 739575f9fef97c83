//! `FleetPolicy` objects: which version of each is in force, and its breaker's stored state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use haulout_api::fleet_policy::{FleetPolicy, FleetPolicySpec};
use haulout_controller::{Fleet, put};
use jiff::Timestamp;
use kube::ResourceExt;
use tracing::warn;

use crate::fleet_policy::{CompiledPolicy, FleetPolicyExt, StoredBreaker};

#[derive(Default)]
pub struct Pools {
    pools: BTreeMap<String, Pool>,
    /// By the name of the ConfigMap.
    breaker_states: BTreeMap<String, StoredBreaker>,
    /// Policies whose breaker state the fleet has yet to be told of.
    unread: BTreeSet<String>,
}

struct Pool {
    object: FleetPolicy,
    in_force: Option<Arc<CompiledPolicy>>,
    /// Whether that is a version that was good as a whole.
    was_accepted: bool,
    problem: Option<String>,
}

impl Pools {
    pub fn in_force(&self, name: &str) -> Option<&Arc<CompiledPolicy>> {
        self.pools.get(name)?.in_force.as_ref()
    }

    /// Each policy as it is stored, and why that version is refused if it is.
    pub fn objects(&self) -> impl Iterator<Item = (&FleetPolicy, Option<&str>)> {
        self.pools.values().map(|pool| (&pool.object, pool.problem.as_deref()))
    }

    /// The spec in force, if that is a version that was good as a whole.
    pub fn accepted(&self, name: &str) -> Option<&FleetPolicySpec> {
        self.pools.get(name).filter(|pool| pool.was_accepted)?.in_force.as_ref().map(|compiled| &compiled.spec)
    }

    pub fn breaker_state(&self, policy: &str) -> Option<&StoredBreaker> {
        self.breaker_states.get(&StoredBreaker::name(policy))
    }

    /// Says whether what is in force may have changed.
    pub fn set_policy(&mut self, name: &str, object: Option<FleetPolicy>) -> bool {
        let earlier =
            self.pools.remove(name).filter(|pool| Some(pool.object.uid()) == object.as_ref().map(ResourceExt::uid));
        if earlier.is_none() {
            self.unread.insert(name.to_owned());
        }
        let Some(object) = object else { return true };
        let (pool, has_changed) = match earlier {
            Some(earlier) if earlier.object.spec == object.spec => (Pool { object, ..earlier }, false),
            earlier => {
                let (compiled, problem) = match object.compile() {
                    Ok(compiled) => (Some(Arc::new(compiled)), None),
                    Err(problem) => {
                        warn!(policy = name, problem, "refused this version of the FleetPolicy");
                        let remembered = earlier.filter(|pool| pool.was_accepted).and_then(|pool| pool.in_force);
                        (remembered.or_else(|| object.as_accepted()?.compile().ok().map(Arc::new)), Some(problem))
                    }
                };
                let was_accepted = compiled.is_some();
                let in_force = compiled.or_else(|| object.as_budget_only().map(Arc::new));
                (Pool { object, in_force, was_accepted, problem }, true)
            }
        };
        self.pools.insert(name.to_owned(), pool);
        has_changed
    }

    pub fn set_breaker_state(&mut self, name: &str, breaker_state: Option<StoredBreaker>) {
        put(&mut self.breaker_states, name.to_owned(), breaker_state);
        self.unread.extend(self.pools.keys().filter(|policy| StoredBreaker::name(policy) == name).cloned());
    }

    /// Tells the fleet of every breaker state that was set or reset.
    pub fn flush(&mut self, fleet: &mut Fleet, now: Timestamp) {
        for policy in std::mem::take(&mut self.unread) {
            let breaker = StoredBreaker::read(self.breaker_state(&policy), fleet.breaker(&policy), now);
            fleet.set_breaker(&policy, self.pools.contains_key(&policy).then_some(breaker));
        }
    }
}
