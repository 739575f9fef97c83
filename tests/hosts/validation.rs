//! Tests that span nodes, and idle-time tests, with real kubelets and the real scheduler.

use anyhow::Result;
use haulout_sandbox::hosts::BASE_IMAGE;
use haulout_sandbox::manifests::object;
use haulout_sandbox::{Kind, Object};
use serde_json::{Value, json};

use crate::harness::{Cluster, NODES, on_cluster};

/// The first rank prints the number that the second sends it.
const EXCHANGE: &str = r#"
if [ "$RANK" = 0 ]; then
  echo "haulout: figure answer $(nc -l -p "$MASTER_PORT" -e sh -c 'cat >/tmp/got'; cat /tmp/got)"
  echo "haulout: done"
else
  until echo "4$WORLD_SIZE" | nc -w 2 "$MASTER_ADDR" "$MASTER_PORT"; do sleep 0.2; done
fi"#;

#[test]
#[ignore = "needs root"]
fn two_nodes_meet_in_a_test_and_a_job_preempts_an_idle_time_test() -> Result<()> {
    on_cluster(async |cluster| {
        let container = json!({"name": "main", "image": BASE_IMAGE, "command": ["sh", "-c", EXCHANGE]});
        let template = json!({"spec": {"hostNetwork": true, "containers": [container]}});
        let test = json!({"name": "meet", "nodes": 2, "output": "Figures", "timeout": "90s", "template": template});
        let policy = json!({"nodeSelector": {}, "maxUnavailable": 2, "validation": {"tests": [test]}});
        cluster.apply_spec(Kind::FLEET_POLICY, "tests", policy).await?;
        let rows: Vec<Value> = serde_json::from_str(&cluster.haulout("test gpu-1 gpu-2 -y -o json").await?)?;
        let rows = Vec::from_iter(rows.iter().map(|row| json!([row["nodes"], row["figures"][0]["value"]])));
        assert_eq!(rows, [json!([2, 42.0]), json!([2, 42.0])]);

        set_gpus(cluster, json!("1")).await?;
        a_job_preempts_the_test(cluster).await?;
        set_gpus(cluster, Value::Null).await
    })
}

async fn set_gpus(cluster: &Cluster, count: Value) -> Result<()> {
    let patch = json!({"status": {"capacity": {"nvidia.com/gpu": count}, "allocatable": {"nvidia.com/gpu": count}}});
    cluster.kubectl(&format!("patch node {} --subresource=status -p {patch}", NODES[0])).await.map(drop)
}

async fn a_job_preempts_the_test(cluster: &Cluster) -> Result<()> {
    let resources = json!({"limits": {"nvidia.com/gpu": 1}});
    let container = json!({"name": "main", "image": BASE_IMAGE, "command": ["sleep", "inf"], "resources": resources});
    let tests = json!([{"name": "burn", "template": {"spec": {"containers": [container]}}}]);
    let selector = haulout_sandbox::manifests::nodes(&NODES[..1]);
    let policy = json!({"nodeSelector": selector, "validation": {"tests": tests, "idle": {"every": "1h"}}});
    cluster.apply_spec(Kind::FLEET_POLICY, "tests", policy).await?;
    let is_test = |pod: &Object| pod.name().starts_with("validate-burn");
    let runs = async || Ok(cluster.list(Kind::WORK_POD).await?.iter().any(|pod| is_test(pod) && pod.is("Ready")));
    cluster.until("the idle node is being tested", runs).await?;

    let job = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    cluster.run_pod(&object(Kind::WORKLOAD, "job", job)).await?;
    let preempted = cluster.kubectl("get events --namespace=haulout --field-selector=reason=Preempted").await?;
    assert!(preempted.contains("pod/validate-burn"), "{preempted}");
    let is_gone = async || Ok(!cluster.list(Kind::WORK_POD).await?.iter().any(is_test));
    cluster.until("no test is left", is_gone).await?;
    let why = cluster.haulout(&format!("why {}", NODES[0])).await?;
    assert!(why.contains("is in service") && !why.contains("Test burn"), "{why}");
    Ok(())
}
