//! Real test hosts: systemd, containerd and a kubelet, in a root and namespaces of their own, able to reboot.
//!
//! They need root. A host's root user is nobody on this machine, so a privileged pod can harm only its host. Their
//! network has no way out, except to the API server.

mod host;
mod images;
mod machine;
mod network;
mod rootfs;
mod spec;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;

pub use self::host::Host;
pub use self::images::{BASE_IMAGE, Image};
use self::network::Network;
use crate::process::Launcher;
use crate::{Kind, Options, Sandbox, binaries};

/// What a host's user and group 0 are on this machine. The rest follow on.
const FIRST_ID: u32 = 1_000_000;

/// A [`Sandbox`] whose nodes are real. It starts with no CRDs, and nothing of Haulout's runs until it is installed.
#[derive(derive_more::Deref, derive_more::DerefMut)]
pub struct Hosts {
    hosts: Vec<Host>,
    network: Network,
    #[deref]
    #[deref_mut]
    sandbox: Sandbox,
}

impl Hosts {
    /// Returns once the nodes, named `gpu-1` and up, can take pods.
    ///
    /// [`BASE_IMAGE`] gets this machine's C library, as far as `program` links to it.
    pub async fn start(count: u8, program: &Path) -> Result<Self> {
        machine::ensure_suitable().await.context("this machine cannot isolate test hosts")?;
        let rootfs = rootfs::cached().await?;
        let sandbox = Sandbox::start(Options::default()).await?;
        let kubelet = binaries::program("kubelet").await?;
        sandbox.launcher().on_teardown(include_str!("hosts/scripts/teardown.sh"))?;
        // A host's root user has to reach its disk. Other users stay shut out.
        chown(sandbox.folder(), None, Some(FIRST_ID))?;
        fs::set_permissions(sandbox.folder(), Permissions::from_mode(0o710))?;

        let network = Network::create(&sandbox).await?;
        let boots = try_join_all((1..=count).map(|number| Host::boot(&sandbox, &network, &rootfs, number)));
        let (hosts, pause) = tokio::try_join!(boots, images::build_base(sandbox.launcher(), &rootfs, program))?;
        let this = Self { hosts, network, sandbox };

        let joined = try_join_all(this.hosts.iter().map(|host| host.join(&this, &kubelet, &pause))).await;
        joined.map_err(|error| anyhow!("{error:#}\n{}", this.host_logs()))?;
        Ok(this)
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// # Panics
    /// If there is no such host.
    pub fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name() == name).unwrap_or_else(|| panic!("there is no host {name}"))
    }

    /// A port on the hosts' own network, for a stand-in that pods are to reach.
    pub fn listen(&self) -> Result<tokio::net::TcpListener> {
        self.network.listen()
    }

    /// Builds the `Dockerfile` in `context` with these extra arguments to buildah, and gives every host the image.
    ///
    /// Nothing is pulled, so it has to start from [`BASE_IMAGE`] or `scratch`.
    pub async fn load_image(&self, name: &str, context: &Path, arguments: &[&str]) -> Result<Image> {
        self.import(images::build(self.launcher(), name, context, arguments).await?).await
    }

    /// Gives every host the image in `archive`, as `docker save` writes it, under this name.
    pub async fn load_archive(&self, name: &str, archive: &Path) -> Result<Image> {
        self.import(images::rename(self.launcher(), name, archive).await?).await
    }

    async fn import(&self, image: Image) -> Result<Image> {
        try_join_all(self.hosts.iter().map(|host| host.import(&image))).await?;
        Ok(image)
    }

    /// Waits until a node is Ready and untainted.
    pub async fn until_in_service(&self, node: &str) -> Result<()> {
        let in_service = |node: &crate::Object| node.is("Ready") && node["spec"]["taints"].is_null();
        self.until_object(Kind::NODE, node, "is in service", in_service).await.map(drop)
    }

    /// The tail of each kubelet's and each container's log, which a sandbox's [`report`](Sandbox::report) lacks.
    pub fn host_logs(&self) -> String {
        self.hosts.iter().map(Host::log_tails).collect()
    }
}

/// A command that runs `program` with mounts of its own, so that none of them can outlive it.
fn with_private_mounts(launcher: &Launcher, program: &str) -> Command {
    let mut command = launcher.command(Path::new("unshare"));
    command.args(["--mount", "--propagation=private", program]);
    command
}
