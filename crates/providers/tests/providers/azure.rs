use std::sync::Arc;

use haulout_providers::Error::{Busy, Refused, Unknown};
use haulout_providers::Signal::{Reboot, Terminate};
use haulout_providers::{Machine, Provider};
use serde_json::json;

use crate::harness::{Fixture, Kind, Server, assert_fails, machine, throttled};

const SUBSCRIPTION: &str = "11111111-2222-3333-4444-555555555555";
const VERSION: &str = "?api-version=2024-07-01";

fn resource(rest: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/mc_train/providers/Microsoft.Compute/{rest}")
}

fn node(rest: &str) -> Machine {
    machine(&format!("azure://{}", resource(rest)))
}

/// With a managed identity. The servers are Resource Manager and the metadata service.
async fn start() -> (Server, Server, Arc<dyn Provider>) {
    let (fixture, arm, metadata) = (Fixture::new().await, Server::start().await, Server::start().await);
    metadata.answer(200, json!({"access_token": "dummy", "expires_in": "86399"}));
    let settings = json!({"azure": {"subscription": SUBSCRIPTION, "resourceGroup": "MC_train", "endpoint": arm.url}});
    let vars = [("AZURE_POD_IDENTITY_AUTHORITY_HOST", metadata.url.as_str()), ("AZURE_CLIENT_ID", "client")];
    let azure = fixture.provider(settings, &vars);
    (arm, metadata, azure)
}

#[tokio::test]
async fn a_restart_is_followed_through_its_operation() {
    let (arm, metadata, azure) = start().await;
    let vm = "virtualMachineScaleSets/gpu/virtualMachines/3";
    let operation =
        format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/x/operations/1?s=a%2B");
    arm.answer(202, "")
        .with_header("azure-asyncoperation", &format!("{}{operation}", arm.url))
        .with_header("location", "/x");
    let id = azure.send(Reboot, &node(vm), "a").await.unwrap();
    let [restart] = arm.took();
    assert_eq!(restart.line, format!("POST {}/restart{VERSION}", resource(vm)));
    assert_eq!(restart.headers["authorization"], "Bearer dummy");

    let is_done = async |status, body| {
        arm.answer(status, body);
        let answer = azure.is_done(Reboot, &node(vm), &id).await;
        assert_eq!(arm.took::<1>()[0].line, format!("GET {operation}"));
        answer
    };
    assert_eq!(is_done(200, json!({"status": "InProgress"})).await, Ok(false));
    assert_eq!(is_done(202, json!({})).await, Ok(false));
    assert_eq!(is_done(200, json!({"status": "Succeeded"})).await, Ok(true));
    assert_fails(is_done(200, json!({"status": "Failed", "error": {"code": "Stuck"}})).await, Refused, "Stuck");
    assert_fails(is_done(200, json!({"status": "Canceled"})).await, Refused, "canceled");
    assert_fails(is_done(429, json!({})).await, throttled::<60>, "429");

    let [asked] = metadata.took();
    assert!(asked.line.starts_with("GET /metadata/identity/oauth2/token?api-version=2018-02-01&resource=http"));
    assert!(asked.line.ends_with("%2F&client_id=client"));
    assert_eq!(asked.headers["metadata"], "true");
}

// link-04
#[tokio::test]
async fn a_running_operation_says_when_to_ask_next() {
    let ((arm, _metadata, azure), vm) = (start().await, node("virtualMachines/gpu-1"));
    let is_done = async |status, body| {
        arm.answer(status, body).with_header("retry-after", "17");
        azure.is_done(Reboot, &vm, "/operations/1").await
    };
    assert_fails(is_done(200, json!({"status": "InProgress"})).await, throttled::<17>, "has not finished");
    assert_fails(is_done(202, json!({})).await, throttled::<17>, "has not finished");
    assert_fails(is_done(429, json!({})).await, throttled::<17>, "429");
    assert_eq!(is_done(200, json!({"status": "Succeeded"})).await, Ok(true));
    assert_fails(is_done(200, json!({"status": "Failed"})).await, Refused, "failed");

    // A restart that was accepted is never sent again, whatever the header says.
    arm.answer(202, "").with_header("retry-after", "17").with_header("location", "/operations/2");
    assert_eq!(azure.send(Reboot, &vm, "a").await.unwrap(), "/operations/2");
}

