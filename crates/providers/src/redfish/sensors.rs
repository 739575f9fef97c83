//! What BMCs say of their fans and power supplies. It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use haulout_api::fleet_policy::RedfishProvider;
use haulout_health::catalog::{Code, bmc};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::Value;

use super::{Bmc, Clients, Redfish, WRONG_LOGIN, check_identity, list};
use crate::http::text;
use crate::secrets::Keys;
use crate::{Environment, Error, Machine, excerpt};

const AT_ONCE: usize = 32;
const MAX_CHASSIS: usize = 4;
/// Of one kind, in one chassis.
const MAX_PARTS: usize = 64;
/// How many BMCs may reject the login before one has taken it. They may all ask one directory, which would lock it.
const MAX_REJECTIONS: usize = 2;

/// A part whose health is not OK.
#[derive(Clone, Debug, PartialEq)]
pub struct Alarm {
    pub code: Code,
    pub part: String,
}

/// Fans or power supplies, under the names of both of Redfish's schemas.
struct Kind {
    old: &'static str,
    new: &'static str,
    parts: &'static str,
    warning: Code,
    critical: Code,
}

const KINDS: [Kind; 2] = [
    Kind {
        old: "Thermal",
        new: "ThermalSubsystem",
        parts: "Fans",
        warning: bmc::FAN_WARNING,
        critical: bmc::FAN_CRITICAL,
    },
    Kind {
        old: "Power",
        new: "PowerSubsystem",
        parts: "PowerSupplies",
        warning: bmc::SUPPLY_WARNING,
        critical: bmc::SUPPLY_CRITICAL,
    },
];

pub struct Sensors {
    redfish: Redfish,
    /// The nodes whose BMC has rejected the login. Asking again could lock the account that repairs need.
    rejected: BTreeSet<String>,
    /// Of the Secret that they rejected.
    version: Option<String>,
}

impl Sensors {
    pub fn new(settings: RedfishProvider, secrets: Api<Secret>, environment: Environment) -> Self {
        crate::install_crypto();
        let redfish = Redfish { settings, secrets, audit: Arc::new(|_, _, _| {}), environment: Arc::new(environment) };
        Self { redfish, rejected: BTreeSet::new(), version: None }
    }

    /// Asks each machine's BMC once. The answers are by node.
    pub async fn poll(&mut self, machines: &[Machine]) -> Result<BTreeMap<String, Result<Vec<Alarm>, Error>>, Error> {
        let Self { redfish, rejected, version } = self;
        let keys = redfish
            .environment
            .reading("reading the Secret", Keys::read(&redfish.secrets, &redfish.settings.secret))
            .await?;
        if version.as_deref() != keys.version() {
            (*version, *rejected) = (keys.version().map(str::to_owned), BTreeSet::new());
        }
        let rejection = || Err(Error::Refused(WRONG_LOGIN.to_owned()));
        let mut answers: BTreeMap<_, _> = machines.iter().map(|it| (it.node.clone(), rejection())).collect();
        let (clients, redfish, keys) = (&Clients::default(), &*redfish, &keys);
        let ask = |machine: Machine| async move {
            let answer = async { redfish.bmc_with(&machine.node, keys, clients)?.alarms(&machine).await }.await;
            (machine.node, answer)
        };
        let mut left = Vec::from_iter(machines.iter().filter(|it| !rejected.contains(&it.node)).cloned()).into_iter();
        let (mut asked, mut rejections) = (Vec::new(), 0);
        while rejections < MAX_REJECTIONS
            && !matches!(asked.last(), Some((_, Ok(_))))
            && let Some(machine) = left.next()
        {
            let answer = ask(machine).await;
            rejections += usize::from(answer.1 == rejection());
            asked.push(answer);
        }
        if rejections < MAX_REJECTIONS {
            asked.extend(futures::stream::iter(left).map(ask).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        }
        rejected.extend(asked.iter().filter(|(_, answer)| *answer == rejection()).map(|(node, _)| node.clone()));
        answers.extend(asked);
        Ok(answers)
    }
}

impl Bmc {
    async fn alarms(&self, machine: &Machine) -> Result<Vec<Alarm>, Error> {
        let system = self.http.environment.reading("asking the BMC", self.system(machine)).await?;
        check_identity(&system, machine)?;
        let mut alarms = Vec::new();
        for link in list(&system["Links"]["Chassis"]).iter().take(MAX_CHASSIS) {
            let chassis = self.resolve(link).await?;
            for kind in &KINDS {
                // The old schema has every part in one answer.
                let link = Some(&chassis[kind.old]).filter(|it| it.is_object()).unwrap_or(&chassis[kind.new]);
                let whole = self.resolve(link).await?;
                let mut parts = list(&whole[kind.parts]).to_vec();
                for member in list(&self.resolve(&whole[kind.parts]).await?["Members"]).iter().take(MAX_PARTS) {
                    parts.push(self.resolve(member).await?);
                }
                // The whole may call itself OK while a part does not.
                alarms.extend(parts.iter().take(MAX_PARTS).filter_map(|part| alarm(part, kind.warning, kind.critical)));
                let groups = ["Redundancy", "FanRedundancy", "PowerSupplyRedundancy"].map(|key| list(&whole[key]));
                let is_lost =
                    groups.concat().iter().any(|group| alarm(group, bmc::REDUNDANCY, bmc::REDUNDANCY).is_some());
                alarms.extend(is_lost.then(|| Alarm { code: bmc::REDUNDANCY, part: kind.parts.to_owned() }));
            }
        }
        Ok(alarms)
    }

    /// Null for what is no link.
    async fn resolve(&self, link: &Value) -> Result<Value, Error> {
        match text(link, "/@odata.id") {
            "" => Ok(Value::Null),
            link => self.http.environment.reading("asking the BMC", self.get(self.link(link)?)).await,
        }
    }
}

/// An empty bay is no fault, whatever health a BMC gives it.
fn alarm(part: &Value, warning: Code, critical: Code) -> Option<Alarm> {
    let code = match text(part, "/Status/Health") {
        _ if text(part, "/Status/State") == "Absent" => return None,
        "Warning" => warning,
        "Critical" => critical,
        _ => return None,
    };
    let names = ["/Name", "/FanName", "/MemberId", "/Id"].map(|field| text(part, field));
    let mut names = Vec::from_iter(names.into_iter().filter(|name| !name.is_empty()));
    names.dedup();
    Some(Alarm { code, part: excerpt(&names.join(" ")).chars().take(96).collect() })
}
