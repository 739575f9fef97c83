//! What Argo CD and Flux need of the chart and the operator. Both apply on the server, as [`Sandbox::apply`] does.

mod health;

use anyhow::Result;
use haulout_sandbox::Event::{Rebooted, Started};
use haulout_sandbox::manifests::{nodes, object, package, rebooting_package};
use haulout_sandbox::{Kind, Object, Outcome, Sandbox, repository};
use serde_json::{Value, json};

use self::health::{Argo::*, Flux::*, assert_health};
use crate::chart::CHART;
use crate::harness::{Cluster, P};

fn example(file: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_str_multiple(&std::fs::read_to_string(repository("examples/gitops").join(file))?)?)
}

pub async fn the_chart_installs_from_its_rendered_manifests(cluster: &Sandbox) -> Result<()> {
    let (argo, flux) = (example("argocd.yaml")?, example("flux.yaml")?);
    let (source, tag) = (&argo[0]["spec"]["source"], concat!("v", env!("CARGO_PKG_VERSION")));
    assert_eq!([&source["targetRevision"], &flux[1]["spec"]["ref"]["tag"]], [tag, tag]);
    assert_eq!(source["helm"]["valuesObject"], flux[2]["spec"]["values"]);
    let values = cluster.folder().join("gitops-values.json");
    std::fs::write(&values, source["helm"]["valuesObject"].to_string())?;
    let values = format!("--values={}", values.display());
    let template = ["template", "haulout", CHART, "--namespace=haulout", "--include-crds", &values];
    let render = async |arguments: &[&str]| cluster.helm(&[&template, arguments].concat()).await;

    let refusal = render(&["--kube-version=1.31.9-eks-abc"]).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("kubeVersion"), "{refusal:#}");
    let rendered = render(&["--kube-version=1.32.0-eks-abc"]).await?;
    assert!(rendered == render(&["--kube-version=v1.34.1+k3s1"]).await?, "two renderings differ");
    assert!(!rendered.contains("helm.sh/hook") && !rendered.contains("kind: ResourceQuota"));
    // As Helm sees GKE, and as Argo CD does.
    for gke in
        [&["--kube-version=1.33.5-gke.100"][..], &["--kube-version=1.33.5", "--api-versions=networking.gke.io/v1"]]
    {
        assert!(render(gke).await?.contains("kind: ResourceQuota"), "{gke:?}");
    }

    let file = cluster.folder().join("rendered.yaml");
    std::fs::write(&file, &rendered)?;
    let apply = format!("apply --server-side --force-conflicts --output=json --filename={}", file.display());
    let stored: Value = serde_json::from_str(&cluster.kubectl(&apply).await?)?;
    let wanted: Vec<Value> = serde_saphyr::from_str_multiple(&rendered)?;
    assert_eq!(stored["items"].as_array().map(Vec::len), Some(wanted.len()));
    for (index, wanted) in wanted.iter().enumerate() {
        let name = format!("{} {}", wanted["kind"], wanted["metadata"]["name"]);
        assert_kept(wanted, &stored["items"][index], &name);
        // A client-side apply, which is Argo CD's default, keeps a copy in an annotation.
        assert!(wanted.to_string().len() < 250 * 1024, "{name} is too large for an annotation");
    }
    cluster.apply(&example("fleet/policy.yaml")?[0]).await
}

/// A field that the API server drops or rewrites would be out of sync for ever.
fn assert_kept(wanted: &Value, stored: &Value, path: &str) {
    match wanted {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| assert_kept(it, &stored[key], &format!("{path}.{key}")))
        }
        Value::Array(items) if stored.as_array().is_some_and(|stored| stored.len() == items.len()) => {
            items.iter().enumerate().for_each(|(at, it)| assert_kept(it, &stored[at], &format!("{path}[{at}]")));
        }
        Value::Number(_) => assert_eq!(wanted.as_f64(), stored.as_f64(), "{path}"),
        _ => assert_eq!(wanted, stored, "{path}"),
    }
}

