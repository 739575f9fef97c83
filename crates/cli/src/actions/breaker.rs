//! `haulout breaker reset`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use haulout_k8s::fleet_policy::StoredBreaker;
use haulout_planner::{Person, Reason};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::{ActionOptions, Scene, Step, Target, Write};
use crate::connection::Connection;
use crate::output::Output;
use crate::screen::{counted, some_of};
use crate::view::PoolView;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Close a breaker that has tripped, so that faulty nodes are quarantined again.
    Reset {
        /// The FleetPolicy. It may be left out unless several have tripped
        policy: Option<String>,
        #[command(flatten)]
        manner: ActionOptions,
    },
}

pub async fn run(Command::Reset { policy, manner }: Command, connection: &Connection) -> Result<ExitCode> {
    let scene = Scene::open(connection.client().await?, Default::default(), connection).await?;
    let pools = &scene.view.pools;
    let tripped: Vec<_> = pools.iter().filter(|pool| pool.breaker_tripped).collect();
    let chosen = match policy.map(|name| name.trim().to_ascii_lowercase()) {
        Some(name) => {
            let pool = pools.iter().find(|pool| pool.name == name.trim_start_matches("fleetpolicy/"));
            vec![pool.with_context(|| format!("there is no FleetPolicy {name}; see `kubectl get fleetpolicies`"))?]
        }
        None if tripped.is_empty() => pools.iter().collect(),
        None => {
            let names = some_of(tripped.iter().map(|pool| &pool.name), 10);
            ensure!(tripped.len() == 1, "the breakers of {names} have tripped; name one");
            tripped
        }
    };
    ensure!(!chosen.is_empty(), "there is no FleetPolicy, and so no breaker; see `haulout status`");
    let steps = chosen.into_iter().map(|pool| Ok(step(&scene, pool))).collect();
    Ok(manner.perform("Reset the breaker of", &scene, steps, Output::default()).await?.exit_code())
}

fn step(scene: &Scene, pool: &PoolView) -> Step {
    let step = Step::on(format!("fleetpolicy/{}", pool.name));
    if !pool.breaker_tripped {
        return step.saying(["its breaker has not tripped"]);
    }

    let is_stopped = |reason: &Reason| match reason {
        Reason::Person(Person::BreakerTripped { policy, .. }) => *policy == pool.name,
        _ => false,
    };
    let waiting = scene.nodes_where(|_, reason| is_stopped(reason));
    let nodes = match waiting.len() {
        0 => "no faulty node is waiting for it".to_owned(),
        count => format!("quarantines the {} that it has stopped: {}", counted(count, "node"), waiting.join(", ")),
    };
    let budget = format!("its mode is {}; it has {} out, and allows {}", pool.mode, pool.out.len(), pool.allowed_out);
    let latch = Target::of::<ConfigMap>(&StoredBreaker::name(&pool.name));
    let latch = Target { namespace: Some(scene.view.namespace.clone()), ..latch };
    step.saying([nodes, budget]).doing(latch, Write::Merge(json!({"data": {"status": "CLOSED"}})), "reset")
}
