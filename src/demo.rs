//! `haulout demo`: the real operator and agents at work on a local control plane, with simulated nodes.

mod cases;
mod narrator;

use std::path::Path;

use anyhow::{Context, Result};
use haulout_cli::Connection;
use haulout_cli::web::{Server, Source};
use haulout_sandbox::Sandbox;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::cases::Demo;
use self::narrator::Narrator;

const NODES: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Leave the cluster running afterwards, until Ctrl-C, and serve its web page
    #[arg(long)]
    keep: bool,
}

/// Plays every case, and succeeds only if each of them held.
pub async fn run(options: Options, shutdown: CancellationToken) -> Result<()> {
    println!("Starting etcd and a Kubernetes control plane on loopback. Your own cluster is not touched.");
    println!("The control plane, the operator and the agents are real. The {NODES} GPU nodes are simulated:");
    println!("they report pods and reboots as a kubelet does, and run nothing on this machine.");

    let haulout = std::env::current_exe().context("cannot find the running haulout binary")?;
    let start = Sandbox::start(haulout_sandbox::Options { haulout: Some(haulout.clone()), nodes: NODES, agents: true });
    let sandbox = unless_interrupted(&shutdown, start).await?;
    let narrator = Narrator::new(&sandbox);
    let mut demo = unless_interrupted(&shutdown, Demo::start(&sandbox, &narrator)).await?;
    let played = unless_interrupted(&shutdown, narrator.during(demo.play())).await;

    if options.keep && !shutdown.is_cancelled() {
        if played.is_err() {
            println!("\nA case did not hold. The reason follows when you leave.");
        }
        let kept = shutdown.run_until_cancelled(keep(&sandbox, &narrator, &haulout)).await;
        return played.and(kept.unwrap_or(Ok(())));
    }
    played
}

/// Says how to reach the cluster, and serves its page until this is dropped.
async fn keep(sandbox: &Sandbox, narrator: &Narrator<'_>, haulout: &Path) -> Result<()> {
    add_slow_node(sandbox).await?;
    let server = Server::bind(haulout_cli::web::ANY_PORT).await?;
    let connection = Connection { kubeconfig: Some(sandbox.kubeconfig().to_owned()), ..Connection::default() };
    let source = Source::connect(&connection, None, None).await?;
    println!("\nThe cluster is still running, until you press Ctrl-C here. Its page is at\n\n  {}", server.url());
    println!("\nIn another shell, `haulout status`, `haulout why` and kubectl work with its KUBECONFIG:\n");
    println!("  export KUBECONFIG={}", sandbox.kubeconfig().display());
    println!("  export KUBECACHEDIR={}", sandbox.folder().join(".kube/cache").display());
    println!("  {} status", haulout.display());
    println!("  {} why gpu-1", haulout.display());
    println!("  {} get nodes,nodewrights,incidents,rebootnodes\n", sandbox.kubectl_path().display());
    println!(
        "One of the nodes is slow, and raises no error. To find it:\n\n  haulout test -l nvidia.com/gpu.present=true\n"
    );
    narrator.during(server.serve(source)).await
}

/// Gives the policy a test, whose figure is made up.
async fn add_slow_node(sandbox: &Sandbox) -> Result<()> {
    for (number, speed) in (1..).zip([478.2, 481.0, 311.6, 476.9]) {
        let output = format!("haulout: figure busbw {speed} GB/s\nhaulout: done");
        sandbox.node(&format!("gpu-{number}")).set_message("all-reduce", &output);
    }
    let template = json!({"spec": {"containers": [{"name": "all-reduce", "image": "images.invalid/nccl"}]}});
    let tests = json!([{"name": "nccl", "output": "Figures", "template": template}]);
    let patch = json!({"spec": {"validation": {"tests": tests}}});
    sandbox.kubectl(&format!("patch fleetpolicy default --type=merge -p {patch}")).await.map(drop)
}

async fn unless_interrupted<T>(shutdown: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    shutdown.run_until_cancelled(work).await.context("the demo was interrupted")?
}
