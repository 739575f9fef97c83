//! A gRPC server that speaks NVSentinel's provider protocol.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::PluginProvider;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use reqwest::Method;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use crate::environment::read_credential;
use crate::http::{AuditEntry, parse_url};
use crate::proto::csp_provider_service_client::CspProviderServiceClient;
use crate::proto::csp_provider_service_server::SERVICE_NAME;
use crate::proto::{IsNodeReadyRequest, SendRebootSignalRequest, SendTerminateSignalRequest};
use crate::retry::{USUAL_WAIT, throttled};
use crate::secrets::Keys;
use crate::{Audit, Environment, Error, MAX_REQUEST_ID, Machine, Provider, Signal, describe, excerpt};

const DEFAULT_ENDPOINT: &str = "https://janitor-provider.nvsentinel.svc.cluster.local:50051";
const DEFAULT_TOKEN_FILE: &str = "/var/run/secrets/haulout/plugin/token";
/// In time limits. A plug-in may stop the machine before it answers, and start it only when asked with that answer.
const SIGNAL_PATIENCE: u32 = 15;

pub struct Plugin {
    pub settings: PluginProvider,
    pub secrets: Api<Secret>,
    pub audit: Audit,
    pub environment: Arc<Environment>,
}

impl Plugin {
    fn endpoint(&self) -> &str {
        self.settings.endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/')
    }

    /// Each call has a connection of its own, made first: a failure here is known to have sent nothing.
    async fn connect(&self) -> Result<(CspProviderServiceClient<Channel>, Option<AsciiMetadataValue>), Error> {
        let url = parse_url(self.endpoint())?;
        let unreachable = |why: String| Error::Busy(format!("cannot reach the plug-in at {}: {why}", self.endpoint()));
        let failed = |error: tonic::transport::Error| unreachable(describe(&error));
        self.environment.admit(&url).map_err(unreachable)?;
        let mut endpoint = Endpoint::from_shared(self.endpoint().to_owned()).map_err(failed)?;
        let mut bearer = None;
        if url.scheme() == "https" {
            endpoint = endpoint.tls_config(self.tls().await?).map_err(failed)?;
            bearer = Some(self.bearer().await.map_err(|why| Error::Busy(format!("no token for the plug-in: {why}")))?);
        }
        let channel = endpoint.connect_timeout(self.environment.connect_limit()).connect().await.map_err(failed)?;
        Ok((CspProviderServiceClient::new(channel).max_decoding_message_size(MAX_REQUEST_ID), bearer))
    }

