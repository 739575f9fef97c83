//! How steps are run, and how their failures are told.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::harness::{STATE, config, step};

fn run(changes: Value) -> Value {
    step("run.sh", changes)
}

fn with_arguments(all: &[&str]) -> Value {
    all.iter().map(|argument| run(json!({"name": argument, "arguments": [argument]}))).collect()
}

#[test]
fn a_step_runs_in_its_package_directory_with_the_environment_in_order() {
    let pod = pod!();
    let env = json!({"BOTH": "step", "SKYHOOK_LOG_DIR": "step", "SKYHOOK_DIR": "step", "STEP_ROOT": "step"});
    let modes = json!({"apply": [run(json!({"arguments": ["a b", "env:BOTH"], "env": env}))]});
    let script = r#"echo "$1|$2|$ONLY|$BOTH|$SKYHOOK_LOG_DIR|${PREVIOUS_VERSION-none}|$PWD|$SKYHOOK_DIR|$STEP_ROOT""#;
    let package = pod.package("tune", modes, script);
    let dir = &package.dir;
    let output = package.mode("apply").env("BOTH", "rollout").env("ONLY", "rollout").passes();
    assert_eq!(output, format!("a b|rollout|rollout|step|step|none|{dir}|{dir}|{dir}/skyhook_dir\n"));
    assert_eq!(package.mode("apply").fails(&["env:BOTH is not set", "add BOTH"]), "");
}

