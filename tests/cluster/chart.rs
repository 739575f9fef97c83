//! The Helm chart, on a control plane without nodes. `tests/hosts` runs its pods.

use anyhow::Result;
use haulout_api::NodeHealth;
use haulout_sandbox::manifests::object;
use haulout_sandbox::{Kind, Options, Sandbox};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/haulout");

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
        for edit in [json!({"haulout.dev/record": "forged"}), json!({"haulout.dev/resume": "true"}), json!(null)] {
            // A policy takes effect a moment after it is stored.
            let refusal = cluster.wait_for("the edit is refused", async || Ok(annotate(&edit).await.err())).await?;
            assert!(refusal.to_string().contains("a node may not alter"), "{refusal}");
        }
        annotate(&json!({"example.com/note": "allowed"})).await?;
    }

    // Without a token that is bound to a node, an agent has no node of its own.
    let agent = cluster.identity("system:serviceaccount:haulout:haulout-agent", "system:serviceaccounts")?;
    let (reports, report) = (Api::all(agent.client), NodeHealth::new("gpu-1", Default::default()));
    let params = PostParams { dry_run: true, ..PostParams::default() };
    let create = async || Ok(reports.create(&params, &report).await.err());
    let refusal = cluster.wait_for("the report is refused", create).await?;
    assert!(refusal.to_string().contains("only its own node's"), "{refusal}");

    cluster.apply(&object(Kind::NODE_WRIGHT, "kept", json!({}))).await?;
    cluster.helm(&install).await?;
    cluster.helm(&["uninstall", "haulout", "--namespace=haulout"]).await?;
    assert!(cluster.get(Kind::NODE_WRIGHT, "kept").await?["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}
