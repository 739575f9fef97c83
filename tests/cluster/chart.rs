//! The Helm chart, on a control plane without nodes. `tests/hosts` runs its pods.

mod preflight;

use anyhow::Result;
use haulout_api::{NodeHealth, NodeReport, keys};
use haulout_k8s::fleet_policy::StoredBreaker;
use haulout_sandbox::{Kind, Options, Sandbox};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/haulout");

#[test]
fn the_charts_crds_and_version_are_those_of_this_build() {
    let read = |file| std::fs::read_to_string(format!("{CHART}/{file}")).unwrap();
    let is_current = read("crds/crds.yaml") == haulout_api::crds_yaml().unwrap();
    assert!(is_current, "run `cargo run -- crds > charts/haulout/crds/crds.yaml`");
    let version = env!("CARGO_PKG_VERSION");
    assert!(read("Chart.yaml").contains(&format!("\nversion: {version}\nappVersion: \"{version}\"\n")));
}

#[tokio::test]
async fn the_chart_confines_agents_and_kubelets_and_leaves_rollouts_when_it_goes() -> Result<()> {
    let cluster = Sandbox::start(Options { haulout: None, nodes: 1, agents: false }).await?;
    let install = ["upgrade", "--install", "haulout", CHART, "--namespace=haulout"];
    let misspelt = cluster.helm(&[&install[..], &["--set=operator.replica=3"]].concat()).await.unwrap_err();
    assert!(format!("{misspelt:#}").contains("replica"), "{misspelt:#}");
    cluster.helm(&install).await?;

    cluster.kubectl("annotate node gpu-1 haulout.dev/record=ours").await?;
    let nodes = Api::<Node>::all(cluster.identity("system:node:gpu-1", "system:nodes")?.client);
    for through_status in [false, true] {
        let annotate = async |annotations: &Value| {
            let (params, patch) = (PatchParams::default().dry_run(), json!({"metadata": {"annotations": annotations}}));
            match through_status {
                true => nodes.patch_status("gpu-1", &params, &Patch::Merge(patch)).await,
                false => nodes.patch("gpu-1", &params, &Patch::Merge(patch)).await,
            }
        };
        let keys = [keys::RECORD, keys::RESUME, keys::RESUME_ROLLOUTS, keys::ROLLOUT_HISTORY];
        // priv-04
        let adopted = ["quarantineHealthEventAppliedTaints", "nodewright.nvidia.com/cordon_a"];
        for edit in keys.into_iter().chain(adopted).map(|key| json!({key: "forged"})).chain([json!(null)]) {
            // A policy takes effect a moment after it is stored.
            let refusal = cluster.wait_for("the edit is refused", async || Ok(annotate(&edit).await.err())).await?;
            assert!(refusal.to_string().contains("a node may not alter"), "{refusal}");
        }
        annotate(&json!({"example.com/note": "allowed"})).await?;
    }

    a_kubelet_cannot_take_a_work_pods_name(&cluster).await?;
    crate::manual::every_manifest_and_value_in_the_manual_is_accepted(&cluster).await?;

    // Without a token that is bound to a node, an agent has no node of its own.
    let agent = cluster.identity("system:serviceaccount:haulout:haulout-agent", "system:serviceaccounts")?;
    let (reports, report) = (Api::all(agent.client.clone()), NodeHealth::new("gpu-1", Default::default()));
    let params = PostParams { dry_run: true, ..PostParams::default() };
    let create = async || Ok(reports.create(&params, &report).await.err());
    let refusal = cluster.wait_for("the report is refused", create).await?;
    assert!(refusal.to_string().contains("only its own node's"), "{refusal}");

    // Nor may it write a NodeReport, even where RBAC would let it.
    let lax = "create clusterrolebinding lax --clusterrole cluster-admin --serviceaccount haulout:haulout-agent";
    cluster.kubectl(lax).await?;
    let (reports, report) = (Api::all(agent.client), NodeReport::new("gpu-1", Default::default()));
    let is_refused = |error: kube::Error| error.to_string().contains("no kind of Haulout's but NodeHealth");
    let create = async || Ok(reports.create(&params, &report).await.is_err_and(is_refused));
    cluster.until("the NodeReport is refused", create).await?;

    a_viewer_sees_what_the_operator_does_and_a_responder_may_also_act(&cluster).await?;
    every_setting_reaches_an_operator_that_accepts_it(&cluster, &install).await?;

    cluster.apply_spec(Kind::NODE_WRIGHT, "kept", json!({})).await?;
    // priv-03
    let patch = |patch: Value| format!("patch nodewright kept --as responder --type merge -p {patch}");
    let refusal = cluster.kubectl(&patch(json!({"spec": {"priority": 7}}))).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("takes the right to create one"), "{refusal:#}");
    cluster.kubectl(&patch(json!({"metadata": {"annotations": {"nodewright.nvidia.com/pause": "true"}}}))).await?;
    cluster.helm(&install).await?;
    preflight::a_gpu_pod_gets_the_checks_that_it_asks_for_and_grows_no_larger(&cluster).await?;
    cluster.helm(&["uninstall", "haulout", "--namespace=haulout"]).await?;
    assert!(cluster.get(Kind::NODE_WRIGHT, "kept").await?["metadata"]["deletionTimestamp"].is_null());
    crate::gitops::the_chart_installs_from_its_rendered_manifests(&cluster).await
}

