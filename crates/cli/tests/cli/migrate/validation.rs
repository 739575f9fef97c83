//! Validation and preflight.

use haulout_cli::migrate::Migration;
use serde_json::{Value, json};

use crate::migrate::{assert_notes, config_map, convert, spec, try_convert};

const RULES: &str = "label-prefix = 'a.io/'
[validation]
enabled = true
kind = 'ValidationRequest'
[[validation.ruleSets]]
enabled = true
name = 'rebooted'
tests = ['diag']
match.all = [{kind = 'HealthEvent', expression = 'event.isFatal'}]
[[validation.ruleSets]]
name = 'unused'
tests = ['spare']
";

const JOB: &str = "kind: Job
metadata:
  name: {{ .TestGroupName }}
spec:
  activeDeadlineSeconds: {{ .TimeoutSeconds }}
  template:
    spec:
      nodeName: {{ (index .Nodes 0).NodeName }}
      tolerations: {{ range .Tolerations }}{{ end }}
      containers:
        - name: quote
          image: {{ .Image }}
          resources: {limits: {nvidia.com/gpu: '8'}}
          command:
            {{- range .Command }}
            - {{quote .}}
            {{- end }}
          env:
            {{- range .Env }}
            - name: {{ .Name }}
              value: {{ .Value | quote }}
            {{- end }}
";

const SCRIPT: &str = "echo \"a: b\" # \\n\nexit 0\n";

fn configuration() -> Value {
    let job = |more: Value| {
        let mut test = json!({"provider": "jobs", "image": "images.invalid/test:1", "batchFailurePolicy": "fail"});
        test.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        test
    };
    json!({
        "defaultTests": ["diag"],
        "maxConcurrentGroups": 3,
        "readinessCriteria": [{"name": "ready", "expression": "true"}],
        "schedulingGate": {"cordon": {"remove": true}},
        "newNodeValidation": {"newNodeTests": ["All_Reduce", "fabric"], "batchPeriodSeconds": 600, "criteria": []},
        "providers": {
            "jobs": {
                "apiGroup": "batch", "kind": "Job", "templateFile": "job.yaml", "timeoutSeconds": 900, "retries": 5,
            },
            "other": {"apiGroup": "a.io", "kind": "Certification", "templateFile": "other.yaml"},
        },
        "tests": {
            "diag": job(json!({"command": ["sh", "-c", SCRIPT], "env": [{"name": "LEVEL", "value": "2"}]})),
            "All_Reduce": job(json!({"supportsBatchingNodes": true, "minimumNodesPerBatch": 4})),
            "spare": job(json!({"goodputRatio": "0.9"})),
            "fabric": {
                "provider": "other", "supportsBatchingNodes": true, "minimumNodesPerBatch": 2, "bandwidthGBps": "700",
            },
        },
    })
}

fn migrate(configuration: Value, job: &str) -> Migration {
    let file = json!({"kind": "ValidationConfiguration", "spec": configuration}).to_string();
    let objects = json!([
        config_map("fault-quarantine", json!({"config.toml": RULES})),
        config_map("lifecycle-manager", json!({"config.yaml": file})),
        config_map("lifecycle-manager-templates", json!({"job.yaml": job, "other.yaml": "kind: Certification"})),
    ]);
    try_convert(&[("a.json", &objects.to_string())]).unwrap()
}

