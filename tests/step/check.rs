//! `haulout check`, as a person and a script run it.

use std::path::Path;
use std::process::Command;

use haulout_figures::Format;
use serde_json::{Value, json};

use crate::harness::HAULOUT;

/// Its exit code, and all that it wrote.
fn check(root: &Path, arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(HAULOUT).arg("check").arg("--host-root").arg(root).args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn only_a_fatal_fault_fails_it_and_what_was_not_checked_is_said() {
    let root = tempfile::tempdir().unwrap();
    let (root, log) = (root.path(), root.path().join("dev/kmsg"));
    let (code, text) = check(root, &[]);
    assert!(code == Some(0) && text.contains("no NVIDIA GPU") && text.contains("Nothing could be checked"), "{text}");
    assert_eq!(check(root, &["--gpus", "8"]).0, Some(3));

    std::fs::create_dir(root.join("dev")).unwrap();
    std::fs::write(&log, "4,1,1,-;NVRM: Xid (PCI:0000:3b:00): 45, name=\x1b[2Jjob\n").unwrap();
    let (code, text) = check(root, &[]);
    assert!(code == Some(0) && text.contains("1 fault, 0 fatal") && !text.contains('\x1b'), "{text}");

    std::fs::write(&log, "4,1,1,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.").unwrap();
    assert!(check(root, &[]).1.contains("Drain and reboot the node"));
    let (code, text) = check(root, &["-o", "json"]);
    let fault = &serde_json::from_str::<Value>(&text).unwrap()["faults"][0];
    assert_eq!((code, json!([fault["check"], fault["fatal"]])), (Some(3), json!(["SysLogsXIDError", true])));
    assert!(fault["message"].as_str().unwrap().ends_with("off the bus."));
}

#[test]
fn a_root_that_is_not_there_never_passes_for_healthy() {
    let (code, text) = check(Path::new("/no/such/root"), &[]);
    assert!(code == Some(1) && text.contains("/no/such/root"), "{text}");
}

#[test]
fn under_load_it_measures_each_gpu_and_only_reports_one_that_fails() {
    let root = tempfile::tempdir().unwrap();
    let (root, folder) = (root.path(), root.path().join("usr/lib64"));
    assert!(check(root, &["--load"]).1.contains("found no libcuda.so"));
    std::fs::create_dir_all(&folder).unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/load/tests/load/cuda.c");
    let mut build = Command::new("cc");
    build.args(["-O2", "-shared", "-fPIC"]).arg(source).args(["-ldl", "-lm", "-lpthread", "-o"]);
    assert!(build.arg(folder.join("libcuda.so.1")).status().unwrap().success());
    std::fs::write(folder.join("cuda.conf"), "1 flip 1\n").unwrap();

    let (code, text) = check(root, &["--load=1ms"]);
    assert!(code == Some(0) && text.contains("0000:3b:00.0: 50000 Gflop/s"), "{text}");
    assert!(text.contains("note  LoadTest LOAD_TEST_FAILED\n      > GPU 0000:3c:00.0"), "{text}");

    let output = Command::new(HAULOUT).args(["load-test", "--duration=1ms", "--host-root"]).arg(root).output().unwrap();
    let read = haulout_figures::read(Format::Figures, &String::from_utf8_lossy(&output.stdout)).unwrap();
    assert!(output.status.success() && read.failure.unwrap().starts_with("GPU 0000:3c:00.0"));
    assert_eq!(read.figures["memory"].value.as_f64(), 2000.0);
}
