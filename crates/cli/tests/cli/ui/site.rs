//! A running server, whose view a test edits.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use haulout_cli::Cluster;
use haulout_cli::view::{Flags, FleetView, NodeView};
use haulout_cli::web::{ANY_PORT, Server, Source};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::ui::fleets;
use crate::ui::records::MadeUp;

pub struct Site {
    pub url: String,
    views: watch::Sender<Arc<FleetView>>,
    _server: JoinSet<Result<()>>,
}

impl Site {
    pub async fn start(view: FleetView) -> Result<Self> {
        let (views, receiver) = watch::channel(Arc::new(view));
        let (url, _server) = serve(source(receiver)).await?;
        Ok(Self { url, views, _server })
    }

    pub fn edit(&self, edit: impl FnOnce(&mut FleetView)) {
        self.views.send_modify(|view| {
            let view = Arc::make_mut(view);
            edit(view);
            view.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        });
    }

    pub fn edit_node(&self, name: &str, edit: impl FnOnce(&mut NodeView)) {
        self.edit(|view| edit(fleets::node_mut(view, name)));
    }
}

/// The page's address, and the task that serves it.
pub async fn serve(source: Source) -> Result<(String, JoinSet<Result<()>>)> {
    let server = Server::bind(ANY_PORT).await?;
    let (url, mut task) = (server.url(), JoinSet::new());
    task.spawn(server.serve(source));
    Ok((url, task))
}

pub fn source(views: watch::Receiver<Arc<FleetView>>) -> Source {
    Source {
        cluster: Cluster { context: Some("prod".into()), server: "k8s.example.com".into() },
        flags: Flags::new(None, Some("prod"), None),
        records: Arc::new(MadeUp(views.clone())),
        views,
    }
}

pub fn client() -> Result<reqwest::Client> {
    #[expect(deprecated, reason = "ring needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(reqwest::Client::builder().no_proxy().build()?)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Open,
    Cut,
    /// Connections stay, and carry nothing.
    Hung,
}

/// Another port for a site, as `ssh -L` gives.
pub struct Tunnel {
    pub url: String,
    link: watch::Sender<Link>,
    _relay: JoinSet<()>,
}

impl Tunnel {
    pub async fn to(site: &Site) -> Result<Self> {
        let (listener, mut url) = (TcpListener::bind(ANY_PORT).await?, reqwest::Url::parse(&site.url)?);
        let target: SocketAddr = url.authority().parse()?;
        url.set_port(Some(listener.local_addr()?.port())).expect("an HTTP address has a port");
        let ((link, state), mut relay) = (watch::channel(Link::Open), JoinSet::new());
        relay.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut state = state.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|link| *link != Link::Open) => {}
                        _ = async { copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await } => {}
                    }
                    _ = state.wait_for(|link| *link != Link::Hung).await;
                });
            }
        });
        Ok(Self { url: url.into(), link, _relay: relay })
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}
