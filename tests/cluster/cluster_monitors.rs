//! The monitors that run in the operator, and the node labels.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use haulout_sandbox::manifests::{self, object};
use haulout_sandbox::{Kind, NAMESPACE, Object};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::chart::CHART;
use crate::harness::Cluster;

const LABEL: &str = "nvsentinel.dgxc.nvidia.com";
const INSTANCE: &str = "i-0123456789abcdef0";

/// A CloudEvents sink at `/events`, and AWS Health at `/`.
#[derive(Default)]
struct StandIn {
    exported: Vec<Value>,
    /// The status of the one maintenance. None while the API is down.
    maintenance: Option<&'static str>,
}

struct Stage {
    cluster: Cluster,
    url: String,
    stand_in: Arc<Mutex<StandIn>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[tokio::test]
async fn objects_slurm_notices_and_bmcs_open_and_clear_faults_across_leaders() -> Result<()> {
    let mut stage = Stage::start().await?;
    stage.restart_exporting().await?;
    stage.govern(monitors()?).await?;
    faults_open_only_on_governed_nodes(&stage).await.context("opening")?;
    labels_follow_the_pods_and_yield_to_the_labeler(&stage).await.context("labels")?;
    a_new_leader_repeats_nothing_and_only_sight_clears(&mut stage).await.context("a new leader")?;
    a_bmcs_failed_supply_is_reported_until_its_monitor_is_turned_off(&stage).await.context("a BMC")?;
    stage.cluster.stop_operator().await?;
    a_clouds_notice_holds_a_node_until_the_cloud_says_otherwise(&stage).await.context("a notice")
}

async fn a_bmcs_failed_supply_is_reported_until_its_monitor_is_turned_off(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let login = "--from-literal=username=admin --from-literal=password=dummy";
    let endpoint = format!("--from-literal=gpu-3.endpoint={}redfish/v1/Systems/1", stage.url);
    cluster.kubectl(&format!("create secret generic bmc --namespace={NAMESPACE} {login} {endpoint}")).await?;
    let redfish = json!({"secret": "bmc"});
    let faults = json!({"mode": "Quarantine", "repair": {"provider": {"redfish": redfish}}});
    for (mode, open) in [("Act", &["BmcSensorCheck"][..]), ("Off", &[])] {
        let spec = json!({"nodeSelector": manifests::nodes(&["gpu-3"]), "faults": faults, "monitors": {"bmc": {"mode": mode}}});
        cluster.apply_spec(Kind::FLEET_POLICY, "metal", spec).await?;
        stage.until_open("gpu-3", open).await?;
    }
    cluster.history("gpu-3").await?.ensure_none(&[haulout_sandbox::Event::Cordoned])
}

/// The manual's own policy for node-problem-detector, and more.
fn monitors() -> Result<Value> {
    let manual = include_str!("../../docs/monitors/cluster.md");
    let example = manual.split("```yaml").nth(1).and_then(|rest| rest.split("```").next()).context("no example")?;
    let mut monitors = serde_saphyr::from_str::<Value>(example)?["spec"]["monitors"].take();
    let pod = "lookup('v1', 'Pod', 'default', resource.data.pod)";
    monitors["objects"]["policies"].as_array_mut().context("no policies")?.extend([
        json!({
            "name": "Blamed",
            "mode": "Report",
            "resource": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "labelSelector": "blame"},
            "when": format!("{pod} != null"),
            "node": format!("{pod}.spec.nodeName"),
            "event": {"isFatal": true},
        }),
        json!({"name": "Widgets", "resource": {"apiVersion": "example.com/v1", "kind": "Widget"}, "when": "true", "event": {}}),
    ]);
    monitors["slurm"] = json!({"namespace": "default", "labelSelector": "app=slurmd"});
    monitors["labels"] = json!({});
    Ok(monitors)
}

async fn faults_open_only_on_governed_nodes(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    stage.until_shown("objects/Widgets", "Blind", "example.com/v1 Widget is not served").await?;
    for node in ["gpu-3", "gpu-1"] {
        stage.set_condition(&format!("node/{node}"), "KernelDeadlock", "True", "").await?;
    }
    cluster.until_node("gpu-1", "is cordoned", Object::is_cordoned).await?;

    cluster.run_workload("slurmd", "gpu-2").await?;
    stage.set_condition("pod/slurmd", "SlurmNodeStateDrain", "True", "[HC]ECC").await?;
    stage.until_open("gpu-2", &["SlurmHealthCheck"]).await?;
    cluster.apply(&blame(json!({"pod": "slurmd"}))).await?;
    stage.until_open("gpu-2", &["SlurmHealthCheck", "Blamed"]).await?;
    cluster.until("all three are exported", async || Ok(stage.exported(false).len() == 3)).await?;
    assert_eq!(cluster.find(Kind::NODE_REPORT, "gpu-3").await?, None);
    Ok(())
}