#[test]
fn a_step_that_is_not_on_the_host_runs_in_the_container() {
    let pod = pod!();
    let modes = json!({"apply": [run(json!({"on_host": false})), run(json!({}))]});
    let package = pod.package("tune", modes, r#"echo "$SKYHOOK_DIR" > /was-here"#);
    package.mode("apply").passes();
    assert_eq!(fs::read_to_string(pod.container("/was-here")).unwrap(), format!("/root{}\n", package.dir));
    assert_eq!(pod.read("/was-here"), format!("{}\n", package.dir));
}

#[test]
fn a_steps_real_exit_code_is_compared_with_its_return_codes() {
    let pod = pod!();
    let modes = json!({"apply": [run(json!({"returncodes": [2, 3]}))]});
    let package = pod.package("tune", modes, r#"[ "$CODE" != kill ] || kill -9 $$; exit "$CODE""#);
    package.mode("apply").env("CODE", "3").passes();
    package.mode("apply").env("CODE", "4").fails(&["exited with 4"]);
    package.mode("apply").env("CODE", "0").fails(&["exited with 0", "[2, 3]"]);
    package.mode("apply").env("CODE", "kill").fails(&["killed by signal 9"]);
}

#[test]
fn work_stops_at_the_first_failure_and_checks_do_not() {
    let pod = pod!();
    let steps = with_arguments(&["good", "bad", "worse"]);
    let script = r#"echo "$1"; [ "$1" = good ] || [ "$FIXED" ] || { echo "the disk is full" >&2; exit 7; }"#;
    let package = pod.package("tune", json!({"config": steps, "config-check": steps}), script);
    let all_checked = format!("{STATE}/flags/config-check_ALL_CHECKED");

    let words = ["package tune, config:", "step bad (run.sh)", "exited with 7", "the disk is full", "fix"];
    assert_eq!(package.mode("config").fails(&words), "good\nbad\nthe disk is full\n");
    assert_eq!(pod.read(&format!("{STATE}/flags/START")), "");

    package.mode("config-check").env("FIXED", "1").passes();
    assert!(pod.has(&all_checked));
    assert!(package.mode("config-check").fails(&["2 of 3 checks failed", "step bad"]).contains("worse"));
    assert_eq!(pod.read(&format!("{STATE}/flags/check_results")), "run.sh False\nrun.sh True\nrun.sh True");
    assert!(!pod.has(&all_checked));
}

#[test]
fn a_flood_of_output_arrives_whole_and_leaves_a_short_message() {
    let pod = pod!();
    let package = pod.package("tune", json!({"apply": [run(json!({}))]}), r"cat /flood; printf '\377'; exit 1");
    pod.write("/flood", &"é".repeat(1 << 20));
    assert_eq!(package.mode("apply").fails(&["éé", "fix"]).matches('é').count(), 1 << 20);
}

#[test]
fn on_sigterm_the_current_step_finishes_and_no_other_starts() {
    let pod = pod!();
    let (one, two) = (with_arguments(&["one"]), with_arguments(&["one", "two"]));
    let modes = json!({"apply": two, "apply-check": two, "config": one});
    let package = pod.package("tune", modes, r#"echo "began $1"; read -r _ < /gate; echo "ended $1""#);
    for (mode, code) in [("apply", 143), ("apply-check", 143), ("config", 0)] {
        let mut running = package.mode(mode).start();
        // The step is still at the gate, so this also shows that output is not held back.
        assert_eq!(running.line(), "began one\n");
        running.terminate();
        pod.open_gate();
        let ended = running.end();
        assert_eq!((ended.code, ended.output.as_str()), (code, "ended one\n"), "{mode}");
    }
    assert!(!pod.has(&format!("{STATE}/history/image_name.json")));
}

#[test]
fn a_daemon_that_keeps_the_pipe_does_not_hold_the_runner() {
    let pod = pod!();
    let package = pod.package("tune", json!({"apply": [run(json!({}))]}), "cat /gate & echo started");
    assert_eq!(package.mode("apply").passes(), "started\n");
    pod.open_gate();
}

#[test]
fn a_broken_package_runs_nothing_and_names_the_cause() {
    let pod = pod!();
    let package = pod.package("tune", json!({}), "echo ran");
    symlink("/bin/sh", pod.host(&format!("{}/skyhook_dir/link", package.dir))).unwrap();
    let with = |path| config(json!({"apply": [run(json!({}))], "apply-check": [step(path, json!({"name": "x"}))]}));
    let mut expecting = with("pass.sh");
    expecting["expected_config_files"] = json!(["service", "accelerator"]);
    package.write("configmaps/service", "");
    package.write("root_dir/laid", "");
    let cases = [
        ("{\n\"modes\": ,".to_owned(), "not valid JSON: expected value at line 2"),
        (" ".repeat(2 << 20), "larger than 1 MiB"),
        (with("gone.sh").to_string(), "skyhook_dir/gone.sh does not exist"),
        (with("../../../bin/sh").to_string(), "a relative path inside skyhook_dir/"),
        (with("/bin/sh").to_string(), "a relative path inside skyhook_dir/"),
        (with("link").to_string(), "leads out of skyhook_dir/"),
        (expecting.to_string(), "missing: accelerator; add"),
    ];
    for (content, cause) in cases {
        package.write("config.json", &content);
        assert_eq!(package.mode("apply").fails(&["package tune, apply", cause]), "");
    }
    assert!(!pod.has("/laid"));
}

#[test]
fn a_script_that_cannot_start_says_why() {
    let pod = pod!();
    let package = pod.package("tune", json!({"apply": [run(json!({}))]}), "");
    let cases =
        [("#!/bin/sh\r\n", "CRLF"), ("true\n", "no #! line"), ("#!/bin/zsh\n", "interpreter is not on the host")];
    for (script, cause) in cases {
        package.write("skyhook_dir/run.sh", script);
        package.mode("apply").fails(&["cannot start", cause]);
    }
}

#[test]
fn no_termination_log_is_made_where_there_is_none() {
    let pod = pod!();
    fs::remove_file(pod.container("/dev/termination-log")).unwrap();
    let ended = pod.runner(&["apply", "/nowhere", "/package"]).start().end();
    assert!(ended.code == 1 && ended.notes.contains("cannot enter the host's root at /nowhere"), "{ended:?}");
    assert!(!pod.container("/dev/termination-log").exists());
}
