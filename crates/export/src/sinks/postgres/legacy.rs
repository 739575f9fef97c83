//! Certificates that libpq accepts and rustls does not. PostgreSQL's manual makes three sorts: one of X.509 version 1,
//! one that is its own authority, and one that has its host only as the common name.
//!
//! Every check of the usual path is made here too. What this cannot enforce, such as a name constraint, is refused.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::verify_server_name;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

const MAX_INTERMEDIATES: usize = 6;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// Whether a server's certificate is of one of these sorts.
pub fn applies_to(der: &CertificateDer<'_>) -> bool {
    parse(der).is_ok_and(|certificate| {
        matches!(extension::<SubjectAltName>(&certificate), Ok(None))
            || matches!(extension(&certificate), Ok(Some(BasicConstraints { ca: true, .. })))
    })
}

/// Follows the chain in the order in which the server sent it, until one of `roots` has signed a certificate.
pub fn verify_chain(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    now: UnixTime,
    algorithms: &[Algorithm],
) -> Result<(), Error> {
    let roots: Vec<_> = roots.iter().filter_map(|root| parse(root).ok()).collect();
    let (mut current, mut intermediates) = (parse(leaf)?, intermediates.iter());
    check_usable(&current, now)?;
    for depth in 0..=MAX_INTERMEDIATES {
        let is_issuer = |root: &Certificate| {
            // Version 1 has no way to say that it is an authority, so only the user can.
            let is_authority = root.tbs_certificate.version == Version::V1 || may_issue(root, depth);
            (is_authority || *root == current) && has_signed(root, &current, algorithms)
        };
        if roots.iter().any(|root| is_issuer(root) && check_usable(root, now).is_ok()) {
            return Ok(());
        }
        let Some(next) = intermediates.next().map(parse).transpose()? else { break };
        if !(may_issue(&next, depth) && has_signed(&next, &current, algorithms)) {
            break;
        }
        check_usable(&next, now)?;
        current = next;
    }
    Err(CertificateError::UnknownIssuer.into())
}

/// The common name counts only in a certificate without alternative names.
pub fn verify_name(der: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let certificate = parse(der)?;
    if extension::<SubjectAltName>(&certificate)?.is_some() {
        return verify_server_name(&ParsedCertificate::try_from(der)?, host);
    }
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let name = attributes.find(|it| it.oid == COMMON_NAME).and_then(|it| str::from_utf8(it.value.value()).ok());
    let is_named = name.is_some_and(|name| is_name_of(name, host));
    is_named.then_some(()).ok_or(CertificateError::NotValidForName.into())
}

/// A leading `*` stands for one label of a DNS name.
fn is_name_of(name: &str, host: &ServerName<'_>) -> bool {
    match (name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(host)) => {
            host.as_ref().split_once('.').is_some_and(|(_, rest)| !rest.is_empty() && rest.eq_ignore_ascii_case(domain))
        }
        _ => host.to_str().eq_ignore_ascii_case(name),
    }
}

pub fn verify_tls12_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
    let candidates = of_scheme.flat_map(|(_, algorithms)| algorithms.iter().copied());
    let is_valid = is_signed(&parse(certificate)?, message, signature.signature(), candidates);
    is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
}

pub fn verify_tls13_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, Error> {
    verify_tls13_signature_with_raw_key(message, &public_key(&parse(certificate)?)?, signature, algorithms)
}

fn check_usable(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let (validity, now) = (certificate.tbs_certificate.validity, now.as_secs());
    let understood = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    let problem = if now < validity.not_before.to_unix_duration().as_secs() {
        CertificateError::NotValidYet
    } else if now > validity.not_after.to_unix_duration().as_secs() {
        CertificateError::Expired
    } else if extensions
        .any(|it| it.extn_id == NameConstraints::OID || it.critical && !understood.contains(&it.extn_id))
    {
        CertificateError::UnhandledCriticalExtension
    } else if extension::<ExtendedKeyUsage>(certificate)?.is_some_and(|uses| !uses.0.contains(&ID_KP_SERVER_AUTH)) {
        CertificateError::InvalidPurpose
    } else {
        return Ok(());
    };
    Err(problem.into())
}

/// `depth` is the number of intermediates below `issuer`.
fn may_issue(issuer: &Certificate, depth: usize) -> bool {
    let allows = |it: BasicConstraints| it.ca && it.path_len_constraint.is_none_or(|most| depth <= most.into());
    extension(issuer).is_ok_and(|constraints| constraints.is_some_and(allows))
        && extension::<KeyUsage>(issuer).is_ok_and(|usage| usage.is_none_or(|usage| usage.key_cert_sign()))
}

