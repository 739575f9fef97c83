//! What the clients of all sinks share: secrets, certificates and deadlines.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Certificate;
use rustls::crypto::CryptoProvider;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SECRET_BYTES: u64 = 64 * 1024;

/// Must precede the first TLS client. A provider that the process has already chosen stays.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
    let ring = rustls::crypto::ring::default_provider();
    ring.clone().install_default().err().unwrap_or_else(|| Arc::new(ring))
}

/// Callers read the file at each use, so that a rotated Secret needs no restart.
pub fn secret(path: &Path) -> Result<String> {
    let mut text = String::new();
    let length = fs_err::File::open(path)?.take(MAX_SECRET_BYTES + 1).read_to_string(&mut text)?;
    ensure!(length as u64 <= MAX_SECRET_BYTES, "{} is larger than 64 KiB; name the secret's own file", path.display());
    ensure!(!text.trim().is_empty(), "{} is empty; fill in the Secret that is mounted there", path.display());
    Ok(text.trim().to_owned())
}

/// The only certificates to trust, or `None` for the system's. Plain HTTP must work on a system that has none.
pub fn roots(ca_file: Option<&Path>, uses_tls: bool) -> Result<Option<Vec<Certificate>>> {
    crypto_provider();
    let Some(path) = ca_file else { return Ok((!uses_tls).then(Vec::new)) };
    let certificates = Certificate::from_pem_bundle(&fs_err::read(path)?).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(Some(certificates))
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// The start of an answer's body.
pub async fn read_up_to(mut response: reqwest::Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk[..chunk.len().min(limit - body.len())]);
    }
    Ok(body)
}

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, work).await.ok().with_context(|| format!("{what} took over 30 s"))
}
