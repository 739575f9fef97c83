//! `haulout migrate`: turns another operator's settings into Haulout's.

use std::path::PathBuf;

use haulout_api::fleet_policy::FaultMode;

use crate::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the FleetPolicy for NVSentinel's settings, and list what differs. Reads no cluster.
    #[command(after_help = "Example:\n  kubectl -n nvsentinel get configmaps,deployments,daemonsets -o yaml \
                            | haulout migrate nvsentinel - > policy.yaml")]
    Nvsentinel {
        /// TOML and INI files, folders, or ConfigMaps and workloads as YAML or JSON. - is standard input.
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The policy's name.
        #[arg(long, default_value = "default")]
        name: String,
        /// Observe, DryRun, Quarantine or Repair. The default is the last stage for which there are settings.
        #[arg(long, value_parser = mode)]
        mode: Option<FaultMode>,
    },
}

fn mode(text: &str) -> Result<FaultMode, &'static str> {
    let modes = [FaultMode::Observe, FaultMode::DryRun, FaultMode::Quarantine, FaultMode::Repair];
    let found = modes.into_iter().find(|mode| format!("{mode:?}").eq_ignore_ascii_case(&text.replace('-', "")));
    found.ok_or("write Observe, DryRun, Quarantine or Repair")
}

pub fn run(Command::Nvsentinel { paths, name, mode }: Command) -> anyhow::Result<()> {
    let migration = haulout_cli::migrate::nvsentinel(&paths, &name, mode).map_err(anyhow::Error::msg)?;
    print(&migration.yaml().map_err(anyhow::Error::msg)?)?;
    migration.notes.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(())
}
