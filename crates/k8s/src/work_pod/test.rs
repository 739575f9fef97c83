//! The pods of validation tests.

use haulout_planner::{ClaimId, GroupMember, Test};
use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::{HOST, VALIDATE, WorkPodBuilder, container, for_repair};
use crate::fleet_policy::test_template;
use crate::keys;
use crate::pod::is_gpu_resource;

/// The chart makes these two.
const SERVICE: &str = "haulout-tests";
const IDLE_PRIORITY: &str = "haulout-idle-test";
/// PyTorch's default.
const RENDEZVOUS_PORT: u16 = 29500;

impl WorkPodBuilder<'_> {
    /// `None` if the policy no longer has the test.
    pub(super) fn test_pod(&self, name: &str) -> Option<k8s::Pod> {
        let test = self.policy.iter().flat_map(|policy| &policy.validation.tests).find(|test| test.name == name);
        let mut pod = for_repair(match test.and_then(|test| test.template.as_ref()) {
            Some(template) => self.pod_of(test_template(template).ok()?),
            None if name == Test::BUILT_IN => self.built_in(),
            None => return None,
        });
        let spec = pod.spec.as_ref()?;
        let own = spec.containers.iter().chain(spec.init_containers.iter().flatten()).map(|it| it.name.as_str());
        let own = Vec::from_iter(own).join(",");
        pod.annotations_mut().insert(keys::TEST_CONTAINERS.to_owned(), own);
        self.run.member.iter().for_each(|member| self.join(&mut pod, member));
        if self.run.claim == ClaimId::IdleTest {
            self.leave_to_scheduler(&mut pod);
        }
        Some(pod)
    }

    /// The template's own, but for where it runs, how it is found, and that it runs once.
    fn pod_of(&self, template: k8s::PodTemplateSpec) -> k8s::Pod {
        let (ours, theirs) = (self.pod(VALIDATE, Vec::new()).metadata, template.metadata.unwrap_or_default());
        let labels = theirs.labels.into_iter().chain(ours.labels.clone()).flatten().collect();
        let mut spec = template.spec.unwrap_or_default();
        (spec.node_name, spec.restart_policy) = (Some(self.node_name().to_owned()), Some("Never".to_owned()));
        spec.automount_service_account_token.get_or_insert(spec.service_account_name.is_some());
        for container in &mut spec.containers {
            container.termination_message_policy.get_or_insert_with(|| "FallbackToLogsOnError".to_owned());
        }
        let metadata = ObjectMeta { labels: Some(labels), annotations: theirs.annotations, ..ours };
        k8s::Pod { metadata, spec: Some(spec), status: None }
    }

    fn built_in(&self) -> k8s::Pod {
        let mut args = vec!["load-test".to_owned(), format!("--host-root={HOST}")];
        // Only a drain shows that no job can start beside it. One on time-sliced GPUs does not even preempt it.
        args.extend((!self.record.drained).then(|| "--shared".to_owned()));
        self.pod(VALIDATE, vec![container(Test::BUILT_IN.to_owned(), self.settings.image.clone(), args)])
    }

    /// All members are created at once, so they meet at an address that is known before any has started.
    fn join(&self, pod: &mut k8s::Pod, GroupMember { group, rank, size, address, .. }: &GroupMember) {
        pod.labels_mut().insert(keys::TEST_GROUP.to_owned(), group.clone());
        let spec = pod.spec.get_or_insert_default();
        let address = if spec.host_network == Some(true) && !address.is_empty() {
            address.clone()
        } else {
            (spec.hostname, spec.subdomain) = (Some(format!("{group}-{rank}")), Some(SERVICE.to_owned()));
            format!("{group}-0.{SERVICE}.{}.svc", self.settings.namespace)
        };
        let ours = [
            ("RANK", rank.to_string()),
            ("WORLD_SIZE", size.to_string()),
            ("MASTER_ADDR", address),
            ("MASTER_PORT", RENDEZVOUS_PORT.to_string()),
        ];
        let ours =
            ours.map(|(name, value)| k8s::EnvVar { name: name.to_owned(), value: Some(value), value_from: None });
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            // Ours come first, so that the template's own can refer to them.
            let theirs =
                container.env.take().into_iter().flatten().filter(|it| ours.iter().all(|own| own.name != it.name));
            container.env = Some(ours.iter().cloned().chain(theirs).collect());
        }
    }

    /// The scheduler then counts its GPUs, and takes them back for any job.
    fn leave_to_scheduler(&self, pod: &mut k8s::Pod) {
        pod.annotations_mut().insert(keys::NODE.to_owned(), self.node_name().to_owned());
        let spec = pod.spec.get_or_insert_default();
        // A privileged test sees every GPU without asking, but only a request makes the scheduler preempt it.
        let resources = spec.containers.iter().filter_map(|it| it.resources.as_ref());
        let mut asked = resources.flat_map(|it| it.limits.iter().chain(&it.requests)).flat_map(|it| it.keys());
        let asks = asked.any(|name| is_gpu_resource(name)) || spec.resource_claims.is_some();
        if let Some(first) = spec.containers.first_mut().filter(|_| !asks && self.gpus > 0) {
            let limits = first.resources.get_or_insert_default().limits.get_or_insert_default();
            limits.insert("nvidia.com/gpu".to_owned(), Quantity(self.gpus.to_string()));
        }
        let values = spec.node_name.take().map(|node| vec![node]);
        let field = k8s::NodeSelectorRequirement { key: "metadata.name".to_owned(), operator: "In".to_owned(), values };
        let term = k8s::NodeSelectorTerm { match_fields: Some(vec![field]), match_expressions: None };
        let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        affinity.required_during_scheduling_ignored_during_execution =
            Some(k8s::NodeSelector { node_selector_terms: vec![term] });
        (spec.priority_class_name, spec.priority, spec.preemption_policy) =
            (Some(IDLE_PRIORITY.to_owned()), None, None);
        spec.termination_grace_period_seconds = Some(1);
    }
}

#[cfg(test)]
#[test]
fn the_built_in_test_leaves_memory_to_jobs_unless_the_node_is_drained() {
    let settings = super::PodSettings {
        namespace: "haulout".into(),
        runtime_taint: "example.com/runtime".into(),
        image: "images.invalid/haulout".into(),
        image_pull_secrets: Vec::new(),
        priority_class: None,
        package_pull_policy: None,
        package_root: "/var/lib/skyhook".into(),
        log_root: "/var/log/skyhook".into(),
    };
    let is_shared = |drained| {
        let run = serde_json::json!({"claim": ClaimId::NewNode, "task": {"validate": Test::BUILT_IN}, "attempt": 0});
        let (run, node) = (&serde_json::from_value(run).unwrap(), &ObjectMeta::default());
        let record = &haulout_planner::Record { drained, ..Default::default() };
        let builder =
            WorkPodBuilder { settings: &settings, name: "a", run, node, gpus: 8, rollout: None, policy: None, record };
        let container = builder.build().unwrap().0.spec.unwrap().containers.remove(0);
        container.args.unwrap().contains(&"--shared".to_owned())
    };
    assert_eq!([false, true].map(is_shared), [true, false]);
}
