//! The `haulout` binary.

#[cfg(target_os = "linux")]
mod check;
#[cfg(all(target_os = "linux", feature = "demo"))]
mod demo;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod load;
mod migrate;
mod package;
mod process;
mod scan;

use std::io::Write;
use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use haulout_cli::{Connection, completion};

use self::process::runtime;

/// Takes GPU nodes out of service, works on them and puts them back.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    OnCall(haulout_cli::Command),
    /// Print every CustomResourceDefinition as YAML.
    Crds,
    /// Print the hardware faults in a kernel log. Needs no cluster.
    Scan(scan::Options),
    /// Turn another operator's settings into Haulout's.
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Start or check a package.
    #[command(subcommand)]
    Package(package::Command),
    /// Print a shell's completion script.
    Completion(completion::Options),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Linux(linux::Command),
}

fn main() -> ExitCode {
    if completion::is_asked_by_kubectl() {
        let answered =
            runtime().map_err(Into::into).and_then(|it| it.block_on(completion::answer_kubectl(interface())));
        return answered.map_or_else(fail, |()| ExitCode::SUCCESS);
    }
    if let Some(plugin) = haulout_cli::Plugin::from_arguments(&Vec::from_iter(std::env::args_os())) {
        return runtime().map_err(Into::into).and_then(|runtime| runtime.block_on(plugin.run())).unwrap_or_else(fail);
    }
    let matches = interface().get_matches_from(haulout_cli::hoist(std::env::args_os().collect()));
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    run(command, &matches).unwrap_or_else(fail)
}

fn fail(error: anyhow::Error) -> ExitCode {
    eprintln!("error: {}", haulout_cli::clean(&format!("{error:#}")));
    ExitCode::FAILURE
}

/// Only the commands that use a person's kubeconfig take the flags that choose one.
fn interface() -> clap::Command {
    let interface = Cli::command().bin_name(completion::program());
    interface.mut_subcommands(|command| match haulout_cli::Command::has_subcommand(command.get_name()) {
        true => Connection::augment_args(command),
        false => command,
    })
}

fn run(command: Command, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let result = match command {
        Command::OnCall(command) => {
            let connection = Connection::from_arg_matches(matches.subcommand().map_or(matches, |(_, own)| own))?;
            return runtime()?.block_on(command.run(connection));
        }
        Command::Crds => print(&haulout_api::crds_yaml().map_err(anyhow::Error::from_boxed)?),
        Command::Scan(options) => scan::run(options),
        Command::Migrate(command) => migrate::run(command),
        Command::Package(command) => package::run(command),
        Command::Completion(options) => completion::script(options, interface()),
        #[cfg(target_os = "linux")]
        Command::Linux(command) => return linux::run(command),
    };
    result.map(|()| ExitCode::SUCCESS)
}

/// A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}
