//! Manifests published for NodeWright, read from a corpus beside the repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use haulout_sandbox::Event::{Cordoned, WorkPodCreated};
use haulout_sandbox::{Kind, Object};
use serde_json::Value;

use super::until_flagged;
use crate::harness::Cluster;

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/corpus/rollouts");

struct Sample {
    path: PathBuf,
    manifest: Object,
}

impl Sample {
    fn read(path: PathBuf) -> Result<Self> {
        let manifest: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path)?)?;
        Ok(Self { path, manifest: manifest.into() })
    }

    fn all(folder: &str) -> Result<Vec<Self>> {
        let entries = std::fs::read_dir(Path::new(CORPUS).join(folder))?;
        let mut samples = entries.map(|entry| Self::read(entry?.path())).collect::<Result<Vec<_>>>()?;
        samples.sort_by(|a, b| a.path.cmp(&b.path));
        assert!(!samples.is_empty(), "{folder} is empty");
        Ok(samples)
    }

    /// `None` for a policy.
    fn kind(&self) -> Option<Kind> {
        [Kind::NODE_WRIGHT, Kind::SKYHOOK].into_iter().find(|kind| self.manifest["kind"] == kind.name)
    }

    async fn apply(&self, cluster: &Cluster) -> Result<()> {
        cluster.kubectl(&format!("apply --validate=strict -f {}", self.path.display())).await.map(drop)
    }

    async fn delete(&self, cluster: &Cluster) -> Result<()> {
        cluster.kubectl(&format!("delete --timeout=120s -f {}", self.path.display())).await.map(drop)
    }

    /// Labels the node so that the rollout selects it, applies the rollout, and waits until it has run there.
    async fn roll_out(&self, cluster: &Cluster, kind: Kind) -> Result<()> {
        let labels = self.manifest["spec"]["nodeSelectors"]["matchLabels"].as_object().into_iter().flatten();
        for (key, value) in labels {
            cluster.kubectl(&format!("label --overwrite node gpu-1 {key}={}", value.as_str().unwrap())).await?;
        }
        let (name, start) = (self.manifest.name(), cluster.timeline().await?.revision());
        self.apply(cluster).await?;
        if self.manifest.annotation(&format!("{}/pause", kind.group())) == Some("true") {
            return cluster.until_rollout(kind, name, "paused").await.map(drop);
        }
        let is_done = |rollout: &Object| rollout.is("Ready") && rollout["status"]["completeNodes"] == "1/1";
        cluster.until_object(kind, name, "is complete on one node", is_done).await?;
        assert!(cluster.timeline().await?.since(start).has(WorkPodCreated), "{name} ran nothing");
        Ok(())
    }
}

#[tokio::test]
async fn nodewrights_valid_manifests_complete_and_its_invalid_ones_have_no_effect() -> Result<()> {
    if !Path::new(CORPUS).is_dir() {
        haulout_sandbox::skip(&format!("there is no {CORPUS}"));
        return Ok(());
    }
    let cluster = Cluster::start(1).await?;
    let valid = Sample::all("valid")?;
    for policy in valid.iter().filter(|sample| sample.kind().is_none()) {
        policy.apply(&cluster).await?;
    }
    for (sample, kind) in valid.iter().filter_map(|sample| Some((sample, sample.kind()?))) {
        sample.roll_out(&cluster, kind).await.with_context(|| sample.path.display().to_string())?;
        sample.delete(&cluster).await?;
    }

    // Two of the invalid manifests are updates of this one.
    let installed = Sample::read(Path::new(CORPUS).join("valid/skyhook-uninstall-enabled.yaml"))?;
    installed.roll_out(&cluster, Kind::SKYHOOK).await?;
    let start = cluster.timeline().await?.revision();
    for sample in Sample::all("invalid")? {
        let (file, name) = (sample.path.file_stem().unwrap().to_str().unwrap(), sample.manifest.name());
        match (file, sample.apply(&cluster).await) {
            ("skyhook-missing-policy", Ok(())) => {
                until_flagged(&cluster, Kind::SKYHOOK, name, "DeploymentPolicyNotFound", "non-existent-policy").await?;
                cluster.settle().await?;
                sample.delete(&cluster).await?;
            }
            ("skyhook-update-downgrade" | "skyhook-update-remove-package", Ok(())) => {
                until_flagged(&cluster, Kind::SKYHOOK, name, "Blocked", "PackageStillInstalled").await?;
                cluster.settle().await?;
                installed.apply(&cluster).await?;
                let is_clear = |rollout: &Object| rollout.is("Ready") && !rollout.is("Blocked");
                cluster.until_object(Kind::SKYHOOK, name, "is complete again", is_clear).await?;
            }
            (_, Ok(())) => bail!("{file} was accepted"),
            (_, Err(refusal)) => assert!(format!("{refusal:#}").contains("is invalid"), "{file}: {refusal:#}"),
        }
    }
    cluster.timeline().await?.since(start).ensure_none(&[Cordoned, WorkPodCreated])
}
