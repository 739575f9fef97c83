use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use haulout_providers::Environment;
use haulout_providers::Error::{Busy, Refused, Unknown};
use haulout_providers::Signal::{Reboot, Terminate};
use haulout_providers::proto::csp_provider_service_server::{CspProviderService, CspProviderServiceServer};
use haulout_providers::proto::*;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::transport::{Identity, ServerTlsConfig};
use tonic::{Code, Request, Response, Status};

use crate::harness::{Fixture, Kind, Server, assert_fails, certificate, closed_port, listen, machine, throttled};
use crate::transport::SHORT;

/// Gives its answers in order, and when it has none left never answers.
#[derive(Clone, Default)]
struct Plugin {
    answers: Arc<Mutex<VecDeque<Result<String, Status>>>>,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Plugin {
    async fn start(identity: Option<Identity>) -> (Self, String) {
        let (plugin, (listener, mut url)) = (Self::default(), listen().await);
        let mut server = tonic::transport::Server::builder();
        if let Some(identity) = identity {
            server = server.tls_config(ServerTlsConfig::new().identity(identity)).unwrap();
            url = url.replace("http:", "https:");
        }
        let router = server.add_service(CspProviderServiceServer::new(plugin.clone()));
        tokio::spawn(router.serve_with_incoming(TcpListenerStream::new(listener)));
        (plugin, url)
    }

    fn answer(&self, answer: Result<&str, Status>) -> &Self {
        self.answers.lock().unwrap().push_back(answer.map(str::to_owned));
        self
    }

    fn took(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    async fn handle<T>(&self, request: Request<T>, describe: fn(&T) -> String) -> Result<String, Status> {
        let token = request.metadata().get("authorization").map_or("no token", |value| value.to_str().unwrap());
        self.seen.lock().unwrap().push(format!("{}, {token}", describe(request.get_ref())));
        let answer = self.answers.lock().unwrap().pop_front();
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl CspProviderService for Plugin {
    async fn send_reboot_signal(&self, request: Request<SendRebootSignalRequest>) -> Answer<SendRebootSignalResponse> {
        assert!(request.get_ref().execution_deadline_unix_seconds >= jiff::Timestamp::now().as_second());
        let request_id = self.handle(request, |m| format!("reboot {} {}", m.node_name, m.cr_name)).await?;
        Ok(Response::new(SendRebootSignalResponse { request_id }))
    }

    async fn is_node_ready(&self, request: Request<IsNodeReadyRequest>) -> Answer<IsNodeReadyResponse> {
        let answer = self.handle(request, |m| format!("ask {} {}", m.node_name, m.request_id)).await?;
        Ok(Response::new(IsNodeReadyResponse { is_ready: answer == "ready" }))
    }

    async fn send_terminate_signal(
        &self,
        request: Request<SendTerminateSignalRequest>,
    ) -> Answer<SendTerminateSignalResponse> {
        let request_id = self.handle(request, |m| format!("terminate {}", m.node_name)).await?;
        Ok(Response::new(SendTerminateSignalResponse { request_id }))
    }
}

#[tokio::test]
async fn plaintext_sends_no_token() {
    let (fixture, (server, url), node) = (Fixture::new().await, Plugin::start(None).await, machine(""));
    let plugin = fixture.provider(json!({"plugin": {"endpoint": url}}), &[]);
    server.answer(Ok("r-1")).answer(Ok("not yet")).answer(Ok("ready")).answer(Ok("t-1"));
    assert_eq!(plugin.send(Reboot, &node, "a").await.unwrap(), "r-1");
    assert_eq!(plugin.is_done(Reboot, &node, "r-1").await, Ok(false));
    assert_eq!(plugin.is_done(Reboot, &node, "r-1").await, Ok(true));
    assert_eq!(plugin.send(Terminate, &node, "b").await.unwrap(), "t-1");
    assert_eq!(plugin.is_done(Terminate, &node, "t-1").await, Ok(true));
    let calls = ["reboot gpu-1 a", "ask gpu-1 r-1", "ask gpu-1 r-1", "terminate gpu-1"];
    assert_eq!(server.took(), calls.map(|call| format!("{call}, no token")));
    let service = "nvidia.nvsentinel.janitor.v1alpha1.CSPProviderService";
    let write = |method| (format!("POST {url}/{service}/{method}?node=gpu-1"), Some(200));
    assert_eq!(fixture.audited(), ["SendRebootSignal", "SendTerminateSignal"].map(write));
}

#[tokio::test]
async fn tls_trusts_only_the_given_authority_and_reads_the_token_each_time() {
    let (fixture, (authority, key), node) = (Fixture::new().await, certificate(), machine(""));
    let (server, url) = Plugin::start(Some(Identity::from_pem(&authority, key))).await;
    let settings = json!({"plugin": {"endpoint": url, "caSecret": "plugin", "tokenFile": fixture.path("token")}});
    let plugin = fixture.provider(settings, &[]);
    assert_fails(plugin.send(Reboot, &node, "a").await, Busy, "cannot read the Secret plugin");
    fixture.secret("plugin", &[("ca.crt", &certificate().0)]);
    assert_fails(plugin.send(Reboot, &node, "a").await, Busy, "no token");
    fixture.file("token", "dummy");
    assert_fails(plugin.send(Reboot, &node, "a").await, Busy, "certificate");

    fixture.secret("plugin", &[("ca.crt", &authority)]);
    for token in ["one\n", "two"] {
        fixture.file("token", token);
        server.answer(Ok(""));
        plugin.send(Reboot, &node, "a").await.unwrap();
    }
    assert_eq!(server.took(), ["reboot gpu-1 a, Bearer one", "reboot gpu-1 a, Bearer two"]);
}

#[tokio::test]
async fn codes_say_whether_the_plugin_can_have_acted() {
    let (fixture, (server, url), node) = (Fixture::new().await, Plugin::start(None).await, machine(""));
    let plugin = fixture.provider(json!({"plugin": {"endpoint": url}}), &[]);
    for (code, message, sent, asked) in [
        (Code::Unavailable, "restarting", Busy as Kind, Busy as Kind),
        (Code::Unavailable, "upstream connect error or disconnect/reset before headers", Unknown, Busy),
        // link-04
        (Code::ResourceExhausted, "slow down", throttled::<60>, throttled::<60>),
        (Code::Unauthenticated, "expired", Busy, Busy),
        (Code::DeadlineExceeded, "late", Unknown, Busy),
        (Code::Internal, "broken", Unknown, Busy),
        (Code::NotFound, "no such node", Refused, Busy),
    ] {
        server.answer(Err(Status::new(code, message))).answer(Err(Status::new(code, message)));
        assert_fails(plugin.send(Reboot, &node, "a").await, sent, message);
        assert_fails(plugin.is_done(Reboot, &node, "r-1").await, asked, message);
        assert_eq!(server.took().len(), 2);
    }
    server.answer(Ok(&"x".repeat(10_000)));
    assert_fails(plugin.send(Reboot, &node, "a").await, Unknown, "too large");
}

#[tokio::test]
async fn only_a_failure_to_connect_is_known_to_have_sent_nothing() {
    let (fixture, node) = (Fixture::new().await, machine(""));
    let reboot = async |url: &str| {
        let environment = Environment::loopback(&[]).with_time_limit(SHORT / 2);
        fixture.provider_in(environment, json!({"plugin": {"endpoint": url}})).send(Reboot, &node, "a").await
    };
    let (_socket, url) = closed_port();
    assert_fails(reboot(&url).await, Busy, "cannot reach the plug-in");

    let (listener, url) = listen().await;
    let hang_up = async {
        let (mut stream, mut received) = (listener.accept().await.unwrap().0, Vec::new());
        while !received.ends_with(b"gpu-1") {
            received.push(stream.read_u8().await.unwrap());
        }
    };
    assert_fails(tokio::join!(reboot(&url), hang_up).0, Unknown, "may have acted");

    // Tonic turns a proxy's 504 into UNAVAILABLE.
    let proxy = Server::start().await;
    proxy.answer(504, "").with_header("content-type", "application/grpc");
    assert_fails(reboot(&proxy.url).await, Unknown, "Unavailable");

    let (_silent, url) = Plugin::start(None).await;
    assert_fails(reboot(&url).await, Unknown, "may have acted");
}