/// Gives `user` the chart's roles of the same name.
pub async fn bind(cluster: &Sandbox, user: &str) -> Result<()> {
    cluster.kubectl(&format!("create clusterrolebinding {user} --clusterrole haulout-{user} --user {user}")).await?;
    let in_namespace = format!("create rolebinding {user} -n haulout --role haulout-{user} --user {user}");
    cluster.kubectl(&in_namespace).await.map(drop)
}

async fn a_kubelet_cannot_take_a_work_pods_name(cluster: &Sandbox) -> Result<()> {
    let uid = &cluster.get(Kind::NODE, "gpu-1").await?["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gpu-1", "uid": uid, "controller": true});
    let mirror: Pod = serde_json::from_value(json!({
        "metadata": {"name": "taken", "annotations": {"kubernetes.io/config.mirror": "a"}, "ownerReferences": [owner]},
        "spec": {"nodeName": "gpu-1", "containers": [{"name": "main", "image": "images.invalid/main"}]},
    }))?;
    let (kubelet, params) =
        (cluster.identity("system:node:gpu-1", "system:nodes")?, PostParams { dry_run: true, ..PostParams::default() });
    let create =
        async |namespace| Api::<Pod>::namespaced(kubelet.client.clone(), namespace).create(&params, &mirror).await;
    let refusal = cluster.wait_for("the pod is refused", async || Ok(create("haulout").await.err())).await?;
    assert!(refusal.to_string().contains("a node may not create pods"), "{refusal}");
    create("kube-system").await?;
    Ok(())
}

async fn a_viewer_sees_what_the_operator_does_and_a_responder_may_also_act(cluster: &Sandbox) -> Result<()> {
    let reviews = Api::<SubjectAccessReview>::all(cluster.client());
    let who_may = async |request: &Value| -> Result<[bool; 2]> {
        let mut allowed = [false; 2];
        for (user, allowed) in ["viewer", "responder"].into_iter().zip(&mut allowed) {
            let review = serde_json::from_value(json!({"spec": {"user": user, "resourceAttributes": request}}))?;
            *allowed = reviews.create(&PostParams::default(), &review).await?.status.is_some_and(|it| it.allowed);
        }
        Ok(allowed)
    };
    let (nobody, responder, both) = ([false, false], [false, true], [true, true]);
    bind(cluster, "viewer").await?;
    bind(cluster, "responder").await?;
    let settings = json!({"verb": "watch", "resource": "configmaps", "namespace": "haulout"});
    cluster.until("the bindings take effect", async || Ok(who_may(&settings).await? == both)).await?;

    let operator = Api::<ClusterRole>::all(cluster.client()).get("haulout-operator").await?;
    for rule in operator.rules.iter().flatten().filter(|rule| rule.verbs.iter().any(|verb| verb == "watch")) {
        for group in rule.api_groups.iter().flatten() {
            for resource in rule.resources.iter().flatten() {
                for (verb, allowed) in [("get", both), ("list", both), ("watch", both), ("update", nobody)] {
                    let request = json!({"verb": verb, "group": group, "resource": resource});
                    assert_eq!(who_may(&request).await?, allowed, "{request}");
                }
            }
        }
    }
    let (janitor, sentinel) = ("janitor.dgxc.nvidia.com", "nvsentinel.dgxc.nvidia.com");
    let log = |namespace| json!({"verb": "get", "resource": "pods", "subresource": "log", "namespace": namespace});
    let edit = |name| json!({"verb": "patch", "resource": "configmaps", "namespace": "haulout", "name": name});
    for (request, allowed) in [
        (json!({"verb": "list", "group": "policy", "resource": "poddisruptionbudgets"}), both),
        (json!({"verb": "patch", "resource": "nodes"}), responder),
        (json!({"verb": "patch", "group": "skyhook.nvidia.com", "resource": "skyhooks"}), responder),
        (json!({"verb": "delete", "group": "haulout.dev", "resource": "nodeholds"}), responder),
        (json!({"verb": "create", "group": janitor, "resource": "rebootnodes"}), responder),
        (json!({"verb": "create", "group": sentinel, "resource": "maintenancerequests"}), responder),
        (json!({"verb": "patch", "group": "haulout.dev", "resource": "nodereports"}), responder),
        (log("haulout"), responder),
        (edit("circuit-breaker"), responder),
        (log("default"), nobody),
        (edit("haulout-hub"), nobody),
        (json!({"verb": "create", "group": janitor, "resource": "terminatenodes"}), nobody),
        (json!({"verb": "get", "resource": "configmaps", "namespace": "default"}), nobody),
        (json!({"verb": "get", "resource": "secrets", "namespace": "haulout"}), nobody),
    ] {
        assert_eq!(who_may(&request).await?, allowed, "{request}");
    }
    Ok(())
}

