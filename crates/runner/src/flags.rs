//! Step flags, which keep a run-once step from running twice.
//!
//! NodeWright's flag is a file whose name has neither the mode nor the rollout's name for the package, so one step
//! can be taken for another. We keep its file, so that either operator can follow the other, and list inside it whom
//! the step ran for. A flag with no list is NodeWright's, and holds for everyone.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::config::{Config, Step};
use crate::{Mode, files};

const RAN_FOR: &str = "ran_for: ";
const EVERYONE: &str = "*";
/// The name of no step's flag, since each of those has a `_` or is a hash.
const STARTED: &str = "started";
const NAME_MAX: usize = 255;

/// The flags of one package of a rollout.
pub struct Flags<'a> {
    /// Holds a folder for each version.
    folder: PathBuf,
    version: &'a str,
    /// The rollout's name for the package.
    owner: &'a str,
}

impl<'a> Flags<'a> {
    pub fn new(state: &Path, config: &'a Config, owner: &'a str) -> Self {
        Self { folder: state.join("flags").join(&config.name), version: &config.version, owner }
    }

    fn path(&self, name: String) -> PathBuf {
        self.folder.join(self.version).join(name)
    }

    /// The files which say that the step has run. Either is enough.
    pub fn find(&self, mode: Mode, step: &Step) -> anyhow::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for path in [name(step), hashed_name(step)?].map(|name| self.path(name)) {
            if Flag::read(&path)?.covers(self.owner, mode) {
                found.push(path);
            }
        }
        Ok(found)
    }

    pub fn set(&self, mode: Mode, step: &Step) -> anyhow::Result<()> {
        self.mark(name(step), mode, step.idempotent)
    }

    /// A version that fails in its first step may have undone another's steps all the same.
    pub fn note_start(&self, mode: Mode) -> anyhow::Result<()> {
        let has_other_version = || {
            let mut versions = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
            versions.any(|entry| entry.path().is_dir() && entry.file_name() != self.version)
        };
        if has_other_version() { self.mark(STARTED.to_owned(), mode, true) } else { Ok(()) }
    }

    fn mark(&self, name: String, mode: Mode, always_runs: bool) -> anyhow::Result<()> {
        let (_lock, path) = (files::lock(&self.folder)?, self.path(name));
        let mut flag = Flag::read(&path)?;
        let always = if always_runs { "True" } else { "False" };
        flag.header = format!("last_run: {}\nstep_always_runs: {always}\n", Timestamp::now());
        flag.ran_for.insert(format!("{} {mode}", self.owner));
        flag.store(&path)
    }

    /// Forgets every step of every version, so that the package can be installed afresh.
    pub fn clear(&self) -> anyhow::Result<()> {
        let _lock = files::lock(&self.folder)?;
        self.clear_below(&self.folder)
    }

    /// Forgets this version's steps if another version has run since, and so has undone them.
    pub fn clear_if_overtaken(&self) -> anyhow::Result<()> {
        let (_lock, own) = (files::lock(&self.folder)?, self.folder.join(self.version));
        let ran = self.last_run(&own)?;
        if ran.is_some() && ran < self.last_run(&self.folder)? { self.clear_below(&own) } else { Ok(()) }
    }

    /// When the latest of the owner's flags at or below `path` was set.
    fn last_run(&self, path: &Path) -> anyhow::Result<Option<SystemTime>> {
        if path.is_dir() {
            let each = fs_err::read_dir(path)?.map(|entry| self.last_run(&entry?.path()));
            return Ok(each.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().max());
        }
        let is_owners = |whom: &String| whom.rsplit_once(' ').is_none_or(|(owner, _)| owner == self.owner);
        let is_set = Flag::read(path)?.ran_for.iter().any(is_owners);
        Ok(is_set.then(|| fs_err::metadata(path)?.modified()).transpose()?)
    }

    fn clear_below(&self, folder: &Path) -> anyhow::Result<()> {
        for entry in fs_err::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? {
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                self.clear_below(&path)?;
                // It stays if it still has another owner's flags.
                let _ = std::fs::remove_dir(&path);
            } else {
                Flag::read(&path)?.without(self.owner).store(&path)?;
            }
        }
        Ok(())
    }
}

/// The default is a flag that has not been set.
#[derive(Debug, Default)]
struct Flag {
    header: String,
    /// Each is `<owner> <mode>`, or [`EVERYONE`].
    ran_for: BTreeSet<String>,
}

impl Flag {
    fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(files::read(path)?.map(|bytes| Self::parse(&String::from_utf8_lossy(&bytes))).unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        let mut flag = Self::default();
        for line in text.lines() {
            match line.strip_prefix(RAN_FOR) {
                Some(whom) => _ = flag.ran_for.insert(whom.to_owned()),
                None => flag.header.extend([line, "\n"]),
            }
        }
        if flag.ran_for.is_empty() {
            flag.ran_for.insert(EVERYONE.to_owned());
        }
        flag
    }

