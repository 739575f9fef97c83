//! The leader's Lease. The other formats are tried beside their owners, which `CONTRIBUTING.md` lists.

use haulout_k8s::leadership::Leadership;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::{Value, json};

#[test]
fn a_lease_and_its_charter_open_whole() {
    let lease: Lease = serde_json::from_str(include_str!("../fixtures/lease-v1.json")).unwrap();
    let found = Leadership::read(&lease, "2026-12-01T10:00:01Z".parse().unwrap());
    assert_eq!(found.leader.as_deref(), Some("haulout-operator-0"));
    let stored: Value = serde_json::from_str(&lease.annotations()["haulout.dev/charter.v1"]).unwrap();
    assert_eq!(json!(found.published), stored);
}
