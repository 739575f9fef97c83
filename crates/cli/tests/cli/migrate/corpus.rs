//! Settings that NVSentinel's chart rendered, read from a corpus beside the repository.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use haulout_api::fleet_policy::Faults;
use haulout_health::{Action, Entity, HealthEvent};
use haulout_k8s::fleet_policy::Judge;
use haulout_rules::{DrainValues, RepairValues, Template};
use serde_json::{Value, json};

use crate::migrate::{assert_notes, faults, monitors};

fn corpus() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus/breakfix/config");
    if !folder.is_dir() {
        // Unlike eprintln!, this is not captured.
        std::io::stderr()
            .write_all(b"SKIPPED chart settings: there is no ../shared/corpus/breakfix/config beside the workspace\n")
            .unwrap();
    }
    folder.is_dir().then_some(folder)
}

fn migrate(path: PathBuf) -> Faults {
    serde_json::from_value(faults(&haulout_cli::migrate::nvsentinel(&[path], "default", None).unwrap())).unwrap()
}

fn fault(agent: &str, codes: &[&str]) -> HealthEvent {
    HealthEvent {
        agent: agent.into(),
        component_class: "GPU".into(),
        check_name: "CSPMaintenance".into(),
        is_fatal: true,
        message: "said \"no\"\n".into(),
        recommended_action: Action::RestartVm,
        error_code: codes.iter().map(|&code| code.into()).collect(),
        entities_impacted: vec![Entity::new("GPU", "0")],
        node_name: "gpu-1".into(),
        ..HealthEvent::default()
    }
}

fn matching(faults: &Faults, event: &HealthEvent, labels: Value) -> Vec<usize> {
    let answers = Judge::new(faults).unwrap().matches(event, &json!({"metadata": {"labels": labels}}));
    answers.into_iter().enumerate().filter_map(|(at, answer)| answer.unwrap().then_some(at)).collect()
}

#[test]
fn every_file_converts_and_every_key_is_known() {
    let Some(corpus) = corpus() else { return };
    let paths: Vec<_> = fs::read_dir(corpus).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(paths.len() >= 16);
    for path in paths {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        let migration = haulout_cli::migrate::nvsentinel(&[path], "default", None).unwrap();
        let is_monitor = ["nic", "slurm", "object"].iter().any(|start| name.starts_with(start));
        assert_eq!(faults(&migration) == json!(Faults::default()), is_monitor, "{name}");
        let notes = migration.notes.join("\n");
        assert_eq!(monitors(&migration).is_object(), is_monitor, "{name}: {notes}");
        assert!(!is_monitor || !notes.contains("left out"), "{name}: {notes}");
        assert!(!["unknown", "made-up", "not recognised"].iter().any(|word| notes.contains(word)), "{name}: {notes}");
    }
}

#[test]
fn the_charts_nic_counters_and_slurm_pattern_are_our_defaults() {
    let Some(corpus) = corpus() else { return };
    let paths = ["nic-default.toml", "slurm-default.toml"].map(|name| corpus.join(name));
    let expected = json!({
        "nic": {"exclude": ["^veth.*", "^docker.*", "^br-.*", "^lo$"]},
        "slurm": {
            "namespace": "slurm",
            "labelSelector": "app.kubernetes.io/name=slurmd,app.kubernetes.io/component=worker",
            "reasonDelimiter": "; ",
            "patterns": [{"regex": r"^\[HC\]", "checkName": "SlurmHealthCheck",
                "event": {"componentClass": "NODE", "recommendedAction": "CONTACT_SUPPORT"}}],
        },
    });
    assert_eq!(monitors(&haulout_cli::migrate::nvsentinel(&paths, "default", None).unwrap()), expected);
}

#[test]
fn object_policies_keep_their_resources_and_events() {
    let Some(corpus) = corpus() else { return };
    let convert = |name: &str| haulout_cli::migrate::nvsentinel(&[corpus.join(name)], "default", None).unwrap();
    let expected = json!([{
        "name": "node-not-ready",
        "resource": {"apiVersion": "v1", "kind": "Node"},
        "when": r#"resource.status.conditions.filter(c, c.type == "Ready" && c.status == "False").size() > 0"#,
        "event": {"componentClass": "Node", "isFatal": true, "message": "Node is not ready",
            "recommendedAction": "CONTACT_SUPPORT", "errorCode": ["NODE_NOT_READY"]},
    }]);
    assert_eq!(monitors(&convert("object-monitor-default.toml"))["objects"]["policies"], expected);

    let examples = convert("object-monitor-examples.toml");
    let policies = &monitors(&examples)["objects"]["policies"];
    assert_eq!(policies[0]["event"]["recommendedAction"], "REPLACE_VM");
    assert_eq!(policies[1]["resource"], json!({"apiVersion": "events.k8s.io/v1", "kind": "Event"}));
    assert_eq!(policies[2]["resource"], json!({"apiVersion": "v1", "kind": "Pod", "namespace": "default"}));
    assert_eq!(policies[2]["node"], "resource.spec.nodeName");
    assert_notes(&examples, &["\"pod-warning-event\" may read other kinds"]);
}

