//! A node's BMC, through Redfish.

pub mod sensors;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use haulout_api::fleet_policy::{RedfishProvider, ResetType, check_endpoint};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use reqwest::{Certificate, Method, Request, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::http::{ErrorBody, Http, Reply, Trust, below, finish, follow, parse_url, path_and_query, text};
use crate::retry::{Retry, USUAL_WAIT, seconds, throttled};
use crate::secrets::Keys;
use crate::{Audit, Environment, Error, Machine, Provider, Signal, excerpt, unconfirmed};

const RESET: &str = "/Actions/#ComputerSystem.Reset";
/// How the IDs of the systems that stand for NVIDIA's GPU baseboard begin. No node runs on one.
const BASEBOARD: &str = "HGX_";
/// Each takes a request, and BMCs are slow.
const MAX_SYSTEMS: usize = 8;
const WRONG_LOGIN: &str = "the BMC rejected the username or password; correct its Secret";
const POWER_WAIT: Duration = Duration::from_secs(15);
/// The reset types that leave nothing running by the time that the BMC has carried them out. The last two are sent only
/// to a system that is off.
const IMMEDIATE: [&str; 3] = ["ForceRestart", "On", "ForceOn"];

pub struct Redfish {
    pub settings: RedfishProvider,
    pub secrets: Api<Secret>,
    pub audit: Audit,
    pub environment: Arc<Environment>,
}

/// By the authorities that they trust, as PEM, or `None` for anyone. One that trusts the system's is slow to make.
type Clients = parking_lot::Mutex<HashMap<Option<String>, Http>>;

struct Bmc {
    endpoint: Url,
    username: String,
    password: String,
    http: Http,
}

impl Redfish {
    async fn bmc(&self, node: &str) -> Result<Bmc, Error> {
        self.bmc_with(node, &Keys::read(&self.secrets, &self.settings.secret).await?, &Clients::default())
    }

    /// Of all that a Node says, only its name chooses the BMC, since its kubelet cannot change that.
    fn bmc_with(&self, node: &str, keys: &Keys, clients: &Clients) -> Result<Bmc, Error> {
        let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !node.starts_with(is_word) || !node.chars().all(|c| is_word(c) || "-.".contains(c)) {
            return Err(Error::Refused(format!("{:?} is not the name of a node", excerpt(node))));
        }
        let RedfishProvider { secret, endpoint, insecure, .. } = &self.settings;
        let own = |key: &str| keys.get(&format!("{node}.{key}"));
        let endpoint =
            own("endpoint").or_else(|| Some(endpoint.as_ref()?.replace("{node}", node))).ok_or_else(|| {
                Error::Refused(format!("node {node} has no BMC; add {node}.endpoint to the Secret {secret}"))
            })?;
        check_endpoint(&endpoint, *insecure).map_err(|why| Error::Refused(format!("the BMC of node {node}: {why}")))?;
        let endpoint = parse_url(&endpoint)?;
        let pem = own("ca.crt").or_else(|| keys.get("ca.crt"));
        let is_anyone = *insecure || endpoint.scheme() == "http";
        let trust = match &pem {
            _ if is_anyone => Trust::Anyone,
            Some(pem) => {
                let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
                let unreadable = || Error::Busy(format!("ca.crt in the Secret {secret} holds no PEM certificate"));
                Trust::Only(authorities.ok_or_else(unreadable)?)
            }
            None => Trust::System,
        };
        let http = match clients.lock().entry((!is_anyone).then(|| pem.unwrap_or_default())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(Http::direct(&self.environment, &self.audit, trust)?).clone(),
        };
        Ok(Bmc {
            endpoint,
            username: own("username").map_or_else(|| keys.require("username"), Ok)?,
            password: own("password").map_or_else(|| keys.require("password"), Ok)?,
            http,
        })
    }

