//! The node agent: it takes health events from monitors and publishes the node's `NodeHealth`.
//!
//! ```text
//! monitors ─► socket ─► service ─► store ─► publisher ─► API server
//!                          │         └───► exporter ─┐
//!                          └─ about other nodes ─────┴─► the operator's hub
//! ```
//!
//! An event is acknowledged once its effect is on disk, and not before. Publishing follows from the disk, so monitors
//! never wait for the API server and an outage loses nothing.

mod authority;
mod boot;
mod callers;
pub mod client;
mod devices;
mod exporter;
#[cfg(test)]
mod formats;
mod hub;
mod inheritance;
mod inventory;
mod journal;
mod metrics;
mod monitors;
mod patterns;
mod publisher;
mod service;
mod socket;
mod state_dir;
mod store;
mod surroundings;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use haulout_monitors::context::Host;
use haulout_proto::auth::{MONITOR_AUDIENCE, Reviewer};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::boot::Boot;
use crate::devices::Annotator;
use crate::exporter::Exporter;
use crate::hub::Hub;
use crate::journal::Journal;
use crate::metrics::Metrics;
use crate::service::Service;
use crate::socket::Socket;
use crate::state_dir::StateDir;
use crate::store::Store;
use crate::surroundings::Surroundings;

/// How long calls in flight get to finish at shutdown. One that is cut off was not acknowledged, and is sent again.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const DEFAULT_JOURNAL_MIB: u16 = 64;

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

    /// The operator's namespace, where the ConfigMap haulout-hub is
    #[arg(long, env = "POD_NAMESPACE", default_value = "haulout")]
    pub namespace: String,

    /// The agent's own ServiceAccount token for the audience hub.haulout.dev
    #[arg(long, value_name = "PATH", default_value = "/var/run/secrets/haulout/hub/token")]
    pub hub_token_file: PathBuf,

    /// How much of the state folder the journal of events may take
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_JOURNAL_MIB)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub journal_mib: u16,

    /// Where to write the GPUs' metadata [default: var/lib/nvsentinel/gpu_metadata.json below --host-root]
    #[arg(long, value_name = "PATH")]
    pub metadata_file: Option<PathBuf>,

    /// The kubelet's pod-resources socket, as the host sees it; with an empty one, no pod is annotated with its GPUs
    #[arg(long, value_name = "PATH", default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    pub pod_resources_socket: String,
}

/// Runs the agent until `shutdown`, against the cluster in `KUBECONFIG` or else the one that it runs in.
pub async fn run(options: Options, shutdown: CancellationToken) -> anyhow::Result<()> {
    let config = haulout_k8s::connection::config().await?;
    let client = haulout_k8s::connection::builder(config).context("cannot set up the Kubernetes client")?.build();
    Agent::bind(options).await?.serve(client, shutdown).await
}

/// What the agent's tasks share.
#[derive(Clone)]
struct Handles {
    host: Arc<Host>,
    boot: Arc<Boot>,
    store: Store,
    surroundings: Surroundings,
    metrics: Metrics,
}

/// An agent that holds its state folder and its addresses. Callers queue until it [serves](Self::serve).
pub struct Agent {
    options: Options,
    handles: Handles,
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
        let metrics = Metrics::default();
        let journal = Journal::open(state_dir.path(), u64::from(options.journal_mib) << 20, metrics.clone());
        let (store, writer) = Store::spawn(state_dir, ledger, journal, boot.clone());
        let mut host = Host::new(&options.node, &options.host_root);
        host.metadata_file = options.metadata_file.clone().unwrap_or(host.metadata_file);
        let handles = Handles { host: Arc::new(host), boot, store, surroundings: Surroundings::default(), metrics };
        let listen = http.local_addr()?;
        tracing::info!(node = options.node, socket = %options.socket.display(), %listen, "agent is listening");
        Ok(Self { options, handles, writer, socket, http })
    }

    /// The HTTP address, which tells the port if `listen` left it to the system.
    pub fn http_addr(&self) -> std::io::Result<SocketAddr> {
        self.http.local_addr()
    }

    /// Serves until `shutdown`. On return the socket is gone and the state folder is free.
    pub async fn serve(self, client: kube::Client, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self { options, handles, mut writer, socket, http } = self;
        let Options { node, namespace, state_dir, hub_token_file, host_root, pod_resources_socket, .. } = options;
        let Handles { store, surroundings, metrics, .. } = &handles;
        let hub = Hub { token_file: hub_token_file };
        let exporter = Exporter {
            hub: hub.clone(),
            directory: surroundings.hub.subscribe(),
            folder: state_dir.join(journal::FOLDER),
            segments: store.segments(),
            metrics: metrics.clone(),
        };
        let service = Service {
            node: node.clone(),
            store: store.clone(),
            reviewer: Reviewer::new(client.clone(), MONITOR_AUDIENCE),
            hub,
            surroundings: surroundings.clone(),
            metrics: metrics.clone(),
        };
        let annotate = async {
            if pod_resources_socket.is_empty() {
                return std::future::pending().await;
            }
            let socket = host_root.join(pod_resources_socket.trim_start_matches('/'));
            Annotator::new(client.clone(), node.clone(), socket).run().await
        };
        let background = async {
            tokio::select! {
                () = publisher::run(client.clone(), handles.clone()) => {}
                () = surroundings.follow(client.clone(), &namespace, &node, store) => {}
                () = exporter.run() => {}
                () = monitors::run(handles.clone()) => {}
                () = annotate => {}
                () = patterns::review(&handles) => {}
                () = store.keep_tidy() => {}
            }
        };
        let grace_ends = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };

        let outcome = tokio::select! {
            served = service.serve(&socket, shutdown.cancelled()) => served.context("the health event socket failed"),
            served = metrics::serve(http, handles.clone()) => served.context("the HTTP endpoints failed"),
            () = background => Err(anyhow::anyhow!("a watch on the API server, or the store, has ended")),
            ended = &mut writer => anyhow::bail!("the store stopped: {ended:?}"),
            () = grace_ends => Ok(()),
        };
        drop(socket);
        store.close().await;
        writer.await?;
        outcome
    }
}
