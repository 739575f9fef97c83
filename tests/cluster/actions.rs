//! The commands that act, and `doctor`: the real binary as the real kubectl's plugin, under the chart's roles.

mod doctor;
mod faults;
pub mod person;
mod rma;

use anyhow::Result;
use haulout_sandbox::manifests::{object, rebooting_package};
use haulout_sandbox::{Event, Kind, Object};
use serde_json::json;

use self::person::Person;
use crate::chart::CHART;
use crate::harness::{Cluster, P};

#[tokio::test]
async fn a_person_on_call_acts_on_nodes_and_finds_what_is_wrong() -> Result<()> {
    let mut cluster = Cluster::with_agents(9).await?;
    // The chart's pods are only simulated. Its roles, its Deployment and its DaemonSet are what count.
    let place = |part| format!(r"--set={part}.nodeSelector.kubernetes\.io/hostname=gpu-8");
    let settings = ["--skip-crds", "--set=responder.policies={fragile}", &place("operator"), &place("agent")];
    cluster.helm(&[&["install", "haulout", CHART, "--namespace=haulout"][..], &settings[..]].concat()).await?;
    let person = Person::with_role(&cluster, "responder").await?;
    // Each command lists the cluster. Eight at once would starve the operator of its API server.
    let nodes = async {
        holds(&cluster, &person).await?;
        reboots(&cluster, &person).await?;
        rollouts(&cluster, &person).await?;
        nothing_changes_without_consent_and_rights(&cluster, &person).await
    };
    let faults = async {
        faults::a_false_alarm_is_cancelled_and_cleared(&cluster, &person).await?;
        faults::a_taint_is_cancelled(&cluster, &person).await?;
        faults::a_fault_is_raised_by_hand(&cluster, &person).await?;
        faults::a_breaker_is_reset(&cluster, &person).await?;
        rma::a_machine_is_parked_and_brought_back(&cluster, &person).await
    };
    tokio::try_join!(nodes, faults)?;
    completes(&cluster, &person).await?;
    doctor::finds_each_trouble(&mut cluster, &person).await
}

async fn holds(cluster: &Cluster, person: &Person) -> Result<()> {
    cluster.run_workload("spared", "gpu-1").await?;
    let first = person.run("hold node/GPU-1 --reason cable --for 4h").await?;
    first.prints("nodehold/gpu-1 created\n").tells("keeps its pods");
    cluster.until_in_phase(Kind::NODE_HOLD, "gpu-1", "Held").await?;
    let hold = person.run("hold gpu-1 --reason switch -o json").await?.tells("takes the place of").json()?;
    assert_eq!(hold["spec"], json!({"nodeName": "gpu-1", "reason": "switch", "drain": "None", "allowWork": false}));
    person.run("hold gpu-1 --reason switch").await?.shows("nodehold/gpu-1 unchanged");

    person.run("cancel gpu-1 -y").await?.prints("node/gpu-1 uncordoned\n").tells("cancels nodehold/gpu-1");
    cluster.until_in_phase(Kind::NODE_HOLD, "gpu-1", "Cancelled").await?;
    cluster.history("gpu-1").await?.ensure_none(&[Event::Terminating("spared")])?;
    let again = person.answer("hold -l kubernetes.io/hostname=gpu-1 --reason again --drain Evict", "Y\r\n").await?;
    again.prints("nodehold/gpu-1 created\n").tells("pods are evicted").tells("Hold node/gpu-1? [y/N]");
    cluster.until_in_phase(Kind::NODE_HOLD, "gpu-1", "Held").await?;
    cluster.until_event("gpu-1", Event::Evicted("spared")).await?;

    cluster.apply_spec(Kind::NODE_HOLD, "theirs", json!({"nodeName": "gpu-1", "reason": "fans"})).await?;
    person.run("release gpu-1").await?.prints("nodehold/gpu-1 deleted\nnodehold/theirs deleted\n");
    cluster.until_node("gpu-1", "returns", |node| !node.is_cordoned()).await?;
    person.run("release gpu-1").await?.prints("node/gpu-1 unchanged: it has no hold\n");
    person.run("cancel gpu-1").await?.shows("nothing to cancel");
    // show-04
    let told = ["a hold: cable (by responder)", "cancels every claim (by responder)", "released (by responder)"];
    cluster.until_told("history gpu-1", &told).await?;

    cluster.kubectl("cordon gpu-1").await?;
    person.run("cancel gpu-1").await?.shows("the cordon is somebody else's");
    person.run("hold gpu-1 --reason shared").await?.shows("created");
    cluster.until_in_phase(Kind::NODE_HOLD, "gpu-1", "Held").await?;
    person.run("cancel gpu-1 -y").await?.fails("the cordon is somebody else's");
    person.run("release gpu-1").await?.shows("deleted").tells("somebody else cordoned it");
    assert!(cluster.get(Kind::NODE, "gpu-1").await?.is_cordoned());
    Ok(())
}

