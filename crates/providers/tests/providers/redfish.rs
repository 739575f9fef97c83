use std::sync::Arc;

use haulout_providers::Error::{Busy, Refused, Unknown};
use haulout_providers::Signal::{Reboot, Terminate};
use haulout_providers::{Machine, Provider};
use serde_json::{Value, json};

use crate::emulator::Emulator;
use crate::harness::{Fixture, Kind, Server, assert_fails, certificate, machine, throttled};

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
const OTHER_UUID: &str = "99112233-4455-6677-8899-aabbccddeeff";
const LOGIN: [(&str, &str); 2] = [("username", "admin"), ("password", "dummy\n")];
/// The same, hashed by bcrypt.
const HTPASSWD: &str = "admin:$2b$04$8TnErno28bM48dsB7B70ouWxgDlBY3DU/JausuJ3Qb8d9w24mFi4y";

fn node(uuid: &str) -> Machine {
    Machine { system_uuid: uuid.to_owned(), ..machine("") }
}

fn system(power: &str, allowed: &[&str]) -> Value {
    let reset = json!({"target": "/reset", "ResetType@Redfish.AllowableValues": allowed});
    json!({"UUID": UUID, "PowerState": power, "Actions": {"#ComputerSystem.Reset": reset}})
}

async fn start(reset_type: Option<&str>) -> (Fixture, Server, Arc<dyn Provider>) {
    let (fixture, bmc) = (Fixture::new().await, Server::start().await);
    fixture.secret("bmc", &LOGIN);
    let endpoint = format!("{}/redfish/v1/Systems/{{node}}", bmc.url);
    let settings = json!({"redfish": {"secret": "bmc", "endpoint": endpoint, "resetType": reset_type}});
    let redfish = fixture.provider(settings, &[]);
    (fixture, bmc, redfish)
}

#[tokio::test]
async fn sushy_restarts_a_system_that_is_on_and_starts_one_that_is_off() {
    let (fixture, (authority, key), observer) = (Fixture::new().await, certificate(), Server::start().await);
    let fake =
        |uuid, power| json!({"uuid": uuid, "name": power, "power_state": power, "external_notifier": 1, "nics": []});
    let config = [
        ("SUSHY_EMULATOR_LISTEN_IP", json!("127.0.0.1")),
        ("SUSHY_EMULATOR_LISTEN_PORT", json!(0)),
        ("SUSHY_EMULATOR_SSL_CERT", json!(fixture.file("tls.crt", &authority))),
        ("SUSHY_EMULATOR_SSL_KEY", json!(fixture.file("tls.key", key))),
        ("SUSHY_EMULATOR_AUTH_FILE", json!(fixture.file("htpasswd", HTPASSWD))),
        ("SUSHY_EMULATOR_FAKE_SYSTEMS", json!([fake(UUID, "On"), fake(OTHER_UUID, "Off")])),
        ("EXTERNAL_NOTIFICATION_URL", json!(observer.url)),
    ];
    let config = fixture.file("sushy.conf", config.map(|(name, value)| format!("{name} = {value}\n")).concat());
    let arguments = ["--fake", "--config", &config];
    let Some(sushy) = Emulator::start("sushy_tools.emulator.main", &arguments, &fixture.path(""), &[]).await else {
        return;
    };
    let point = |path: &str, password, authority| {
        let endpoint = format!("{}{path}", sushy.url);
        let own = [("gpu-1.endpoint", endpoint.as_str()), ("gpu-1.password", password), ("ca.crt", authority)];
        fixture.secret("bmc", &[&LOGIN[..], &own].concat());
    };
    let [on, off] = [UUID, OTHER_UUID].map(|uuid| format!("/redfish/v1/Systems/{uuid}"));
    let redfish = fixture.provider(json!({"redfish": {"secret": "bmc"}}), &[]);
    let insecure = fixture.provider(json!({"redfish": {"secret": "bmc", "insecure": true}}), &[]);
    let stranger = certificate().0;

    point(&on, "dummy", &stranger);
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Busy, "certificate");
    point(&on, "wrong", &authority);
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Refused, "username or password");
    point("", "dummy", &authority);
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Refused, "has 2 systems");
    point(&off, "dummy", &authority);
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Refused, "correct the BMC's address");
    assert_eq!(fixture.audited(), []);

    let cases = [(&redfish, &authority, &on, UUID, "ForceRestart"), (&insecure, &stranger, &off, OTHER_UUID, "On")];
    for (provider, authority, path, uuid, expected) in cases {
        point(path, "dummy", authority);
        assert_eq!(provider.is_off(&node(uuid)).await, Ok(expected == "On"));
        observer.answer(200, "");
        let id = provider.send(Reboot, &node(uuid), "a").await.unwrap();
        assert_eq!(provider.is_done(Reboot, &node(uuid), &id).await, Ok(true));
        let change: Value = serde_json::from_str(&observer.took::<1>()[0].body).unwrap();
        assert_eq!([&change["uuid"], &change["pending_power"]["power_state"]], [uuid, expected]);
        assert_eq!(fixture.audited(), [(format!("POST {}{path}/Actions/ComputerSystem.Reset", sushy.url), Some(204))]);
    }
}

