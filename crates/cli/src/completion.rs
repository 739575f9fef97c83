//! Completion in a shell, and running as kubectl's plugin.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Command, ValueEnum};
use clap_complete::Shell;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::connection::Connection;
use crate::output::print;

/// Nobody waits longer for a Tab.
const PATIENCE: Duration = Duration::from_secs(3);
/// The last line of an answer to kubectl: Cobra's directives to offer files if nothing else fits, and not to.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

#[derive(clap::Args)]
pub struct Options {
    #[arg(ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["bash", "zsh", "fish"]).try_map(|it| Shell::from_str(&it, true)))]
    shell: Shell,
}

pub fn script(Options { shell }: Options, mut interface: Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut interface, "haulout", &mut script);
    print(&String::from_utf8(script)?).map(drop)
}

fn is_called(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).file_name().is_some_and(|it| it == name))
}

/// What usage lines call this program.
pub fn program() -> &'static str {
    if is_called("kubectl-haulout") { "kubectl haulout" } else { "haulout" }
}

/// Whether kubectl runs this to complete a line of `kubectl haulout`.
pub fn is_asked_by_kubectl() -> bool {
    is_called("kubectl_complete-haulout")
}

/// kubectl passes the words after the plugin's name. The last is the one to complete, and may be empty.
pub async fn answer_kubectl(mut interface: Command) -> Result<()> {
    let lossy = |word: OsString| word.to_string_lossy().into_owned();
    let mut words: Vec<_> = std::env::args_os().skip(1).map(lossy).collect();
    let begun = words.pop().unwrap_or_default();
    interface.build();
    let (candidates, directive) = match offer(&interface, &words, &begun) {
        Offer::Words(words) => (words, NO_FILES),
        Offer::Files => (Vec::new(), FILES),
        Offer::Nodes => {
            (tokio::time::timeout(PATIENCE, nodes(&words)).await.ok().flatten().unwrap_or_default(), NO_FILES)
        }
    };
    let fitting = candidates.iter().map(String::as_str).filter(|word| word.starts_with(&begun));
    print(&fitting.chain([directive]).flat_map(|line| [line, "\n"]).collect::<String>()).map(drop)
}

enum Offer {
    /// Each may have a tab and its description after it.
    Words(Vec<String>),
    Nodes,
    Files,
}

fn offer(interface: &Command, before: &[String], begun: &str) -> Offer {
    let command = before.iter().fold(interface, |command, word| command.find_subcommand(word).unwrap_or(command));
    let described = |word: String, help: Option<_>| help.map_or(word.clone(), |help| format!("{word}\t{help}"));
    let flags = || command.get_arguments().filter(|argument| !argument.is_hide_set() && !argument.is_positional());
    let is_named = |flag: &Arg, word: &str| {
        word.strip_prefix("--").is_some_and(|long| flag.get_long() == Some(long))
            || flag.get_short().is_some_and(|short| word == format!("-{short}"))
    };
    let needs_value = |flag: &&Arg| flag.get_num_args().is_some_and(|range| range.min_values() > 0);
    let filled = before.last().and_then(|last| flags().filter(needs_value).find(|flag| is_named(flag, last)));
    match filled.or_else(|| command.get_positionals().next()) {
        _ if filled.is_none() && begun.starts_with('-') => {
            let long = |flag: &Arg| Some(described(format!("--{}", flag.get_long()?), flag.get_help().cloned()));
            Offer::Words(flags().filter_map(long).collect())
        }
        Some(argument) => match argument.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
            Some("NODE") => Offer::Nodes,
            Some("FILE" | "DIR" | "PATH") => Offer::Files,
            _ => Offer::Words(argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect()),
        },
        None => {
            let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
            Offer::Words(shown.map(|it| described(it.get_name().to_owned(), it.get_about().cloned())).collect())
        }
    }
}

/// Those of the cluster that the line names so far.
async fn nodes(words: &[String]) -> Option<Vec<String>> {
    let words: Vec<_> = words.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let value = |flag: &str| words.windows(2).rfind(|pair| pair[0] == flag).map(|pair| pair[1].to_owned());
    let (kubeconfig, context) = (value("--kubeconfig").map(Into::into), value("--context"));
    let connection = Connection { kubeconfig, context, namespace: None };
    let listed = Api::<Node>::all(connection.client().await.ok()?).list_metadata(&ListParams::default()).await.ok()?;
    Some(listed.iter().map(ResourceExt::name_any).collect())
}
