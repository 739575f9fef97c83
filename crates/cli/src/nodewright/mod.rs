//! NodeWright's kubectl plugin, with its commands, flags, columns and JSON fields, for the runbooks written against it.

mod edits;
mod logs;
mod nodes;
mod rework;
mod rollout;
mod tables;
mod version;
mod writing;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches};
use haulout_api::VERSION;
use haulout_k8s::leadership::Leadership;
use haulout_planner::Group;
use kube::Client;

use self::rollout::Switch;
use crate::connection::Connection;
use crate::output::{Format, Output, print};
use crate::screen::{clean, listed};
use crate::view::Flags;

/// The whole program, when kubectl runs it through a link of one of the plugin's names.
#[derive(clap::Parser)]
#[command(about = "Look at and steer NodeWright and Skyhook rollouts", long_about = None)]
pub struct Plugin {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(args_override_self = true, mut_args = with_value, mut_subcommands = like_cobra)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// How to print
    #[arg(short, long, global = true, value_enum, ignore_case = true, default_value_t)]
    output: Format,
    /// Also list each label and annotation that changes
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Show what would change, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// The kind that the program is named after.
    #[arg(skip)]
    flavour: Group,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show this program's version, and the operator's.
    Version(version::Options),
    /// Let a rollout's running stages end, and start no more.
    Pause(rollout::Target),
    /// Undo a pause.
    Resume(rollout::Target),
    /// Let a rollout's running stages end, start no more, and let later rollouts pass.
    Disable(rollout::Target),
    /// Undo a disable.
    Enable(rollout::Target),
    /// Install a rollout's packages again on all its nodes, from the first batch.
    Reset(rework::Reset),
    /// Overwrite the record of how far a package has come.
    UpdateState(rework::UpdateState),
    /// Restart a rollout's batches.
    #[command(subcommand, visible_alias = "dp")]
    DeploymentPolicy(PolicyCommand),
    /// Show, reset or ignore nodes.
    #[command(subcommand)]
    Node(NodeCommand),
    /// Show or rerun a package, or read its logs.
    #[command(subcommand)]
    Package(PackageCommand),
}

#[derive(clap::Subcommand)]
enum PolicyCommand {
    /// Start again from the first batch, which lifts a stop. Nothing that is done runs again.
    Reset(rollout::BatchReset),
}

#[derive(clap::Subcommand)]
enum NodeCommand {
    /// List the nodes of a rollout.
    List(Named),
    /// Show how each rollout stands on some nodes.
    Status(tables::NodeStatus),
    /// Install a rollout's packages again on some nodes.
    Reset(rework::NodeReset),
    /// Keep every rollout from starting anything on some nodes.
    Ignore(rework::Ignore),
    /// Undo an ignore.
    Unignore(rework::Ignore),
}

#[derive(clap::Subcommand)]
enum PackageCommand {
    /// Show how far a package has come on each node.
    Status(tables::PackageStatus),
    /// Run a package again on some nodes.
    Rerun(rework::Rerun),
    /// Print the logs of a package's pods.
    Logs(logs::Options),
}

#[derive(clap::Args)]
struct Named {
    /// The NodeWright or Skyhook
    #[arg(long = "nodewright", visible_alias = "skyhook", value_name = "ROLLOUT", value_parser = object_name)]
    rollout: String,
}

/// The name of a rollout or a package. Neither has capitals.
fn object_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    is_valid.then_some(name).ok_or("a name has only letters, digits, '-' and '.'")
}