#[test]
fn jobs_become_pod_templates_and_the_rest_is_reported() {
    let migration = migrate(configuration(), JOB);
    let validation = &spec(&migration)["validation"];
    assert_eq!(validation["after"], json!(["Repair", "NewNode"]));
    let tests = validation["tests"].as_array().unwrap();
    let outline: Vec<_> = tests.iter().map(|it| json!([it["name"], it["nodes"], it["onRequest"] == true])).collect();
    assert_eq!(json!(outline), json!([["diag", null, false], ["all-reduce", 4, false], ["spare", null, true]]));
    let container = json!({
        "name": "quote", "image": "images.invalid/test:1", "resources": {"limits": {"nvidia.com/gpu": "8"}},
        "command": ["sh", "-c", SCRIPT], "env": [{"name": "LEVEL", "value": "2"}],
    });
    assert_eq!(tests[0]["template"], json!({"spec": {"containers": [container]}}));
    assert_eq!(tests[0]["timeout"], "900s");
    assert_notes(
        &migration,
        &[
            "ruleSets[0].match: not carried over",
            "\"unused\" is left out",
            "so each now runs diag, All_Reduce",
            "it is now named all-reduce",
            "other runs it as a Certification",
            "with nodes: 2, with floors: {busbw: 700}",
            "left out: goodputRatio",
        ],
    );
    let dropped = ["retries", "criteria", "batchPeriodSeconds", "readinessCriteria", "maxConcurrentGroups", "Gate"];
    dropped.iter().for_each(|key| assert_notes(&migration, &[&format!("{key}: not carried over")]));
    assert!(!migration.notes.join("\n").contains("not recognised"), "{:#?}", migration.notes);
}

#[test]
fn a_job_that_cannot_be_a_pod_template_takes_its_triggers_with_it() {
    for (from, to, why) in [
        ("name: quote", "name: {{ .TestGroupName }}", "uses the name of a node, a request or a namespace"),
        ("{{ .Image }}", "{{ .Picture }}", "there is no field .Picture"),
        ("  template:", "  completions: 2\n  template:", "runs several pods"),
        ("resources:", "resource:", "is not a field of a pod template"),
    ] {
        let migration = migrate(configuration(), &JOB.replace(from, to));
        assert_eq!(spec(&migration)["validation"], Value::Null);
        assert_notes(&migration, &[why, "none is left for Repair", "none is left for NewNode"]);
    }
}

#[test]
fn tests_that_were_not_given_are_reported() {
    assert_notes(&convert(RULES), &["their tests are in the lifecycle-manager's ConfigMaps"]);
    let mut configuration = configuration();
    configuration["defaultTests"] = json!(["lost"]);
    configuration["providers"]["jobs"]["templateFile"] = json!("gone.yaml");
    assert_notes(
        &migrate(configuration, JOB),
        &["\"lost\" is asked for but not defined", "\"gone.yaml\" was not given"],
    );
}

#[test]
fn preflight_becomes_the_charts_values_without_the_checks_that_need_a_socket() {
    let socket = json!([{"name": "nvsentinel-socket", "mountPath": "/var/run"}]);
    let file = json!({
        "gpuResourceNames": ["nvidia.com/gpu"],
        "networkResourceNames": ["rdma/ib"],
        "initContainerPlacement": "prepend",
        "gangCoordination": {"enabled": true},
        "initContainers": [
            {"name": "preflight-dcgm-diag", "image": "images.invalid/a"},
            {"name": "loop", "image": "images.invalid/preflight-nccl-loopback:1"},
            {"name": "preflight-reporter", "image": "images.invalid/b", "volumeMounts": socket},
            {"name": "disk", "image": "images.invalid/c", "args": ["-q"], "tty": true},
        ],
    });
    let migration = try_convert(&[("config.yaml", &file.to_string())]).unwrap();
    let values = migration.notes.iter().find_map(|note| note.split_once("add the values ")).unwrap().1;
    let expected = json!({"preflight": {
        "enabled": true,
        "gpuResourceNames": ["nvidia.com/gpu"],
        "networkResourceNames": ["rdma/ib"],
        "initContainerPlacement": "prepend",
        "initContainers": [
            {"name": "preflight-built-in"},
            {"name": "preflight-disk", "image": "images.invalid/c", "args": ["-q"]},
        ],
    }});
    assert_eq!(serde_json::from_str::<Value>(values).unwrap(), expected);
    let left_out = ["preflight-dcgm-diag is left out", "loop is left out", "preflight-reporter is left out"];
    assert_notes(&migration, &left_out);
    assert_notes(&migration, &["it is now preflight-disk", "left out: tty", "gangCoordination: not carried over"]);
}
