use haulout_export::{trace_ids, traces};
use tracing_subscriber::layer::SubscriberExt;

use crate::harness::Server;

/// Prints a span's ids. Settings come from the environment, so the test below runs this in a process of its own.
#[tokio::test]
#[ignore = "it is a part of spans_reach_the_collector_that_the_environment_names"]
async fn traced_process() {
    let (layer, _guard) = traces().unwrap().unzip();
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        assert_eq!(trace_ids(), Default::default());
        let (trace, span) = tracing::info_span!("reboot-gpu-1").in_scope(trace_ids);
        println!("ids={trace}{span};");
    });
}

/// The ids in hex, or else all of the output.
async fn run_with(variables: &[(&str, &str)]) -> Result<String, String> {
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command.args(["traced_process", "--ignored", "--nocapture"]).env_clear().envs(variables.iter().copied());
    let output = command.output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let ids = text.split_once("ids=").and_then(|(_, rest)| rest.split_once(';')).filter(|_| output.status.success());
    ids.map(|(ids, _)| ids.to_owned()).ok_or(text.clone())
}

#[tokio::test]
async fn spans_reach_the_collector_that_the_environment_names() {
    let collector = Server::accepting().await;
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url);
    assert_eq!(run_with(&[]).await.unwrap(), "");
    assert_eq!(run_with(&[endpoint, ("OTEL_SDK_DISABLED", "true")]).await.unwrap(), "");
    assert!(run_with(&[endpoint, ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]).await.unwrap_err().contains("4318"));

    let ids = run_with(&[endpoint, ("OTEL_EXPORTER_OTLP_HEADERS", "team=sre")]).await.unwrap();
    let [request] = &collector.take()[..] else { panic!("the guard sends one batch") };
    assert_eq!((&*request.path, request.header("team"), ids.len()), ("/v1/traces", "sre", 48));
    let hex: String = request.body.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(hex.contains(&ids[..32]) && hex.contains(&ids[32..]));
    let text = String::from_utf8_lossy(&request.body);
    assert!(text.contains("reboot-gpu-1") && text.contains("service.name") && !text.contains("unknown_service"));
}
