//! Calls to the operator's hub. Each has a connection of its own, so an idle fleet holds none.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use haulout_health::HealthEvent;
use haulout_proto::directory::{Directory, SERVER_NAME};
use haulout_proto::hub::hub_v1_client::HubV1Client;
use haulout_proto::hub::{ExportRequest, JournalEntry, ReportRequest};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use crate::journal::Entry;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPORT_TIMEOUT: Duration = Duration::from_secs(20);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub(crate) struct Hub {
    /// The kubelet replaces it before it expires, so it is read for each call.
    pub token_file: PathBuf,
}

impl Hub {
    /// The hub's verdict on the batch or its sender is passed on. Any other trouble is `UNAVAILABLE`.
    pub async fn report(&self, directory: &Directory, token: &str, events: Vec<HealthEvent>) -> Result<(), Status> {
        let message = ReportRequest { token: token.to_owned(), events: events.into_iter().map(Into::into).collect() };
        let call = async {
            let request = self.request(message).await?;
            connect(directory, REPORT_TIMEOUT).await?.report(request).await
        };
        call.await.map(drop).map_err(|status| match status.code() {
            Code::InvalidArgument
            | Code::NotFound
            | Code::OutOfRange
            | Code::PermissionDenied
            | Code::ResourceExhausted
            | Code::Unauthenticated => Status::new(status.code(), status.message()),
            _ => {
                Status::unavailable(format!("the operator did not take the batch; send it again: {}", status.message()))
            }
        })
    }

    pub async fn export(&self, directory: &Directory, sink: &str, entries: Vec<Entry>) -> Result<(), Status> {
        let convert = |Entry { id, received, event }| JournalEntry {
            id,
            received: Some(SystemTime::from(received).into()),
            event: Some(event.into()),
        };
        let message = ExportRequest { sink: sink.to_owned(), entries: entries.into_iter().map(convert).collect() };
        let request = self.request(message).await?;
        connect(directory, EXPORT_TIMEOUT).await?.export(request).await.map(drop)
    }

    async fn request<M>(&self, message: M) -> Result<Request<M>, Status> {
        let unusable = |cause: String| {
            let file = self.token_file.display();
            Status::unavailable(format!("cannot use the agent's token {file}: {cause}; check --hub-token-file"))
        };
        let token = tokio::fs::read_to_string(&self.token_file).await.map_err(|error| unusable(error.to_string()))?;
        let header = format!("Bearer {}", token.trim()).parse().map_err(|_| unusable("it is not a token".into()))?;
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", header);
        Ok(request)
    }
}

async fn connect(directory: &Directory, timeout: Duration) -> Result<HubV1Client<Channel>, Status> {
    let pinned = Certificate::from_pem(&directory.certificate);
    let tls = ClientTlsConfig::new().ca_certificate(pinned).domain_name(SERVER_NAME).timeout(CONNECT_TIMEOUT);
    let channel = async {
        let endpoint = Endpoint::from_shared(format!("https://{}", directory.address))?.tls_config(tls)?;
        endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(timeout).connect().await
    };
    channel.await.map(HubV1Client::new).map_err(|error| {
        Status::unavailable(format!("cannot reach the hub at {}: {:#}", directory.address, anyhow::Error::new(error)))
    })
}
