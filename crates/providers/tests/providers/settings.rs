use std::sync::Arc;

use haulout_api::fleet_policy::Provider as Settings;
use haulout_providers::Environment;
use haulout_providers::Error::Refused;
use serde_json::{Value, json};

use crate::harness::{Fixture, assert_fails, closed_port};

fn settings(value: Value) -> Settings {
    serde_json::from_value(value).unwrap()
}

#[test]
fn bad_settings_name_their_field() {
    let bmc = |endpoint| json!({"redfish": {"secret": "bmc", "endpoint": endpoint}});
    for (value, words) in [
        (json!({"aws": {}, "manual": {}}), "manual and aws are set"),
        (json!({"aws": {"region": "us-east-1.example/"}}), "aws.region"),
        (json!({"gcp": {"endpoint": "http://compute.example"}}), "gcp.endpoint: http://"),
        (json!({"gcp": {"endpoint": "https://user:dummy@compute.example"}}), "only a host"),
        (json!({"azure": {"subscription": "Training"}}), "azure.subscription"),
        (json!({"plugin": {"endpoint": "plugin.example:50051"}}), "starts with https://"),
        (json!({"plugin": {"endpoint": "https://plugin.example:99999"}}), "port"),
        (json!({"plugin": {"endpoint": "http://plugin.example", "tokenFile": "/token"}}), "plaintext uses neither"),
        (json!({"redfish": {"secret": "../bmc"}}), "redfish.secret"),
        (bmc("https://bmc.example"), "the same BMC"),
        (bmc("https://bmc-{node}"), "put a domain after"),
        (bmc("http://{node}.bmc.example"), "write https://"),
    ] {
        let error = settings(value).validate().unwrap_err();
        assert!(error.contains(words) && !error.contains("dummy"), "{error}");
    }
}

#[test]
fn only_a_pod_and_a_bmc_cannot_terminate() {
    for (value, expected) in [
        (json!({}), false),
        (json!({"redfish": {"secret": "bmc", "endpoint": "http://{node}-bmc.example:8000", "insecure": true}}), false),
        (json!({"manual": {}}), true),
        (json!({"plugin": {"endpoint": "http://plugin.example:50051"}}), true),
        (json!({"aws": {"endpoint": "http://[::1]"}}), true),
        (json!({"gcp": {"project": "example.com:train"}}), true),
        (json!({"azure": {}}), true),
    ] {
        let settings = settings(value);
        assert_eq!((settings.validate(), settings.can_terminate()), (Ok(()), expected), "{settings:?}");
    }
}

#[tokio::test]
async fn equal_settings_share_a_provider() {
    let (providers, (_socket, url)) = (Fixture::new().await.providers(Environment::loopback(&[])), closed_port());
    let get = |value| providers.get(&settings(value));
    let gcp = |project| get(json!({"gcp": {"project": project, "endpoint": url}})).unwrap();
    assert!(Arc::ptr_eq(&gcp("one"), &gcp("one")));
    assert!(!Arc::ptr_eq(&gcp("one"), &gcp("two")));
    assert_fails(get(json!({"manual": {}})).map(drop), Refused, "names no plug-in");
    assert_fails(get(json!({"aws": {"endpoint": url}})).map(drop), Refused, "set provider.aws.region");
    assert_fails(get(json!({"gcp": {"project": "A/B", "endpoint": url}})).map(drop), Refused, "gcp.project");
}