async fn reboots(cluster: &Cluster, person: &Person) -> Result<()> {
    cluster.govern("patient", &["gpu-4"], json!({})).await?;
    cluster.run_workload("training", "gpu-4").await?;
    let late = person.run("reboot gpu-4 -y --wait --timeout 1s").await?;
    late.fails("these go on").tells("FleetPolicy patient has room").tells("pods are waited for, without limit");
    // A second asking joins the first, and learns of its cancelling.
    let (_stdin, waiting) = person.start("reboot gpu-4 --wait", "default/training").await?;
    person.run("cancel gpu-4 -y").await?.shows("uncordoned").tells("cancels rebootnode/reboot-gpu-4-");
    waiting.await?.fails("withdrawn");
    assert_eq!(cluster.about(Kind::REBOOT_NODE, "gpu-4").await?.len(), 1);
    cluster.history("gpu-4").await?.ensure_none(&[Event::Rebooted])?;

    cluster.govern("patient", &["gpu-4"], json!({"repair": {"disabledKinds": ["RebootNode"]}})).await?;
    person.run("reboot gpu-4 -y").await?.fails("disabledKinds has RebootNode");
    cluster.govern("patient", &["gpu-4"], json!({"drain": {"mode": "Immediate"}})).await?;
    person.run("reboot gpu-4 -y --wait").await?.tells("pods are evicted").shows("created\nnode/gpu-4 rebooted\n");
    cluster.until_event("gpu-4", Event::Rebooted).await?;
    let history = cluster.history("gpu-4").await?;
    assert_eq!(history.count(Event::Rebooted), 1);
    history.ensure_order(&[Event::Evicted("training"), Event::Rebooted])
}

async fn rollouts(cluster: &Cluster, person: &Person) -> Result<()> {
    cluster.run_workload("guarded", "gpu-6").await?;
    let spec = json!({
        "nodeSelectors": haulout_sandbox::manifests::nodes(&["gpu-6"]),
        "podNonInterruptLabels": {"matchLabels": {"app": "guarded"}},
        "packages": {"driver": rebooting_package("driver")},
    });
    let mut rollout = object(Kind::NODE_WRIGHT, "driver", spec);
    rollout["metadata"]["annotations"] = json!({format!("{P}/pause"): "true"});
    cluster.apply(&rollout).await?;
    person.run("resume gpu-6").await?.shows("nothing on it waits to be resumed").shows("the rollout is paused");
    person.run("resume rollout/nothing").await?.fails("there is no rollout nothing");
    person.run("resume rollout/driver -y").await?.prints("nodewright/driver resumed\n").tells("on 1 node: gpu-6");
    cluster.until_event("gpu-6", Event::Cordoned).await?;

    person.run("cancel gpu-6 -y").await?.shows("uncordoned").tells("cancels rollout/driver on it");
    let is_cancelled = |node: &Object| node.annotation("haulout.dev/record").is_some_and(|it| it.contains("cancelled"));
    cluster.until_node("gpu-6", "is cancelled", is_cancelled).await?;
    person.run("resume rollout/driver").await?.shows("it is not paused; it is cancelled on gpu-6");
    cluster.kubectl("delete pod guarded").await?;
    person.run("resume gpu-6 -y").await?.prints("node/gpu-6 resumed\n").tells("rollout/driver goes on");
    cluster.until_complete("driver").await.map(drop)
}

async fn nothing_changes_without_consent_and_rights(cluster: &Cluster, person: &Person) -> Result<()> {
    person.answer("reboot gpu-8", "n\n").await?.fails("nothing was changed").tells("Reboot node/gpu-8? [y/N]");
    person.run("reboot gpu-8").await?.fails("nobody answered").tells("a tenth go at a time");
    person.run("reboot gpu-8 gpu-88 -y").await?.fails("there is no node gpu-88");
    person.run("reboot -y --selector=").await?.fails("the selector is empty");
    person.run("hold gpu-8 --reason late --until 2020-01-01T00:00Z").await?.fails("give a later time");
    person.run("report gpu-8 --message x --action RESTART -y").await?.fails("choose one of NONE,");

    // The audit log has every write that a member of this group attempts.
    let audited = Person::new(cluster, "audited", "haulout-agents")?;
    for action in ["reboot gpu-8 --wait", "hold gpu-8 --reason x", "report gpu-8 --message x"] {
        audited.run(&format!("{action} --dry-run")).await?.shows("created (dry run)\n");
        person.run(&format!("{action} --dry-run=server")).await?.shows("created (server dry run)\n");
    }
    audited.run("reboot gpu-8 --dry-run=client -o yaml").await?.shows("kind: RebootNode");
    // Asking who one is stores nothing.
    assert!(cluster.agent_writes()?.iter().all(|it| it.user != "audited" || it.resource == "selfsubjectreviews"));

    let viewer = Person::with_role(cluster, "viewer").await?;
    let refused = viewer.run("reboot gpu-8").await?.fails("ask for the role haulout-responder");
    assert!(!refused.stderr.contains("[y/N]"), "{refused:?}");
    Person::new(cluster, "stranger", "strangers")?.run("reboot gpu-8 -y").await?.fails("you may not list");

    assert_eq!(cluster.about(Kind::REBOOT_NODE, "gpu-8").await?, []);
    assert_eq!(cluster.about(Kind::NODE_HOLD, "gpu-8").await?, []);
    assert!(cluster.list(Kind::MAINTENANCE_REQUEST).await?.iter().all(|request| !request.name().contains("gpu-8")));
    cluster.history("gpu-8").await?.ensure_none(&[Event::Cordoned])
}

async fn completes(cluster: &Cluster, person: &Person) -> Result<()> {
    person.run("breaker reset --help").await?.shows("Usage: kubectl haulout breaker reset");
    for shell in ["bash", "zsh", "fish"] {
        person.run(&format!("completion {shell}")).await?.shows("allow-work").shows("kubeconfig");
    }
    person.complete("rel").await?.shows("release\tEnd the holds");
    person.complete("hold --allow").await?.shows("--allow-work\t");
    person.complete("hold gpu-1 --drain e").await?.prints("evict\n:4\n");
    // It gives up on an API server that is slow.
    let offers_node = async || Ok(person.complete("cancel gpu-3").await?.stdout == "gpu-3\n:4\n");
    cluster.until("a node's name is completed", offers_node).await
}
