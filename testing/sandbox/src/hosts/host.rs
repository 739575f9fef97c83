//! One test host.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::network::{Link, Network};
use super::{BASE_IMAGE, FIRST_ID, Hosts, Image, spec, with_private_mounts};
use crate::Sandbox;
use crate::control_plane::{SERVICE_ADDRESS, output};
use crate::process::{Launcher, Process, entries, tail};

/// A file in the bundle, which `power.sh` looks for.
const UNPLUGGED: &str = "unplugged";

/// A host. Whatever is done to it is done from inside, where no symbolic link can lead to this machine's files.
pub struct Host {
    name: String,
    /// Unique on this machine, since it names cgroups.
    container: String,
    link: Link,
    bundle: PathBuf,
    launcher: Launcher,
    _power: Process,
}

impl Host {
    /// Returns once systemd has started, and has been seen to be isolated. There is no kubelet yet.
    pub(super) async fn boot(sandbox: &Sandbox, network: &Network, rootfs: &Path, number: u8) -> Result<Self> {
        let (name, link, launcher) = (format!("gpu-{number}"), Link::of_host(number), sandbox.launcher().clone());
        let container = format!("{}-{name}", sandbox.folder().file_name().unwrap_or_default().display());
        let bundle = sandbox.folder().join(&name);
        fs::create_dir(&bundle)?;
        fs::write(bundle.join("config.json"), spec::config(&name, &container, &link).to_string())?;
        let mut copy = launcher.command(Path::new("cp"));
        copy.args(["--archive", "--reflink=auto"]).arg(rootfs).arg(bundle.join("disk"));
        output(copy).await.with_context(|| format!("cannot make the disk of {name}"))?;

        let mut power = with_private_mounts(&launcher, "nsenter");
        power.current_dir(&bundle).arg(format!("--net={}", network.namespace().display()));
        power.args(["sh", "-c", include_str!("scripts/power.sh"), "power.sh", &container]);
        let _power = launcher.spawn(&name, &mut power)?;
        let host = Self { name, container, link, bundle, launcher, _power };

        let started = async || Ok(host.run("systemctl is-active multi-user.target").await.is_ok());
        sandbox.until(&format!("{} has booted", host.name), started).await?;
        host.ensure_isolated().await?;
        Ok(host)
    }

