//! Showing an edit of some nodes, asking, and storing it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use haulout_k8s::node::NodeObject;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::edits::{Change, Edit};
use super::nodes::Stored;
use super::{Session, say, warn};
use crate::connection::refusal;
use crate::output::Consent;
use crate::screen::counted;

const AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 10;
const BACKOFF: Duration = Duration::from_millis(20);

impl Session {
    /// False on a dry run. A refusal is an error.
    pub(super) fn may_write(&self, consent: Consent, question: &str) -> Result<bool> {
        match self.dry_run {
            true => say("[dry-run] No changes applied").map(|()| false),
            false => consent.ask(question).map(|()| true),
        }
    }
}

/// An edit, and the nodes that it changes.
pub(super) struct Draft<E> {
    edit: E,
    changes: Vec<(Stored, Change)>,
}

impl<E: Fn(&Stored) -> Edit> Draft<E> {
    /// Lists the nodes that will change, and says why others will not.
    pub fn show(session: &Session, verb: &str, nodes: Vec<Stored>, edit: E) -> Result<Self> {
        let mut changes = Vec::new();
        for stored in nodes {
            match edit(&stored) {
                Ok(change) if change.is_empty() => {}
                Ok(change) => changes.push((stored, change)),
                Err(cause) => warn(&format!("skipping {}: {cause}", stored.node.name)),
            }
        }
        match changes.len() {
            0 => say(&format!("No nodes to {verb}"))?,
            count => say(&format!("Nodes to {verb} ({count}):"))?,
        }
        for (stored, change) in &changes {
            let note =
                if change.resumes() { " (the rollout is cancelled or halted there; this resumes it)" } else { "" };
            say(&format!("  - {}{note}", stored.node.name))?;
            for (key, value) in change.labels.iter().chain(&change.annotations).filter(|_| session.verbose) {
                say(&value.as_ref().map_or_else(|| format!("      {key}-"), |value| format!("      {key}={value}")))?;
            }
        }
        Ok(Self { edit, changes })
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Shown nodes, as in "3 nodes".
    pub fn nodes(&self) -> String {
        counted(self.changes.len(), "node")
    }

    /// Tries every node, and fails if any of them does.
    pub async fn store(&self, session: &Session, done: &str) -> Result<()> {
        let api = Api::<NodeObject>::all(session.client.clone());
        let writes = self.changes.iter().map(|(stored, change)| self.write(&api, stored, change));
        let outcomes: Vec<_> = stream::iter(writes).buffered(AT_ONCE).collect().await;
        let mut failed = 0;
        for ((stored, _), outcome) in self.changes.iter().zip(outcomes) {
            if let Err(error) = outcome {
                warn(&format!("{} was not changed: {error:#}", stored.node.name));
                failed += 1;
            }
        }
        ensure!(failed == 0, "{failed} of {} could not be changed, and the rest were", self.nodes());
        say(&format!("Successfully {done} {} node(s)", self.changes.len()))
    }

    /// The operator writes the same annotations, so after a conflict the edit is made again on what it wrote.
    async fn write(&self, api: &Api<NodeObject>, shown: &Stored, agreed: &Change) -> Result<()> {
        let (name, mut version, mut change) = (&shown.node.name, shown.meta.resource_version.clone(), agreed.clone());
        for attempt in 0..ATTEMPTS {
            let metadata =
                json!({"resourceVersion": version, "labels": change.labels, "annotations": change.annotations});
            match api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await
            {
                Err(kube::Error::Api(status)) if status.code == 409 => tokio::time::sleep(BACKOFF * attempt).await,
                outcome => return outcome.map(drop).map_err(refusal),
            }
            let stored = Stored::from(api.get(name).await.map_err(refusal)?);
            ensure!(stored.node.uid == shown.node.uid, "another Node has taken its name");
            change = (self.edit)(&stored).map_err(anyhow::Error::msg)?;
            ensure!(agreed.resumes() || !change.resumes(), "the rollout has just been cancelled or halted there");
            version = stored.meta.resource_version;
        }
        bail!("it kept changing; try again")
    }
}
