//! The commands that change something. Each turns what it sees into [`Step`]s, which one routine checks,
//! shows and carries out.

mod breaker;
mod cancel;
mod cleanup;
mod clear;
mod foresight;
mod hold;
mod reboot;
mod release;
mod report;
mod resume;
mod rma;
mod rollback;
mod scene;
mod step;
mod test;
mod verify;
mod wait;
mod write;

use std::process::ExitCode;

use anyhow::Result;

use self::scene::{Nodes, Scene, Subject, Targets};
use self::step::{ActionOptions, Step};
use self::write::{Target, Write};
use crate::connection::Connection;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep nodes out of service, and pause rollouts and repairs on them.
    Hold(hold::Options),
    /// End the holds on nodes.
    Release(OnNodes),
    /// Return nodes to service now, and cancel every claim on them.
    Cancel(OnNodes),
    /// Let cancelled or failed work on nodes go on, or a paused rollout.
    Resume(resume::Options),
    /// Return a rollout to the last packages that completed, with their config.
    Rollback(rollback::Options),
    /// Run the checks of installed packages again, to find nodes that have drifted. It takes no node out.
    Verify(verify::Options),
    /// Cordon, drain and reboot nodes, within their budget.
    Reboot(reboot::Options),
    /// Test nodes under load, within their budget, and show the results worst first.
    Test(test::Options),
    /// Raise a fault by hand, or clear one.
    Report(report::Options),
    /// Park a machine for hardware repair and write a report for its vendor, or bring it back.
    ///
    /// The machine is drained, and then takes no place in the budget and holds up no rollout. It stays out if its Node
    /// is deleted or registers under another name.
    Rma(rma::Options),
    /// Act on a policy's circuit breaker.
    #[command(subcommand)]
    Breaker(breaker::Command),
    /// Remove what Haulout has left in the cluster, after it has been uninstalled.
    ///
    /// A node that is faulty, half updated, held or parked stays out of service until you name it with --return-to-service.
    /// The nodes' package state, the custom resources and the CRDs stay. It takes an administrator's rights.
    Cleanup(cleanup::Options),
}

#[derive(clap::Args)]
pub struct OnNodes {
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    manner: ActionOptions,
}

impl OnNodes {
    async fn run(self, verb: &str, step: fn(&Subject) -> Result<Step>, connection: &Connection) -> Result<ExitCode> {
        let scene = Scene::of(self.nodes, connection).await?;
        Ok(self.manner.perform(verb, &scene, scene.steps(step), Output::default()).await?.exit_code())
    }
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result<ExitCode> {
        match self {
            Self::Hold(options) => hold::run(options, connection).await,
            Self::Release(options) => options.run("Release", release::step, connection).await,
            Self::Cancel(options) => options.run("Cancel all work on", cancel::step, connection).await,
            Self::Resume(options) => resume::run(options, connection).await,
            Self::Rollback(options) => rollback::run(options, connection).await,
            Self::Verify(options) => verify::run(options, connection).await,
            Self::Reboot(options) => reboot::run(options, connection).await,
            Self::Test(options) => test::run(options, connection).await,
            Self::Report(options) => report::run(options, connection).await,
            Self::Rma(options) => rma::run(options, connection).await,
            Self::Breaker(command) => breaker::run(command, connection).await,
            Self::Cleanup(options) => cleanup::run(options, connection).await,
        }
    }
}
