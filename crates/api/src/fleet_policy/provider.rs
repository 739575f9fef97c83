//! What reboots and terminates the nodes of a pool.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// At most one field is set.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("maxProperties" = 1))]
pub struct Provider {
    /// Somebody else acts, and then sets the request's SignalSent condition.
    pub manual: Option<Manual>,
    /// A gRPC server that speaks NVSentinel's CSPProviderService.
    pub plugin: Option<PluginProvider>,
    /// Amazon EC2.
    pub aws: Option<AwsProvider>,
    /// Google Compute Engine.
    pub gcp: Option<GcpProvider>,
    /// Azure virtual machines, alone or in scale sets.
    pub azure: Option<AzureProvider>,
    /// Each node's BMC. It can reboot a node that is too dead to run a pod, but cannot terminate one.
    pub redfish: Option<RedfishProvider>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manual {}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginProvider {
    /// `https://HOST:PORT`, or `http://HOST:PORT` for plaintext, which sends no token. The default is
    /// `https://janitor-provider.nvsentinel.svc.cluster.local:50051`.
    pub endpoint: Option<String>,
    /// A Secret in the operator's namespace whose ca.crt signs the server's certificate. The default is the system's
    /// authorities.
    pub ca_secret: Option<String>,
    /// A file in the operator's pod that holds the Bearer token. It is read for each call. The default is
    /// /var/run/secrets/haulout/plugin/token.
    pub token_file: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsProvider {
    /// A node in another region is refused. The default is the operator's AWS_REGION.
    pub region: Option<String>,
    /// The URL of the EC2 API. The default is the region's.
    pub endpoint: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcpProvider {
    /// A project ID. A node in another project is refused.
    pub project: Option<String>,
    /// A node in another region is refused.
    pub region: Option<String>,
    /// The URL of the Compute Engine API. The default is `https://compute.googleapis.com`.
    pub endpoint: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AzureProvider {
    /// A subscription ID. A node in another subscription is refused.
    pub subscription: Option<String>,
    /// A node in another resource group is refused.
    pub resource_group: Option<String>,
    /// The client ID of the identity to use. The default is the operator's AZURE_CLIENT_ID.
    #[serde(rename = "clientID")]
    pub client_id: Option<String>,
    /// The URL of Azure Resource Manager. The default is `https://management.azure.com`.
    pub endpoint: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedfishProvider {
    /// A Secret in the operator's namespace with the keys username, password and, for a private authority, ca.crt. A
    /// key such as NODE.password or NODE.endpoint applies to that node alone.
    pub secret: String,
    /// The BMC's URL, in which `{node}` stands for the node's name, such as `https://{node}.bmc.example.com`. Where a
    /// BMC has several systems, add the path of one. The Secret's NODE.endpoint comes first.
    pub endpoint: Option<String>,
    /// Accept any certificate, and plain HTTP. Whoever is on the path can then read the password.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure: bool,
    /// How a node that is on is reset. The default is PowerCycle where the BMC offers it, and otherwise ForceRestart.
    pub reset_type: Option<ResetType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ResetType {
    PowerCycle,
    FullPowerCycle,
    ForceRestart,
    GracefulRestart,
}

impl Provider {
    /// With no field set, a pod does the work, and it can only reboot.
    pub fn can_terminate(&self) -> bool {
        self.redfish.is_none() && !self.chosen().is_empty()
    }

    pub fn validate(&self) -> Result<(), String> {
        match self.chosen()[..] {
            [] => Ok(()),
            [name] => self.validate_chosen().map_err(|why| format!("faults.repair.provider.{name}.{why}")),
            ref names => Err(format!("faults.repair.provider: {} are set; keep one", names.join(" and "))),
        }
    }

    fn chosen(&self) -> Vec<&'static str> {
        let Self { manual, plugin, aws, gcp, azure, redfish } = self;
        let fields = [
            ("manual", manual.is_some()),
            ("plugin", plugin.is_some()),
            ("aws", aws.is_some()),
            ("gcp", gcp.is_some()),
            ("azure", azure.is_some()),
            ("redfish", redfish.is_some()),
        ];
        fields.into_iter().filter_map(|(name, set)| set.then_some(name)).collect()
    }

    fn validate_chosen(&self) -> Result<(), String> {
        let secure = |url: &str| check_endpoint(url, false);
        if let Some(PluginProvider { endpoint, ca_secret, token_file }) = &self.plugin {
            field("endpoint", endpoint, |url| check_endpoint(url, true))?;
            field("caSecret", ca_secret, name("-.", "the name of a Secret"))?;
            field("tokenFile", token_file, |path| require(path.starts_with('/'), "write an absolute path"))?;
            let plaintext = endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
            require(
                !plaintext || (ca_secret.is_none() && token_file.is_none()),
                "endpoint: plaintext uses neither caSecret nor tokenFile; write https://, or remove them",
            )?;
        }
        if let Some(AwsProvider { region, endpoint }) = &self.aws {
            field("region", region, name("-", "a region such as us-east-1"))?;
            field("endpoint", endpoint, secure)?;
        }
        if let Some(GcpProvider { project, region, endpoint }) = &self.gcp {
            field("project", project, name("-.:", "a project ID"))?;
            field("region", region, name("-", "a region such as us-central1"))?;
            field("endpoint", endpoint, secure)?;
        }
        if let Some(AzureProvider { subscription, resource_group, client_id, endpoint }) = &self.azure {
            field("subscription", subscription, guid)?;
            field("resourceGroup", resource_group, |group| require(!group.is_empty(), "write a name"))?;
            field("clientID", client_id, guid)?;
            field("endpoint", endpoint, secure)?;
        }
        if let Some(RedfishProvider { secret, endpoint, insecure, .. }) = &self.redfish {
            field("secret", &Some(secret.clone()), name("-.", "the name of a Secret"))?;
            field("endpoint", endpoint, |template| check_bmc_template(template, *insecure))?;
        }
        Ok(())
    }
}

/// Checks a URL that credentials will be sent to. The error does not repeat it, since it might hold a password.
pub fn check_endpoint(url: &str, allow_plaintext: bool) -> Result<(), String> {
    let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
        return Err("write a URL that starts with https://".to_owned());
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:/[]".contains(c);
    require(
        url.len() <= 1024 && rest.chars().all(is_plain),
        "write only a host, a port and a path, in at most 1024 characters",
    )?;
    let authority = authority(rest);
    let (host, port) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((authority, "443"));
    require(!host.is_empty() && port.parse::<u16>().is_ok(), "write a host, and a port below 65536 or none")?;
    let is_loopback =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    require(scheme == "https" || allow_plaintext || is_loopback, "http:// would expose the credentials; write https://")
}

fn check_bmc_template(template: &str, insecure: bool) -> Result<(), String> {
    check_endpoint(&template.replace("{node}", "node"), insecure)?;
    require(template.contains("{node}"), "every node would have the same BMC; put {node} in it")?;
    // A node's name may hold dots, so at the end of a host name it could choose the domain.
    let host = authority(template.split_once("://").unwrap_or_default().1);
    require(
        host.rsplit_once("{node}").is_none_or(|(_, rest)| rest.trim_end_matches('.').contains('.')),
        "put a domain after {node}, as in https://{node}.bmc.example.com",
    )
}

fn authority(after_scheme: &str) -> &str {
    after_scheme.split('/').next().unwrap_or_default()
}

pub(super) fn field(
    name: &str,
    value: &Option<String>,
    check: impl Fn(&str) -> Result<(), String>,
) -> Result<(), String> {
    value.as_deref().map_or(Ok(()), check).map_err(|why| format!("{name}: {why}"))
}

pub(super) fn name(punctuation: &str, what: &str) -> impl Fn(&str) -> Result<(), String> {
    move |text| {
        let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_name = text.starts_with(is_word) && text.chars().all(|c| is_word(c) || punctuation.contains(c));
        require(is_name && text.len() <= 253, &format!("write {what}"))
    }
}

fn guid(text: &str) -> Result<(), String> {
    let is_hex = text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    require(is_hex && text.split('-').map(str::len).eq([8, 4, 4, 4, 12]), "write the ID, which is a GUID")
}

fn require(holds: bool, remedy: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(remedy.to_owned()) }
}
