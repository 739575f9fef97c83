//! A policy with its expressions and templates compiled, and the resources that it makes.

use std::collections::BTreeMap;

use easy_ext::ext;
use haulout_api::fleet_policy::{FleetPolicy, FleetPolicySpec};
use haulout_api::node_health::node_owner;
use haulout_health::HealthEvent;
use haulout_health::text::one_line;
use haulout_planner::{self as planner, Node, PodId, RepairOrder, Repairer, RequestKind, Resource};
use haulout_rules::{DrainValues, RepairValues, Template};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use super::convert::to_policy;
use super::{Judge, monitors};
use crate::{governing, keys, request};

#[derive(Clone, Debug)]
pub struct CompiledPolicy {
    pub spec: FleetPolicySpec,
    pub policy: planner::Policy,
    pub judge: Judge,
    repair_templates: BTreeMap<String, Template>,
    drain_template: Option<Template>,
}

#[ext(FleetPolicyExt)]
impl FleetPolicy {
    pub fn compile(&self) -> Result<CompiledPolicy, String> {
        let (faults, custom_drain) = (&self.spec.faults, self.spec.faults.drain.custom.as_ref());
        let parse =
            |field: &str, text| Template::parse(text).map_err(|error| format!("faults.{field}.template: {error}"));
        let templates = faults.repair.actions.iter().flatten().filter_map(|(name, action)| {
            let template = parse(&format!("repair.actions.{}", one_line(name, 64)), action.template.as_deref()?);
            Some(template.map(|template| (name.clone(), template)))
        });
        governing::dedup(self)?;
        monitors::check(&self.spec.monitors)?;
        let longest_key = format!("{}uncordon-timestamp", faults.label_prefix.as_deref().unwrap_or_default());
        super::judge::check_mark("faults.labelPrefix", &longest_key, "")?;
        Ok(CompiledPolicy {
            policy: to_policy(self)?,
            judge: Judge::new(faults)?,
            repair_templates: templates.collect::<Result<_, _>>()?,
            drain_template: custom_drain.map(|custom| parse("drain.custom", &custom.template)).transpose()?,
            spec: self.spec.clone(),
        })
    }

    /// For a policy that has never been good: its budget holds, and its faults are only observed. If its limits on
    /// rollouts cannot be read either, it is frozen, which is the one reading that cannot go against them.
    pub fn as_budget_only(&self) -> Option<CompiledPolicy> {
        let compile = |spec| Self { spec, metadata: self.metadata.clone(), status: None }.compile().ok();
        let spec = FleetPolicySpec { faults: Default::default(), monitors: Default::default(), ..self.spec.clone() };
        compile(spec).or_else(|| {
            let FleetPolicySpec { node_selector, max_unavailable, .. } = &self.spec;
            let bare = serde_json::json!({"nodeSelector": node_selector, "maxUnavailable": max_unavailable});
            let mut compiled = compile(serde_json::from_value(bare).ok()?)?;
            let freeze = planner::Freeze {
                from: Timestamp::MIN,
                until: Timestamp::MAX,
                reason: "its spec is refused".to_owned(),
            };
            compiled.policy.calendar = Some(planner::Calendar {
                zone: TimeZone::UTC,
                windows: Vec::new(),
                freezes: vec![freeze],
                binds_repairs: false,
            });
            Some(compiled)
        })
    }
}

impl CompiledPolicy {
    /// The resource that asks for a repair, and its kind if that is another controller's.
    pub fn repair(
        &self,
        order: &RepairOrder,
        node: &Node,
        event: &HealthEvent,
        trace: &(String, String),
    ) -> Result<(DynamicObject, Resource), String> {
        let attempt = &order.attempt;
        let remedy = self.policy.repair.actions.get(&attempt.action).ok_or("the policy no longer has its action")?;
        let (resource, own_kind) = match &remedy.by {
            Repairer::Other { resource, .. } => (resource.clone(), None),
            Repairer::Us(kind) => {
                let api_version = request::resource(*kind).api_version;
                (Resource { api_version, kind: kind.as_str().to_owned(), ..Resource::default() }, Some(*kind))
            }
        };
        let (api_group, version) = resource.api_version.split_once('/').unwrap_or(("", &resource.api_version));
        let values = RepairValues {
            event,
            id: &attempt.id,
            scope_value: order.gpu.as_deref().unwrap_or_default(),
            api_group,
            version,
            kind: &resource.kind,
            namespace: resource.namespace.as_deref().unwrap_or_default(),
            trace_id: &trace.0,
            span_id: &trace.1,
        };
        let body = match (self.repair_templates.get(&attempt.action), own_kind) {
            (Some(template), _) => template.repair(&values).map_err(|error| format!("its template failed: {error}"))?,
            (None, kind) => request::body(kind.unwrap_or(RequestKind::Reboot), event, order.gpu.as_deref()),
        };
        // Nothing else has been drained.
        if own_kind.is_some_and(|kind| request::node_in(kind, &body) != Some(&node.name)) {
            return Err(format!("its template must name the node {} in the spec", node.name));
        }
        let mut object = finish(body, &resource, node, &attempt.id)?;
        object.metadata.name.get_or_insert_with(|| attempt.name.clone());
        object.labels_mut().insert(keys::INCIDENT.to_owned(), order.incident.clone());
        Ok((object, resource))
    }

    /// The resource that asks another controller to drain the node.
    pub fn drain(
        &self,
        id: &str,
        node: &Node,
        event: &HealthEvent,
        pods: &[PodId],
    ) -> Result<(DynamicObject, Resource), String> {
        let custom = self.drain_template.as_ref().zip(self.policy.drain.custom.as_ref());
        let (template, custom) = custom.ok_or("the policy no longer has a custom drain")?;
        let mut by_namespace = BTreeMap::<String, Vec<String>>::new();
        pods.iter().for_each(|pod| by_namespace.entry(pod.namespace.clone()).or_default().push(pod.name.clone()));
        let body = template
            .drain(&DrainValues { event, id, pods: &by_namespace })
            .map_err(|error| format!("its template failed: {error}"))?;
        let mut object = finish(body, &custom.resource, node, id)?;
        object.metadata.name = Some(planner::object_name(&format!("drain-{}", node.name), id));
        object.labels_mut().insert(keys::nvsentinel::NODE_NAME.to_owned(), keys::label_value(&node.name));
        Ok((object, custom.resource.clone()))
    }
}

/// Makes `body` an object of the policy's kind that belongs to the node, and that can be found by `id`.
fn finish(mut body: Value, resource: &Resource, node: &Node, id: &str) -> Result<DynamicObject, String> {
    let fields = body.as_object_mut().ok_or("its template must give a mapping")?;
    for (field, wanted) in [("apiVersion", &resource.api_version), ("kind", &resource.kind)] {
        if fields.entry(field).or_insert_with(|| wanted.as_str().into()) != wanted.as_str() {
            return Err(format!("its template must give the {field} {wanted}, as the policy does"));
        }
    }
    let mut object: DynamicObject = serde_json::from_value(body)
        .map_err(|error| format!("its template gives no Kubernetes object: {}", one_line(&error.to_string(), 200)))?;
    // A generated name would let a lost reply make a second one.
    object.metadata.generate_name = None;
    object.metadata.namespace.clone_from(&resource.namespace);
    object.labels_mut().insert(keys::ATTEMPT.to_owned(), id.to_owned());
    object.labels_mut().insert(keys::NODE.to_owned(), keys::label_value(&node.name));
    object.metadata.owner_references = Some(vec![node_owner(&node.name, &node.uid)]);
    Ok(object)
}
