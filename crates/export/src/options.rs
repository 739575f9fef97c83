//! The operator's flags for history. Secrets come from files, since anyone who may read a pod sees its arguments.

use std::path::PathBuf;

use jiff::SignedDuration;
use reqwest::Url;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// POST each health event and each entry of history here as a CloudEvent.
    #[arg(long, value_name = "URL", value_parser = web_url, requires = "cluster_name")]
    pub cloudevents_url: Option<Url>,
    /// This cluster's name in notifications, CloudEvents and PostgreSQL rows.
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub cluster_name: Option<String>,
    /// Add to each CloudEvent's data.metadata. May be repeated.
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "cloudevents_url")]
    pub cloudevents_metadata: Vec<(String, String)>,
    /// Trust only these PEM certificates for the CloudEvents sink and its token endpoint.
    #[arg(long, value_name = "FILE", requires = "cloudevents_url")]
    pub cloudevents_ca_file: Option<PathBuf>,
    /// Get the CloudEvents sink's token here, by an OAuth2 client-credentials grant.
    #[arg(long, value_name = "URL", value_parser = web_url)]
    #[arg(requires_all = ["cloudevents_url", "cloudevents_client_id", "cloudevents_client_secret_file"])]
    pub cloudevents_token_url: Option<Url>,
    /// The OAuth2 client's ID.
    #[arg(long, value_name = "ID", requires = "cloudevents_token_url")]
    pub cloudevents_client_id: Option<String>,
    /// Holds the OAuth2 client's secret.
    #[arg(long, value_name = "FILE", requires = "cloudevents_token_url")]
    pub cloudevents_client_secret_file: Option<PathBuf>,
    /// The OAuth2 scope to ask for.
    #[arg(long, value_name = "SCOPE", requires = "cloudevents_token_url")]
    pub cloudevents_scope: Option<String>,

    /// Forward health events to this PlatformConnector gRPC server: http://HOST:PORT, or https:// for TLS.
    #[arg(long, value_name = "URL", value_parser = web_url)]
    pub grpc_sink_url: Option<Url>,
    /// Trust only these PEM certificates for the gRPC sink.
    #[arg(long, value_name = "FILE", requires = "grpc_sink_url")]
    pub grpc_sink_ca_file: Option<PathBuf>,
    /// Holds a Bearer token for the gRPC sink.
    #[arg(long, value_name = "FILE", requires = "grpc_sink_url")]
    pub grpc_sink_token_file: Option<PathBuf>,

    /// Send a token, a client secret or a notification over http://, though whoever is on the path can read it.
    #[arg(long)]
    pub allow_insecure_credentials: bool,

    /// Holds the postgresql:// URL of a database in which to keep history.
    #[arg(long, value_name = "FILE")]
    pub postgres_url_file: Option<PathBuf>,

    /// Log each write to Kubernetes or a provider in this file, or with - on standard output.
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
    /// Add request bodies to the audit log, except those that hold secrets.
    #[arg(long, requires = "audit_log")]
    pub audit_log_bodies: bool,
    /// Rotate the audit log at this many MiB.
    #[arg(long, value_name = "MIB", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub audit_log_max_size: u32,
    /// Keep this many rotated audit logs.
    #[arg(long, value_name = "COUNT", default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    pub audit_log_max_backups: u8,

    /// Delete an Incident this long after it closed.
    #[arg(long, value_name = "DURATION", default_value = "1680h", value_parser = retention)]
    pub incident_retention: SignedDuration,
    /// Delete the oldest closed Incidents beyond this many, but none within 24 hours of closing.
    #[arg(long, value_name = "COUNT", default_value_t = 10_000)]
    pub max_incidents: usize,
    /// Delete a NodeHistory this long after it ended.
    #[arg(long, value_name = "DURATION", default_value = "1680h", value_parser = retention)]
    pub node_history_retention: SignedDuration,
    /// Delete the oldest ended NodeHistories beyond this many MiB.
    #[arg(long, value_name = "MIB", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_node_history_size: u32,
}

impl Options {
    /// Refuses to send a credential in the clear.
    pub(crate) fn check_credentials(&self) -> anyhow::Result<()> {
        let oauth = self.cloudevents_token_url.iter().flat_map(|url| self.cloudevents_url.iter().chain([url]));
        let grpc = self.grpc_sink_url.iter().filter(|_| self.grpc_sink_token_file.is_some());
        let is_exposed =
            |url: &&Url| url.scheme() == "http" && !url.host_str().is_some_and(crate::transport::is_loopback);
        match oauth.chain(grpc).find(is_exposed).filter(|_| !self.allow_insecure_credentials) {
            Some(url) => anyhow::bail!(
                "a credential would go to {} in the clear; use https://, or pass --allow-insecure-credentials",
                url.origin().ascii_serialization()
            ),
            None => Ok(()),
        }
    }
}

fn web_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("write a URL that starts with http:// or https://")?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err("a URL may not hold credentials; put them in a file".to_owned());
    }
    Ok(url)
}

/// The name becomes the authority of each CloudEvent's `source` URI.
fn cluster_name(text: &str) -> Result<String, String> {
    let is_name =
        (1..=253).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/".contains(c));
    is_name.then(|| text.to_owned()).ok_or_else(|| "use 1 to 253 letters, digits and -._~:/".to_owned())
}

fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("cluster", _)) => Err("set the cluster with --cluster-name".to_owned()),
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("write KEY=VALUE".to_owned()),
    }
}

/// Zero is refused, since some would mean "at once" by it and others "never".
fn retention(text: &str) -> Result<SignedDuration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| "write a positive duration".to_owned())
}

pub(crate) fn duration(text: &str) -> Result<SignedDuration, String> {
    let parsed = text.parse::<kube::core::Duration>().ok();
    let parsed = parsed.filter(|duration| !duration.is_negative() && !text.trim_start_matches('+').is_empty());
    let duration = parsed.and_then(|duration| SignedDuration::try_from(std::time::Duration::from(duration)).ok());
    duration.ok_or_else(|| "write a duration like 336h or 1h30m".to_owned())
}

#[cfg(test)]
pub(crate) fn parse(flags: &str) -> Options {
    #[derive(clap::Parser)]
    struct Operator {
        #[command(flatten)]
        history: Options,
    }
    <Operator as clap::Parser>::parse_from(["operator"].into_iter().chain(flags.split_whitespace())).history
}

#[cfg(test)]
#[test]
fn priv_09_a_credential_goes_in_the_clear_only_over_loopback_or_when_that_is_allowed() {
    let is_accepted = |arguments: &str| {
        parse(&format!("--grpc-sink-token-file=token --grpc-sink-url={arguments}")).check_credentials().is_ok()
    };
    let safe = ["https://sink.invalid", "http://127.0.0.1:1", "http://sink.invalid --allow-insecure-credentials"];
    assert!(safe.into_iter().all(is_accepted) && !is_accepted("http://sink.invalid"));
}
