//! Break-fix in full. Each test runs its scenarios side by side, on nodes and under policies of their own.

mod breaker;
mod cancelling;
mod delegates;
mod machines;
mod moving;
mod noise;
mod notifications;
mod policies;
mod providers;
mod repairs;
mod resets;
mod rules;

use anyhow::Result;
use haulout_sandbox::manifests;
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};

use crate::harness::{Cluster, STATE_LABEL, with};

const GPU_RESET: Kind = Kind::new("janitor.dgxc.nvidia.com/v1alpha1", "GPUReset");
const GPUS: [&str; 2] = ["GPU-0f3c1111-2222-3333-4444-555566667777", "GPU-9a8b1111-2222-3333-4444-555566667777"];

/// The edits that make the usual fault ask for a reset of the first GPU.
fn needs_reset() -> Value {
    let entities = json!([{"entityType": "GPU_UUID", "entityValue": GPUS[0]}]);
    json!({"errorCode": ["119"], "recommendedAction": "COMPONENT_RESET", "entitiesImpacted": entities})
}

/// A node's taints as kubectl writes them, sorted, without those of Kubernetes itself.
fn taints(node: &Object) -> Vec<String> {
    let all = node.items("/spec/taints").iter().cloned().map(Object::from);
    let ours = all.filter(|taint| !taint.text("/key").starts_with("node.kubernetes.io/"));
    let mut taints: Vec<_> =
        ours.map(|it| format!("{}={}:{}", it.text("/key"), it.text("/value"), it.text("/effect"))).collect();
    taints.sort();
    taints
}

/// The kind and outcome of each of an incident's repairs.
fn repairs(incident: &Object) -> Vec<[&str; 2]> {
    let repairs = incident.items("/status/repairs").iter();
    repairs.map(|repair| ["kind", "outcome"].map(|field| repair[field].as_str().unwrap_or_default())).collect()
}

impl Cluster {
    /// Applies a `FleetPolicy`, and waits until it is in force.
    async fn enact(&self, name: &str, nodes: &[&str], max_unavailable: usize, faults: Value) -> Result<()> {
        let spec =
            json!({"nodeSelector": manifests::nodes(nodes), "maxUnavailable": max_unavailable, "faults": faults});
        self.apply_spec(Kind::FLEET_POLICY, name, spec).await?;
        self.until_accepted(name).await
    }

    /// The same for one node, after which the policy is named.
    async fn enact_for(&self, node: &str, faults: Value) -> Result<()> {
        self.enact(node, &[node], 1, faults).await
    }

    /// Waits until a condition about the policy's present spec has `status`, and returns its message.
    async fn until_policy(&self, name: &str, condition: &str, status: &str) -> Result<String> {
        let holds = |it: &Object| it.condition_text(condition, "status") == status && it.is_observed();
        let policy = self.until_object(Kind::FLEET_POLICY, name, &format!("has {condition}={status}"), holds).await?;
        Ok(policy.condition_text(condition, "message").to_owned())
    }

    /// Waits until one of a node's incidents is in `phase`, with `text` in its message.
    async fn until_saying(&self, node: &str, phase: &str, text: &str) -> Result<Object> {
        let is_it = |it: &Object| it.phase() == phase && it.text("/status/message").contains(text);
        self.until_any(Kind::INCIDENT, node, &format!("is {phase}, and says {text:?}"), is_it).await
    }

    async fn until_phase(&self, incident: &Object, phase: &str) -> Result<Object> {
        self.until_in_phase(Kind::INCIDENT, incident.name(), phase).await
    }

    async fn until_state(&self, node: &str, state: &str) -> Result<Object> {
        self.until_node(node, &format!("is {state}"), |it| it.label(STATE_LABEL) == Some(state)).await
    }

    /// Waits until there is an object of this kind for the node.
    async fn until_made(&self, kind: Kind, node: &str) -> Result<Object> {
        self.wait_for(&format!("there is a {kind} for {node}"), async || Ok(self.about(kind, node).await?.pop())).await
    }

    /// Waits until a node is in service, with none of a quarantine's marks.
    async fn until_unmarked(&self, node: &str) -> Result<Object> {
        let is_clean = |it: &Object| it.is_released() && taints(it).is_empty();
        self.until_node(node, "is in service, with no marks", is_clean).await
    }

    /// Reports a node healthy, and waits until it is released and its incidents are closed.
    async fn recover(&self, node: &str) -> Result<Object> {
        self.report_recovery(node).await?;
        let is_closed = |incident: &Object| !incident.text("/status/completionTime").is_empty();
        let are_closed = async || Ok(self.about(Kind::INCIDENT, node).await?.iter().all(is_closed));
        self.until(&format!("the incidents on {node} are closed"), are_closed).await?;
        self.until_unmarked(node).await
    }

    /// Starts a workload that says which GPU it holds.
    async fn run_on_gpu(&self, namespace: &'static str, name: &str, node: &str, gpu: &str) -> Result<()> {
        let mut pod = manifests::workload(name, node);
        let devices = json!({"devices": {"nvidia.com/gpu": [gpu]}}).to_string();
        pod["metadata"]["namespace"] = namespace.into();
        pod["metadata"]["annotations"] = json!({"dgxc.nvidia.com/devices": devices});
        self.apply(&pod).await?;
        self.until_is(Kind::WORKLOAD.within(namespace), name, "Ready").await.map(drop)
    }

    /// Sets a condition as another controller would, leaving the rest alone.
    async fn set_condition(&self, object: &Object, condition: &str, status: &str) -> Result<()> {
        let metadata = json!({"name": object.name(), "namespace": object.namespace()});
        let conditions = json!([{
            "type": condition,
            "status": status,
            "reason": "Outside",
            "message": "as the other system says",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let manifest = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
        let file = self.file(object.name(), with(manifest, json!({"status": {"conditions": conditions}})))?;
        self.kubectl(&format!("apply --server-side --force-conflicts --subresource=status -f {file}")).await.map(drop)
    }
}
