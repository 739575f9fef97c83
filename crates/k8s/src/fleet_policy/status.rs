//! A policy's status, and the ConfigMap that holds its breaker's state.

use std::collections::{BTreeMap, BTreeSet};

use easy_ext::ext;
use haulout_api::fleet_policy::{FleetPolicy, FleetPolicySpec, FleetPolicyStatus, NOTIFICATIONS_FAILING};
use haulout_health::text::one_line;
use haulout_planner::{Breaker, Person, Reason};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use crate::condition::{Conditions, truth};
use crate::keys;

const BREAKER: &str = "circuit-breaker";

/// What a policy's status is made from.
pub struct PoolNews<'a> {
    /// The last good spec.
    pub accepted: Option<&'a FleetPolicySpec>,
    /// What is wrong with the present one.
    pub problem: Option<&'a str>,
    /// The breaker, if it has tripped.
    pub tripped: Option<&'a Breaker>,
    pub repairs_waiting: bool,
    pub other_operator: Option<&'a str>,
    pub namespace: &'a str,
    pub mistakes: Vec<String>,
    /// One for each of its receivers.
    pub deliveries: Vec<Delivery>,
}

/// How the messages to one receiver fare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Unknown,
    Working,
    Failing(String),
}

#[ext(PolicyStatusExt)]
impl FleetPolicy {
    pub fn status_for(&self, news: &PoolNews, now: Timestamp) -> FleetPolicyStatus {
        let earlier = self.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let conditions = Conditions { earlier, generation: self.metadata.generation, now };
        let make = |kind, [present, absent]: [&str; 2], message: Option<String>| {
            let reason = if message.is_some() { present } else { absent };
            conditions.make(kind, truth(message.is_some()), reason, message.unwrap_or_default())
        };
        let in_force =
            if news.accepted.is_some() { "The last good spec stays in force" } else { "Faults are only observed" };
        let reset = news.tripped.map(|breaker| {
            let cause = breaker.cause();
            format!(
                "{cause}. Reset it with `kubectl -n {} patch configmap {} -p '{{\"data\":{{\"status\":\"CLOSED\"}}}}'`",
                news.namespace,
                StoredBreaker::name(&self.name_any()),
            )
        });
        let waiting = "Faulty nodes are waiting, because maxUnavailable is used up. See `kubectl get incidents`";
        let other_operator = news.other_operator.map(|name| Reason::Person(Person::NvSentinelRunning(name.to_owned())));
        let other_operator = other_operator.map(|reason| format!("Faults are {reason}. Scale it to zero"));
        let mistakes = (!news.mistakes.is_empty()).then(|| one_line(&news.mistakes.join(". Also, "), 1000));
        let accepted = match news.problem {
            Some(problem) => {
                conditions.make("Accepted", "False", "Invalid", format!("{}. {in_force}", one_line(problem, 1000)))
            }
            None => conditions.make("Accepted", "True", "Valid", ""),
        };
        FleetPolicyStatus {
            observed_generation: self.metadata.generation.unwrap_or_default(),
            conditions: [
                accepted,
                make("BreakerTripped", ["Tripped", "Closed"], reset),
                make(
                    "RepairsWaiting",
                    ["BudgetUsedUp", "NoneWaiting"],
                    news.repairs_waiting.then(|| waiting.to_owned()),
                ),
                make("RivalRunning", ["NVSentinel", "None"], other_operator),
                make("Misconfigured", ["HasNoEffect", "None"], mistakes),
            ]
            .into_iter()
            .chain(notifications(&news.deliveries, &conditions))
            .collect(),
            namespace: news.namespace.to_owned(),
            accepted_spec: news.accepted.map(|spec| serde_json::json!(spec).to_string()).unwrap_or_default(),
            // The cluster monitors' part. The write of this status is guarded by the version that it was read from.
            monitors: self.status.as_ref().map(|status| status.monitors.clone()).unwrap_or_default(),
        }
    }
}

/// What is shown stays until every receiver is known, so that a new leader writes nothing.
fn notifications(deliveries: &[Delivery], conditions: &Conditions) -> Option<Condition> {
    if deliveries.contains(&Delivery::Unknown) {
        return conditions.earlier.iter().find(|it| it.type_ == NOTIFICATIONS_FAILING).cloned();
    }
    let failures = deliveries.iter().filter_map(|it| if let Delivery::Failing(why) = it { Some(&**why) } else { None });
    let message = one_line(&Vec::from_iter(failures).join(". Also, "), 1000);
    let reason = if message.is_empty() { "Delivered" } else { "Undelivered" };
    let condition = conditions.make(NOTIFICATIONS_FAILING, truth(!message.is_empty()), reason, message);
    (!deliveries.is_empty()).then_some(condition)
}

fn listed(checks: &BTreeSet<String>, separator: &str) -> String {
    Vec::from_iter(checks.iter().map(String::as_str)).join(separator)
}

/// A breaker's ConfigMap, in NVSentinel's form with some keys of our own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredBreaker {
    pub resource_version: String,
    tripped: bool,
    /// We wrote that it had tripped, so `CLOSED` is a person's reset.
    latched: bool,
    closed_at: Option<Timestamp>,
    suspects: BTreeSet<String>,
}

impl StoredBreaker {
    pub fn name(policy: &str) -> String {
        if policy == "default" { BREAKER.to_owned() } else { format!("{BREAKER}-{}", keys::label_value(policy)) }
    }

    pub fn of(map: &ConfigMap) -> Option<Self> {
        let get = |key| map.data.as_ref()?.get(key);
        let suspects = get("suspects").into_iter().flat_map(|it| it.split(',')).map(str::trim);
        map.name_any().starts_with(BREAKER).then(|| Self {
            resource_version: map.resource_version().unwrap_or_default(),
            // A word that we do not know never lets quarantines go on.
            tripped: get("status").is_some_and(|status| !status.trim().eq_ignore_ascii_case("CLOSED")),
            latched: get("latched").is_some(),
            closed_at: get("closedAt").and_then(|time| time.parse().ok()),
            suspects: suspects.filter(|it| !it.is_empty()).map(str::to_owned).collect(),
        })
    }

    /// The breaker, once this version of its ConfigMap is seen. `held` is what the leader had, and may not have stored.
    pub fn read(stored: Option<&Self>, held: Breaker, now: Timestamp) -> Breaker {
        match stored {
            Some(Self { tripped: true, closed_at, suspects, .. }) => {
                Breaker { tripped: true, suspects: suspects.clone(), closed_at: closed_at.unwrap_or_default() }
            }
            Some(Self { latched: false, closed_at: Some(closed_at), .. }) => {
                Breaker { closed_at: held.closed_at.max(*closed_at), ..held }
            }
            _ => Breaker::closed(now),
        }
    }

    pub fn shows(&self, breaker: &Breaker) -> bool {
        (self.tripped, self.latched, self.closed_at) == (breaker.tripped, breaker.tripped, Some(breaker.closed_at))
            && self.suspects == breaker.suspects
    }

    pub fn data(breaker: &Breaker) -> BTreeMap<String, String> {
        let status = if breaker.tripped { "TRIPPED" } else { "CLOSED" };
        let data = [("status", status.to_owned()), ("closedAt", breaker.closed_at.to_string())].into_iter();
        data.chain(breaker.tripped.then(|| ("latched", "true".to_owned())))
            .chain((!breaker.suspects.is_empty()).then(|| ("suspects", listed(&breaker.suspects, ","))))
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    }
}
