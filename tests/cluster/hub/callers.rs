//! Who may report about which node.

use anyhow::Result;
use haulout_proto::auth::{AGENT_AUDIENCE, MONITOR_AUDIENCE};
use haulout_proto::directory::{Directory, SERVER_NAME};
use haulout_proto::hub::hub_v1_client::HubV1Client;
use haulout_proto::hub::{ExportRequest, ReportRequest};
use haulout_proto::proto::HealthEvent;
use haulout_sandbox::manifests::{fault, recovery};
use haulout_sandbox::{Kind, Object};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Request};

use super::{HOME, HUB, Stage, bearer, expect, send, token};

pub async fn each_speaks_only_for_what_its_token_allows(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let header = async |account, node| anyhow::Ok(bearer(&token(cluster, account, node, MONITOR_AUDIENCE).await?));
    let trusted = bearer(&stage.trusted);
    let plain = header("default/plain", Some(HOME)).await?;
    let plain_abroad = header("default/plain", Some("gpu-2")).await?;
    let trusted_abroad = header("default/trusted", Some("gpu-2")).await?;
    let unscheduled = header("default/trusted", None).await?;
    let unbound = bearer(cluster.kubectl(&format!("create token trusted --audience {MONITOR_AUDIENCE}")).await?.trim());
    let for_others = bearer(&token(cluster, "default/trusted", Some(HOME), "example.com").await?);

    let rows: [(&[&str], _, _, _); 11] = [
        (&[], "gpu-3", Code::PermissionDenied, "node_mismatch"),
        (&[&plain], "gpu-3", Code::PermissionDenied, "node_mismatch"),
        (&[&plain_abroad], "gpu-2", Code::PermissionDenied, "node_claim_mismatch"),
        (&[&trusted_abroad], "gpu-3", Code::PermissionDenied, "node_claim_mismatch"),
        (&[&unbound], "gpu-3", Code::PermissionDenied, "unbound_cross_node_token"),
        (&[&unscheduled], "gpu-3", Code::PermissionDenied, "cross_node_claim_absent"),
        (&[&trusted], "", Code::InvalidArgument, "missing_node_name"),
        (&[&for_others], "gpu-3", Code::Unauthenticated, "token_invalid"),
        (&["Bearer nonsense"], "gpu-3", Code::Unauthenticated, "token_invalid"),
        (&["Basic dXNlcg=="], HOME, Code::Unauthenticated, "malformed_credentials"),
        (&[&trusted, &trusted], HOME, Code::Unauthenticated, "malformed_credentials"),
    ];
    for (headers, node, code, reason) in rows {
        // The second event keeps the batch from being taken as a local one, should a review time out.
        expect(stage.attempt(headers, vec![fault(node), fault("gpu-3")]).await?, code, reason);
    }
    assert_eq!(cluster.find(Kind::NODE_REPORT, "gpu-3").await?, None);

    // Any other caller's events stay on the node, whose name is filled in.
    assert!(stage.attempt(&[&plain], vec![fault("")]).await?.is_none());
    let is_filled_in = |it: &Object| it.text("/spec/faults/0/event/nodeName") == HOME;
    cluster.until_object(Kind::NODE_HEALTH, HOME, "has the fault", is_filled_in).await?;
    assert_eq!(cluster.find(Kind::NODE_REPORT, HOME).await?, None);
    cluster.report_recovery(HOME).await?;

    // An allow-listed caller's go through the hub even when they are about its own node.
    stage.report(vec![fault(HOME), recovery("gpu-2")]).await?;
    assert_eq!(stage.report_of(HOME).await?.faults().len(), 1);
    stage.report(vec![recovery(HOME)]).await
}

pub async fn a_node_keeps_its_own_faults_while_the_hub_is_out_of_reach(stage: &Stage) -> Result<()> {
    let (cluster, trusted) = (&stage.cluster, bearer(&stage.trusted));
    let (socket, file) = (cluster.agent_socket(HOME).await?, cluster.node(HOME).hub_token_file());
    cluster.until_object(Kind::NODE_HEALTH, HOME, "has no fault", |it| it.faults().is_empty()).await?;
    std::fs::rename(&file, file.with_extension("away"))?;
    expect(send(&socket, &[&trusted], &[fault("gpu-3")]).await?, Code::Unavailable, "send");
    assert!(send(&socket, &[&trusted], &[fault(HOME)]).await?.is_none());
    cluster.until_object(Kind::NODE_HEALTH, HOME, "has the fault", |it| it.faults().len() == 1).await?;

    std::fs::rename(file.with_extension("away"), &file)?;
    stage.report(vec![recovery(HOME)]).await?;
    cluster.until_object(Kind::NODE_HEALTH, HOME, "has no fault", |it| it.faults().is_empty()).await.map(drop)
}

/// Calls the sandbox's hub directly, with no more than an agent or a monitor has.
pub async fn the_hub_takes_no_agents_word(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let stored = serde_json::from_value((*cluster.get(HUB, "haulout-hub").await?).clone())?;
    let directory = Directory::from_config_map(&stored).map_err(anyhow::Error::msg)?;
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(directory.certificate));
    let endpoint = Endpoint::from_shared(format!("https://{}", directory.address))?;
    let endpoint = endpoint.tls_config(tls.domain_name(SERVER_NAME))?;

    let agent = std::fs::read_to_string(cluster.node(HOME).hub_token_file())?;
    let other_agent = token(cluster, "haulout/haulout-agent", Some("gpu-2"), AGENT_AUDIENCE).await?;
    let agent_as_monitor = token(cluster, "haulout/haulout-agent", Some(HOME), MONITOR_AUDIENCE).await?;
    let monitor_as_agent = token(cluster, "default/trusted", Some(HOME), AGENT_AUDIENCE).await?;
    for (caller, token, code, cause) in [
        (&agent, &agent, Code::Unauthenticated, "token_invalid"),
        (&agent, &agent_as_monitor, Code::PermissionDenied, "node_mismatch"),
        (&other_agent, &stage.trusted, Code::PermissionDenied, "node_claim_mismatch"),
        (&monitor_as_agent, &stage.trusted, Code::FailedPrecondition, "only running pods of"),
    ] {
        let event = HealthEvent { node_name: "gpu-3".into(), check_name: "Forged".into(), ..HealthEvent::default() };
        let answered = async || {
            let mut request = Request::new(ReportRequest { token: token.clone(), events: vec![event.clone()] });
            request.metadata_mut().insert("authorization", bearer(caller).parse()?);
            let refusal = HubV1Client::new(endpoint.connect().await?).report(request).await.err();
            Ok(refusal.as_ref().is_none_or(|it| !it.message().contains("validator_unavailable")).then_some(refusal))
        };
        expect(cluster.wait_for("the hub gives its verdict", answered).await?, code, cause);
    }
    // priv-05: were its body read first, it would be refused for its size.
    let anonymous = ExportRequest { sink: "x".repeat(16 << 20), entries: Vec::new() };
    let refusal = HubV1Client::new(endpoint.connect().await?).export(anonymous).await.err();
    expect(refusal, Code::FailedPrecondition, "token_invalid");
    assert_eq!(cluster.find(Kind::NODE_REPORT, "gpu-3").await?, None);
    cluster.until_metric("platform_connector_auth_violations_total", &[("reason", "node_claim_mismatch")], 1.0).await
}
