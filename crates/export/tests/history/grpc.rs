use std::sync::{Arc, Mutex};

use haulout_proto::proto::HealthEvents;
use haulout_proto::proto::platform_connector_server::{PlatformConnector, PlatformConnectorServer};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::harness::{certificates, counts, file, id, saying, sinks};

/// Keeps the id of each event that it takes, with the call's token.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<(String, String)>>>);

#[tonic::async_trait]
impl PlatformConnector for Receiver {
    async fn health_event_occurred_v1(&self, request: Request<HealthEvents>) -> Result<Response<()>, Status> {
        let token = request.metadata().get("authorization").map_or("", |value| value.to_str().unwrap()).to_owned();
        let events = request.into_inner().events;
        for event in &events {
            match &*event.message {
                "invalid" => return Err(Status::invalid_argument("no")),
                "huge" => return Err(Status::resource_exhausted("grpc: received message larger than max (9 vs. 4)")),
                "busy" => return Err(Status::resource_exhausted("quota")),
                _ => {}
            }
        }
        self.0.lock().unwrap().extend(events.into_iter().map(|event| (event.id, token.clone())));
        Ok(Response::new(()))
    }
}

async fn serve(mut server: Server) -> (u16, Receiver) {
    let (listener, receiver) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Receiver::default());
    let port = listener.local_addr().unwrap().port();
    let router = server.add_service(PlatformConnectorServer::new(receiver.clone()));
    tokio::spawn(router.serve_with_incoming(TcpListenerStream::new(listener)));
    (port, receiver)
}

#[tokio::test]
async fn events_arrive_in_order_around_those_that_are_refused() {
    let (port, receiver) = serve(Server::builder()).await;
    let sinks = sinks(&format!("--grpc-sink-url=http://127.0.0.1:{port}"));
    let mut entries = Vec::from_iter((0..250).map(|number| saying(number, "")));
    entries.insert(7, saying(998, "invalid"));
    entries.insert(150, saying(999, "huge"));
    sinks.send("grpc", &entries).await.unwrap();
    assert_eq!(*receiver.0.lock().unwrap(), Vec::from_iter((0..250).map(|number| (id(number), String::new()))));
    assert!(sinks.send("grpc", &[saying(1, "busy")]).await.is_err());
    assert_eq!(counts(&sinks, "grpc"), [250, 2, 1]);
}

#[tokio::test]
async fn the_current_token_goes_only_to_a_trusted_server() {
    let (folder, own) = (tempfile::tempdir().unwrap(), certificates());
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(&own.certificate, &own.key));
    let (port, receiver) = serve(Server::builder().tls_config(tls).unwrap()).await;
    let trusting = |authority| {
        let (ca, token) = (file(folder.path(), "ca", authority), file(folder.path(), "token", "one\n"));
        sinks(&format!(
            "--grpc-sink-url=https://localhost:{port} --grpc-sink-ca-file={ca} --grpc-sink-token-file={token}"
        ))
    };
    let other = certificates();
    assert!(trusting(&other.authority).send("grpc", &[saying(0, "")]).await.is_err());
    let sinks = trusting(&own.authority);
    sinks.send("grpc", &[saying(1, "")]).await.unwrap();
    file(folder.path(), "token", "two");
    sinks.send("grpc", &[saying(2, "")]).await.unwrap();
    assert_eq!(*receiver.0.lock().unwrap(), [(id(1), "Bearer one".into()), (id(2), "Bearer two".into())]);
}
