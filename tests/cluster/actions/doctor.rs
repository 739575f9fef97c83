//! `doctor`, on a cluster that is broken step by step until nothing is installed.

use std::collections::BTreeSet;

use anyhow::Result;
use haulout_sandbox::Kind;
use haulout_sandbox::manifests;
use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::faults;
use super::person::Person;
use crate::harness::Cluster;

/// Each finding as `check severity cause subjects`.
async fn findings(person: &Person) -> Result<Vec<String>> {
    let ran = person.run("doctor -o json").await?;
    let diagnosis = ran.json()?;
    assert_eq!(ran.code, Some(i32::from(diagnosis["healthy"] != true)), "{ran:#?}");
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut lines = Vec::new();
    for check in list(&diagnosis["checks"]) {
        for finding in list(&check["findings"]) {
            assert_ne!(finding["remedy"], "", "{finding}");
            let words =
                [&check["name"], &finding["severity"], &finding["cause"]].map(|it| it.as_str().unwrap_or_default());
            lines.push(format!("{} {}", words.join(" "), finding["subjects"]));
        }
    }
    Ok(lines)
}

/// Waits until there is a finding for each pair, which begins with its first part and has its second.
async fn until_found(cluster: &Cluster, person: &Person, wanted: &[(&str, &str)]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let has_all = async || {
        found = findings(person).await?;
        Ok(wanted.iter().all(|(start, part)| found.iter().any(|line| line.starts_with(start) && line.contains(part))))
    };
    let waited = cluster.until(&format!("doctor finds {wanted:#?}"), has_all).await;
    waited.map_err(|error| error.context(format!("{found:#?}"))).map(|()| found)
}

