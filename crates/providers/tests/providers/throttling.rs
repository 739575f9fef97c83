//! Field case link-04: how long to wait. All HTTP providers share this code.

use haulout_providers::Error::{Busy, Refused, Unknown};
use haulout_providers::Signal::Reboot;
use serde_json::json;

use crate::gcp::{ID, start};
use crate::harness::{Fixture, Kind, Server, assert_fails, machine, throttled};

#[tokio::test]
async fn retry_after_is_seconds_or_a_date_on_the_servers_clock_and_is_bounded() {
    let (_fixture, server, gcp) = start().await;
    for (header, kind) in [
        ("120", throttled::<120> as Kind),
        ("0", throttled::<1>),
        ("86400", throttled::<900>),
        ("99999999999999999999999999", throttled::<900>),
        ("Thu, 01 Jan 1970 00:11:30 GMT", throttled::<90>),
        ("Thu, 01 Jan 1970 00:00:00 GMT", throttled::<1>),
        ("-5", throttled::<60>),
        ("soon", throttled::<60>),
        ("", throttled::<60>),
    ] {
        server.answer(429, "").with_header("retry-after", header).with_header("date", "Thu, 01 Jan 1970 00:10:00 GMT");
        assert_fails(gcp.send(Reboot, &machine(ID), "a").await, kind, "429");
        server.took::<1>();
    }
    server.answer(429, "").with_header("retry-after", "Tue, 01 Jan 2999 00:00:00 GMT").with_header("date", "never");
    assert_fails(gcp.send(Reboot, &machine(ID), "a").await, throttled::<900>, "429");
}

#[tokio::test]
async fn retry_after_counts_only_where_nothing_can_have_been_done() {
    let (_fixture, server, gcp) = start().await;
    for (status, reason, kind) in
        [(503, "", Unknown as Kind), (403, "forbidden", Refused), (400, "resourceNotReady", throttled::<5>)]
    {
        server.answer(status, json!({"error": {"errors": [{"reason": reason}]}})).with_header("retry-after", "5");
        assert_fails(gcp.send(Reboot, &machine(ID), "a").await, kind, reason);
    }
    server.answer(503, "").with_header("retry-after", "5").answer(503, "");
    assert_fails(gcp.is_done(Reboot, &machine(ID), "operation-1").await, throttled::<5>, "503");
    assert_fails(gcp.is_done(Reboot, &machine(ID), "operation-1").await, Busy, "503");
}

#[tokio::test]
async fn a_token_service_may_throttle_too() {
    let (fixture, server) = (Fixture::new().await, Server::start().await);
    let host = server.url.trim_start_matches("http://");
    let gcp = fixture.provider(json!({"gcp": {"endpoint": server.url}}), &[("GCE_METADATA_HOST", host)]);
    server.answer(429, "").with_header("retry-after", "7");
    assert_fails(gcp.send(Reboot, &machine(ID), "a").await, throttled::<7>, "cannot get Google Cloud credentials");
    assert_eq!(fixture.audited(), []);
}
