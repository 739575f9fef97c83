//! The YAML that the pages show.

use anyhow::{Context, Result, anyhow};
use haulout_api::FleetPolicy;
use haulout_k8s::fleet_policy::FleetPolicyExt;
use haulout_sandbox::{Sandbox, pages, repository};
use serde_json::{Value, json};

use crate::chart::CHART;

/// A block is a manifest or the chart's values, unless it opens with a comment that names another program's file.
pub async fn every_manifest_and_value_in_the_manual_is_accepted(cluster: &Sandbox) -> Result<()> {
    let (file, mut manifests) = (cluster.folder().join("from-the-manual.json"), Vec::new());
    let example = repository("examples/tests/policy.yaml");
    let as_a_page = format!("```yaml\n{}```", std::fs::read_to_string(&example)?);
    for (path, page) in pages().into_iter().chain([(example, as_a_page)]) {
        let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| !block.lines().next().is_some_and(|first| first.ends_with(".yml"))) {
            let in_page = || format!("{}:\n{block}", path.display());
            let documents: Vec<Value> = serde_saphyr::from_str_multiple(block).with_context(in_page)?;
            for document in documents {
                if document["kind"] == "FleetPolicy" {
                    let policy: FleetPolicy = serde_json::from_value(document.clone()).with_context(in_page)?;
                    policy.compile().map_err(|refusal| anyhow!(refusal)).with_context(in_page)?;
                }
                if document["kind"].is_string() {
                    manifests.push(document);
                    continue;
                }
                std::fs::write(&file, document.to_string())?;
                let template = ["template", CHART, &format!("--values={}", file.display())];
                cluster.helm(&template).await.with_context(in_page)?;
            }
        }
    }
    assert!(manifests.len() > 20, "only {} manifests were found", manifests.len());
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string())?;
    cluster.kubectl(&format!("create --validate=strict --dry-run=server -f {}", file.display())).await.map(drop)
}
