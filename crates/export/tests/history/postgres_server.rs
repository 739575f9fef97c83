//! Debian's PostgreSQL in a temporary folder. It takes a password on loopback, and anyone on its own socket.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use haulout_sandbox::{Port, skip_outside_ci};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::harness::{certificates, file, until};

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Child,
    pub port: u16,
    pub folder: TempDir,
}

impl Postgres {
    pub async fn start() -> Option<Self> {
        let Some(programs) = programs() else {
            skip_outside_ci("there is no server in /usr/lib/postgresql; install Debian's postgresql");
            return None;
        };
        let (folder, pki) = (tempfile::tempdir().unwrap(), certificates());
        let path = folder.path();
        let user = geteuid().is_root().then_some(NOBODY);
        chown(path, user, user).unwrap();
        for (name, content) in [("ca", &*pki.authority), ("crt", &pki.certificate), ("key", &pki.key), ("pw", "p@ss")] {
            let written = file(path, name, content);
            fs::set_permissions(&written, fs::Permissions::from_mode(0o600)).unwrap();
            chown(written, user, user).unwrap();
        }
        let command = |name| {
            let mut command = Command::new(programs.join(name));
            command.current_dir(path).env_clear().args(["-D", "data"]);
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };
        let flags = "-U admin --pwfile=pw --auth-local=trust --auth-host=scram-sha-256 -E UTF8 --no-locale --no-sync";
        let made = command("initdb").args(flags.split(' ')).output().unwrap();
        assert!(made.status.success(), "{made:?}");

        let reservation = Port::reserve().unwrap();
        let port = reservation.address.port();
        let flags = format!("-F -h 127.0.0.1 -p {port} --ssl=on --ssl_cert_file=../crt --ssl_key_file=../key -k");
        let log = fs::File::create(path.join("log")).unwrap();
        let process = command("postgres").args(flags.split(' ')).arg(path).stdout(Stdio::null()).stderr(log).spawn();
        let mut server = Self { process: process.unwrap(), port, folder };
        let is_up = async || {
            assert!(server.process.try_wait().unwrap().is_none(), "{:?}", fs::read_to_string(server.path("log")));
            server.connect("postgres").await.is_ok()
        };
        until("PostgreSQL is up", is_up).await;
        Some(server)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The flag for a database, by way of loopback.
    pub fn flag(&self, database: &str) -> String {
        self.flag_for(&format!("postgresql://admin:p%40ss@127.0.0.1:{}/{database}", self.port))
    }

    pub fn flag_for(&self, url: &str) -> String {
        format!("--postgres-url-file={}", file(self.folder.path(), "url", url))
    }

    pub async fn connect(&self, database: &str) -> Result<Client, tokio_postgres::Error> {
        let mut config = tokio_postgres::Config::new();
        config.host_path(self.folder.path()).port(self.port).user("admin").dbname(database);
        let (client, driver) = config.connect(NoTls).await?;
        tokio::spawn(driver);
        Ok(client)
    }

    /// Returns once new connections get this chain and key, with at most this version of TLS.
    pub async fn serve_with(&self, chain: &str, key: &str, tls_version: &str) {
        let loaded = async || self.sql("postgres", "SELECT pg_conf_load_time()").await;
        let before = loaded().await;
        file(self.folder.path(), "crt", chain);
        file(self.folder.path(), "key", key);
        self.sql("postgres", &format!("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv{tls_version}'")).await;
        self.sql("postgres", "SELECT pg_reload_conf()").await;
        until("PostgreSQL has reloaded", async || loaded().await != before).await;
    }

    pub fn psql_connects(&self, url: &str) -> bool {
        let mut psql = Command::new(programs().unwrap().join("psql"));
        psql.env_clear().env("HOME", self.folder.path()).args(["-X", "-c", "SELECT", url]);
        psql.output().unwrap().status.success()
    }

    /// Gives the first column of each row.
    pub async fn sql(&self, database: &str, sql: &str) -> Vec<String> {
        let messages = self.connect(database).await.unwrap().simple_query(sql).await.unwrap();
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        messages.into_iter().filter_map(first).collect()
    }
}

fn programs() -> Option<PathBuf> {
    let versions = Path::new("/usr/lib/postgresql").read_dir().ok()?.flatten();
    versions.map(|version| version.path().join("bin")).filter(|programs| programs.join("initdb").exists()).max()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // An immediate shutdown, which takes the server's children along.
            let _ = kill_process(Pid::from_child(&self.process), Signal::QUIT);
            let _ = self.process.wait();
        }
    }
}
