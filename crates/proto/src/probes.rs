//! The plain HTTP port of probes and metrics, which any pod may reach.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::connections;

/// A connection serves one request, so none can be kept from the kubelet's probes for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECTION_AGE: Duration = Duration::from_secs(30);

pub async fn serve(listener: TcpListener, routes: Router) -> std::io::Result<()> {
    let (mut incoming, mut open) = (pin!(connections::incoming(listener)), JoinSet::new());
    while let Some(connection) = incoming.next().await {
        let mut http = http1::Builder::new();
        http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
        let served = http.serve_connection(TokioIo::new(connection?), TowerToHyperService::new(routes.clone()));
        open.spawn(tokio::time::timeout(CONNECTION_AGE, served));
        while open.try_join_next().is_some() {}
    }
    Ok(())
}

#[cfg(test)]
#[tokio::test]
async fn priv_05_a_silent_connection_is_closed_and_the_next_is_served() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve(listener, Router::new().route("/", axum::routing::get("ok"))));
    for request in ["", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"] {
        let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer.ends_with("ok"), !request.is_empty(), "{answer}");
    }
}
