//! Amazon EC2, through its Query API.

mod health;
mod signing;

use haulout_api::fleet_policy::AwsProvider;
use reqwest::{Request, Url};
use serde::Deserialize;

pub use self::health::Health;
use self::signing::Signer;
use crate::http::{ErrorBody, Http, Reply, parse_url};
use crate::retry::Retry;
use crate::{Error, Machine, Provider, Signal, excerpt};

/// EC2 answers these with 503 or 400, and not with 429.
const THROTTLING: [&str; 5] =
    ["RequestLimitExceeded", "RequestThrottled", "EC2ThrottledException", "Throttling", "ThrottlingException"];
/// Credentials that may yet be renewed.
const TRY_LATER: [&str; 3] = ["AuthFailure", "ExpiredToken", "RequestExpired"];

pub struct Aws {
    region: String,
    endpoint: Url,
    signer: Signer,
    http: Http,
}

impl Aws {
    /// The region never comes from a providerID, since it is part of the host's name.
    pub fn new(settings: &AwsProvider, http: Http) -> Result<Self, Error> {
        let region = region(settings.region.as_deref(), "provider.aws.region", &http)?;
        let endpoint = parse_url(&settings.endpoint.clone().unwrap_or_else(|| default_endpoint("ec2", &region)))?;
        Ok(Self { endpoint, signer: Signer::new(("ec2", &region), &region, &http), region, http })
    }

    async fn request(&self, action: &str, instance: &str) -> Result<Request, Error> {
        let mut url = self.endpoint.clone();
        // In the URL and not the body, so that the audit log names the action and the instance.
        url.query_pairs_mut().extend_pairs([("Action", action), ("InstanceId.1", instance), ("Version", "2016-11-15")]);
        self.signer.sign(url, &[], String::new()).await
    }

    async fn is_terminated(&self, instance: &str) -> Result<bool, Error> {
        let reply = self.http.read(self.request("DescribeInstances", instance).await?).await?;
        if !reply.status.is_success() {
            let error_body = error_body(&reply);
            let is_gone = error_body.code == "InvalidInstanceID.NotFound";
            return if is_gone { Ok(true) } else { Err(reply.failed_read("EC2", &error_body)) };
        }
        let described = xml::<Described>(&reply).ok_or(Error::Busy("EC2's answer cannot be read".to_owned()))?;
        // EC2 lists a terminated instance for about an hour.
        let mut instances = described.reservation_set.item.iter().flat_map(|found| &found.instances_set.item);
        Ok(instances.all(|instance| instance.instance_state.name == "terminated"))
    }
}

#[tonic::async_trait]
impl Provider for Aws {
    /// Neither action takes a client token.
    async fn send(&self, signal: Signal, machine: &Machine, _intent: &str) -> Result<String, Error> {
        let action = if signal == Signal::Reboot { "RebootInstances" } else { "TerminateInstances" };
        let request = self.request(action, instance(machine, &self.region)?);
        let reply = self.http.write(self.http.environment.reading("getting AWS credentials", request).await?).await?;
        reply.verdict("EC2", error_body)?;
        Ok(xml::<Accepted>(&reply).map(|accepted| excerpt(&accepted.request_id)).unwrap_or_default())
    }

    async fn is_done(&self, signal: Signal, machine: &Machine, _request_id: &str) -> Result<bool, Error> {
        match signal {
            // An instance stays `running` throughout.
            Signal::Reboot => Ok(true),
            Signal::Terminate => {
                self.http.environment.reading("asking EC2", self.is_terminated(instance(machine, &self.region)?)).await
            }
        }
    }
}

fn region(configured: Option<&str>, field: &str, http: &Http) -> Result<String, Error> {
    let variable = |name| http.environment.var(name);
    let region = configured.or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
    region.map(str::to_owned).ok_or_else(|| Error::Refused(format!("no AWS region is known; set {field}")))
}

fn default_endpoint(service: &str, region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://{service}.{region}.{domain}")
}

fn instance<'a>(machine: &'a Machine, region: &str) -> Result<&'a str, Error> {
    let malformed = || machine.bad_provider_id("aws:///ZONE/INSTANCE");
    let path = machine.provider_id.strip_prefix("aws://").ok_or_else(malformed)?.trim_start_matches('/');
    let (zone, id) = path.split_once('/').unwrap_or(("", path));
    let digits = id.strip_prefix("i-").ok_or_else(malformed)?;
    let is_id = matches!(digits.len(), 8 | 17) && digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
    if !is_id || zone.len() > 63 || !zone.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')) {
        return Err(malformed());
    }
    // Zones are named like us-west-2a and us-west-2-lax-1a.
    let is_inside = zone.strip_prefix(region).is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
    if !zone.is_empty() && !is_inside {
        machine.check_pin("zone", Some(region), zone)?;
    }
    Ok(id)
}

fn error_body(reply: &Reply) -> ErrorBody {
    let fault = xml::<Failed>(reply).and_then(|failed| failed.errors.item.into_iter().next());
    let Fault { code, message } = fault.unwrap_or_default();
    ErrorBody { retry: Retry::of(&code, &THROTTLING, &TRY_LATER), code, message }
}

fn xml<'a, T: Deserialize<'a>>(reply: &'a Reply) -> Option<T> {
    quick_xml::de::from_str(std::str::from_utf8(&reply.body).ok()?).ok()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Accepted {
    request_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failed {
    errors: Set<Fault>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fault {
    code: String,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Described {
    reservation_set: Set<Reservation>,
}

#[derive(Deserialize)]
struct Set<T> {
    #[serde(default = "Vec::new", alias = "Error")]
    item: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Set<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    instance_state: State,
}

#[derive(Deserialize)]
struct State {
    name: String,
}
