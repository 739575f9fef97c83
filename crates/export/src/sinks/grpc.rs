//! Health events, forwarded to a server of the monitors' own protocol.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use haulout_health::HealthEvent;
use haulout_proto::proto::platform_connector_client::PlatformConnectorClient;
use haulout_proto::proto::{self, HealthEvents};
use tokio::sync::Semaphore;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use super::Tally;
use crate::entry::effective_strategy;
use crate::transport::{self, CONNECT_TIMEOUT, REQUEST_TIMEOUT, in_time};
use crate::{Entry, Options};

const EVENTS_PER_CALL: usize = 100;
/// Calls in flight, over all callers.
const PARALLEL: usize = 10;

pub struct Grpc {
    endpoint: Endpoint,
    /// Made at the first use, since that takes a runtime.
    channel: OnceLock<Channel>,
    token_file: Option<PathBuf>,
    turns: Semaphore,
}

impl Grpc {
    pub fn new(options: &Options) -> Result<Option<Self>> {
        let Some(url) = &options.grpc_sink_url else { return Ok(None) };
        // Pings find a connection whose peer has vanished, which would otherwise be used for ever.
        let mut endpoint = Endpoint::from_shared(url.to_string())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(REQUEST_TIMEOUT / 2);
        let ca_file = options.grpc_sink_ca_file.as_deref();
        if url.scheme() == "https" {
            transport::roots(ca_file, true)?;
            let tls = match ca_file {
                Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs_err::read(path)?)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).context("cannot load certificates; give --grpc-sink-ca-file")?;
        } else {
            ensure!(ca_file.is_none(), "--grpc-sink-ca-file needs an https:// URL in --grpc-sink-url");
        }
        let token_file = options.grpc_sink_token_file.clone();
        let sink = Self { endpoint, channel: OnceLock::new(), token_file, turns: Semaphore::new(PARALLEL) };
        sink.authorization()?;
        Ok(Some(sink))
    }

    /// In order, since a receiver may fold the events as an agent does.
    pub async fn send(&self, entries: &[Entry], tally: &Tally) -> Result<()> {
        let events: Vec<_> = entries.iter().filter_map(to_wire).collect();
        let mut batches: Vec<_> = events.chunks(EVENTS_PER_CALL).rev().collect();
        while let Some(batch) = batches.pop() {
            match (self.call(batch).await?, batch) {
                (None, _) => tally.accept(batch.len()),
                (Some(refusal), [event]) => tally.refuse(&event.id, describe(&refusal)),
                // One bad event fails its whole batch.
                (Some(_), _) => {
                    let (earlier, later) = batch.split_at(batch.len() / 2);
                    batches.extend([later, earlier]);
                }
            }
        }
        Ok(())
    }

    /// Gives the refusal, if the server will never take this batch.
    async fn call(&self, events: &[proto::HealthEvent]) -> Result<Option<Status>> {
        let _turn = in_time("waiting behind other calls", self.turns.acquire()).await??;
        let mut request = Request::new(HealthEvents { version: 1, events: events.to_vec() });
        if let Some(authorization) = self.authorization()? {
            request.metadata_mut().insert("authorization", authorization);
        }
        let mut client =
            PlatformConnectorClient::new(self.channel.get_or_init(|| self.endpoint.connect_lazy()).clone());
        match in_time("the call", client.health_event_occurred_v1(request)).await? {
            Ok(_) => Ok(None),
            Err(status) if is_refusal(&status) => Ok(Some(status)),
            Err(status) => Err(anyhow!(describe(&status))),
        }
    }

    fn authorization(&self) -> Result<Option<AsciiMetadataValue>> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let value = format!("Bearer {}", transport::secret(path)?).parse::<AsciiMetadataValue>();
        let mut value = value.with_context(|| format!("{} must hold one token on one line", path.display()))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

fn to_wire(entry: &Entry) -> Option<proto::HealthEvent> {
    let Entry::Health { id, event, .. } = entry else { return None };
    Some(HealthEvent { id: id.clone(), processing_strategy: effective_strategy(event), ..event.clone() }.into())
}

fn is_refusal(status: &Status) -> bool {
    match status.code() {
        Code::InvalidArgument | Code::OutOfRange => true,
        // Go's and C++'s servers use this code for an oversized message. Otherwise it is a quota, which passes.
        Code::ResourceExhausted => status.message().contains("larger than max"),
        _ => false,
    }
}

fn describe(status: &Status) -> String {
    format!("{:?}: {:?}", status.code(), status.message().chars().take(256).collect::<String>())
}
