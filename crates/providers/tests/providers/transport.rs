//! What a broken exchange means. All HTTP providers share this code.

use std::sync::Arc;
use std::time::Duration;

use haulout_providers::Error::{Busy, Unknown};
use haulout_providers::Signal::Reboot;
use haulout_providers::{Environment, Provider};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::gcp::ID;
use crate::harness::{Fixture, Server, assert_fails, closed_port, listen, machine};

pub const SHORT: Duration = Duration::from_secs(2);

fn environment(fixture: &Fixture) -> Environment {
    Environment::loopback(&[("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", &fixture.file("token", "dummy"))])
}

fn provider(fixture: &Fixture, endpoint: &str) -> Arc<dyn Provider> {
    fixture.provider_in(environment(fixture), json!({"gcp": {"endpoint": endpoint}}))
}

#[tokio::test]
async fn a_refused_connection_is_busy() {
    let (fixture, (_socket, url)) = (Fixture::new().await, closed_port());
    assert_fails(provider(&fixture, &url).send(Reboot, &machine(ID), "a").await, Busy, "cannot reach");
}

#[tokio::test]
async fn a_connection_that_breaks_after_the_request_is_unknown() {
    let (fixture, (listener, url)) = (Fixture::new().await, listen().await);
    let (gcp, node) = (provider(&fixture, &url), machine(ID));
    let hang_up = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let (result, _) = tokio::join!(gcp.send(Reboot, &node, "a"), hang_up);
    assert_fails(result, Unknown, "may have acted");
    assert!(matches!(fixture.audited()[..], [(_, None)]));
}

#[tokio::test]
async fn a_write_that_is_cancelled_is_audited() {
    let (fixture, (listener, url)) = (Fixture::new().await, listen().await);
    let (gcp, node) = (provider(&fixture, &url), machine(ID));
    tokio::select! {
        result = gcp.send(Reboot, &node, "a") => panic!("{result:?}"),
        _ = listener.accept() => {}
    }
    assert!(matches!(fixture.audited()[..], [(_, None)]));
}

#[tokio::test]
async fn silence_is_unknown_after_a_write_and_busy_after_a_question() {
    let (fixture, server, node) = (Fixture::new().await, Server::start().await, machine(ID));
    let environment = environment(&fixture).with_time_limit(SHORT);
    let gcp = fixture.provider_in(environment, json!({"gcp": {"endpoint": server.url}}));
    let (sent, asked) = tokio::join!(gcp.send(Reboot, &node, "a"), gcp.is_done(Reboot, &node, "operation-1"));
    assert_fails(sent, Unknown, "no answer");
    assert_fails(asked, Busy, "took more than");
}

#[tokio::test]
async fn odd_answers_are_unknown_and_nothing_is_sent_again() {
    let (fixture, server) = (Fixture::new().await, Server::start().await);
    let gcp = provider(&fixture, &server.url);
    server.answer(307, "").with_header("location", "/again").answer(408, "").answer(502, "<html>");
    server.answer(200, " ".repeat((1 << 20) + 1));
    for words in ["307", "408", "502", "is over 1048576 bytes"] {
        assert_fails(gcp.send(Reboot, &machine(ID), "a").await, Unknown, words);
        server.took::<1>();
    }
    server.answer(500, json!({"error": {"message": "line\n".repeat(10_000)}}));
    let message = gcp.send(Reboot, &machine(ID), "a").await.unwrap_err().to_string();
    assert!(message.len() < 500 && !message.contains('\n'));
}
