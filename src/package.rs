//! `haulout package`: tools for people who write packages.

use std::path::PathBuf;

use haulout_runner::author;

use crate::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a folder with a working package, its Dockerfile and a rollout.
    New {
        /// The package's name, which is also the new folder's.
        name: PathBuf,
    },
    /// List everything for which a host would refuse a package. Runs no step.
    Check {
        /// The folder that holds config.json.
        dir: PathBuf,
    },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::New { name } => {
            author::create(&name)?;
            let dir = name.display();
            print(&format!("Made {dir}. Edit its config.json and steps, then run: haulout package check {dir}\n"))
        }
        Command::Check { dir } => {
            let findings = author::check(&dir);
            for (level, problems) in [("error", &findings.errors), ("warning", &findings.warnings)] {
                problems.iter().try_for_each(|problem| print(&format!("{level}: {problem}\n")))?;
            }
            anyhow::ensure!(findings.errors.is_empty(), "{} is not a valid package", dir.display());
            print(&format!("{} is a valid package\n", dir.display()))
        }
    }
}
