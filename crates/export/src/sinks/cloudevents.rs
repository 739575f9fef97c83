//! CloudEvents over HTTP, one to a request, in NVSentinel's format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use futures::{TryStreamExt, stream};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Response, StatusCode, Url, redirect};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Tally;
use super::oauth::Tokens;
use crate::entry::health_json;
use crate::transport::{self, CONNECT_TIMEOUT, in_time};
use crate::{Entry, Options};

/// Requests in flight, over all callers.
const PARALLEL: usize = 10;
/// These judge the event itself. Any other answer, 403 and 404 included, may change when someone fixes the sink.
const REFUSALS: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

pub struct CloudEvents {
    client: Client,
    url: Url,
    cluster: String,
    metadata: BTreeMap<String, String>,
    tokens: Option<Tokens>,
    turns: Semaphore,
}

impl CloudEvents {
    pub fn new(options: &Options) -> Result<Option<Self>> {
        let Some(url) = options.cloudevents_url.clone() else { return Ok(None) };
        let cluster = options.cluster_name.clone().context("give --cluster-name")?;
        let mut metadata = BTreeMap::from_iter(options.cloudevents_metadata.clone());
        metadata.insert("cluster".to_owned(), cluster.clone());

        let uses_tls = options.cloudevents_token_url.iter().chain([&url]).any(|url| url.scheme() == "https");
        let roots = transport::roots(options.cloudevents_ca_file.as_deref(), uses_tls)?;
        // A redirect would turn the POST into a GET, whose success says nothing.
        let mut client = Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(redirect::Policy::none());
        if let Some(roots) = roots {
            client = client.tls_certs_only(roots);
        }
        let client = client.build().context("cannot load certificates; give --cloudevents-ca-file")?;
        let tokens = Tokens::new(options, client.clone())?;
        Ok(Some(Self { client, url, cluster, metadata, tokens, turns: Semaphore::new(PARALLEL) }))
    }

    pub async fn send(&self, entries: &[Entry], tally: &Tally) -> Result<()> {
        let indexes = stream::iter((0..entries.len()).map(Ok));
        indexes.try_for_each_concurrent(PARALLEL, |index| self.send_one(&entries[index], tally)).await
    }

    async fn send_one(&self, entry: &Entry, tally: &Tally) -> Result<()> {
        let _turn = in_time("waiting behind other requests", self.turns.acquire()).await??;
        let (status, answer) = in_time("the request", self.deliver(self.envelope(entry).to_string())).await??;
        if status.is_success() {
            tally.accept(1);
        } else if REFUSALS.contains(&status) {
            tally.refuse(entry.id(), format_args!("{status}: {answer:?}"));
        } else {
            bail!("it answered {status}: {answer:?}");
        }
        Ok(())
    }

    async fn deliver(&self, body: String) -> Result<(StatusCode, String)> {
        let response = match &self.tokens {
            None => self.post(body, None).await?,
            Some(tokens) => {
                let token = tokens.get(None).await?;
                let response = self.post(body.clone(), Some(&token)).await?;
                match response.status() {
                    StatusCode::UNAUTHORIZED => self.post(body, Some(&tokens.get(Some(&token)).await?)).await?,
                    _ => response,
                }
            }
        };
        let status = response.status();
        let answer = transport::read_up_to(response, 256).await.unwrap_or_default();
        Ok((status, String::from_utf8_lossy(&answer).into_owned()))
    }

    async fn post(&self, body: String, token: Option<&str>) -> Result<Response> {
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/cloudevents+json");
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        // Some sinks take a key in the query.
        Ok(request.body(body).send().await.map_err(reqwest::Error::without_url)?)
    }

    fn envelope(&self, entry: &Entry) -> Value {
        let (cluster, time) = (&self.cluster, entry.time());
        let mut envelope = match entry {
            Entry::Health { event, .. } => json!({
                "type": "com.nvidia.nvsentinel.health.v1",
                "source": format!("nvsentinel://{cluster}/healthevents"),
                "data": {"healthEvent": health_json(event, time)},
            }),
            Entry::Work(work) => json!({
                "type": format!("dev.haulout.{}.v1", work.kind),
                "source": format!("haulout://{cluster}/incidents"),
                "subject": work.node_name,
                "data": {
                    "incident": work.incident,
                    "incidentUID": work.incident_uid,
                    "nodeName": work.node_name,
                    "nodeUID": work.node_uid,
                    "details": work.details,
                },
            }),
            Entry::Node(it) => json!({
                "type": format!("dev.haulout.history.{}.v1", it.kind),
                "source": format!("haulout://{cluster}/nodehistories"),
                "subject": it.subject.node_name,
                "data": {
                    "history": it.history,
                    "historyUID": it.history_uid,
                    "seq": it.index,
                    "node": it.subject,
                    "entry": it.entry,
                },
            }),
            Entry::Rollout { entry, .. } => json!({
                "type": "dev.haulout.rollout.ended.v1",
                "source": format!("haulout://{cluster}/rollouts"),
                "subject": entry.node_name,
                "data": entry,
            }),
        };
        envelope["specversion"] = json!("1.0");
        envelope["id"] = json!(entry.id());
        envelope["time"] = json!(time);
        envelope["data"]["metadata"] = json!(self.metadata);
        envelope
    }
}
