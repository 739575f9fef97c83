//! Somebody at a shell, with `kubectl haulout` installed.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;

use crate::harness::Cluster;

const PATIENCE: Duration = Duration::from_mins(2);

pub struct Person {
    kubectl: PathBuf,
    kubeconfig: PathBuf,
    /// Commands run in it.
    pub home: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Person {
    pub fn new(cluster: &Cluster, user: &str, group: &str) -> Result<Self> {
        let home = cluster.folder().join(format!("home-{user}"));
        std::fs::create_dir(&home)?;
        for link in ["kubectl-haulout", "kubectl_complete-haulout"] {
            symlink(env!("CARGO_BIN_EXE_haulout"), home.join(link))?;
        }
        let kubeconfig = cluster.identity(user, group)?.kubeconfig;
        Ok(Self { kubectl: cluster.kubectl_path().to_owned(), kubeconfig, home })
    }

    /// Bound to one of the chart's roles, as the docs say.
    pub async fn with_role(cluster: &Cluster, role: &str) -> Result<Self> {
        crate::chart::bind(cluster, role).await?;
        cluster.until_allowed(&format!("list configmaps -n haulout --as {role}"), true).await?;
        Self::new(cluster, role, "people")
    }

    fn spawn(&self, line: &str, stdin: Stdio) -> Result<Child> {
        let mut command = Command::new(&self.kubectl);
        command.env_clear().env("PATH", &self.home).env("HOME", &self.home).env("KUBECONFIG", &self.kubeconfig);
        command
            .current_dir(&self.home)
            .args(line.split(' '))
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Ok(command.kill_on_drop(true).spawn()?)
    }

    /// With nothing on standard input.
    pub async fn run(&self, line: &str) -> Result<Ran> {
        Ran::of(self.spawn(&format!("haulout {line}"), Stdio::null())?).await
    }

    pub async fn answer(&self, line: &str, answer: &str) -> Result<Ran> {
        let mut child = self.spawn(&format!("haulout {line}"), Stdio::piped())?;
        child.stdin.take().context("no pipe")?.write_all(answer.as_bytes()).await?;
        Ran::of(child).await
    }

    /// Returns once the command has told of `sign`, with its standard input open and its end still to come.
    pub async fn start(&self, line: &str, sign: &str) -> Result<(ChildStdin, impl Future<Output = Result<Ran>>)> {
        let mut child = self.spawn(&format!("haulout {line}"), Stdio::piped())?;
        let (stdin, pipe) = child.stdin.take().zip(child.stderr.take()).context("no pipe")?;
        let (mut pipe, mut stderr) = (BufReader::new(pipe), String::new());
        while !stderr.contains(sign) {
            let read = timeout(PATIENCE, pipe.read_line(&mut stderr)).await??;
            assert!(read > 0, "it ended without {sign:?}: {stderr}");
        }
        let end = async move {
            let (ran, _) = tokio::join!(Ran::of(child), timeout(PATIENCE, pipe.read_to_string(&mut stderr)));
            Ok(Ran { stderr, ..ran? })
        };
        Ok((stdin, end))
    }

    /// What a shell asks kubectl on a Tab.
    pub async fn complete(&self, line: &str) -> Result<Ran> {
        Ran::of(self.spawn(&format!("__complete haulout {line}"), Stdio::null())?).await
    }
}

impl Ran {
    async fn of(child: Child) -> Result<Self> {
        let Output { status, stdout, stderr } = timeout(PATIENCE, child.wait_with_output()).await??;
        Ok(Self { code: status.code(), stdout: String::from_utf8(stdout)?, stderr: String::from_utf8(stderr)? })
    }

    /// It succeeded, with exactly this output.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.code == Some(0) && self.stdout == text, "wanted {text:?}: {self:#?}");
        self
    }

    /// It succeeded, with this in its output.
    #[track_caller]
    pub fn shows(self, text: &str) -> Self {
        assert!(self.code == Some(0) && self.stdout.contains(text), "wanted {text:?}: {self:#?}");
        self
    }

    /// This is on standard error.
    #[track_caller]
    pub fn tells(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "wanted {text:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, text: &str) -> Self {
        assert_eq!(self.code, Some(1), "{self:#?}");
        self.tells(text)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("{self:#?}"))
    }
}
