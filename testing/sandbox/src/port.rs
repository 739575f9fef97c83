//! Loopback ports for child processes.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// A port that stays reserved until this is dropped, so that parallel sandboxes cannot pick the same one.
///
/// The socket is bound but never listens. Linux then gives the port to nobody who asks for a free one, yet lets a
/// server bind it by number with `SO_REUSEADDR`, which Go and Rust set by default. Other systems would refuse that
/// server, so there the port is only known to have been free.
pub struct Port {
    pub address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).context("cannot reserve a port on loopback")?;
        Ok(Self { address: socket.local_addr()?, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }
}
