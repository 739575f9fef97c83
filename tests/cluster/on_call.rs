//! `status`, `why`, `history` and `plan`, run as a person would run them.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use haulout_sandbox::manifests::{self, object, rebooting_package};
use haulout_sandbox::{Event, Kind, Object, Outcome};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::Cluster;

const VIEWER: &str = "viewer";

/// Somebody who may read everything and write nothing.
struct Person<'a> {
    cluster: &'a Cluster,
    kubeconfig: std::path::PathBuf,
}

impl<'a> Person<'a> {
    async fn new(cluster: &'a Cluster) -> Result<Self> {
        cluster.kubectl(&format!("create clusterrole {VIEWER} --verb=get,list,watch --resource=*.*")).await?;
        cluster.kubectl(&format!("create clusterrolebinding {VIEWER} --clusterrole={VIEWER} --user={VIEWER}")).await?;
        Ok(Self { cluster, kubeconfig: cluster.identity(VIEWER, "people")?.kubeconfig })
    }

    fn command(&self, line: &str) -> Command {
        self.cluster.command(&self.kubeconfig, line)
    }

    /// The exit code, and all that was printed.
    async fn tries(&self, line: &str) -> Result<(Option<i32>, String)> {
        let output = self.command(line).output().await?;
        Ok((output.status.code(), String::from_utf8([output.stdout, output.stderr].concat())?))
    }

    async fn runs(&self, line: &str) -> Result<String> {
        let (code, text) = self.tries(line).await?;
        ensure!(code == Some(0), "haulout {line} exited with {code:?}: {text}");
        Ok(text)
    }

