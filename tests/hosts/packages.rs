//! The example packages, with their rollouts as published.

use anyhow::{Context, Result, bail};
use haulout_sandbox::Event::*;
use haulout_sandbox::{Kind, manifests, repository};
use serde_json::json;
use tokio::process::Command;

use crate::harness::{NODES, on_cluster};
use crate::images;

#[test]
#[ignore = "needs root"]
fn a_package_writes_a_host_file_beside_a_running_job() -> Result<()> {
    on_cluster(async |cluster| {
        cluster.run_job("training", "gpu-1").await?;
        for host in cluster.hosts() {
            host.run("sysctl net.core.somaxconn=128").await?;
        }
        cluster.roll_out(&cluster.example("sysctl").await?).await?;

        for host in cluster.hosts() {
            let file = host.run("cat /etc/sysctl.d/90-sysctl_sysctl.conf").await?;
            assert!(file.contains("net.core.somaxconn = 8192"), "{file}");
            assert_eq!(host.run("sysctl -n net.core.somaxconn").await?, "8192");
        }
        let mut plugin = Command::new(images::BINARY);
        plugin.env("KUBECONFIG", cluster.kubeconfig());
        plugin
            .args("nodewright package logs sysctl --skyhook sysctl --node gpu-1 --stage config -f --tail 1".split(' '));
        let printed = String::from_utf8(plugin.output().await?.stdout)?;
        let [heading, last, _, _] = printed.lines().collect::<Vec<_>>()[..] else { bail!("it printed {printed}") };
        assert!(heading.ends_with("Container: sysctl-config [Completed], Node: gpu-1 <=="), "{printed}");
        assert_eq!(cluster.logs("gpu-1", "sysctl-config").await?.lines().last(), Some(last));
        cluster.history().await?.ensure_none(&[Cordoned, Terminating("training")])
    })
}

