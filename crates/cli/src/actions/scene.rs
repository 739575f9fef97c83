//! The nodes that an action is about, as the planner sees them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use haulout_api::keys;
use haulout_k8s::client::REQUEST_TIMEOUT;
use haulout_k8s::observer::Observer;
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{ClaimId, Facts, Node, Policy, Reason, Rollout};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::step::{Step, tell};
use crate::connection::{Connection, Selection, node_name};
use crate::view::{Flags, FleetView, NodeView, Viewer};

#[derive(clap::Args)]
pub struct Nodes {
    /// The nodes to act on
    #[arg(value_name = "NODE", value_parser = node_name, required_unless_present = "selector", conflicts_with = "selector")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(clap::Args)]
pub struct Targets {
    /// Nodes, or rollouts as rollout/NAME
    #[arg(value_name = "NODE", value_parser = named, required_unless_present = "selector", conflicts_with = "selector")]
    names: Vec<Named>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone)]
enum Named {
    Node(String),
    Rollout(String),
}

/// The name in `rollout/NAME`, or after either kind.
pub fn rollout_name(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_lowercase();
    let is_rollout = |kind: &str| matches!(kind.split('.').next(), Some("rollout" | "nodewright" | "skyhook"));
    let name = text.split_once('/').filter(|(kind, _)| is_rollout(kind)).map(|(_, name)| name.to_owned());
    name.ok_or_else(|| "write it as rollout/NAME".to_owned())
}

fn named(text: &str) -> Result<Named, String> {
    let node = || node_name(text).map(Named::Node).map_err(|advice| format!("{advice}, or rollout/NAME"));
    rollout_name(text).map(Named::Rollout).or_else(|_| node())
}

impl Targets {
    /// The nodes, and the rollouts' names.
    pub fn split(self) -> (Nodes, BTreeSet<String>) {
        let (mut names, mut rollouts) = (Vec::new(), BTreeSet::new());
        for one in self.names {
            match one {
                Named::Node(name) => names.push(name),
                Named::Rollout(name) => _ = rollouts.insert(name),
            }
        }
        (Nodes { names, selection: self.selection }, rollouts)
    }
}

pub struct Scene {
    pub client: Client,
    pub view: FleetView,
    pub names: BTreeSet<String>,
    /// A selector chose the nodes, so the person has not seen which they are.
    pub is_selected: bool,
    /// As the API server knows the person. It is empty if the server will not say.
    pub user: String,
    pub flags: Flags,
    viewer: Viewer,
}

/// One node of a scene.
pub struct Subject<'a> {
    pub facts: &'a Facts,
    pub node: &'a Node,
    pub view: &'a NodeView,
    pub scene: &'a Scene,
}

/// What `kubectl auth whoami` asks.
async fn user(client: &Client) -> Option<String> {
    let (api, params) = (Api::<SelfSubjectReview>::all(client.clone()), PostParams::default());
    let review = timeout(REQUEST_TIMEOUT, api.create(&params, &SelfSubjectReview::default())).await;
    review.ok()?.ok()?.status?.user_info?.username
}

impl Scene {
    pub async fn of(nodes: Nodes, connection: &Connection) -> Result<Self> {
        Self::with_client(connection.client().await?, nodes, connection).await
    }

    pub async fn with_client(
        client: Client,
        Nodes { names, selection }: Nodes,
        connection: &Connection,
    ) -> Result<Self> {
        // A shell variable that was never set must not stand for the whole fleet.
        let is_blank = selection.selector.as_ref().is_some_and(|selector| selector.trim().is_empty());
        ensure!(!is_blank, "the selector is empty; name the nodes, or give a label that they have");
        let selected = selection.nodes(&client).await?;
        let (is_selected, names) = (selected.is_some(), selected.unwrap_or_else(|| names.into_iter().collect()));
        Ok(Self { is_selected, ..Self::open(client, names, connection).await? })
    }

    pub async fn open(client: Client, names: BTreeSet<String>, connection: &Connection) -> Result<Self> {
        let (viewer, user) = tokio::join!(connection.viewer(&client, Some(names.clone())), user(&client));
        let (viewer, user) = (viewer?, user.unwrap_or_default());
        let view = viewer.view();
        tell(|screen| screen.warnings(&view.warnings));
        Ok(Self { client, view, names, is_selected: false, user, flags: connection.flags(), viewer })
    }

    /// `manifest` with the person's name, for the node's history.
    pub fn signed(&self, mut manifest: Value) -> Value {
        manifest["metadata"]["annotations"][keys::REQUESTED_BY] = json!(self.user);
        manifest
    }

    pub fn observer(&self) -> &Observer {
        self.viewer.observer()
    }

    pub fn subject(&self, name: &str) -> Result<Subject<'_>> {
        let found = || {
            let facts = self.observer().fleet().facts(name)?;
            Some(Subject { facts, node: facts.node.as_ref()?, view: self.view.node(name)?, scene: self })
        };
        found().with_context(|| format!("there is no node {name}; see `kubectl get nodes`"))
    }

    pub fn rollout(&self, name: &str) -> Result<(&RolloutObject, &Rollout)> {
        let rollout = self.observer().fleet().config().rollouts.get(name).map(AsRef::as_ref);
        let found = self.observer().rollout(name).zip(rollout);
        found.with_context(|| format!("there is no rollout {name}; see `haulout status`"))
    }

    pub fn into_viewer(self) -> Viewer {
        self.viewer
    }

    /// The nodes of the whole fleet that have such a claim.
    pub fn nodes_where(&self, holds: impl Fn(&ClaimId, &Reason) -> bool) -> Vec<&str> {
        let fleet = self.observer().fleet();
        fleet.names().filter(|node| fleet.reasons(node).any(|(claim, reason)| holds(claim, reason))).collect()
    }

    /// One step for each node.
    pub fn steps(&self, step: impl Fn(&Subject) -> Result<Step>) -> Vec<Result<Step>> {
        self.names.iter().map(|name| step(&self.subject(name)?)).collect()
    }
}

impl Subject<'_> {
    pub fn name(&self) -> &str {
        &self.node.name
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.facts.config.policy_for(&self.node.labels)
    }

    pub fn reasons(&self) -> impl Iterator<Item = (&ClaimId, &Reason)> {
        self.scene.observer().fleet().reasons(self.name())
    }

    pub fn step(&self) -> Step {
        Step::on(format!("node/{}", self.name()))
    }
}
