//! A bound on open connections, and so on descriptors and memory. Further callers wait in the kernel's backlog.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::transport::server::Connected;

use crate::shares::{Share, Shares};

const MAX_CONNECTIONS: usize = 128;
/// An agent needs one for each sink, and one for each report in flight.
const MAX_PER_ADDRESS: usize = 8;

pub struct Connection {
    stream: TcpStream,
    _slot: OwnedSemaphorePermit,
    _share: Option<Share<IpAddr>>,
}

pub fn incoming(listener: TcpListener) -> impl Stream<Item = io::Result<Connection>> {
    // A proxy in our own pod speaks for every node.
    incoming_sharing(listener, |address| !address.is_loopback())
}

fn incoming_sharing(
    listener: TcpListener,
    is_one_caller: fn(IpAddr) -> bool,
) -> impl Stream<Item = io::Result<Connection>> {
    let state = (listener, Arc::new(Semaphore::new(MAX_CONNECTIONS)), Shares::new(MAX_PER_ADDRESS));
    futures::stream::unfold(state, move |(listener, slots, shares)| async move {
        let _slot = slots.clone().acquire_owned().await.ok()?;
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let address = peer.ip().to_canonical();
                    let _share = match is_one_caller(address).then(|| shares.take(address)) {
                        // It is closed at once, so that it holds up nobody behind it in the backlog.
                        Some(None) => continue,
                        share => share.flatten(),
                    };
                    let _ = stream.set_nodelay(true);
                    return Some((Ok(Connection { stream, _slot, _share }), (listener, slots, shares)));
                }
                Err(error) => {
                    // Most likely we are out of descriptors, and trying again at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    })
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::pin::pin;

    use futures::{FutureExt, StreamExt};
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpSocket;

    use super::*;

    async fn listen() -> (SocketAddr, TcpListener) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        (socket.local_addr().unwrap(), socket.listen(1024).unwrap())
    }

    /// Each node calls from a loopback address of its own.
    async fn call(hub: SocketAddr, node: u16) -> TcpStream {
        let (socket, [high, low]) = (TcpSocket::new_v4().unwrap(), node.to_be_bytes());
        socket.bind(([127, 1, high, low], 0).into()).unwrap();
        socket.connect(hub).await.unwrap()
    }

    #[tokio::test]
    async fn scale_03_five_hundred_agents_are_all_served_from_a_bounded_number_of_connections() {
        let (hub, listener) = listen().await;
        let (mut incoming, mut callers, mut open) = (pin!(incoming_sharing(listener, |_| true)), vec![], vec![]);
        for node in 0..500 {
            callers.push(call(hub, node).await);
        }
        for _ in &callers {
            if open.len() == MAX_CONNECTIONS {
                assert!(incoming.next().now_or_never().is_none(), "one too many was taken");
                open.pop();
            }
            open.push(incoming.next().await.unwrap().unwrap());
        }
    }

    #[tokio::test]
    async fn one_address_cannot_take_the_connections_of_the_others() {
        let (hub, listener) = listen().await;
        let (mut incoming, mut greedy) = (pin!(incoming_sharing(listener, |_| true)), Vec::new());
        for _ in 0..MAX_CONNECTIONS {
            greedy.push(call(hub, 1).await);
        }
        let other = call(hub, 2).await;
        let open: Vec<_> = incoming.by_ref().take(MAX_PER_ADDRESS + 1).map(Result::unwrap).collect().await;
        assert_eq!(open[MAX_PER_ADDRESS].stream.peer_addr().unwrap(), other.local_addr().unwrap());
        assert_eq!(greedy[MAX_PER_ADDRESS].read(&mut [0]).await.unwrap(), 0, "it is closed");

        drop(open);
        let again = call(hub, 1).await;
        assert_eq!(incoming.next().await.unwrap().unwrap().stream.peer_addr().unwrap(), again.local_addr().unwrap());
    }
}
