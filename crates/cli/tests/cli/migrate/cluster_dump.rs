//! What `kubectl get configmaps,deployments,daemonsets` prints.

use serde_json::{Value, json};

use crate::migrate::{assert_notes, config_map, faults, try_convert};

fn deployment(name: &str, container: Value) -> Value {
    json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": {"containers": [container]}}}})
}

fn janitor(global: &str) -> Value {
    let controllers = "rebootNodeController: {enabled: true}\nterminateNodeController: {enabled: false}\n\
                       gpuResetController: {enabled: true, timeout: 9m}";
    config_map("janitor", json!({"config.yaml": format!("global: {{{global}}}\n{controllers}")}))
}

fn objects() -> Vec<Value> {
    let connector = json!({"enableK8sPlatformConnector": "true", "GRPCSinkTarget": "a:1", "pipeline": [
        {"name": "MetadataAugmentor", "enabled": true}, {"name": "Deduplicator", "enabled": false},
    ]});
    let drainer = "[customDrain]\nenabled = true\ntemplateFileName = 'd.yaml'\napiGroup = 'a.io'\nversion = 'v1'\n\
                   kind = 'Drain'\nstatusConditionType = 'Done'\nnodeSelector = 'slurm'";
    vec![
        config_map("kube-root-ca.crt", json!({"ca.crt": "-----BEGIN\nAAAA\n"})),
        config_map("circuit-breaker", json!({"status": "TRIPPED"})),
        config_map(
            "nvsentinel",
            json!({"config.json": connector.to_string(), "dedup.toml": "includeChecks = []",
                "metadata.toml": "allowedLabels = ['zone']", "overrides.toml": "enabled = false"}),
        ),
        config_map("fault-quarantine", json!({"config.toml": "label-prefix = 'a.io/'"})),
        config_map("node-drainer", json!({"config.toml": drainer})),
        config_map("drain-template", json!({"d.yaml": "id: {{ .EventID }}\n"})),
        janitor("cspProviderHost: 'p.ns.svc:50051', nodes: {exclusions: [{matchLabels: {role: head}}]}"),
        deployment("fault-quarantine", json!({"args": ["--dry-run=true", "--circuit-breaker-enabled=false"]})),
        deployment("labeler", json!({"args": ["--metrics-port=1"]})),
    ]
}

#[test]
fn a_list_and_several_documents_give_the_same_policy() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects()});
    let documents: String =
        objects().iter().map(|it| format!("---\n{}", serde_saphyr::to_string(it).unwrap())).collect();
    for text in [list.to_string(), serde_saphyr::to_string(&list).unwrap(), documents] {
        let migration = try_convert(&[("standard input", &text)]).unwrap();
        let expected = json!({
            "mode": "DryRun",
            "enrichment": {"nodeLabels": ["zone"]},
            "rules": [],
            "labelPrefix": "a.io/",
            "breaker": {"enabled": false, "percent": 50, "minNodes": 1},
            "drain": {"mode": "AllowCompletion", "custom": {
                "apiVersion": "a.io/v1", "kind": "Drain", "condition": "Done", "template": "id: {{ .EventID }}\n",
                "nodeSelector": {"matchExpressions": [{"key": "slurm", "operator": "Exists"}]},
            }},
            "repair": {
                "provider": {"plugin": {"endpoint": "https://p.ns.svc:50051"}},
                "exclude": [{"matchLabels": {"role": "head"}}],
                "disabledKinds": ["TerminateNode"],
            },
        });
        assert_eq!(faults(&migration), expected);
        let unread = "not carried over: ConfigMap ns/kube-root-ca.crt (ca.crt)";
        assert_notes(
            &migration,
            &["Deduplicator is off", "GRPCSinkTarget", "has tripped", "left out: timeout", unread],
        );
    }
}

#[test]
fn the_provider_follows_the_janitors_mode_and_the_cloud() {
    for (global, cloud, expected) in [
        ("manualMode: true", "aws", json!({"manual": {}})),
        ("", "aws", json!({"aws": {"region": "eu-west-1"}})),
        ("", "generic", json!(null)),
        ("cspProviderHost: 'p:1', cspProviderInsecure: true", "kind", json!({"plugin": {"endpoint": "http://p:1"}})),
    ] {
        let env = [("JANITOR_PROVIDER_PORT", "1"), ("CSP", cloud), ("AWS_REGION", "eu-west-1"), ("TOKEN", "hush")];
        let env = env.map(|(name, value)| json!({"name": name, "value": value}));
        let text = json!([janitor(global), deployment("janitor-provider", json!({"env": env}))]).to_string();
        let migration = try_convert(&[("a.json", &text)]).unwrap();
        assert_eq!(faults(&migration)["repair"]["provider"], expected);
        assert!(!migration.yaml().unwrap().contains("hush"));
    }
}

#[test]
fn a_mistyped_config_map_is_not_passed_over() {
    let mut objects = objects();
    objects[3]["kind"] = json!("Configmap");
    let error = try_convert(&[("a.json", &json!(objects).to_string())]).unwrap_err();
    assert!(error.starts_with("Configmap ns/fault-quarantine:"), "{error}");
}
