//! What the runner puts on a host, and what it takes away.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::harness::{LOGS, Package, Pod, STATE, UID, config, step};

fn simple<'a>(pod: &'a Pod, script: &str) -> Package<'a> {
    let steps = json!([step("run.sh", json!({}))]);
    pod.package("gpu", json!({"apply": steps, "apply-check": steps, "uninstall": steps}), script)
}

fn mode_of(pod: &Pod, path: &str) -> u32 {
    pod.host(path).metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn root_dir_is_laid_over_the_host_through_its_absolute_links() {
    let pod = pod!();
    let package = simple(&pod, "");
    for path in ["/data/tool", "/data/real.conf", "/etc/kept"] {
        pod.write(path, "old");
    }
    fs::set_permissions(pod.host("/etc"), Permissions::from_mode(0o751)).unwrap();
    symlink("/data", pod.host("/opt")).unwrap();
    symlink("/data/real.conf", pod.host("/etc/linked.conf")).unwrap();
    for path in ["opt/tool", "etc/linked.conf", "etc/new/file"] {
        package.write(&format!("root_dir/{path}"), "new");
    }
    let root_dir = pod.host(&package.dir).join("root_dir");
    fs::set_permissions(root_dir.join("opt/tool"), Permissions::from_mode(0o750)).unwrap();
    symlink("/opt/tool", root_dir.join("etc/shortcut")).unwrap();

    package.stage("apply");
    let contents = ["/data/tool", "/data/real.conf", "/etc/new/file", "/etc/kept"].map(|path| pod.read(path));
    assert_eq!(contents, ["new", "new", "new", "old"]);
    assert_eq!([mode_of(&pod, "/data/tool"), mode_of(&pod, "/etc")], [0o750, 0o751]);
    assert_eq!(pod.host("/etc/shortcut").read_link().unwrap().to_str(), Some("/opt/tool"));
    assert!(!pod.container("/data").exists());
}

#[test]
fn root_dir_never_replaces_a_special_file() {
    let pod = pod!();
    let package = simple(&pod, "");
    symlink("/gate", pod.host("/masked")).unwrap();
    package.write("root_dir/masked", "new");
    package.mode("apply").passes();
    assert!(pod.host("/masked").is_file() && !pod.host("/gate").is_file());
    package.write("root_dir/gate", "new");
    package.mode("apply").fails(&["root_dir/gate", "a folder or a device"]);
}

#[test]
fn uninstall_needs_no_config_and_lays_no_files() {
    let pod = pod!();
    let package = simple(&pod, "echo ran");
    let steps = json!([step("run.sh", json!({}))]);
    let mut config = config(json!({"uninstall": steps, "uninstall-check": steps}));
    config["expected_config_files"] = json!(["absent"]);
    package.write("config.json", &config.to_string());
    package.write("root_dir/laid", "");
    assert_eq!(package.stage("uninstall"), "ran\nran\n");
    assert!(!pod.has("/laid"));
}

#[test]
fn the_newest_five_logs_of_a_step_are_kept() {
    let pod = pod!();
    let package = simple(&pod, "echo out; echo err >&2; echo out");
    package.mode("apply").env("SKYHOOK_AGENT_WRITE_LOGS", "false").passes();
    assert!(!pod.has(LOGS));

    let logs = format!("{LOGS}/image_name/2.0.0");
    for day in 1..=6 {
        pod.write(&format!("{logs}/run.sh-2001-01-0{day}-000000.log"), "");
    }
    pod.write(&format!("{logs}/run.sh-2001-01-01-000000.log.err"), "");
    package.mode("apply").passes();
    let kept = pod.list(&logs);
    assert_eq!((kept.len(), kept[0].as_str()), (5, "run.sh-2001-01-03-000000.log"));
    let newest = format!("{logs}/{}", kept[4]);
    assert_eq!((pod.read(&newest).as_str(), mode_of(&pod, &newest)), ("out\nerr\nout\n", 0o600));
}

#[test]
fn a_step_runs_even_if_its_log_cannot_be_kept() {
    let pod = pod!();
    pod.write("/var/log", "not a folder");
    assert_eq!(simple(&pod, "echo ran").mode("apply").passes(), "ran\n");
}

#[test]
fn a_passing_check_removes_only_the_directories_that_it_replaces() {
    let pod = pod!();
    let package = simple(&pod, r#"[ -z "$BROKEN" ]"#);
    let recreated = UID.replace('0', "f");
    let replaced = [format!("gpu-2.0.0-{UID}-1"), format!("gpu-1.0.0-{UID}-1"), format!("gpu-2.0.0-{recreated}-9")];
    let others = [format!("gpu-mode-2.0.0-{UID}-1"), format!("gpu-2-x-2.0.0-{UID}-1"), format!("gpu-2.0.0-{UID}-3")];
    replaced.iter().chain(&others).for_each(|name| pod.write(&format!("{STATE}/{name}/file"), ""));
    let has = |name: &String| pod.has(&format!("{STATE}/{name}"));

    package.mode("apply").passes();
    package.mode("apply-check").env("BROKEN", "1").fails(&[]);
    assert!(replaced.iter().all(has));
    package.mode("apply-check").passes();
    assert!(!replaced.iter().any(has) && pod.has(&package.dir));
    package.stage("uninstall");
    assert!(others.iter().all(has) && !pod.has(&package.dir));
}

#[test]
fn a_directory_in_which_a_step_is_running_is_kept() {
    let pod = pod!();
    let (earlier, steps) = (pod.directory("gpu", 1), json!([step("run.sh", json!({}))]));
    earlier.write("config.json", &config(json!({"apply": steps, "apply-check": steps})).to_string());
    earlier.script("run.sh", "echo began; read -r _ < /gate");
    let mut running = earlier.mode("apply").start();
    assert_eq!(running.line(), "began\n");
    simple(&pod, "").stage("apply");
    let is_kept = pod.has(&earlier.dir);
    pod.open_gate();
    assert!(running.end().code == 0 && is_kept);
}