#[tokio::test]
async fn the_reset_type_is_one_that_the_bmc_allows() {
    let all = ["On", "ForceOff", "GracefulRestart", "ForceRestart", "PowerCycle"];
    for (wanted, power, allowed, expected) in [
        (None, "On", &all[..], Ok("PowerCycle")),
        (None, "On", &all[..4], Ok("ForceRestart")),
        (None, "On", &[], Ok("ForceRestart")),
        (None, "On", &all[..3], Err((Refused as Kind, "only On, ForceOff, GracefulRestart"))),
        (None, "Off", &["ForceOn"], Ok("ForceOn")),
        // link-04
        (None, "PoweringOn", &all, Err((throttled::<15>, "PoweringOn"))),
        (None, "PoweringOff", &all, Err((throttled::<15>, "PoweringOff"))),
        (None, "Off", &all, Ok("On")),
        (Some("GracefulRestart"), "On", &all, Ok("GracefulRestart")),
        (Some("GracefulRestart"), "Off", &all, Ok("On")),
        (Some("FullPowerCycle"), "On", &all, Err((Refused, "no reset type FullPowerCycle"))),
    ] {
        let (fixture, bmc, redfish) = start(wanted).await;
        bmc.answer(200, system(power, allowed)).answer(204, "");
        let result = redfish.send(Reboot, &node(UUID), "a").await;
        match expected {
            Ok(reset_type) => assert_eq!(bmc.took::<2>()[1].body, json!({"ResetType": reset_type}).to_string()),
            Err((kind, words)) => {
                assert_fails(result, kind, words);
                assert_eq!(fixture.audited(), []);
            }
        }
    }
}

