//! Maintenance of Compute Engine instances, from their system events in Cloud Logging.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::GcpNotices;
use jiff::{SignedDuration, Timestamp};
use reqwest::{Method, Request, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use super::identity;
use crate::http::{ErrorBody, Http, Reply, below, finish, parse_url, text};
use crate::notices::{Notice, Service};
use crate::token::TokenCache;
use crate::{Error, excerpt};

const ANNOUNCEMENTS: [&str; 2] = ["upcomingMaintenance", "upcomingInfraMaintenance"];
const INTERRUPTIONS: [&str; 2] = ["terminateOnHostMaintenance", "migrateOnHostMaintenance"];
const COMPLETED: &str = "maintenance window has completed";

/// The log is all the memory there is, so the first search must reach back to the earliest announcement.
const MEMORY: SignedDuration = SignedDuration::from_hours(90 * 24);
/// Entries are stored late and out of order, so each later search reaches back into the one before.
const OVERLAP: SignedDuration = SignedDuration::from_mins(30);
/// Keeps a page within the limit on an answer's size.
const PAGE_SIZE: u32 = 200;
/// A project may make 60 such calls a minute.
const PAGES_PER_POLL: usize = 20;

pub struct Logging {
    project: String,
    filter: String,
    endpoint: Url,
    tokens: TokenCache,
    http: Http,
    /// When the last whole search began.
    searched: Option<Timestamp>,
    /// When the search under way began, and its next request.
    search: Option<(Timestamp, Value)>,
    /// By instance: the time of the latest entry that counted, and what is known by then.
    known: BTreeMap<String, (Timestamp, Notice)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    #[serde(default)]
    entries: Vec<Value>,
    #[serde(default)]
    next_page_token: String,
}

impl Logging {
    pub fn new(settings: &GcpNotices, http: Http) -> Result<Self, Error> {
        let project = settings.project.clone();
        let system_events = format!(r#"logName="projects/{project}/logs/cloudaudit.googleapis.com%2Fsystem_event""#);
        let methods = ANNOUNCEMENTS.iter().chain(&INTERRUPTIONS).map(|name| format!(r#""compute.instances.{name}""#));
        // The line break ends a comment in the user's filter.
        let filter = format!(
            "({}\n) AND resource.type=\"gce_instance\" AND protoPayload.methodName=({})",
            settings.log_filter.as_ref().unwrap_or(&system_events),
            methods.collect::<Vec<_>>().join(" OR "),
        );
        let endpoint = parse_url(settings.endpoint.as_deref().unwrap_or("https://logging.googleapis.com"))?;
        let (tokens, known) = Default::default();
        Ok(Self { project, filter, endpoint, tokens, http, searched: None, search: None, known })
    }

    pub async fn notices(&mut self, now: Timestamp) -> Result<Vec<Notice>, Error> {
        let (began, mut body) = self.search.take().unwrap_or_else(|| {
            let from = self.searched.map_or(now - MEMORY, |searched| searched - OVERLAP);
            let filter = format!(r#"{} AND timestamp>="{from}""#, self.filter);
            let names = [format!("projects/{}", self.project)];
            (now, json!({"resourceNames": names, "filter": filter, "orderBy": "timestamp asc", "pageSize": PAGE_SIZE}))
        });
        for _ in 0..PAGES_PER_POLL {
            // After an error the search starts again, since its token may be what was refused.
            let page: Page = self.ask("entries:list", &body).await?;
            page.entries.iter().for_each(|entry| _ = self.learn(entry));
            // An empty page with a token only says that the search ran out of time.
            if page.next_page_token.is_empty() {
                self.searched = Some(began);
                self.known.retain(|_, (at, _)| now.duration_since(*at) < MEMORY);
                return Ok(self.known.values().map(|(_, notice)| notice.clone()).collect());
            }
            body["pageToken"] = page.next_page_token.into();
        }
        self.search = Some((began, body));
        Err(Error::Busy("Cloud Logging is still being searched; a narrower logFilter is quicker".to_owned()))
    }

    /// None for an entry that tells nothing new.
    fn learn(&mut self, entry: &Value) -> Option<()> {
        let time = |pointer| text(entry, pointer).parse::<Timestamp>().ok();
        let label = |name| entry["resource"]["labels"][name].as_str().map(excerpt);
        let (at, instance) = (time("/timestamp")?, label("instance_id")?);
        let method = text(entry, "/protoPayload/methodName").strip_prefix("compute.instances.")?;
        let earlier = self.known.get(&instance);
        if earlier.is_some_and(|(latest, _)| at < *latest) {
            return None;
        }
        let pending = earlier.map(|(_, notice)| notice).filter(|notice| notice.ended.is_none());
        let status = text(entry, "/protoPayload/metadata/maintenanceStatus");
        let labels = [("gcp_zone", "zone"), ("gcp_project_id", "project_id")].into_iter();
        let fresh = Notice {
            instance: instance.clone(),
            start: time("/protoPayload/metadata/windowStartTime").unwrap_or(at),
            deadline: time("/protoPayload/metadata/windowEndTime"),
            metadata: labels.filter_map(|(key, name)| Some((key.to_owned(), label(name)?))).collect(),
            ..Notice::default()
        };

        let mut notice = if INTERRUPTIONS.contains(&method) {
            // One that nobody announced is over too soon to drain for, and nothing will say that it has ended.
            pending.filter(|notice| notice.start <= at).cloned()?
        } else if !ANNOUNCEMENTS.contains(&method) {
            return None;
        } else if text(entry, "/protoPayload/status/message").to_lowercase().contains(COMPLETED) {
            let start = earlier.map_or(at, |(_, notice)| notice.start);
            Notice { start, ended: Some(at), ..fresh }
        } else if status.starts_with("CANCEL") {
            Notice { start: Timestamp::MAX, ended: Some(at), ..fresh }
        } else if status == "ONGOING" {
            Notice { start: fresh.start.min(at), ..fresh }
        } else {
            time("/protoPayload/metadata/windowStartTime").map(|_| fresh)?
        };
        // Without an end to its window, it is given a day from the last that was heard.
        let fallback = notice.start.max(at).saturating_add(SignedDuration::from_hours(24)).ok();
        notice.deadline = notice.deadline.or(fallback).max(Some(at));
        self.known.insert(instance, (at, notice));
        Some(())
    }
}

impl Service for Logging {
    const WHO: &str = "Cloud Logging";

    fn http(&self) -> &Http {
        &self.http
    }

    async fn request(&self, method: &str, body: &Value) -> Result<Request, Error> {
        let token = self.tokens.get("Google Cloud", identity::token(&self.http)).await?;
        finish(self.http.request(Method::POST, below(&self.endpoint, ["v2", method])).bearer_auth(token).json(body))
    }

    fn error_body(&self, reply: &Reply) -> ErrorBody {
        self.tokens.forget_if_rejected(reply);
        let body = reply.json();
        let [code, message] = ["/error/status", "/error/message"].map(|at| text(&body, at).to_owned());
        ErrorBody { code, message, ..ErrorBody::default() }
    }
}
