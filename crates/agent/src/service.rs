//! The gRPC method that monitors call.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use haulout_health::HealthEvent;
use haulout_proto::auth::{Reviewer, Scope, Violation, bearer};
use haulout_proto::directory::{CONFIG_MAP, Directory};
use haulout_proto::proto::platform_connector_server::{PlatformConnector, PlatformConnectorServer};
use haulout_proto::{MAX_REQUEST_BYTES, proto, read_batch, refusal_status};
use tonic::transport::Server;
use tonic::{Code, Request, Response, Status};
use tower::limit::GlobalConcurrencyLimitLayer;

use crate::authority::AnyAuthority;
use crate::hub::Hub;
use crate::metrics::Metrics;
use crate::socket::Socket;
use crate::store::{self, Store};
use crate::surroundings::{HubState, Surroundings};

/// How long a call waits for the allow-list, just after the agent has started.
const ALLOW_LIST_WAIT: Duration = Duration::from_secs(1);
/// Further calls wait unread, so a flood slows its senders and does not grow the agent.
const CALLS_AT_ONCE: usize = 16;
/// Longer than a call to the hub. It frees the turn of a caller that stalls.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// What a waiting call may send ahead. A connection's calls together cannot fill its window, which would stall the one
/// whose turn it is.
const CALL_WINDOW_BYTES: u32 = 64 * 1024;
const CALLS_PER_CONNECTION: u32 = 16;

pub(crate) struct Service {
    pub node: String,
    pub store: Store,
    pub reviewer: Reviewer,
    pub hub: Hub,
    pub surroundings: Surroundings,
    pub metrics: Metrics,
}

impl Service {
    pub async fn serve(self, socket: &Socket, stop: impl Future<Output = ()>) -> Result<(), tonic::transport::Error> {
        let service = PlatformConnectorServer::new(self).max_decoding_message_size(MAX_REQUEST_BYTES);
        Server::builder()
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .initial_stream_window_size(CALL_WINDOW_BYTES)
            .initial_connection_window_size(2 * CALLS_PER_CONNECTION * CALL_WINDOW_BYTES)
            .timeout(CALL_TIMEOUT)
            .layer(GlobalConcurrencyLimitLayer::new(CALLS_AT_ONCE))
            .serve_with_incoming_shutdown(service, socket.incoming().map_ok(AnyAuthority::new), stop)
            .await
    }

    async fn take(&self, request: Request<proto::HealthEvents>) -> Result<(), Status> {
        let (headers, _, batch) = request.into_parts();
        let token = bearer(&headers).map_err(|violation| self.count(violation))?;
        let events = read_batch(batch.events)?;
        let Some(token) = token else { return self.record(events).await };

        let outage = match self.route(token).await {
            Ok(None) => return self.record(events).await,
            Ok(Some(directory)) => match self.forward(&directory, token, &events).await {
                Ok(()) => return self.store.journal(events, self.node.clone()).await.map_err(status),
                Err(refusal) if refusal.code() != Code::Unavailable => return Err(refusal),
                Err(outage) => outage,
            },
            Err(unverified @ Violation::Unverified(_)) => self.count(unverified),
            Err(violation) => return Err(self.count(violation)),
        };
        // The caller could have said this much without a token.
        if events.iter().all(|event| self.can_keep(event)) { self.record(events).await } else { Err(outage) }
    }

    /// The hub, if the token's owner is allow-listed. All of its batches go there, so that they stay in order.
    async fn route(&self, token: &str) -> Result<Option<Arc<Directory>>, Violation> {
        let caller = self.reviewer.review(token).await?;
        let mut states = self.surroundings.hub.subscribe();
        let known = tokio::time::timeout(ALLOW_LIST_WAIT, states.wait_for(|hub| !matches!(hub, HubState::Unknown)));
        let known = known.await.ok().and_then(Result::ok).map(|hub| hub.directory().cloned());
        let allowed = known.iter().flatten().next().map_or(&[][..], |hub| &hub.cross_node_service_accounts);
        let scope = caller.scope(&self.node, allowed)?;
        let directory = known.ok_or_else(|| Violation::Unverified(format!("the ConfigMap {CONFIG_MAP} is unread")))?;
        Ok(directory.filter(|_| scope == Scope::AnyNode))
    }

    async fn forward(&self, directory: &Directory, token: &str, events: &[HealthEvent]) -> Result<(), Status> {
        match events.iter().position(|event| event.node_name.is_empty()) {
            Some(index) => Err(self.count(Violation::MissingNodeName(index))),
            None => self.hub.report(directory, token, events.to_vec()).await,
        }
    }

    /// Whether the ledger can do all that the hub would. It cannot end a fault of the `NodeReport`.
    fn can_keep(&self, event: &HealthEvent) -> bool {
        let report = self.surroundings.report.borrow();
        let may_clear = report
            .as_ref()
            .map_or(event.is_healthy, |it| it.health.faults.iter().any(|fault| event.clears(&fault.event)));
        (event.node_name.is_empty() || event.node_name == self.node) && !(event.is_actionable() && may_clear)
    }

    /// Takes the batch as events about this node. The socket is open to every pod that mounts it.
    async fn record(&self, mut events: Vec<HealthEvent>) -> Result<(), Status> {
        for (index, event) in events.iter_mut().enumerate() {
            if event.node_name.is_empty() {
                self.node.clone_into(&mut event.node_name);
            } else if event.node_name != self.node {
                let named = event.node_name.chars().take(253).collect();
                return Err(self.count(Violation::NodeMismatch { index, named, own: self.node.clone() }));
            }
        }
        self.store.record(events).await.map_err(status)
    }

    fn count(&self, violation: Violation) -> Status {
        self.metrics.violations.get_or_create(&[("reason", violation.reason())]).inc();
        violation.status()
    }
}

#[tonic::async_trait]
impl PlatformConnector for Service {
    async fn health_event_occurred_v1(&self, request: Request<proto::HealthEvents>) -> Result<Response<()>, Status> {
        self.metrics.received.inc_by(request.get_ref().events.len() as u64);
        self.take(request).await.map(Response::new).inspect_err(|status| {
            // A monitor that retries in a loop must not fill the node's disk with our log.
            let refused = self.metrics.refused.inc() + 1;
            if refused <= 16 || refused.is_power_of_two() {
                tracing::warn!(code = ?status.code(), refused, "refused a batch: {}", status.message());
            }
        })
    }
}

fn status(error: store::Error) -> Status {
    match error {
        store::Error::Refused(refusal) => refusal_status(&refusal),
        store::Error::Disk(_) | store::Error::Closed => Status::unavailable(error.to_string()),
    }
}
