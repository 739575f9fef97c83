//! Azure virtual machines, alone or in scale sets, through Resource Manager.

use haulout_api::fleet_policy::AzureProvider;
use reqwest::{Method, RequestBuilder, StatusCode, Url};

use crate::environment::read_credential;
use crate::http::{ErrorBody, Http, Reply, below, finish, follow, parse_url, path_and_query, text};
use crate::retry::Retry;
use crate::token::{self, NoToken, Token, TokenCache};
use crate::{Error, Machine, Provider, Signal, excerpt, intent_uuid};

const API_VERSION: (&str, &str) = ("api-version", "2024-07-01");
/// Conflicts that pass by themselves.
const TRY_LATER: [&str; 2] = ["AnotherOperationInProgress", "RetryableError"];

pub struct Azure {
    settings: AzureProvider,
    endpoint: Url,
    tokens: TokenCache,
    http: Http,
}

impl Azure {
    pub fn new(settings: AzureProvider, http: Http) -> Result<Self, Error> {
        let endpoint = parse_url(settings.endpoint.as_deref().unwrap_or("https://management.azure.com"))?;
        Ok(Self { settings, endpoint, tokens: TokenCache::default(), http })
    }

    fn locate(&self, machine: &Machine) -> Result<Url, Error> {
        let malformed = || machine.bad_provider_id("azure:// and the resource ID of a virtual machine");
        let path = machine.provider_id.strip_prefix("azure:///").ok_or_else(malformed)?;
        let segments: Vec<_> = path.splitn(11, '/').collect();
        // Resource IDs ignore case. Any other kind of resource is refused: a delete would take it away.
        let lower: Vec<_> = segments.iter().map(|segment| segment.to_ascii_lowercase()).collect();
        let lower: Vec<_> = lower.iter().map(String::as_str).collect();
        let ["subscriptions", subscription, "resourcegroups", group, "providers", "microsoft.compute", ref rest @ ..] =
            lower[..]
        else {
            return Err(malformed());
        };
        let is_machine = matches!(rest, ["virtualmachines", _] | ["virtualmachinescalesets", _, "virtualmachines", _]);
        if !is_machine || uuid::Uuid::try_parse(subscription).is_err() || !segments.iter().all(|name| is_name(name)) {
            return Err(malformed());
        }
        machine.check_pin("subscription", self.settings.subscription.as_deref(), subscription)?;
        machine.check_pin("resource group", self.settings.resource_group.as_deref(), group)?;
        Ok(below(&self.endpoint, segments))
    }

    async fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Error> {
        let fetch = access_token(&self.http, &self.endpoint, self.settings.client_id.as_deref());
        Ok(self.http.request(method, url).bearer_auth(self.tokens.get("Azure", fetch).await?))
    }

    /// None if there is no such thing.
    async fn get(&self, url: Url) -> Result<Option<Reply>, Error> {
        let reply = self.http.read(finish(self.request(Method::GET, url).await?)?).await?;
        self.tokens.forget_if_rejected(&reply);
        match reply.status {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Ok(Some(reply)),
            _ => Err(reply.failed_read("Azure", &error_body(&reply))),
        }
    }

    fn operation(&self, link: &str) -> Option<Url> {
        follow(&self.endpoint, link).filter(|url| url.path().to_ascii_lowercase().contains("/operations/"))
    }
}

#[tonic::async_trait]
impl Provider for Azure {
    /// The request id is the path and the query of the operation's URL. Azure signs that query, so all of it is kept.
    async fn send(&self, signal: Signal, machine: &Machine, intent: &str) -> Result<String, Error> {
        let resource = self.locate(machine)?;
        let (method, url) = match signal {
            Signal::Reboot => (Method::POST, below(&resource, ["restart"])),
            Signal::Terminate => (Method::DELETE, resource),
        };
        let request = self.http.environment.reading("getting Azure credentials", self.request(method, versioned(url)));
        // The id finds the call in the activity log. It does not make a repeat harmless.
        let request = request.await?.header("x-ms-client-request-id", intent_uuid(intent)).header("content-length", 0);
        let reply = self.http.write(finish(request)?).await?;
        self.tokens.forget_if_rejected(&reply);
        reply.verdict("Azure", error_body)?;
        let link = reply.header("azure-asyncoperation").or(reply.header("location"));
        Ok(link.and_then(|link| self.operation(link)).map(|url| path_and_query(&url)).unwrap_or_default())
    }

