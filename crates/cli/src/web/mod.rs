//! The read-only web page of a fleet. It shows a [`FleetView`] as it is, and works no reason out again.
//!
//! The page has the rights of whoever started it, so only that person may read it: a [`Server`] listens on loopback,
//! and answers only below the secret path in its [`url`](Server::url).

mod guard;
mod periods;
mod records;
mod routes;
mod updates;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::records::ClusterRecords;
pub use self::records::{NodesOut, Records};
use crate::connection::{Cluster, Connection, Selection};
use crate::view::{Flags, FleetView, Scope, Viewer};

/// A free port on loopback.
pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// What the page shows.
#[derive(Clone)]
pub struct Source {
    pub cluster: Cluster,
    /// For the commands that records quote. The views have them already.
    pub flags: Flags,
    pub views: watch::Receiver<Arc<FleetView>>,
    pub records: Arc<dyn Records>,
}

impl Source {
    /// Follows a cluster, or those of its nodes that `selector` selects.
    pub async fn connect(
        connection: &Connection,
        selector: Option<String>,
        rack_label: Option<String>,
    ) -> Result<Self> {
        let (client, cluster) = connection.open().await?;
        // A page stays open while its reader switches contexts, so its commands always name one.
        let flags = Connection { context: cluster.context.clone(), ..connection.clone() }.flags();
        let nodes = Selection { selector }.nodes(&client).await?;
        let scope =
            Scope { namespace: connection.namespace.clone(), nodes: nodes.clone(), rack_label, flags: flags.clone() };
        let views = Viewer::connect(client.clone(), scope).await?.follow();
        Ok(Self { cluster, flags, views: views.clone(), records: Arc::new(ClusterRecords { client, views, nodes }) })
    }
}

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
}

impl Server {
    /// Refuses an address that is not on loopback.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let port = if address.port() == 0 { 8080 } else { address.port() };
        ensure!(
            address.ip().is_loopback(),
            "{address} is not a loopback address, and the page shows whatever your credentials can read; listen on \
             127.0.0.1:{port}, and reach it from elsewhere with `ssh -L {port}:127.0.0.1:{port} HOST`"
        );
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        // 122 bits from the operating system's generator.
        let token = uuid::Uuid::new_v4().simple().to_string();
        Ok(Self { address: listener.local_addr()?, listener, token })
    }

    /// The page's address. Whoever has it, and can reach this machine's loopback, can read the page.
    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.token)
    }

    /// Serves until it is dropped. It fails if the views end, so that an old one is never passed off as live.
    pub async fn serve(self, source: Source) -> Result<()> {
        let mut views = source.views.clone();
        tokio::select! {
            served = axum::serve(self.listener, routes::all(&self.token, source)) => Ok(served?),
            () = async { while views.changed().await.is_ok() {} } => bail!("the view of the cluster has ended"),
        }
    }
}