    /// Installs and starts the kubelet, and waits until the node can take pods.
    pub(super) async fn join(&self, hosts: &Hosts, kubelet: &Path, pause: &Image) -> Result<()> {
        let Link { address, pod_range } = &self.link;
        let script = include_str!("scripts/provision.sh");
        let provision = self.shell(script, &[address, pod_range, SERVICE_ADDRESS, BASE_IMAGE]);
        output(provision).await.with_context(|| format!("cannot provision {}", self.name))?;
        let identity = hosts.identity(&format!("system:node:{}", self.name), "system:nodes")?;
        self.install("/etc/kubernetes/ca.crt", "644", File::open(hosts.folder().join("pki/ca.crt"))?).await?;
        self.install("/etc/kubernetes/node.crt", "644", File::open(identity.certificate)?).await?;
        self.install("/etc/kubernetes/node.key", "600", File::open(identity.key)?).await?;
        self.install("/usr/local/bin/kubelet", "755", File::open(kubelet)?).await?;
        self.import(pause).await?;
        self.run("systemctl enable --now kubelet").await?;
        hosts.until_in_service(&self.name).await
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks that the host's first process shares no namespace, root or user with this one.
    pub async fn ensure_isolated(&self) -> Result<()> {
        let (init, ours, name) = (self.init().await?, Path::new("/proc/self"), &self.name);
        let identity = |path: PathBuf| fs::metadata(path).map(|file| (file.dev(), file.ino()));
        let namespaces = spec::NAMESPACES.map(|(_, kind)| format!("ns/{kind}"));
        for part in namespaces.iter().map(String::as_str).chain(["root"]) {
            let shared = identity(init.join(part))? == identity(ours.join(part))?;
            ensure!(!shared, "{name} shares its {part} with this machine, so no test may run on it");
        }
        let user = fs::metadata(&init)?.uid();
        ensure!(user == FIRST_ID, "{name} runs as user {user}, not {FIRST_ID}, so no test may run on it");
        Ok(())
    }

    /// Runs a shell script as the host's root, and returns what it prints, trimmed. It fails while the host is down.
    pub async fn run(&self, script: &str) -> Result<String> {
        let printed = output(self.shell(script, &[])).await.with_context(|| format!("on {}: {script}", self.name))?;
        Ok(printed.trim().to_owned())
    }

    /// Writes a file and any folders above it. `mode` is in octal.
    pub async fn write(&self, path: &str, mode: &str, content: &str) -> Result<()> {
        let mut file = tempfile::tempfile_in(&self.bundle)?;
        file.write_all(content.as_bytes())?;
        file.rewind()?;
        self.install(path, mode, file).await
    }

    /// Where this process finds an existing file or socket of the host's, until the next reboot.
    pub async fn path(&self, path: &str) -> Result<PathBuf> {
        let resolved = output(self.shell(r#"realpath -e "$1""#, &[path])).await;
        let resolved = resolved.with_context(|| format!("{} has no {path}", self.name))?;
        Ok(self.init().await?.join("root").join(resolved.trim().trim_start_matches('/')))
    }

    /// Ends all its processes at once, as a loss of power does. It stays off until it is [plugged in](Self::plug_in).
    pub async fn unplug(&self) -> Result<()> {
        File::create(self.bundle.join(UNPLUGGED))?;
        let mut kill = self.runc();
        kill.args(["kill", &self.container, "KILL"]);
        output(kill).await.map(drop).with_context(|| format!("cannot kill {}", self.name))
    }

    pub fn plug_in(&self) -> Result<()> {
        Ok(fs::remove_file(self.bundle.join(UNPLUGGED))?)
    }

    /// How often it has booted, by its own count. That includes a boot too short for the kubelet to report.
    pub async fn boots(&self) -> Result<usize> {
        Ok(self.run("cat /var/log/boots").await?.lines().count())
    }

    pub(super) async fn import(&self, image: &Image) -> Result<()> {
        let mut import = self.shell("ctr --namespace k8s.io images import -", &[]);
        import.stdin(File::open(&image.archive)?);
        output(import).await.map(drop).with_context(|| format!("{} cannot import an image", self.name))
    }

    pub(super) fn log_tails(&self) -> String {
        let logs = self.bundle.join("disk/var/log");
        let mut tails = tail(&format!("{}: kubelet", self.name), &logs.join("kubelet.log"), 15);
        // Each is `pods/<pod>/<container>/<attempt>.log`.
        for log in entries(logs.join("pods")).into_iter().flat_map(entries).flat_map(entries) {
            tails += &tail(&format!("{}: {}", self.name, log.strip_prefix(&logs).unwrap_or(&log).display()), &log, 15);
        }
        tails
    }

    async fn install(&self, path: &str, mode: &str, content: File) -> Result<()> {
        let mut install = self.shell(r#"mkdir -p "${1%/*}"; cat >"$1"; chmod "$2" "$1""#, &[path, mode]);
        install.stdin(content);
        output(install).await.map(drop).with_context(|| format!("cannot write {path} on {}", self.name))
    }

    /// The folder in `/proc` of the host's first process.
    async fn init(&self) -> Result<PathBuf> {
        #[derive(Deserialize)]
        struct State {
            pid: u32,
        }
        let mut state = self.runc();
        state.args(["state", &self.container]);
        let State { pid } = serde_json::from_str(&output(state).await?)?;
        ensure!(pid != 0, "{} is down", self.name);
        Ok(format!("/proc/{pid}").into())
    }

    fn shell(&self, script: &str, arguments: &[&str]) -> Command {
        let mut command = self.runc();
        command.args(["exec", &self.container, "/bin/sh", "-ec", script, "sh"]).args(arguments);
        command
    }

    fn runc(&self) -> Command {
        let mut command = with_private_mounts(&self.launcher, "runc");
        command.arg("--root").arg(self.bundle.join("runc"));
        command
    }
}