#[test]
fn rules_match_what_they_did() {
    let Some(corpus) = corpus() else { return };
    let stock = migrate(corpus.join("quarantine-default.toml"));
    let agents = ["gpu-health", "csp-health", "syslog-health", "nic-health", "kubernetes-object", "preflight-dcgm"];
    for (at, agent) in agents.into_iter().enumerate() {
        let event = fault(&format!("{agent}-monitor"), &[]);
        assert_eq!(matching(&stock, &event, json!(null)), [at]);
        for key in ["k8saas.nvidia.com/ManagedByNVSentinel", "nvsentinel.dgxc.nvidia.com/managed"] {
            assert!(matching(&stock, &event, json!({key: "false"})).is_empty());
        }
        assert!(matching(&stock, &HealthEvent { is_fatal: false, ..event }, json!({})).is_empty());
    }
    assert!(matching(&stock, &fault("health-events-analyzer", &[]), json!({})).is_empty());

    let except = migrate(corpus.join("quarantine-except-xid45.toml"));
    for (codes, count) in [(&[][..], 1), (&["79"], 1), (&["79", "45"], 0)] {
        assert_eq!(matching(&except, &fault("syslog-health-monitor", codes), json!({})).len(), count);
    }
    assert_eq!(json!(except.breaker), json!({"enabled": true, "percent": 20, "window": "10m", "minNodes": 1}));

    let either = migrate(corpus.join("quarantine-taint-label.toml"));
    let opted_out = json!({"k8saas.nvidia.com/ManagedByNVSentinel": "false"});
    assert_eq!(matching(&either, &fault("gpu-health-monitor", &[]), json!({})), [0]);
    assert!(matching(&either, &fault("gpu-health-monitor", &[]), opted_out.clone()).is_empty());
    assert_eq!(matching(&either, &fault("syslog-health-monitor", &[]), opted_out), [0]);
    let rule = &json!(either.rules)[0];
    assert_eq!(
        json!([rule["priority"], rule["taint"]["effect"], rule["label"]["value"]]),
        json!([100, "NoSchedule", "active"])
    );
}

#[test]
fn the_override_softens_only_its_xid() {
    let Some(corpus) = corpus() else { return };
    let judge = Judge::new(&migrate(corpus.join("overrides-xid109.toml"))).unwrap();
    for (codes, expected) in
        [(&["109"][..], (false, Action::None)), (&["79"], (true, Action::RestartVm)), (&[], (true, Action::RestartVm))]
    {
        let mut event = fault("syslog-health-monitor", codes);
        judge.refine(&mut event, "", &BTreeMap::new());
        assert_eq!((event.is_fatal, event.recommended_action), expected);
    }
}

#[test]
fn drains_keep_their_modes() {
    let Some(corpus) = corpus() else { return };
    let mixed = json!(migrate(corpus.join("drainer-mixed-modes.toml")).drain);
    assert_eq!(json!([mixed["mode"], mixed["deleteAfter"]]), json!(["AllowCompletion", "2m"]));
    assert_eq!(mixed["rules"][2], json!({"namespace": "test-delete-timeout", "mode": "DeleteAfterTimeout"}));
    assert!(migrate(corpus.join("drainer-partial.toml")).drain.partial);
}

#[test]
fn templates_give_the_resources_that_they_did() {
    let Some(corpus) = corpus() else { return };
    let event = &fault("a", &["79"]);
    let render = |folder: &str, action: &str| {
        let action = &migrate(corpus.join(folder)).repair.actions.unwrap()[action];
        let (api_group, version) = action.api_version.as_ref().unwrap().split_once('/').unwrap();
        let (kind, id, scope_value) = (&action.kind, "12e4", "GPU-a");
        let values =
            RepairValues { event, id, scope_value, api_group, version, kind, namespace: "", trace_id: "", span_id: "" };
        let resource = Template::parse(action.template.as_ref().unwrap()).unwrap().repair(&values).unwrap();
        assert_eq!(json!([resource["apiVersion"], resource["kind"]]), json!([action.api_version, kind]));
        assert_eq!(resource["metadata"]["name"], "maintenance-gpu-1-12e4");
        json!([resource["spec"], action.per_gpu, action.superseded_by])
    };
    for action in ["COMPONENT_RESET", "RESTART_VM", "RESTART_BM", "REPLACE_VM"] {
        assert_eq!(render("remediation-default", action), json!([{"nodeName": "gpu-1", "force": false}, false, []]));
    }
    let reset = json!([{"nodeName": "gpu-1", "selector": {"uuids": ["GPU-a"]}}, true, ["restart"]]);
    assert_eq!(render("remediation-gpu-reset", "COMPONENT_RESET"), reset);
    assert_eq!(render("remediation-third-party", "RESTART_VM")[0]["action"], "reboot");

    let custom = migrate(corpus.join("drainer-custom")).drain.custom.unwrap();
    let pods = BTreeMap::from([("slurm".into(), vec!["worker-0".into()])]);
    let request = Template::parse(&custom.template).unwrap().drain(&DrainValues { event, id: "12e4", pods: &pods });
    let expected = json!({
        "nodeName": "gpu-1", "checkName": "CSPMaintenance", "recommendedAction": "RESTART_VM", "errorCode": ["79"],
        "healthEventID": "12e4", "entitiesImpacted": [{"type": "GPU", "value": "0"}], "reason": event.message,
        "podsToDrain": pods,
    });
    assert_eq!(request.unwrap()["spec"], expected);
}
