//! Carries out one decision: confirm it if it disrupts, store the node's state, and only then act.

mod asks;
mod incidents;
mod requests;
mod signals;

use std::collections::BTreeMap;
use std::sync::Arc;

use haulout_api::{NodeHealth, NodeReport, keys};
use haulout_health::Health;
use haulout_health::text::one_line;
use haulout_k8s::fleet_policy::CompiledPolicy;
use haulout_k8s::node::{self, NodePatch, Reports, Surface};
use haulout_k8s::rollout::RolloutObject;
use haulout_k8s::work_pod::WorkPodBuilder;
use haulout_k8s::{events, pod};
use haulout_planner::{Answer, ClaimId, Decision, Delegate, Effect, PodId, Refusal, Run, Shared, plan};
use haulout_providers::Providers;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node, Pod};
use kube::api::{DeleteParams, EvictParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::{info, instrument};

use crate::client::{CONFLICT, Cluster, Error, INVALID, NOT_FOUND, Outcome};
use crate::watch::{Update, Watched};
use crate::workloads::on_node;

const BAD_REQUEST: u16 = 400;
const FORBIDDEN: u16 = 403;

pub struct Execution {
    pub cluster: Cluster,
    pub providers: Providers,
    pub decision: Decision,
    pub policy: Option<Arc<CompiledPolicy>>,
    pub reports: Option<Arc<Reports>>,
    pub surface: Surface,
    /// Another Node with this one's provider ID.
    pub twin: Option<String>,
    pub health: Option<Shared<Health>>,
    /// The rollouts that the plan starts pods for, as they were when it was made.
    pub rollouts: BTreeMap<ClaimId, Arc<RolloutObject>>,
    pub findings: Findings,
    /// Many faulty nodes still take work, so this one's conditions are left to its next plan.
    pub defers_conditions: bool,
}

/// What the API server's answers have taught us.
#[derive(Default)]
pub struct Findings {
    pub updates: Vec<Update>,
    pub refusals: Vec<(PodId, Refusal)>,
    pub answers: Vec<(String, Answer)>,
    pub delegates: Vec<(String, Delegate)>,
    pub events: Vec<Event>,
    /// All of the Node's metadata, of which the index keeps only part.
    node_metadata: Option<ObjectMeta>,
}

pub enum Ending {
    Applied,
    /// The Node had changed, so nothing was done.
    Overtaken,
    Failed(Error),
}

fn only(uid: &str) -> DeleteParams {
    let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
    DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() }
}

impl Execution {
    pub fn patches(&self) -> Vec<NodePatch> {
        let Decision { facts, plan, now, .. } = &self.decision;
        node::patches(facts, &self.surface, self.health.as_deref(), plan, *now)
    }

    #[instrument(skip_all, name = "node", fields(node = self.decision.node))]
    pub async fn run(mut self) -> (Self, Ending) {
        let ending = self.execute().await.unwrap_or_else(Ending::Failed);
        (self, ending)
    }

    async fn execute(&mut self) -> Result<Ending, Error> {
        if self.decision.needs_confirming() && !self.confirm().await? {
            return Ok(Ending::Overtaken);
        }
        let stored = self.store_state().await;
        if !matches!(stored, Ok(true)) {
            self.disown_signals();
            return stored.map(|_| Ending::Overtaken);
        }
        // One refused effect does not hold up the others.
        let mut failure = None;
        for effect in self.decision.plan.effects.clone() {
            failure = self.act(effect).await.err().or(failure);
        }
        Ok(failure.map_or(Ending::Applied, Ending::Failed))
    }

    fn learn<K: Watched>(&mut self, object: Option<K>) {
        self.findings.updates.extend(object.map(K::into_update));
    }

    fn learn_node(&mut self, node: Node) {
        self.findings.node_metadata = Some(node.metadata.clone());
        self.learn(Some(node));
    }

    /// Reads the Node, and says whether it is the version that the plan was made from.
    async fn reread_node(&mut self) -> Result<bool, Error> {
        let node = self.cluster.read("read the node", self.cluster.all::<Node>().get_opt(&self.decision.node)).await?;
        let is_same = node.as_ref().and_then(Node::resource_version).as_ref() == Some(&self.surface.resource_version);
        if let Some(node) = node {
            self.learn_node(node);
        }
        Ok(is_same)
    }

