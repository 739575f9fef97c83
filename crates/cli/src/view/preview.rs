//! What applying some objects would do.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use haulout_controller::{Fleet, ForecastStep, Stall, forecast};
use haulout_k8s::observer::{Observer, Proposal};
use haulout_planner::{Blocker, ClaimId, Obstacle, Person, PodId, Reason};
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Client, ResourceExt};
use serde::Serialize;

use crate::view::history::list;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub warnings: Vec<String>,
    /// The proposed policies, as they would begin.
    pub pools: Vec<PreviewedPool>,
    /// The proposed rollouts, and then all the other work that would go on beside them.
    pub work: Vec<Work>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PreviewedPool {
    pub name: String,
    pub mode: String,
    pub nodes: usize,
    pub allowed_out: usize,
    pub out: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    /// `rollout/NAME`, `repairs`, or `requests` for what people have asked for.
    pub name: String,
    /// The manifests bear on it directly.
    pub proposed: bool,
    /// For a rollout, how many nodes it selects.
    pub selected: Option<usize>,
    pub batches: Vec<Batch>,
    /// Where it would never finish by itself.
    pub blocked: Vec<Blocked>,
    /// The jobs that it would wait for without limit, as `namespace/name`.
    pub awaited_jobs: BTreeSet<String>,
}

