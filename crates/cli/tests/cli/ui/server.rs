//! Who is answered, and with what. These need no browser.

use std::sync::Arc;

use anyhow::{Context, Result};
use haulout_cli::view::State;
use haulout_cli::web::{ANY_PORT, Server};
use reqwest::{Method, Response, StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::ui::fleets;
use crate::ui::site::{self, Site, client};

const PATHS: [&str; 7] =
    ["", "main.js", "updates", "timeline/gpu-3", "workload/job%2Fa%2Fb", "offenders/day", "nodes-out/month"];

#[tokio::test]
async fn an_address_off_loopback_is_refused_with_a_remedy() -> Result<()> {
    for address in ["0.0.0.0:9000", "[::]:9000"] {
        let error = Server::bind(address.parse()?).await.err().context("it listened")?.to_string();
        assert!(error.contains("not a loopback address") && error.contains("ssh -L 9000:127.0.0.1:9000"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn only_a_get_with_the_token_and_a_loopback_host_is_answered() -> Result<()> {
    let (site, other, client) = (Site::start(fleets::twelve()).await?, Server::bind(ANY_PORT).await?, client()?);
    let (url, others_token) = (Url::parse(&site.url)?, Url::parse(&other.url())?.path().to_owned());
    let status = async |method: Method, url: Url, host: &str| {
        let response = client.request(method, url).header("host", host).send().await?;
        let policy = response.headers()["content-security-policy"].to_str()?;
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(response.headers()["referrer-policy"], "no-referrer");
        anyhow::Ok(response.status())
    };
    for path in PATHS {
        for host in [url.authority(), "LocalHost:8080", "[::1]:8080", "localhost"] {
            assert_eq!(status(Method::GET, url.join(path)?, host).await?, StatusCode::OK, "{host} {path}");
        }
        for host in ["fleet.invalid", "localhost.invalid", "127.0.0.1.invalid:80", ""] {
            assert_eq!(status(Method::GET, url.join(path)?, host).await?, StatusCode::FORBIDDEN, "{host} {path}");
        }
        for prefix in ["/", &others_token, &format!("{}/", &url.path()[..32])] {
            let url = url.join(prefix)?.join(path)?;
            assert_eq!(status(Method::GET, url, "localhost").await?, StatusCode::FORBIDDEN, "{prefix}{path}");
        }
        for method in [Method::POST, Method::PUT, Method::DELETE, Method::OPTIONS, Method::HEAD] {
            assert_eq!(status(method, url.join(path)?, "localhost").await?, StatusCode::METHOD_NOT_ALLOWED);
        }
    }
    assert_eq!(status(Method::GET, url.join("nothing")?, "localhost").await?, StatusCode::NOT_FOUND);
    for path in ["workload/nothing", "offenders/year", "nodes-out/1"] {
        assert_eq!(status(Method::GET, url.join(path)?, "localhost").await?, StatusCode::BAD_REQUEST, "{path}");
    }
    assert_eq!(*client.get(site.url.trim_end_matches('/')).send().await?.url(), url);
    Ok(())
}

/// The next update that is no mere heartbeat.
async fn next_update(stream: &mut Response, buffer: &mut Vec<u8>) -> Result<Value> {
    loop {
        while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
            let line = String::from_utf8(buffer.drain(..=end).collect())?;
            if let Some(data) = line.trim_end().strip_prefix("data: ").filter(|data| *data != "{}") {
                return Ok(serde_json::from_str(data)?);
            }
        }
        buffer.extend(stream.chunk().await?.context("the stream ended")?);
    }
}

#[tokio::test]
async fn after_the_first_update_only_what_changed_is_sent() -> Result<()> {
    let site = Site::start(fleets::twelve()).await?;
    let (mut stream, mut buffer) = (client()?.get(format!("{}updates", site.url)).send().await?, Vec::new());
    let first = next_update(&mut stream, &mut buffer).await?;
    assert_eq!(first["nodes"].as_array().map(Vec::len), Some(12));
    assert_eq!(first["states"][10], json!(["needsPerson", "stuck"]));

    let held = fleets::node(1, 1, State::Held);
    site.edit(|view| {
        *fleets::node_mut(view, "gpu-1") = held.clone();
        view.nodes.retain(|node| node.name != "gpu-2");
        view.leader = None;
    });
    let expected = json!({"leader": null, "nodes": [held], "gone": ["gpu-2"]});
    assert_eq!(next_update(&mut stream, &mut buffer).await?, expected);
    Ok(())
}

#[tokio::test]
async fn the_server_ends_rather_than_show_a_view_that_nothing_updates() -> Result<()> {
    let (_, views) = watch::channel(Arc::new(fleets::twelve()));
    let error = Server::bind(ANY_PORT).await?.serve(site::source(views)).await.err().context("it did not fail")?;
    assert_eq!(error.to_string(), "the view of the cluster has ended");
    Ok(())
}
