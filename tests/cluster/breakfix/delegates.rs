//! Other controllers' kinds, made from templates. The scenarios play those controllers.

use anyhow::Result;
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, Object};
use serde_json::json;

use super::repairs;
use crate::harness::Cluster;

const TICKET: Kind = Kind::new("example.com/v1", "Ticket");
const DRAIN: Kind = Kind::new("example.com/v1", "DrainRequest").within("default");

/// A monitor's message that would change the resource if it were taken for YAML or for a template.
const MESSAGE: &str = "it's \"hot\" \\n {{ .NodeName }}\nnodeName: gpu-1 # [&a, *b]\n---\nkind: Secret";

const TICKET_TEMPLATE: &str = r#"
apiVersion: {{ .ApiGroup }}/{{ .Version }}
kind: Ticket
metadata:
  name: ticket-{{ .NodeName }}-{{ .HealthEventID }}
spec:
  nodeName: {{ .NodeName }}
  action: {{ if eq .RecommendedAction 24 }}reboot{{ else }}look{{ end }}
  plain: {{ .HealthEvent.Message }}
  double: "{{ .HealthEvent.Message }}"
  single: 'said {{ .HealthEvent.Message }}'
"#;

const DRAIN_TEMPLATE: &str = r#"
spec:
  nodeName: {{ .HealthEvent.NodeName }}
  reason: "{{ .HealthEvent.Message }}"
  pods:
  {{- range $namespace, $pods := .PodsToDrain }}
  {{- range $pods }}
  - {{ $namespace }}/{{ . }}
  {{- end }}
  {{- end }}
"#;

pub async fn a_third_partys_kind_is_made_from_a_template(cluster: &Cluster, node: &str) -> Result<()> {
    let action =
        json!({"kind": "Ticket", "apiVersion": "example.com/v1", "condition": "Done", "template": TICKET_TEMPLATE});
    cluster.enact_for(node, json!({"mode": "Repair", "repair": {"actions": {"RESTART_BM": action}}})).await?;
    cluster.report_edited(node, json!({"message": MESSAGE})).await?;
    cluster.until_saying(node, "NeedsPerson", "install its CRD").await?;
    cluster.install_kind(TICKET).await?;

    let first = cluster.until_made(TICKET, node).await?;
    let single = format!("said {MESSAGE}");
    let expected = json!({"nodeName": node, "action": "reboot", "plain": MESSAGE, "double": MESSAGE, "single": single});
    assert_eq!(first["spec"], expected);
    assert_eq!(first.text("/metadata/ownerReferences/0/name"), node);
    cluster.set_condition(&first, "Done", "False").await?;

    let other_than = async |earlier: &[&Object]| {
        let is_new = |ticket: &Object| earlier.iter().all(|it| it.name() != ticket.name());
        let probe = async || Ok(cluster.list(TICKET).await?.into_iter().find(is_new));
        cluster.wait_for("there is a new Ticket", probe).await
    };
    let second = other_than(&[&first]).await?;
    cluster.set_condition(&second, "Done", "True").await?;
    let incident = cluster.until_incident(node, "AwaitingRecovery").await?;
    assert_eq!(repairs(&incident), [["Ticket", "Failed"], ["Ticket", "Succeeded"]]);

    // Deleting an unfinished one is the only way to call it off.
    cluster.report_edited(node, json!({"errorCode": ["48"]})).await?;
    cluster.until_saying(node, "NeedsPerson", "2 of 2 attempts").await?;
    cluster.kubectl(&format!("annotate node {node} haulout.dev/resume=true")).await?;
    let third = other_than(&[&first, &second]).await?;
    cluster.kubectl(&format!("uncordon {node}")).await?;
    cluster.until_gone(TICKET, third.name()).await?;
    cluster.until_unmarked(node).await?;
    assert_eq!(cluster.list(TICKET).await?.len(), 2);
    Ok(())
}

pub async fn a_custom_drain_is_asked_for(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.install_kind(DRAIN).await?;
    let custom = json!({
        "apiVersion": DRAIN.api_version,
        "kind": DRAIN.name,
        "namespace": DRAIN.namespace,
        "condition": "DrainComplete",
        "template": DRAIN_TEMPLATE,
    });
    cluster.enact_for(node, json!({"mode": "Repair", "drain": {"mode": "Immediate", "custom": custom}})).await?;
    cluster.run_workload("slurmd", node).await?;
    cluster.report_edited(node, json!({"message": MESSAGE})).await?;
    let request = cluster.until_made(DRAIN, node).await?;
    assert_eq!(request["spec"], json!({"nodeName": node, "reason": MESSAGE, "pods": ["default/slurmd"]}));
    assert!(request.name().starts_with(&format!("drain-{node}-")), "{request:?}");
    assert_eq!(request.label("nvsentinel.nvidia.com/node-name"), Some(node));
    cluster.until_saying(node, "Draining", DRAIN.name).await.map(drop)
}

pub async fn a_new_leader_waits_for_the_same_drain_and_then_reboots(cluster: &Cluster, node: &str) -> Result<()> {
    let request = cluster.until_made(DRAIN, node).await?;
    cluster.settle().await?;
    cluster.history(node).await?.ensure_none(&[Terminating("slurmd"), WorkPodCreated])?;

    cluster.kubectl("delete pod slurmd").await?;
    cluster.set_condition(&request, "DrainComplete", "true").await?;
    cluster.until_incident(node, "AwaitingRecovery").await?;
    cluster.until_gone(DRAIN, request.name()).await?;
    let writes = cluster.writes()?;
    assert_eq!(writes.iter().filter(|it| it.resource == "drainrequests" && it.verb == "create").count(), 1);
    cluster.recover(node).await.map(drop)
}