    /// The node's system, which can be reset and is not known to be another machine.
    async fn locate(&self, machine: &Machine) -> Result<(Bmc, Value), Error> {
        let bmc = self.bmc(&machine.node).await?;
        let system = bmc.system(machine).await?;
        check_identity(&system, machine)?;
        if reset_target(&system).is_empty() {
            let remedy = "end the endpoint with the path of the node's";
            return Err(Error::Refused(format!("{} is not a system that can be reset; {remedy}", bmc.endpoint)));
        }
        Ok((bmc, system))
    }

    async fn prepare(&self, machine: &Machine) -> Result<(Bmc, &'static str, Request), Error> {
        let (bmc, system) = self.locate(machine).await?;
        let (action, target) = (system.pointer(RESET).unwrap_or(&Value::Null), reset_target(&system));
        let allowed = bmc.reset_types(action).await?;
        let allowed: Vec<_> = list(&allowed).iter().filter_map(Value::as_str).collect();
        let reset_type = choose_reset_type(&system, self.settings.reset_type, &allowed)?;
        let request = finish(bmc.request(Method::POST, bmc.link(target)?).json(&json!({"ResetType": reset_type})))?;
        Ok((bmc, reset_type, request))
    }
}

#[tonic::async_trait]
impl Provider for Redfish {
    /// The request id is the path of the task monitor, or the reset type where the BMC started no task. It is empty
    /// where the task cannot be followed.
    async fn send(&self, signal: Signal, machine: &Machine, _intent: &str) -> Result<String, Error> {
        if signal == Signal::Terminate {
            return Err(Error::Refused("a BMC cannot terminate a machine; replace it by hand".to_owned()));
        }
        let (bmc, reset_type, request) = self.environment.reading("asking the BMC", self.prepare(machine)).await?;
        let reply = bmc.http.write(request).await?;
        check_login(&reply)?;
        reply.verdict("the BMC", error_body)?;
        if reply.status != StatusCode::ACCEPTED {
            return Ok(reset_type.to_owned());
        }
        let task = reply.header("location").and_then(|link| follow(&bmc.endpoint, link));
        Ok(task.map(|url| path_and_query(&url)).unwrap_or_default())
    }

    async fn is_done(&self, _signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error> {
        let unheard = || if self.confirms_restart() { Err(unconfirmed("the BMC")) } else { Ok(true) };
        if !request_id.starts_with('/') {
            return if IMMEDIATE.contains(&request_id) { Ok(true) } else { unheard() };
        }
        let ask = async {
            let bmc = self.bmc(&machine.node).await?;
            bmc.http.read(finish(bmc.request(Method::GET, bmc.link(request_id)?))?).await
        };
        // Not being able to ask says nothing about the reset.
        let reply = self.environment.reading("asking the BMC", ask).await.map_err(|e| Error::Busy(e.to_string()))?;
        check_login(&reply)?;
        // A task is forgotten in the end, however it went.
        if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::GONE) { unheard() } else { has_ended(&reply) }
    }

    async fn is_off(&self, machine: &Machine) -> Result<bool, Error> {
        let (_, system) = self.environment.reading("asking the BMC", self.locate(machine)).await?;
        is_powered_off(&system)
    }

    /// Not for a power cycle: OpenBMC reports success at once, and may then give the host minutes to shut down.
    fn confirms_restart(&self) -> bool {
        self.settings.reset_type == Some(ResetType::ForceRestart)
    }
}

impl Bmc {
    fn request(&self, method: Method, url: Url) -> RequestBuilder {
        let request = self.http.request(method, url).basic_auth(&self.username, Some(&self.password));
        request.header("accept", "application/json").header("odata-version", "4.0")
    }

    fn link(&self, link: &str) -> Result<Url, Error> {
        let foreign = || Error::Refused(format!("the BMC links to {:?}, which is not its own", excerpt(link)));
        follow(&self.endpoint, link).ok_or_else(foreign)
    }

    async fn get(&self, url: Url) -> Result<Value, Error> {
        let who = format!("the BMC at {url}");
        let reply = self.http.read(finish(self.request(Method::GET, url))?).await?;
        check_login(&reply)?;
        match reply.verdict(&who, error_body) {
            Ok(()) => Ok(reply.json()),
            Err(Error::Unknown(why)) if reply.status.is_redirection() => {
                Err(Error::Refused(format!("{why}; redirects are not followed, so write the final URL")))
            }
            Err(Error::Unknown(_)) => Err(reply.failed_read(&who, &error_body(&reply))),
            Err(error) => Err(error),
        }
    }

