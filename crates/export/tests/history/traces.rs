use std::io::Read;

use flate2::read::GzDecoder;
use haulout_export::{trace_ids, traces};
use tracing_subscriber::fmt;
use tracing_subscriber::layer::SubscriberExt;

use crate::harness::Server;

/// Prints a span's ids. Settings come from the environment, so the test below runs this in a process of its own.
#[tokio::test]
#[ignore = "it is a part of spans_reach_the_collector_that_the_environment_names"]
async fn traced_process() {
    let (layer, guard) = traces();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer).with(fmt::layer()), || {
        guard.warn_of_bad_settings();
        assert_eq!(trace_ids(), Default::default());
        let (trace, span) = tracing::info_span!("reboot-gpu-1").in_scope(trace_ids);
        println!("ids={trace}{span};");
    });
}

/// The ids in hex, and all of the output.
async fn run_with(variables: &[(&str, &str)]) -> (String, String) {
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command.args(["traced_process", "--ignored", "--nocapture"]).env_clear().envs(variables.iter().copied());
    let output = command.output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let ids = text.split_once("ids=").and_then(|(_, rest)| rest.split_once(';')).filter(|_| output.status.success());
    (ids.unwrap_or_else(|| panic!("{variables:?}: {text}")).0.to_owned(), text)
}

#[tokio::test]
async fn spans_reach_the_collector_that_the_environment_names() {
    let collector = Server::accepting().await;
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url);
    assert_eq!(run_with(&[]).await.0, "");
    assert_eq!(run_with(&[endpoint, ("OTEL_SDK_DISABLED", "true")]).await.0, "");

    let (ids, _) = run_with(&[endpoint, ("OTEL_EXPORTER_OTLP_HEADERS", "team=sre")]).await;
    let [request] = &collector.take()[..] else { panic!("the guard sends one batch") };
    assert_eq!((&*request.path, request.header("team"), ids.len()), ("/v1/traces", "sre", 48));
    let hex: String = request.body.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(hex.contains(&ids[..32]) && hex.contains(&ids[32..]));
    let text = String::from_utf8_lossy(&request.body);
    assert!(text.contains("reboot-gpu-1") && text.contains("service.name") && !text.contains("unknown_service"));
}

#[tokio::test]
async fn link_08_spans_are_compressed_with_gzip() {
    let collector = Server::accepting().await;
    run_with(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url), ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")]).await;
    let [request] = &collector.take()[..] else { panic!("the guard sends one batch") };
    let mut body = Vec::new();
    GzDecoder::new(&request.body[..]).read_to_end(&mut body).unwrap();
    assert!(request.header("content-encoding") == "gzip" && String::from_utf8_lossy(&body).contains("reboot-gpu-1"));
}

#[tokio::test]
async fn link_08_no_variable_stops_the_process() {
    let collector = Server::accepting().await;
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url);
    for variable in [
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "none"),
        ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "snappy"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "no pair"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "9999999999999999999"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "0"),
    ] {
        run_with(&[endpoint, variable]).await;
        let [request] = &collector.take()[..] else { panic!("{variable:?} stops the export") };
        assert!(String::from_utf8_lossy(&request.body).contains("reboot-gpu-1"), "{variable:?}");
    }
    for (variable, remedy) in [
        (("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), "4318"),
        (("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url.trim_start_matches("http://")), "starts with http://"),
        (("OTEL_EXPORTER_OTLP_CERTIFICATE", "absent.pem"), "absent.pem"),
    ] {
        let (ids, log) = run_with(&[endpoint, variable]).await;
        assert!(ids.is_empty() && log.contains("running without traces") && log.contains(remedy), "{log}");
    }
}
