//! Which repair a name stands for, and the steps that park its machine and bring it back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use haulout_api::hardware_repair::HardwareRepairSpec;
use haulout_api::{HardwareRepair, MaintenanceRequest};
use haulout_k8s::user_request::UserRequestObject;
use haulout_planner::{ClaimId, DrainOverride, Status, digest, object_name};
use kube::ResourceExt;
use serde_json::json;

use crate::actions::{Scene, Step, Subject, Target, Write, clear, foresight};
use crate::screen::listed;

/// All that the cluster has.
pub struct Repairs(pub Vec<HardwareRepair>);

pub fn has_ended(repair: &HardwareRepair) -> bool {
    repair.metadata.deletion_timestamp.is_some() || repair.status.as_ref().is_some_and(|it| it.phase.is_final())
}

fn claim(repair: &HardwareRepair) -> ClaimId {
    ClaimId::HardwareRepair(repair.name_any())
}

fn is_parked(repair: &HardwareRepair) -> bool {
    repair.status.as_ref().is_some_and(|status| status.park_time.is_some())
}

fn wants(subject: &Subject, repair: &HardwareRepair) -> bool {
    subject.facts.hardware_repairs().any(|(id, ..)| *id == claim(repair))
}

/// A person has uncordoned its node, which its status may not say yet.
fn is_cancelled(scene: &Scene, repair: &HardwareRepair) -> bool {
    scene.subject(repair.node_name()).is_ok_and(|Subject { node, .. }| {
        node.state.released_by_hand() || node.state.record.cancelled.get(&claim(repair)) == repair.uid().as_ref()
    })
}

/// The machine's Node, if it has one.
fn subject<'a>(scene: &'a Scene, repair: &HardwareRepair) -> Option<Subject<'a>> {
    scene.subject(repair.node_name()).ok().filter(|subject| wants(subject, repair))
}

fn step_on(repair: &HardwareRepair) -> Step {
    Step::on(format!("node/{}", repair.node_name()))
}

impl Repairs {
    /// Those whose machine has that name, or had it when it was handed over.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &HardwareRepair> {
        self.0.iter().filter(move |it| it.node_name() == name || it.spec.node_name == name)
    }

    /// Those that have not ended. A Node's own come before those of an earlier machine of its name.
    pub fn of(&self, scene: &Scene, name: &str) -> Vec<&HardwareRepair> {
        let own = scene.subject(name).map(|subject| Vec::from_iter(self.0.iter().filter(|it| wants(&subject, it))));
        let named = || self.named(name).filter(|it| !has_ended(it) && !is_cancelled(scene, it)).collect();
        own.ok().filter(|own| !own.is_empty()).unwrap_or_else(named)
    }

    /// A machine that is named by both its names gets one step.
    pub fn one_name_each<'a>(&self, scene: &Scene, names: &'a BTreeSet<String>) -> Vec<&'a str> {
        let is_alias = |name: &str| {
            scene.subject(name).is_err()
                && self.of(scene, name).iter().any(|it| it.node_name() != name && names.contains(it.node_name()))
        };
        names.iter().map(String::as_str).filter(|name| !is_alias(name)).collect()
    }

    pub fn park(&self, scene: &Scene, name: &str, reason: &str, evict: bool) -> Result<Step> {
        let present = scene.subject(name);
        let is_meant = |it: &&HardwareRepair| present.as_ref().map_or(true, |subject| wants(subject, it));
        if let Some(old) = self.of(scene, name).into_iter().find(is_meant) {
            return Ok(update(scene, old, reason, evict));
        }
        let subject = present?;
        let stored = |object: &str| self.0.iter().find(|it| it.name_any() == object);
        // An earlier machine of this name may still be away.
        let object = match stored(name) {
            Some(old) if !has_ended(old) && !is_cancelled(scene, old) => {
                object_name(name, &digest([&subject.node.uid]))
            }
            _ => name.to_owned(),
        };
        let spec = HardwareRepairSpec { node_name: name.to_owned(), reason: reason.to_owned(), evict, done: false };
        let (target, repair) = (Target::of::<HardwareRepair>(&object), HardwareRepair::new(&object, spec));
        let manifest = scene.signed(target.manifest(json!(repair.spec)));
        let plan = foresight::rehearse(&subject, |facts| {
            for (_, mut request) in repair.to_user_requests() {
                request.created = foresight::creation_time(&subject);
                facts.user_requests.insert(claim(&repair), request);
            }
        });
        let cordon = match subject.node.ready || subject.node.state.unschedulable {
            true => foresight::cordon(&subject, true),
            false => "is cordoned at once, because it is NotReady".to_owned(),
        };
        let step = subject.step().saying([cordon]).saying(drain(&subject, evict)).saying([
            "is then parked: it takes no place in the budget, and gets no rollout or repair".to_owned(),
            format!("stays out, even under another name, until `haulout rma {name} --done`"),
        ]);
        let write = match stored(&object) {
            Some(old) => Write::Replace(old.uid().unwrap_or_default(), manifest),
            None => Write::Create(manifest),
        };
        Ok(step.saying(foresight::obstacle(&plan, &claim(&repair))).doing(target, write, "created"))
    }

    /// `requests` are by node.
    pub async fn bring_back(
        &self,
        scene: &Scene,
        name: &str,
        requests: &BTreeMap<String, Vec<MaintenanceRequest>>,
    ) -> Result<Step> {
        let repairs = self.of(scene, name);
        let Some(first) = repairs.first() else {
            return Ok(match self.named(name).next() {
                Some(ended) => step_on(ended).saying([format!("{} has ended", claim(ended))]),
                None => scene.subject(name)?.step().saying(["it is not out for repair"]),
            });
        };
        let requests = requests.get(first.node_name()).map_or(&[][..], Vec::as_slice);
        let mut step = match subject(scene, first) {
            Some(subject) => clear::after_repair(&subject, requests).await?.saying(way_back(&subject, first)),
            None => {
                // They would raise their faults again when it registers, unless they are about another machine by now.
                let requests = clear::due(requests).filter(|_| scene.subject(first.node_name()).is_err());
                let then = "has no Node; when it registers, it gets the rollouts that it missed and then its tests";
                clear::deleting(step_on(first), requests).saying([then])
            }
        };
        for repair in repairs {
            let target = Target::of::<HardwareRepair>(&repair.name_any());
            let patch = json!({"metadata": {"uid": repair.uid()}, "spec": {"done": true}});
            step = match repair.spec.done {
                true => step.doing(target, Write::Keep, "unchanged"),
                false => step.doing(target, Write::Merge(patch), "done"),
            };
        }
        Ok(step)
    }
}

