//! What Haulout and the hardware did to one pod or job.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result};
use haulout_api::NodeHistory;
use haulout_api::node_history::{ENDED, workload_label};
use haulout_health::names::is_object_name;
use haulout_k8s::history::{decode, workload_names};
use haulout_k8s::listing::list_each;
use haulout_k8s::pod;
use haulout_planner::history::{Entry, EntryType, History, Ongoing, Resident};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use serde::Serialize;

use super::{Moment, list, whole_since};
use crate::screen::counted;

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}/{namespace}/{name}", if *is_job { "job" } else { "pod" })]
pub struct Workload {
    is_job: bool,
    namespace: String,
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadHistory {
    pub workload: String,
    /// Whether Haulout or a fault ended it, in a sentence or two.
    pub verdict: String,
    pub whole_since: Option<Timestamp>,
    /// Those that it runs on, and those whose histories name it.
    pub nodes: Vec<String>,
    /// Oldest first.
    pub moments: Vec<Moment>,
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.trim().split('/').collect();
        let error = || "write it like pod/NAMESPACE/NAME or job/NAMESPACE/NAME".to_owned();
        let [kind, namespace, name] = parts[..] else { return Err(error()) };
        let is_job = match kind.to_ascii_lowercase().as_str() {
            "pod" | "pods" | "po" => false,
            "job" | "jobs" | "job.batch" => true,
            _ => return Err(error()),
        };
        // A job's name may be a label's value, which can have capitals.
        let (namespace, name) =
            (namespace.to_ascii_lowercase(), if is_job { name.into() } else { name.to_ascii_lowercase() });
        let is_valid = is_object_name(&namespace) && if is_job { !name.is_empty() } else { is_object_name(&name) };
        is_valid.then_some(Self { is_job, namespace, name }).ok_or_else(error)
    }
}

