//! The hosts' network: a bridge in a namespace of its own, with no link to this machine's.
//!
//! Two relays in this process cross the gap. One takes kubelets and pods to the API server, the other the reverse.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::ControlPlane;
use crate::control_plane::{EGRESS_SOCKET, SERVICE_ADDRESS, output};
use crate::process::Process;

/// The bridge's address.
pub const GATEWAY: &str = "10.222.0.1";

const SET_UP: &str = r#"set -e
ip link set lo up
ip link add cluster address 02:00:00:00:00:01 type bridge
ip address add "$1/24" dev cluster
ip address add "$2/32" dev cluster
ip link set cluster up
echo 1 >/proc/sys/net/ipv4/ip_forward"#;

/// One host's place on the network.
pub struct Link {
    pub address: String,
    pub pod_range: String,
}

impl Link {
    pub fn of_host(number: u8) -> Self {
        Self { address: format!("10.222.0.{}", u16::from(number) + 1), pod_range: format!("10.223.{number}.0/24") }
    }
}

pub struct Network {
    namespace: PathBuf,
    _relays: JoinSet<()>,
    /// The namespace has no name, so it lasts only while this process and the hosts do.
    _holder: Process,
}

impl Network {
    pub async fn create(plane: &ControlPlane) -> Result<Self> {
        let launcher = plane.launcher();
        let mut hold = launcher.command(Path::new("unshare"));
        let holder = launcher.spawn("network", hold.args(["--net", "sleep", "infinity"]))?;
        let namespace = PathBuf::from(format!("/proc/{}/ns/net", holder.id()));
        let ours = fs::read_link("/proc/self/ns/net")?;
        let apart = async || Ok((fs::read_link(&namespace)? != ours).then_some(()));
        launcher.poll("the bridge has a namespace", apart).await?;

        let mut set_up = launcher.command(Path::new("nsenter"));
        set_up.arg(format!("--net={}", namespace.display()));
        set_up.args(["sh", "-c", SET_UP, "bridge", GATEWAY, SERVICE_ADDRESS]);
        output(set_up).await.context("cannot set up the hosts' bridge")?;

        let inside = Arc::new(File::open(&namespace)?);
        let service = socket_in(&inside)?;
        service.bind(SocketAddr::new(SERVICE_ADDRESS.parse()?, 443))?;
        let mut relays = JoinSet::new();
        relays.spawn(relay_to_api_server(service.listen(128)?, plane.address()));
        relays.spawn(relay_to_kubelets(UnixListener::bind(plane.folder().join(EGRESS_SOCKET))?, inside));
        Ok(Self { namespace, _relays: relays, _holder: holder })
    }

    pub fn namespace(&self) -> &Path {
        &self.namespace
    }

    pub fn listen(&self) -> Result<TcpListener> {
        let socket = socket_in(&File::open(&self.namespace)?)?;
        socket.bind(SocketAddr::new(GATEWAY.parse()?, 0))?;
        Ok(socket.listen(128)?)
    }
}

/// A socket stays in the namespace of the thread that made it, so a short-lived thread enters to make it.
fn socket_in(namespace: &File) -> Result<TcpSocket> {
    let make = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        TcpSocket::new_v4()
    };
    thread::scope(|scope| scope.spawn(make).join().expect("it does not panic")).context("cannot reach the bridge")
}

async fn relay_to_api_server(listener: TcpListener, api_server: SocketAddr) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        connections.spawn(async move {
            let mut server = TcpStream::connect(api_server).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}

async fn relay_to_kubelets(listener: UnixListener, namespace: Arc<File>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(tunnel(client, namespace.clone()));
    }
}

/// Serves one HTTP `CONNECT`.
async fn tunnel(client: UnixStream, namespace: Arc<File>) -> Result<()> {
    let mut client = BufStream::new(client);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut request).await? > 0, "the request was cut short");
    }
    let target = request.split(' ').nth(1).context("the request has no target")?.parse()?;
    let mut kubelet = socket_in(&namespace)?.connect(target).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    client.flush().await?;
    copy_bidirectional(&mut client, &mut kubelet).await?;
    Ok(())
}