    async fn is_done(&self, signal: Signal, machine: &Machine, request_id: &str) -> Result<bool, Error> {
        let resource = self.locate(machine)?;
        let ask = async {
            if let Some(url) = self.operation(request_id)
                && let Some(operation) = self.get(url).await?
            {
                return has_ended(&operation);
            }
            // The operation has expired, or its URL never reached us.
            Ok(signal == Signal::Reboot || self.get(versioned(resource)).await?.is_none())
        };
        self.http.environment.reading("asking Azure", ask).await
    }
}

fn versioned(mut url: Url) -> Url {
    url.query_pairs_mut().extend_pairs([API_VERSION]);
    url
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.()".contains(c);
    (1..=90).contains(&text.chars().count()) && text.chars().all(is_allowed) && !text.ends_with('.')
}

fn has_ended(operation: &Reply) -> Result<bool, Error> {
    match text(&operation.json(), "/status").to_ascii_lowercase().as_str() {
        "succeeded" => Ok(true),
        status @ ("failed" | "canceled") => {
            let ErrorBody { code, message, .. } = error_body(operation);
            Err(Error::Refused(excerpt(&format!("Azure's operation ended as {status}: {code} {message}"))))
        }
        // A Location URL speaks through its status code.
        "" if operation.status != StatusCode::ACCEPTED => Ok(true),
        _ => operation.unfinished("Azure's operation"),
    }
}

fn error_body(reply: &Reply) -> ErrorBody {
    let body = reply.json();
    let [code, message] = ["/error/code", "/error/message"].map(|at| text(&body, at).to_owned());
    let retry = if reply.status.is_client_error() { Retry::of(&code, &[], &TRY_LATER) } else { Retry::Unsaid };
    ErrorBody { code, message, retry }
}

/// By workload identity, or for the node's managed identity.
async fn access_token(http: &Http, resource_manager: &Url, client_id: Option<&str>) -> Result<Token, NoToken> {
    let variable = |name| http.environment.var(name);
    let host =
        |name, default| Url::parse(variable(name).unwrap_or(default)).map_err(|e| format!("{name} is no URL: {e}"));
    let client_id = client_id.or(variable("AZURE_CLIENT_ID"));
    // Each of Azure's clouds has tokens for its own Resource Manager.
    let audience = resource_manager.origin().ascii_serialization();

    let Some(path) = variable("AZURE_FEDERATED_TOKEN_FILE") else {
        let metadata = host("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://169.254.169.254")?;
        let request = http
            .request(Method::GET, below(&metadata, ["metadata", "identity", "oauth2", "token"]))
            .query(&[
                ("api-version", Some("2018-02-01")),
                ("resource", Some(&format!("{audience}/"))),
                ("client_id", client_id),
            ])
            .header("metadata", "true");
        return token::fetch(http, request).await;
    };
    let tenant = variable("AZURE_TENANT_ID").ok_or("AZURE_TENANT_ID is not set")?;
    let client_id =
        client_id.ok_or("no client ID is known; annotate the ServiceAccount, or set provider.azure.clientID")?;
    let authority = host("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.com")?;
    let request = http.request(Method::POST, below(&authority, [tenant, "oauth2", "v2.0", "token"])).form(&[
        ("grant_type", "client_credentials"),
        ("client_id", client_id),
        ("scope", &format!("{audience}/.default")),
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
        ("client_assertion", &read_credential(path).await?),
    ]);
    token::fetch(http, request).await
}
