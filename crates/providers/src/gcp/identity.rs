//! Google Cloud access tokens: from a file, by workload identity federation, or from the metadata server.

use std::time::Duration;

use reqwest::{Method, Url};
use serde_json::{Value, json};

use crate::environment::read_credential;
use crate::http::{Http, text};
use crate::token::{self, NoToken, Token};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const IMPERSONATION_LIFETIME: u64 = 3600;

pub async fn token(http: &Http) -> Result<Token, NoToken> {
    if let Some(path) = http.environment.var("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE") {
        return Token::new(&read_credential(path).await?, Duration::ZERO);
    }
    if let Some(path) = http.environment.var("GOOGLE_APPLICATION_CREDENTIALS") {
        return federate(http, path).await;
    }
    let host = http.environment.var("GCE_METADATA_HOST").unwrap_or("metadata.google.internal");
    let url =
        url("GCE_METADATA_HOST", &format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token"))?;
    token::fetch(http, http.request(Method::GET, url).header("metadata-flavor", "Google")).await
}

/// Exchanges the token in a file, as AIP-4117 describes.
async fn federate(http: &Http, path: &str) -> Result<Token, NoToken> {
    let account = read_json(path).await?;
    let source = text(&account, "/credential_source/file");
    if text(&account, "/type") != "external_account" || source.is_empty() {
        return Err(
            format!("{path} is not an external_account with a credential_source.file; use workload identity").into()
        );
    }
    let subject = match text(&account, "/credential_source/format/type") {
        "json" => {
            let field = text(&account, "/credential_source/format/subject_token_field_name");
            read_json(source).await?[field].as_str().ok_or_else(|| format!("{source} has no {field:?}"))?.to_owned()
        }
        _ => read_credential(source).await?,
    };
    let exchange = http.request(Method::POST, url("token_url", text(&account, "/token_url"))?).form(&[
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
        ("audience", text(&account, "/audience")),
        ("scope", SCOPE),
        ("subject_token_type", text(&account, "/subject_token_type")),
        ("subject_token", &subject),
    ]);
    let federated = token::fetch(http, exchange).await?;
    let Some(impersonation) = account["service_account_impersonation_url"].as_str() else { return Ok(federated) };
    let request = http
        .request(Method::POST, url("service_account_impersonation_url", impersonation)?)
        .bearer_auth(federated.secret)
        .json(&json!({"scope": [SCOPE], "lifetime": format!("{IMPERSONATION_LIFETIME}s")}));
    Token::new(text(&token::ask(http, request).await?, "/accessToken"), Duration::from_secs(IMPERSONATION_LIFETIME))
}

async fn read_json(path: &str) -> Result<Value, String> {
    serde_json::from_str(&read_credential(path).await?).map_err(|error| format!("{path} is not JSON: {error}"))
}

fn url(setting: &str, text: &str) -> Result<Url, String> {
    Url::parse(text).map_err(|error| format!("{setting} gives no URL: {error}"))
}
