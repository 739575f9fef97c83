use std::sync::Arc;

use haulout_providers::Error::{Busy, Refused, Unknown};
use haulout_providers::Provider;
use haulout_providers::Signal::{Reboot, Terminate};
use serde_json::json;

use crate::harness::{Fixture, Kind, Server, assert_fails, machine, throttled};

pub const ID: &str = "gce://train/us-central1-a/gpu-1";
const ZONE: &str = "/compute/v1/projects/train/zones/us-central1-a";

pub async fn start() -> (Fixture, Server, Arc<dyn Provider>) {
    let (fixture, compute) = (Fixture::new().await, Server::start().await);
    let settings = json!({"gcp": {"project": "train", "region": "us-central1", "endpoint": compute.url}});
    let gcp = fixture.provider(settings, &[("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", &fixture.file("token", "dummy"))]);
    (fixture, compute, gcp)
}

#[tokio::test]
async fn a_reset_is_followed_through_its_operation() {
    let (_fixture, compute, gcp) = start().await;
    for intent in ["a", "a", "b"] {
        compute.answer(200, json!({"name": "operation-1", "status": "RUNNING"}));
        assert_eq!(gcp.send(Reboot, &machine(ID), intent).await.unwrap(), "operation-1");
    }
    let [first, same, other] = compute.took();
    let request_id = first.line.strip_prefix(&format!("POST {ZONE}/instances/gpu-1/reset?requestId=")).unwrap();
    assert!(uuid::Uuid::try_parse(request_id).is_ok());
    assert!(first.line == same.line && first.line != other.line);
    assert_eq!([&first.headers["authorization"], &first.headers["content-length"]], ["Bearer dummy", "0"]);

    let is_done = async |status, body| {
        compute.answer(status, body);
        let answer = gcp.is_done(Reboot, &machine(ID), "operation-1").await;
        assert_eq!(compute.took::<1>()[0].line, format!("GET {ZONE}/operations/operation-1"));
        answer
    };
    assert_eq!(is_done(200, json!({"status": "RUNNING"})).await, Ok(false));
    assert_eq!(is_done(200, json!({"status": "DONE"})).await, Ok(true));
    // An operation that is gone may have failed, so it confirms no restart.
    assert_fails(is_done(404, json!({})).await, Refused, "does not say whether");
    assert_fails(gcp.is_done(Reboot, &machine(ID), "").await, Refused, "does not say whether");
    // link-04
    let limited = json!({"error": {"errors": [{"reason": "rateLimitExceeded"}]}});
    assert_fails(is_done(403, limited).await, throttled::<60>, "rateLimitExceeded");
    let failed = json!({"status": "DONE", "error": {"errors": [{"code": "RESOURCE_NOT_READY"}]}});
    assert_fails(is_done(200, failed).await, Refused, "RESOURCE_NOT_READY");
    assert_fails(is_done(403, json!({})).await, Busy, "403");
}

#[tokio::test]
async fn a_delete_without_an_operation_is_done_when_the_instance_is_gone() {
    let (_fixture, compute, gcp) = start().await;
    compute.answer(200, "").answer(200, json!({"status": "STOPPING"})).answer(404, "");
    let id = gcp.send(Terminate, &machine(ID), "a").await.unwrap();
    assert_eq!(gcp.is_done(Terminate, &machine(ID), &id).await, Ok(false));
    assert_eq!(gcp.is_done(Terminate, &machine(ID), &id).await, Ok(true));
    let [delete, get, _] = compute.took();
    assert!(delete.line.starts_with(&format!("DELETE {ZONE}/instances/gpu-1?requestId=")));
    assert_eq!(get.line, format!("GET {ZONE}/instances/gpu-1"));
}

