//! Fetching a host's collected logs from its kubelet, which serves `/var/log`, through the API server.
//!
//! The node chooses every name and size, and it is a faulty one.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::AsyncBufReadExt;
use haulout_api::keys;
use haulout_health::text::one_line;
use jiff::civil::DateTime;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::time::timeout;

/// The operator's default.
const LOG_ROOT: &str = "/var/log/skyhook";
const SILENCE: Duration = Duration::from_secs(5);
const LISTING_BYTES: u64 = 1 << 20;
const ALL_BYTES: u64 = 1 << 30;
/// As many as a host keeps.
const COLLECTIONS: usize = 5;
const FILES_EACH: usize = 16;

#[derive(Debug, Default)]
pub struct Fetched {
    /// Below the report's folder.
    pub files: Vec<String>,
    pub failures: Vec<String>,
}

/// Where on a host the collections are, by the flags of the operator in `namespace`.
pub async fn host_folder(client: &Client, namespace: &str) -> String {
    let ours = ListParams::default().labels(&format!("{}={}", keys::APP_NAME, keys::HAULOUT));
    let listed = timeout(SILENCE, Api::<Deployment>::namespaced(client.clone(), namespace).list(&ours)).await;
    let pods = listed.into_iter().flatten().flatten().filter_map(|it| it.spec?.template.spec);
    let mut arguments = pods.flat_map(|pod| pod.containers).flat_map(|it| it.args).flatten();
    let root = arguments.find_map(|it| it.strip_prefix("--log-root=").map(str::to_owned));
    format!("{}/diagnostics", root.as_deref().unwrap_or(LOG_ROOT).trim_end_matches('/'))
}

