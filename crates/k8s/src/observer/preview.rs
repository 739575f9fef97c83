//! A forecast of the cluster as it would be with some objects applied.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use haulout_api::FleetPolicy;
use haulout_api::deployment_policy::DeploymentPolicySpec;
use haulout_controller::{Cache, Fleet, Key, Kind};
use haulout_planner::{Group, PodId, Workload};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;

use super::Observer;
use crate::deployment_policy::DeploymentPolicyExt;
use crate::fleet_policy::FleetPolicyExt;
use crate::listing::list_each;
use crate::occupant::{Occupant, occupancies};
use crate::pod::{node_of, to_workload};
use crate::rollout::RolloutObject;
use crate::watch::Decoded;
use crate::watch::pod_index::{self, UNFINISHED};

/// An object as it would be stored, but for its generation.
#[derive(Clone, Debug)]
pub enum Proposal {
    Rollout(Box<RolloutObject>),
    Policy(Box<FleetPolicy>),
    Deployment(Group, String, Box<DeploymentPolicySpec>),
}

impl Observer {
    /// The fleet with every node's pods, and with `proposals` as if they had been applied.
    pub async fn suppose(mut self, proposals: Vec<Proposal>) -> Result<Fleet> {
        for proposal in proposals {
            let (kind, name, decoded) = self.as_applied(proposal)?;
            self.index.cache.set(&Key { kind, name }, Some(decoded), &mut self.index.fleet);
        }
        self.flush(Timestamp::now());

        let (mut workloads, mut occupants) = (BTreeMap::<String, BTreeMap<PodId, Workload>>::new(), Vec::new());
        let selectors = pod_index::selectors(&self.index.fleet);
        let take = |pod: Pod| {
            occupants.extend(Occupant::of(&pod, &self.reader.namespace, &selectors));
            let Some(node) = node_of(&pod).map(str::to_owned) else { return };
            workloads
                .entry(node)
                .or_default()
                .extend(to_workload(pod, &self.reader.namespace).map(|it| (it.id.clone(), it)));
        };
        let listed = list_each(&self.reader.all(), ListParams::default().fields(UNFINISHED), take).await;
        listed.context("cannot list the cluster's pods")?;
        let mut occupancies = occupancies(occupants.iter());
        for node in self.index.cache.metadata.keys() {
            self.index.fleet.observe(node, |facts| {
                facts.workloads = Some(workloads.remove(node).unwrap_or_default());
                facts.occupancy = occupancies.remove(node).unwrap_or_default();
            });
        }
        Ok(self.index.fleet)
    }

    fn as_applied(&self, proposal: Proposal) -> Result<(Kind, String, Decoded)> {
        Ok(match proposal {
            Proposal::Rollout(mut rollout) => {
                if let Some(stored) = self.index.cache.catalog.object(&rollout.key()) {
                    rollout.metadata.generation = Some(stored.generation() + i64::from(stored.spec != rollout.spec));
                }
                (Kind::Rollout(rollout.group), rollout.name().to_owned(), Decoded::Rollout(rollout))
            }
            Proposal::Policy(policy) => {
                let name = policy.name_any();
                policy.compile().map_err(|problem| anyhow!("FleetPolicy {name}: {problem}"))?;
                (Kind::Policy, name, Decoded::Policy(policy))
            }
            Proposal::Deployment(group, name, spec) => {
                spec.to_deployment(&name).map_err(anyhow::Error::msg)?;
                (Kind::DeploymentPolicy(group), name, Decoded::Deployment(group, spec))
            }
        })
    }
}
