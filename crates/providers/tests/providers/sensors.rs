//! Fans and power supplies, from BMCs that serve fixed documents.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use haulout_providers::{Environment, Machine, Sensors};
use serde_json::{Value, json};

use crate::harness::{Fixture, serve};

/// `admin:dummy`.
const LOGIN: &str = "Basic YWRtaW46ZHVtbXk=";

struct Rack {
    fixture: Fixture,
    sensors: Sensors,
    rejections: Arc<AtomicUsize>,
}

/// `chassis` answers for each path below the one chassis.
async fn rack(chassis: impl Fn(&str) -> Value + Clone + Send + Sync + 'static) -> Rack {
    let rejections = Arc::<AtomicUsize>::default();
    let counter = rejections.clone();
    let answer = move |uri: Uri, headers: HeaderMap| {
        let body = match uri.path().strip_prefix("/redfish/v1/Chassis/1U") {
            _ if headers["authorization"] != LOGIN => None,
            Some(path) => Some(chassis(path)),
            None => Some(json!({"Links": {"Chassis": [{"@odata.id": "/redfish/v1/Chassis/1U"}]}})),
        };
        counter.fetch_add(body.is_none().into(), Ordering::SeqCst);
        std::future::ready(body.map(|body| body.to_string()).ok_or(StatusCode::UNAUTHORIZED))
    };
    let (fixture, url) = (Fixture::new().await, serve(Router::new().fallback(answer)).await);
    fixture.secret("bmc", &[("username", "admin"), ("password", "dummy")]);
    let settings = json!({"secret": "bmc", "endpoint": format!("{url}/redfish/v1/Systems/{{node}}")});
    let sensors =
        Sensors::new(serde_json::from_value(settings).unwrap(), fixture.api.clone(), Environment::loopback(&[]));
    Rack { fixture, sensors, rejections }
}

impl Rack {
    /// For each node, its alarms or why there are none.
    async fn poll(&mut self, nodes: usize) -> Vec<String> {
        let machines = Vec::from_iter((0..nodes).map(|it| Machine { node: format!("gpu-{it}"), ..Machine::default() }));
        let answers = self.sensors.poll(&machines).await.unwrap().into_values().map(|answer| match answer {
            Ok(alarms) => Vec::from_iter(alarms.iter().map(|it| format!("{} {}", it.code.name, it.part))).join("; "),
            Err(error) => error.to_string(),
        });
        answers.collect()
    }
}

#[tokio::test]
async fn the_dmtfs_mock_up_has_one_supply_that_warns_under_either_schema() {
    let folder =
        Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/corpus/hardware/host/redfish/Chassis/1U"));
    if !folder.exists() {
        return std::io::stderr().write_all(b"SKIPPED: there is no ../shared/corpus beside the workspace\n").unwrap();
    }
    for (without, part) in [(&[][..], "Power Supply Bay 0"), (&["Thermal", "Power"], "Power Supply Bay 1 Bay1")] {
        let document = move |path: &str| {
            let text = std::fs::read(folder.join(format!("./{path}/index.json"))).unwrap();
            let mut document: Value = serde_json::from_slice(&text).unwrap();
            document.as_object_mut().unwrap().retain(|key, _| !without.contains(&key.as_str()));
            document
        };
        assert_eq!(rack(document).await.poll(1).await, [format!("POWER_SUPPLY_WARNING {part}")]);
    }
}

fn failed_fan(path: &str) -> Value {
    let status = |state, health| json!({"Name": "Fan\n7", "Status": {"State": state, "Health": health}});
    match path {
        "" => json!({"Thermal": {"@odata.id": "/redfish/v1/Chassis/1U/Thermal"}}),
        _ => json!({
            "Fans": [status("Enabled", "OK"), status("Enabled", "Critical"), status("Absent", "Critical"), 7],
            "Redundancy": [status("Enabled", "Warning")],
        }),
    }
}

#[tokio::test]
async fn a_rejected_login_is_not_tried_again_until_the_secret_changes() {
    let mut rack = rack(failed_fan).await;
    let (found, rejected) =
        ("FAN_CRITICAL Fan 7; REDUNDANCY_LOST Fans", "the BMC rejected the username or password; correct its Secret");
    rack.fixture.secret("bmc", &[("username", "admin"), ("password", "wrong")]);
    assert_eq!((rack.poll(9).await, rack.rejections.swap(0, Ordering::SeqCst)), (vec![rejected.to_owned(); 9], 2));

    rack.fixture.secret("bmc", &[("username", "admin"), ("password", "dummy"), ("gpu-1.password", "wrong")]);
    for rejections in [1, 0] {
        assert_eq!(rack.poll(3).await, [found, rejected, found]);
        assert_eq!(rack.rejections.swap(0, Ordering::SeqCst), rejections);
    }
}