impl Workload {
    fn qualified(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// A job is also known by its pods' controller, or by the name of its only pod.
    fn has(&self, entry: &Entry) -> bool {
        let name = self.qualified();
        entry.pod == name || self.is_job && workload_names(entry).any(|it| it == name)
    }
}

/// `namespace` is the operator's.
pub async fn workload_history(client: &Client, namespace: &str, workload: &Workload) -> Result<WorkloadHistory> {
    let (naming, open, pods, whole_since) = tokio::try_join!(
        list::<NodeHistory>(client, ListParams::default().labels(&workload_label(&workload.qualified()))),
        list::<NodeHistory>(client, ListParams::default().labels(&format!("!{ENDED}"))),
        placed_pods(client, namespace, workload),
        async { Ok(whole_since(client, namespace).await) },
    )?;
    let mut histories: Vec<_> = naming.into_iter().map(decode).collect();
    let open: Vec<_> =
        open.into_iter().map(decode).filter(|it| histories.iter().all(|known| known.name != it.name)).collect();
    histories.extend(open);
    Ok(tell(workload, histories, &pods, whole_since))
}

/// Its pods that still exist, each with its node.
async fn placed_pods(client: &Client, namespace: &str, workload: &Workload) -> Result<Vec<(String, Resident)>> {
    let (api, mut pods) = (Api::<Pod>::namespaced(client.clone(), &workload.namespace), Vec::new());
    let named = (!workload.is_job).then(|| format!("metadata.name={}", workload.name));
    let listed = list_each(&api, ListParams { field_selector: named, ..ListParams::default() }, |it| {
        let resident =
            pod::to_resident(&it, namespace).filter(|resident| workload.has(&resident.name_in(Entry::default())));
        pods.extend(pod::node_of(&it).map(str::to_owned).zip(resident));
    });
    listed.await.with_context(|| format!("cannot list the pods in {}", workload.namespace))?;
    Ok(pods)
}

fn tell(
    workload: &Workload,
    histories: Vec<History>,
    pods: &[(String, Resident)],
    whole_since: Option<Timestamp>,
) -> WorkloadHistory {
    let mut moments = Vec::new();
    for History { subject, entries, has_ended, .. } in &histories {
        let own: Vec<_> = entries.iter().filter(|entry| workload.has(entry)).collect();
        let mut hazards: BTreeSet<_> = own.iter().flat_map(|entry| &entry.during).collect();
        // The operator lists a faulty node's pods only every few minutes.
        let ongoing = Ongoing::of(subject, entries);
        if !has_ended && pods.iter().any(|(node, pod)| *node == subject.node_name && pod.ended.is_none()) {
            hazards.extend(ongoing.hazards().map(|hazard| &hazard.id));
        }
        let is_cause = |entry: &Entry| match entry.kind {
            EntryType::ClaimStarted => own.iter().any(|it| it.claim == entry.claim),
            EntryType::FaultOpened | EntryType::NotReady | EntryType::StepStarted => hazards.contains(&entry.id),
            _ => false,
        };
        // What began in an earlier history is told at the time at which it did.
        let begun = |it: &Entry| Entry {
            time: it.since.filter(|_| it.continued).unwrap_or(it.time),
            continued: false,
            ..it.clone()
        };
        let told = entries.iter().filter(|it| is_cause(it) || workload.has(it) && !it.continued).map(begun);
        moments.extend(told.filter_map(|entry| Moment::of(&subject.node_name, &entry)));
    }
    moments.sort_by_key(|moment| moment.time);
    moments.dedup();
    let nodes = moments.iter().map(|moment| &moment.node).chain(pods.iter().map(|(node, _)| node)).cloned();
    WorkloadHistory {
        workload: workload.to_string(),
        verdict: verdict(workload, &moments, !pods.is_empty()),
        whole_since,
        nodes: BTreeSet::from_iter(nodes).into_iter().collect(),
        moments,
    }
}

fn verdict(workload: &Workload, moments: &[Moment], exists: bool) -> String {
    let of =
        |kinds: &'static [EntryType]| moments.iter().filter(move |it| it.kind.is_some_and(|it| kinds.contains(&it)));
    let others = |count: usize, noun: &str| match count {
        0 | 1 => String::new(),
        count => format!(" It is the latest of {}.", counted(count, noun)),
    };
    let mut removals = of(&[EntryType::PodEvicted, EntryType::PodDeleted]);
    let deed = match (removals.clone().count(), removals.next_back(), of(&[EntryType::PodAwaited]).next_back()) {
        (count, Some(Moment { time, claim, kind, node, pod, .. }), _) => {
            let verb = if *kind == Some(EntryType::PodEvicted) { "evicted" } else { "deleted" };
            format!("Haulout {verb} pod {pod} from node {node} at {time:.0}, for {claim}.{}", others(count, "removal"))
        }
        (_, None, Some(Moment { claim, node, .. })) => {
            format!("Haulout did not end {workload}: it only waited for it on node {node}, for {claim}.")
        }
        _ if of(&[EntryType::StepStarted, EntryType::EvictionRefused, EntryType::PodHandedOver]).next().is_some() => {
            format!("Haulout removed no pod of {workload}.")
        }
        _ => format!("Haulout did nothing to {workload}."),
    };
    let mut steps = of(&[EntryType::StepStarted]);
    let work = steps.next_back().map(|it| format!(" While it was on node {}, {} {}.", it.node, it.claim, it.text));
    let mut faults = of(&[EntryType::FaultOpened]);
    let hardware = match (faults.clone().count(), faults.next_back(), of(&[EntryType::NotReady]).next_back()) {
        (count, Some(Moment { node, text, .. }), _) => {
            format!("While it ran on node {node}, that had the fault {text}.{}", others(count, "fault"))
        }
        (_, None, Some(Moment { node, time, .. })) => {
            format!("While it ran on node {node}, that went NotReady, at {time:.0}.")
        }
        _ => "None of its nodes had a fatal fault while it ran there.".to_owned(),
    };
    let doubt = if exists || !moments.is_empty() { "" } else { " It has no pod now, so check the name too." };
    format!("{deed}{} {hardware}{doubt}", work.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_read_as_people_type_it() {
        let read = |text: &str| text.parse::<Workload>().map(|it| it.to_string());
        assert_eq!(read(" Pod/ML/Train-0\r\n"), Ok("pod/ml/train-0".to_owned()));
        assert_eq!(read("jobs/ml/Sweep_1"), Ok("job/ml/Sweep_1".to_owned()));
        for bad in ["pod/train-0", "pod//a", "job/ml/", "pod/ml/a,b=c", "node/ml/a", "pod/../a", "pod/ml/a/b"] {
            assert!(read(bad).unwrap_err().contains("pod/NAMESPACE/NAME"), "{bad}");
        }
    }
}
