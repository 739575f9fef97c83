//! Streams files to a server by HTTP PUT.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
use reqwest::{Url, redirect};

use crate::host::Host;
use crate::say;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(120);

/// The URL of one collection's folder. No message quotes it, since it may hold a key.
pub struct Destination(Url);

impl Destination {
    pub fn new(base: &str, node: &str, time: &str) -> Result<Self> {
        let url = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self(below(&url.context("--upload-url must be a URL that starts with http:// or https://")?, &[node, time])))
    }

    pub fn put(&self, host: &Host, path: &Path) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let file = fs_err::File::open(path)?.into_parts().0;
        // Only the container's resolver knows the cluster's Services.
        let sent = host.in_container(|| put(below(&self.0, &[&name]), file))?;
        sent.with_context(|| format!("cannot upload {name}"))?;
        say(format_args!("uploaded {name}"));
        Ok(())
    }
}

fn below(url: &Url, segments: &[&str]) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

fn put(url: Url, file: File) -> Result<()> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect could turn the PUT into a GET, whose success says nothing.
    let mut client =
        Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).redirect(redirect::Policy::none());
    if url.scheme() == "http" {
        // Plain HTTP must work in an image that has no certificates.
        client = client.tls_certs_only([]);
    }
    let status = client.build()?.put(url).body(file).send().map_err(reqwest::Error::without_url)?.status();
    ensure!(status.is_success(), "the server answered {status}");
    Ok(())
}