    async fn system(&self, machine: &Machine) -> Result<Value, Error> {
        if self.endpoint.path().contains("/Systems/") && !self.endpoint.path().ends_with("/Systems/") {
            return self.get(self.endpoint.clone()).await;
        }
        let mut root = self.endpoint.clone();
        root.set_path(self.endpoint.path().split("/redfish/v1").next().unwrap_or_default());
        let systems = self.get(below(&root, ["redfish", "v1", "Systems"])).await?;
        let members: Vec<_> = list(&systems["Members"]).iter().map(|member| text(member, "/@odata.id")).collect();
        let ambiguous = || {
            Error::Refused(format!(
                "the BMC at {root} has {} systems; add the path of the node's to its endpoint: {}",
                members.len(),
                excerpt(&members.join(" "))
            ))
        };
        let hosts: Vec<_> = members.iter().filter(|link| !is_baseboard(link)).collect();
        if hosts.len() > MAX_SYSTEMS || systems["Members@odata.nextLink"].is_string() {
            return Err(ambiguous());
        }
        let mut candidates = Vec::new();
        for link in hosts {
            candidates.push(self.get(self.link(link)?).await?);
        }
        choose_system(&candidates, machine).cloned().ok_or_else(ambiguous)
    }

    /// A BMC lists them in the action, in a resource of their own, or nowhere.
    async fn reset_types(&self, action: &Value) -> Result<Value, Error> {
        let inline = &action["ResetType@Redfish.AllowableValues"];
        let Some(link) = action["@Redfish.ActionInfo"].as_str().filter(|_| inline.is_null()) else {
            return Ok(inline.clone());
        };
        let info = self.get(self.link(link)?).await?;
        let parameter = list(&info["Parameters"]).iter().find(|parameter| parameter["Name"] == "ResetType");
        Ok(parameter.map(|parameter| parameter["AllowableValues"].clone()).unwrap_or_default())
    }
}

fn is_baseboard(link: &str) -> bool {
    link.trim_end_matches('/').rsplit('/').next().is_some_and(|id| id.starts_with(BASEBOARD))
}

/// Empty for a system that cannot be reset.
fn reset_target(system: &Value) -> &str {
    text(system, &format!("{RESET}/target"))
}

/// The only system, or else the only one that can be reset, if its UUID is the node's. A UUID never chooses among those
/// that can be reset: a kubelet could then name its neighbour in the chassis.
fn choose_system<'a>(systems: &'a [Value], machine: &Machine) -> Option<&'a Value> {
    let resettable: Vec<_> = systems.iter().filter(|system| !reset_target(system).is_empty()).collect();
    match (systems, &resettable[..]) {
        ([only], _) => Some(only),
        (_, &[only]) => uuids(only, machine).is_some_and(is_same).then_some(only),
        _ => None,
    }
}

fn is_powered_off(system: &Value) -> Result<bool, Error> {
    match text(system, "/PowerState") {
        state @ ("PoweringOn" | "PoweringOff") => Err(throttled(format!("the system is {state}"), POWER_WAIT)),
        state => Ok(state == "Off"),
    }
}

/// Final, unlike a cloud's 401: BMCs lock an account after a few wrong passwords.
fn check_login(reply: &Reply) -> Result<(), Error> {
    if reply.status == StatusCode::UNAUTHORIZED {
        return Err(Error::Refused(WRONG_LOGIN.to_owned()));
    }
    Ok(())
}

