//! A running server, whose view a test edits.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use haulout_cli::view::{FleetView, NodeView};
use haulout_cli::web::{ANY_PORT, Server, Source, Timelines};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::ui::fleets;

/// The node whose timeline cannot be read.
pub const UNREADABLE: &str = "gpu-12";

pub struct Site {
    pub url: String,
    views: watch::Sender<Arc<FleetView>>,
    _server: JoinSet<Result<()>>,
}

impl Site {
    pub async fn start(view: FleetView) -> Result<Self> {
        let (views, receiver) = watch::channel(Arc::new(view));
        let server = Server::bind(ANY_PORT).await?;
        let (url, mut task) = (server.url(), JoinSet::new());
        task.spawn(server.serve(source(receiver)));
        Ok(Self { url, views, _server: task })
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

pub fn source(views: watch::Receiver<Arc<FleetView>>) -> Source {
    let latest = views.clone();
    let timelines: Timelines = Arc::new(move |name| {
        let moments = latest.borrow().node(&name).map(fleets::timeline).unwrap_or_default();
        Box::pin(async move {
            ensure!(name != UNREADABLE, "you may not list incidents");
            Ok(moments)
        })
    });
    Source { views, timelines }
}

pub fn client() -> Result<reqwest::Client> {
    #[expect(deprecated, reason = "ring needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(reqwest::Client::builder().no_proxy().build()?)
}

/// Another port for a site, as `ssh -L` gives, which can be cut.
pub struct Tunnel {
    pub url: String,
    is_open: watch::Sender<bool>,
    _relay: JoinSet<()>,
}

impl Tunnel {
    pub async fn to(site: &Site) -> Result<Self> {
        let (listener, mut url) = (TcpListener::bind(ANY_PORT).await?, reqwest::Url::parse(&site.url)?);
        let target: SocketAddr = url.authority().parse()?;
        url.set_port(Some(listener.local_addr()?.port())).expect("an HTTP address has a port");
        let ((is_open, state), mut relay) = (watch::channel(true), JoinSet::new());
        relay.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut state = state.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_open| !is_open) => {}
                        _ = async { copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await } => {}
                    }
                });
            }
        });
        Ok(Self { url: url.into(), is_open, _relay: relay })
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.send_replace(is_open);
    }
}
