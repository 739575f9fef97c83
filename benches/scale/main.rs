//! What the operator and the agent cost, on the sandbox. See `docs/dev/benchmarks.md`.

mod api;
mod churn;
mod fleet;
mod latency;
mod outbreak;
mod rig;
mod storm;
mod synthetic;
mod teams;
mod usage;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Gives the API server Kubernetes' own defaults.
const LARGE: &str = "HAULOUT_SANDBOX_LARGE";

#[derive(Parser)]
struct Arguments {
    /// With none, each is run at its usual sizes.
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// Cargo passes this.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, Subcommand)]
enum Benchmark {
    /// From a monitor's call to the stored cordon, and to the drained node.
    Latency,
    /// So many nodes fail at once.
    Outbreak { nodes: usize },
    /// One agent is sent events as fast as it takes them.
    Storm,
    /// A fleet of this size stands idle, gets a rollout and is listed again.
    Fleet { nodes: usize },
    /// So many rollouts go over the same 100 nodes.
    Teams { rollouts: usize },
    /// The operator is shown so many nodes that no API server holds.
    Synthetic { nodes: usize },
    /// Nodes, faults and rollouts come and go. It runs only when it is named.
    Churn {
        #[arg(default_value_t = 100)]
        rounds: usize,
        /// Of one round. It should not divide 90, after which the API server closes a connection that is idle.
        #[arg(default_value_t = 36)]
        seconds: u64,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    use Benchmark::*;
    if env::var_os(LARGE).is_none() {
        return Err(Command::new(env::current_exe()?).args(env::args_os().skip(1)).env(LARGE, "1").exec().into());
    }
    let mut usual = vec![Latency, Outbreak { nodes: 1000 }, Storm];
    usual.extend([100, 500, 1000, 5000].map(|nodes| Fleet { nodes }));
    usual.extend([5, 50].map(|rollouts| Teams { rollouts }));
    usual.push(Synthetic { nodes: 100_000 });
    for benchmark in Arguments::parse().benchmark.map_or(usual, |chosen| vec![chosen]) {
        println!("\n{benchmark:?}");
        match benchmark {
            Latency => latency::run().await?,
            Outbreak { nodes } => outbreak::run(nodes).await?,
            Storm => storm::run().await?,
            Fleet { nodes } => fleet::run(nodes).await?,
            Teams { rollouts } => teams::run(rollouts).await?,
            Synthetic { nodes } => synthetic::run(nodes).await?,
            Churn { rounds, seconds } => churn::run(rounds, Duration::from_secs(seconds)).await?,
        }
    }
    Ok(())
}
