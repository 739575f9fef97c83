//! Traces over OTLP/HTTP, set up by OpenTelemetry's standard variables.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};
use reqwest::blocking::Client;
use tracing::Subscriber;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::transport;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The SDK allocates its whole queue at the start.
const MAX_QUEUED_SPANS: u64 = 65_536;

/// Sends the last spans when it is dropped.
pub struct TraceGuard(Result<Option<SdkTracerProvider>>);

impl TraceGuard {
    /// Call this once there is a log.
    pub fn warn_of_bad_settings(&self) {
        if let Err(error) = &self.0 {
            tracing::warn!(error = format!("{error:#}"), "running without traces");
        }
    }
}

impl Drop for TraceGuard {
    fn drop(&mut self) {
        if let Ok(Some(provider)) = &self.0
            && let Err(error) = provider.shutdown()
        {
            tracing::warn!(%error, "cannot send the last spans");
        }
    }
}

/// There is no layer unless `OTEL_EXPORTER_OTLP_ENDPOINT` or `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT` is set. Needs no
/// runtime, and never fails: a cluster may give every pod variables that were meant for other programs.
pub fn traces<S>() -> (Option<impl Layer<S>>, TraceGuard)
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value.eq_ignore_ascii_case("none"));
    let provider = setting("ENDPOINT").filter(|_| !is_off).map(|endpoint| provider(&endpoint)).transpose();
    let tracer = provider.as_ref().ok().and_then(Option::as_ref).map(|provider| provider.tracer("haulout"));
    (tracer.map(|tracer| tracing_opentelemetry::layer().with_tracer(tracer)), TraceGuard(provider))
}

/// The trace and span id of the current span in hex, or two empty strings.
pub fn trace_ids() -> (String, String) {
    let ids = tracing::Span::current().context().span().span_context().clone();
    if ids.is_valid() { (ids.trace_id().to_string(), ids.span_id().to_string()) } else { Default::default() }
}

fn provider(endpoint: &str) -> Result<SdkTracerProvider> {
    ensure!(
        setting("PROTOCOL").is_none_or(|protocol| !protocol.eq_ignore_ascii_case("grpc")),
        "OTEL_EXPORTER_OTLP_PROTOCOL cannot be grpc; use http/protobuf and the collector's HTTP port, usually 4318"
    );
    let uses_tls = endpoint.starts_with("https://");
    // The exporter would pass over an endpoint that it cannot read, and send to localhost.
    ensure!(
        (uses_tls || endpoint.starts_with("http://")) && endpoint.parse::<http::Uri>().is_ok(),
        "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL that starts with http:// or https://"
    );
    let exporter = SpanExporter::builder().with_http().with_http_client(client(uses_tls)?).build()?;
    let mut resource = Resource::builder();
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if variable("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name=") {
        resource = resource.with_service_name("haulout");
    }
    let queue = positive(variable("OTEL_BSP_MAX_QUEUE_SIZE")).unwrap_or(2048).min(MAX_QUEUED_SPANS);
    let batch = positive(variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")).unwrap_or(512).min(queue);
    let sizes = BatchConfigBuilder::default().with_max_queue_size(queue as usize);
    let sizes = sizes.with_max_export_batch_size(batch as usize).build();
    let processor = BatchSpanProcessor::builder(exporter).with_batch_config(sizes).build();
    Ok(SdkTracerProvider::builder().with_span_processor(processor).with_resource(resource.build()).build())
}

fn client(uses_tls: bool) -> Result<Client> {
    let roots = transport::roots(setting("CERTIFICATE").as_deref().map(Path::new), uses_tls)?;
    let timeout = positive(setting("TIMEOUT")).map(Duration::from_millis);
    let mut builder = Client::builder().timeout(timeout.unwrap_or(DEFAULT_TIMEOUT));
    if let Some(roots) = roots {
        builder = builder.tls_certs_only(roots);
    }
    // A blocking client may not be built on a runtime's thread.
    let built = std::thread::spawn(|| builder.build()).join().map_err(|_| anyhow!("cannot start the HTTP client"))?;
    built.context("cannot load certificates; set OTEL_EXPORTER_OTLP_CERTIFICATE")
}

fn positive(value: Option<String>) -> Option<u64> {
    value?.parse().ok().filter(|number| *number > 0)
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
