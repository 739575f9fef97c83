//! Scheduled maintenance of EC2 instances, from the AWS Health API.

use std::collections::BTreeMap;

use haulout_api::fleet_policy::AwsNotices;
use jiff::Timestamp;
use reqwest::{Request, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::signing::Signer;
use crate::http::{ErrorBody, Http, Reply, parse_url, text};
use crate::notices::{Notice, Remedy, Service};
use crate::retry::Retry;
use crate::{Error, excerpt};

/// How the codes of the scheduled changes that take an instance down end. The API can filter only by whole codes.
const INTERRUPTING: [&str; 2] = ["MAINTENANCE_SCHEDULED", "REBOOT_SCHEDULED"];
/// The same, for those after which it does not run on its host again.
const RETIRING: [&str; 4] = ["RETIREMENT_EXPEDITED", "RETIREMENT_SCHEDULED", "STOP_SCHEDULED", "TERMINATION_SCHEDULED"];
const STOP_AND_START: [&str; 5] =
    ["stop and start", "stop and then start", "stop and restart", "stop/start", "stopping and starting"];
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
        // Of every category, since that of an UltraServer's events is not documented.
        let mut filter = json!({"services": ["EC2"], "regions": [self.region]});
        filter["eventStatusCodes"] = json!(["upcoming", "open"]);
        let mut events: Vec<Event> = self.list("DescribeEvents", &filter).await?;
        // An UltraServer's event may stay open long after the one that says that it is over has closed.
        let waiting = events.iter().filter(|event| event.kind() == Some(Kind::UltraServerDown));
        let from = waiting.filter_map(|event| time(event.start_time)).fold(since, Timestamp::min);
        // Second, so that an event which closes in between is in both lists and not in neither.
        filter["eventStatusCodes"] = json!(["closed"]);
        filter["lastUpdatedTimes"] = json!([{"from": from.as_second()}]);
        events.extend(self.list("DescribeEvents", &filter).await?);
        let mut events: BTreeMap<_, _> = events.iter().map(|event| (event.arn.as_str(), event)).collect();
        events.retain(|_, event| event.matters(since));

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
                notices.extend(event.kind().zip(event.notice(entity, description.unwrap_or_default())));
            }
        }
        Ok(apply_completions(&notices))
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
        ErrorBody { retry: Retry::of(code, &super::THROTTLING, &[]), code: code.to_owned(), message }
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
    event_type_category: Option<String>,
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Interruption,
    Retirement,
    UltraServerDown,
    UltraServerBack,
}

impl Event {
    /// None for an event that takes no instance down.
    fn kind(&self) -> Option<Kind> {
        let code = self.event_type_code.as_str();
        let is_scheduled = self.event_type_category.as_ref().is_none_or(|category| category == "scheduledChange");
        let is_among = |ends: &[&str]| is_scheduled && ends.iter().any(|end| code.ends_with(end));
        match code.strip_prefix("AWS_EC2_ULTRASERVER_") {
            Some("MAINTENANCE_INITIATED" | "CAPACITY_REDUCED") => Some(Kind::UltraServerDown),
            Some("MAINTENANCE_COMPLETED") => Some(Kind::UltraServerBack),
            _ if is_among(&RETIRING) => Some(Kind::Retirement),
            _ => is_among(&INTERRUPTING).then_some(Kind::Interruption),
        }
    }

    fn matters(&self, since: Timestamp) -> bool {
        match self.kind() {
            None => false,
            Some(Kind::UltraServerBack) => self.status_code != "upcoming",
            Some(_) => self.status_code != "closed" || time(self.last_updated_time).is_none_or(|at| at >= since),
        }
    }

    /// None for an event that has no start yet.
    fn notice(&self, entity: Entity, description: &str) -> Option<Notice> {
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
            remedy: remedy(self.kind()?, description),
            metadata: metadata.into_iter().map(|(key, value)| (key.to_owned(), excerpt(value))).collect(),
        })
    }
}

fn time(seconds: Option<f64>) -> Option<Timestamp> {
    Timestamp::from_second(seconds? as i64).ok()
}

/// The end of an UltraServer's maintenance is an event of its own. It ends the earlier notices, and is not one itself.
fn apply_completions(notices: &[(Kind, Notice)]) -> Vec<Notice> {
    let completions: Vec<_> = notices.iter().filter(|(kind, _)| *kind == Kind::UltraServerBack).collect();
    let apply = |(kind, notice): &(Kind, Notice)| {
        let ends_it = |back: &Notice| {
            *kind == Kind::UltraServerDown && back.instance == notice.instance && back.start >= notice.start
        };
        let completed = completions.iter().filter(|(_, back)| ends_it(back)).map(|(_, back)| back.start);
        Notice { ended: completed.chain(notice.ended).min(), ..notice.clone() }
    };
    notices.iter().filter(|(kind, _)| *kind != Kind::UltraServerBack).map(apply).collect()
}

/// The mildest remedy that the part with the advice names, but never a reboot for an instance that must move.
fn remedy(kind: Kind, description: &str) -> Remedy {
    let description = description.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let advice = description.split_once("what do i need to do").unwrap_or_default().1;
    let says = |words: &str| advice.contains(words);
    let offers_stop = STOP_AND_START.into_iter().any(says);
    let offers_reboot = says("reboot") || says("reset") && says("component");
    let offers_new = says("replace the instance") || says("launch a new");
    let must_move = offers_stop || kind == Kind::Retirement || description.contains("degrad");
    match kind {
        // AWS does the work, and there may be no capacity for a replacement.
        Kind::UltraServerDown | Kind::UltraServerBack => Remedy::Wait,
        _ if offers_new && !offers_stop && !offers_reboot => Remedy::Replace,
        _ if must_move => Remedy::StopAndStart,
        _ if offers_reboot => Remedy::Reboot,
        _ => Remedy::Wait,
    }
}