async fn labels_follow_the_pods_and_yield_to_the_labeler(stage: &Stage) -> Result<()> {
    let (cluster, version) = (&stage.cluster, format!("{LABEL}/dcgm.version"));
    let mut dcgm = manifests::workload("nvidia-dcgm", "gpu-2");
    dcgm["spec"]["containers"][0]["image"] = "images.invalid/dcgm:4.2.3-1-ubuntu22.04".into();
    cluster.apply(&dcgm).await?;
    cluster.until_node("gpu-2", "has DCGM 4", |node| node.label(&version) == Some("4.x")).await?;
    assert_eq!(cluster.get(Kind::NODE, "gpu-3").await?.label(&format!("{LABEL}/kata.enabled")), None);

    cluster.kubectl("create deployment labeler --image=images.invalid/nvsentinel/labeler").await?;
    cluster.kubectl("label deployment labeler app.kubernetes.io/name=labeler").await?;
    stage.until_shown("labels", "Absent", "default/labeler").await?;
    cluster.kubectl("delete pod nvidia-dcgm --force").await?;
    cluster.ensure_quiet().await?;
    let node = cluster.get(Kind::NODE, "gpu-2").await?;
    // The one fatal fault on it is from a policy that only reports.
    assert_eq!((node.label(&version), node.is_cordoned()), (Some("4.x"), false));
    cluster.kubectl("delete deployment labeler").await?;
    cluster.until_node("gpu-2", "has no DCGM", |node| node.label(&version).is_none()).await.map(drop)
}

