//! What Haulout and the hardware did to one pod or job.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Context, Result};
use haulout_api::NodeHistory;
use haulout_api::node_history::{ENDED, INCOMPLETE, workload_label};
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

use super::{Moment, list, put_in_order, whole_since};
use crate::screen::{counted, some_of};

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

/// `namespace` is the operator's. What happened to the workload before `since` is left out.
pub async fn workload_history(
    client: &Client,
    namespace: &str,
    workload: &Workload,
    since: Timestamp,
) -> Result<WorkloadHistory> {
    let labelled = |selector: String| list::<NodeHistory>(client, ListParams::default().labels(&selector));
    let (naming, open, incomplete, pods, whole_since) = tokio::try_join!(
        labelled(workload_label(&workload.qualified())),
        labelled(format!("!{ENDED}")),
        labelled(INCOMPLETE.to_owned()),
        placed_pods(client, namespace, workload),
        async { Ok(whole_since(client, namespace).await) },
    )?;
    let histories = [incomplete, open, naming].into_iter().flatten().map(decode).map(|it| (it.name.clone(), it));
    let histories = BTreeMap::from_iter(histories).into_values().collect();
    Ok(WorkloadHistory { whole_since, ..tell(workload, histories, &pods, since) })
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
    mut histories: Vec<History>,
    pods: &[(String, Resident)],
    since: Timestamp,
) -> WorkloadHistory {
    histories.sort_by_key(|history| history.entries.last().map(|last| last.time));
    let (mut moments, mut told, mut gaps) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for history @ History { subject, entries, has_ended, .. } in &histories {
        let own: Vec<_> = entries.iter().filter(|it| workload.has(it) && it.time >= since && !it.continued).collect();
        let mut hazards: BTreeSet<_> = own.iter().flat_map(|entry| &entry.during).collect();
        // With many faulty nodes, the operator lists the pods of each only every few minutes.
        let ongoing = Ongoing::of(subject, entries);
        if !has_ended && pods.iter().any(|(node, pod)| *node == subject.node_name && pod.ended.is_none()) {
            hazards.extend(ongoing.hazards().map(|hazard| &hazard.id));
        }
        let is_cause = |entry: &Entry| match entry.kind {
            EntryType::ClaimStarted => own.iter().any(|it| it.claim == entry.claim),
            EntryType::FaultOpened | EntryType::NotReady | EntryType::StepStarted => hazards.contains(&entry.id),
            _ => false,
        };
        for entry in entries.iter().filter(|entry| is_cause(entry) || own.contains(entry)) {
            // What a full history has passed on is told once, at the time at which it began.
            let is_new = told.insert((&subject.node_uid, entry.kind, &entry.id, &entry.claim, &entry.during));
            let time = entry.since.filter(|_| entry.continued).unwrap_or(entry.time);
            let begun = Entry { time, continued: false, ..entry.clone() };
            moments.extend(Moment::of(&subject.node_name, &begun).filter(|_| is_new || !entry.continued));
        }
        gaps.extend(history.has_gap(since, Timestamp::MAX).then_some(&subject.node_name));
    }
    put_in_order(&mut moments);
    let named: Vec<_> = told.iter().map(|(_, _, id, ..)| *id).collect();
    let doubt = match pods {
        [(node, pod), ..] if !pod.is_recorded() => {
            format!("But the record names no daemon's pod, so see `haulout history {node}`.")
        }
        [(_, pod)]
            if !workload.is_job && moments.iter().any(|it| !it.pod.is_empty()) && !named.contains(&&pod.id.uid) =>
        {
            format!("That was an earlier pod than the one that has had this name since {:.0}.", pod.created)
        }
        _ => String::new(),
    };
    // A pod that exists can only have been on its own node.
    gaps.retain(|gap| workload.is_job || pods.iter().all(|(node, _)| node == *gap));
    let gaps = (!gaps.is_empty()).then(|| format!("Some entries are missing for {}.", some_of(gaps.iter(), 3)));
    let has_earlier = histories.iter().flat_map(|it| &it.entries).any(|it| workload.has(it) && it.time < since);
    let preface = match pods {
        _ if has_earlier => format!("This covers only the time since {since:.0}, and the record has earlier entries."),
        [] if moments.is_empty() => "Check the name, because it has no pod now.".to_owned(),
        _ => String::new(),
    };
    let sentences = [preface, deed(workload, &moments), hardware(&moments), doubt].into_iter().chain(gaps);
    let nodes = moments.iter().map(|moment| &moment.node).chain(pods.iter().map(|(node, _)| node)).cloned();
    WorkloadHistory {
        workload: workload.to_string(),
        verdict: Vec::from_iter(sentences.filter(|sentence| !sentence.is_empty())).join(" "),
        whole_since: None,
        nodes: BTreeSet::from_iter(nodes).into_iter().collect(),
        moments,
    }
}

