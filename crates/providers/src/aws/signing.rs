//! Signature Version 4 and the AWS identities, by reqsign over our own HTTP client and environment.

use bytes::Bytes;
use reqsign::aws::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, RequestSigner,
};
use reqsign::crypto::CryptoProvider;
use reqsign::{Context, FileRead, HttpSend, StaticEnv};
use reqwest::{Method, Request, Url};
use ring::{digest, hmac};

use crate::environment::read_credential;
use crate::http::Http;
use crate::{Error, describe};

pub struct Signer {
    identity: &'static str,
    inner: reqsign::Signer<Credential>,
}

impl Signer {
    /// The environment picks one identity. If that fails, the node's own role is not tried in its place.
    ///
    /// Signatures are for one service in one region, `scope`. Roles are assumed in `region`.
    pub fn new((service, scope): (&str, &str), region: &str, http: &Http) -> Self {
        let has = |name| http.environment.var(name).is_some();
        let context = Context::new()
            .with_env(StaticEnv { home_dir: None, envs: http.environment.vars.clone() })
            .with_http_send(http.clone())
            .with_file_read(Files)
            .with_crypto(Ring);
        let signer = RequestSigner::new(service, scope);
        let (identity, inner) = if has("AWS_ACCESS_KEY_ID") {
            ("the environment's keys", reqsign::Signer::new(context, EnvCredentialProvider::new(), signer))
        } else if has("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let session = http.environment.var("AWS_ROLE_SESSION_NAME").unwrap_or("haulout");
            let source = AssumeRoleWithWebIdentityCredentialProvider::new()
                .with_region(region.to_owned())
                .with_regional_sts_endpoint()
                .with_role_session_name(session.to_owned());
            ("the ServiceAccount's role", reqsign::Signer::new(context, source, signer))
        } else if has("AWS_CONTAINER_CREDENTIALS_FULL_URI") || has("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
            ("EKS Pod Identity", reqsign::Signer::new(context, ECSCredentialProvider::new(), signer))
        } else {
            ("the instance's role", reqsign::Signer::new(context, IMDSv2CredentialProvider::new(), signer))
        };
        Self { identity, inner }
    }

    /// A signed POST.
    pub async fn sign(&self, url: Url, headers: &[(&str, &str)], body: String) -> Result<Request, Error> {
        let hash = hex::encode(digest::digest(&digest::SHA256, body.as_bytes()));
        let unsigned = http::Request::post(url.as_str()).header("x-amz-content-sha256", hash);
        let unsigned = headers.iter().fold(unsigned, |request, &(name, value)| request.header(name, value)).body(());
        let (mut parts, ()) = unsigned.map_err(|error| Error::Refused(format!("{url}: {error}")))?.into_parts();
        self.inner.sign(&mut parts, None).await.map_err(|error| {
            Error::Busy(format!("cannot get AWS credentials from {}: {}", self.identity, describe(&error)))
        })?;
        let mut request = Request::new(Method::POST, url);
        *request.headers_mut() = parts.headers;
        request.headers_mut().insert(http::header::CONTENT_LENGTH, body.len().into());
        *request.body_mut() = (!body.is_empty()).then(|| body.into());
        Ok(request)
    }
}

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign::Result<http::Response<Bytes>> {
        let request = Request::try_from(request).map_err(|error| reqsign::Error::config_invalid(describe(&error)))?;
        let reply = self.read(request).await.map_err(|error| reqsign::Error::unexpected(error.to_string()))?;
        let mut response = http::Response::new(reply.body.into());
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        Ok(response)
    }
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> reqsign::Result<Vec<u8>> {
        read_credential(path).await.map(String::into_bytes).map_err(reqsign::Error::config_invalid)
    }
}

/// TLS brings ring already, so reqsign's own set of crates is left out.
#[derive(Debug)]
struct Ring;

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign::Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign::Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign::Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign::Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> reqsign::Result<[u8; N]> {
    hash.as_ref().try_into().map_err(|_| reqsign::Error::unexpected("a hash has the wrong length"))
}
