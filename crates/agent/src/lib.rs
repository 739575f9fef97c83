//! The node agent: it takes health events from monitors and publishes the node's `NodeHealth`.
//!
//! ```text
//! monitors ─► socket ─► service ─► store ─► publisher ─► API server
//! ```
//!
//! An event is acknowledged once its effect is on disk, and not before. Publishing follows from the disk, so monitors
//! never wait for the API server and an outage loses nothing.

mod authority;
mod boot;
pub mod client;
mod metrics;
mod publisher;
mod service;
mod socket;
mod state_dir;
mod store;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::config::KubeConfigOptions;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::boot::Boot;
use crate::metrics::Metrics;
use crate::publisher::Publisher;
use crate::service::Service;
use crate::socket::Socket;
use crate::state_dir::StateDir;
use crate::store::Store;

/// How long calls in flight get to finish at shutdown. One that is cut off was not acknowledged, and is sent again.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

/// Where the agent runs.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The name of this Node
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node: String,

    /// The Unix socket that monitors report to
    #[arg(long, value_name = "PATH", default_value = "/var/run/nvsentinel/nvsentinel.sock")]
    pub socket: PathBuf,

    /// Where acknowledged faults are kept; it should survive a reboot
    #[arg(long, value_name = "DIR", default_value = "/var/lib/haulout/agent")]
    pub state_dir: PathBuf,

    /// Where the host's file system is mounted
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub host_root: PathBuf,

    /// The address that serves /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:2112")]
    pub listen: SocketAddr,
}

/// Runs the agent until `shutdown`, against the cluster in `KUBECONFIG` or else the one that it runs in.
pub async fn run(options: Options, shutdown: CancellationToken) -> anyhow::Result<()> {
    // Never `~/.kube/config` by default: an agent tried on a laptop must not report faults to a real cluster.
    let mut config = if std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty()) {
        kube::Config::from_kubeconfig(&KubeConfigOptions::default()).await.context("cannot use KUBECONFIG")?
    } else {
        kube::Config::incluster().context("found no cluster; run the agent in a pod, or set KUBECONFIG")?
    };
    // The publisher retries with what is true by then, not with what was true when it first tried.
    config.default_retry = false;
    let client = kube::Client::try_from(config).context("cannot set up the Kubernetes client")?;
    Agent::bind(options).await?.serve(client, shutdown).await
}

/// An agent that holds its state folder and its addresses. Callers queue until it [serves](Self::serve).
pub struct Agent {
    node: String,
    boot: Arc<Boot>,
    store: Store,
    writer: tokio::task::JoinHandle<()>,
    socket: Socket,
    http: TcpListener,
}

impl Agent {
    pub async fn bind(options: Options) -> anyhow::Result<Self> {
        // The lock comes first, so that a second agent touches nothing of the first one's.
        let (state_dir, ledger) = StateDir::open(&options.state_dir, &options.node)?;
        let http = TcpListener::bind(options.listen)
            .await
            .with_context(|| format!("cannot listen on {}; choose another --listen address", options.listen))?;
        let socket = Socket::bind(&options.socket).await?;
        let boot = Arc::new(Boot::new(&options.host_root));
        let (store, writer) = Store::spawn(state_dir, ledger, boot.clone());
        let listen = http.local_addr()?;
        tracing::info!(node = options.node, socket = %options.socket.display(), %listen, "agent is listening");
        Ok(Self { node: options.node, boot, store, writer, socket, http })
    }

    /// The HTTP address, which tells the port if `listen` left it to the system.
    pub fn http_addr(&self) -> std::io::Result<SocketAddr> {
        self.http.local_addr()
    }

    /// Serves until `shutdown`. On return the socket is gone and the state folder is free.
    pub async fn serve(self, client: kube::Client, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self { node, boot, store, mut writer, socket, http } = self;
        let metrics = Metrics::default();
        let service = Service { node: node.clone(), store: store.clone(), metrics: metrics.clone() };
        let publisher = Publisher::new(client, node, store.clone(), boot, metrics.clone());
        let grace_ends = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };

        let outcome = tokio::select! {
            served = service.serve(&socket, shutdown.cancelled()) => served.context("the health event socket failed"),
            served = metrics.serve(http, store.clone()) => served.context("the HTTP endpoints failed"),
            () = publisher.run() => Err(anyhow::anyhow!("the watches on the API server ended")),
            ended = &mut writer => anyhow::bail!("the store stopped: {ended:?}"),
            () = grace_ends => Ok(()),
        };
        drop(socket);
        store.close().await;
        writer.await?;
        outcome
    }
}
