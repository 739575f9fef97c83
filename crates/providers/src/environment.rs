//! What providers take from the process around them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::Url;
use tokio::io::AsyncReadExt;

use crate::Error;

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_FILE: u64 = 64 << 10;

#[derive(Clone)]
pub struct Environment {
    pub(crate) vars: HashMap<String, String>,
    pub(crate) loopback_only: bool,
    pub(crate) time_limit: Duration,
}

impl Environment {
    pub fn of_process() -> Self {
        let vars = std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
        Self { vars: vars.collect(), loopback_only: false, time_limit: TIME_LIMIT }
    }

    /// Has only these variables, and reaches only loopback addresses: no cloud, metadata service or proxy.
    pub fn loopback(vars: &[(&str, &str)]) -> Self {
        let vars = vars.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self { vars, loopback_only: true, time_limit: TIME_LIMIT }
    }

    /// The limit on preparing a write, on the write, and on each question about it.
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    pub(crate) fn var(&self, name: &str) -> Option<&str> {
        self.vars.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Well inside the time limit, so that a host that is down is known to have received nothing.
    pub(crate) fn connect_limit(&self) -> Duration {
        self.time_limit / 2
    }

    pub(crate) fn admit(&self, url: &Url) -> Result<(), String> {
        let host = url.host_str().unwrap_or_default();
        let is_loopback = host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if self.loopback_only && !is_loopback { Err(format!("{host} is not a loopback address")) } else { Ok(()) }
    }

    /// Runs steps that change nothing, all under one time limit, so that a write never comes long after its decision.
    pub(crate) async fn reading<T>(
        &self,
        what: &str,
        steps: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = || Error::Busy(format!("{what} took more than {:?}", self.time_limit));
        tokio::time::timeout(self.time_limit, steps).await.map_err(|_| late())?
    }
}

/// Reads a small credential file. The kubelet replaces these as they expire, so they are never kept.
pub(crate) async fn read_credential(path: &str) -> Result<String, String> {
    let mut text = String::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_FILE + 1).read_to_string(&mut text).await };
    match read.await {
        Err(error) => Err(format!("cannot read {path}: {error}; mount it in the operator's pod")),
        Ok(size) if size as u64 > MAX_FILE => {
            Err(format!("{path} is over {MAX_FILE} bytes, too large for a credential"))
        }
        Ok(_) if text.trim().is_empty() => Err(format!("{path} is empty; it should hold a credential")),
        Ok(_) => Ok(text.trim().to_owned()),
    }
}