/// Nodes that begin together.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub under_way: bool,
    /// What time must pass for first.
    pub after: Option<String>,
    pub nodes: Vec<PreviewedNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PreviewedNode {
    pub name: String,
    pub cordoned: bool,
    /// As `namespace/name`.
    pub evicted: Vec<String>,
    pub reboots: usize,
    /// The kinds of the requests.
    pub repairs: Vec<String>,
    /// The pods that its drain would wait for, each with the cause.
    pub waits_for: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocked {
    pub nodes: Vec<String>,
    /// As it reads for the first of them.
    pub message: String,
}

fn work_of(claim: &ClaimId) -> String {
    match claim {
        ClaimId::Rollout(_) => claim.to_string(),
        ClaimId::Incident(_) => "repairs".to_owned(),
        _ => "requests".to_owned(),
    }
}

pub(crate) fn mistakes(fleet: &Fleet) -> impl Iterator<Item = String> + use<> {
    fleet.mistakes().into_iter().take(20).map(|it| format!("{}: {}", it.object, it.message))
}

pub async fn make(client: &Client, observer: Observer, proposals: Vec<Proposal>) -> Result<Preview> {
    let (mut rollouts, mut policies, mut paces) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for proposal in &proposals {
        match proposal {
            Proposal::Rollout(rollout) => rollouts.insert(rollout.name().to_owned()),
            Proposal::Policy(policy) => policies.insert(policy.name_any()),
            Proposal::Deployment(_, name, _) => paces.insert(name.clone()),
        };
    }
    let (mut fleet, now) = (observer.suppose(proposals).await?, Timestamp::now());
    fleet.reflect(now);
    let guards = guards(&fleet, &list(client, ListParams::default()).await?);

    let (config, mut work) = (fleet.config(), BTreeMap::<String, Work>::new());
    for (name, rollout) in &config.rollouts {
        if let Some(Reason::Person(Person::InvalidRollout(problem))) =
            rollout.halted.as_ref().filter(|_| rollouts.contains(name))
        {
            bail!("rollout {name}: {problem}");
        }
        let proposed =
            rollouts.contains(name) || rollout.deployment.as_ref().is_some_and(|it| paces.contains(&it.policy));
        let selected = fleet.summary(name).map(|summary| summary.nodes.len());
        work.insert(work_of(&rollout.claim()), Work { proposed, selected, ..Work::default() });
    }
    let pools = policies.iter().filter_map(|name| config.policies.get(name)).map(|policy| {
        let (name, mode, report) = (policy.name.clone(), format!("{:?}", policy.mode), fleet.pool_report(policy, now));
        PreviewedPool { name, mode, nodes: report.nodes, allowed_out: report.allowed_out, out: report.out }
    });
    let pools = pools.collect();
    let paused = rollouts.iter().filter(|name| config.rollouts.get(*name).is_some_and(|rollout| rollout.paused));
    let paused = paused.map(|name| format!("rollout/{name} is paused, so it starts nothing until it is resumed"));
    let warnings = mistakes(&fleet).chain(paused).collect();

    let forecast = forecast(fleet, now);
    if forecast.is_cut_short {
        bail!("the fleet would not come to rest, so there is no forecast; see `haulout status`");
    }
    let mut rounds = BTreeMap::<(String, usize), Batch>::new();
    for step in forecast.steps.into_iter().filter(|it| {
        it.round > 0 || it.reboots + it.evicted.len() + it.awaited.len() > 0 || matches!(it.claim, ClaimId::Rollout(_))
    }) {
        let jobs = step.awaited.iter().filter_map(|blocker| match &blocker.obstacle {
            Obstacle::Job { name: Some(job), until: None } => Some(job.to_string()),
            _ => None,
        });
        work.entry(work_of(&step.claim)).or_default().awaited_jobs.extend(jobs);
        let batch = rounds.entry((work_of(&step.claim), step.round)).or_default();
        (batch.under_way, batch.after) = (step.round == 0, step.after.as_ref().map(ToString::to_string));
        batch.nodes.push(previewed(step, &guards));
    }
    rounds.into_iter().for_each(|((name, _), batch)| work.entry(name).or_default().batches.push(batch));

    let mut causes = BTreeMap::<(String, String), Blocked>::new();
    // A hold that is in force is doing all that it was asked to, and a parked machine holds nothing up.
    let is_settled = |reason: &Reason| {
        use Person::*;
        matches!(reason, Reason::Person(Held { .. } | Parked(_) | PausedBy(ClaimId::HardwareRepair(_))))
    };
    for Stall { claim, node, reason } in forecast.stalls.into_iter().filter(|it| !is_settled(&it.reason)) {
        let new = || Blocked { nodes: Vec::new(), message: reason.explain(&claim, &node) };
        causes.entry((work_of(&claim), reason.to_string())).or_insert_with(new).nodes.push(node.clone());
    }
    causes.into_iter().for_each(|((name, _), blocked)| work.entry(name).or_default().blocked.push(blocked));

    work.retain(|_, work| work.proposed || !work.batches.is_empty() || !work.blocked.is_empty());
    let named =
        work.into_iter().map(|(name, work)| Work { name, proposed: work.proposed || !policies.is_empty(), ..work });
    let mut work: Vec<_> = named.collect();
    work.sort_by_key(|work| !work.proposed);
    // The few nodes that the many wait for come first.
    work.iter_mut().for_each(|work| work.blocked.sort_by_key(|blocked| blocked.nodes.len()));
    Ok(Preview { warnings, pools, work })
}

/// The pods that could not be evicted now, each with the PodDisruptionBudget that says so.
fn guards(fleet: &Fleet, budgets: &[PodDisruptionBudget]) -> BTreeMap<PodId, String> {
    let mut spent = BTreeMap::<String, Vec<(String, Selector)>>::new();
    for budget in budgets.iter().filter(|it| it.status.as_ref().is_some_and(|status| status.disruptions_allowed == 0)) {
        let selector = budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
        spent
            .entry(budget.namespace().unwrap_or_default())
            .or_default()
            .extend(selector.map(|it| (budget.name_any(), it)));
    }
    let pods = fleet.names().filter_map(|node| fleet.facts(node)?.workloads.as_ref()).flatten();
    let guarded = pods.filter_map(|(id, pod)| {
        let budgets = spent.get(&id.namespace)?;
        let labels = pod.labels.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        let (name, _) = budgets.iter().find(|(_, selector)| selector.matches(&labels))?;
        Some((id.clone(), name.clone()))
    });
    guarded.collect()
}

fn previewed(step: ForecastStep, guards: &BTreeMap<PodId, String>) -> PreviewedNode {
    let ForecastStep { node, cordons, awaited, evicted, reboots, repairs, .. } = step;
    let refused = evicted.iter().filter_map(|pod| {
        let cause = format!("PodDisruptionBudget {} allows no disruption now", guards.get(pod)?);
        Some(Blocker { obstacle: Obstacle::Refused(cause), pod: pod.clone() })
    });
    PreviewedNode {
        name: node,
        cordoned: cordons,
        waits_for: refused.chain(awaited).map(|blocker| blocker.to_string()).collect(),
        evicted: evicted.iter().map(PodId::to_string).collect(),
        reboots,
        repairs,
    }
}
