//! The connection of the operator and the agent to the API server.

use anyhow::Context;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ClientBuilder, ConfigExt, DynBody};
use tower::util::BoxService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

pub type Stack = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// The cluster in `KUBECONFIG`, or else the one that this runs in.
///
/// Never `~/.kube/config` by accident: the operator reboots whatever cluster it finds.
pub async fn config() -> anyhow::Result<Config> {
    let Some(paths) = std::env::var_os("KUBECONFIG") else {
        return Config::incluster().context("found no cluster; run this in a pod, or set KUBECONFIG");
    };
    let names_file = std::env::split_paths(&paths).any(|path| !path.as_os_str().is_empty());
    anyhow::ensure!(names_file, "KUBECONFIG is set and empty; name a kubeconfig, or unset it inside a pod");
    Config::from_kubeconfig(&Default::default()).await.context("cannot use KUBECONFIG")
}

/// A client that sends each request once, and at once.
///
/// kube's own leaves Nagle's algorithm on, so the first request after a handshake waits 40 ms for a delayed ACK. A fault
/// nearly always comes after a quiet time, and so on a new connection.
pub fn builder(mut config: Config) -> kube::Result<ClientBuilder<Stack>> {
    // A retry must rest on what is true by then: an eviction that is sent again could land after a cancel.
    config.default_retry = false;
    // The audit log shows it, and the API server names the field manager after it.
    config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("haulout/", env!("CARGO_PKG_VERSION")))));
    if config.proxy_url.is_some() {
        return ClientBuilder::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);
    let pool =
        hyper_util::client::legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let stack = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool)
        .map_response(|response: Response<_>| response.map(boxed));
    Ok(ClientBuilder::new(stack.boxed(), config.default_namespace))
}

fn boxed(body: hyper::body::Incoming) -> Box<DynBody> {
    Box::new(body.map_err(BoxError::from))
}
