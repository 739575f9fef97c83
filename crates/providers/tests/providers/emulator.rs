//! Starts moto or sushy-tools from the interpreter that HAULOUT_PYTHON names.

use std::env;
use std::io::Write;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub struct Emulator {
    pub url: String,
    _process: Child,
}

impl Emulator {
    /// `arguments` must make it listen on port 0 of 127.0.0.1. It inherits no variable, and so no credential or proxy.
    pub async fn start(module: &str, arguments: &[&str], home: &str, vars: &[(&str, &str)]) -> Option<Self> {
        let Some(python) = env::var_os("HAULOUT_PYTHON") else {
            let why = "set HAULOUT_PYTHON to an interpreter that has .ci/requirements.txt";
            assert!(env::var_os("CI").is_none(), "{why}");
            // Unlike `eprintln!`, this is shown for a test that passes.
            std::io::stderr().write_all(format!("SKIPPED {module}: {why}\n").as_bytes()).unwrap();
            return None;
        };
        let mut command = Command::new(python);
        command.args(["-m", module]).args(arguments).env_clear().envs(vars.iter().copied());
        command.envs([("HOME", home), ("TMPDIR", home), ("AWS_EC2_METADATA_DISABLED", "true")]);
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut log = String::new();
        while let Some(line) = lines.next_line().await.unwrap() {
            if let Some((_, url)) = line.split_once("Running on ") {
                tokio::spawn(async move {
                    while let Ok(Some(line)) = lines.next_line().await {
                        eprintln!("{line}");
                    }
                });
                return Some(Self { url: url.trim().to_owned(), _process: process });
            }
            log += &format!("{line}\n");
        }
        panic!("{module} did not start:\n{log}");
    }
}
