//! Kubernetes Events about a node's faults and drains, in NVSentinel's form.

use haulout_controller::Decision;
use haulout_health::text::one_line;
use haulout_health::{Fault, NOT_HEALTHY, condition_entry};
use haulout_planner::{Blocker, ObjectRef, Obstacle, PodId, digest, history, object_name};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::condition;

/// The occurrence that an Event last counted, so that a new leader does not count it again.
const OCCURRENCE: &str = "haulout.dev/occurrence";
const NAMED_PODS: usize = 10;
const MESSAGE_LIMIT: usize = 900;

/// `what` is the Event's type, reason, component and message. The same again has the same name.
fn event(node: &str, what: [&str; 4], occurrence: &str, now: Timestamp) -> Event {
    let mut event =
        once(format!("{}.{}", format!("{node:.200}").trim_end_matches(['-', '.']), digest(what)), what, now);
    event.annotations_mut().insert(OCCURRENCE.to_owned(), occurrence.to_owned());
    let (node, component) = (Some(node.to_owned()), Some(what[2].to_owned()));
    Event {
        // `kubectl describe node` finds Events by a UID that is the node's name.
        involved_object: ObjectReference {
            kind: Some("Node".to_owned()),
            name: node.clone(),
            uid: node.clone(),
            ..Default::default()
        },
        source: Some(EventSource { component: component.clone(), host: node.clone() }),
        reporting_component: component,
        reporting_instance: node,
        ..event
    }
}

/// An Event that has happened once, and is not yet about any object.
pub(crate) fn once(name: String, what: [&str; 4], now: Timestamp) -> Event {
    let [type_, reason, component, message] = what.map(|text| Some(text.to_owned()));
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        type_,
        reason,
        message,
        source: Some(EventSource { component, host: None }),
        count: Some(1),
        first_timestamp: Some(condition::time(now)),
        last_timestamp: Some(condition::time(now)),
        ..Event::default()
    }
}

pub fn of_fault(node: &str, Fault { id, event: fault, .. }: &Fault, now: Timestamp) -> Event {
    let reason = format!("{}{NOT_HEALTHY}", fault.check_name);
    event(node, [&fault.check_name, &reason, &one_line(&fault.agent, 128), &condition_entry(fault)], id, now)
}

/// `None` unless the drain is waiting for pods to finish by themselves.
pub fn of_drain(node: &str, incident: &str, blockers: &[Blocker], now: Timestamp) -> Option<Event> {
    let deadline =
        |blocker: &Blocker| if let Obstacle::RunningUntil(time) = blocker.obstacle { Some(time) } else { None };
    let running = blockers.iter().filter(|it| it.obstacle == Obstacle::Running || deadline(it).is_some());
    let pods: Vec<_> = running.take(NAMED_PODS).map(|it| format!("{}/{}", it.pod.namespace, it.pod.name)).collect();
    let (reason, ending) = match blockers.iter().find_map(deadline) {
        Some(deadline) => {
            ("WaitingBeforeForceDelete", format!(". Those with a time limit are deleted at {deadline:.0}"))
        }
        None => ("AwaitingPodCompletion", String::new()),
    };
    let message = format!("Waiting for these pods to finish: {}{ending}", pods.join(", "));
    (!pods.is_empty())
        .then(|| event(node, ["NodeDraining", reason, "nvsentinel-node-drainer", &message], incident, now))
}

/// `pod` is `namespace/name`.
pub fn of_left_pod(node: &str, pod: &str, now: Timestamp) -> Event {
    event(node, ["Warning", "PodLeftOnNode", "haulout", &left_pod(pod)], pod, now)
}

pub fn left_pod(pod: &str) -> String {
    format!(
        "pod {} keeps coming back in spite of the cordon. It has no job, accelerator or protection, so it is left on \
         the node",
        one_line(pod, 320)
    )
}

/// Goes on the pod, where its owner looks.
pub fn of_notice(node: &str, pod: &PodId, at: Option<Timestamp>, now: Timestamp) -> Event {
    let (kind, reason, message) = match at {
        Some(at) => ("Warning", "EvictionNotice", format!("Node {node} is being drained. Checkpoint before {at:.0}")),
        None => ("Normal", "EvictionWithdrawn", format!("Node {node} is no longer being drained")),
    };
    on_object(node, pod, &reference(pod), [kind, reason, "haulout", &message], now)
}

/// For a pod that a plan has removed, and for its job, so that whoever may read only that namespace sees the cause.
pub fn of_removal(Decision { node, facts, plan, now, .. }: &Decision, pod: &PodId, evict: bool) -> Vec<Event> {
    let claim = history::remover(facts, plan, pod);
    let purpose = claim.as_ref().and_then(|claim| Some((claim, history::purpose(facts, &plan.state, claim)?.0)));
    let purpose = purpose.map(|(claim, purpose)| format!(" for {purpose} ({claim})")).unwrap_or_default();
    let (reason, verb) = if evict { ("EvictedByHaulout", "evicted") } else { ("DeletedByHaulout", "deleted") };
    let message = format!("Haulout {verb} pod {} to take node {node} out of service{purpose}", pod.name);
    let what = ["Warning", reason, "haulout", &one_line(&message, MESSAGE_LIMIT)];
    let jobs = facts.workloads.iter().filter_map(|all| all.get(pod)).flat_map(|it| it.job_objects.iter().cloned());
    [reference(pod)].into_iter().chain(jobs).map(|object| on_object(node, pod, &object, what, *now)).collect()
}

fn reference(PodId { name, uid, .. }: &PodId) -> ObjectRef {
    ObjectRef { api_version: "v1".to_owned(), kind: "Pod".to_owned(), name: name.clone(), uid: Some(uid.clone()) }
}

/// An Event about `pod`, on an object of its namespace.
fn on_object(node: &str, pod: &PodId, object: &ObjectRef, what: [&str; 4], now: Timestamp) -> Event {
    let ObjectRef { api_version, kind, name, uid } = object.clone();
    // Objects of different kinds may have one name.
    let mut event = event(&object_name(&name, &digest([&kind, &name])), what, &pod.uid, now);
    event.metadata.namespace = Some(pod.namespace.clone());
    let [api_version, kind, namespace, name] = [api_version, kind, pod.namespace.clone(), name].map(Some);
    let involved_object = ObjectReference { api_version, kind, namespace, name, uid, ..Default::default() };
    let source = Some(EventSource { component: event.reporting_component.clone(), host: Some(node.to_owned()) });
    Event { involved_object, source, reporting_instance: Some(node.to_owned()), ..event }
}

/// `stored` with `repeat` counted, or `None` if it has been already.
pub fn counted(mut stored: Event, repeat: &Event) -> Option<Event> {
    (stored.annotations().get(OCCURRENCE) != repeat.annotations().get(OCCURRENCE)).then(|| {
        stored.annotations_mut().extend(repeat.annotations().clone());
        Event {
            count: Some(stored.count.unwrap_or(1).saturating_add(1)),
            last_timestamp: repeat.last_timestamp.clone(),
            ..stored
        }
    })
}