    /// Waits until the command prints all of `phrases`.
    async fn reads(&self, line: &str, phrases: &[&str]) -> Result<String> {
        let mut last = String::new();
        let probe = async || {
            last = self.runs(line).await?;
            Ok(phrases.iter().all(|phrase| last.contains(phrase)))
        };
        let result = self.cluster.until(&format!("haulout {line} prints {phrases:?}"), probe).await;
        result.with_context(|| last.clone()).map(|()| last)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plan_predicts_the_batches_that_then_happen() -> Result<()> {
    let cluster = Cluster::start(8).await?;
    let person = Person::new(&cluster).await?;
    cluster.run_replica("web", "gpu-2").await?;
    let policy = object(Kind::FLEET_POLICY, "default", json!({"maxUnavailable": 3, "jobs": {"preferIdle": true}}));
    let default = json!({"budget": {"count": 3}, "strategy": {"exponential": {}}});
    let pace = object(Kind::DEPLOYMENT_POLICY, "ramp", json!({"default": default}));
    let spec = json!({"deploymentPolicy": "ramp", "packages": {"driver": rebooting_package("driver")}});
    let rollout = object(Kind::NODE_WRIGHT, "driver", spec);
    cluster.file("alone", &rollout)?;
    cluster.file("all", format!("\u{feff}{rollout}\r\n---\r\n{pace}\r\n---\r\n{policy}"))?;

    let (code, text) = person.tries("plan -f alone.yaml").await?;
    assert!(code == Some(3) && text.contains("there is no DeploymentPolicy ramp"), "{code:?} {text}");
    let summary = "works on 8 nodes of 8 in 4 batches, with 8 cordons, 1 pod evicted and 8 reboots";
    person.reads("plan -f all.yaml", &[summary, "default/web"]).await?;
    let plan: Value = serde_json::from_str(&person.runs("plan -f all.yaml -o json").await?)?;
    let names = |batch: &Value| -> Vec<String> {
        let nodes = batch["nodes"].as_array().into_iter().flatten();
        nodes.filter_map(|node| Some(node["name"].as_str()?.to_owned())).collect()
    };
    let batches: Vec<_> = plan["work"][0]["batches"].as_array().context("it has batches")?.iter().map(names).collect();
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [1, 2, 3, 2]);
    assert!(batches[3].contains(&"gpu-2".to_owned()), "the busy node goes last: {batches:?}");

    batches.concat().iter().for_each(|node| cluster.node(node).set_container("driver-apply", Outcome::Hold));
    cluster.apply(&policy).await?;
    cluster.until_is(Kind::FLEET_POLICY, "default", "Accepted").await?;
    cluster.apply(&pace).await?;
    cluster.apply(&rollout).await?;
    let mut done = 0;
    for batch in &batches {
        for node in batch {
            cluster.until_event(node, Event::Started("driver-apply")).await?;
        }
        assert_eq!(cluster.timeline().await?.count(Event::Cordoned), done + batch.len(), "{batch:?}");
        if done == 1 {
            person.reads("status", &["1/8", "in_progress", "2/3 allowed"]).await?;
            person.reads("plan -f all.yaml", &["works on 7 nodes of 8 in 3 batches", "(under way)"]).await?;
        }
        batch.iter().for_each(|node| cluster.node(node).set_container("driver-apply", Outcome::Succeed));
        done += batch.len();
    }
    cluster.until_complete("driver").await?;
    let timeline = cluster.timeline().await?;
    assert_eq!([Event::Rebooted, Event::Evicted("web")].map(|event| timeline.count(event)), [8, 1]);
    person.reads("plan -f all.yaml", &["nothing to do on its 8 nodes"]).await?;
    // An apply keeps the fields that no apply has set.
    let narrow = json!({"spec": {"nodeSelectors": manifests::nodes(&["gpu-1"])}});
    cluster.kubectl(&format!("patch nodewright driver --type=merge -p {narrow}")).await?;
    cluster.file("next", rollout.to_string().replace("1.0.0", "2.0.0"))?;
    person.reads("plan -f next.yaml", &["works on 1 node of 1 in 1 batch"]).await?;
    person.reads("history gpu-2", &["took the node out for driver:1.0.0", "complete"]).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_view_gives_the_planners_reason() -> Result<()> {
    let mut cluster = Cluster::with_agents(4).await?;
    let person = Person::new(&cluster).await?;
    let policy = json!({"maxUnavailable": 2, "jobs": {"preferIdle": false}, "faults": {"mode": "Quarantine"}});
    cluster.apply_spec(Kind::FLEET_POLICY, "default", policy).await?;
    cluster.until_is(Kind::FLEET_POLICY, "default", "Accepted").await?;
    let mut watcher = person.command("status --watch").stdout(Stdio::piped()).spawn()?;

    a_fault_is_told_of_and_cannot_steer_the_terminal(&person).await?;
    a_stuck_rollout_names_the_pod_and_the_budget(&person).await?;
    let mut frames = BufReader::new(watcher.stdout.take().context("it is piped")?).lines();
    while !frames.next_line().await?.context("the watch ended")?.contains("quorum") {}

    cluster.kubectl("uncordon gpu-4").await?;
    person.reads("why gpu-4", &["gpu-4 is faulty (still in service", "Dismissed fault"]).await?;
    person.reads("history gpu-4", &["joined the cluster", "Quarantined:", "Cancelled:"]).await?;
    let ranking: Value = serde_json::from_str(&person.runs("history --since 7d -o json").await?)?;
    assert_eq!((&ranking[0]["node"], &ranking[0]["cancelled"]), (&json!("gpu-4"), &json!(1)));
    errors_say_what_to_do(&person).await?;

    let kubeconfig = person.kubeconfig;
    cluster.stop_operator().await?;
    let person = Person { cluster: &cluster, kubeconfig };
    person.reads("why gpu-1", &["No operator leads in the namespace haulout", "default/etcd"]).await.map(drop)
}

async fn a_fault_is_told_of_and_cannot_steer_the_terminal(person: &Person<'_>) -> Result<()> {
    let message = "hot\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\u{202e}";
    person.cluster.report_edited("gpu-4", json!({"message": message})).await?;
    person.cluster.until_incident("gpu-4", "Quarantined").await?;
    let phrases =
        ["cordoned by Haulout", "incident/gpu-4-", "SysLogsXIDError 79", "kubectl uncordon gpu-4 --kubeconfig /"];
    person.reads("why node/GPU-4", &phrases).await?;
    for line in ["why gpu-4", "why gpu-4 -o json", "why gpu-4 -o yaml", "status -o wide", "history gpu-4", "history"] {
        // With colour forced, nothing is stripped on the way out, as on a terminal.
        let text = String::from_utf8(person.command(line).env("CLICOLOR_FORCE", "1").output().await?.stdout)?;
        let is_style = |sequence: &str| sequence.trim_start_matches(|c| "[;0123456789".contains(c)).starts_with('m');
        assert!(text.contains("hot") && text.split('\u{1b}').skip(1).all(is_style), "{line}: {text:?}");
        assert!(!text.contains(['\u{7}', '\u{9b}', '\u{202e}']), "{line}: {text:?}");
    }
    assert!(!person.runs("status").await?.contains('\u{1b}'), "a pipe gets no colour");
    Ok(())
}

async fn a_stuck_rollout_names_the_pod_and_the_budget(person: &Person<'_>) -> Result<()> {
    let cluster = person.cluster;
    cluster.run_replica("etcd", "gpu-1").await?;
    cluster.kubectl("create poddisruptionbudget quorum --selector=app=etcd --min-available=1").await?;
    let has_counted = |it: &Object| it["status"]["currentHealthy"] == 1;
    cluster.until_object(Kind::DISRUPTION_BUDGET, "quorum", "has counted", has_counted).await?;
    let spec = json!({"nodeSelectors": manifests::nodes(&["gpu-1", "gpu-2"]), "packages": {"driver": rebooting_package("driver")}});
    let rollout = object(Kind::NODE_WRIGHT, "driver", spec);
    cluster.file("driver", &rollout)?;
    person.reads("plan -f driver.yaml", &["PodDisruptionBudget quorum allows no disruption now"]).await?;

    cluster.apply(&rollout).await?;
    let held = ["rollout/driver has held it since", "quorum", "kubectl -n default delete pod etcd"];
    person.reads("why gpu-1", &held).await?;
    let waiting = ["FleetPolicy default has 2 out, and allows 2", "gpu-1: rollout/driver", "gpu-4: incident/"];
    person.reads("why gpu-2", &waiting).await?;
    person.reads("reboot gpu-2 --dry-run", &["rollout/driver may start once it is cordoned"]).await?;
    let (code, text) = person.tries("nodewright update-state driver driver 1.0.0 config complete --add=1 -y").await?;
    assert!(code != Some(0) && text.contains("--add needs --node"), "{text}");
    person.reads("status", &["(2 out of service)", "2/2 allowed", "0/2", "default/etcd", "NEEDS A PERSON"]).await?;
    let answers: Value = serde_json::from_str(&person.runs("why -l kubernetes.io/hostname=gpu-3 -o json").await?)?;
    assert_eq!((&answers[0]["state"], &answers[1]), (&json!("inService"), &Value::Null));
    let answer: Value = serde_json::from_str(&person.runs("why gpu-1 -o json").await?)?;
    assert_eq!(json!([answer["state"], answer["out"], answer["cause"]]), json!(["draining", true, "rollout"]));
    Ok(())
}

async fn errors_say_what_to_do(person: &Person<'_>) -> Result<()> {
    let stranger = Person { kubeconfig: person.cluster.identity("stranger", "people")?.kubeconfig, ..*person };
    let cases = [
        (person, "why gpu-9", "there is no node gpu-9"),
        (person, "history gpu-9", "there is no node gpu-9"),
        (person, "status -l rack=none", "no node has"),
        (person, "status --context other", "kubectl config get-contexts"),
        (person, "plan -f absent.yaml", "cannot read absent.yaml"),
        (&stranger, "status", "ask for the ClusterRole haulout-viewer"),
    ];
    for (person, line, remedy) in cases {
        let (code, text) = person.tries(line).await?;
        assert!(code == Some(1) && text.contains(remedy), "{line}: {code:?} {text}");
    }
    Ok(())
}
