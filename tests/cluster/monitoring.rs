//! The chart's alerts and dashboard, against promtool and against what the operator and the agent really serve.

mod queries;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use haulout_sandbox::{Kind, Operator};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;

use self::queries::{Query, Served};
use crate::chart::CHART;
use crate::harness::Cluster;

const ALERTS: &str = include_str!("../../charts/haulout/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../charts/haulout/monitoring/dashboard.json");
const RULE_TESTS: &str = include_str!("monitoring/alerts.test.yaml");
const OUTAGE_TESTS: &str = include_str!("monitoring/outages.test.yaml");
const RUNBOOK: &str = include_str!("../../docs/runbook.md");

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn rules(file: &Value) -> impl Iterator<Item = &Value> {
    items(&file["groups"]).flat_map(|group| items(&group["rules"]))
}

fn alert_queries() -> Result<Vec<Query>> {
    let query =
        |rule: &Value| Query { expression: text(&rule["expr"]).to_owned(), templates: rule["annotations"].to_string() };
    Ok(rules(&serde_saphyr::from_str::<Value>(ALERTS)?).map(query).collect())
}

fn dashboard_queries() -> Result<Vec<Query>> {
    let (dashboard, mut queries) = (serde_json::from_str::<Value>(DASHBOARD)?, Vec::new());
    for panel in items(&dashboard["panels"]).filter(|panel| panel["type"] != "row") {
        ensure!(items(&panel["targets"]).next().is_some(), "{} has no query", panel["title"]);
        queries.extend(items(&panel["targets"]).map(|target| Query {
            expression: text(&target["expr"]).to_owned(),
            templates: format!("{} {}", target["legendFormat"], panel["fieldConfig"]["defaults"]["displayName"]),
        }));
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
        let arguments = text(&variable["query"]).strip_prefix("label_values(").and_then(|it| it.strip_suffix(')'));
        let (metric, label) =
            arguments.and_then(|it| it.split_once(", ")).context("not label_values(metric, label)")?;
        queries.push(Query { expression: format!("count by ({label}) ({metric})"), templates: String::new() });
    }
    Ok(queries)
}