    /// Plans again from consistent reads. The Node is read last, so that a person's uncordon has the least room to
    /// slip by.
    async fn confirm(&mut self) -> Result<bool, Error> {
        let (cluster, name) = (self.cluster.clone(), self.decision.node.clone());
        let (api, params) = (cluster.all::<Pod>(), ListParams::default().fields(&on_node(&name)));
        let claims = async {
            self.reread_reports().await?;
            Ok(self.reread_holds().await? && self.reread_requests().await?)
        };
        let (pods, claims_stand) = tokio::try_join!(cluster.read("list the node's pods", api.list(&params)), claims)?;
        if !claims_stand {
            return Ok(false);
        }
        let facts = &mut self.decision.facts;
        let namespace = &cluster.pods.namespace;
        let (ours, theirs): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod::is_work_pod(pod, namespace));
        facts.work_pods = ours.iter().map(|pod| (pod.name_any(), pod::to_work_pod(pod))).collect();
        let workloads = theirs.into_iter().filter_map(|pod| pod::to_workload(pod, namespace));
        facts.workloads = Some(workloads.map(|pod| (pod.id.clone(), pod)).collect());
        self.decision.plan = plan(facts, self.decision.now);
        self.findings.updates.extend(ours.into_iter().map(Watched::into_update));
        self.reread_node().await
    }

    async fn reread_reports(&mut self) -> Result<(), Error> {
        let (cluster, name) = (self.cluster.clone(), self.decision.node.clone());
        let Some(mut reports) = self.reports.as_deref().cloned() else { return Ok(()) };
        if reports.agent.is_some() {
            let report = cluster.read("read the node's health", cluster.all::<NodeHealth>().get_opt(&name)).await?;
            reports.agent = report.as_ref().map(|report| report.spec.clone());
            self.learn(report);
        }
        // A person's first clearing of a fault makes this object, so its absence from the cache proves nothing.
        if reports.elsewhere.is_some() || self.decision.facts.faults().is_some_and(|faults| !faults.is_empty()) {
            let report = cluster.read("read the node's report", cluster.all::<NodeReport>().get_opt(&name)).await?;
            reports.elsewhere = report.as_ref().map(|report| report.spec.clone());
            self.learn(report);
        }
        let facts = &mut self.decision.facts;
        let found = facts.node.as_ref().and_then(|node| reports.assess(node, &self.surface, self.policy.as_deref()));
        (facts.health, self.health) = found.map(|found| (found.health, found.events.into())).unzip();
        Ok(())
    }

    /// Returns false if the Node has changed since the plan was made.
    async fn store_state(&mut self) -> Result<bool, Error> {
        let (nodes, name) = (self.cluster.all::<Node>(), self.decision.node.clone());
        for patch in self.patches().into_iter().take(if self.defers_conditions { 1 } else { usize::MAX }) {
            let params = PatchParams::default();
            let request = async {
                match patch {
                    NodePatch::Main(body) => nodes.patch(&name, &params, &Patch::Strategic(body)).await,
                    NodePatch::Status(body) => nodes.patch_status(&name, &params, &Patch::Strategic(body)).await,
                }
            };
            let stored = self.cluster.write("patch the node", request).await;
            let Some(stored) = stored.unless(&[CONFLICT, NOT_FOUND])? else {
                self.reread_node().await?;
                return Ok(false);
            };
            self.learn_node(stored);
        }
        self.log_cordon();
        Ok(true)
    }

    fn log_cordon(&self) {
        let Decision { facts, plan, .. } = &self.decision;
        let claims = || plan.state.record.holds.keys().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        match facts.node.as_ref().filter(|node| node.state != plan.state).map(|node| &node.state) {
            Some(stored) if stored.released_by_hand() => info!("a person released the node; cancelled its claims"),
            Some(stored) if !stored.unschedulable && plan.state.unschedulable => info!(claims = claims(), "cordoned"),
            Some(stored) if stored.unschedulable && !plan.state.unschedulable => info!("uncordoned"),
            _ => {}
        }
    }

    async fn act(&mut self, effect: Effect) -> Result<(), Error> {
        let cluster = self.cluster.clone();
        match effect {
            Effect::CreatePod { name, run } => self.create_pod(&name, &run).await?,
            Effect::DeletePod { name, uid } => {
                let deleted = cluster.write("delete a work pod", cluster.own::<Pod>().delete(&name, &only(&uid))).await;
                self.learn(deleted.unless(&[NOT_FOUND, CONFLICT])?.and_then(|answer| answer.left()));
            }
            Effect::RemoveWorkload { pod, evict, grace } => self.remove_workload(pod, evict, grace).await?,
            Effect::Notify { pod, at } => self.notify(&pod, at).await?,
            Effect::ReportAsk { claim, phase, message } => self.report_ask(&claim, phase, &message).await?,
            Effect::RequestRepair(order) => self.request_repair(&order).await?,
            Effect::RequestDrain { id, fault, pods } => self.request_drain(&id, fault.as_deref(), &pods).await?,
            Effect::DeleteDelegate { id, resource, name, uid } => {
                self.delete_delegate(id, &resource, &name, &uid).await?
            }
            Effect::SendSignal { run, terminate } => self.send_signal(run, terminate).await,
            Effect::AskProvider { run, terminate, request_id } => self.ask_provider(run, terminate, &request_id).await,
            Effect::DeleteNode => self.delete_node().await?,
            Effect::ReportRequest { id, progress } => self.report_request(&id, &progress).await?,
            Effect::ReportIncident { name, incident } => self.report_incident(&name, incident).await?,
        }
        Ok(())
    }

    async fn create_pod(&mut self, name: &str, run: &Run) -> Result<(), Error> {
        if self.findings.node_metadata.is_none() && !self.reread_node().await? {
            return Ok(());
        }
        let (cluster, params) = (self.cluster.clone(), PostParams::default());
        let order = self.decision.plan.state.record.holds.get(&run.claim).map_or(0, |hold| hold.order);
        let rollout = self.rollouts.get(&run.claim).map(|rollout| (rollout.as_ref(), order));
        let node = self.findings.node_metadata.as_ref();
        let policy = self.policy.as_ref().map(|policy| &policy.spec);
        let built =
            node.and_then(|node| WorkPodBuilder { settings: &cluster.pods, name, run, node, rollout, policy }.build());
        // The run is stored, so the next pass creates its pod.
        let Some((pod, config)) = built else { return Ok(()) };

        if let Some(config) = config {
            let maps = cluster.own::<ConfigMap>();
            if cluster.read("read a package's ConfigMap", maps.get_metadata_opt(&config.name_any())).await?.is_none() {
                cluster
                    .write("create a package's ConfigMap", maps.create(&params, &config))
                    .await
                    .unless(&[CONFLICT])?;
            }
        }
        let created = cluster.write("create a work pod", cluster.own().create(&params, &pod)).await;
        if let Err(Error::Refused { status, .. }) = &created
            && [BAD_REQUEST, FORBIDDEN, INVALID].contains(&status.code)
        {
            let cause = format!("the API server refuses it: {}", one_line(&status.message, 500));
            self.findings.answers.push((name.to_owned(), Answer::Refused(cause)));
        }
        self.learn(created.unless(&[CONFLICT])?);
        info!(pod = name, claim = %run.claim, "started work");
        Ok(())
    }

    /// The Event goes out even if a webhook refuses the annotation.
    async fn notify(&mut self, pod: &PodId, at: Option<Timestamp>) -> Result<(), Error> {
        self.findings.events.push(events::of_notice(&self.decision.node, pod, at, self.decision.now));
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), &pod.namespace);
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": {keys::EVICT_AT: at}}}));
        let patched = self
            .cluster
            .write("give a pod notice", pods.patch_metadata(&pod.name, &PatchParams::default(), &patch))
            .await;
        // Another pod of the same name makes the UID invalid.
        patched.unless(&[NOT_FOUND, CONFLICT, INVALID]).map(drop)
    }

    async fn remove_workload(&mut self, pod: PodId, evict: bool, grace: Option<SignedDuration>) -> Result<(), Error> {
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), &pod.namespace);
        let seconds = grace.map(|grace| u32::try_from(grace.as_secs()).unwrap_or(u32::MAX));
        let options = DeleteParams { grace_period_seconds: seconds, ..only(&pod.uid) };
        let result = if evict {
            let params = EvictParams { delete_options: Some(options), ..EvictParams::default() };
            self.cluster.write("evict a pod", pods.evict(&pod.name, &params)).await.map(drop)
        } else {
            self.cluster.write("delete a pod", pods.delete(&pod.name, &options)).await.map(drop)
        };
        // A 409 is tried again: the pod may have been replaced, but its PodDisruptionBudget may only have been busy.
        match result.unless(&[NOT_FOUND]) {
            Ok(_) => info!(namespace = pod.namespace, pod = pod.name, evict, "drained a pod"),
            Err(Error::Refused { status, .. }) => {
                // The first cause names the PodDisruptionBudget.
                let cause = status.details.and_then(|details| details.causes.into_iter().next());
                let message = cause.map_or(status.message, |cause| cause.message);
                self.findings.refusals.push((pod, Refusal { at: Timestamp::now(), message }));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
