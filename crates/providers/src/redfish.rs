//! A node's BMC, through Redfish.

use std::sync::Arc;

use haulout_api::fleet_policy::{RedfishProvider, ResetType, check_endpoint};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use reqwest::{Certificate, Method, Request, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::http::{ErrorBody, Http, Reply, Trust, below, finish, follow, parse_url, path_and_query, text};
use crate::secrets::Keys;
use crate::{Audit, Environment, Error, Machine, Provider, Signal, excerpt};

/// The messages of the Base registry that turn a request away for now.
const TRY_LATER: [&str; 2] = ["ServiceTemporarilyUnavailable", "ResourceInUse"];

pub struct Redfish {
    pub settings: RedfishProvider,
    pub secrets: Api<Secret>,
    pub audit: Audit,
    pub environment: Arc<Environment>,
}

struct Bmc {
    endpoint: Url,
    username: String,
    password: String,
    http: Http,
}

impl Redfish {
    /// Of all that a Node says, only its name chooses the BMC, since its kubelet cannot change that.
    async fn bmc(&self, node: &str) -> Result<Bmc, Error> {
        let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !node.starts_with(is_word) || !node.chars().all(|c| is_word(c) || "-.".contains(c)) {
            return Err(Error::Refused(format!("{:?} is not the name of a node", excerpt(node))));
        }
        let RedfishProvider { secret, endpoint, insecure, .. } = &self.settings;
        let keys = Keys::read(&self.secrets, secret).await?;
        let own = |key: &str| keys.get(&format!("{node}.{key}"));
        let endpoint =
            own("endpoint").or_else(|| Some(endpoint.as_ref()?.replace("{node}", node))).ok_or_else(|| {
                Error::Refused(format!("node {node} has no BMC; add {node}.endpoint to the Secret {secret}"))
            })?;
        check_endpoint(&endpoint, *insecure).map_err(|why| Error::Refused(format!("the BMC of node {node}: {why}")))?;
        let endpoint = parse_url(&endpoint)?;
        let trust = match own("ca.crt").or_else(|| keys.get("ca.crt")) {
            _ if *insecure || endpoint.scheme() == "http" => Trust::Anyone,
            Some(pem) => {
                let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
                let unreadable = || Error::Busy(format!("ca.crt in the Secret {secret} holds no PEM certificate"));
                Trust::Only(authorities.ok_or_else(unreadable)?)
            }
            None => Trust::System,
        };
        Ok(Bmc {
            endpoint,
            username: own("username").map_or_else(|| keys.require("username"), Ok)?,
            password: own("password").map_or_else(|| keys.require("password"), Ok)?,
            http: Http::direct(&self.environment, &self.audit, trust)?,
        })
    }

    async fn prepare(&self, machine: &Machine) -> Result<(Bmc, &'static str, Request), Error> {
        let bmc = self.bmc(&machine.node).await?;
        let system = bmc.system().await?;
        check_identity(&system, machine)?;
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        let Some(target) = action["target"].as_str() else {
            return Err(Error::Refused(format!("{} is not a system that can be reset", bmc.endpoint)));
        };
        let allowed = bmc.reset_types(action).await?;
        let allowed: Vec<_> = list(&allowed).iter().filter_map(Value::as_str).collect();
        let reset_type = choose_reset_type(&system, self.settings.reset_type, &allowed)?;
        let request = finish(bmc.request(Method::POST, bmc.link(target)?).json(&json!({"ResetType": reset_type})))?;
        Ok((bmc, reset_type, request))
    }
}

#[tonic::async_trait]
impl Provider for Redfish {
    /// The request id is the path of the task monitor, or the reset type where the BMC started no task.
    async fn send(&self, signal: Signal, machine: &Machine, _intent: &str) -> Result<String, Error> {
        if signal == Signal::Terminate {
            return Err(Error::Refused("a BMC cannot terminate a machine; replace it by hand".to_owned()));
        }
        let (bmc, reset_type, request) = self.environment.reading("asking the BMC", self.prepare(machine)).await?;
        let reply = bmc.http.write(request).await?;
        check_login(&reply)?;
        reply.verdict("the BMC", error_body)?;
        let task = reply.header("location").filter(|_| reply.status == StatusCode::ACCEPTED);
        let task = task.and_then(|link| follow(&bmc.endpoint, link));
        Ok(task.map_or_else(|| reset_type.to_owned(), |url| path_and_query(&url)))
    }

    async fn is_done(&self, _signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error> {
        if !request_id.starts_with('/') {
            return Ok(true);
        }
        let ask = async {
            let bmc = self.bmc(&machine.node).await?;
            bmc.http.read(finish(bmc.request(Method::GET, bmc.link(request_id)?))?).await
        };
        // Not being able to ask says nothing about the reset.
        let reply = self.environment.reading("asking the BMC", ask).await.map_err(|e| Error::Busy(e.to_string()))?;
        check_login(&reply)?;
        has_ended(&reply)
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
            Err(Error::Unknown(why)) => Err(Error::Busy(why)),
            Err(error) => Err(error),
        }
    }

    /// Among several systems none is picked by its UUID: a kubelet could then name its neighbour in the chassis.
    async fn system(&self) -> Result<Value, Error> {
        if self.endpoint.path().contains("/Systems/") && !self.endpoint.path().ends_with("/Systems/") {
            return self.get(self.endpoint.clone()).await;
        }
        let mut root = self.endpoint.clone();
        root.set_path(self.endpoint.path().split("/redfish/v1").next().unwrap_or_default());
        let systems = self.get(below(&root, ["redfish", "v1", "Systems"])).await?;
        let members: Vec<_> = list(&systems["Members"]).iter().map(|member| text(member, "/@odata.id")).collect();
        match members[..] {
            [only] => self.get(self.link(only)?).await,
            _ => Err(Error::Refused(format!(
                "the BMC at {root} has {} systems; add the path of the node's to its endpoint: {}",
                members.len(),
                excerpt(&members.join(" "))
            ))),
        }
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

/// Final, unlike a cloud's 401: BMCs lock an account after a few wrong passwords.
fn check_login(reply: &Reply) -> Result<(), Error> {
    if reply.status == StatusCode::UNAUTHORIZED {
        return Err(Error::Refused("the BMC rejected the username or password; correct its Secret".to_owned()));
    }
    Ok(())
}

/// A task monitor answers 202, then as the action itself would have, and in the end 404 or 410. Some BMCs give the
/// Task resource instead.
fn has_ended(reply: &Reply) -> Result<bool, Error> {
    let task = reply.json();
    match (reply.status.as_u16(), text(&task, "/TaskState")) {
        (200..300, state @ ("Exception" | "Killed" | "Cancelled")) => {
            let message = excerpt(text(&task, "/Messages/0/Message"));
            Err(Error::Refused(format!("the BMC's task ended as {state}: {message}")))
        }
        (200..300, "Completed") | (200 | 204, "") | (404 | 410, _) => Ok(true),
        (200..300, _) => Ok(false),
        (400 | 409, _) => Err(Error::Refused(reply.explain("the BMC's task", &error_body(reply)))),
        _ => Err(Error::Busy(reply.explain("the BMC", &error_body(reply)))),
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
    ErrorBody { try_later: code.rsplit('.').next().is_some_and(|key| TRY_LATER.contains(&key)), code, message }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What firmware reports when nobody set a UUID. The last is AMI's.
const PLACEHOLDERS: [Uuid; 3] = [Uuid::nil(), Uuid::max(), Uuid::from_u128(0x03000200_0400_0500_0006_000700080009)];

/// Refuses a system that is known to be another machine, as after a BMC's address was reused.
fn check_identity(system: &Value, machine: &Machine) -> Result<(), Error> {
    match (known(text(system, "/UUID")), known(&machine.system_uuid)) {
        (Some(theirs), Some(ours)) if theirs != ours && swapped(theirs) != ours => Err(Error::Refused(format!(
            "the BMC manages system {theirs}, but node {} is {ours}; correct the BMC's address",
            machine.node
        ))),
        _ => Ok(()),
    }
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
    let candidates: &[_] = match (text(system, "/PowerState"), wanted) {
        (state @ ("PoweringOn" | "PoweringOff"), _) => return Err(Error::Busy(format!("the system is {state}"))),
        ("Off", _) => &["On", "ForceOn"],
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
