//! A package's files, checked against its `config.json`.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::config::{Config, Findings, Step};
use crate::files;

pub const STEP_DIR: &str = "skyhook_dir";
pub const ROOT_DIR: &str = "root_dir";
/// The kernel reads no more of a `#!` line.
const FIRST_LINE_LIMIT: u64 = 256;

pub struct Package {
    pub dir: PathBuf,
    pub config: Config,
}

impl Package {
    /// Reads a package and changes nothing. It may be run only if there are no errors.
    pub fn inspect(dir: &Path) -> (Self, Findings) {
        let mut findings = Findings::default();
        let mut package = Self { dir: dir.to_owned(), config: Config::default() };
        match files::read(&dir.join("config.json")) {
            Ok(Some(bytes)) => package.config = Config::parse(&bytes, &mut findings),
            Ok(None) => findings.errors.push(format!("there is no config.json in {}", dir.display())),
            Err(error) => findings.errors.push(error.to_string()),
        }
        // An empty path has been reported already.
        let mut seen = BTreeSet::from([""]);
        for step in package.config.modes.values().flatten().filter(|step| seen.insert(&step.path)) {
            let about = |problem| format!("{STEP_DIR}/{} {problem}", step.path);
            match package.locate(step) {
                Ok(()) => findings.warnings.extend(package.start_problem(step).map(about)),
                Err(problem) => findings.errors.push(about(problem)),
            }
        }
        if dir.join(ROOT_DIR).metadata().is_ok_and(|metadata| !metadata.is_dir()) {
            findings.errors.push(format!("{ROOT_DIR} is not a folder"));
        }
        (package, findings)
    }

    pub fn program(&self, step: &Step) -> PathBuf {
        self.dir.join(STEP_DIR).join(&step.path)
    }

    fn locate(&self, step: &Step) -> Result<(), &'static str> {
        match (self.dir.join(STEP_DIR).canonicalize(), self.program(step).canonicalize()) {
            (Ok(steps), Ok(program)) if !program.starts_with(&steps) => Err("is a link that leads out of skyhook_dir/"),
            (Ok(_), Ok(program)) if program.is_file() => Ok(()),
            (Ok(_), Ok(_)) => Err("is not a file"),
            _ => Err("does not exist, but config.json has it as a step"),
        }
    }

    /// Why the kernel would refuse to start the step, where its first line shows that.
    pub fn start_problem(&self, step: &Step) -> Option<&'static str> {
        let mut head = Vec::new();
        std::fs::File::open(self.program(step)).ok()?.take(FIRST_LINE_LIMIT).read_to_end(&mut head).ok()?;
        match head.split(|byte| *byte == b'\n').next()? {
            [0x7f, b'E', b'L', b'F', ..] => None,
            [0xef, 0xbb, 0xbf, ..] => Some("starts with a byte order mark; save it as UTF-8 without one"),
            [b'#', b'!', .., b'\r'] => Some("has Windows (CRLF) line endings; save it with LF"),
            [b'#', b'!', ..] => None,
            _ => Some("has no #! line; start it with one, such as #!/bin/sh"),
        }
    }

    pub fn missing_config_files(&self) -> Vec<&str> {
        let expected = self.config.expected_files.iter().map(String::as_str);
        expected.filter(|file| !self.dir.join("configmaps").join(file).exists()).collect()
    }
}
