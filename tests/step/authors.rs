//! `haulout package`, and the `config.json` files that people really have.

use std::fs;
use std::path::Path;
use std::process::Command;

use haulout_runner::config::{Config, Findings};
use haulout_sandbox::{repository, skip};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{HAULOUT, config, step};

/// Whether the command passed, and all that it printed.
pub fn package(command: &str, dir: &Path) -> (bool, String) {
    let output = Command::new(HAULOUT).args(["package", command]).arg(dir).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn parse(bytes: &[u8]) -> (Config, Findings) {
    let mut findings = Findings::default();
    (Config::parse(bytes, &mut findings), findings)
}

#[test]
fn every_config_in_the_corpus_loads() {
    let Ok(corpus) = fs::read_dir(repository("../shared/corpus/rollouts/packages")) else {
        return skip("there is no ../shared/corpus/rollouts/packages beside the workspace");
    };
    let files: Vec<_> = corpus.map(|entry| entry.unwrap().path().join("config.json")).filter(|f| f.exists()).collect();
    assert!(!files.is_empty());
    for file in files {
        assert_eq!(parse(&fs::read(&file).unwrap()).1, Findings::default(), "{}", file.display());
    }
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let plain = fs::read_to_string(repository("examples/sysctl/config.json")).unwrap();
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(windows.as_bytes()), parse(plain.as_bytes()));
    assert_eq!(parse(&utf16), parse(plain.as_bytes()));
    assert!(parse(b"{\"package_name\": \"caf\xe9\"}").1.errors[0].contains("not UTF-8"));
}

#[test]
fn a_package_must_do_some_work() {
    for modes in [json!({}), json!({"apply": []}), json!({"apply-check": [step("a.sh", json!({}))]})] {
        let errors = parse(config(modes).to_string().as_bytes()).1.errors;
        assert!(matches!(&errors[..], [only] if only.contains("no mode does any work")), "{errors:?}");
    }
}

#[test]
fn check_lists_every_problem_at_once() {
    let dir = TempDir::new().unwrap();
    let mut config = config(json!({
        "aply": [],
        "apply": [step("crlf.sh", json!({"name": "a b", "returncodes": [], "upgrade_step": true, "evn": {}}))],
        "upgrade": [step("bare.sh", json!({"upgrade_step": true, "arguments": ["x"], "on_host": "yes"}))],
        "upgrade-check": [step("gone.sh", json!({"requires_interrupt": true})), 7],
    }));
    (config["package_name"], config["package_version"]) = (json!(".."), json!("v1.2"));
    config.as_object_mut().unwrap().remove("schema_version");
    fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    fs::create_dir(dir.path().join("skyhook_dir")).unwrap();
    fs::write(dir.path().join("skyhook_dir/crlf.sh"), "#!/bin/sh\r\n").unwrap();
    fs::write(dir.path().join("skyhook_dir/bare.sh"), "true\n").unwrap();

    let expected = [
        "error: config.json: schema_version is missing",
        "error: config.json: package_name is \"..\"",
        "error: config.json: package_version is \"v1.2\"",
        "error: config.json: \"aply\" is not a mode",
        "error: config.json, apply step 1: name is \"a b\"",
        "error: config.json, apply step 1: returncodes is []",
        "error: config.json, apply step 1: upgrade_step is only for upgrade",
        "error: config.json, upgrade step 1: on_host is \"yes\"",
        "error: config.json, upgrade step 1: an upgrade_step is given the two versions",
        "error: config.json: upgrade-check step 2 must be an object",
        "error: config.json: nothing checks apply",
        "error: skyhook_dir/gone.sh does not exist",
        "warning: config.json, apply step 1: the unknown field \"evn\"",
        "warning: skyhook_dir/crlf.sh has Windows (CRLF) line endings",
        "warning: skyhook_dir/bare.sh has no #! line",
        "is not a valid package",
    ];
    let (passed, report) = package("check", dir.path());
    assert!(!passed && report.lines().count() == expected.len(), "{report}");
    assert!(expected.iter().all(|line| report.contains(line)), "{report}");
}

#[test]
fn new_overwrites_nothing_and_takes_only_names_that_a_rollout_can_use() {
    let parent = TempDir::new().unwrap();
    let dir = parent.path().join("motd");
    assert!(package("new", &dir).0);
    assert_eq!(package("check", &dir), (true, format!("{} is a valid package\n", dir.display())));

    fs::write(dir.join("config.json"), "mine").unwrap();
    assert!(matches!(package("new", &dir), (false, words) if words.contains("already exists")));
    assert_eq!(fs::read_to_string(dir.join("config.json")).unwrap(), "mine");
    assert!(
        matches!(package("new", &parent.path().join("My_Package")), (false, words) if words.contains("lower-case"))
    );
}