pub async fn finds_each_trouble(cluster: &mut Cluster, responder: &Person) -> Result<()> {
    let admin = Person::new(cluster, "administrator", "system:masters")?;
    // priv-02
    let found = findings(&admin).await?;
    let is_placement = |line: &str| line.starts_with("placement note") && line.ends_with(r#"["gpu-8"]"#);
    assert!(matches!(&found[..], [only] if is_placement(only)), "{found:?}");
    assert_eq!(findings(responder).await?, found);
    let stranger = Person::new(cluster, "newcomer", "strangers")?;
    until_found(cluster, &stranger, &[("your-rights problem", "list nodes"), ("fleet skipped", "")]).await?;

    break_much(cluster).await?;
    let troubles = [
        ("crds problem", "nodeholds.haulout.dev lacks .spec.allowWork"),
        ("operator-rights problem", "create pods/eviction"),
        ("operator-rights problem", "get secrets in haulout"),
        ("leader problem Haulout is installed in more than one", r#"["haulout","kube-public"]"#),
        ("agents problem the agent has written no NodeHealth", r#"["gpu-2","gpu-3"]"#),
        ("agents problem the NodeHealth is of an earlier Node", "gpu-4"),
        ("agents problem the agent has not reported since", "gpu-5"),
        ("agents problem the agent's pod is not Ready", "gpu-8"),
        ("monitors problem gpu is blind: no library", "gpu-5"),
        ("monitors problem objects/Widget is blind", "fleetpolicy/widgets"),
        ("rivals problem NodeWright's operator", "kube-public"),
        ("policies problem FleetPolicy wary is refused", "faults.rules[0]"),
        ("policies problem the breaker of FleetPolicy fragile", ""),
        ("records problem frozen", "gpu-1"),
        ("admission problem", "haulout-uncordon is absent"),
    ];
    let found = until_found(cluster, &admin, &troubles).await?;
    let lacked = found.iter().find(|line| line.starts_with("operator-rights")).and_then(|line| line.split_once(" ["));
    let lacked: BTreeSet<String> = serde_json::from_str(&format!("[{}", lacked.unwrap_or_default().1))?;
    assert_eq!(lacked, rights_in_chart(cluster).await?, "doctor and the chart disagree on what the operator needs");

    cluster.stop_operator().await?;
    cluster.helm(&["uninstall", "haulout", "--namespace=haulout"]).await?;
    cluster.kubectl("delete leases --all-namespaces --field-selector metadata.name=haulout").await?;
    cluster.kubectl("delete crds --all --wait=false").await?;
    let bare = [
        ("crds problem CRDs are missing", "incidents"),
        ("leader problem no operator leads", ""),
        ("fleet skipped", ""),
    ];
    until_found(cluster, &admin, &bare).await?;
    admin.run("hold gpu-1 --reason x").await?.fails("install Haulout");
    Ok(())
}

async fn break_much(cluster: &Cluster) -> Result<()> {
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/allowWork";
    let removal = json!([{"op": "remove", "path": field}]);
    cluster.kubectl(&format!("patch crd nodeholds.haulout.dev --type=json -p {removal}")).await?;
    cluster.kubectl("delete -n haulout clusterrolebinding/haulout-operator rolebinding/haulout-operator").await?;
    cluster.kubectl("delete validatingadmissionpolicybinding haulout-uncordon").await?;
    // Only with an account that an administrator has empowered do the Leases of another namespace count.
    cluster.kubectl("create serviceaccount other -n kube-public").await?;
    cluster.kubectl("create clusterrolebinding haulout-operator --clusterrole haulout-operator --serviceaccount kube-public:other").await?;
    cluster.until_allowed("patch nodes --as system:serviceaccount:kube-public:other", true).await?;
    for name in ["haulout", haulout_api::keys::NODEWRIGHT_LEASE] {
        let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", Timestamp::now())});
        cluster.apply_spec(Kind::LEASE.within("kube-public"), name, spec).await?;
    }

    ["gpu-2", "gpu-3", "gpu-4", "gpu-5"].iter().for_each(|node| cluster.node(node).kill_agent());
    cluster.kubectl("delete nodehealth gpu-2 gpu-3").await?;
    cluster.kubectl(r#"patch nodehealth gpu-4 --type=merge -p {"spec":{"nodeUID":"earlier"}}"#).await?;
    let blind = r#"{"bootID":"earlier","monitors":{"gpu":{"state":"Blind","reason":"no\u0020library"}}}"#;
    cluster.kubectl(&format!(r#"patch nodehealth gpu-5 --type=merge -p {{"spec":{blind}}}"#)).await?;
    cluster.node("gpu-8").set_pullable(concat!("haulout:", env!("CARGO_PKG_VERSION")), false);
    cluster.kubectl("-n haulout delete pods -l app.kubernetes.io/component=agent --wait=false").await?;

    let unserved = json!({"apiVersion": "example.com/v1", "kind": "Widget"});
    let widgets =
        json!({"name": "Widget", "resource": unserved, "when": "true", "node": "resource.spec.node", "event": {}});
    let spec = json!({"nodeSelector": manifests::nodes(&["gpu-6"]), "monitors": {"objects": {"policies": [widgets]}}});
    cluster.apply_spec(Kind::FLEET_POLICY, "widgets", spec).await?;
    cluster.govern("wary", &["gpu-2"], json!({"rules": [{"name": "bad", "all": [{"event": "("}]}]})).await?;
    faults::trip(cluster).await?;
    cluster.kubectl("annotate node gpu-1 --overwrite haulout.dev/record=garbage").await.map(drop)
}

/// As `doctor` words them.
async fn rights_in_chart(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let role = |kind| Kind::new("rbac.authorization.k8s.io/v1", kind);
    let mut rights = BTreeSet::new();
    for (kind, place) in [(role("ClusterRole"), ""), (role("Role").within("haulout"), " in haulout")] {
        let role = cluster.get(kind, "haulout-operator").await?;
        for rule in serde_json::from_value::<Vec<PolicyRule>>(role["rules"].clone())? {
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    let (plural, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
                    let dot = if group.is_empty() { "" } else { "." };
                    let target = format!("{plural}{dot}{group}{subresource}{place}");
                    rights.extend(rule.verbs.iter().map(|verb| format!("{verb} {target}")));
                }
            }
        }
    }
    Ok(rights)
}
