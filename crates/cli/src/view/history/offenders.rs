//! The machines with the worst records, and the evidence against each.

mod jobs;
mod ranking;

use std::collections::BTreeMap;

use anyhow::Result;
use haulout_api::node_history::ENDED;
use haulout_api::{Incident, NodeHealth, NodeHistory};
use haulout_k8s::incident::IncidentExt;
use haulout_k8s::node::NodeObject;
use haulout_k8s::pod;
use haulout_planner::history::EntryType;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Client, ResourceExt};
use serde::Serialize;

use self::jobs::Jobs;
use self::ranking::{Case, Evidence, FailedTest, Host};
use super::each;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offender {
    /// The machine's latest name.
    pub node: String,
    /// Whether or not they count against it.
    pub incidents: usize,
    /// Those of its incidents that a person cancelled.
    pub cancelled: usize,
    pub repairs: usize,
    pub latest: Timestamp,
    pub latest_fault: String,
    /// One for each offence, relapse and failed test, and for each failed job beyond its peers' rate.
    pub score: usize,
    /// Those of its incidents that count against it.
    pub offences: usize,
    /// The offences that came within a day of the end of the one before.
    pub relapses: usize,
    pub failed_tests: usize,
    /// Only if more jobs failed on it than chance explains.
    pub jobs: Option<FailedJobs>,
    /// The other Nodes that it, or a GPU that is now in it, had incidents as.
    pub other_nodes: Vec<String>,
    /// It has no Node now.
    pub gone: bool,
    /// The same in words.
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedJobs {
    pub failed: usize,
    pub ran: usize,
    /// The same share on the other nodes.
    pub peer_rate: f64,
}

/// The machines with a record from `since` on, the worst first.
pub async fn offenders(client: &Client, since: Timestamp) -> Result<Vec<Offender>> {
    let (hosts, cases, tests, jobs) =
        tokio::try_join!(hosts(client), cases(client), failed_tests(client, since), jobs(client, since))?;
    Ok(ranking::rank(Evidence { hosts, cases, tests, jobs }, since))
}

async fn hosts(client: &Client) -> Result<Vec<Host>> {
    let (mut hosts, mut gpus) = (Vec::new(), BTreeMap::new());
    each(client, ListParams::default(), |health: NodeHealth| {
        let fitted = health.spec.inventory.iter().flat_map(|it| &it.gpus).map(|gpu| gpu.uuid.clone());
        gpus.insert((health.name_any(), health.spec.node_uid.clone()), fitted.filter(|it| !it.is_empty()).collect());
    })
    .await?;
    each(client, ListParams::default(), |node: NodeObject| {
        let (node, _) = haulout_k8s::node::decode(node);
        let gpus = gpus.remove(&(node.name.clone(), node.uid.clone())).unwrap_or_default();
        hosts.push(Host { machine: node.machine_id(), name: node.name, created: Some(node.created), gpus });
    })
    .await?;
    Ok(hosts)
}

async fn cases(client: &Client) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    each(client, ListParams::default(), |incident: Incident| {
        cases.extend(incident.to_past().zip(incident.status).map(|(past, status)| Case {
            past,
            is_shared: !status.shared_cause.is_empty(),
            failed_tests: status.failed_tests as usize,
        }));
    })
    .await?;
    Ok(cases)
}

/// Apart from an incident's, which it counts itself.
async fn failed_tests(client: &Client, since: Timestamp) -> Result<Vec<FailedTest>> {
    // A history that ends between the two lists is in both.
    let mut tests = BTreeMap::new();
    for labels in [format!("!{ENDED}"), format!("{ENDED}>{}", since.as_second().max(0))] {
        each(client, ListParams::default().labels(&labels), |NodeHistory { spec, .. }| {
            let failed = spec.entries.into_iter().filter(|it| it.kind == EntryType::StepFailed && !it.continued);
            // Only its words say what kind of step it was.
            for entry in failed.filter(|it| it.message.starts_with("the test ") && !it.claim.starts_with("incident/")) {
                let (node, machine) = (spec.subject.node_name.clone(), spec.subject.machine.to_lowercase());
                tests.insert(entry.id, FailedTest { node, machine, time: entry.time, message: entry.message });
            }
        })
        .await?;
    }
    Ok(tests.into_values().collect())
}

async fn jobs(client: &Client, since: Timestamp) -> Result<Jobs> {
    let mut jobs = Jobs::default();
    each(client, ListParams::default().fields("status.phase!=Pending,status.phase!=Running"), |it: Pod| {
        // One that was evicted or preempted says nothing about its node.
        let mut conditions = it.status.iter().flat_map(|status| &status.conditions).flatten();
        let was_removed = conditions.any(|it| it.type_ == "DisruptionTarget" && it.status == "True");
        let namespace = it.namespace().unwrap_or_default();
        if let Some((node, resident)) = pod::node_of(&it).zip(pod::to_resident(&it, &namespace))
            && let Some((job, ended)) = resident.job.zip(resident.ended)
            && ended >= since
            && !was_removed
        {
            jobs.add(&job, node, ended, resident.has_failed);
        }
    })
    .await?;
    Ok(jobs)
}