/// Whether it is one part of a path, in a URL and on any system.
fn is_plain(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// The links of a kubelet's listing. A folder's ends in a slash.
fn links(listing: &str) -> impl Iterator<Item = &str> {
    listing.split("href=\"").skip(1).filter_map(|rest| Some(rest.split_once('"')?.0))
}

/// Newest first.
fn collections(listing: &str) -> Vec<&str> {
    let folders = links(listing).filter_map(|link| link.strip_suffix('/'));
    let named = folders.filter(|name| is_plain(name) && DateTime::strptime("%Y%m%d-%H%M%S", name).is_ok());
    BTreeSet::from_iter(named).into_iter().rev().take(COLLECTIONS).collect()
}

fn files(listing: &str) -> Vec<&str> {
    BTreeSet::from_iter(links(listing).filter(|name| is_plain(name))).into_iter().take(FILES_EACH).collect()
}

/// Into `logs` in `folder`, which is new. Whatever it has by the end of `limit` stays.
pub async fn fetch(client: &Client, node: &str, host_folder: &str, folder: &Path, limit: Duration) -> Fetched {
    let mut fetched = Fetched::default();
    let Some(path) = host_folder.strip_prefix("/var/log/").filter(|path| path.split('/').all(is_plain)) else {
        fetched.failures.push("a kubelet serves only what is below /var/log".to_owned());
        return fetched;
    };
    let url = format!("/api/v1/nodes/{node}/proxy/logs/{path}");
    match timeout(limit, fetch_all(client, &url, folder, ALL_BYTES, &mut fetched)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => fetched.failures.push(format!("{error:#}")),
        Err(_) => fetched.failures.push(format!("fetching them took more than {} seconds", limit.as_secs())),
    }
    fetched
}

async fn fetch_all(client: &Client, url: &str, folder: &Path, mut room: u64, fetched: &mut Fetched) -> Result<()> {
    let list = async |url: String| {
        let (mut listing, mut room) = (Vec::new(), LISTING_BYTES);
        get(client, &url, &mut listing, &mut room).await.map(|()| String::from_utf8_lossy(&listing).into_owned())
    };
    for collection in collections(&list(format!("{url}/")).await?) {
        for name in files(&list(format!("{url}/{collection}/")).await?) {
            let parent = folder.join("logs").join(collection);
            let copy = async {
                std::fs::create_dir_all(&parent)?;
                // Half a file would pass for the whole, so it gets its name last.
                let mut file = tempfile::NamedTempFile::new_in(&parent)?;
                get(client, &format!("{url}/{collection}/{name}"), &mut file, &mut room).await?;
                anyhow::Ok(file.persist_noclobber(parent.join(name))?)
            };
            match copy.await {
                Ok(_) => fetched.files.push(format!("logs/{collection}/{name}")),
                Err(error) => fetched.failures.push(format!("{collection}/{name}: {error:#}")),
            }
        }
    }
    Ok(())
}

async fn get(client: &Client, url: &str, to: &mut impl Write, room: &mut u64) -> Result<()> {
    const SILENT: &str = "the kubelet does not answer";
    let request = axum::http::Request::get(url).body(Vec::new())?;
    let mut body = pin!(timeout(SILENCE, client.request_stream(request)).await.context(SILENT)?.map_err(explain)?);
    loop {
        let chunk = timeout(SILENCE, body.fill_buf()).await.context(SILENT)??;
        let length = chunk.len();
        if length == 0 {
            return Ok(());
        }
        ensure!(length as u64 <= *room, "it is larger than a report has room for");
        *room -= length as u64;
        to.write_all(chunk)?;
        body.consume_unpin(length);
    }
}

fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 403 => anyhow!("fetching them takes the right to get nodes/proxy"),
        kube::Error::Api(status) if status.code == 404 => anyhow!("the kubelet has none, or does not serve its logs"),
        kube::Error::Api(status) => anyhow!("the kubelet cannot be asked: {}", one_line(&status.message, 200)),
        error => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use axum::http::{StatusCode, Uri};

    use super::*;

    const URL: &str = "/api/v1/nodes/gpu-1/proxy/logs/skyhook/diagnostics";

    async fn kubelet(uri: Uri) -> (StatusCode, String) {
        let listing = |links: &[&str]| links.iter().map(|it| format!("<a href=\"{it}\">{it}</a>\n")).collect();
        let body = match uri.path().strip_prefix(URL) {
            Some("/") => listing(&["20260101-000000/", "../", "other/", "20260102-000000/"]),
            Some("/20260102-000000/") => listing(&["kernel.log", "../up", "/abs", "..", "a%2Fb", "C:x", "-f", "sub/"]),
            Some("/20260101-000000/") => listing(&["gone.log", "huge.gz"]),
            Some("/20260102-000000/kernel.log") => "Xid 79".to_owned(),
            Some("/20260101-000000/huge.gz") => "x".repeat(101),
            Some(_) => return (StatusCode::NOT_FOUND, String::new()),
            None => return (StatusCode::FORBIDDEN, String::new()),
        };
        (StatusCode::OK, body)
    }

    #[tokio::test]
    async fn only_whole_files_with_plain_names_are_kept_and_the_rest_is_told() -> Result<()> {
        #[expect(deprecated, reason = "ring needs only a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (listener, folder) = (tokio::net::TcpListener::bind("127.0.0.1:0").await?, tempfile::tempdir()?);
        let client = Client::try_from(kube::Config::new(format!("http://{}", listener.local_addr()?).parse()?))?;
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(kubelet)).into_future());

        let mut fetched = Fetched::default();
        fetch_all(&client, URL, folder.path(), 100, &mut fetched).await?;
        assert_eq!(fetched.files, ["logs/20260102-000000/kernel.log"]);
        assert_eq!(std::fs::read_to_string(folder.path().join(&fetched.files[0]))?, "Xid 79");
        assert!(matches!(&fetched.failures[..], [gone, huge] if gone.contains("has none") && huge.contains("larger")));
        assert_eq!(folder.path().join("logs/20260101-000000").read_dir()?.count(), 0);

        for (node, root, cause) in [("gpu-2", "/var/log/skyhook", "nodes/proxy"), ("gpu-1", "/opt/logs", "/var/log")] {
            let refused = fetch(&client, node, root, folder.path(), Duration::from_mins(1)).await;
            assert!(refused.files.is_empty() && refused.failures[0].contains(cause), "{refused:?}");
        }
        Ok(())
    }
}
