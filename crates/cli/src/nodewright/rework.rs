//! The commands that change nodes.

use anyhow::{Context, Result, ensure};
use haulout_k8s::rollout::RolloutObject;
use haulout_planner::{Group, Package, Rollout, RolloutKey, Stage, State};
use strum::VariantArray;

use super::edits::{self, Edit};
use super::nodes::{self, Pattern, Stored};
use super::rollout::{self, Target};
use super::writing::Draft;
use super::{Named, Session, object_name, one_of, say, warn};
use crate::output::Consent;

const AGAIN: &str = "will run again, with any drain and interrupt. Continue?";

#[derive(clap::Args)]
pub(super) struct Reset {
    #[command(flatten)]
    target: Target,
    /// Keep the batches and the nodes' order as they are
    #[arg(long)]
    skip_batch_reset: bool,
    /// Only this package. The batches are kept
    #[arg(long, value_name = "NAME[:VERSION]", value_parser = package_choice)]
    package: Option<(String, Option<String>)>,
}

fn package_choice(text: &str) -> Result<(String, Option<String>), &'static str> {
    match text.trim().split_once(':') {
        None => Ok((object_name(text)?, None)),
        Some((_, "")) => Err("write NAME or NAME:VERSION"),
        Some((name, version)) => Ok((object_name(name)?, Some(version.to_owned()))),
    }
}

impl Reset {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Target { rollout: name, consent } = self.target;
        let Some((package, version)) = self.package else {
            return reset(session, &name, &[], !self.skip_batch_reset, consent).await;
        };
        let key = rollout::introduce(&rollout::get(&session.client, &name).await?)?.key;
        let nodes = nodes::list(session, &[], None).await?;
        let edit = |stored: &Stored| edits::forget(stored, &key, &package, version.as_deref());
        carry_out(session, ["reset", "reset"], nodes, edit, consent, &format!("Package {package} {AGAIN}")).await
    }
}

#[derive(clap::Args)]
pub(super) struct NodeReset {
    /// Names, or regular expressions for whole names
    #[arg(required = true, value_name = "NODE", value_parser = Pattern::parse)]
    nodes: Vec<Pattern>,
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    consent: Consent,
}

impl NodeReset {
    pub async fn run(self, session: &Session) -> Result<()> {
        reset(session, &self.named.rollout, &self.nodes, false, self.consent).await
    }
}

/// The rollout may be gone, and have left its marks behind.
async fn reset(session: &Session, name: &str, patterns: &[Pattern], restarts: bool, consent: Consent) -> Result<()> {
    let object = rollout::find(&session.client, name).await?;
    let rollout = object.as_ref().map(rollout::introduce).transpose()?;
    let key =
        object.as_ref().map_or(RolloutKey { group: Group::NodeWright, name: name.to_owned() }, RolloutObject::key);
    if object.is_none() {
        warn(&format!("there is no NodeWright or Skyhook named {name}, so only its leftover marks can be cleared"));
    }
    let will_rerun = |stored: &Stored| rollout.as_ref().is_some_and(|it| it.selector.matches(&stored.node.labels));
    let nodes = nodes::list(session, patterns, None).await?;
    let edit = |stored: &Stored| Ok(edits::reset(stored, &key, will_rerun(stored)));
    let draft = Draft::show(session, "reset", nodes, edit)?;
    if draft.is_empty() {
        return Ok(());
    }
    let question = match &object {
        Some(_) => format!("On {}, every package {AGAIN}", draft.nodes()),
        None => format!("What {name} installed on {} will be forgotten. Continue?", draft.nodes()),
    };
    let restarted = object.as_ref().filter(|_| restarts);
    if restarted.is_some() {
        say("The batches will start again too, unless you pass --skip-batch-reset")?;
    }
    if !session.may_write(consent, &question)? {
        return Ok(());
    }
    if let Some(object) = restarted {
        rollout::restart(session, object).await?;
    }
    draft.store(session, "reset").await
}

async fn carry_out(
    session: &Session,
    [verb, done]: [&str; 2],
    nodes: Vec<Stored>,
    edit: impl Fn(&Stored) -> Edit,
    consent: Consent,
    question: &str,
) -> Result<()> {
    let draft = Draft::show(session, verb, nodes, edit)?;
    if !draft.is_empty() && session.may_write(consent, question)? {
        draft.store(session, done).await?;
    }
    Ok(())
}

async fn package_of(session: &Session, rollout: &str, name: &str) -> Result<(RolloutKey, Package)> {
    let object = rollout::get(&session.client, rollout).await?;
    let has = object.package_list();
    ensure!(object.spec.packages.contains_key(name), "{rollout} has no package {name}; it has {has:?}");
    let Rollout { key, packages, .. } = rollout::introduce(&object)?;
    let package = packages.into_iter().find(|package| package.name == name);
    let package = package.with_context(|| format!("{rollout} is invalid; its condition Invalid says why"))?;
    say(&format!("Package: {name} (version {})", package.version))?;
    Ok((key, package))
}

