//! Manifests and health events that the demo and the tests share, written as a user would write them.

use serde_json::{Value, json};

use crate::Kind;

/// The check behind [`fault`] and [`recovery`], and so the type of the node condition that they set.
pub const CHECK: &str = "SysLogsXIDError";

/// A label selector for the named nodes.
pub fn nodes(names: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]})
}

/// An object of any kind that has a spec.
pub fn object(kind: Kind, name: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}});
    if let Some(namespace) = kind.namespace {
        object["metadata"]["namespace"] = namespace.into();
    }
    object["spec"] = spec;
    object
}

/// A CRD that takes any fields, with no status subresource.
pub fn schemaless(kind: Kind) -> Value {
    let (group, version) = kind.api_version.split_once('/').expect("a custom kind has a group");
    let plural = format!("{}s", kind.name.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group,
        "scope": if kind.namespace.is_some() { "Namespaced" } else { "Cluster" },
        "names": {"kind": kind.name, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    object(Kind::CRD, &format!("{plural}.{group}"), spec)
}

/// A package that needs no interrupt.
pub fn package(name: &str) -> Value {
    json!({"version": "1.0.0", "image": format!("images.invalid/{name}")})
}

/// A package that needs a reboot.
pub fn rebooting_package(name: &str) -> Value {
    let mut package = package(name);
    package["interrupt"] = json!({"type": "reboot"});
    package
}

/// A pod that holds one GPU of `node`, labelled `app=<name>`. Having no controller, it is a job.
pub fn workload(name: &str, node: &str) -> Value {
    let resources = json!({"limits": {"nvidia.com/gpu": "1"}});
    let container = json!({"name": "main", "image": format!("images.invalid/{name}"), "resources": resources});
    let spec = json!({"nodeName": node, "restartPolicy": "Never", "containers": [container]});
    let mut pod = object(Kind::WORKLOAD, name, spec);
    pod["metadata"]["labels"] = json!({"app": name});
    pod
}

/// What a monitor reports when a GPU of `node` needs a reboot: a health event, in the protocol's JSON form.
pub fn fault(node: &str) -> Value {
    json!({
        "version": 1,
        "agent": "syslog-health-monitor",
        "componentClass": "GPU",
        "checkName": CHECK,
        "nodeName": node,
        "isFatal": true,
        "errorCode": ["79"],
        "entitiesImpacted": [{"entityType": "PCI", "entityValue": "0000:3b:00"}],
        "message": "GPU has fallen off the bus",
        "recommendedAction": "RESTART_BM",
    })
}

/// The healthy event that clears [`fault`].
pub fn recovery(node: &str) -> Value {
    json!({
        "version": 1,
        "agent": "syslog-health-monitor",
        "componentClass": "GPU",
        "checkName": CHECK,
        "nodeName": node,
        "isHealthy": true,
    })
}

pub(crate) fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Lets `group` do anything. The sandbox's users exist to be told apart in the audit log, not to be confined.
pub(crate) fn admin_binding(group: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": group},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}],
    })
}
