//! Traces over OTLP/HTTP, set up by OpenTelemetry's standard variables.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use reqwest::blocking::Client;
use tracing::Subscriber;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::transport;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends the last spans when it is dropped.
pub struct TraceGuard(SdkTracerProvider);

impl Drop for TraceGuard {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "cannot send the last spans");
        }
    }
}

/// `None` unless `OTEL_EXPORTER_OTLP_ENDPOINT` or `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT` is set. Needs no runtime.
pub fn traces<S>() -> Result<Option<(impl Layer<S>, TraceGuard)>>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
    let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
    let provider = provider(&endpoint).context("cannot set up traces")?;
    Ok(Some((tracing_opentelemetry::layer().with_tracer(provider.tracer("haulout")), TraceGuard(provider))))
}

/// The trace and span id of the current span in hex, or two empty strings.
pub fn trace_ids() -> (String, String) {
    let ids = tracing::Span::current().context().span().span_context().clone();
    if ids.is_valid() { (ids.trace_id().to_string(), ids.span_id().to_string()) } else { Default::default() }
}

fn provider(endpoint: &str) -> Result<SdkTracerProvider> {
    ensure!(
        setting("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
        "OTEL_EXPORTER_OTLP_PROTOCOL can only be http/protobuf; use the collector's HTTP port, usually 4318"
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
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build())
}

fn client(uses_tls: bool) -> Result<Client> {
    let roots = transport::roots(setting("CERTIFICATE").as_deref().map(Path::new), uses_tls)?;
    let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
    let mut builder = Client::builder().timeout(timeout.unwrap_or(DEFAULT_TIMEOUT));
    if let Some(roots) = roots {
        builder = builder.tls_certs_only(roots);
    }
    // A blocking client may not be built on a runtime's thread.
    let built = std::thread::spawn(|| builder.build()).join().map_err(|_| anyhow!("cannot start the HTTP client"))?;
    built.context("cannot load certificates; set OTEL_EXPORTER_OTLP_CERTIFICATE")
}

fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