#[tokio::test]
async fn the_token_never_follows_an_operation_to_another_server() {
    let ((arm, _metadata, azure), other) = (start().await, Server::start().await);
    let (vm, foreign) = ("virtualMachines/gpu-1", format!("{}/operations/1", other.url));
    arm.answer(202, "").with_header("azure-asyncoperation", &foreign).answer(200, "{}").answer(404, "");
    assert_eq!(azure.send(Terminate, &node(vm), "a").await.unwrap(), "");
    assert_eq!(azure.is_done(Terminate, &node(vm), &foreign).await, Ok(false));
    assert_eq!(azure.is_done(Terminate, &node(vm), "").await, Ok(true));
    let expected = ["DELETE", "GET", "GET"].map(|method| format!("{method} {}{VERSION}", resource(vm)));
    assert_eq!(arm.took().map(|seen| seen.line), expected);
    other.took::<0>();
}

#[tokio::test]
async fn errors_say_whether_azure_can_have_acted() {
    let (arm, _metadata, azure) = start().await;
    for (status, code, kind) in [
        (429, "OperationNotAllowed", throttled::<60> as Kind),
        (409, "AnotherOperationInProgress", Busy),
        (409, "OperationNotAllowed", Refused),
        (403, "AuthorizationFailed", Refused),
        (504, "GatewayTimeout", Unknown),
        (401, "ExpiredAuthenticationToken", Busy),
    ] {
        arm.answer(status, json!({"error": {"code": code, "message": "why"}}));
        assert_fails(azure.send(Reboot, &node("virtualMachines/gpu-1"), "a").await, kind, code);
        arm.took::<1>();
    }
}

#[tokio::test]
async fn a_provider_id_names_one_machine_where_the_policy_allows() {
    let (arm, _metadata, azure) = start().await;
    for rest in [
        "virtualMachineScaleSets/gpu",
        "virtualMachineScaleSets/gpu/virtualMachines/..",
        "virtualMachineScaleSets/gpu/virtualMachines/3/extensions/x",
        "disks/data",
        "virtualMachines/",
        "virtualMachines/gpu-1?forceDeletion=true",
        "virtualMachines/%2e%2e",
    ] {
        assert_fails(azure.send(Terminate, &node(rest), "a").await, Refused, "the resource ID of a virtual machine");
    }
    let id = node("virtualMachines/gpu-1").provider_id;
    assert_fails(azure.send(Reboot, &machine(&id.replace("1111-", "9999-")), "a").await, Refused, "in subscription");
    assert_fails(azure.send(Reboot, &machine(&id.replace("train", "web")), "a").await, Refused, "in resource group");
    arm.took::<0>();
}

#[tokio::test]
async fn workload_identity_exchanges_the_federated_token() {
    let (fixture, arm, entra) = (Fixture::new().await, Server::start().await, Server::start().await);
    let (token, authority) = (fixture.file("token", "dummy-jwt"), format!("{}/", entra.url));
    let vars = [
        ("AZURE_FEDERATED_TOKEN_FILE", token.as_str()),
        ("AZURE_AUTHORITY_HOST", &authority),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
    ];
    let azure = fixture.provider(json!({"azure": {"endpoint": arm.url}}), &vars);
    entra.answer(400, json!({"error": "invalid_client", "error_description": "AADSTS70021"}));
    assert_fails(azure.send(Reboot, &node("virtualMachines/gpu-1"), "a").await, Busy, "invalid_client AADSTS70021");

    entra.answer(200, json!({"access_token": "own", "expires_in": 3599}));
    arm.answer(200, "");
    azure.send(Reboot, &node("virtualMachines/gpu-1"), "a").await.unwrap();
    let [_, exchange] = entra.took();
    assert_eq!(exchange.line, "POST /tenant/oauth2/v2.0/token");
    let form = exchange.form();
    assert_eq!([&form["client_id"], &form["client_assertion"]], ["client", "dummy-jwt"]);
    assert_eq!(form["scope"], format!("{}/.default", arm.url));
    assert_eq!(arm.took::<1>()[0].headers["authorization"], "Bearer own");
}
