//! `haulout ui` on a real cluster. What the page does in a browser is tested in `crates/cli`.

use std::process::Stdio;

use anyhow::{Context, Result};
use haulout_sandbox::Kind;
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::Cluster;

/// The running command, and the address that it printed.
async fn start(cluster: &Cluster, arguments: &[&str]) -> Result<(Child, Url)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_haulout"));
    command.arg("ui").args(arguments).env_clear().env("KUBECONFIG", cluster.kubeconfig());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    match BufReader::new(child.stdout.take().context("stdout is piped")?).lines().next_line().await? {
        Some(line) => Ok((child, line.parse()?)),
        None => anyhow::bail!("haulout ui ended: {}", String::from_utf8_lossy(&child.wait_with_output().await?.stderr)),
    }
}

/// What a page is sent first.
async fn fleet(client: &Client, url: &Url) -> Result<Value> {
    let (mut stream, mut bytes) = (client.get(url.join("updates")?).send().await?, Vec::new());
    while !bytes.contains(&b'\n') {
        bytes.extend(stream.chunk().await?.context("the stream ended")?);
    }
    let line = str::from_utf8(&bytes)?.lines().next().and_then(|line| line.strip_prefix("data: "));
    Ok(serde_json::from_str(line.context("that is no event")?)?)
}

/// It needs a settled cluster with one node, which is cordoned for an incident.
pub async fn the_page_serves_the_fleet(cluster: &Cluster) -> Result<()> {
    let incident = cluster.list(Kind::INCIDENT).await?.pop().context("no incident is open")?;
    let (name, message) = (incident.text("/spec/nodeName"), incident.text("/status/message"));
    let (_ui, url) = start(cluster, &["--rack-label", "kubernetes.io/hostname"]).await?;
    let client = Client::builder().no_proxy().build()?;
    assert!(client.get(url.clone()).send().await?.text().await?.contains("<title>Haulout</title>"));
    assert_eq!(client.get(url.join("/updates")?).send().await?.status(), StatusCode::FORBIDDEN);

    let fleet = fleet(&client, &url).await?;
    let node = &fleet["nodes"][0];
    assert_eq!(fleet["incidents"][0]["name"], incident.name());
    assert_eq!([&node["name"], &node["rack"], &node["cordon"]], [name, name, "ours"]);
    let flag = format!(" --context {}", fleet["cluster"]["context"].as_str().context("it names no cluster")?);
    let shown = node["claims"][0]["message"].as_str().unwrap_or_default();
    assert_eq!(shown.replace(&flag, ""), message, "it has the leader's own words");
    assert!(shown.contains(&format!("`kubectl uncordon {name}{flag}`")), "{shown}");
    let read = async |path: &str| anyhow::Ok(client.get(url.join(path)?).send().await?.json::<Value>().await?);
    assert_eq!(read("offenders/day").await?[0]["node"], name);
    assert!(read("nodes-out/day").await?["means"]["fault"].as_f64() > Some(0.0));
    assert_eq!(read("workload/job%2Fdefault%2Fweb").await?["nodes"][0], name);
    let timeline = client.get(url.join(&format!("timeline/{name}"))?).send().await?.text().await?;
    assert!(timeline.contains("GPU has fallen off the bus"), "{timeline}");

    let error = start(cluster, &["--rack-label", "example.com/rack"]).await.err().context("it started")?;
    assert!(error.to_string().contains("no node has the label"), "{error}");
    Ok(())
}