#[test]
fn every_alert_has_a_runbook_entry_and_cases_in_which_it_fires_and_does_not() -> Result<()> {
    let file: Value = serde_saphyr::from_str(ALERTS)?;
    let tests: [Value; 2] = [serde_saphyr::from_str(RULE_TESTS)?, serde_saphyr::from_str(OUTAGE_TESTS)?];
    let entries = RUNBOOK.lines().filter_map(|line| line.strip_prefix("### "));
    assert_eq!(Vec::from_iter(entries), Vec::from_iter(rules(&file).map(|rule| text(&rule["alert"]))));
    for rule in rules(&file) {
        let name = text(&rule["alert"]);
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", name.to_lowercase()));
        let cases = tests.iter().flat_map(|it| items(&it["tests"])).flat_map(|test| items(&test["promql_expr_test"]));
        let about_it = cases.filter(|case| text(&case["expr"]).contains(&format!("alertname=\"{name}\"")));
        let outcomes: BTreeSet<_> = about_it.map(|case| case["exp_samples"].is_array()).collect();
        assert_eq!(outcomes, BTreeSet::from([false, true]), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_pass_promtool_and_name_only_what_is_served() -> Result<()> {
    let cluster = Cluster::idle(3, true).await?;
    let rendered = the_chart_renders_its_monitoring(&cluster).await?;
    let (scrapes, has_promtool) =
        tokio::try_join!(scrape_a_busy_fleet(&cluster), check_with_promtool(cluster.folder(), &rendered))?;

    let mut served = Served::default();
    // Prometheus's own.
    served.add(r#"up{job="haulout-agent",node="gpu-1"} 1"#, "");
    served.add(r#"ALERTS{alertname="HauloutAgentDown",alertstate="firing"} 1"#, "");
    scrapes.operator.iter().for_each(|scrape| served.add(scrape, ""));
    served.add(&scrapes.agent, r#"node="gpu-3""#);
    for query in alert_queries()?.into_iter().chain(dashboard_queries()?) {
        assert_eq!(served.lacks(&query), [""; 0], "nothing serves these, of {}", query.expression);
    }

    // One line that Prometheus cannot parse would cost the whole scrape. This command has its parser, and needs times.
    for scrape in [&scrapes.operator[0], &scrapes.agent].into_iter().filter(|_| has_promtool) {
        let timed = scrape.lines().map(|line| [line, if line.starts_with('#') { "\n" } else { " 1\n" }].concat());
        fs::write(cluster.folder().join("scrape.txt"), String::from_iter(timed))?;
        promtool(cluster.folder(), "tsdb create-blocks-from openmetrics scrape.txt blocks").await?;
    }
    Ok(())
}

/// Returns the PrometheusRule's spec, as the defaults make it.
async fn the_chart_renders_its_monitoring(cluster: &Cluster) -> Result<Value> {
    let render = async |settings: &[&str]| -> Result<Vec<Value>> {
        let command = ["template", "haulout", CHART, "--namespace=haulout", "--show-only=templates/monitoring.yaml"];
        let enable = ["--set=monitoring.alerts.enabled=true"];
        Ok(serde_saphyr::from_str_multiple(&cluster.helm(&[&command[..], &enable, settings].concat()).await?)?)
    };
    let plain = render(&[]).await?.remove(0)["spec"].take();
    assert_eq!(plain, serde_saphyr::from_str::<Value>(ALERTS)?);

    let objects = render(&[
        "--set=monitoring.podMonitors.enabled=true,monitoring.dashboard.enabled=true",
        "--set=monitoring.alerts.runbookURL=https://wiki.invalid/haulout,monitoring.alerts.alertLabels.team=gpu",
        "--set=monitoring.alerts.disabled={HauloutNoLeader}",
        "--set=monitoring.alerts.namespace=monitoring,monitoring.alerts.labels.release=stack",
    ]);
    let objects = objects.await?;
    let named = |name: &str| objects.iter().find(|it| it["metadata"]["name"] == name).context(name.to_owned());
    let alerts = named("haulout-alerts")?;
    assert_eq!([&alerts["metadata"]["namespace"], &alerts["metadata"]["labels"]["release"]], ["monitoring", "stack"]);
    assert_eq!(rules(&alerts["spec"]).count(), rules(&plain).count() - 1);
    for (rule, original) in rules(&alerts["spec"]).zip(rules(&plain).skip(1)) {
        let link =
            text(&original["annotations"]["runbook_url"]).replace("docs/runbook.md", "https://wiki.invalid/haulout");
        assert_eq!(rule["annotations"]["runbook_url"], link);
        assert_eq!(rule["labels"], json!({"severity": original["labels"]["severity"], "team": "gpu"}));
    }
    assert_eq!(named("haulout-dashboard")?["data"]["haulout.json"], DASHBOARD);
    let relabelings = &named("haulout-agent")?["spec"]["podMetricsEndpoints"][0]["relabelings"];
    assert_eq!([&relabelings[0]["replacement"], &relabelings[1]["targetLabel"]], ["haulout-agent", "node"]);
    assert_eq!(named("haulout-operator")?["spec"]["podMetricsEndpoints"][0]["honorLabels"], true);

    let misspelt = render(&["--set=monitoring.alerts.disabled={NoLeader}"]).await.unwrap_err();
    assert!(format!("{misspelt:#}").contains("there is no alert NoLeader"), "{misspelt:#}");
    Ok(plain)
}

/// Returns whether there is a promtool.
async fn check_with_promtool(folder: &Path, rendered: &Value) -> Result<bool> {
    if Command::new("promtool").arg("--version").output().await.is_err() {
        let why = "there is no promtool on the PATH; Debian has it in the package promtool or prometheus";
        haulout_sandbox::skip_outside_ci(why);
        return Ok(false);
    }
    let as_rule = |(index, query): (usize, Query)| {
        let expression = query.expression.replace("$__range", "1d").replace("$__rate_interval", "2m");
        json!({"record": format!("query_{index}"), "expr": expression})
    };
    let queries: Vec<_> = dashboard_queries()?.into_iter().enumerate().map(as_rule).collect();
    fs::write(folder.join("rendered.json"), rendered.to_string())?;
    fs::write(folder.join("queries.json"), json!({"groups": [{"name": "dashboard", "rules": queries}]}).to_string())?;
    for (name, tests) in [("tests.yaml", RULE_TESTS), ("outages.yaml", OUTAGE_TESTS)] {
        let tests = tests.replace("../../../charts/haulout/monitoring/alerts.yaml", "rendered.json");
        fs::write(folder.join(name), tests)?;
    }
    promtool(folder, "check rules --lint-fatal rendered.json queries.json").await?;
    promtool(folder, "test rules tests.yaml outages.yaml").await.map(|()| true)
}

async fn promtool(folder: &Path, arguments: &str) -> Result<()> {
    let mut command = Command::new("promtool");
    // A third of its time would go on collecting garbage.
    command.env("GOGC", "400");
    let output = command.args(arguments.split(' ')).current_dir(folder).kill_on_drop(true).output().await?;
    let printed = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "promtool {arguments}: {}", String::from_utf8_lossy(&printed));
    Ok(())
}

struct Scrapes {
    operator: [String; 3],
    agent: String,
}

/// gpu-1 is updated and then repaired, gpu-2 needs a person and is then uncordoned, and gpu-3 is held.
async fn scrape_a_busy_fleet(cluster: &Cluster) -> Result<Scrapes> {
    let silent_sink = TcpListener::bind("127.0.0.1:0").await?;
    let leader = cluster.start_operator(&[&format!("--grpc-sink-url=http://{}", silent_sink.local_addr()?)]).await?;
    until_served(cluster, &leader, &["haulout_active 1"]).await?;
    let standby = cluster.start_operator(&[]).await?;

    let unserved = json!({"apiVersion": "example.com/v1", "kind": "Widget"});
    let widgets =
        json!({"name": "Widget", "resource": unserved, "when": "true", "node": "resource.spec.node", "event": {}});
    let policy = json!({
        "maxUnavailable": "100%",
        "faults": {"mode": "Repair", "drain": {"mode": "Immediate"}},
        "monitors": {"objects": {"policies": [widgets]}},
        "notifications": [{"type": "Webhook", "secret": "missing"}],
    });
    cluster.apply_spec(Kind::FLEET_POLICY, "default", policy).await?;
    let hold = json!({"nodeName": "gpu-3", "reason": "a cable"});
    cluster.apply_spec(Kind::NODE_HOLD, "cable", hold).await?;
    cluster.reboot_all("driver", &["gpu-1"]).await?;

    cluster.run_workload("database", "gpu-2").await?;
    let quorum = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "database"}}});
    cluster.apply_spec(Kind::DISRUPTION_BUDGET, "quorum", quorum).await?;
    cluster.report_edited("gpu-2", json!({"recommendedAction": "CONTACT_SUPPORT"})).await?;
    until_served(cluster, &leader, &[r#"{action="evict a pod",result="error"}"#]).await?;
    cluster.kubectl("delete poddisruptionbudget quorum").await?;

    cluster.until_complete("driver").await?;
    cluster.report_fault("gpu-1").await?;
    let troubles = [
        r#"haulout_incident_phase{node="gpu-1",phase="AwaitingRecovery"} 1"#,
        r#"haulout_incident_phase{node="gpu-2",phase="NeedsPerson"} 1"#,
        r#"haulout_node_out_since_seconds{node="gpu-1",kind="incident"}"#,
        r#"haulout_node_out_since_seconds{node="gpu-3",kind="nodehold"}"#,
        r#"haulout_node_state{node="gpu-2",policy="default",state="stuck",cause="fault",claim="incident/gpu-2-"#,
        r#"haulout_node_state{node="gpu-3",policy="default",state="held",cause="hold",claim="nodehold/cable",check=""} 1"#,
        r#"haulout_nodes_out{policy="default",cause="fault"} 2"#,
        r#"haulout_monitor_state{policy="default",monitor="objects/Widget",state="Blind"} 1"#,
        r#"haulout_policy_condition{policy="default",condition="Accepted"} 1"#,
        r#"janitor_action_mttr_seconds_count{action_type="reboot"} 1"#,
    ];
    let during = until_served(cluster, &leader, &troubles).await?;

    // show-07
    cluster.kubectl("uncordon gpu-2").await?;
    let dismissed = [
        r#"haulout_node_state{node="gpu-2",policy="default",state="faulty",cause="",claim="",check="SysLogsXIDError"} 1"#,
        r#"haulout_node_fault_in_service{node="gpu-2",policy="default",check="SysLogsXIDError",reason="dismissed"} 1"#,
    ];
    until_served(cluster, &leader, &dismissed).await?;

    cluster.report_recovery("gpu-1").await?;
    cluster.until_incident("gpu-1", "Recovered").await?;
    let is_over = |scrape: &String| !scrape.lines().any(|it| it.starts_with("haulout_") && it.contains("gpu-1"));
    let recovered = async || Ok(Some(leader.get("/metrics").await?).filter(is_over));
    let after = cluster.wait_for("the gauges of gpu-1 are gone", recovered).await?;

    // The alerts rely on a standby's silence, and on its successor's values being the same.
    let idle = standby.get("/metrics").await?;
    assert!(idle.contains("haulout_active 0") && !idle.contains("gpu-") && !idle.contains("policy="), "{idle}");
    leader.stop().await?;
    let lasting = [
        "haulout_active ",
        "haulout_incident_phase{",
        "haulout_node_out_since_seconds{",
        "haulout_node_state{",
        "haulout_node_fault_in_service{",
    ];
    let lines: Vec<_> = after.lines().filter(|line| lasting.iter().any(|name| line.starts_with(name))).collect();
    until_served(cluster, &standby, &lines).await?;

    let last = scrape_parked_machines_and_a_dark_rack(cluster, &standby).await?;
    Ok(Scrapes { operator: [during, after, last], agent: scrape_agent(cluster, "gpu-3").await? })
}

async fn scrape_parked_machines_and_a_dark_rack(cluster: &Cluster, leader: &Operator) -> Result<String> {
    for node in ["gpu-1", "deleted"] {
        cluster.apply_spec(Kind::HARDWARE_REPAIR, node, json!({"nodeName": node, "reason": "a board"})).await?;
    }
    let dark = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    for index in 1..=5 {
        let metadata = json!({"name": format!("dark-{index}"), "labels": {"example.com/rack": "r7"}});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"conditions": [dark]}});
        cluster.kubectl(&format!("create --filename={}", cluster.file("dark", node)?)).await?;
    }
    let parts = [
        r#"haulout_node_parked_since_seconds{node="gpu-1"}"#,
        r#"haulout_node_parked_since_seconds{node="deleted"}"#,
        r#"haulout_node_out_since_seconds{node="gpu-1",kind="hardwarerepair"}"#,
        r#"haulout_node_state{node="gpu-1",policy="default",state="parked",cause="hardwareRepair","#,
        r#"haulout_pool_nodes_parked{policy="default"} 1"#,
        r#"haulout_shared_cause_nodes{scope="example.com/rack=r7"} 5"#,
        r#"haulout_node_shared_cause{node="dark-1",policy="default",scope="example.com/rack=r7"} 1"#,
    ];
    until_served(cluster, leader, &parts).await
}

async fn until_served(cluster: &Cluster, operator: &Operator, parts: &[&str]) -> Result<String> {
    let mut last = String::new();
    let probe = async || {
        last = operator.get("/metrics").await?;
        Ok(parts.iter().all(|part| last.contains(part)).then_some(()))
    };
    let waited = cluster.wait_for("the metrics show it", probe).await;
    waited
        .with_context(|| format!("not served: {:#?}", Vec::from_iter(parts.iter().filter(|it| !last.contains(*it)))))?;
    Ok(last)
}

/// The agent chooses its own port, and logs it.
async fn scrape_agent(cluster: &Cluster, node: &str) -> Result<String> {
    let log = fs::read_to_string(cluster.folder().join(format!("logs/agent-{node}.log")))?;
    let line = log.lines().rfind(|line| line.contains("agent is listening")).context("the agent never listened")?;
    let url = format!("http://{}/metrics", text(&serde_json::from_str::<Value>(line)?["listen"]));
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    Ok(http.get(url).send().await?.error_for_status()?.text().await?)
}