    fn covers(&self, owner: &str, mode: Mode) -> bool {
        self.ran_for.contains(EVERYONE) || self.ran_for.contains(&format!("{owner} {mode}"))
    }

    fn without(mut self, owner: &str) -> Self {
        self.ran_for.retain(|whom| whom.rsplit_once(' ').is_some_and(|(other, _)| other != owner));
        self
    }

    fn store(&self, path: &Path) -> anyhow::Result<()> {
        if self.ran_for.is_empty() {
            return Ok(files::remove(path)?);
        }
        let list: String = self.ran_for.iter().flat_map(|whom| [RAN_FOR, whom, "\n"]).collect();
        files::write(path, &format!("{}{list}", self.header))
    }
}

fn name(step: &Step) -> String {
    let arguments: Vec<_> = step.arguments.iter().map(|argument| python_repr(argument)).collect();
    let marker = BASE64_STANDARD.encode(format!("[{}]_{:?}", arguments.join(", "), step.return_codes));
    let name = format!("{}_{marker}", step.path);
    // No file can have so long a name, so there is no flag of NodeWright's to match.
    if name.split('/').any(|part| part.len() > NAME_MAX) { hex::encode(Sha256::digest(name)) } else { name }
}

/// The second flag that NodeWright's newer agent writes. It reads both, so we need only write the first.
fn hashed_name(step: &Step) -> serde_json::Result<String> {
    let mut json = format!(
        r#"{{"path":{},"arguments":{},"returnCodes":{},"env":{},"onHost":{}}}"#,
        serde_json::to_string(&step.path)?,
        serde_json::to_string(&step.arguments)?,
        serde_json::to_string(&step.return_codes)?,
        serde_json::to_string(&step.env)?,
        step.on_host,
    );
    // Go escapes these as well.
    for c in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    }
    let file = step.path.rsplit('/').next().unwrap_or_default();
    Ok(format!("{file}-{}.flag", hex::encode(Sha256::digest(json))))
}

/// A string as Python prints it in a list.
fn python_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    // Rust and Python agree on what is printable, once a character is not the first of its string.
    let is_printable = |c: char| matches!(c, '\'' | '"') || format!(" {c}").escape_debug().count() == 2;
    let mut repr = String::from(quote);
    for c in text.chars() {
        let _ = match (c, u32::from(c)) {
            ('\\' | '\n' | '\r' | '\t', _) => write!(repr, "{}", c.escape_default()),
            _ if c == quote => write!(repr, "\\{c}"),
            _ if is_printable(c) => write!(repr, "{c}"),
            (_, code @ ..0x100) => write!(repr, "\\x{code:02x}"),
            (_, code @ ..0x1_0000) => write!(repr, "\\u{code:04x}"),
            (_, code) => write!(repr, "\\U{code:08x}"),
        };
    }
    repr.push(quote);
    repr
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_of(arguments: &[&str], codes: &[i32]) -> String {
        let arguments = arguments.iter().map(|argument| (*argument).to_owned()).collect();
        name(&Step { path: "run.sh".to_owned(), arguments, return_codes: codes.to_vec(), ..Step::default() })
    }

    #[test]
    fn flags_have_nodewrights_names() {
        assert_eq!(name_of(&[], &[0]), "run.sh_W11fWzBd");
        assert_eq!(name_of(&["apply"], &[0]), "run.sh_WydhcHBseSddX1swXQ==");
        assert_eq!(name_of(&["a", "b"], &[0, 2]), "run.sh_WydhJywgJ2InXV9bMCwgMl0=");
    }

    #[test]
    fn arguments_are_quoted_as_python_quotes_them() {
        let cases = [
            ("it's", r#""it's""#),
            (r#"say "hi""#, r#"'say "hi"'"#),
            (r#"it's "x""#, r#"'it\'s "x"'"#),
            ("a\\b\n\t\0\x7f", r"'a\\b\n\t\x00\x7f'"),
            ("é e\u{301}\u{a0}\u{200b}\u{e0001}", "'é e\u{301}\\xa0\\u200b\\U000e0001'"),
        ];
        for (text, expected) in cases {
            assert_eq!(python_repr(text), expected);
        }
    }

    #[test]
    fn long_arguments_still_give_a_name_that_a_file_can_have() {
        let [one, other] = ["a", "b"].map(|letter| name_of(&[&letter.repeat(400)], &[0]));
        assert!(one.len() <= NAME_MAX && one != other);
    }
}