#[tokio::test]
async fn errors_say_whether_compute_engine_can_have_acted() {
    let (_fixture, compute, gcp) = start().await;
    for (status, reason, kind) in [
        (403, "rateLimitExceeded", throttled::<60> as Kind),
        (400, "resourceNotReady", Busy),
        (403, "forbidden", Refused),
        (404, "notFound", Refused),
        (503, "backendError", Unknown),
    ] {
        compute.answer(status, json!({"error": {"message": "why", "errors": [{"reason": reason}]}}));
        assert_fails(gcp.send(Reboot, &machine(ID), "a").await, kind, &format!("{reason} why"));
        compute.took::<1>();
    }
}

#[tokio::test]
async fn a_provider_id_names_one_instance_where_the_policy_allows() {
    let (_fixture, compute, gcp) = start().await;
    for name in ["", "..", "gpu-1/stop", "gpu-1?x", "gpu-1#", "%2e%2e", "gpu\n1"] {
        let id = format!("gce://train/us-central1-a/{name}");
        assert_fails(gcp.send(Terminate, &machine(&id), "a").await, Refused, "not gce://");
    }
    assert_fails(gcp.send(Reboot, &machine("gce://other/us-central1-a/n"), "a").await, Refused, "only train");
    assert_fails(gcp.send(Reboot, &machine("gce://train/us-east1-b/n"), "a").await, Refused, "only us-central1");
    compute.took::<0>();
}

#[tokio::test]
async fn the_metadata_servers_token_is_kept_until_it_is_rejected_or_old() {
    let (fixture, compute, metadata) = (Fixture::new().await, Server::start().await, Server::start().await);
    let host = metadata.url.trim_start_matches("http://");
    let gcp = fixture.provider(json!({"gcp": {"endpoint": compute.url}}), &[("GCE_METADATA_HOST", host)]);
    metadata.answer(503, "");
    assert_fails(gcp.send(Reboot, &machine(ID), "a").await, Busy, "cannot get Google Cloud credentials");
    assert_eq!(fixture.audited(), []);

    for (token, seconds) in [("one", 3599), ("two", 30), ("three", 3599)] {
        metadata.answer(200, json!({"access_token": token, "expires_in": seconds}));
    }
    for (status, token) in [(200, "one"), (401, "one"), (200, "two"), (200, "three"), (200, "three")] {
        compute.answer(status, "{}");
        assert_eq!(gcp.send(Reboot, &machine(ID), "a").await.is_ok(), status == 200);
        assert_eq!(compute.took::<1>()[0].headers["authorization"], format!("Bearer {token}"));
    }
    let [asked, ..] = metadata.took::<4>();
    assert_eq!(asked.line, "GET /computeMetadata/v1/instance/service-accounts/default/token");
    assert_eq!(asked.headers["metadata-flavor"], "Google");
}

#[tokio::test]
async fn an_external_account_is_exchanged_and_impersonates() {
    let (fixture, google) = (Fixture::new().await, Server::start().await);
    let account = fixture.file("account.json", json!({"type": "service_account", "private_key": "dummy"}));
    let vars = [("GOOGLE_APPLICATION_CREDENTIALS", account.as_str())];
    let gcp = fixture.provider(json!({"gcp": {"endpoint": google.url}}), &vars);
    assert_fails(gcp.send(Reboot, &machine(ID), "a").await, Busy, "is not an external_account");

    let external = json!({
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/v1/token", google.url),
        "service_account_impersonation_url": format!("{}/haulout:generateAccessToken", google.url),
        "credential_source": {"file": fixture.file("jwt", "dummy-jwt")},
    });
    fixture.file("account.json", external);
    google
        .answer(200, json!({"access_token": "federated"}))
        .answer(200, json!({"accessToken": "own"}))
        .answer(200, "{}");
    gcp.send(Reboot, &machine(ID), "a").await.unwrap();
    let [exchange, impersonation, reset] = google.took();
    assert_eq!([&exchange.form()["audience"], &exchange.form()["subject_token"]], ["pool", "dummy-jwt"]);
    assert_eq!(impersonation.headers["authorization"], "Bearer federated");
    assert_eq!(reset.headers["authorization"], "Bearer own");
}