#[tokio::test]
async fn a_lone_system_its_action_info_and_its_task_are_followed() {
    let (fixture, bmc, redfish) = start(None).await;
    fixture.secret("bmc", &[LOGIN[0], LOGIN[1], ("gpu-1.endpoint", &format!("{}/redfish/v1/", bmc.url))]);
    bmc.answer(200, json!({"Members": [{"@odata.id": "/system"}]}))
        .answer(
            200,
            json!({"Actions": {"#ComputerSystem.Reset": {"target": "/reset", "@Redfish.ActionInfo": "/info"}}}),
        )
        .answer(200, json!({"Parameters": [{"Name": "ResetType", "AllowableValues": ["PowerCycle"]}]}))
        .answer(202, "")
        .with_header("location", &format!("{}/task", bmc.url));
    let id = redfish.send(Reboot, &node(UUID), "a").await.unwrap();
    let seen = bmc.took::<4>();
    assert_eq!(seen[3].body, r#"{"ResetType":"PowerCycle"}"#);
    assert_eq!(seen.map(|seen| seen.line), ["GET /redfish/v1/Systems", "GET /system", "GET /info", "POST /reset"]);

    let is_done = async |status, state| {
        bmc.answer(status, json!({"TaskState": state}));
        let answer = redfish.is_done(Reboot, &node(UUID), &id).await;
        assert_eq!(bmc.took::<1>()[0].line, "GET /task");
        answer
    };
    for (status, state, expected) in
        [(202, "", false), (200, "Running", false), (200, "Completed", true), (404, "", true)]
    {
        assert_eq!(is_done(status, state).await, Ok(expected));
    }
    assert_fails(is_done(200, "Exception").await, Refused, "Exception");
    assert_fails(is_done(401, "").await, Refused, "rejected the username or password");
    assert_fails(is_done(503, "").await, Busy, "503");
}

/// A provider whose endpoint names no system.
async fn start_at_root() -> (Fixture, Server, Arc<dyn Provider>) {
    let (fixture, bmc, redfish) = start(None).await;
    fixture.secret("bmc", &[LOGIN[0], LOGIN[1], ("gpu-1.endpoint", &bmc.url)]);
    (fixture, bmc, redfish)
}

fn members(ids: &[&str]) -> Value {
    json!({"Members": Vec::from_iter(ids.iter().map(|id| json!({"@odata.id": format!("/redfish/v1/Systems/{id}")})))})
}

// link-01
#[tokio::test]
async fn the_host_is_reset_and_never_its_gpu_baseboard() {
    let (_fixture, bmc, redfish) = start_at_root().await;
    let dgx = ["ForceOff", "ForceRestart", "GracefulShutdown", "On"];
    let grace = ["ForceOff", "PowerCycle", "On", "GracefulRestart", "ForceRestart"];
    for (ids, host, allowed, expected) in [
        (["DGX", "HGX_Baseboard_0"], "DGX", &dgx[..], "ForceRestart"),
        (["System_0", "HGX_Baseboard_0"], "System_0", &grace, "PowerCycle"),
        (["HGX_Baseboard_0/", "System_0"], "System_0", &grace, "PowerCycle"),
    ] {
        let reset = json!({"target": "/reset", "@Redfish.ActionInfo": "/info"});
        bmc.answer(200, members(&ids))
            .answer(200, json!({"UUID": UUID, "PowerState": "On", "Actions": {"#ComputerSystem.Reset": reset}}))
            .answer(200, json!({"Parameters": [{"Name": "ResetType", "AllowableValues": allowed}]}))
            .answer(204, "");
        assert_eq!(redfish.send(Reboot, &node(UUID), "a").await.unwrap(), expected);
        assert_eq!(bmc.took::<4>()[1].line, format!("GET /redfish/v1/Systems/{host}"));
    }
    bmc.answer(200, members(&["DGX", "HGX_Baseboard_0"])).answer(200, system("On", &[]));
    assert_fails(redfish.send(Reboot, &node(OTHER_UUID), "a").await, Refused, "correct the BMC's address");
}

// link-01
#[tokio::test]
async fn among_other_systems_nothing_is_reset_on_a_guess() {
    let (fixture, bmc, redfish) = start_at_root().await;
    let (host, inert) = (system("On", &[]), json!({"UUID": OTHER_UUID}));
    let mut neighbour = host.clone();
    neighbour["UUID"] = OTHER_UUID.into();
    for (first, second, uuid) in [(&host, &neighbour, UUID), (&inert, &inert, UUID), (&inert, &host, "")] {
        bmc.answer(200, members(&["1", "2"])).answer(200, first).answer(200, second);
        assert_fails(redfish.send(Reboot, &node(uuid), "a").await, Refused, "add the path of the node's");
    }
    let mut paged = members(&["1"]);
    paged["Members@odata.nextLink"] = "/more".into();
    for listed in [members(&["HGX_Baseboard_0"]), members(&["1"; 9]), paged] {
        bmc.answer(200, listed);
        assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Refused, "add the path of the node's");
    }
    bmc.answer(200, members(&["1", "2"])).answer(200, &host).answer(500, "");
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Busy, "500");
    assert_eq!(fixture.audited(), []);

    bmc.answer(200, members(&["1", "2"])).answer(200, &inert).answer(200, &host).answer(204, "");
    assert_eq!(redfish.send(Reboot, &node(UUID), "a").await.unwrap(), "ForceRestart");
}

#[tokio::test]
async fn only_the_nodes_own_system_is_off_and_asking_changes_nothing() {
    let (fixture, bmc, redfish) = start(None).await;
    let is_off = async |status, body, uuid| {
        bmc.answer(status, body);
        let answer = redfish.is_off(&node(uuid)).await;
        assert_eq!(bmc.took::<1>()[0].line, "GET /redfish/v1/Systems/gpu-1");
        answer
    };
    for (power, expected) in [("Off", true), ("On", false), ("Paused", false), ("", false)] {
        assert_eq!(is_off(200, system(power, &[]), UUID).await, Ok(expected));
    }
    assert_fails(is_off(200, system("Off", &[]), OTHER_UUID).await, Refused, "correct the BMC's address");
    assert_fails(is_off(200, json!({"PowerState": "Off"}), UUID).await, Refused, "not a system that can be reset");
    assert_fails(is_off(401, json!({}), UUID).await, Refused, "username or password");
    assert_fails(is_off(500, json!({}), UUID).await, Busy, "500");
    // link-04
    assert_fails(is_off(200, system("PoweringOff", &[]), UUID).await, throttled::<15>, "PoweringOff");
    assert_fails(is_off(429, json!({}), UUID).await, throttled::<60>, "429");
    let later = json!({"MessageId": "Base.1.8.ServiceTemporarilyUnavailable", "MessageArgs": ["30"]});
    assert_fails(is_off(503, json!({"error": {"@Message.ExtendedInfo": [later]}}), UUID).await, throttled::<30>, "503");
    assert_eq!(fixture.audited(), []);
}