/// A task monitor answers 202, then as the action itself would have. Some BMCs give the Task resource instead.
fn has_ended(reply: &Reply) -> Result<bool, Error> {
    let task = reply.json();
    match (reply.status.as_u16(), text(&task, "/TaskState")) {
        (200..300, state @ ("Exception" | "Killed" | "Cancelled")) => {
            let message = excerpt(text(&task, "/Messages/0/Message"));
            Err(Error::Refused(format!("the BMC's task ended as {state}: {message}")))
        }
        (200..300, "Completed") | (200 | 204, "") => Ok(true),
        (200..300, _) => reply.unfinished("the BMC's task"),
        (400 | 409, _) => Err(Error::Refused(reply.explain("the BMC's task", &error_body(reply)))),
        _ => Err(reply.failed_read("the BMC", &error_body(reply))),
    }
}

fn error_body(reply: &Reply) -> ErrorBody {
    let body = reply.json();
    let field = |detailed: &str, general: &str| match text(&body, &format!("/error/@Message.ExtendedInfo/0/{detailed}"))
    {
        "" => text(&body, general).to_owned(),
        found => found.to_owned(),
    };
    let (code, message) = (field("MessageId", "/error/code"), field("Message", "/error/message"));
    // The messages of the Base registry that turn a request away for now.
    let retry = match code.rsplit('.').next() {
        Some("ServiceTemporarilyUnavailable") => {
            Retry::After(seconds(text(&body, "/error/@Message.ExtendedInfo/0/MessageArgs/0")).unwrap_or(USUAL_WAIT))
        }
        Some("ResourceInUse") => Retry::Maybe,
        _ => Retry::Unsaid,
    };
    ErrorBody { code, message, retry }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What firmware reports when nobody set a UUID. The last is AMI's.
const PLACEHOLDERS: [Uuid; 3] = [Uuid::nil(), Uuid::max(), Uuid::from_u128(0x03000200_0400_0500_0006_000700080009)];

/// Refuses a system that is known to be another machine, as after a BMC's address was reused.
fn check_identity(system: &Value, machine: &Machine) -> Result<(), Error> {
    match uuids(system, machine) {
        Some((theirs, ours)) if !is_same((theirs, ours)) => Err(Error::Refused(format!(
            "the BMC manages system {theirs}, but node {} is {ours}; correct the BMC's address",
            machine.node
        ))),
        _ => Ok(()),
    }
}

/// The system's and the node's, if both are known.
fn uuids(system: &Value, machine: &Machine) -> Option<(Uuid, Uuid)> {
    known(text(system, "/UUID")).zip(known(&machine.system_uuid))
}

fn is_same((theirs, ours): (Uuid, Uuid)) -> bool {
    theirs == ours || swapped(theirs) == ours
}

fn known(text: &str) -> Option<Uuid> {
    let uuid = Uuid::try_parse(text.trim()).ok()?;
    (!PLACEHOLDERS.contains(&uuid) && !PLACEHOLDERS.contains(&swapped(uuid))).then_some(uuid)
}

/// SMBIOS stores the first three fields little-endian, and not every BMC or kernel turns them round.
fn swapped(uuid: Uuid) -> Uuid {
    Uuid::from_bytes_le(uuid.into_bytes())
}

/// `allowed` is empty where the BMC does not say. ForceOff and then On is never used: a crash between the two would
/// leave the node off.
fn choose_reset_type(system: &Value, wanted: Option<ResetType>, allowed: &[&str]) -> Result<&'static str, Error> {
    let candidates: &[_] = match (is_powered_off(system)?, wanted) {
        (true, _) => &["On", "ForceOn"],
        (_, Some(ResetType::PowerCycle)) => &["PowerCycle"],
        (_, Some(ResetType::FullPowerCycle)) => &["FullPowerCycle"],
        (_, Some(ResetType::ForceRestart)) => &["ForceRestart"],
        (_, Some(ResetType::GracefulRestart)) => &["GracefulRestart"],
        (_, None) if allowed.is_empty() => &["ForceRestart"],
        (_, None) => &["PowerCycle", "ForceRestart"],
    };
    candidates.iter().copied().find(|candidate| allowed.is_empty() || allowed.contains(candidate)).ok_or_else(|| {
        let (needed, offered) = (candidates.join(" or "), excerpt(&allowed.join(", ")));
        Error::Refused(format!("the BMC has no reset type {needed}, only {offered}; see provider.redfish.resetType"))
    })
}