/// The latest moment of these kinds, and a sentence about the others if there are any.
fn latest<'a>(moments: &'a [Moment], kinds: &[EntryType], noun: &str) -> Option<(&'a Moment, String)> {
    let such: Vec<_> = moments.iter().filter(|it| it.kind.is_some_and(|kind| kinds.contains(&kind))).collect();
    let others = (such.len() > 1).then(|| format!(" It is the latest of {}.", counted(such.len(), noun)));
    Some((such.last()?, others.unwrap_or_default()))
}

fn deed(workload: &Workload, moments: &[Moment]) -> String {
    use EntryType::*;
    let removal = latest(moments, &[PodEvicted, PodPresumedEvicted, PodDeleted], "removal");
    if let Some((Moment { time, claim, kind, node, pod, .. }, others)) = removal {
        let verb = match kind {
            Some(PodEvicted) => "evicted",
            Some(PodPresumedEvicted) => "probably evicted",
            _ => "deleted",
        };
        format!("Haulout {verb} pod {pod} from node {node} at {time:.0}, for {claim}.{others}")
    } else if let Some((Moment { time, claim, node, text, .. }, _)) = latest(moments, &[StepStarted], "step") {
        format!("While it was on node {node}, at {time:.0}, Haulout {text}, for {claim}.")
    } else if let Some((Moment { claim, node, .. }, _)) = latest(moments, &[EvictionRefused, PodHandedOver], "try") {
        format!("Haulout asked for {workload} to leave node {node}, for {claim}, and has removed no pod of it.")
    } else if let Some((Moment { claim, node, .. }, _)) = latest(moments, &[PodAwaited], "wait") {
        format!("Haulout did not end {workload}: it only waited for it on node {node}, for {claim}.")
    } else {
        format!("Haulout did nothing to {workload}.")
    }
}

