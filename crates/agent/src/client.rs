//! Reporting to an agent, as a monitor does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use haulout_health::HealthEvent;
use haulout_proto::proto::HealthEvents;
use haulout_proto::proto::platform_connector_client::PlatformConnectorClient;
use tonic::transport::Endpoint;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach an agent at {}; check that it runs, and its --socket", socket.display())]
    Connect { socket: PathBuf, source: tonic::transport::Error },
    #[error("the agent did not acknowledge the events ({:?}): {}", .0.code(), .0.message())]
    Refused(tonic::Status),
    #[error("the authorization header is not one line of ASCII; check the token's file")]
    Header,
}

/// Sends one batch, once. `Ok` means that it is on the node's disk.
pub async fn report(socket: &Path, events: Vec<HealthEvent>) -> Result<(), Error> {
    report_as(socket, &[], events).await
}

/// The same with these `authorization` headers, of which a monitor sends one: `Bearer TOKEN`.
pub async fn report_as(socket: &Path, authorization: &[&str], events: Vec<HealthEvent>) -> Result<(), Error> {
    let connect =
        async { Endpoint::from_shared(format!("unix://{}", socket.display()))?.timeout(TIMEOUT).connect().await };
    let channel = connect.await.map_err(|source| Error::Connect { socket: socket.to_owned(), source })?;
    let batch = HealthEvents { version: 1, events: events.into_iter().map(Into::into).collect() };
    let mut request = tonic::Request::new(batch);
    for header in authorization {
        request.metadata_mut().append("authorization", header.parse().map_err(|_| Error::Header)?);
    }
    PlatformConnectorClient::new(channel).health_event_occurred_v1(request).await.map_err(Error::Refused)?;
    Ok(())
}
