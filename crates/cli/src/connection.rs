//! Which cluster a command is about, and which of its nodes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};

use crate::view::{Scope, Viewer};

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
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let is_in_pod = self.context.is_none() && std::env::var_os("KUBECONFIG").is_none();
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => match Kubeconfig::read() {
                Err(_) if is_in_pod && let Ok(config) = Config::incluster() => return Ok(config.try_into()?),
                file => file,
            },
        };
        let file = file.context("cannot read a kubeconfig; set KUBECONFIG, or pass --kubeconfig")?;
        let config = Config::from_custom_kubeconfig(file, &options).await;
        let config = config.context("cannot use the kubeconfig; see `kubectl config get-contexts`")?;
        config.try_into().context("cannot use the kubeconfig's credentials")
    }

    /// A view of the whole fleet, which shows only `nodes` if there are any.
    pub async fn viewer(&self, client: &Client, nodes: Option<BTreeSet<String>>) -> Result<Viewer> {
        Viewer::connect(client.clone(), Scope { namespace: self.namespace.clone(), nodes, rack_label: None }).await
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
