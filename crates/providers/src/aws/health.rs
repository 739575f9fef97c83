//! Scheduled maintenance of EC2 instances, from the AWS Health API.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::AwsNotices;
use haulout_health::Action;
use jiff::Timestamp;
use reqwest::{Request, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::signing::Signer;
use crate::http::{ErrorBody, Http, Reply, parse_url, text};
use crate::notices::{Notice, Service};
use crate::{Error, excerpt};

/// How the codes of the scheduled changes that take an instance down end. The API can filter only by whole codes.
const DISRUPTIVE: [&str; 6] = [
    "MAINTENANCE_SCHEDULED",
    "REBOOT_SCHEDULED",
    "RETIREMENT_EXPEDITED",
    "RETIREMENT_SCHEDULED",
    "STOP_SCHEDULED",
    "TERMINATION_SCHEDULED",
];
/// The API's own limits.
const PAGE_SIZE: u32 = 100;
const EVENTS_PER_CALL: usize = 10;
const MAX_PAGES: usize = 100;

pub struct Health {
    region: String,
    endpoint: Url,
    signer: Signer,
    http: Http,
}

impl Health {
    pub fn new(settings: &AwsNotices, http: Http) -> Result<Self, Error> {
        let region = super::region(settings.region.as_deref(), "monitors.cloudNotices.aws.region", &http)?;
        // One region answers for its whole partition.
        let home = match &region {
            region if region.starts_with("cn-") => "cn-northwest-1",
            region if region.starts_with("us-gov-") => "us-gov-west-1",
            region if region.starts_with("eusc-") => region,
            _ => "us-east-1",
        };
        let endpoint =
            parse_url(&settings.endpoint.clone().unwrap_or_else(|| super::default_endpoint("health", home)))?;
        // Such as health.us-east-2.amazonaws.com, which takes over when the first fails.
        let named = endpoint.host_str().filter(|host| host.starts_with("health") && host.contains(".amazonaws."));
        let scope = named.and_then(|host| host.split('.').nth(1)).unwrap_or(home);
        let signer = Signer::new(("health", scope), &region, &http);
        Ok(Self { region, endpoint, signer, http })
    }

    pub async fn notices(&self, since: Timestamp) -> Result<Vec<Notice>, Error> {
        let mut filter =
            json!({"services": ["EC2"], "regions": [self.region], "eventTypeCategories": ["scheduledChange"]});
        filter["eventStatusCodes"] = json!(["upcoming", "open"]);
        let mut events: Vec<Event> = self.list("DescribeEvents", &filter).await?;
        // Second, so that an event which closes in between is in both lists and not in neither.
        filter["eventStatusCodes"] = json!(["closed"]);
        filter["lastUpdatedTimes"] = json!([{"from": since.as_second()}]);
        events.extend(self.list("DescribeEvents", &filter).await?);
        events.retain(|event| DISRUPTIVE.iter().any(|end| event.event_type_code.ends_with(end)));
        let events: BTreeMap<_, _> = events.iter().map(|event| (event.arn.as_str(), event)).collect();

        let mut notices = Vec::new();
        for arns in events.keys().collect::<Vec<_>>().chunks(EVENTS_PER_CALL) {
            let about = json!({"eventArns": arns});
            let entities: Vec<Entity> = self.list("DescribeAffectedEntities", &about).await?;
            let details: Value = self.ask("DescribeEventDetails", &about).await?;
            for entity in entities {
                let Some(event) = events.get(entity.event_arn.as_str()) else { continue };
                let mut described = details["successfulSet"].as_array().into_iter().flatten();
                let described = described.find(|it| text(it, "/event/arn") == event.arn);
                let description = described.map(|it| text(it, "/eventDescription/latestDescription"));
                notices.extend(event.notice(entity, description.unwrap_or_default()));
            }
        }
        Ok(notices)
    }

    async fn list<T: DeserializeOwned>(&self, method: &str, filter: &Value) -> Result<Vec<T>, Error> {
        let (mut body, mut items) = (json!({"filter": filter, "maxResults": PAGE_SIZE}), Vec::new());
        for _ in 0..MAX_PAGES {
            let page: Page<T> = self.ask(method, &body).await?;
            items.extend(page.items);
            let Some(token) = page.next_token.filter(|token| !token.is_empty()) else { return Ok(items) };
            body["nextToken"] = token.into();
        }
        Err(Error::Busy(format!("AWS Health's answer to {method} has more than {MAX_PAGES} pages")))
    }
}

impl Service for Health {
    const WHO: &str = "AWS Health";

    fn http(&self) -> &Http {
        &self.http
    }

    async fn request(&self, method: &str, body: &Value) -> Result<Request, Error> {
        let target = format!("AWSHealth_20160804.{method}");
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)];
        self.signer.sign(self.endpoint.clone(), &headers, body.to_string()).await
    }

    fn error_body(&self, reply: &Reply) -> ErrorBody {
        let body = reply.json();
        // As in `com.amazon.coral.service#ThrottlingException:http://…`, where both ends are optional.
        let kind = reply.header("x-amzn-errortype").unwrap_or(text(&body, "/__type"));
        let code = kind.split(':').next().and_then(|kind| kind.rsplit('#').next()).unwrap_or_default();
        let message = match code {
            "SubscriptionRequiredException" => "the API needs a Business or Enterprise support plan".to_owned(),
            _ => [text(&body, "/message"), text(&body, "/Message")].concat(),
        };
        ErrorBody { try_later: code.contains("Throttl"), code: code.to_owned(), message }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default = "Vec::new", alias = "events", alias = "entities")]
    items: Vec<T>,
    next_token: Option<String>,
}

/// Times are seconds since the epoch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    arn: String,
    event_type_code: String,
    event_scope_code: String,
    status_code: String,
    start_time: Option<f64>,
    last_updated_time: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entity {
    event_arn: String,
    entity_value: String,
    status_code: String,
    last_updated_time: Option<f64>,
}

impl Event {
    /// None for an event that has no start yet.
    fn notice(&self, entity: Entity, description: &str) -> Option<Notice> {
        let time = |seconds: Option<f64>| Timestamp::from_second(seconds? as i64).ok();
        let resolved = (entity.status_code == "RESOLVED").then_some(entity.last_updated_time);
        let ended = resolved.or((self.status_code == "closed").then_some(self.last_updated_time));
        let metadata = [
            ("eventArn", self.arn.as_str()),
            ("eventTypeCode", &self.event_type_code),
            ("eventScopeCode", &self.event_scope_code),
            ("description", description),
        ];
        Some(Notice {
            // Some events name their instances by ARN.
            instance: entity.entity_value.rsplit('/').next()?.to_owned(),
            start: time(self.start_time)?,
            deadline: None,
            ended: ended.map(|seconds| time(seconds).unwrap_or_default()),
            action: advice(description),
            metadata: metadata.into_iter().map(|(key, value)| (key.to_owned(), excerpt(value))).collect(),
        })
    }
}

/// Only the part that advises is read, and the milder repair wins.
fn advice(description: &str) -> Action {
    let description = description.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let advice = description.split_once("what do i need to do").unwrap_or_default().1;
    let says = |words: &str| advice.contains(words);
    if says("reboot") || says("stop and start") || says("reset") && says("component") {
        Action::RestartVm
    } else if says("replace the instance") || says("launch a new") {
        Action::ReplaceVm
    } else {
        Action::None
    }
}