/// One of `all`, by its name.
fn one_of<T: Copy>(text: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T, String> {
    let found = all.iter().copied().find(|it| name(*it).eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| format!("use one of {}", listed(all.iter().copied().map(name))))
}

impl Plugin {
    /// `None` if the program has another name. Ends the process on a mistake, or after printing help.
    pub fn from_arguments(arguments: &[OsString]) -> Option<Self> {
        let flavour = match Path::new(arguments.first()?).file_stem()?.to_str()? {
            "kubectl-nodewright" => Group::NodeWright,
            "kubectl-skyhook" => Group::Skyhook,
            _ => return None,
        };
        Some(Self::read(flavour, arguments).unwrap_or_else(|error| {
            _ = error.print();
            // NodeWright's plugin has one code for every error.
            std::process::exit(error.use_stderr().into())
        }))
    }

    fn read(flavour: Group, arguments: &[OsString]) -> Result<Self, clap::Error> {
        let (name, line) = match flavour {
            Group::NodeWright => ("NodeWright plugin:", "kubectl nodewright"),
            Group::Skyhook => ("Skyhook plugin:", "kubectl skyhook"),
        };
        let command = Self::command().display_name(name).bin_name(line).version(VERSION);
        let mut plugin = Self::from_arg_matches(&command.try_get_matches_from(arguments)?)?;
        plugin.options.flavour = flavour;
        Ok(plugin)
    }

    pub async fn run(self) -> Result<ExitCode> {
        run(self.options, &self.connection).await
    }
}

/// The last of a repeated flag counts.
fn like_cobra(command: clap::Command) -> clap::Command {
    command.args_override_self(true).mut_args(with_value).mut_subcommands(like_cobra)
}

/// A switch may be given a value, as in `--confirm=true`.
fn with_value(arg: Arg) -> Arg {
    match arg.get_action() {
        ArgAction::SetTrue => {
            let arg = arg.num_args(0..=1).require_equals(true).value_parser(BoolishValueParser::new());
            arg.value_name("BOOL").hide_default_value(true).hide_possible_values(true)
        }
        _ => arg,
    }
}

/// What every command that needs a cluster works with.
struct Session {
    client: Client,
    namespace: Option<String>,
    flags: Flags,
    output: Output,
    verbose: bool,
    dry_run: bool,
}

impl Session {
    /// A runbook's `-n` names NodeWright's namespace, so if no operator of ours has run there, ours is looked for.
    async fn operator(&self) -> Result<Leadership> {
        let has_run = |it: &Leadership| *it != Leadership::vacant(&it.namespace);
        let named = crate::view::locate(&self.client, self.namespace.as_deref()).await?;
        if has_run(&named) || self.namespace.is_none() {
            return Ok(named);
        }
        Ok(Some(crate::view::locate(&self.client, None).await?).filter(has_run).unwrap_or(named))
    }
}

fn say(line: &str) -> Result<()> {
    print(&(clean(line) + "\n")).map(drop)
}

fn warn(line: &str) {
    eprintln!("warning: {}", clean(line));
}

pub(crate) async fn run(options: Options, connection: &Connection) -> Result<ExitCode> {
    let Options { command, output, verbose, dry_run, flavour } = options;
    let connect = async || {
        let (client, namespace) = (connection.client().await?, connection.namespace.clone());
        anyhow::Ok(Session {
            client,
            namespace,
            flags: connection.flags(),
            output: Output { format: output },
            verbose,
            dry_run,
        })
    };
    match command {
        Command::Version(options) => options.run(flavour, connect).await,
        Command::Pause(target) => target.flip(Switch::PAUSE, &connect().await?).await,
        Command::Resume(target) => target.flip(Switch::RESUME, &connect().await?).await,
        Command::Disable(target) => target.flip(Switch::DISABLE, &connect().await?).await,
        Command::Enable(target) => target.flip(Switch::ENABLE, &connect().await?).await,
        Command::Reset(options) => options.run(&connect().await?).await,
        Command::UpdateState(options) => options.run(&connect().await?).await,
        Command::DeploymentPolicy(PolicyCommand::Reset(options)) => options.run(&connect().await?).await,
        Command::Node(NodeCommand::List(named)) => tables::node_list(&named.rollout, &connect().await?).await,
        Command::Node(NodeCommand::Status(options)) => options.run(&connect().await?).await,
        Command::Node(NodeCommand::Reset(options)) => options.run(&connect().await?).await,
        Command::Node(NodeCommand::Ignore(options)) => options.run(Some(flavour), &connect().await?).await,
        Command::Node(NodeCommand::Unignore(options)) => options.run(None, &connect().await?).await,
        Command::Package(PackageCommand::Status(options)) => options.run(&connect().await?).await,
        Command::Package(PackageCommand::Rerun(options)) => options.run(&connect().await?).await,
        Command::Package(PackageCommand::Logs(options)) => options.run(&connect().await?).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Plugin, clap::Error> {
        let arguments: Vec<_> = ["kubectl-skyhook"].into_iter().chain(line.split(' ')).map(OsString::from).collect();
        Plugin::read(Group::Skyhook, &arguments)
    }

    #[test]
    fn global_flags_go_before_among_or_after_the_commands() {
        for line in [
            "-n ops -o json -v --dry-run --context c node list --skyhook a",
            "node -n ops -ojson list --nodewright=a -v --dry-run=true --context=c",
            "-o yaml node list --skyhook b --skyhook A --namespace ops --output JSON --verbose --dry-run --context c",
        ] {
            let Plugin { options, connection } = read(line).unwrap();
            assert!(matches!(options.command, Command::Node(NodeCommand::List(named)) if named.rollout == "a"));
            assert_eq!((options.output, options.verbose, options.dry_run), (Format::Json, true, true), "{line}");
            assert_eq!((connection.namespace.as_deref(), connection.context.as_deref()), (Some("ops"), Some("c")));
        }
        assert!(!read("reset a -yv --dry-run=false").unwrap().options.dry_run);
        assert!(read("package logs a --skyhook b --tail -1 -f").is_ok());
    }

    #[test]
    fn a_mistake_is_refused_before_any_cluster_is_asked() {
        for (line, cause) in [
            ("node list", "--nodewright"),
            ("node reset --skyhook a", "<NODE>"),
            ("node ignore gpu-(", "regular expression"),
            ("pause ../a", "only letters"),
            ("package rerun p --skyhook a", "--node"),
            ("package rerun p --skyhook a --node n --stage uninstall", "apply, config, interrupt, post-interrupt"),
            ("package logs p --skyhook a --tail -2", "-1"),
            ("update-state a p 1 config done", "in_progress"),
            ("update-state a p 1 config complete --add", "--node"),
            ("update-state a p 1 config complete --node n -l a=b", "cannot be used with"),
            ("reset a --package p:", "NAME:VERSION"),
            ("reset a --dry-run=maybe", "maybe"),
            ("version --timeout 5", "90s"),
        ] {
            let error = read(line).err().unwrap().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
