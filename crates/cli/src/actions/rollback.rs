//! `haulout rollback`: puts a rollout's earlier packages back in its spec. The operator does the rest, as it does for a
//! reverted manifest.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Error, Result, ensure};
use haulout_k8s::keys;
use haulout_k8s::observer::Proposal;
use haulout_k8s::rollout::{self, Packages, RolloutObject, Surroundings};
use haulout_planner::{Package, Rollout, Uninstall, compare_versions};
use serde_json::json;

use super::scene::rollout_name;
use super::step::tell;
use super::{ActionOptions, Scene, Step, Target, Write};
use crate::connection::Connection;
use crate::output::{Output, print};
use crate::plan;
use crate::screen::{DIM, clean, span};

/// The exit code when the change has to be committed instead.
const OWNED_BY_GITOPS: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "For a rollout that Argo CD or Flux owns, it prints the packages to commit and exits with 3.")]
pub struct Options {
    /// As rollout/NAME
    #[arg(value_parser = rollout_name)]
    rollout: String,
    #[command(flatten)]
    manner: ActionOptions,
}

pub async fn run(Options { rollout: name, manner }: Options, connection: &Connection) -> Result<ExitCode> {
    let scene = Scene::open(connection.client().await?, BTreeSet::new(), connection).await?;
    let (object, _) = scene.rollout(&name)?;
    let (packages, pause) = (target(&scene, object)?, keys::prefixed(object.group, "pause"));
    let mut proposed =
        RolloutObject { abandoned: object.spec.packages.clone().into_iter().collect(), ..object.clone() };
    proposed.spec.packages = packages.clone();
    let was_paused = proposed.metadata.annotations.as_mut().and_then(|all| all.remove(&pause)).is_some();

    let mut effects = vec![format!("returns from {} to {}", object.package_list(), proposed.package_list())];
    let returned = proposed.to_rollout(&Surroundings::default());
    effects.extend(returned.abandoned.iter().map(|package| fate(package, &returned)));
    effects.extend(was_paused.then(|| "is no longer paused".to_owned()));

    let viewer = connection.viewer(&scene.client, Some(BTreeSet::new())).await?;
    let preview = viewer.preview(vec![Proposal::Rollout(proposed.into())]).await?;
    tell(|screen| {
        plan::draw(screen, &preview, false);
        screen.line(span(DIM, plan::ASSUMPTIONS));
        screen.gap();
    });
    if let Some(tool) = haulout_api::gitops::owner(&object.metadata) {
        tell(|screen| {
            screen.line(format!("{tool} owns rollout/{name} and would undo an edit, so nothing was changed."));
            screen.line("Revert its manifest, or commit the packages below in place of its own. Then the rollout");
            effects.iter().for_each(|effect| screen.line(format!("  - {effect}")));
        });
        print(&clean(&serde_saphyr::to_string(&json!({"spec": {"packages": packages}}))?))?;
        return Ok(ExitCode::from(OWNED_BY_GITOPS));
    }
    let patch = Write::JsonPatch(object.rollback_patch(&packages, &[(&pause, None)]));
    let target = Target { resource: rollout::resource(object.group), namespace: None, name: name.clone() };
    let step = Step::on(format!("rollout/{name}")).saying(effects).doing(target, patch, "rolled back");
    Ok(manner.perform("Roll back", &scene, vec![Ok(step)], Output::default()).await?.exit_code())
}

fn target(scene: &Scene, object: &RolloutObject) -> Result<Packages> {
    let name = object.name();
    ensure!(object.metadata.deletion_timestamp.is_none(), "rollout/{name} is being deleted");
    // Two people who answer one page must not go back two steps.
    let is_complete = object.has_current_status() && object.status.status == "complete";
    ensure!(
        object.abandoned.is_empty() || is_complete,
        "rollout/{name} is already being rolled back to {}; see `haulout status`",
        object.package_list()
    );
    let revisions = scene.observer().revisions(object).map_err(Error::msg)?;
    revisions.target().cloned().with_context(|| {
        format!("no earlier packages of rollout/{name} are known to have completed; edit its packages, or delete it")
    })
}

/// What becomes of an abandoned package on the nodes that got it.
fn fate(abandoned @ Package { name, version, .. }: &Package, rollout: &Rollout) -> String {
    let kept = rollout.packages.iter().find(|kept| kept.name == *name);
    match kept {
        _ if abandoned.uninstall == Uninstall::Requested => format!("first uninstalls {name} {version}"),
        None => format!("cannot remove {name} {version}, which has no uninstall: what it changed stays on the hosts"),
        Some(kept) if kept.version == *version => format!("puts the earlier config of {name} back"),
        Some(kept) if compare_versions(&kept.version, version).is_gt() => {
            format!("upgrades {name} to {}", kept.version)
        }
        Some(kept) => format!(
            "cannot undo {name} {version}, which has no uninstall: {} is applied over it, and whatever that does not \
             overwrite stays on the hosts",
            kept.version
        ),
    }
}