async fn a_new_leader_repeats_nothing_and_only_sight_clears(stage: &mut Stage) -> Result<()> {
    stage.cluster.apply(&blame(json!({"other": "key"}))).await?;
    stage.until_shown("objects/Blamed", "Blind", "cannot judge default/blame: when: No such key: pod").await?;
    let before = stage.cluster.get(Kind::NODE_REPORT, "gpu-2").await?;
    stage.cluster.stop_operator().await?;
    stage.set_condition("node/gpu-1", "KernelDeadlock", "False", "").await?;
    stage.restart_exporting().await?;
    stage.cluster.until_node("gpu-1", "is released", |node| !node.is_cordoned()).await?;
    stage.cluster.ensure_quiet().await?;
    assert_eq!(stage.cluster.get(Kind::NODE_REPORT, "gpu-2").await?, before);
    assert_eq!((stage.exported(false).len(), stage.exported(true)), (3, vec![json!("NPDKernelDeadlock")]));

    stage.cluster.stop_operator().await?;
    stage.cluster.kubectl(r#"patch fleetpolicy pool --type=merge -p {"spec":{"monitors":null}}"#).await?;
    stage.cluster.restart_operator(&[]).await?;
    stage.until_open("gpu-2", &[]).await?;
    let shows_none = |policy: &Object| policy["status"]["monitors"].is_null() && policy.is("Accepted");
    stage.cluster.until_object(Kind::FLEET_POLICY, "pool", "shows no monitor", shows_none).await?;
    assert!(stage.cluster.about(Kind::INCIDENT, "gpu-2").await?.is_empty(), "a fault acted when its mode was removed");
    Ok(())
}

async fn a_clouds_notice_holds_a_node_until_the_cloud_says_otherwise(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let mut node = object(Kind::NODE, "ec2", json!({"providerID": format!("aws:///us-east-1a/{INSTANCE}")}));
    node["metadata"]["labels"] = json!({"kubernetes.io/hostname": "ec2"});
    cluster.apply(&node).await?;

    let rbac =
        cluster.helm(&["template", "haulout", CHART, "-n", NAMESPACE, "-s", "templates/operator-rbac.yaml"]).await?;
    for mut manifest in serde_saphyr::from_multiple::<Value>(&rbac)? {
        if let Some(subjects) = manifest.get_mut("subjects") {
            *subjects = json!([{"kind": "Group", "name": "monitors"}]);
        }
        cluster.apply(&manifest).await?;
    }
    // With dummy keys and no metadata service, and only the chart's rights.
    let _operator = tokio::process::Command::new(env!("CARGO_BIN_EXE_haulout"))
        .args(["operator", "--namespace", NAMESPACE, "--listen", "127.0.0.1:0"])
        .env_clear()
        .env("KUBECONFIG", cluster.identity("monitors", "monitors")?.kubeconfig)
        .envs([("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")])
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("RUST_LOG", "off")
        .kill_on_drop(true)
        .spawn()?;

    stage.stand_in.lock().unwrap().maintenance = Some("upcoming");
    let notices =
        json!({"aws": {"region": "us-east-1", "endpoint": stage.url}, "pollInterval": "1s", "settleTime": "0"});
    let jobs =
        json!({"name": "Jobs", "resource": {"apiVersion": "batch/v1", "kind": "Job"}, "when": "false", "event": {}});
    stage.govern(json!({"cloudNotices": notices, "objects": {"policies": [jobs]}})).await?;
    stage.until_shown("objects/Jobs", "Blind", r#"["batch"], resources: [jobs]"#).await?;
    stage.until_open("ec2", &["CSPMaintenance"]).await?;

    stage.stand_in.lock().unwrap().maintenance = None;
    stage.set_condition("node/ec2", "Ready", "True", "").await?;
    stage.until_shown("cloudNotices", "Blind", "AccessDeniedException").await?;
    cluster.kubectl("create clusterrole jobs --verb=list,watch --resource=jobs").await?;
    cluster.kubectl("create clusterrolebinding jobs --clusterrole=jobs --group=monitors").await?;
    stage.until_shown("objects/Jobs", "Watching", "").await?;
    assert_eq!(checks(&cluster.get(Kind::NODE_REPORT, "ec2").await?), ["CSPMaintenance"]);
    stage.stand_in.lock().unwrap().maintenance = Some("closed");
    stage.until_open("ec2", &[]).await
}

fn blame(data: Value) -> Value {
    let metadata = json!({"name": "blame", "namespace": "default", "labels": {"blame": "yes"}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

fn checks(report: &Object) -> Vec<&str> {
    report.faults().iter().filter_map(|fault| fault["event"]["checkName"].as_str()).collect()
}

impl StandIn {
    fn health(&self, headers: &HeaderMap, body: &str) -> (StatusCode, String) {
        let Some(status) = self.maintenance else {
            return (StatusCode::BAD_REQUEST, json!({"__type": "AccessDeniedException"}).to_string());
        };
        let code = "AWS_EC2_MAINTENANCE_SCHEDULED";
        let event = json!({"arn": "a", "eventTypeCode": code, "statusCode": status, "startTime": 1e9, "lastUpdatedTime": 1.1e9});
        let answer = match headers["x-amz-target"].to_str().unwrap().trim_start_matches("AWSHealth_20160804.") {
            "DescribeEvents" if body.contains(status) => json!({"events": [event]}),
            "DescribeAffectedEntities" => json!({"entities": [{"eventArn": "a", "entityValue": INSTANCE}]}),
            _ => json!({}),
        };
        (StatusCode::OK, answer.to_string())
    }
}

impl Stage {
    async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (url, stand_in) = (format!("http://{}/", listener.local_addr()?), Arc::<Mutex<StandIn>>::default());
        let (sink, cloud) = (stand_in.clone(), stand_in.clone());
        let take = move |body: String| async move {
            let event = serde_json::from_str::<Value>(&body).unwrap()["data"]["healthEvent"].take();
            sink.lock().unwrap().exported.extend(Some(event).filter(Value::is_object));
        };
        let answer =
            move |headers: HeaderMap, body: String| async move { cloud.lock().unwrap().health(&headers, &body) };
        // One document stands for the system, its chassis and their power.
        let (link, failed) = (json!({"@odata.id": "/redfish/v1/Systems/1"}), json!({"Status": {"Health": "Critical"}}));
        let bmc = json!({"Links": {"Chassis": [link]}, "Power": link, "PowerSupplies": [failed]}).to_string();
        let routes = axum::Router::new().route("/events", axum::routing::post(take)).fallback(answer);
        let routes = routes.route("/redfish/v1/Systems/1", axum::routing::get(async move || bmc));
        let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { cluster: Cluster::idle(3, false).await?, url, stand_in, _server })
    }

    async fn restart_exporting(&mut self) -> Result<()> {
        self.cluster.restart_operator(&["--cluster-name=test", &format!("--cloudevents-url={}events", self.url)]).await
    }

    /// Every node but gpu-3.
    async fn govern(&self, monitors: Value) -> Result<()> {
        let (nodes, faults) = (manifests::nodes(&["gpu-1", "gpu-2", "ec2"]), json!({"mode": "Quarantine"}));
        let spec = json!({"nodeSelector": nodes, "maxUnavailable": "100%", "faults": faults, "monitors": monitors});
        self.cluster.apply_spec(Kind::FLEET_POLICY, "pool", spec).await
    }

    async fn set_condition(&self, object: &str, kind: &str, status: &str, message: &str) -> Result<()> {
        let patch = json!({"status": {"conditions": [{"type": kind, "status": status, "message": message}]}});
        self.cluster.kubectl(&format!("patch {object} --subresource=status -p {patch}")).await.map(drop)
    }

    /// The checks of the exported faults, or recoveries.
    fn exported(&self, is_healthy: bool) -> Vec<Value> {
        let stand_in = self.stand_in.lock().unwrap();
        let events = stand_in.exported.iter().filter(|event| (event["isHealthy"] == true) == is_healthy);
        events.map(|event| event["checkName"].clone()).collect()
    }

    async fn until_open(&self, node: &str, open: &[&str]) -> Result<()> {
        let what = format!("has the faults {open:?}");
        self.cluster.until_object(Kind::NODE_REPORT, node, &what, |report| checks(report) == open).await.map(drop)
    }

    async fn until_shown(&self, name: &str, state: &str, words: &str) -> Result<()> {
        let is_it = |it: &Value| {
            it["name"] == name && it["state"] == state && it["reason"].as_str().unwrap_or_default().contains(words)
        };
        let shows = |policy: &Object| policy.items("/status/monitors").iter().any(is_it);
        self.cluster.until_object(Kind::FLEET_POLICY, "pool", &format!("shows {name} {state}"), shows).await.map(drop)
    }
}
