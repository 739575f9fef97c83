//! The checks that the chart adds to pods, as the API server admits them.

use anyhow::Result;
use haulout_sandbox::Sandbox;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, PostParams};
use serde_json::{Value, json};

use super::CHART;

const NAMESPACE: &str = "training";
const BUILT_IN: &str = "preflight-built-in";

/// For a release that is installed anyway, since each run of Helm takes a second or more.
pub fn values() -> Value {
    let own = json!({
        "name": "preflight-own", "image": "images.invalid/own", "defaultEnabled": false,
        "command": ["sh", "-c", "test \"$A\" != '<é>'\n"], "env": [{"name": "NCCL_DEBUG", "value": "INFO"}],
        "resources": {"limits": {"cpu": 1, "memory": "1Gi"}},
    });
    json!({
        "enabled": true,
        "networkResourceNames": ["rdma/ib"],
        "imagePullSecrets": [{"name": "ours"}],
        "initContainers": [{"name": BUILT_IN}, own],
    })
}

/// Two containers with three GPUs between them, which pass Pod Security's `restricted`.
fn job(metadata: Value) -> Value {
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = |name: &str, limits: Value| {
        let env = json!([{"name": "NCCL_DEBUG", "value": "WARN"}, {"name": "TOKEN", "value": "hush"}]);
        json!({
            "name": name, "image": "images.invalid/job", "env": env, "securityContext": security,
            "resources": {"limits": limits},
        })
    };
    let small = json!({"cpu": "100m", "memory": "64Mi"});
    let mut pod = json!({"metadata": metadata, "spec": {
        "initContainers": [container("fetch", small.clone())],
        "containers": [
            container("proxy", small),
            container("train", json!({"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": "2", "rdma/ib": "1"})),
            container("score", json!({"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"})),
        ],
    }});
    pod["metadata"]["name"] = json!("job");
    pod
}

fn init_containers(pod: &Value) -> Vec<&str> {
    pod["spec"]["initContainers"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str()).collect()
}

async fn admit(cluster: &Sandbox, namespace: &str, pod: &Value) -> Result<Value> {
    let (pods, params) =
        (Api::<Pod>::namespaced(cluster.client(), namespace), PostParams { dry_run: true, ..PostParams::default() });
    Ok(json!(pods.create(&params, &serde_json::from_value(pod.clone())?).await?))
}

pub async fn a_gpu_pod_gets_the_checks_that_it_asks_for_and_grows_no_larger(cluster: &Sandbox) -> Result<()> {
    let labels =
        json!({"nvsentinel.nvidia.com/preflight": "enabled", "pod-security.kubernetes.io/enforce": "restricted"});
    let metadata = json!({"name": NAMESPACE, "labels": labels});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
    let plain = job(json!({}));
    // The namespace's ServiceAccount and the policy both take a moment.
    let checked = async || Ok(admit(cluster, NAMESPACE, &plain).await.ok().filter(|it| init_containers(it).len() > 1));
    let pod = cluster.wait_for("a pod gets its check", checked).await?;
    assert_eq!(init_containers(&pod), ["fetch", BUILT_IN]);
    assert_eq!(pod["metadata"]["labels"], json!({"haulout.dev/preflight": "true"}));
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "ours"}]));
    assert_eq!(pod["status"]["qosClass"], "Guaranteed");
    let check = &pod["spec"]["initContainers"][1];
    assert_eq!(check["args"], json!(["load-test", "--duration", "10s", "--shared", "--termination-log"]));
    let limits = json!({"cpu": "4", "memory": "8Gi", "nvidia.com/gpu": "3", "rdma/ib": "1"});
    assert_eq!(check["resources"], json!({"limits": limits, "requests": limits}));
    let has = |name| check["env"].as_array().into_iter().flatten().any(|it| it["name"] == name);
    assert_eq!(["NODE_NAME", "NCCL_DEBUG", "TOKEN"].map(has), [true, true, false]);
    assert_eq!(admit(cluster, NAMESPACE, &pod).await?["spec"], pod["spec"], "a copy is checked twice");

    let asking = |checks| job(json!({"annotations": {"nvsentinel.nvidia.com/preflight-checks": checks}}));
    let pod = admit(cluster, NAMESPACE, &asking("preflight-own, lost,preflight-built-in,preflight-own")).await?;
    assert_eq!(init_containers(&pod), ["fetch", "preflight-own", BUILT_IN]);
    let (own, given) = (&pod["spec"]["initContainers"][1], &values()["initContainers"][1]);
    assert_eq!([&own["command"], &own["env"][1]], [&given["command"], &given["env"][0]]);
    assert_eq!(
        own["resources"]["requests"],
        json!({"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "3", "rdma/ib": "1"})
    );

    let mut without_gpus = plain.clone();
    without_gpus["spec"]["containers"] = json!([plain["spec"]["containers"][0]]);
    let validation = job(json!({"labels": {"haulout.dev/action": "validate"}}));
    for (namespace, pod) in [
        (NAMESPACE, asking("")),
        (NAMESPACE, asking("lost")),
        (NAMESPACE, without_gpus),
        (NAMESPACE, validation),
        ("default", plain),
    ] {
        let admitted = admit(cluster, namespace, &pod).await?;
        assert_eq!(init_containers(&admitted), ["fetch"], "{pod}");
        assert_eq!(admitted["metadata"]["labels"], pod["metadata"]["labels"]);
        assert!(admitted["spec"]["imagePullSecrets"].is_null());
    }
    checks_can_go_first_and_the_api_follows_the_clusters_version(cluster).await
}

async fn checks_can_go_first_and_the_api_follows_the_clusters_version(cluster: &Sandbox) -> Result<()> {
    let settings = "--set=preflight.enabled=true,preflight.initContainerPlacement=prepend";
    let template = ["template", "haulout", CHART, "--show-only=templates/preflight.yaml", settings];
    let render = async |cluster_has: &[&str]| cluster.helm(&[&template, cluster_has].concat()).await;
    // Argo CD lists the kinds that are served. Without such a list, only the version is known.
    let refusal = render(&["--kube-version=1.34.3", "--api-versions=v1/Pod"]).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("--feature-gates=MutatingAdmissionPolicy=true"), "{refusal:#}");
    assert!(render(&["--kube-version=1.36.0-eks-abc"]).await?.contains("admissionregistration.k8s.io/v1\n"));

    let rendered: Vec<Value> = serde_saphyr::from_str_multiple(&render(&["--kube-version=1.34.3"]).await?)?;
    cluster.apply(&rendered[0]).await?;
    let mut pod = job(json!({"labels": {"app": "job"}}));
    let is_first = async || Ok(init_containers(&admit(cluster, NAMESPACE, &pod).await?) == [BUILT_IN, "fetch"]);
    cluster.until("the check goes first", is_first).await?;

    pod["spec"]["initContainers"] = Value::Null;
    let pod = admit(cluster, NAMESPACE, &pod).await?;
    assert_eq!(init_containers(&pod), [BUILT_IN]);
    assert_eq!(pod["metadata"]["labels"], json!({"app": "job", "haulout.dev/preflight": "true"}));
    Ok(())
}
