//! A broken package names its cause in the rollout's status.

use anyhow::Result;
use haulout_sandbox::manifests;
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};

use crate::harness::{Cluster, on_cluster};
use crate::images;

#[test]
#[ignore = "needs root"]
fn bad_json_is_named() -> Result<()> {
    ensure_edit_is_named("bad-json", ("\"v1\",", "\"v1\""), "config.json is not valid JSON")
}

#[test]
#[ignore = "needs root"]
fn a_missing_step_is_named() -> Result<()> {
    ensure_edit_is_named("missing-step", ("\"sysctl.sh\"", "\"absent.sh\""), "skyhook_dir/absent.sh does not exist")
}

#[test]
#[ignore = "needs root"]
fn a_path_that_escapes_is_named() -> Result<()> {
    let cause = "\"../config.json\"; it must be a relative path inside skyhook_dir/";
    ensure_edit_is_named("escaping-path", ("\"sysctl.sh\"", "\"../config.json\""), cause)
}

#[test]
#[ignore = "needs root"]
fn a_missing_expected_file_is_named() -> Result<()> {
    let cause = "expected config files are missing: absent.conf";
    ensure_edit_is_named("missing-file", ("\"sysctl.conf\"", "\"absent.conf\""), cause)
}

#[test]
#[ignore = "needs root"]
fn an_image_that_cannot_be_pulled_is_named() -> Result<()> {
    let cause = "the image localhost/unbuilt:1.0.0 cannot be pulled";
    on_cluster(async |cluster| ensure_named(cluster, "unbuilt", cause).await)
}

/// Breaks the sysctl example by one replacement in its `config.json`.
fn ensure_edit_is_named(name: &str, (from, to): (&str, &str), cause: &str) -> Result<()> {
    on_cluster(async |cluster| {
        images::load_variant(cluster, &package(name), |config| config.replacen(from, to, 1)).await?;
        ensure_named(cluster, name, cause).await
    })
}

async fn ensure_named(cluster: &Cluster, name: &str, cause: &str) -> Result<()> {
    let spec = json!({"nodeSelectors": manifests::nodes(&["gpu-1"]), "packages": {name: package(name)}});
    cluster.apply_spec(Kind::NODE_WRIGHT, name, spec).await?;
    let explains = |rollout: &Object| rollout.text("/status/nodeReasons/gpu-1").contains(cause);
    let rollout = cluster.until_object(Kind::NODE_WRIGHT, name, &format!("says \"{cause}\""), explains).await?;
    println!("{}", rollout.text("/status/nodeReasons/gpu-1"));
    cluster.host("gpu-1").run(&format!("test ! -e /etc/sysctl.d/90-{name}_{name}.conf")).await.map(drop)
}

fn package(name: &str) -> Value {
    let config = json!({"sysctl.conf": "net.core.somaxconn = 8192\n"});
    json!({"image": format!("localhost/{name}"), "version": "1.0.0", "configMap": config})
}