    async fn tls(&self) -> Result<ClientTlsConfig, Error> {
        let Some(name) = &self.settings.ca_secret else { return Ok(ClientTlsConfig::new().with_native_roots()) };
        let authority = Keys::read(&self.secrets, name).await?.require("ca.crt")?;
        Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)))
    }

    async fn bearer(&self) -> Result<AsciiMetadataValue, String> {
        let path = self.settings.token_file.as_deref().unwrap_or(DEFAULT_TOKEN_FILE);
        let header = format!("Bearer {}", read_credential(path).await?);
        let mut value: AsciiMetadataValue = header.parse().map_err(|_| format!("{path} must hold one line of text"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    fn request<T>(message: T, bearer: Option<AsciiMetadataValue>, limit: Duration) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(limit);
        if let Some(bearer) = bearer {
            request.metadata_mut().insert("authorization", bearer);
        }
        request
    }
}

#[tonic::async_trait]
impl Provider for Plugin {
    async fn send(&self, signal: Signal, machine: &Machine, intent: &str) -> Result<String, Error> {
        let (mut client, bearer) = self.environment.reading("connecting to the plug-in", self.connect()).await?;
        let method = if signal == Signal::Reboot { "SendRebootSignal" } else { "SendTerminateSignal" };
        let url = format!("{}/{SERVICE_NAME}/{method}?node={}", self.endpoint(), machine.node);
        let mut entry = AuditEntry::new(&self.audit, Method::POST, url);
        let (node_name, limit) = (machine.node.clone(), self.environment.time_limit * SIGNAL_PATIENCE);
        let call = async {
            Ok(match signal {
                Signal::Reboot => {
                    let execution_deadline_unix_seconds = (Timestamp::now() + limit).as_second();
                    let cr_name = intent.to_owned();
                    let message = SendRebootSignalRequest { node_name, cr_name, execution_deadline_unix_seconds };
                    client.send_reboot_signal(Self::request(message, bearer, limit)).await?.into_inner().request_id
                }
                Signal::Terminate => {
                    let message = SendTerminateSignalRequest { node_name };
                    client.send_terminate_signal(Self::request(message, bearer, limit)).await?.into_inner().request_id
                }
            })
        };
        let answer = tokio::time::timeout(limit, call).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")));
        entry.status = answer.as_ref().map_or_else(|status| answered(status).map(http_status), |_| Some(200));
        answer.map_err(|status| match answered(&status) {
            // Plug-ins are bound to give these three only when they did nothing.
            Some(Code::ResourceExhausted) => throttled(explain(&status), USUAL_WAIT),
            Some(Code::Unavailable | Code::Unauthenticated) => Error::Busy(explain(&status)),
            Some(
                Code::InvalidArgument
                | Code::NotFound
                | Code::PermissionDenied
                | Code::FailedPrecondition
                | Code::Unimplemented,
            ) => Error::Refused(explain(&status)),
            _ => Error::Unknown(format!("{}; it may have acted", explain(&status))),
        })
    }

    async fn is_done(&self, signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error> {
        // The protocol has no question about a termination.
        if signal == Signal::Terminate {
            return Ok(true);
        }
        let ask = async {
            let (mut client, bearer) = self.connect().await?;
            let message = IsNodeReadyRequest { node_name: machine.node.clone(), request_id: request_id.to_owned() };
            let status = match client.is_node_ready(Self::request(message, bearer, self.environment.time_limit)).await {
                Ok(response) => return Ok(response.into_inner().is_ready),
                Err(status) => status,
            };
            match answered(&status) {
                Some(Code::Unimplemented) => Ok(true),
                Some(Code::ResourceExhausted) => Err(throttled(explain(&status), USUAL_WAIT)),
                // A Go server gives UNKNOWN for any error at all, so none proves that the reboot will not land.
                _ => Err(Error::Busy(explain(&status))),
            }
        };
        self.environment.reading("asking the plug-in", ask).await
    }
}

/// The code, if the server itself gave it. Tonic also makes codes from broken connections and from a proxy's HTTP
/// errors, and Envoy answers UNAVAILABLE, beginning "upstream", for a call that it passed on and then lost.
fn answered(status: &Status) -> Option<Code> {
    let content_type = status.metadata().get("content-type").and_then(|value| value.to_str().ok());
    let is_grpc = content_type.is_some_and(|value| value.starts_with("application/grpc"));
    let is_relayed =
        ["grpc-status header missing", "upstream "].iter().any(|start| status.message().starts_with(start));
    (is_grpc && !is_relayed && status.source().is_none()).then(|| status.code())
}

fn explain(status: &Status) -> String {
    format!("the call to the plug-in ended with {:?}: {}", status.code(), excerpt(status.message()))
}

/// gRPC answers 200 to everything, so the audit log gets the nearest HTTP status to the code.
fn http_status(code: Code) -> u16 {
    match code {
        Code::Ok => 200,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => 400,
        Code::Unauthenticated => 401,
        Code::PermissionDenied => 403,
        Code::NotFound => 404,
        Code::AlreadyExists | Code::Aborted => 409,
        Code::ResourceExhausted => 429,
        Code::Cancelled => 499,
        Code::Unknown | Code::Internal | Code::DataLoss => 500,
        Code::Unimplemented => 501,
        Code::Unavailable => 503,
        Code::DeadlineExceeded => 504,
    }
}
