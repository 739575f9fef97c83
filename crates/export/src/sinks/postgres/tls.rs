//! How much of the server's certificate is checked. libpq's weaker modes encrypt without checking it all.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::legacy;
use crate::transport;

#[derive(Debug, PartialEq)]
pub enum Trust {
    Anyone,
    Issuer(PathBuf),
    IssuerAndName(PathBuf),
    /// The system's issuers, and the name.
    System,
}

impl Trust {
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = transport::crypto_provider();
        let (roots, checks_name) = match self {
            Self::Anyone => (None, false),
            Self::Issuer(file) => (Some(roots(file)?), false),
            Self::IssuerAndName(file) => (Some(roots(file)?), true),
            Self::System => {
                let connector = MakeRustlsConnect::with_native_certs().ok().map(|(connector, _)| connector);
                return connector.context("the system has no certificates; add sslrootcert to the URL");
            }
        };
        let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
        Ok(MakeRustlsConnect::new(config))
    }
}

/// Says what to do if it was the server's certificate that failed.
pub fn with_remedy(error: tokio_postgres::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error);
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
    if !matches!(cause, Some(Error::InvalidCertificate(_))) {
        return error;
    }
    error.context(
        "the server's certificate is not trusted; set sslrootcert to its root, or to itself if it is self-signed, and \
         check that it is in date and has the URL's host in its subjectAltName",
    )
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

fn roots(file: &Path) -> Result<Roots> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&fs_err::read(file)?).flatten().collect();
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.iter().cloned());
    ensure!(!store.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(Roots { store, certificates })
}

/// rustls reads only X.509 version 3.
fn is_readable(certificate: &CertificateDer<'_>) -> bool {
    ParsedCertificate::try_from(certificate).is_ok()
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let algorithms = self.algorithms.all;
        let mut verified = ParsedCertificate::try_from(certificate).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, intermediates, now, algorithms)?;
            if self.checks_name { verify_server_name(&parsed, name) } else { Ok(()) }
        });
        if verified.is_err() && legacy::applies_to(certificate) {
            legacy::verify_chain(certificate, intermediates, &roots.certificates, now, algorithms)?;
            verified = if self.checks_name { legacy::verify_name(certificate, name) } else { Ok(()) };
        }
        verified.map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let verify = if is_readable(certificate) { verify_tls12_signature } else { legacy::verify_tls12_signature };
        verify(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let verify = if is_readable(certificate) { verify_tls13_signature } else { legacy::verify_tls13_signature };
        verify(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
