//! Which cluster a command is about, and which of its nodes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};

use crate::view::{Flags, Scope, Viewer};

const FLAGS: [&str; 4] = ["--kubeconfig", "--context", "--namespace", "-n"];

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig to use, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The operator's namespace. The default is wherever it is installed
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
}

/// What a person knows a cluster by.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Cluster {
    /// The kubeconfig's. A pod has none.
    pub context: Option<String>,
    /// The API server's host.
    pub server: String,
}

/// Moves the flags of a [`Connection`] from before the command's name to after it, since kubectl takes them in either
/// place. A command that has no such flag then refuses it, where a flag of the whole program would be ignored.
pub fn hoist(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut end = 1;
    while let Some(argument) = arguments.get(end).and_then(|it| it.to_str()) {
        end += match argument.split_once('=') {
            None if FLAGS.contains(&argument) => 2,
            Some((flag, _)) if FLAGS.contains(&flag) => 1,
            _ => break,
        };
    }
    if let Some(moved) = arguments.get_mut(1..=end) {
        moved.rotate_right(1);
    }
    arguments
}

impl Connection {
    pub async fn client(&self) -> Result<Client> {
        Ok(self.open().await?.0)
    }

    /// A client, and the cluster that it reaches.
    pub async fn open(&self) -> Result<(Client, Cluster)> {
        let open = |config: Config, context| {
            let server = config.cluster_url.host().unwrap_or_default().to_owned();
            let client = Client::try_from(config).context("cannot use the kubeconfig's credentials")?;
            Ok((client, Cluster { context, server }))
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let is_in_pod = self.context.is_none() && std::env::var_os("KUBECONFIG").is_none();
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => match Kubeconfig::read() {
                Err(_) if is_in_pod && let Ok(config) = Config::incluster() => return open(config, None),
                file => file,
            },
        };
        let file = file.context("cannot read a kubeconfig; set KUBECONFIG, or pass --kubeconfig")?;
        let context = self.context.clone().or_else(|| file.current_context.clone());
        let config = Config::from_custom_kubeconfig(file, &options).await;
        open(config.context("cannot use the kubeconfig; see `kubectl config get-contexts`")?, context)
    }

    pub fn flags(&self) -> Flags {
        // A command may be pasted in another folder.
        let path = self.kubeconfig.as_ref().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
        let path = path.as_ref().map(|path| path.to_string_lossy());
        Flags::new(path.as_deref(), self.context.as_deref(), self.namespace.as_deref())
    }

    /// A view of the whole fleet, which shows only `nodes` if there are any.
    pub async fn viewer(&self, client: &Client, nodes: Option<BTreeSet<String>>) -> Result<Viewer> {
        Viewer::connect(client.clone(), self.scope(nodes)).await
    }

    pub fn scope(&self, nodes: Option<BTreeSet<String>>) -> Scope {
        Scope { namespace: self.namespace.clone(), nodes, rack_label: None, flags: self.flags() }
    }
}

/// A label selector, which the API server reads.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Only the nodes with these labels, such as rack=r7,gpu!=a100
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
}

impl Selection {
    /// `None` if there is no selector. One that selects nothing is an error.
    pub async fn nodes(&self, client: &Client) -> Result<Option<BTreeSet<String>>> {
        let Some(selector) = &self.selector else { return Ok(None) };
        let listed = Api::<Node>::all(client.clone()).list_metadata(&ListParams::default().labels(selector)).await;
        let listed = listed.map_err(refusal).with_context(|| format!("cannot list the nodes with {selector:?}"))?;
        ensure!(!listed.items.is_empty(), "no node has {selector:?}; see `kubectl get nodes --show-labels`");
        Ok(Some(listed.iter().map(ResourceExt::name_any).collect()))
    }
}

/// The API server's own words, without the rest of its answer.
pub fn refusal(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::Error::msg(status.message),
        error => error.into(),
    }
}

/// A node's name as typed, which may be as `kubectl get -o name` prints it. Names have no capitals.
pub fn node_name(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_lowercase();
    let name = text.strip_prefix("node/").or(text.strip_prefix("nodes/")).unwrap_or(&text);
    let is_valid = haulout_health::names::is_object_name(name);
    is_valid.then(|| name.to_owned()).ok_or_else(|| "give a node's name, as `kubectl get nodes` shows it".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_before_the_command_move_to_after_its_name() {
        let hoisted = |line: &str| hoist(line.split(' ').map(OsString::from).collect()).join(" ".as_ref());
        assert_eq!(hoisted("h -n ops --context=prod why gpu-1"), "h why -n ops --context=prod gpu-1");
        for unchanged in ["h", "h --help", "h why -n ops", "h -n", "h -n ops"] {
            assert_eq!(hoisted(unchanged), unchanged);
        }
    }
}
