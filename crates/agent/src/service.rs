//! The gRPC method that monitors call.

use futures::TryStreamExt;
use haulout_health::{HealthEvent, Refusal};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::authority::AnyAuthority;
use crate::metrics::Metrics;
use crate::socket::Socket;
use crate::store::{self, Store};
use haulout_wire::proto;
use haulout_wire::proto::platform_connector_server::{PlatformConnector, PlatformConnectorServer};

const MAX_REQUEST_BYTES: usize = 1024 * 1024;
const MAX_BATCH_EVENTS: usize = 4096;

pub(crate) struct Service {
    pub node: String,
    pub store: Store,
    pub metrics: Metrics,
}

impl Service {
    pub async fn serve(self, socket: &Socket, stop: impl Future<Output = ()>) -> Result<(), tonic::transport::Error> {
        let service = PlatformConnectorServer::new(self).max_decoding_message_size(MAX_REQUEST_BYTES);
        Server::builder().serve_with_incoming_shutdown(service, socket.incoming().map_ok(AnyAuthority::new), stop).await
    }

    async fn record(&self, batch: proto::HealthEvents) -> Result<(), Status> {
        let events = accept(batch, &self.node)?;
        let recorded = self.store.commit(|ledger, boot_id, now| ledger.record(events, boot_id, now)).await;
        recorded.map_err(|error| status(&error))
    }
}

#[tonic::async_trait]
impl PlatformConnector for Service {
    async fn health_event_occurred_v1(&self, request: Request<proto::HealthEvents>) -> Result<Response<()>, Status> {
        let batch = request.into_inner();
        self.metrics.received.inc_by(batch.events.len() as u64);
        self.record(batch).await.map(Response::new).inspect_err(|status| {
            // A monitor that retries in a loop must not fill the node's disk with our log.
            let refused = self.metrics.refused.inc() + 1;
            if refused <= 16 || refused.is_power_of_two() {
                tracing::warn!(code = ?status.code(), refused, "refused a batch: {}", status.message());
            }
        })
    }
}

/// The batch as events about `node`. The socket is open to every pod that mounts it, so it speaks for no other.
fn accept(batch: proto::HealthEvents, node: &str) -> Result<Vec<HealthEvent>, Status> {
    let count = batch.events.len();
    if count > MAX_BATCH_EVENTS {
        let message = format!("the batch has {count} events, and the limit is {MAX_BATCH_EVENTS}; split it");
        return Err(Status::out_of_range(message));
    }
    let convert = |(index, mut event): (usize, proto::HealthEvent)| {
        if event.node_name.is_empty() {
            node.clone_into(&mut event.node_name);
        } else if event.node_name != node {
            let other: String = event.node_name.chars().take(253).collect();
            return Err(Status::permission_denied(format!(
                "events[{index}]: node_mismatch: it is about node {other:?}, and this socket speaks only for {node:?}; \
                 send it to the agent on that node, or leave nodeName empty"
            )));
        }
        HealthEvent::try_from(event).map_err(|cause| Status::invalid_argument(format!("events[{index}]: {cause}")))
    };
    batch.events.into_iter().enumerate().map(convert).collect()
}

/// Stock Go monitors retry only on `UNAVAILABLE`, so that is the code for whatever passes without their help.
fn status(error: &store::Error) -> Status {
    use store::Error::{Closed, Disk, Refused};
    let message = error.to_string();
    match error {
        Refused(Refusal::Invalid { .. }) => Status::invalid_argument(message),
        Refused(Refusal::TooManyFaults { .. } | Refusal::TooManyChecks { .. }) => Status::resource_exhausted(message),
        Refused(Refusal::TooManyRecoveries) | Disk(_) | Closed => Status::unavailable(message),
    }
}