pub async fn objects_from_git_show_their_health_and_can_be_paused_and_pruned(
    cluster: &Cluster,
    node: &str,
) -> Result<()> {
    a_policy_is_healthy_while_its_spec_is_in_force(cluster, node).await?;
    a_rollout_is_healthy_once_its_spec_is_complete(cluster, node).await?;
    a_hold_is_healthy_while_it_holds(cluster, node).await?;
    a_repair_is_healthy_while_parked_and_once_it_is_over(cluster, node).await?;
    pruning_a_policy_lets_go_a_rollout_that_it_held_back(cluster, node).await
}

/// Applies a manifest, and returns the object as it was before the operator could see the change.
async fn sync(cluster: &Cluster, manifest: &Value) -> Result<Object> {
    let file = cluster.file("synced", manifest)?;
    let apply = format!("apply --server-side --force-conflicts --field-manager=git --output=json --filename={file}");
    Ok(serde_json::from_str::<Value>(&cluster.kubectl(&apply).await?)?.into())
}

async fn a_policy_is_healthy_while_its_spec_is_in_force(cluster: &Cluster, node: &str) -> Result<()> {
    let kind = Kind::FLEET_POLICY;
    let good = object(kind, "synced", json!({"nodeSelector": nodes(&[node]), "maxUnavailable": 1}));
    let mut bad = good.clone();
    bad["spec"]["windows"] = json!({"timeZone": "Europe/Nowhere"});
    for (manifest, argo, flux) in [(&good, Healthy, Current), (&bad, Degraded, Failed), (&good, Healthy, Current)] {
        assert_health(&sync(cluster, manifest).await?, Progressing, InProgress)?;
        assert_health(&cluster.until_object(kind, "synced", "is read", Object::is_observed).await?, argo, flux)?;
    }
    Ok(())
}