#[test]
#[ignore = "needs root"]
fn an_edit_of_the_config_reaches_the_host_and_one_by_hand_is_drift() -> Result<()> {
    on_cluster(async |cluster| {
        let mut rollout = cluster.example("sysctl").await?;
        rollout["metadata"]["name"] = "edited".into();
        cluster.roll_out(&rollout).await?;

        rollout["spec"]["packages"]["sysctl"]["configMap"]["sysctl.conf"] = "net.core.somaxconn = 512".into();
        cluster.roll_out(&rollout).await?;
        let value = async || cluster.host("gpu-1").run("sysctl -n net.core.somaxconn").await;
        assert_eq!(value().await?, "512");

        cluster.host("gpu-1").run("sysctl net.core.somaxconn=77").await?;
        let found = cluster.haulout("verify rollout/edited").await.err().context("it found no drift")?.to_string();
        assert!(found.contains("somaxconn is 77, not 512") && found.contains("1 of 2 nodes passed"), "{found}");
        assert_eq!(value().await?, "77");
        cluster.haulout("verify gpu-1 --reapply -y").await?;
        cluster.until("the value is put right", async || Ok(value().await? == "512")).await?;
        cluster.until_complete("edited").await?;
        cluster.history().await?.ensure_none(&[Cordoned])
    })
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_is_told_both_versions_and_an_uninstall_removes_the_file() -> Result<()> {
    const DROP_IN: &str = "/etc/sysctl.d/90-upgraded_sysctl.conf";
    on_cluster(async |cluster| {
        let mut rollout = cluster.example("sysctl").await?;
        rollout["metadata"]["name"] = "upgraded".into();
        cluster.roll_out(&rollout).await?;
        let installed = cluster.timeline().await?.revision();

        let package = &mut rollout["spec"]["packages"]["sysctl"];
        package["version"] = "1.1.0".into();
        package["configMap"]["sysctl.conf"] = "net.core.somaxconn = 1024".into();
        images::load_variant(cluster, package, |config| config.replace("1.0.0", "1.1.0")).await?;
        cluster.roll_out(&rollout).await?;
        for node in NODES {
            let output = cluster.logs(node, "sysctl-upgrade").await?;
            assert!(output.contains("upgrading from 1.0.0 to 1.1.0"), "{output}");
            assert_eq!(cluster.host(node).run(&format!("cat {DROP_IN}")).await?, "net.core.somaxconn = 1024");
        }

        rollout["spec"]["packages"]["sysctl"]["uninstall"]["apply"] = true.into();
        cluster.roll_out(&rollout).await?;
        for host in cluster.hosts() {
            host.run(&format!("test ! -e {DROP_IN}")).await?;
        }
        cluster.history().await?.since(installed).ensure_none(&[Cordoned, Started("sysctl-apply")])
    })
}

#[test]
#[ignore = "needs root"]
fn a_rollback_restores_what_a_run_once_step_wrote() -> Result<()> {
    on_cluster(async |cluster| {
        let folder = cluster.folder().join("run-once");
        std::fs::create_dir_all(folder.join("skyhook_dir"))?;
        std::fs::copy(repository("examples/sysctl/Dockerfile"), folder.join("Dockerfile"))?;
        for (version, exit, status) in [("1.0.0", 0, "complete"), ("2.0.0", 1, "erroring")] {
            let steps = json!([{
                "name": "write", "path": "write.sh", "arguments": [], "returncodes": [0], "on_host": true,
                "idempotence": false, "upgrade_step": false,
            }]);
            let mut config = json!({
                "schema_version": "v1", "package_name": "once", "package_version": version, "expected_config_files": [],
                "modes": {"apply": steps, "apply-check": steps, "upgrade": steps, "upgrade-check": steps},
            });
            let script = format!("#!/bin/sh\necho {version} >/etc/once\nexit {exit}\n");
            for check in ["apply-check", "upgrade-check"] {
                config["modes"][check][0]["path"] = "check.sh".into();
            }
            std::fs::write(folder.join("config.json"), config.to_string())?;
            std::fs::write(folder.join("skyhook_dir/write.sh"), script)?;
            std::fs::write(folder.join("skyhook_dir/check.sh"), "#!/bin/sh\ntest -s /etc/once\n")?;
            let package = json!({"image": "localhost/once", "version": version});
            images::load_package(cluster, &package, &folder).await?;
            let spec = json!({"nodeSelectors": manifests::nodes(&["gpu-1"]), "packages": {"once": package}});
            cluster.apply_spec(Kind::NODE_WRIGHT, "once", spec).await?;
            cluster.until_rollout(Kind::NODE_WRIGHT, "once", status).await?;
            assert_eq!(cluster.host("gpu-1").run("cat /etc/once").await?, version);
        }
        cluster.haulout("rollback rollout/once -y").await?;
        cluster.until_rollout(Kind::NODE_WRIGHT, "once", "complete").await?;
        assert_eq!(cluster.host("gpu-1").run("cat /etc/once").await?, "1.0.0");
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_service_is_restarted_after_the_drain_and_with_no_reboot() -> Result<()> {
    const INVOCATION: &str = "systemctl show --property=InvocationID containerd";
    on_cluster(async |cluster| {
        let mut before = Vec::new();
        for host in cluster.hosts() {
            cluster.run_job(&format!("job-{}", host.name()), host.name()).await?;
            before.push(host.run(INVOCATION).await?);
        }
        cluster.roll_out(&cluster.example("service-restart").await?).await?;

        let history = cluster.history().await?;
        for (host, before) in cluster.hosts().iter().zip(before) {
            assert_ne!(host.run(INVOCATION).await?, before);
            assert_eq!(host.run("systemctl show --property=LimitMEMLOCK containerd").await?, "LimitMEMLOCK=infinity");
            let job = format!("job-{}", host.name());
            history.on(host.name()).ensure_order(&[Cordoned, Gone(&job), Started("interrupt"), Uncordoned])?;
        }
        assert_eq!(cluster.reboots().await?, [0, 0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_mode_switch_finds_the_gpu_idle_and_reboots_each_node_once_the_leaders_last() -> Result<()> {
    on_cluster(async |cluster| {
        for host in cluster.hosts() {
            cluster.run_job(&format!("job-{}", host.name()), host.name()).await?;
            assert_ne!(host.run("nvidia-smi --query-compute-apps=pid --format=csv,noheader").await?, "");
        }
        let rollout = cluster.example("gpu-mode").await?;
        let leaders_node = cluster.leaders_node().await?;
        cluster.roll_out(&rollout).await?;
        cluster.until_haulout_is_ready().await?;
        cluster.settle().await?;

        let history = cluster.history().await?;
        assert_eq!(cluster.reboots().await?, [1, 1]);
        assert_eq!(history.most_cordoned(), 1);
        assert_ne!(history.first(Cordoned).map(|entry| &entry.node), Some(&leaders_node));
        for node in NODES {
            let job = &*format!("job-{node}");
            let order = [Cordoned, Evicted(job), Gone(job), Started("gpu-mode-apply"), Rebooted, Uncordoned];
            history.on(node).ensure_order(&order)?;
            let output = cluster.logs(node, "gpu-mode-apply").await?;
            assert!(output.contains("no process is using the GPUs"), "{output}");
            let mode = cluster.host(node).run("nvidia-smi --query-gpu=mig.mode.current --format=csv,noheader").await?;
            assert_eq!(mode, "Enabled");
        }
        Ok(())
    })
}
