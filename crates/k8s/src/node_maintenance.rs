//! Between a `NodeMaintenance` and the planner's view of it. Requestors read the reason of its `Ready` condition.

use haulout_api::NodeMaintenance;
use haulout_api::node_maintenance::{DrainStatus, FINALIZER, NodeMaintenanceSpec};
use haulout_controller::Decision;
use haulout_health::text::one_line;
use haulout_planner::{
    Blocker, ClaimId, Eviction, Maintenance, MaintenanceDrain, NameRegex, Node, Selector, UserRequest,
    UserRequestPhase, UserRequestSpec,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, OwnerReference};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::condition::{self, Conditions, truth};
use crate::user_request::UserRequestObject;
use crate::{keys, requester, selector};

const READY: &str = "Ready";
/// Both a requestor's condition, and the reason that answers it.
const REQUESTOR_FAILED: &str = "RequestorFailed";
const CANCELLED: &str = "Cancelled";
/// All but the last are the maintenance operator's own.
const REASONS: [(UserRequestPhase, &str); 6] = [
    (UserRequestPhase::Waiting, "Pending"),
    (UserRequestPhase::Running, "WaitForPodCompletion"),
    (UserRequestPhase::Draining, "Draining"),
    (UserRequestPhase::Held, READY),
    (UserRequestPhase::Held, REQUESTOR_FAILED),
    (UserRequestPhase::Cancelled, CANCELLED),
];
const MAX_FILTERS: usize = 64;

fn find<'a>(object: &'a NodeMaintenance, kind: &str) -> Option<&'a Condition> {
    object.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == kind)
}

fn has_failed(object: &NodeMaintenance) -> bool {
    find(object, REQUESTOR_FAILED).is_some_and(|condition| condition.status == "True")
}

fn has_finalizer(object: &NodeMaintenance) -> bool {
    object.finalizers().iter().any(|name| name == FINALIZER)
}

fn pods(field: &str, text: &str) -> Result<Selector, String> {
    let parsed = selector::parse(text).map_err(|error| format!("{field}: {error}"))?;
    selector::convert(field, parsed.as_ref())
}

fn drain(spec: &NodeMaintenanceSpec) -> Result<MaintenanceDrain, String> {
    let awaited = spec.wait_for_pod_completion.as_ref().map(|wait| {
        let limit = (wait.timeout_seconds > 0).then(|| SignedDuration::from_secs(wait.timeout_seconds.into()));
        pods("waitForPodCompletion.podSelector", &wait.pod_selector).map(|pods| (pods, limit))
    });
    let eviction = spec.drain_spec.as_ref().map(|drain| {
        if drain.pod_eviction_filters.len() > MAX_FILTERS {
            return Err(format!("drainSpec.podEvictionFilters has more than {MAX_FILTERS} entries"));
        }
        let patterns = drain.pod_eviction_filters.iter().filter_map(|filter| filter.by_resource_name_regex.as_deref());
        let resources = patterns.map(NameRegex::matching).collect::<Result<_, _>>();
        Ok(Eviction {
            pods: pods("drainSpec.podSelector", &drain.pod_selector)?,
            resources: resources.map_err(|error| format!("drainSpec.podEvictionFilters: {error}"))?,
            gpu_pods_only: false,
            force: drain.force,
            delete_empty_dir: drain.delete_empty_dir,
        })
    });
    Ok(MaintenanceDrain { awaited: awaited.transpose()?, eviction: eviction.transpose()? })
}

/// The patch that gives the object the finalizer, or takes it away once it has ended. `None` if it needs none.
///
/// The Node becomes an owner, so that the request goes with it.
pub fn finalizer_patch(object: &NodeMaintenance, phase: UserRequestPhase, node: Option<&Node>) -> Option<Value> {
    let is_wanted = !phase.is_final();
    if has_finalizer(object) == is_wanted {
        return None;
    }
    let others = object.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
    let mut owners = object.owner_references().to_vec();
    let owner = node.filter(|node| is_wanted && owners.iter().all(|it| it.uid != node.uid));
    owners.extend(owner.map(|node| OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Node".to_owned(),
        name: node.name.clone(),
        uid: node.uid.clone(),
        ..OwnerReference::default()
    }));
    let finalizers: Vec<_> = others.chain(is_wanted.then_some(FINALIZER)).collect();
    let version = object.resource_version();
    Some(json!({"metadata": {"resourceVersion": version, "finalizers": finalizers, "ownerReferences": owners}}))
}

