//! Certificates made by the commands of "Creating Certificates" in PostgreSQL's manual, with `localhost` for the host.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::{saying, sinks};
use crate::postgres_server::Postgres;

const AS_AUTHORITY: &str = "-extfile /etc/ssl/openssl.cnf -extensions v3_ca";

fn make_certificates(folder: &Path) {
    let openssl = |line: String| {
        let output = Command::new("openssl").current_dir(folder).args(line.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    };
    let request =
        |name, host| openssl(format!("req -new -nodes -text -out {name}.csr -keyout {name}.key -subj /CN={host}"));
    let sign = |csr, name, by, flags: &str| {
        let by = format!("-CA {by}.crt -CAkey {by}.key -CAcreateserial");
        openssl(format!("x509 -req -in {csr}.csr -text {flags} {by} -out {name}.crt"));
    };
    let self_signed = "req -new -x509 -days 365 -nodes -text -subj /CN=localhost";
    openssl(format!("{self_signed} -out self.crt -keyout self.key"));
    openssl(format!("{self_signed} -out named.crt -key self.key -addext subjectAltName=DNS:db.invalid,IP:127.0.0.1"));
    // The impostor has the root's name, and another key.
    for root in ["root", "impostor"] {
        request(root, "root.yourdomain.com");
        openssl(format!(
            "x509 -req -in {root}.csr -text -days 3650 {AS_AUTHORITY} -signkey {root}.key -out {root}.crt"
        ));
    }
    request("server", "localhost");
    sign("server", "signed", "root", "-days 365");
    sign("server", "expired", "root", "-days -1");
    request("intermediate", "intermediate.yourdomain.com");
    sign("intermediate", "intermediate", "root", &format!("-days 1825 {AS_AUTHORITY}"));
    sign("server", "leaf", "intermediate", "-days 365");
    // The intermediate's name and key, with no right to issue certificates.
    sign("intermediate", "peer", "root", "-days 365");
}

pub async fn link_07_the_manuals_certificates_are_judged_as_libpq_judges_them(server: &Postgres) {
    let folder = tempfile::tempdir().unwrap();
    make_certificates(folder.path());
    let read = |name: &str, ending| fs::read_to_string(folder.path().join(format!("{name}.{ending}"))).unwrap();
    let (name, address) = ("localhost", "127.0.0.1");
    let signed_by_root = [
        (name, "require", "", true),
        (name, "verify-full", "root", true),
        (name, "verify-full", "impostor", false),
        (name, "verify-full", "", false),
        (address, "verify-ca", "root", true),
        (address, "verify-full", "root", false),
    ];
    let self_signed = [
        (name, "verify-full", "self", true),
        (address, "verify-full", "self", false),
        (name, "require", "root", false),
    ];
    let cases: [(_, _, _, &[_]); 7] = [
        ("self", "self", "1.3", &self_signed),
        ("named", "self", "1.3", &[(address, "verify-full", "named", true), (name, "verify-full", "named", false)]),
        ("signed", "server", "1.3", &signed_by_root),
        ("signed", "server", "1.2", &signed_by_root[..3]),
        ("leaf intermediate", "server", "1.3", &signed_by_root[..3]),
        ("leaf peer", "server", "1.3", &[(name, "verify-full", "root", false)]),
        ("expired", "server", "1.3", &[(name, "verify-full", "root", false)]),
    ];
    for (chain, key, version, clients) in cases {
        let certificates: String = chain.split(' ').map(|name| read(name, "crt")).collect();
        server.serve_with(&certificates, &read(key, "key"), version).await;
        for (host, mode, root, connects) in clients {
            let mut url = format!("postgresql://admin:p%40ss@{host}:{}/fleet?sslmode={mode}", server.port);
            if !root.is_empty() {
                url += &format!("&sslrootcert={}/{root}.crt", folder.path().display());
            }
            assert_eq!(server.psql_connects(&url), *connects, "libpq, with {chain} on TLS {version}: {url}");
            match sinks(&server.flag_for(&url)).send("postgres", &[saying(1, "")]).await {
                Ok(()) => assert!(connects, "{chain}: {url}"),
                Err(error) => {
                    assert!(!connects && format!("{error:#}").contains("set sslrootcert"), "{chain}: {url}: {error:#}");
                }
            }
        }
    }
}