fn hardware(moments: &[Moment]) -> String {
    match (latest(moments, &[EntryType::FaultOpened], "fault"), latest(moments, &[EntryType::NotReady], "outage")) {
        (Some((Moment { node, text, .. }, others)), _) => {
            format!("Node {node} had a fault while it ran there: {text}.{others}")
        }
        (None, Some((Moment { node, time, .. }, _))) => {
            format!("Node {node} went NotReady while it ran there, at {time:.0}.")
        }
        (None, None) => "None of its nodes had a fatal fault while it ran there.".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use EntryType::*;
    use haulout_planner::PodId;
    use haulout_planner::history::Subject;

    use super::*;

    /// An entry at that second. One of the kinds about pods is about `ml/llm-0`, which was there for `hazard`.
    fn entry(second: i64, kind: EntryType) -> Entry {
        let (time, claim) = (Timestamp::constant(second, 0), "incident/a".to_owned());
        match kind {
            FaultOpened | StepStarted => {
                Entry { time, kind, claim, id: "hazard".into(), message: "it".into(), ..Entry::default() }
            }
            Omitted => Entry { time, kind, ..Entry::default() },
            _ => {
                let during = Vec::from_iter((kind == PodPresent).then(|| "hazard".to_owned()));
                Entry { time, kind, claim, id: "first".into(), pod: "ml/llm-0".into(), during, ..Entry::default() }
            }
        }
    }

    fn verdict(histories: &[&[Entry]], pod: Option<Resident>, since: i64) -> String {
        let subject = Subject { node_name: "gpu-1".into(), ..Subject::default() };
        let history = |it: &&[Entry]| History {
            subject: subject.clone(),
            entries: it.to_vec(),
            has_ended: true,
            ..History::default()
        };
        let (histories, pods) =
            (histories.iter().map(history).collect(), Vec::from_iter(pod.map(|it| ("gpu-1".into(), it))));
        tell(&"pod/ml/llm-0".parse().unwrap(), histories, &pods, Timestamp::constant(since, 0)).verdict
    }

    #[test]
    fn the_verdict_says_no_more_and_no_less_than_the_record() {
        let of = |kinds: &[EntryType]| verdict(&[&Vec::from_iter(kinds.iter().map(|kind| entry(1, *kind)))], None, 0);
        let cases: [(&[EntryType], &str); 6] = [
            (&[PodAwaited, PodEvicted], "Haulout evicted pod ml/llm-0 from node gpu-1"),
            (&[PodPresumedEvicted], "Haulout probably evicted"),
            (&[PodAwaited, PodEnded], "Haulout did not end"),
            (&[PodAwaited, PodSpared, StepStarted, PodPresent], "While it was on node gpu-1"),
            (&[EvictionRefused, PodEnded], "Haulout asked for"),
            (&[FaultOpened], "Check the name, because it has no pod now. Haulout did nothing to pod/ml/llm-0. None of"),
        ];
        cases.iter().for_each(|(kinds, words)| assert!(of(kinds).starts_with(words), "{}", of(kinds)));
        assert!(of(&[Omitted]).ends_with("Some entries are missing for gpu-1."));
    }

    #[test]
    fn the_verdict_tells_pods_of_one_name_apart_and_counts_a_continued_fault_once() {
        let pod = |uid: &str| Resident { id: PodId { uid: uid.into(), ..PodId::default() }, ..Resident::default() };
        let evicted = [entry(1, PodEvicted)];
        assert!(verdict(&[&evicted], Some(pod("second")), 0).contains("an earlier pod"));
        assert!(!verdict(&[&evicted], Some(pod("first")), 0).contains("an earlier pod"));
        assert!(verdict(&[&evicted], None, 2).contains("has earlier entries. Haulout did nothing"));
        assert!(verdict(&[&[entry(1, Omitted)]], None, 3600).ends_with("missing for gpu-1."));
        assert!(verdict(&[], Some(Resident { is_daemon: true, ..pod("first") }), 0).contains("no daemon's pod"));

        let restated = Entry { continued: true, since: Some(Timestamp::UNIX_EPOCH), ..entry(9, FaultOpened) };
        let told =
            verdict(&[&[entry(1, FaultOpened), entry(1, PodPresent)], &[restated, entry(9, PodPresent)]], None, 0);
        assert!(told.ends_with("had a fault while it ran there: it."), "{told}");
    }

    #[test]
    fn a_time_that_the_node_keeps_in_whole_seconds_does_not_jump_the_queue() {
        let evicted = Entry { time: Timestamp::constant(1, 34_000_000), ..entry(1, PodEvicted) };
        let history = History { entries: vec![evicted, entry(1, PodEnded)], ..History::default() };
        let told = tell(&"pod/ml/llm-0".parse().unwrap(), vec![history], &[], Timestamp::MIN);
        assert_eq!(Vec::from_iter(told.moments.iter().flat_map(|it| it.kind)), [PodEvicted, PodEnded]);
    }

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
