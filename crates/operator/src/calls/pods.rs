//! Starting and deleting work pods, and draining other people's.

use futures::AsyncReadExt;
use haulout_api::keys;
use haulout_controller::{Error, Response};
use haulout_k8s::client::{self, CONFLICT, INVALID, NOT_FOUND, Outcome};
use haulout_k8s::watch::Digest;
use haulout_k8s::work_pod::WorkPodBuilder;
use haulout_k8s::{events, pod};
use haulout_planner::{Format, PodId, Run};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{DeleteParams, EvictParams, LogParams, Patch, PatchParams, PostParams, Request};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::info;

use super::{Call, Exchange, only};

/// Of a test's log, counted from its end.
const MAX_LOG_LINES: i64 = 20_000;
const MAX_LOG_BYTES: i64 = 4 << 20;

impl Exchange {
    pub(super) async fn create_pod(&mut self, name: &str, run: &Run) -> Result<(), Error> {
        let (cluster, params, Call { decision, snapshot, .. }) = (&self.cluster, PostParams::default(), &self.call);
        let record = &decision.plan.state.record;
        let order = record.holds.get(&run.claim).map_or(0, |hold| hold.order);
        let rollout = snapshot.rollouts.get(&run.claim).map(|rollout| (rollout.as_ref(), order));
        let policy = snapshot.policy.as_ref().map(|policy| &policy.spec);
        let gpus = decision.facts.node.as_ref().map_or(0, |node| node.gpus);
        let build =
            |node| WorkPodBuilder { settings: &cluster.pods, name, run, node, gpus, rollout, policy, record }.build();
        // The run is stored, so the next plan creates its pod.
        let Some((pod, config)) = self.node.as_ref().and_then(build) else { return Ok(()) };

        let maps = cluster.own::<ConfigMap>();
        if let Some(config) = config
            && cluster.read("read a package's ConfigMap", maps.get_metadata_opt(&config.name_any())).await?.is_none()
        {
            cluster.write("create a package's ConfigMap", maps.create(&params, &config)).await.unless(&[CONFLICT])?;
        }
        // `Api::create` would parse all of the pod that we have just built.
        let create = async {
            let body = serde_json::to_vec(&pod).map_err(kube::Error::SerdeError)?;
            let request = Request::new(cluster.own::<Pod>().resource_url()).create(&params, body);
            cluster.client.request::<Digest<Pod>>(request.map_err(kube::Error::BuildRequest)?).await
        };
        let created = cluster.write("create a work pod", create).await.unless(&[CONFLICT])?;
        self.objects.extend(created.map(Digest::into_update));
        info!(pod = name, claim = %run.claim, "started work");
        Ok(())
    }

    pub(super) async fn delete_pod(&mut self, name: &str, uid: &str) -> Result<(), Error> {
        let deleted = self.cluster.write("delete a work pod", self.cluster.own::<Pod>().delete(name, &only(uid))).await;
        self.learn(deleted.unless(&[NOT_FOUND, CONFLICT])?.and_then(|answer| answer.left()));
        Ok(())
    }

    pub(super) async fn read_output(&self, name: &str, format: Format) -> Result<Response, Error> {
        let (cluster, pods) = (&self.cluster, self.cluster.own::<Pod>());
        let pod = cluster.read("read a test's pod", pods.get(name)).await?;
        let (container, message) = pod::test::output_of(&pod).unzip();
        let text = match message.flatten() {
            Some(message) => message.to_owned(),
            None => {
                let (container, tail_lines) = (container.map(str::to_owned), Some(MAX_LOG_LINES));
                let params =
                    LogParams { container, tail_lines, limit_bytes: Some(MAX_LOG_BYTES), ..Default::default() };
                let read = async {
                    let mut bytes = Vec::new();
                    // The kubelet that serves it may ignore the limit.
                    let log = pods.log_stream(name, &params).await?.take(MAX_LOG_BYTES.unsigned_abs());
                    std::pin::pin!(log).read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
                    Ok(String::from_utf8_lossy(&bytes).into_owned())
                };
                cluster.read("read a test's log", read).await?
            }
        };
        Ok(Response::Output(haulout_figures::read(format, &text).map_err(|why| why.to_string())))
    }

    pub(super) async fn annotate_workload(&self, pod: &PodId, evict_at: Option<Timestamp>) -> Result<(), Error> {
        let (pods, params) =
            (Api::<Pod>::namespaced(self.cluster.client.clone(), &pod.namespace), PatchParams::default());
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": {keys::EVICT_AT: evict_at}}}));
        let patched = self.cluster.write("give a pod notice", pods.patch_metadata(&pod.name, &params, &patch)).await;
        // Another pod of the same name makes the UID invalid.
        patched.unless(&[NOT_FOUND, CONFLICT, INVALID])?;
        Ok(())
    }

    pub(super) async fn remove_workload(
        &self,
        pod: &PodId,
        evict: bool,
        grace: Option<SignedDuration>,
    ) -> Result<Response, Error> {
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), &pod.namespace);
        let seconds = grace.map(|grace| u32::try_from(grace.as_secs()).unwrap_or(u32::MAX));
        let options = DeleteParams { grace_period_seconds: seconds, ..only(&pod.uid) };
        let mut result = if evict {
            let params = EvictParams { delete_options: Some(options), ..EvictParams::default() };
            self.cluster.write("evict a pod", pods.evict(&pod.name, &params)).await.map(drop)
        } else {
            self.cluster.write("delete a pod", pods.delete(&pod.name, &options)).await.map(drop)
        };
        // The first cause names the PodDisruptionBudget.
        if let Err(client::Error::Refused { status, .. }) = &mut result
            && let Some(cause) = status.details.as_ref().and_then(|details| details.causes.first())
        {
            status.message = cause.message.clone();
        }
        let Some(()) = result.unless(&[NOT_FOUND])? else { return Ok(Response::Gone) };
        info!(namespace = pod.namespace, pod = pod.name, evict, "drained a pod");
        events::of_removal(&self.call.decision, pod, evict).into_iter().for_each(|it| self.announcer.announce(it));
        Ok(Response::Done)
    }
}