async fn a_rollout_is_healthy_once_its_spec_is_complete(cluster: &Cluster, node: &str) -> Result<()> {
    let until = async |status: &str| {
        let is_read = |it: &Object| {
            it.condition("Ready").is_some_and(|ready| ready["observedGeneration"] == it["metadata"]["generation"])
        };
        let holds = |it: &Object| is_read(it) && it.text("/status/status") == status;
        cluster.until_object(Kind::NODE_WRIGHT, "synced", &format!("is {status}"), holds).await
    };
    let spec = json!({"nodeSelectors": nodes(&[node]), "packages": {"tuning": package("tuning")}});
    let mut rollout = object(Kind::NODE_WRIGHT, "synced", spec.clone());
    rollout["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "tracked-by-git"});
    rollout["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "tracked-by-git"});
    rollout["spec"]["packages"]["tuning"]["configMap"] = json!({"level": "1"});

    cluster.node(node).set_container("tuning-apply", Outcome::Hold);
    assert_health(&sync(cluster, &rollout).await?, Progressing, InProgress)?;
    cluster.until_event(node, Started("tuning-apply")).await?;
    assert_health(&until("in_progress").await?, Progressing, InProgress)?;
    // Whatever inherited these marks would be pruned, since it is not in Git.
    let made = cluster.kubectl(&format!("get pods,configmaps -n haulout -l {P}/name=synced -o json")).await?;
    assert!(made.contains("\"Pod\"") && made.contains("\"ConfigMap\"") && !made.contains("tracked-by-git"), "{made}");
    cluster.node(node).set_container("tuning-apply", Outcome::Fail(1));
    assert_health(&until("erroring").await?, Degraded, Failed)?;

    cluster.node(node).set_container("tuning-apply", Outcome::Succeed);
    for version in ["1.1.0", "1.2.0"] {
        rollout["spec"]["packages"]["tuning"]["version"] = version.into();
        // The status still says erroring the first time, and complete the second.
        assert_health(&sync(cluster, &rollout).await?, Progressing, InProgress)?;
        assert_health(&until("complete").await?, Healthy, Current)?;
    }

    cluster.haulout("nodewright pause synced --confirm").await?;
    let paused = until("paused").await?;
    // Flux takes over the fields of every manager whose name begins so, and then removes them.
    let mut managers = paused.items("/metadata/managedFields").iter().filter_map(|entry| entry["manager"].as_str());
    assert!(!managers.any(|name| name.starts_with("kubectl") || name.starts_with("before-first-apply")), "{paused:?}");
    assert_health(&sync(cluster, &rollout).await?, Suspended, InProgress)?;
    rollout["metadata"]["annotations"][format!("{P}/pause")] = "false".into();
    assert_health(&sync(cluster, &rollout).await?, Progressing, InProgress)?;
    until("complete").await?;

    rollout["spec"]["deploymentPolicy"] = "missing".into();
    let synced = sync(cluster, &rollout).await?;
    let blocked = until("blocked").await?;
    assert_health(&blocked, Degraded, InProgress)?;
    assert_eq!(blocked["spec"], synced["spec"]);

    assert_health(&sync(cluster, &object(Kind::SKYHOOK, "synced", spec)).await?, Progressing, InProgress)?;
    assert_health(&cluster.until_is(Kind::SKYHOOK, "synced", "Superseded").await?, Degraded, Failed)?;
    for kind in [Kind::SKYHOOK, Kind::NODE_WRIGHT] {
        cluster.kubectl(&format!("delete {kind} synced --wait=false")).await?;
        cluster.until_gone(kind, "synced").await?;
    }
    Ok(())
}

async fn a_hold_is_healthy_while_it_holds(cluster: &Cluster, node: &str) -> Result<()> {
    let hold = object(Kind::NODE_HOLD, "synced", json!({"nodeName": node, "reason": "a new cable"}));
    assert_health(&sync(cluster, &hold).await?, Progressing, InProgress)?;
    assert_health(&cluster.until_in_phase(Kind::NODE_HOLD, "synced", "Held").await?, Healthy, Current)?;
    cluster.kubectl(&format!("uncordon {node}")).await?;
    cluster.until_in_phase(Kind::NODE_HOLD, "synced", "Cancelled").await?;
    assert_health(&sync(cluster, &hold).await?, Degraded, Failed)
}

async fn a_repair_is_healthy_while_parked_and_once_it_is_over(cluster: &Cluster, node: &str) -> Result<()> {
    let park = async |name: &str| -> Result<Value> {
        let repair = object(Kind::HARDWARE_REPAIR, name, json!({"nodeName": node, "reason": "a new board"}));
        assert_health(&sync(cluster, &repair).await?, Progressing, InProgress)?;
        assert_health(&cluster.until_in_phase(Kind::HARDWARE_REPAIR, name, "Parked").await?, Healthy, Current)?;
        Ok(repair)
    };
    let mut repair = park("returned").await?;
    repair["spec"]["done"] = true.into();
    // Its status still says Parked.
    assert_health(&sync(cluster, &repair).await?, Progressing, InProgress)?;
    assert_health(&cluster.until_in_phase(Kind::HARDWARE_REPAIR, "returned", "Succeeded").await?, Healthy, Current)?;
    cluster.until_node(node, "is back", Object::is_released).await?;

    park("cancelled").await?;
    cluster.kubectl(&format!("uncordon {node}")).await?;
    assert_health(&cluster.until_in_phase(Kind::HARDWARE_REPAIR, "cancelled", "Cancelled").await?, Degraded, Failed)?;

    park("pruned").await?;
    cluster.kubectl("delete hardwarerepair returned cancelled pruned").await?;
    cluster.until_node(node, "is back", Object::is_released).await.map(drop)
}

async fn pruning_a_policy_lets_go_a_rollout_that_it_held_back(cluster: &Cluster, node: &str) -> Result<()> {
    let selector = nodes(&[node]);
    sync(cluster, &object(Kind::FLEET_POLICY, "synced", json!({"nodeSelector": selector, "maxUnavailable": 0})))
        .await?;
    cluster.until_accepted("synced").await?;
    let spec = json!({"nodeSelectors": selector, "packages": {"driver": rebooting_package("driver")}});
    sync(cluster, &object(Kind::NODE_WRIGHT, "held-back", spec)).await?;
    assert_health(&cluster.until_rollout(Kind::NODE_WRIGHT, "held-back", "waiting").await?, Progressing, InProgress)?;
    cluster.history(node).await?.ensure_none(&[Rebooted])?;

    cluster.kubectl("delete fleetpolicy synced").await?;
    cluster.until_complete("held-back").await?;
    cluster.history(node).await?.ensure_order(&[Rebooted])
}