#[derive(clap::Args)]
pub(super) struct Rerun {
    #[arg(value_parser = object_name)]
    package: String,
    #[command(flatten)]
    named: Named,
    /// A name, or a regular expression for whole names. It may be repeated
    #[arg(long = "node", required = true, value_name = "NODE", value_parser = Pattern::parse)]
    nodes: Vec<Pattern>,
    /// Start at apply, config, interrupt or post-interrupt, and not from the beginning
    #[arg(long, value_parser = first_stage)]
    stage: Option<Stage>,
    #[command(flatten)]
    consent: Consent,
}

fn first_stage(text: &str) -> Result<Stage, String> {
    one_of(text, &[Stage::Apply, Stage::Config, Stage::Interrupt, Stage::PostInterrupt], Stage::as_str)
}

impl Rerun {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (key, package) = package_of(session, &self.named.rollout, &self.package).await?;
        let nodes = nodes::list(session, &self.nodes, None).await?;
        let edit = |stored: &Stored| match self.stage {
            Some(stage) => edits::rerun(stored, &key, &package, stage),
            None => edits::forget(stored, &key, &package.name, Some(&package.version)),
        };
        let from = self.stage.map_or("the beginning", Stage::as_str);
        let question = format!("From {from} on, {} {AGAIN}", package.name);
        carry_out(session, ["reset", "reset"], nodes, edit, self.consent, &question).await
    }
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("scope").args(["nodes", "selector"])))]
pub(super) struct UpdateState {
    #[command(flatten)]
    target: Target,
    #[arg(value_parser = object_name)]
    package: String,
    /// The version in the rollout's spec
    version: String,
    /// apply, upgrade, config, interrupt, post-interrupt, uninstall or uninstall-interrupt
    #[arg(value_parser = any_stage)]
    stage: Stage,
    /// in_progress, complete, erroring, skipped or unknown
    #[arg(value_parser = any_state)]
    state: State,
    /// Only this node, or those that this regular expression matches. It may be repeated
    #[arg(long = "node", value_name = "NODE", value_parser = Pattern::parse)]
    nodes: Vec<Pattern>,
    /// Only the nodes with these labels
    #[arg(short = 'l', long, value_parser = some_labels)]
    selector: Option<String>,
    /// Create the entry where there is none
    #[arg(long, requires_if("true", "scope"))]
    add: bool,
}

pub(super) fn any_stage(text: &str) -> Result<Stage, String> {
    one_of(text, Stage::VARIANTS, Stage::as_str)
}

fn any_state(text: &str) -> Result<State, String> {
    one_of(text, State::VARIANTS, State::as_str)
}

/// A script's unset variable must not select the whole fleet.
fn some_labels(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it would select every node")
}

impl UpdateState {
    pub async fn run(self, session: &Session) -> Result<()> {
        // The parser's own rule misses `--add=1` and the flag's other spellings.
        ensure!(!self.add || !self.nodes.is_empty() || self.selector.is_some(), "--add needs --node or -l");
        let (key, package) = package_of(session, &self.target.rollout, &self.package).await?;
        let (name, version, to) = (&package.name, &package.version, (self.stage, self.state));
        ensure!(
            version == self.version.trim(),
            "the spec has {name} at {version}; to clear another version, use `reset --package {name}:VERSION`"
        );
        let nodes = nodes::list(session, &self.nodes, self.selector.as_deref()).await?;
        let write = if self.add { edits::add } else { edits::update };
        let edit = |stored: &Stored| write(stored, &key, &package, to);
        let (stage, state) = (self.stage, self.state.as_str());
        let question = format!("{name} will go on from {stage} {state}, with any drain and interrupt. Continue?");
        carry_out(session, ["update", "updated"], nodes, edit, self.target.consent, &question).await
    }
}

#[derive(clap::Args)]
pub(super) struct Ignore {
    /// Names, or regular expressions for whole names
    #[arg(required = true, value_name = "NODE", value_parser = Pattern::parse)]
    nodes: Vec<Pattern>,
}

impl Ignore {
    /// NodeWright's plugin does not ask, so a script has no answer ready.
    pub async fn run(self, under: Option<Group>, session: &Session) -> Result<()> {
        let nodes = nodes::list(session, &self.nodes, None).await?;
        let words = if under.is_some() { ["ignore", "ignored"] } else { ["unignore", "unignored"] };
        let edit = |stored: &Stored| Ok(edits::ignore(stored, under));
        carry_out(session, words, nodes, edit, Consent { yes: true }, "").await
    }
}
