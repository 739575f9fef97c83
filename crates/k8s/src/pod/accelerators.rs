//! Which accelerators a pod holds, of any vendor and however it was given them.

use std::collections::BTreeMap;

use haulout_planner::Gpus;
use k8s_openapi::api::core::v1::{EnvVar, Pod, PodSpec};
use kube::ResourceExt;

use crate::keys;

/// Vendors are too many to list, so every extended resource is taken for an accelerator unless it has one of these words.
const OTHER_DEVICES: [&str; 20] = [
    "efa",
    "eni",
    "fuse",
    "hca",
    "hostdev",
    "ib",
    "infiniband",
    "kubernetes",
    "kubevirt",
    "kvm",
    "mlnxnics",
    "netdevice",
    "networking",
    "nic",
    "rdma",
    "roce",
    "sgx",
    "sriov",
    "tun",
    "vpc",
];

/// The annotations with which KAI and Run:ai hand out a share of a GPU, and the prefix of those that name CDI devices.
const SHARE_ANNOTATIONS: [&str; 2] = ["gpu-fraction", "gpu-memory"];
const CDI_PREFIX: &str = "cdi.k8s.io/";

const DEVICE_FILES: [&str; 6] = ["/dev/accel", "/dev/davinci", "/dev/dri", "/dev/kfd", "/dev/neuron", "/dev/nvidia"];

/// The resources whose devices the agent names in a pod's annotation.
pub fn is_gpu_resource(name: &str) -> bool {
    ["nvidia.com/gpu", "nvidia.com/pgpu", "nvidia.com/mig-"].iter().any(|stem| name.starts_with(stem))
}

fn is_accelerator(resource: &str) -> bool {
    let mut words = resource.split(|c: char| !c.is_ascii_alphabetic());
    is_gpu_resource(resource) || resource.contains('/') && !words.any(|word| OTHER_DEVICES.contains(&word))
}

/// A container runtime gives a container the devices that such a variable names.
fn names_devices(EnvVar { name, value, value_from }: &EnvVar) -> bool {
    let is_none = |value: &str| ["", "-1", "none", "void"].contains(&value.trim().to_ascii_lowercase().as_str());
    name.ends_with("_VISIBLE_DEVICES") && (value_from.is_some() || value.as_deref().is_some_and(|it| !is_none(it)))
}

/// The accelerator resources that the pod's containers ask for.
fn resources(spec: &PodSpec) -> impl Iterator<Item = &String> {
    let resources = spec.init_containers.iter().flatten().chain(&spec.containers).flat_map(|it| &it.resources);
    let amounts = resources.flat_map(|it| it.limits.iter().chain(&it.requests)).flatten();
    amounts.filter(|(name, count)| is_accelerator(name) && count.0 != "0").map(|(name, _)| name)
}

/// Whether it has devices that no device plugin gave it.
fn bypasses_plugins(pod: &Pod, spec: &PodSpec) -> bool {
    let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    let mut host_paths = spec.volumes.iter().flatten().flat_map(|volume| &volume.host_path);
    containers.flat_map(|container| container.env.iter().flatten()).any(names_devices)
        || host_paths.any(|mount| DEVICE_FILES.iter().any(|stem| mount.path.starts_with(stem)))
        || pod.annotations().keys().any(|key| SHARE_ANNOTATIONS.contains(&key.as_str()) || key.starts_with(CDI_PREFIX))
}

/// Where it cannot be told which GPUs a pod has, as with MIG, another vendor's or a resource claim, it may have any.
pub(crate) fn gpus(pod: &Pod) -> Gpus {
    #[derive(serde::Deserialize)]
    struct Annotation {
        devices: BTreeMap<String, Vec<String>>,
    }
    let annotation =
        pod.annotations().get(keys::nvsentinel::DEVICES).map(|text| serde_json::from_str::<Annotation>(text));
    let devices = annotation.iter().flatten().flat_map(|annotation| &annotation.devices);
    let ids: Vec<_> = devices.filter(|(resource, _)| is_gpu_resource(resource)).flat_map(|(_, ids)| ids).collect();
    if !ids.is_empty() && ids.iter().all(|id| id.starts_with("GPU-")) {
        // The device plugin names the replicas of a shared GPU `UUID::N`.
        return Gpus::Held(ids.iter().map(|id| id.split("::").next().unwrap_or(id).to_owned()).collect());
    }
    let has_some = pod.spec.as_ref().is_some_and(|spec| {
        resources(spec).next().is_some()
            || spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty())
            || spec.runtime_class_name.as_ref().is_some_and(|name| name.starts_with("nvidia"))
            || bypasses_plugins(pod, spec)
    });
    if has_some || !ids.is_empty() || matches!(annotation, Some(Err(_))) { Gpus::Unknown } else { Gpus::None }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn held(annotations: Value, spec: Value) -> Gpus {
        gpus(&serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap())
    }

    fn asking(resource: &str, count: &str) -> Value {
        json!({"containers": [{"name": "a", "resources": {"limits": {resource: count}}}]})
    }

    fn with_env(name: &str, value: &str) -> Value {
        json!({"containers": [{"name": "a", "env": [{"name": name, "value": value}]}]})
    }

    #[test]
    fn any_vendors_accelerator_counts_and_a_network_card_does_not() {
        let accelerators = "nvidia.com/gpu nvidia.com/mig-1g.10gb amd.com/gpu gpu.intel.com/xe habana.ai/gaudi \
                            google.com/tpu aws.amazon.com/neuroncore huawei.com/Ascend910 volcano.sh/vgpu-number";
        for resource in accelerators.split_whitespace() {
            assert_eq!(held(json!({}), asking(resource, "1")), Gpus::Unknown, "{resource}");
            assert_eq!(held(json!({}), asking(resource, "0")), Gpus::None, "{resource}");
        }
        for resource in "cpu hugepages-2Mi rdma/shared_ib vpc.amazonaws.com/efa intel.com/sriov_netdevice".split(' ') {
            assert_eq!(held(json!({}), asking(resource, "1")), Gpus::None, "{resource}");
        }
    }

    #[test]
    fn so_does_one_that_no_device_plugin_gave() {
        let bare = json!({"containers": []});
        let ways = [
            (json!({}), json!({"containers": [], "resourceClaims": [{"name": "gpu"}]})),
            (json!({}), json!({"containers": [], "runtimeClassName": "nvidia"})),
            (json!({}), json!({"containers": [], "volumes": [{"name": "a", "hostPath": {"path": "/dev/nvidia0"}}]})),
            (json!({}), with_env("NVIDIA_VISIBLE_DEVICES", "all")),
            (json!({"gpu-fraction": "0.5"}), bare.clone()),
            (json!({"cdi.k8s.io/gpu": "nvidia.com/gpu=0"}), bare.clone()),
            (json!({"dgxc.nvidia.com/devices": r#"{"devices": {"nvidia.com/gpu": ["nvidia0"]}}"#}), bare),
        ];
        for (annotations, spec) in ways {
            assert_eq!(held(annotations.clone(), spec.clone()), Gpus::Unknown, "{annotations} {spec}");
        }
        assert_eq!(held(json!({}), with_env("NVIDIA_VISIBLE_DEVICES", "void")), Gpus::None);
    }
}