async fn every_setting_reaches_an_operator_that_accepts_it(cluster: &Sandbox, install: &[&str]) -> Result<()> {
    let values = json!({
        "monitoring": {"dashboard": {"enabled": true}},
        "preflight": preflight::values(),
        "responder": {"policies": ["h100"]},
        "hub": {"crossNodeServiceAccounts": ["system:serviceaccount:nvsentinel:csp-health-monitor"]},
        "history": {
            "clusterName": "prod-1",
            "maxIncidents": 2_000_000,
            "maxNodeHistoryMiB": 1024,
            "cloudEvents": {
                "url": "https://events.invalid", "metadata": {"site": "a: b"}, "caSecret": "ca",
                "tokenURL": "https://login.invalid", "clientID": "id", "credentialsSecret": "oauth", "scope": "write",
            },
            "grpc": {"url": "https://grpc.invalid", "caSecret": "ca", "tokenSecret": "token"},
            "postgres": {"secret": "database"},
            "audit": {"enabled": true, "bodies": true},
            "traces": {"endpoint": "http://collector.invalid:4318"},
        },
        "operator": {
            "podLabels": {"azure.workload.identity/use": "true"},
            "serviceAccountAnnotations": {"example.com/role": "repairs"},
            "extraEnv": [{"name": "AWS_REGION", "value": "eu-west-1"}],
            "extraVolumes": [{"name": "extra", "emptyDir": {}}],
            "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
            "extraRules": [{"apiGroups": ["example.com"], "resources": ["repairs"], "verbs": ["create"]}],
        },
    });
    let file = cluster.folder().join("values.json");
    std::fs::write(&file, values.to_string())?;
    cluster.helm(&[install, &[&format!("--values={}", file.display())]].concat()).await?;

    let deployment = cluster.get(Kind::new("apps/v1", "Deployment").within("haulout"), "haulout-operator").await?;
    let template = &deployment["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["azure.workload.identity/use"], "true");
    // priv-02
    assert!(template["spec"]["affinity"]["nodeAffinity"].to_string().contains("nvidia.com/gpu.present"));
    // priv-05
    let network = Kind::new("networking.k8s.io/v1", "NetworkPolicy").within("haulout");
    let to_hub = &cluster.get(network, "haulout-operator").await?["spec"]["ingress"][1];
    assert_eq!(to_hub["from"][0]["podSelector"]["matchLabels"]["app.kubernetes.io/component"], "agent");
    let container = &template["spec"]["containers"][0];
    let arguments: Vec<String> = serde_json::from_value(container["args"].clone())?;
    let mounts = container["volumeMounts"].as_array().into_iter().flatten();
    let folders: Vec<_> = mounts.filter_map(|mount| mount["mountPath"].as_str()).collect();
    let files: Vec<_> = arguments.iter().filter_map(|it| it.split_once("-file=")?.1.rsplit_once('/')).collect();
    assert_eq!(files.len(), 5);
    assert!(files.iter().all(|(folder, _)| folders.contains(folder)), "{files:?} are not all in {folders:?}");

    #[derive(clap::Parser)]
    struct Operator {
        #[command(flatten)]
        _options: haulout_operator::Options,
    }
    <Operator as clap::Parser>::try_parse_from(arguments)?;
    let role = cluster.get(Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), "haulout-operator").await?;
    assert!(role["rules"].as_array().is_some_and(|rules| rules.contains(&values["operator"]["extraRules"][0])));
    let role =
        cluster.get(Kind::new("rbac.authorization.k8s.io/v1", "Role").within("haulout"), "haulout-responder").await?;
    assert_eq!(role["rules"][2]["resourceNames"], json!([StoredBreaker::name("h100")]));
    let dashboard = cluster.get(Kind::CONFIG_MAP, "haulout-dashboard").await?;
    assert_eq!(dashboard.label("grafana_dashboard"), Some("1"));
    Ok(())
}
