//! The versions of a package that a host has had.
//!
//! Two packages of a rollout that share an image share this file, as under NodeWright. Our events say whose they
//! are, so that one package's upgrade does not hide the other's previous version.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::{files, say};

pub const UNINSTALLED: &str = "uninstalled";
const UNKNOWN: &str = "unknown";
/// Keeps the file well below the size that is read.
const KEPT: usize = 1000;

pub struct History<'a> {
    path: PathBuf,
    /// The rollout's name for the package.
    owner: &'a str,
}

#[derive(Default, Serialize, Deserialize)]
struct Versions {
    #[serde(rename = "current-version")]
    current: String,
    /// Newest first.
    #[serde(default)]
    history: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
struct Event {
    version: String,
    time: String,
    /// NodeWright's events have none, and count for everyone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    package: Option<String>,
}

impl Versions {
    fn latest_of(&self, owner: &str) -> &str {
        if self.history.iter().all(|event| event.package.is_none()) {
            return &self.current;
        }
        let own = self.history.iter().find(|event| event.package.as_ref().is_none_or(|package| package == owner));
        own.map_or(UNKNOWN, |event| &event.version)
    }
}

impl<'a> History<'a> {
    pub fn new(state: &Path, config: &Config, owner: &'a str) -> Self {
        Self { path: state.join("history").join(format!("{}.json", config.name)), owner }
    }

    /// `unknown` if there is no history, and empty if it was corrupt.
    pub fn latest(&self) -> anyhow::Result<String> {
        let _lock = files::lock(files::folder_of(&self.path))?;
        Ok(self.read()?.as_ref().map_or(UNKNOWN, |versions| versions.latest_of(self.owner)).to_owned())
    }

    pub fn record(&self, version: &str) -> anyhow::Result<()> {
        let _lock = files::lock(files::folder_of(&self.path))?;
        let mut history = self.read()?.unwrap_or_default().history;
        // Python before 3.11 reads neither `Z` nor nanoseconds.
        let time = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string();
        history.insert(0, Event { version: version.to_owned(), time, package: Some(self.owner.to_owned()) });
        history.truncate(KEPT);
        files::write(&self.path, &serde_json::to_string(&Versions { current: version.to_owned(), history })?)
    }

    /// Sets a corrupt file aside.
    fn read(&self) -> anyhow::Result<Option<Versions>> {
        let problem = match files::read(&self.path) {
            Ok(bytes) => match bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose() {
                Ok(versions) => return Ok(versions),
                Err(error) => error.to_string(),
            },
            Err(error) if error.kind() == ErrorKind::FileTooLarge => error.to_string(),
            Err(error) => return Err(error.into()),
        };
        let backup = self.path.with_extension("json.backup");
        fs_err::rename(&self.path, &backup)?;
        say(format_args!("warning: the history is corrupt ({problem}), and is now at {}", backup.display()));
        Ok(Some(Versions::default()))
    }
}
