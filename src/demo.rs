//! `haulout demo`: the real operator and agents at work on a local control plane, with simulated nodes.

mod cases;
mod narrator;

use anyhow::{Context, Result, bail};
use haulout_sandbox::Sandbox;
use tokio_util::sync::CancellationToken;

use self::cases::Demo;
use self::narrator::Narrator;

const NODES: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Leave the cluster running afterwards, until Ctrl-C, and print how to reach it
    #[arg(long)]
    keep: bool,
}

/// Plays every case, and succeeds only if each of them held.
pub async fn run(options: Options, shutdown: CancellationToken) -> Result<()> {
    println!("Starting etcd and a Kubernetes control plane on loopback. Your own cluster is not touched.");
    println!("The control plane, the operator and the agents are real. The {NODES} GPU nodes are simulated:");
    println!("they report pods and reboots as a kubelet does, and run nothing on this machine.");

    let haulout = std::env::current_exe().context("cannot find the running haulout binary")?;
    let start = Sandbox::start(haulout_sandbox::Options { haulout: Some(haulout), nodes: NODES, agents: true });
    let sandbox = unless_interrupted(&shutdown, start).await?;
    let narrator = Narrator::new(&sandbox);
    let mut demo = unless_interrupted(&shutdown, Demo::start(&sandbox, &narrator)).await?;
    let played = unless_interrupted(&shutdown, narrator.during(demo.play())).await;

    if options.keep && !shutdown.is_cancelled() {
        if played.is_err() {
            println!("\nA case did not hold. The reason follows when you leave.");
        }
        println!("\nThe cluster is still running. Explore it from another shell, and press Ctrl-C here to end it:\n");
        println!("  export KUBECONFIG={}", sandbox.kubeconfig().display());
        println!("  export KUBECACHEDIR={}", sandbox.folder().join(".kube/cache").display());
        println!("  {} get nodes,nodewrights,incidents,rebootnodes\n", sandbox.kubectl_path().display());
        shutdown.run_until_cancelled(narrator.during(std::future::pending::<Result<()>>())).await.transpose()?;
    }
    played
}

async fn unless_interrupted<T>(shutdown: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    match shutdown.run_until_cancelled(work).await {
        Some(result) => result,
        None => bail!("the demo was interrupted"),
    }
}
