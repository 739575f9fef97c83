//! The control plane's certificate authority, and the users that it vouches for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::{Client, Config};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use serde_json::{Value, json};

use crate::control_plane::SERVICE_ADDRESS;

/// A user of the API server.
#[derive(Clone)]
pub struct Identity {
    /// For child processes.
    pub kubeconfig: PathBuf,
    /// For this process.
    pub client: Client,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

pub struct Authority {
    folder: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    /// Writes `ca.crt`, the API server's `server.crt` and `server.key`, and the token keys `sa.key` and `sa.pub`.
    pub fn create(folder: &Path) -> Result<Self> {
        fs::create_dir(folder)?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("haulout-sandbox", None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, new_key()?)?;
        fs::write(folder.join("ca.crt"), issuer.pem())?;

        let tokens = new_key()?;
        fs::write(folder.join("sa.key"), tokens.serialize_pem())?;
        fs::write(folder.join("sa.pub"), tokens.public_key_pem())?;

        let authority = Self { folder: folder.to_owned(), issuer };
        let mut server = CertificateParams::new(["127.0.0.1", "localhost", SERVICE_ADDRESS].map(str::to_owned))?;
        server.distinguished_name = subject("kube-apiserver", None);
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        authority.sign("server", &server)?;
        Ok(authority)
    }

    /// Issues credentials for `user`, a member of `group`, at the API server whose URL is `server`.
    pub fn identity(&self, server: &str, user: &str, group: &str) -> Result<Identity> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(user, Some(group));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        // A colon would split the path in `$KUBECONFIG`.
        let stem = user.replace(':', "-");
        let (certificate, key) = self.sign(&stem, &params)?;

        let credentials = json!({"client-certificate": certificate, "client-key": key});
        let cluster = json!({"server": server, "certificate-authority": self.folder.join("ca.crt")});
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "haulout-sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "haulout-sandbox",
        });
        let kubeconfig = self.folder.join(format!("{stem}.kubeconfig"));
        fs::write(&kubeconfig, serde_json::to_vec_pretty(&document)?)?;

        let client = self.client(server, credentials).with_context(|| format!("cannot build a client for {user}"))?;
        Ok(Identity { kubeconfig, client, certificate, key })
    }

    /// `credentials` are a kubeconfig's `user`. No file is loaded, since kube would then take a proxy from the
    /// environment.
    pub fn client(&self, server: &str, credentials: Value) -> Result<Client> {
        let mut config = Config::new(server.parse()?);
        config.root_cert = Some(vec![self.issuer.der().to_vec()]);
        config.auth_info = serde_json::from_value(credentials)?;
        config.default_retry = false;
        Ok(Client::try_from(config)?)
    }

    /// Returns the paths of a new certificate and its key.
    fn sign(&self, stem: &str, params: &CertificateParams) -> Result<(PathBuf, PathBuf)> {
        let key = new_key()?;
        let paths = (self.folder.join(format!("{stem}.crt")), self.folder.join(format!("{stem}.key")));
        fs::write(&paths.0, params.signed_by(&key, &self.issuer)?.pem())?;
        fs::write(&paths.1, key.serialize_pem())?;
        Ok(paths)
    }
}

/// The API server verifies the client's certificate on every request, which takes ten times as long on rcgen's P-384.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject
}