fn has_signed(issuer: &Certificate, certificate: &Certificate, algorithms: &[Algorithm]) -> bool {
    let (signed, mut algorithm) = (&certificate.tbs_certificate, Vec::new());
    let (Ok(message), Ok(())) = (signed.to_der(), signed.signature.encode_value(&mut algorithm)) else { return false };
    let candidates = algorithms.iter().copied().filter(|it| *it.signature_alg_id() == *algorithm);
    signed.issuer == issuer.tbs_certificate.subject
        && is_signed(issuer, &message, certificate.signature.raw_bytes(), candidates)
}

fn is_signed(by: &Certificate, message: &[u8], signature: &[u8], mut with: impl Iterator<Item = Algorithm>) -> bool {
    let Ok(key) = public_key(by) else { return false };
    webpki::RawPublicKeyEntity::try_from(&key)
        .is_ok_and(|key| with.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok()))
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(bad_encoding)
}

fn public_key(certificate: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    certificate.tbs_certificate.subject_public_key_info.to_der().map(Into::into).map_err(bad_encoding)
}

fn extension<'a, T: Decode<'a> + AssociatedOid>(certificate: &'a Certificate) -> Result<Option<T>, Error> {
    Ok(certificate.tbs_certificate.get().map_err(bad_encoding)?.map(|(_is_critical, value)| value))
}

fn bad_encoding(_: x509_cert::der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

#[cfg(test)]
mod tests {
    use rcgen::BasicConstraints::{Constrained, Unconstrained};
    use rcgen::{CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair};

    use super::*;

    type Edit = fn(&mut CertificateParams);

    /// Verifies a root, an intermediate and a leaf, after an edit of the one at `index`.
    fn verify(index: usize, edit: Edit) -> Result<(), Error> {
        let [root, middle, leaf] = [0, 1, 2].map(|own| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, own.to_string());
            params.is_ca = if own < 2 { IsCa::Ca(Unconstrained) } else { IsCa::NoCa };
            if own == index {
                edit(&mut params);
            }
            params
        });
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(root, key()).unwrap();
        let middle = CertifiedIssuer::signed_by(middle, key(), &root).unwrap();
        let leaf = leaf.signed_by(&key(), &middle).unwrap();
        let algorithms = crate::transport::crypto_provider().signature_verification_algorithms.all;
        verify_chain(leaf.der(), &[middle.der().clone()], &[root.der().clone()], UnixTime::now(), algorithms)
    }

    #[test]
    fn link_07_no_limit_on_a_certificate_is_passed_over() {
        assert_eq!(verify(0, |_| {}), Ok(()));
        assert_eq!(verify(1, |it| it.is_ca = IsCa::Ca(Constrained(0))), Ok(()));
        let anywhere: [Edit; 5] = [
            |it| it.not_after = rcgen::date_time_ymd(2000, 1, 1),
            |it| it.not_before = rcgen::date_time_ymd(4000, 1, 1),
            |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
            |it| it.custom_extensions = vec![rcgen::CustomExtension::new_acme_identifier(&[0; 32])],
            |it| {
                let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
                it.name_constraints = Some(rcgen::NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
            },
        ];
        let of_issuers: [Edit; 2] =
            [|it| it.is_ca = IsCa::ExplicitNoCa, |it| it.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature]];
        for (case, edit) in anywhere.into_iter().chain(of_issuers).enumerate() {
            let certificates = if case < anywhere.len() { 3 } else { 2 };
            (0..certificates).for_each(|index| assert!(verify(index, edit).is_err(), "{case} at {index}"));
        }
        assert!(verify(0, |it| it.is_ca = IsCa::Ca(Constrained(0))).is_err());
    }

    #[test]
    fn link_07_a_common_name_matches_as_in_libpq() {
        let matches = |name, host: &str| is_name_of(name, &ServerName::try_from(host).unwrap());
        assert!(matches("DB.example.com", "db.example.com") && matches("*.example.com", "db.example.com"));
        assert!(matches("10.0.0.1", "10.0.0.1") && !matches("*.0.0.1", "10.0.0.1"));
        assert!(!matches("*.example.com", "a.db.example.com") && !matches("*.example.com", "example.com"));
        assert!(!matches("*", "db") && !matches("db.example.com\0.other.test", "db.example.com"));
    }
}