fn drain(subject: &Subject, evict: bool) -> Vec<String> {
    foresight::drain(subject, if evict { DrainOverride::Immediate } else { DrainOverride::ByPolicy }, false)
}

fn update(scene: &Scene, old: &HardwareRepair, reason: &str, evict: bool) -> Step {
    let target = Target::of::<HardwareRepair>(&old.name_any());
    if (&*old.spec.reason, old.spec.evict, old.spec.done) == (reason, evict, false) {
        return step_on(old).saying(["it is out for that repair already"]).doing(target, Write::Keep, "unchanged");
    }
    let mut patch = scene.signed(target.manifest(json!({"reason": reason, "evict": evict, "done": false})));
    patch["metadata"]["uid"] = json!(old.uid());
    let drains = subject(scene, old).filter(|_| old.spec.done || old.spec.evict != evict);
    step_on(old)
        .saying((old.spec.reason != reason).then(|| format!("this takes the place of the reason: {}", old.spec.reason)))
        .saying(old.spec.done.then_some("stops on its way back, and is parked again"))
        .saying(drains.iter().flat_map(|subject| drain(subject, evict)))
        .harmless_if(!old.spec.done && (old.spec.evict || !evict))
        .doing(target, Write::Merge(patch), "configured")
}

fn way_back(subject: &Subject, repair: &HardwareRepair) -> Vec<String> {
    if !is_parked(repair) && !subject.node.state.record.holds.contains_key(&claim(repair)) {
        return vec!["has not been taken out for it, so the repair simply ends".to_owned()];
    }
    let missed = subject.reasons().filter(|(id, reason)| id.rollout().is_some() && reason.status() != Status::Complete);
    let missed = listed(missed.map(|(id, _)| id));
    let tests = subject.policy().into_iter().flat_map(|policy| policy.validation.default_tests());
    let tests = listed(tests.map(|test| &test.name));
    let all = [
        (!subject.node.ready).then(|| "stays out until it is Ready".to_owned()),
        (!missed.is_empty()).then(|| format!("first gets what it missed, which may reboot it: {missed}")),
        Some(match &*tests {
            "" => "returns to service untested, because no FleetPolicy gives it a default test".to_owned(),
            tests => format!("returns to service once it has passed its tests: {tests}"),
        }),
    ];
    all.into_iter().flatten().collect()
}
