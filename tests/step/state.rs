//! Flags and history, ours and those that NodeWright left.

use serde_json::{Value, json};

use crate::harness::{Package, Pod, STATE, step};

fn flag(name: &str) -> String {
    format!("{STATE}/flags/image_name/2.0.0/{name}")
}

fn history() -> String {
    format!("{STATE}/history/image_name.json")
}

/// The same run-once step in every mode.
fn run_once<'a>(pod: &'a Pod, name: &str) -> Package<'a> {
    let once = json!([step("run.sh", json!({"idempotence": false}))]);
    pod.package(name, json!({"apply": once, "post-interrupt": once, "config": once, "uninstall": once}), "echo ran")
}

fn upgrading<'a>(pod: &'a Pod, name: &str) -> Package<'a> {
    let modes = json!({"upgrade": [step("run.sh", json!({"upgrade_step": true}))]});
    pod.package(name, modes, r#"echo "$1>$2 $PREVIOUS_VERSION>$CURRENT_VERSION""#)
}

#[test]
fn a_flag_skips_only_a_run_once_step_of_apply_or_post_interrupt() {
    let pod = pod!();
    let package = run_once(&pod, "tune");
    assert_eq!(["apply", "apply", "config", "config"].map(|mode| package.stage(mode)), ["ran\n", "", "ran\n", "ran\n"]);
    assert_eq!(package.mode("apply").env("OVERLAY_ALWAYS_RUN_STEP", "true").passes(), "ran\n");
    let content = pod.read(&flag("run.sh_W11fWzBd"));
    assert!(content.starts_with("last_run: 2") && content.contains("\nstep_always_runs: False\n"), "{content}");

    let package = pod.package("tune", json!({"apply": [step("run.sh", json!({}))]}), "echo ran");
    assert_eq!(package.stage("apply"), "ran\n");
}

#[test]
fn a_step_that_failed_leaves_no_flag() {
    let pod = pod!();
    let package = run_once(&pod, "tune");
    package.script("run.sh", "exit 1");
    package.mode("apply").fails(&[]);
    assert!(!pod.has(&flag("run.sh_W11fWzBd")));
}

#[test]
fn a_takeover_reruns_nothing() {
    let pod = pod!();
    pod.write(&flag("run.sh_W11fWzBd"), "last_run: 2026-01-01T00:00:00\nstep_always_runs: False");
    let package = run_once(&pod, "tune");
    // Config rewrites the flag, which must go on speaking for the other modes.
    assert_eq!(["config", "apply", "post-interrupt"].map(|mode| package.stage(mode)), ["ran\n", "", ""]);
    assert_eq!(run_once(&pod, "other").stage("apply"), "");
}

#[test]
fn nodewrights_second_flag_is_enough() {
    let pod = pod!();
    let once = step("sub/run.sh", json!({"idempotence": false, "arguments": ["a&b"], "env": {"K": "v"}}));
    let package = pod.package("tune", json!({"apply": [once]}), "");
    package.script("sub/run.sh", "echo ran");
    pod.write(&flag("run.sh-bef754b7e5a67c223baa493eb73d201f97a63ca4e1a816e885f70c5c559dc4f6.flag"), "");
    assert_eq!(["apply", "uninstall", "apply"].map(|mode| package.mode(mode).passes()), ["", "", ""]);
    package.mode("uninstall-check").passes();
    assert_eq!(pod.list(&format!("{STATE}/flags/image_name")), [""; 0]);
}

#[test]
fn a_slash_in_a_marker_makes_a_folder() {
    let pod = pod!();
    let once = step("run.sh", json!({"idempotence": false, "arguments": ["?"]}));
    let package = pod.package("tune", json!({"apply": [once]}), "echo ran");
    assert_eq!(["apply", "apply"].map(|mode| package.stage(mode)), ["ran\n", ""]);
    assert!(pod.has(&flag("run.sh_Wyc/J11fWzBd")));
}