#[tokio::test]
async fn only_a_hard_reset_that_is_reported_as_done_confirms_a_restart() {
    let (fixture, bmc, redfish) = start(Some("ForceRestart")).await;
    assert!(redfish.confirms_restart() && fixture.provider(json!({"gcp": {}}), &[]).confirms_restart());
    for other in [None, Some("PowerCycle"), Some("FullPowerCycle"), Some("GracefulRestart")] {
        assert!(!start(other).await.2.confirms_restart());
    }
    for other in [json!({"aws": {"region": "us-east-1"}}), json!({"azure": {}}), json!({"plugin": {}})] {
        let provider = fixture.provider(other, &[]);
        assert_eq!((provider.confirms_restart(), provider.is_off(&node(UUID)).await), (false, Ok(false)));
    }

    let reboot = async |power, status| {
        bmc.answer(200, system(power, &[])).answer(status, "");
        let id = redfish.send(Reboot, &node(UUID), "a").await.unwrap();
        redfish.is_done(Reboot, &node(UUID), &id).await
    };
    assert_eq!([reboot("On", 204).await, reboot("Off", 204).await], [Ok(true), Ok(true)]);
    assert_fails(reboot("On", 202).await, Refused, "does not say whether");
    bmc.answer(200, json!({"TaskState": "Completed"})).answer(404, "");
    assert_eq!(redfish.is_done(Reboot, &node(UUID), "/task").await, Ok(true));
    for id in ["/task", "GracefulRestart"] {
        assert_fails(redfish.is_done(Reboot, &node(UUID), id).await, Refused, "does not say whether");
    }
}

#[tokio::test]
async fn a_uuid_matches_in_either_byte_order_and_a_placeholder_is_unknown() {
    let (_fixture, bmc, redfish) = start(None).await;
    let swapped = "33221100-5544-7766-8899-AABBCCDDEEFF";
    for uuid in [swapped, "", "00000000-0000-0000-0000-000000000000", "03000200-0400-0500-0006-000700080009"] {
        bmc.answer(200, system("On", &[])).answer(204, "");
        assert_eq!(redfish.send(Reboot, &node(uuid), "a").await.unwrap(), "ForceRestart");
    }
}

#[tokio::test]
async fn errors_say_whether_the_bmc_can_have_acted() {
    let (_fixture, bmc, redfish) = start(None).await;
    for (status, id, kind) in [
        (503, "Base.1.8.ServiceTemporarilyUnavailable", throttled::<60> as Kind),
        (409, "Base.1.8.ResourceInUse", Busy),
        (403, "Base.1.8.InsufficientPrivilege", Refused),
        (500, "Base.1.8.InternalError", Unknown),
    ] {
        let error = json!({"error": {"code": "Base.1.8.GeneralError", "@Message.ExtendedInfo": [{"MessageId": id}]}});
        bmc.answer(200, system("On", &[])).answer(status, error);
        assert_fails(redfish.send(Reboot, &node(UUID), "a").await, kind, id);
        bmc.took::<2>();
    }
    bmc.answer(500, "");
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Busy, "500");
}

#[tokio::test]
async fn the_password_goes_only_to_the_nodes_own_bmc() {
    let ((fixture, bmc, redfish), other) = (start(None).await, Server::start().await);
    assert_fails(redfish.send(Terminate, &node(UUID), "a").await, Refused, "cannot terminate");
    let misnamed = Machine { node: "gpu-1/../gpu-2".to_owned(), ..node(UUID) };
    assert_fails(redfish.send(Reboot, &misnamed, "a").await, Refused, "not the name of a node");
    let unlisted = fixture.provider(json!({"redfish": {"secret": "bmc"}}), &[]);
    assert_fails(unlisted.send(Reboot, &node(UUID), "a").await, Refused, "add gpu-1.endpoint");

    bmc.answer(200, json!({"Actions": {"#ComputerSystem.Reset": {"target": other.url}}}));
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Refused, "not its own");
    bmc.answer(302, "").with_header("location", &other.url);
    assert_fails(redfish.send(Reboot, &node(UUID), "a").await, Refused, "redirects are not followed");
    bmc.took::<2>();
    other.took::<0>();
}
