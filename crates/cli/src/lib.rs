//! The commands for the person on call. They use that person's kubeconfig and rights, and have kubectl's habits.

mod actions;
mod availability;
pub mod completion;
mod connection;
mod doctor;
mod history;
pub mod migrate;
mod nodewright;
mod output;
mod plan;
mod screen;
mod status;
mod ui;
pub mod view;
pub mod web;
mod why;

use std::process::ExitCode;

use anyhow::Result;

pub use self::connection::{Cluster, Connection, hoist};
pub use self::nodewright::Plugin;
pub use self::screen::{clean, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes that need a person, the pools, the rollouts and the open incidents.
    Status(status::Options),
    /// Say what holds a node, what that waits for, and what you can do.
    Why(why::Options),
    /// Show what has happened to a node, a pod or a job, or with none, which machines fail most.
    History(history::Options),
    /// Count the node-hours and GPU-hours that were lost, by pool, cause and node.
    Availability(availability::Options),
    /// Show what applying a rollout or a policy would do. Writes nothing.
    Plan(plan::Options),
    #[command(flatten)]
    Action(actions::Command),
    /// Find what is wrong with the installation, and say how to fix it.
    Doctor(output::Output),
    /// Serve a live, read-only map of the fleet, for a browser on this machine.
    Ui(ui::Options),
    /// Look at and steer rollouts, with the commands of NodeWright's kubectl plugin.
    #[command(visible_alias = "skyhook")]
    Nodewright(nodewright::Options),
}

impl Command {
    pub async fn run(self, connection: Connection) -> Result<ExitCode> {
        let result = match self {
            Self::Status(options) => status::run(options, &connection).await,
            Self::Why(options) => why::run(options, &connection).await,
            Self::History(options) => history::run(options, &connection).await,
            Self::Availability(options) => availability::run(options, &connection).await,
            Self::Nodewright(options) => nodewright::run(options, &connection).await,
            Self::Ui(options) => ui::run(options, &connection).await,
            Self::Action(command) => command.run(&connection).await,
            Self::Doctor(options) => doctor::run(options, &connection).await,
            Self::Plan(options) => plan::run(options, &connection).await,
        };
        result.map_err(|error| anyhow::Error::msg(connection.flags().on_error(&error)))
    }
}
