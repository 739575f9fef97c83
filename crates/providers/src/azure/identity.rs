//! Azure access tokens: by workload identity, or for the node's managed identity.

use reqwest::{Method, Url};

use crate::environment::read_credential;
use crate::http::{Http, below};
use crate::token::{self, Token};

pub async fn token(http: &Http, resource_manager: &Url, client_id: Option<&str>) -> Result<Token, String> {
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
