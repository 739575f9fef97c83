//! The database's URL. The driver knows neither libpq's `verify-*` modes nor `sslrootcert`, so they are read here.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::Trust;
use crate::transport::{self, CONNECT_TIMEOUT};

pub fn read(file: &Path) -> Result<(Config, MakeRustlsConnect)> {
    // No error may quote the URL, which holds a password.
    let (config, trust) =
        parse(&transport::secret(file)?).with_context(|| format!("fix the URL in {}", file.display()))?;
    Ok((config, trust.connector()?))
}

fn parse(url: &str) -> Result<(Config, Trust)> {
    ensure!(url.starts_with("postgresql://") || url.starts_with("postgres://"), "it must start with postgresql://");
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut root, mut others) = (None, None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value),
            Some(("sslrootcert", value)) => root = Some(decode(value)?),
            _ => others.push(parameter),
        }
    }
    let mut config: Config = format!("{base}?{}", others.join("&")).parse()?;
    ensure!(!config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty(), "it names no host");
    // Unlike libpq's default, ours does not give the password to whoever answers.
    let is_local = |host: &Host| if let Host::Tcp(name) = host { transport::is_loopback(name) } else { true };
    let is_local = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(|it| it.is_loopback());
    let mode = mode.or((!is_local).then_some("verify-full"));
    let (mode, trust) = match (mode, root.as_deref()) {
        (Some("disable"), _) => (SslMode::Disable, Trust::Anyone),
        (None | Some("verify-full"), Some("system")) | (Some("verify-full"), None) => (SslMode::Require, Trust::System),
        (Some(_), Some("system")) => bail!("sslrootcert=system needs sslmode=verify-full"),
        (None | Some("prefer"), None) => (SslMode::Prefer, Trust::Anyone),
        (None | Some("prefer"), Some(root)) => (SslMode::Prefer, Trust::Issuer(root.into())),
        (Some("require"), None) => (SslMode::Require, Trust::Anyone),
        (Some("require" | "verify-ca"), Some(root)) => (SslMode::Require, Trust::Issuer(root.into())),
        (Some("verify-ca"), None) => bail!("sslmode=verify-ca needs sslrootcert"),
        (Some("verify-full"), Some(root)) => (SslMode::Require, Trust::IssuerAndName(root.into())),
        (Some(_), _) => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
    };
    config.ssl_mode(mode);
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("haulout");
    }
    Ok((config, trust))
}

/// Undoes percent-encoding. Unlike in a form, a plus stays a plus.
fn decode(value: &str) -> Result<String> {
    let url = Url::parse(&format!("decode:?={}", value.replace('+', "%2B")))?;
    Ok(url.query_pairs().map(|(_, value)| value).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priv_09_sslmode_means_what_it_means_to_libpq_and_defaults_to_verifying() {
        let read = |query: &str| {
            let (config, trust) = parse(&format!("postgresql://me@one,two/history?{query}")).unwrap();
            (config.get_ssl_mode(), trust)
        };
        assert_eq!(read(""), (SslMode::Require, Trust::System));
        assert_eq!(read("sslrootcert=/ca"), (SslMode::Require, Trust::IssuerAndName("/ca".into())));
        assert_eq!(read("sslmode=prefer"), (SslMode::Prefer, Trust::Anyone));
        assert_eq!(parse("postgresql://127.0.0.1/history").unwrap().0.get_ssl_mode(), SslMode::Prefer);
        assert_eq!(read("sslmode=require&application_name=x"), (SslMode::Require, Trust::Anyone));
        assert_eq!(read("sslmode=require&sslrootcert=%2Fa+b"), (SslMode::Require, Trust::Issuer("/a+b".into())));
        assert_eq!(read("sslrootcert=system"), (SslMode::Require, Trust::System));
        assert_eq!(read("sslmode=verify-full"), (SslMode::Require, Trust::System));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        let queries = ["sslmode=verify", "sslmode=verify-ca", "sslmode=require&sslrootcert=system", "sslmod=require"];
        let urls = queries.map(|query| format!("postgres://me:hunter2@db/history?{query}"));
        for url in urls.iter().map(String::as_str).chain(["password=hunter2", "postgres://me:hunter2@db:x/history"]) {
            assert!(!format!("{:#}", parse(url).unwrap_err()).contains("hunter2"));
        }
    }
}