#[test]
fn a_step_that_ran_in_one_mode_still_runs_in_another() {
    let pod = pod!();
    let package = run_once(&pod, "tune");
    assert_eq!(["apply", "post-interrupt", "post-interrupt"].map(|mode| package.stage(mode)), ["ran\n", "ran\n", ""]);
}

#[test]
fn two_packages_of_one_image_keep_their_own_flags() {
    let pod = pod!();
    assert_eq!(["first", "second"].map(|name| run_once(&pod, name).stage("apply")), ["ran\n", "ran\n"]);
    run_once(&pod, "first").stage("uninstall");
    assert_eq!(["first", "second"].map(|name| run_once(&pod, name).stage("apply")), ["ran\n", ""]);
}

#[test]
fn two_packages_of_one_image_each_upgrade_from_nodewrights_version() {
    let pod = pod!();
    let left = json!({"current-version": "1.2.0", "history": [{"version": "1.2.0", "time": "2026-01-01T00:00:00"}]});
    pod.write(&history(), &left.to_string());
    for name in ["first", "second"] {
        assert_eq!(upgrading(&pod, name).stage("upgrade"), "1.2.0>2.0.0 1.2.0>2.0.0\n");
    }
    assert_eq!(upgrading(&pod, "first").stage("upgrade"), "2.0.0>2.0.0 2.0.0>2.0.0\n");
}

#[test]
fn history_records_passing_checks_even_of_modes_with_no_steps() {
    let pod = pod!();
    let package = upgrading(&pod, "tune");
    assert_eq!(package.mode("upgrade").passes(), "unknown>2.0.0 unknown>2.0.0\n");
    assert_eq!(["config", "apply", "uninstall"].map(|mode| package.stage(mode)), ["", "", ""]);
    let history: Value = serde_json::from_str(&pod.read(&history())).unwrap();
    let versions: Vec<_> = history["history"].as_array().unwrap().iter().map(|event| &event["version"]).collect();
    assert_eq!(versions, ["uninstalled", "2.0.0"]);
    assert_eq!(history["current-version"], "uninstalled");
}

#[test]
fn a_corrupt_history_is_set_aside() {
    let pod = pod!();
    pod.write(&history(), "{\"current-ver");
    assert_eq!(upgrading(&pod, "tune").stage("upgrade"), ">2.0.0 >2.0.0\n");
    assert_eq!(pod.read(&format!("{}.backup", history())), "{\"current-ver");
    assert!(pod.read(&history()).contains("2.0.0"));
}

/// A fixture never changes: add another.
#[test]
fn the_flags_and_history_of_version_1_open_whole() {
    let stored = [include_str!("../fixtures/host-v1/flag"), include_str!("../fixtures/host-v1/history.json")];
    let (pod, flag) = (pod!(), flag("run.sh_W11fWzBd"));
    pod.write(&flag, stored[0]);
    pod.write(&history(), stored[1]);
    for (name, version) in [("first", "1.3.0"), ("second", "1.4.0"), ("third", "1.2.0")] {
        assert_eq!(upgrading(&pod, name).stage("upgrade"), format!("{version}>2.0.0 {version}>2.0.0\n"));
    }
    let events = |text: &str| serde_json::from_str::<Value>(text).unwrap()["history"].as_array().unwrap().clone();
    assert_eq!(events(&pod.read(&history()))[3..], events(stored[1]));

    assert_eq!(["first", "second"].map(|name| run_once(&pod, name).stage("apply")), ["", "ran\n"]);
    assert!(stored[0].lines().skip(1).all(|line| pod.read(&flag).contains(line)), "{}", pod.read(&flag));
}

#[test]
fn lift_18_a_version_that_is_returned_to_runs_its_steps_again() {
    let pod = pod!();
    let install = |version: &str| {
        let package = run_once(&pod, "driver");
        let config = format!("{}/config.json", package.dir);
        pod.write(&config, &pod.read(&config).replace("2.0.0", version));
        package.stage("apply")
    };
    assert_eq!(
        ["570.0.0", "570.0.0", "580.0.0", "570.0.0", "570.0.0"].map(install),
        ["ran\n", "", "ran\n", "ran\n", ""]
    );
}