impl UserRequestObject for NodeMaintenance {
    fn claim(&self) -> ClaimId {
        ClaimId::Maintenance(format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any()))
    }

    fn to_user_requests(&self) -> Vec<(String, UserRequest)> {
        let (drain, is_deleted) = (drain(&self.spec), self.metadata.deletion_timestamp.is_some());
        let spec = Maintenance {
            requestor: one_line(&self.spec.requestor_id, keys::USER_LIMIT),
            problem: drain.as_ref().err().map(|problem| one_line(problem, 300)),
            drain: drain.unwrap_or_default(),
            is_deleted,
            is_shared: !self.spec.additional_requestors.is_empty(),
            has_failed: has_failed(self),
        };
        let shown = match find(self, READY) {
            _ if is_deleted && !has_finalizer(self) => Some((UserRequestPhase::Succeeded, String::new())),
            // Its finalizer has yet to go.
            Some(ready) if has_finalizer(self) && ready.reason == CANCELLED => None,
            ready => ready.and_then(|ready| {
                let (phase, _) = REASONS.into_iter().find(|(_, reason)| *reason == ready.reason)?;
                Some((phase, ready.message.clone()))
            }),
        };
        let created = self.creation_timestamp().map(|time| time.0).unwrap_or_default();
        let new = UserRequest::new(self.uid().unwrap_or_default(), created, UserRequestSpec::Maintenance(spec.into()));
        vec![(self.spec.node_name.clone(), UserRequest { requested_by: requester::of(&self.metadata), shown, ..new })]
    }

    fn record(&mut self, _: &str, phase: UserRequestPhase, message: String, now: Timestamp) {
        let Some((_, reason)) = REASONS.into_iter().find(|it| it.0 == phase) else { return };
        let reason = if reason == READY && has_failed(self) { REQUESTOR_FAILED } else { reason };
        let (generation, status) = (self.metadata.generation, self.status.get_or_insert_default());
        let conditions = Conditions { earlier: &status.conditions, generation, now };
        let ready = conditions.make(READY, truth(reason == READY), reason, message);
        condition::set(&mut status.conditions, ready);
    }

    fn bind(&mut self, Decision { facts, plan, .. }: &Decision) {
        let blockers = plan.reasons.get(&self.claim()).map(|reason| reason.blockers()).unwrap_or_default();
        let named = |is_such: &dyn Fn(&Blocker) -> bool| {
            blockers.iter().filter(|it| is_such(it)).map(|it| it.pod.to_string()).collect::<Vec<_>>()
        };
        let is_ready = find(self, READY).is_some_and(|ready| ready.status == "True");
        let (drains, status) = (self.spec.drain_spec.is_some(), self.status.get_or_insert_default());
        status.wait_for_completion = named(&|it| it.obstacle.is_protection());
        let left = named(&|it| !it.obstacle.is_protection());
        if drains && (is_ready || !left.is_empty()) {
            let earlier = status.drain.take().unwrap_or_default();
            let eviction_pods = earlier.eviction_pods.max(left.len());
            status.drain = Some(DrainStatus {
                total_pods: earlier.total_pods.max(facts.workloads.as_ref().map_or(0, |pods| pods.len())),
                eviction_pods,
                drain_progress: 100 - left.len() * 100 / eviction_pods.max(1),
                wait_for_eviction: left,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec_of(mut spec: Value) -> Maintenance {
        spec["nodeName"] = json!("gpu-1");
        let object: NodeMaintenance = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let UserRequestSpec::Maintenance(spec) = object.to_user_requests().remove(0).1.spec else { panic!() };
        *spec
    }

    #[test]
    fn a_request_that_cannot_be_read_names_its_field_and_evicts_nothing() {
        let cases = [
            (json!({"drainSpec": {"podSelector": "a b"}}), "drainSpec.podSelector"),
            (json!({"drainSpec": {"podEvictionFilters": [{"byResourceNameRegex": "("}]}}), "podEvictionFilters"),
            (json!({"waitForPodCompletion": {"podSelector": "a>1"}, "drainSpec": {}}), "waitForPodCompletion"),
        ];
        for (spec, field) in cases {
            let read = spec_of(spec);
            assert!(read.problem.as_ref().is_some_and(|it| it.contains(field)) && read.drain.eviction.is_none());
        }
        assert_eq!(spec_of(json!({"drainSpec": {}})).drain.eviction, Some(Eviction::default()));
    }
}
